//! Drives many searches with one decoder. Rows leave the batch as they finish.

use std::collections::BTreeMap;

use anyhow::Result;
use tch::Tensor;

use super::shortlist::Shortlist;
use crate::{
    batching::Batch,
    nn::{
        bart::{Decoder, Feed, Memory},
        ops::top_k,
        packed::{floats, indices},
    },
    search::{Candidate, Hypothesis, Search, SearchConfig, draft},
};

/// Given a row and its tokens so far, from the start token on: what to add to the log-probabilities of some tokens.
pub type Nudges<'a> = &'a dyn Fn(usize, &[u32]) -> BTreeMap<u32, f32>;

/// What to write for one row of the memory.
pub struct Task<'a> {
    pub config: SearchConfig,
    /// Tokens that the output is likely to follow for stretches. They save steps, and change no result.
    pub likely: &'a [u32],
}

struct Row<'a> {
    index: usize,
    search: Search,
    likely: &'a [u32],
    /// Its part of the cache starts here, and has a slot for each position and beam.
    first_slot: usize,
    /// For each live sequence, the slots of the tokens that the decoder has read.
    read: Vec<Vec<usize>>,
}

impl Row<'_> {
    /// The unread tokens of each live sequence and, in a search with one beam, up to `guesses` more.
    fn feeds(&self, guesses: usize) -> impl Iterator<Item = Feed> {
        let SearchConfig { beams, max_length, .. } = *self.search.config();
        self.search.live().iter().zip(&self.read).enumerate().map(move |(beam, (written, read))| {
            let room = if beams == 1 { guesses.min(max_length.saturating_sub(written.len() + 1)) } else { 0 };
            let tokens = [&written[read.len()..], draft(self.likely, written, room)].concat();
            let fresh = (read.len()..read.len() + tokens.len()).map(|at| self.first_slot + at * beams + beam);
            Feed { row: self.index, slots: read.iter().copied().chain(fresh).collect(), tokens }
        })
    }

    /// Takes a step, and one more for each guess that was right. `lists` has the candidates after each scored token.
    fn advance(&mut self, feeds: &[Feed], lists: &[&[Candidate]]) {
        let mut steps = lists.chunks(feeds.len());
        let last_tokens = &feeds[0].tokens[feeds[0].tokens.len() - steps.len()..];
        let mut parents = Vec::new();
        for (last, lists) in last_tokens.iter().zip(&mut steps) {
            if self.search.live().first().and_then(|written| written.last()) != Some(last) {
                break;
            }
            parents = self.search.advance(lists);
        }
        let read = |(written, parent): (&Vec<u32>, usize)| feeds[parent].slots[..written.len() - 1].to_vec();
        self.read = self.search.live().iter().zip(parents).map(read).collect();
    }
}

/// The best sequence for each row of `memory`.
pub fn generate(
    decoder: &Decoder,
    memory: &Memory,
    shortlist: &Shortlist,
    tasks: Vec<Task>,
    nudges: Nudges,
    batch: &Batch,
) -> Result<Vec<Hypothesis>> {
    let (mut rows, mut slots, prefix) = (Vec::new(), 0, decoder.prefix());
    for (index, Task { config, likely }) in tasks.into_iter().enumerate() {
        let first_slot = slots;
        slots += config.beams * config.max_length.max(prefix.len());
        rows.push(Row { index, search: Search::new(config, &prefix), likely, first_slot, read: vec![Vec::new()] });
    }
    let mut cache = decoder.start(memory, slots);
    let mut running: Vec<&mut Row> = rows.iter_mut().collect();
    while !running.is_empty() {
        batch.ensure_wanted()?;
        let live: usize = running.iter().map(|row| row.search.live().len()).sum();
        let guesses = (decoder.free_rows() / live).saturating_sub(1);
        let feeds: Vec<Feed> = running.iter().flat_map(|row| row.feeds(guesses)).collect();
        let states = decoder.step(&feeds, &mut cache);

        // Each sequence's last written token is scored, and each guess.
        let (mut scored, mut owners, mut additions, mut start) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for (feed, written) in feeds.iter().zip(running.iter().flat_map(|row| row.search.live())) {
            let read = feed.slots.len() - feed.tokens.len();
            let sequence = [&written[..read], &feed.tokens].concat();
            for length in written.len()..=sequence.len() {
                scored.push(start + length - 1 - read);
                owners.push(feed.row);
                additions.push(nudges(feed.row, &sequence[1..length]));
            }
            start += feed.tokens.len();
        }
        let states = states.index_select(0, &indices(scored, states.device()));
        let log_probs = shortlist.log_probs(&states, &indices(owners.iter().copied(), states.device()));
        let needed = running.iter().map(|row| row.search.candidates_needed_within(guesses)).max().unwrap_or(1);
        let needed = needed.min(log_probs.size()[1] as usize);
        let candidates = best_candidates(&nudged(log_probs, additions, shortlist), needed, shortlist)?;

        let lists: Vec<&[Candidate]> = candidates.chunks(needed).collect();
        for (row, feeds) in running.iter_mut().zip(feeds.chunk_by(|a, b| a.row == b.row)) {
            let own =
                owners.partition_point(|&owner| owner < row.index)..owners.partition_point(|&owner| owner <= row.index);
            row.advance(feeds, &lists[own]);
        }
        running.retain(|row| !row.search.live().is_empty());
    }
    Ok(rows.into_iter().map(|row| row.search.into_best()).collect())
}

/// `log_probs` `[N, columns]` after each row's additions.
///
/// Nothing is renormalised, so a token that wins because another was pushed down keeps its own low score.
fn nudged(mut log_probs: Tensor, additions: Vec<BTreeMap<u32, f32>>, shortlist: &Shortlist) -> Tensor {
    let (width, device) = (log_probs.size()[1] as usize, log_probs.device());
    let (mut places, mut amounts) = (Vec::new(), Vec::new());
    for (row, nudges) in additions.into_iter().enumerate() {
        for (column, amount) in nudges.into_iter().filter_map(|(id, amount)| Some((shortlist.column(id)?, amount))) {
            places.push(row * width + column);
            amounts.push(amount);
        }
    }
    if places.is_empty() {
        return log_probs;
    }
    let places = indices(places, device);
    let moved = (log_probs.take(&places) + floats(amounts, device)).clamp_max(0.0);
    log_probs.put_(&places, &moved, false)
}

/// The `count` best tokens of each row of `log_probs` `[N, columns]`, end to end.
fn best_candidates(log_probs: &Tensor, count: usize, shortlist: &Shortlist) -> Result<Vec<Candidate>> {
    let candidate = |(column, log_prob)| Candidate { token: shortlist.token(column), log_prob };
    Ok(top_k(log_probs, count)?.into_iter().map(candidate).collect())
}
