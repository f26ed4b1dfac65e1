//! What lowers a token's log-probability. Nothing is renormalised afterwards.

use std::collections::BTreeSet;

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
}

impl Default for Penalties {
    fn default() -> Self {
        Self { diversity: 0.0, repetition: 1.0, no_repeat_ngram: 0, pairs: Vec::new(), spared: BTreeSet::new() }
    }
}

impl Penalties {
    /// The penalties on the token that follows `tokens`.
    pub(super) fn after<'a>(&'a self, tokens: &[u32]) -> Next<'a> {
        let ngrams = (self.no_repeat_ngram > 0).then(|| tokens.windows(self.no_repeat_ngram)).into_iter().flatten();
        let banned = ngrams.filter_map(|ngram| ngram.split_last().filter(|(_, head)| tokens.ends_with(head)));
        let pairs = self.pairs.iter().filter(|([first, _], _)| tokens.last() == Some(first));
        Next {
            penalties: self,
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
    repeated: BTreeSet<u32>,
    /// A token listed twice pays the first.
    costs: Vec<(u32, f32)>,
}

impl Next<'_> {
    /// No more tokens than this are lowered, diversity aside.
    pub fn count(&self) -> usize {
        self.repeated.len() + self.costs.len()
    }

    /// `chosen` holds the earlier groups' tokens at this step.
    pub fn apply(&self, token: u32, log_prob: f32, chosen: &[u32]) -> f32 {
        let Penalties { diversity, repetition, spared, .. } = self.penalties;
        if spared.contains(&token) {
            return log_prob;
        }
        let score = log_prob - diversity * chosen.iter().filter(|&&other| other == token).count() as f32;
        let score = if self.repeated.contains(&token) { score * repetition } else { score };
        score - self.costs.iter().find(|(other, _)| *other == token).map_or(0.0, |(_, cost)| *cost)
    }
}
