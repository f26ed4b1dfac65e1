//! Chooses the tokens that an adapted decoder may write without finding them in its source.

use anyhow::Result;
use tch::Device;

use super::prepare::Data;
use crate::{
    diffusion::config::DecoderConfig,
    engine::shortlist::{SHORTLIST, recased},
    nn::{packed::indices, tensor_file::Tensors, tokenizer::Tokenizer},
};

const SAMPLE: u64 = 200_000;

/// Puts the list into the `adapter`'s tensors, in place of one that it inherited.
pub fn fit(
    config: &DecoderConfig,
    data: &Data,
    tokenizer: &Tokenizer,
    vocabulary: usize,
    adapter: &mut Tensors,
) -> Result<()> {
    let inherited = adapter.remove(SHORTLIST).map(Vec::<i64>::try_from).transpose()?.unwrap_or_default();
    let (Some(size), Some(_)) = (config.shortlist, config.adapter_rank) else { return Ok(()) };
    let mut counts = vec![0; vocabulary];
    for example in data.train.spread(SAMPLE)? {
        let mut own = data.encodings.tokens(example.source)?;
        own.extend(recased(&tokenizer.decode(&own)?, tokenizer)?);
        for token in data.encodings.tokens(example.target)?.into_iter().filter(|token| !own.contains(token)) {
            counts[token as usize] += 1;
        }
    }
    adapter.insert(SHORTLIST.into(), indices(ranked(&counts, &inherited).into_iter().take(size), Device::Cpu));
    Ok(())
}

/// Every token: by how often a target needed it, then by its place in the inherited list, then by id, which is BART's
/// order of frequency. So a small corpus displaces only the least needed of an inherited list.
fn ranked(counts: &[usize], inherited: &[i64]) -> Vec<usize> {
    let places: std::collections::HashMap<usize, usize> =
        inherited.iter().enumerate().map(|(place, &token)| (token as usize, place)).collect();
    let mut tokens: Vec<usize> = (0..counts.len()).collect();
    tokens.sort_by_key(|token| (std::cmp::Reverse(counts[*token]), places.get(token).copied().unwrap_or(usize::MAX)));
    tokens
}

#[cfg(test)]
mod tests {
    #[test]
    fn needed_tokens_lead_then_inherited_ones_then_the_lowest_ids() {
        assert_eq!(super::ranked(&[0, 0, 0, 1, 0, 0, 5], &[5, 3, 2]), [6, 3, 5, 2, 0, 1, 4]);
    }
}
