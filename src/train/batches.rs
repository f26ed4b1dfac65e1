//! An endless, shuffled stream of batches of like lengths. Its place is two numbers, so a run can resume.

use anyhow::Result;
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::dataset::{Dataset, Example};
use crate::nn::packed::cut_batches;

/// About this many batches are drawn together and sorted by length.
const BATCHES_PER_WINDOW: usize = 12;
const TYPICAL_LENGTH: usize = 16;

/// A window, and how many of its batches are done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub window: u64,
    pub done: u64,
}

pub struct Batches<'a> {
    data: &'a Dataset,
    seed: u64,
    batch_tokens: usize,
    /// The length of every plan, if they are padded.
    padded: Option<usize>,
    pub place: Place,
    window: Vec<Vec<Example>>,
}

impl<'a> Batches<'a> {
    pub fn new(data: &'a Dataset, seed: u64, batch_tokens: usize, padded: Option<usize>, place: Place) -> Result<Self> {
        let mut batches = Self { data, seed, batch_tokens, padded, place, window: Vec::new() };
        batches.fill()?;
        Ok(batches)
    }

    pub fn draw(&mut self) -> Result<Vec<Example>> {
        if self.place.done as usize >= self.window.len() {
            self.place = Place { window: self.place.window + 1, done: 0 };
            self.fill()?;
        }
        self.place.done += 1;
        Ok(self.window[self.place.done as usize - 1].clone())
    }

    fn fill(&mut self) -> Result<()> {
        let size = (BATCHES_PER_WINDOW * (self.batch_tokens / self.padded.unwrap_or(TYPICAL_LENGTH)).max(1)) as u64;
        let (first, count) = (self.place.window * size, self.data.len());
        let example = |at: u64| self.data.get(permute(at % count, count, mix(self.seed) ^ (at / count)));
        let examples = (first..first + size).map(example).collect::<Result<Vec<_>>>()?;
        self.window = by_length(examples, self.batch_tokens, self.padded);
        self.window.shuffle(&mut ChaCha8Rng::seed_from_u64(mix(self.seed ^ mix(self.place.window))));
        Ok(())
    }
}

/// Sorts the examples, and cuts them into batches of about `batch_tokens` plan rows.
pub fn by_length(mut examples: Vec<Example>, batch_tokens: usize, padded: Option<usize>) -> Vec<Vec<Example>> {
    let length = |example: &Example| padded.unwrap_or(example.target.length as usize);
    examples.sort_by_key(length);
    // Even out the batches, so that the last is not a scrap that gets a full step.
    let total: usize = examples.iter().map(length).sum();
    let even = total.div_ceil(total.div_ceil(batch_tokens).max(1));
    cut_batches(examples, even, length)
}

/// A keyed permutation of `0..count` that needs no table: a Feistel network, repeated until it lands in range.
fn permute(mut index: u64, count: u64, key: u64) -> u64 {
    let half_bits = (count.next_power_of_two().trailing_zeros()).div_ceil(2).max(1);
    let mask = (1 << half_bits) - 1;
    loop {
        let (mut left, mut right) = (index >> half_bits, index & mask);
        for round in 0..4 {
            (left, right) = (right, left ^ (mix(mix(key).wrapping_add(round) ^ mix(right)) & mask));
        }
        index = left << half_bits | right;
        if index < count {
            return index;
        }
    }
}

/// Scrambles a number's bits (SplitMix64).
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_epoch_visits_every_example_once(count in 1u64..300, key: u64) {
            let mut order: Vec<u64> = (0..count).map(|index| super::permute(index, count, key)).collect();
            prop_assert!(count < 20 || !order.is_sorted());
            order.sort_unstable();
            prop_assert_eq!(order, (0..count).collect::<Vec<_>>());
        }
    }
}
