//! What changes a token's log-probability. Nothing is renormalised afterwards.

use std::collections::BTreeSet;

/// Only this many of the likeliest tokens can earn a bonus, so that any token beyond them can only be lowered.
const BONUS_RANKS: usize = 20;

#[derive(Clone, Debug)]
pub struct Penalties {
    /// Subtracted once for each beam of an earlier group that chose the token at this step.
    pub diversity: f32,
    /// Multiplies the log-probability of a token that the sequence already has. At least 1.
    pub repetition: f32,
    /// No n-gram of this size occurs twice, the prefix included. 0 allows any.
    pub no_repeat_ngram: usize,
    /// Pairs of tokens, and what is subtracted from the second after the first. Infinity bans the pair.
    pub pairs: Vec<([u32; 2], f32)>,
    /// Tokens that none of these touch.
    pub spared: BTreeSet<u32>,
    /// Added to a `wanted` token, spared or not, and subtracted from an `unwanted` one.
    pub bonus: f32,
    /// Each lists the tokens that can start one word. They are wanted until one of them has been generated.
    pub wanted: Vec<Vec<u32>>,
    pub unwanted: BTreeSet<u32>,
}

impl Default for Penalties {
    fn default() -> Self {
        Self {
            diversity: 0.0,
            repetition: 1.0,
            no_repeat_ngram: 0,
            pairs: Vec::new(),
            spared: BTreeSet::new(),
            bonus: 0.0,
            wanted: Vec::new(),
            unwanted: BTreeSet::new(),
        }
    }
}

impl Penalties {
    /// The penalties on the token that follows `tokens`, the first `prompt_length` of which were not generated.
    pub(super) fn after<'a>(&'a self, tokens: &[u32], prompt_length: usize) -> Next<'a> {
        let ngrams = (self.no_repeat_ngram > 0).then(|| tokens.windows(self.no_repeat_ngram)).into_iter().flatten();
        let banned = ngrams.filter_map(|ngram| ngram.split_last().filter(|(_, head)| tokens.ends_with(head)));
        let pairs = self.pairs.iter().filter(|([first, _], _)| tokens.last() == Some(first));
        let generated = tokens.get(prompt_length..).unwrap_or_default();
        let is_missing = |starts: &&Vec<u32>| !starts.iter().any(|token| generated.contains(token));
        Next {
            penalties: self,
            wanted: self.wanted.iter().filter(is_missing).flatten().copied().collect(),
            repeated: if self.repetition > 1.0 { tokens.iter().copied().collect() } else { BTreeSet::new() },
            costs: banned
                .map(|(&last, _)| (last, f32::INFINITY))
                .chain(pairs.map(|&([_, second], cost)| (second, cost)))
                .collect(),
        }
    }
}

pub(super) struct Next<'a> {
    penalties: &'a Penalties,
    wanted: BTreeSet<u32>,
    repeated: BTreeSet<u32>,
    /// A token listed twice pays the first.
    costs: Vec<(u32, f32)>,
}

impl Next<'_> {
    /// How many candidates these may lower, diversity aside, or raise.
    pub fn count(&self) -> usize {
        let raised = if self.wanted.is_empty() { 0 } else { BONUS_RANKS };
        self.repeated.len() + self.costs.len() + self.penalties.unwanted.len() + raised
    }

    /// `rank` counts from 0 for the likeliest token. `chosen` holds the earlier groups' tokens at this step.
    pub fn apply(&self, token: u32, log_prob: f32, rank: usize, chosen: &[u32]) -> f32 {
        let Penalties { diversity, repetition, spared, bonus, unwanted, .. } = self.penalties;
        let gain = if rank < BONUS_RANKS && self.wanted.contains(&token) { *bonus } else { 0.0 };
        if spared.contains(&token) {
            return log_prob + gain;
        }
        let score = log_prob - diversity * chosen.iter().filter(|&&other| other == token).count() as f32;
        let score = if self.repeated.contains(&token) { score * repetition } else { score };
        let cost = self.costs.iter().find(|(other, _)| *other == token).map_or(0.0, |(_, cost)| *cost);
        score - cost + if unwanted.contains(&token) { -bonus } else { gain }
    }
}
