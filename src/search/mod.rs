//! Greedy and beam search as a state machine that is fed scores, whichever model makes them.
//!
//! Results equal those of `transformers` with `length_penalty = 1` and `early_stopping = false`.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Sampling draws among this many of the likeliest tokens.
const TOP_K: usize = 50;

#[derive(Clone, Debug)]
pub struct SearchConfig {
    /// 1 is greedy.
    pub beams: usize,
    pub end_token: u32,
    /// The longest sequence, prefix and end token included.
    pub max_length: usize,
    /// No n-gram of this size occurs twice. 0 allows any.
    pub no_repeat_ngram: usize,
    /// With one beam: draw each token at this temperature, from this seed, in place of taking the best.
    pub sampling: Option<(f32, [u8; 32])>,
}

/// One possible next token of a beam.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub token: u32,
    pub log_prob: f32,
}

#[derive(Clone, Debug, Default)]
pub struct Hypothesis {
    /// The prefix, then what was generated.
    pub tokens: Vec<u32>,
    pub log_prob: f32,
}

impl Hypothesis {
    /// Mean log-probability over every token but the first, which starts the decoder.
    pub fn score(&self) -> f32 {
        self.log_prob / (self.tokens.len().max(2) - 1) as f32
    }
}

pub struct Search {
    config: SearchConfig,
    live: Vec<Hypothesis>,
    /// Best first.
    finished: Vec<Hypothesis>,
}

impl Search {
    pub fn new(config: SearchConfig, prefix: &[u32]) -> Self {
        Self { config, live: vec![Hypothesis { tokens: prefix.to_vec(), log_prob: 0.0 }], finished: Vec::new() }
    }

    /// The beams that await scores. Empty once the search is over.
    pub fn live(&self) -> &[Hypothesis] {
        &self.live
    }

    /// How many of each beam's best candidates [`Self::advance`] needs in order to be exact.
    pub fn candidates_needed(&self) -> usize {
        self.pool_size() + self.live.iter().map(|beam| self.banned(&beam.tokens).count()).max().unwrap_or(0)
    }

