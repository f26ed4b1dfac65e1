//! Scores pairs of texts: a sentence's candidates, and callers' own.

use anyhow::Result;

use super::{Paraphraser, PipelineError, Score};
use crate::{
    batching::Timings,
    engine::{MeaningJob, Output, Work},
    nn::entailment::PairTokenizer,
};

pub const MEANING_MODEL: &str = "cross-encoder/nli-MiniLM2-L6-H768";

pub(super) fn meaning_job(tokenizer: &PairTokenizer, source: &str, candidate: &str, floor: f32) -> Result<MeaningJob> {
    Ok(MeaningJob { directions: [tokenizer.encode(candidate, source)?, tokenizer.encode(source, candidate)?], floor })
}

impl Paraphraser {
    /// One score for each (source, candidate). Dropping the future withdraws the work.
    pub async fn score(&self, pairs: Vec<(String, String)>) -> Result<(Vec<Score>, Timings), PipelineError> {
        let tokenizer = self.pair_tokenizer.clone();
        let prepare = move |(index, (source, candidate)): (usize, &(String, String))| {
            let job = meaning_job(&tokenizer, source, candidate, 0.0)?;
            match (job.tokens(), tokenizer.max_tokens) {
                (tokens, limit) if tokens > limit => Err(PipelineError::PairTooLong { index, tokens, limit }),
                _ => Ok((Work::Meaning(job), Score::distances(source, candidate))),
            }
        };
        let prepared =
            tokio::task::spawn_blocking(move || pairs.iter().enumerate().map(prepare).collect::<Result<_, _>>());
        let (work, scores): (Vec<Work>, Vec<Score>) = prepared.await.map_err(anyhow::Error::from)??;

        let mut timings = Timings::default();
        let meanings = self.run(work, true, Output::meaning, &mut timings).await?;
        Ok((scores.into_iter().zip(meanings).map(|(score, meaning)| score.with_meaning(meaning)).collect(), timings))
    }
}
