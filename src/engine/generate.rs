//! Drives many searches with one decoder. Rows leave the batch as they finish.

use std::collections::BTreeMap;

use anyhow::Result;
use tch::Tensor;

use super::shortlist::Shortlist;
use crate::{
    batching::Batch,
    nn::{
        bart::{Decoder, Memory, Move},
        layers::top_k,
        packed::{floats, indices},
    },
    search::{Candidate, Hypothesis, Search, SearchConfig},
};

/// Given a row and its tokens so far, from the start token on: what to add to the log-probabilities of some tokens.
pub type Nudges<'a> = &'a dyn Fn(usize, &[u32]) -> BTreeMap<u32, f32>;

/// The best sequence for each row of `memory`, each found under its own config.
pub fn generate(
    decoder: &Decoder,
    memory: &Memory,
    shortlist: &Shortlist,
    configs: Vec<SearchConfig>,
    nudges: Nudges,
    batch: &Batch,
) -> Result<Vec<Hypothesis>> {
    let positions = configs.iter().map(|config| config.max_length).max().unwrap_or(0);
    let mut cache = decoder.start(memory, configs.iter().map(|config| config.beams).sum(), positions);
    let mut searches: Vec<Search> = configs.into_iter().map(|config| Search::new(config, &decoder.prefix())).collect();
    // Where each search's memory, and each of its live beams, sits in the cache.
    let mut row_slots: Vec<usize> = (0..searches.len()).collect();
    let mut beam_slots: Vec<Vec<usize>> = row_slots.iter().map(|&slot| vec![slot]).collect();
    let mut running = row_slots.clone();
    let mut tokens = decoder.prefix().repeat(searches.len());
    // The search that owns each beam slot.
    let mut owners = row_slots.clone();

    while !running.is_empty() {
        batch.ensure_wanted()?;
        let states =
            decoder.step(&tokens, &owners.iter().map(|&owner| row_slots[owner]).collect::<Vec<_>>(), &mut cache);
        let log_probs = shortlist.log_probs(&states, &indices(owners.iter().copied(), states.device()));
        let beams = running.iter().flat_map(|&search| {
            let written = searches[search].live().iter().map(|tokens| &tokens[1..]);
            beam_slots[search].iter().zip(written).map(move |(&slot, written)| (slot, nudges(search, written)))
        });
        let log_probs = nudged(log_probs, beams, shortlist);
        let needed = running.iter().map(|&search| searches[search].candidates_needed()).max().unwrap_or(1);
        let needed = needed.min(log_probs.size()[1] as usize);
        let candidates = best_candidates(&log_probs, needed, shortlist)?;

        let mut parent_slots = Vec::new();
        for &search in &running {
            let slots = &beam_slots[search];
            let scores: Vec<&[Candidate]> = slots.iter().map(|slot| &candidates[slot * needed..][..needed]).collect();
            parent_slots.extend(searches[search].advance(&scores).into_iter().map(|parent| slots[parent]));
        }
        running.retain(|&search| !searches[search].live().is_empty());

        let (slots, moves) = reseat(&running.iter().map(|&search| row_slots[search]).collect::<Vec<_>>());
        cache.move_rows(&moves, running.len());
        running.iter().zip(slots).for_each(|(&search, slot)| row_slots[search] = slot);

        let (slots, moves) = reseat(&parent_slots);
        cache.move_beams(&moves);
        (tokens, owners) = (vec![0; slots.len()], vec![0; slots.len()]);
        let mut slots = slots.into_iter();
        for &search in &running {
            let live = searches[search].live();
            beam_slots[search] = slots.by_ref().take(live.len()).collect();
            for (beam, &slot) in live.iter().zip(&beam_slots[search]) {
                (tokens[slot], owners[slot]) = (beam[beam.len() - 1], search);
            }
        }
    }
    Ok(searches.into_iter().map(Search::into_best).collect())
}

/// `log_probs` `[beams, columns]` after each listed beam's additions.
///
/// Nothing is renormalised, so a token that wins because another was pushed down keeps its own low score.
fn nudged(
    log_probs: Tensor,
    beams: impl Iterator<Item = (usize, BTreeMap<u32, f32>)>,
    shortlist: &Shortlist,
) -> Tensor {
    let (column, width, device) = (shortlist.columns(), log_probs.size()[1] as usize, log_probs.device());
    let (mut places, mut amounts, is_listed) = (Vec::new(), Vec::new(), shortlist.has());
    for (slot, mut nudges) in beams {
        nudges.retain(|&token, _| is_listed(token));
        places.extend(nudges.keys().map(|&token| slot * width + column(token)));
        amounts.extend(nudges.into_values());
    }
    if places.is_empty() {
        return log_probs;
    }
    log_probs.put(&indices(places, device), &floats(amounts, device), true).clamp_max(0.0)
}

/// The `count` best tokens of each row of `log_probs` `[beams, columns]`, end to end.
fn best_candidates(log_probs: &Tensor, count: usize, shortlist: &Shortlist) -> Result<Vec<Candidate>> {
    let token = shortlist.tokens();
    Ok(top_k(log_probs, count)?.map(|(column, log_prob)| Candidate { token: token(column), log_prob }).collect())
}

/// Seats occupants in the first slots, each needing the contents of its `origin`, with the fewest copies.
fn reseat(origins: &[usize]) -> (Vec<usize>, Vec<Move>) {
    let mut taken = vec![false; origins.len()];
    let mut claim = |slot: usize| taken.get_mut(slot).is_some_and(|taken| !std::mem::replace(taken, true));
    let movers: Vec<usize> = (0..origins.len()).filter(|&occupant| !claim(origins[occupant])).collect();
    let (mut slots, mut moves) = (origins.to_vec(), Vec::new());
    for (occupant, free) in movers.into_iter().zip((0..origins.len()).filter(|&slot| !taken[slot])) {
        slots[occupant] = free;
        moves.push(Move { from: origins[occupant], to: free });
    }
    (slots, moves)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::reseat;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_occupant_gets_its_own_slot_with_the_right_contents(origins in prop::collection::vec(0usize..12, 0..12)) {
            let (slots, moves) = reseat(&origins);
            let mut contents: Vec<usize> = (0..12).collect();
            moves.iter().for_each(|step| contents[step.to] = step.from);
            prop_assert_eq!(&slots.iter().map(|&slot| contents[slot]).collect::<Vec<_>>(), &origins);
            prop_assert!((0..origins.len()).all(|slot| slots.contains(&slot)));
        }
    }
}