    /// Takes each live beam's best candidates. Returns, for each beam now live, the one that it continues.
    pub fn advance(&mut self, candidates: &[&[Candidate]]) -> Vec<usize> {
        let mut pool = Vec::new();
        for (parent, (beam, candidates)) in self.live.iter().zip(candidates).enumerate() {
            let banned: Vec<u32> = self.banned(&beam.tokens).collect();
            let allowed = candidates.iter().filter(|next| next.log_prob.is_finite() && !banned.contains(&next.token));
            pool.extend(allowed.map(|next| (parent, next.token, beam.log_prob + next.log_prob)));
        }
        pool.sort_by(|a, b| b.2.total_cmp(&a.2));
        pool.truncate(self.pool_size());
        if let Some((temperature, seed)) = self.config.sampling {
            // The best after adding Gumbel noise is a draw from the softmax.
            let mut rng = ChaCha8Rng::from_seed(seed);
            rng.set_stream(self.live.first().map_or(0, |beam| beam.tokens.len() as u64));
            let noisy =
                pool.into_iter().map(|next| (next.2 - temperature * (-rng.random::<f32>().max(1e-9).ln()).ln(), next));
            pool = noisy.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, next)| next).into_iter().collect();
        }

        let beams = self.config.beams;
        let (mut live, mut parents) = (Vec::new(), Vec::new());
        for (rank, (parent, token, log_prob)) in pool.into_iter().enumerate() {
            let next = Hypothesis { tokens: [self.live[parent].tokens.as_slice(), &[token]].concat(), log_prob };
            if token == self.config.end_token || next.tokens.len() >= self.config.max_length {
                if rank < beams {
                    self.finished.push(next);
                }
            } else if live.len() < beams {
                live.push(next);
                parents.push(parent);
            }
        }
        self.finished.sort_by(|a, b| b.score().total_cmp(&a.score()));
        self.finished.truncate(beams);
        if let (Some(worst), Some(leader)) = (self.finished.get(beams - 1), live.first())
            && leader.score() <= worst.score()
        {
            live.clear();
            parents.clear();
        }
        self.live = live;
        parents
    }

    /// The best sequence. It lacks the end token if it was cut off, and is empty if every token was ruled out.
    pub fn into_best(self) -> Hypothesis {
        self.finished.into_iter().next().unwrap_or_default()
    }

    /// Twice the beams, so that enough go on even if every beam may end here.
    fn pool_size(&self) -> usize {
        match self.config.beams {
            1 if self.config.sampling.is_some() => TOP_K,
            1 => 1,
            beams => 2 * beams,
        }
    }

    /// The tokens that would repeat an n-gram.
    fn banned<'a>(&self, tokens: &'a [u32]) -> impl Iterator<Item = u32> + 'a {
        let size = self.config.no_repeat_ngram;
        let ngrams = (size > 0).then(|| tokens.windows(size)).into_iter().flatten();
        ngrams.filter_map(|ngram| ngram.split_last().filter(|(_, head)| tokens.ends_with(head)).map(|(last, _)| *last))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const END: u32 = 0;

    /// Searches a model whose probabilities depend on the last token alone, showing it `extra` spare candidates.
    fn run(table: &[Vec<f32>], config: SearchConfig, extra: usize) -> Hypothesis {
        let mut search = Search::new(config, &[1]);
        while !search.live().is_empty() {
            let best = |beam: &Hypothesis| {
                let row = table[*beam.tokens.last().unwrap() as usize].iter().zip(0..);
                let mut all: Vec<_> = row.map(|(p, token)| Candidate { token, log_prob: p.ln() }).collect();
                all.sort_by(|a, b| b.log_prob.total_cmp(&a.log_prob));
                all.truncate(search.candidates_needed() + extra);
                all
            };
            let candidates: Vec<_> = search.live().iter().map(best).collect();
            search.advance(&candidates.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        search.into_best()
    }

    #[test]
    fn beams_find_what_greedy_misses() {
        let table = [vec![], vec![0.0, 0.0, 0.6, 0.4], vec![0.3, 0.25, 0.25, 0.2], vec![1.0, 0.0, 0.0, 0.0]];
        let config = |beams| SearchConfig { beams, end_token: END, max_length: 3, no_repeat_ngram: 0, sampling: None };
        assert_eq!(run(&table, config(1), 0).tokens, [1, 2, END]);
        assert_eq!(run(&table, config(2), 0).tokens, [1, 3, END]);
    }

    #[test]
    fn sampling_follows_the_probabilities() {
        let table = [vec![], vec![0.0, 0.0, 0.8, 0.2]];
        let rare_draws = |temperature| {
            let config = |seed| SearchConfig {
                beams: 1,
                end_token: END,
                max_length: 2,
                no_repeat_ngram: 0,
                sampling: Some((temperature, [seed; 32])),
            };
            (0..250).filter(|&seed| run(&table, config(seed), 0).tokens == [1, 3]).count()
        };
        assert_eq!(rare_draws(0.0), 0);
        assert!((35..65).contains(&rare_draws(1.0)));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_asked_for_candidates_suffice_and_limits_hold(
            table in prop::collection::vec(prop::collection::vec(0.01f32..1.0, 12), 12),
            beams in 1usize..4,
            no_repeat_ngram in 1usize..4,
        ) {
            let config = SearchConfig { beams, end_token: END, max_length: 9, no_repeat_ngram, sampling: None };
            let tokens = run(&table, config.clone(), 0).tokens;
            prop_assert_eq!(&tokens, &run(&table, config, 12).tokens);
            prop_assert!(tokens.len() == 9 || tokens.len() < 9 && tokens.last() == Some(&END));
            let ngrams: std::collections::HashSet<_> = tokens.windows(no_repeat_ngram).collect();
            prop_assert_eq!(ngrams.len(), tokens.windows(no_repeat_ngram).count());
        }
    }
}
