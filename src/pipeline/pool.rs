//! One sentence's samples: how many more to draw, which to drop, and in what order to offer the rest.

use std::{collections::HashSet, ops::Range, sync::Arc};

use anyhow::Result;

use super::{
    Request,
    reply::{DropReason, Dropped, TraceStep},
};
use crate::{
    engine::Sample,
    nn::tokenizer::Tokenizer,
    text::{
        distance::{edit_distance, wording},
        single_spaced,
    },
};

/// A candidate closer to its source than this ranks after all that are not.
const SLIGHT_CHANGE: f64 = 0.15;

pub(super) struct Candidate {
    pub text: String,
    /// False if the decoder was cut off. Only raw samples can be.
    pub complete: bool,
    pub trace: Vec<TraceStep>,
    distance: f64,
    score: f32,
}

pub(super) struct Pool {
    sentence: String,
    pub source: Arc<[u32]>,
    drawn: usize,
    seen: HashSet<String>,
    /// Best first; as drawn when raw.
    pub kept: Vec<Candidate>,
    pub dropped: Dropped,
}

impl Pool {
    pub fn new(sentence: String, source: Vec<u32>) -> Self {
        Self {
            sentence,
            source: source.into(),
            drawn: 0,
            seen: HashSet::new(),
            kept: Vec::new(),
            dropped: Dropped::default(),
        }
    }

    /// The indices of the samples to draw next: none once there are `n`, or `4n + 4` have been tried.
    ///
    /// No round is larger than the first, which is the one that the queue admits.
    pub fn next_draws(&self, request: &Request) -> Range<usize> {
        let n = request.n;
        let missing = n.saturating_sub(self.kept.len());
        let count = match missing {
            0 => 0,
            _ if request.raw => missing,
            _ => (2 * missing + 1).min(n + n / 2 + 1).min(4 * n + 4 - self.drawn),
        };
        self.drawn..self.drawn + count
    }

    pub fn add(&mut self, sample: Sample, request: &Request, tokenizer: &Tokenizer) -> Result<()> {
        self.drawn += 1;
        let (text, is_valid) = self.read(&sample.tokens, tokenizer)?;
        let step =
            |(sigma, tokens): &(f64, Vec<u32>)| Ok(TraceStep { sigma: *sigma, text: self.read(tokens, tokenizer)?.0 });
        let candidate = Candidate {
            trace: sample.trace.iter().map(step).collect::<Result<_>>()?,
            distance: edit_distance(&self.sentence, &text),
            complete: sample.complete,
            score: sample.score,
            text,
        };
        if request.raw {
            self.kept.push(candidate);
        } else if let Some(reason) = self.fault(&candidate, is_valid, request.min_distance) {
            self.dropped.add(reason, 1);
        } else {
            self.kept.push(candidate);
            let is_slight = |candidate: &Candidate| candidate.distance < SLIGHT_CHANGE;
            self.kept.sort_by(|a, b| is_slight(a).cmp(&is_slight(b)).then(b.score.total_cmp(&a.score)));
        }
        Ok(())
    }

    /// The tokens' text on one line, and whether all of its bytes made whole characters.
    fn read(&self, tokens: &[u32], tokenizer: &Tokenizer) -> Result<(String, bool)> {
        let text = tokenizer.decode(tokens)?;
        let is_valid =
            !text.contains(char::REPLACEMENT_CHARACTER) || self.sentence.contains(char::REPLACEMENT_CHARACTER);
        let text = if is_valid { text } else { text.replace(char::REPLACEMENT_CHARACTER, "") };
        Ok((single_spaced(&text), is_valid))
    }

    fn fault(&mut self, candidate: &Candidate, is_valid: bool, min_distance: f64) -> Option<DropReason> {
        let words = wording(&candidate.text);
        match () {
            () if !candidate.complete => Some(DropReason::CutOff),
            () if !is_valid || words.is_empty() => Some(DropReason::Malformed),
            () if words == wording(&self.sentence) => Some(DropReason::Copy),
            () if candidate.distance < min_distance => Some(DropReason::TooClose),
            () => (!self.seen.insert(words)).then_some(DropReason::Duplicate),
        }
    }
}
