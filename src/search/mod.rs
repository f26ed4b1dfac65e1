//! Greedy, beam and group beam search as a state machine that is fed scores, whichever model makes them.
//!
//! Results equal those of `transformers` 4.56.2 with `early_stopping = false`.

mod draft;
mod penalties;
#[cfg(test)]
mod tests;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use self::{draft::draft, penalties::Penalties};

/// Sampling draws among this many of the likeliest tokens.
const TOP_K: usize = 50;

#[derive(Clone, Debug)]
pub struct SearchConfig {
    /// 1 is greedy.
    pub beams: usize,
    /// Divides `beams`. Each group is a search of its own, which pays for choosing what earlier groups chose.
    pub groups: usize,
    pub end_tokens: Vec<u32>,
    /// What a group that has ended counts as choosing.
    pub pad_token: Option<u32>,
    /// The longest sequence, prefix and end token included.
    pub max_length: usize,
    /// How many of the prefix's tokens a score's length leaves out.
    pub prompt_length: usize,
    /// A score is the sum of log-probabilities over the length to this power.
    pub length_penalty: f32,
    pub penalties: Penalties,
    /// With one beam: draw each token at this temperature, from this seed, in place of taking the best.
    pub sampling: Option<(f32, [u8; 32])>,
}

impl SearchConfig {
    /// Plain beam search, for a decoder whose first token only starts it.
    pub fn new(beams: usize, end_token: u32, max_length: usize, no_repeat_ngram: usize) -> Self {
        Self {
            beams,
            groups: 1,
            end_tokens: vec![end_token],
            pad_token: None,
            max_length,
            prompt_length: 1,
            length_penalty: 1.0,
            penalties: Penalties { no_repeat_ngram, ..Penalties::default() },
            sampling: None,
        }
    }

    /// A result's own tokens without its end token, and whether it had one.
    pub fn generated<'a>(&self, result: &'a Hypothesis) -> (&'a [u32], bool) {
        let own = result.tokens.get(self.prompt_length..).unwrap_or_default();
        own.split_last()
            .filter(|(last, _)| self.end_tokens.contains(last))
            .map_or((own, false), |(_, rest)| (rest, true))
    }

    fn group_size(&self) -> usize {
        self.beams / self.groups
    }

    /// Enough candidates that a group goes on even if each of its beams may end here.
    fn pool_size(&self) -> usize {
        match self.beams {
            1 if self.sampling.is_some() => TOP_K,
            1 => 1,
            _ => (1 + self.end_tokens.len()).max(2) * self.group_size(),
        }
    }

    fn score(&self, sum: f32, length: usize) -> f32 {
        sum / (length.saturating_sub(self.prompt_length).max(1) as f32).powf(self.length_penalty)
    }
}

/// One possible next token of a sequence.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub token: u32,
    pub log_prob: f32,
}

#[derive(Clone, Debug, Default)]
pub struct Hypothesis {
    /// The prefix, then what was generated. It lacks an end token if it was cut off.
    pub tokens: Vec<u32>,
    /// Penalties included.
    pub score: f32,
    /// The model's own mean log-probability of a generated token.
    pub fluency: f32,
}

#[derive(Clone, Copy)]
struct Beam {
    /// An index into the live sequences.
    sequence: usize,
    /// Of log-probabilities, after the penalties and before them.
    sum: f32,
    plain_sum: f32,
}

/// A beam and its next token, with that token in the sums.
type Extension = (Beam, u32);

#[derive(Clone)]
struct Group {
    /// Empty once it has ended.
    beams: Vec<Beam>,
    /// Best first.
    finished: Vec<Hypothesis>,
}

#[derive(Clone)]
pub struct Search {
    config: SearchConfig,
    /// Beams with equal tokens share one.
    live: Vec<Vec<u32>>,
    groups: Vec<Group>,
    is_exact: bool,
}

impl Search {
    pub fn new(config: SearchConfig, prefix: &[u32]) -> Self {
        let group = Group { beams: vec![Beam { sequence: 0, sum: 0.0, plain_sum: 0.0 }], finished: Vec::new() };
        Self { groups: vec![group; config.groups], config, live: vec![prefix.to_vec()], is_exact: true }
    }

    pub fn config(&self) -> &SearchConfig {
        &self.config
    }

    /// The distinct sequences that await scores. Empty once the search is over.
    pub fn live(&self) -> &[Vec<u32>] {
        &self.live
    }

    /// How many of each sequence's best candidates always make [`Self::advance`] exact.
    pub fn candidates_needed(&self) -> usize {
        let config = &self.config;
        let lowered = self
            .live
            .iter()
            .map(|tokens| config.penalties.after(tokens, config.prompt_length).count())
            .max()
            .unwrap_or(0);
        config.pool_size() + lowered + (config.beams - config.group_size())
    }

    /// As [`Self::candidates_needed`], for this step and, with one beam and no penalty but an n-gram ban, the next `steps` too.
    pub fn candidates_needed_within(&self, steps: usize) -> usize {
        let longest = self.live.iter().map(Vec::len).max().unwrap_or(0);
        self.candidates_needed()
            + if steps > 0 && self.config.penalties.no_repeat_ngram > 0 { longest + steps } else { 0 }
    }

