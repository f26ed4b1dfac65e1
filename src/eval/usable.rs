//! The judge of whether a paraphrase is usable. Nothing is ever filtered, ranked or trained with it.

use anyhow::Result;

use super::Judge;
use crate::{
    nn::{
        entailment::Entailment,
        gpt2::{Gpt2, Loss},
        hub::ModelId,
    },
    progress::Progress,
    text::distance::edit_distance,
};

pub const JUDGE: &str = "facebook/bart-large-mnli";
pub const LANGUAGE_MODEL: &str = "openai-community/gpt2";
const MIN_ENTAILMENT: f32 = 0.5;
const MIN_DISTANCE: f64 = 0.15;
/// In nats a token, above the source's.
const MAX_EXTRA_LOSS: f64 = 1.0;
const CHUNK: usize = 128;

pub struct Verdict {
    pub same_meaning: bool,
    pub different: bool,
    pub fluent: bool,
    loss: Loss,
}

impl Verdict {
    pub fn is_usable(&self) -> bool {
        self.same_meaning && self.different && self.fluent
    }
}

/// A verdict for each (source, output).
pub fn judge(pairs: &[(&str, &str)], judge: &Judge) -> Result<Vec<Verdict>> {
    let (entailment, gpt2) = (
        Entailment::load(&judge.model, judge.device, judge.precision)?,
        Gpt2::load(&ModelId::new(LANGUAGE_MODEL), judge.device)?,
    );
    let (mut verdicts, mut progress) = (Vec::new(), Progress::new("judging", pairs.len() as u64));
    for chunk in pairs.chunks(CHUNK) {
        let kept = same_meaning(&entailment, chunk)?;
        let losses = gpt2.losses(&chunk.iter().flat_map(|&(source, output)| [source, output]).collect::<Vec<_>>())?;
        for ((&(source, output), same_meaning), &[source_loss, loss]) in
            chunk.iter().zip(kept).zip(losses.as_chunks().0)
        {
            verdicts.push(Verdict {
                same_meaning,
                different: edit_distance(source, output) >= MIN_DISTANCE,
                fluent: loss.mean() <= source_loss.mean() + MAX_EXTRA_LOSS,
                loss,
            });
        }
        progress.advance(chunk.len());
    }
    Ok(verdicts)
}

/// How many of the (source, output) pairs keep the meaning.
pub fn count_same_meaning(pairs: &[(&str, &str)], judge: &Judge) -> Result<usize> {
    let (entailment, mut progress) =
        (Entailment::load(&judge.model, judge.device, judge.precision)?, Progress::new("judging", pairs.len() as u64));
    pairs.chunks(CHUNK).try_fold(0, |count, chunk| {
        progress.advance(chunk.len());
        Ok(count + same_meaning(&entailment, chunk)?.into_iter().filter(|&holds| holds).count())
    })
}

pub fn same_meaning(entailment: &Entailment, pairs: &[(&str, &str)]) -> Result<Vec<bool>> {
    let forward: Vec<bool> = entailment.probabilities(pairs)?.into_iter().map(|p| p >= MIN_ENTAILMENT).collect();
    let reversed: Vec<(&str, &str)> =
        pairs.iter().zip(&forward).filter(|(_, holds)| **holds).map(|(&(a, b), _)| (b, a)).collect();
    let mut backward = entailment.probabilities(&reversed)?.into_iter();
    Ok(forward.into_iter().map(|holds| holds && backward.next() >= Some(MIN_ENTAILMENT)).collect())
}

/// Over all the outputs' tokens together.
pub fn perplexity(verdicts: &[Verdict]) -> Option<f64> {
    let (total, tokens) =
        verdicts.iter().fold((0.0, 0), |(total, tokens), v| (total + v.loss.total, tokens + v.loss.tokens));
    (tokens > 0).then(|| Loss { total, tokens }.mean().exp())
}