    /// False if, at some step, a token beyond the given candidates could have been chosen.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Takes each live sequence's best candidates, best first. Returns, for each sequence now live, the one that it continues.
    pub fn advance(&mut self, candidates: &[&[Candidate]]) -> Vec<usize> {
        let (mut chosen, mut next): (Vec<u32>, Vec<(usize, u32)>) = Default::default();
        for index in 0..self.groups.len() {
            if self.groups[index].beams.is_empty() {
                chosen.extend(self.config.pad_token.iter().flat_map(|&pad| vec![pad; self.config.group_size()]));
                continue;
            }
            let pool = self.pool(&self.groups[index], candidates, &chosen);
            let mut seat = |(beam, token): Extension| {
                let known = next.iter().position(|&other| other == (beam.sequence, token));
                next.extend(known.is_none().then_some((beam.sequence, token)));
                Beam { sequence: known.unwrap_or(next.len() - 1), ..beam }
            };
            let going_on = self.settle(index, &pool, candidates, &mut chosen);
            self.groups[index].beams = going_on.into_iter().map(&mut seat).collect();
        }
        self.live = next.iter().map(|&(parent, token)| [&*self.live[parent], &[token]].concat()).collect();
        next.into_iter().map(|(parent, _)| parent).collect()
    }

    /// A group's best extensions, best first. `chosen` holds the earlier groups' tokens at this step.
    fn pool(&self, group: &Group, candidates: &[&[Candidate]], chosen: &[u32]) -> Vec<Extension> {
        let mut pool = Vec::new();
        for beam in &group.beams {
            let penalties = self.config.penalties.after(&self.live[beam.sequence], self.config.prompt_length);
            for (rank, &Candidate { token, log_prob }) in candidates[beam.sequence].iter().enumerate() {
                let sum = beam.sum + penalties.apply(token, log_prob, rank, chosen);
                pool.extend(
                    sum.is_finite().then_some((Beam { sum, plain_sum: beam.plain_sum + log_prob, ..*beam }, token)),
                );
            }
        }
        pool.sort_by(|a, b| b.0.sum.total_cmp(&a.0.sum));
        pool.truncate(self.config.pool_size());
        let Some((temperature, seed)) = self.config.sampling else { return pool };
        // The best after adding Gumbel noise is a draw from the softmax.
        let mut rng = ChaCha8Rng::from_seed(seed);
        rng.set_stream(self.live[0].len() as u64);
        let noisy =
            pool.into_iter().map(|next| (next.0.sum - temperature * (-rng.random::<f32>().max(1e-9).ln()).ln(), next));
        noisy.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, next)| next).into_iter().collect()
    }

    /// Records the extensions that end a sequence, and returns those with which the group goes on.
    fn settle(
        &mut self,
        index: usize,
        pool: &[Extension],
        candidates: &[&[Candidate]],
        chosen: &mut Vec<u32>,
    ) -> Vec<Extension> {
        let (config, group) = (&self.config, &mut self.groups[index]);
        let (size, length) = (config.group_size(), self.live[0].len() + 1);
        let (is_last, mut going_on, mut lowest_used) = (length >= config.max_length, Vec::new(), f32::NEG_INFINITY);
        for (rank, &(beam, token)) in pool.iter().enumerate() {
            let ends = config.end_tokens.contains(&token);
            if (ends || is_last) && rank < size {
                group.finished.push(Hypothesis {
                    tokens: [&*self.live[beam.sequence], &[token]].concat(),
                    score: config.score(beam.sum, length),
                    fluency: beam.plain_sum / length.saturating_sub(config.prompt_length).max(1) as f32,
                });
            }
            going_on.extend((!ends).then_some((beam, token)));
            if going_on.len() == size || config.beams == 1 {
                lowest_used = beam.sum;
                break;
            }
        }
        // A token beyond a list can only be lowered, so none beats the list's worst.
        let bound =
            |beam: &Beam| beam.sum + candidates[beam.sequence].iter().map(|next| next.log_prob).fold(0.0, f32::min);
        self.is_exact &= group.beams.iter().all(|beam| bound(beam) <= lowest_used);
        // A group that ends here still counts as choosing its runner-up.
        chosen.extend(going_on.iter().map(|&(_, token)| token));

        group.finished.sort_by(|a, b| b.score.total_cmp(&a.score));
        group.finished.truncate(size);
        // transformers measures a group's hopes by its best candidate, and a lone search's by its best that goes on.
        let leader = if config.groups > 1 { pool.first() } else { going_on.first() };
        let is_beaten = leader.zip(group.finished.get(size - 1));
        let is_beaten = is_beaten.is_some_and(|((leader, _), worst)| config.score(leader.sum, length) <= worst.score);
        if is_last || is_beaten { Vec::new() } else { going_on }
    }

    /// At most one for each beam, best first. Groups may have found the same.
    pub fn results(&self) -> Vec<Hypothesis> {
        let mut results: Vec<Hypothesis> = self.groups.iter().flat_map(|group| group.finished.clone()).collect();
        results.sort_by(|a, b| b.score.total_cmp(&a.score));
        results
    }

    /// Empty if every token was ruled out.
    pub fn into_best(self) -> Hypothesis {
        self.results().into_iter().next().unwrap_or_default()
    }
}
