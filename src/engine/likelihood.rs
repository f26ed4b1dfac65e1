//! How likely the decoder finds sequences that are already written.

use anyhow::{Context, Result};

use super::shortlist::Shortlist;
use crate::nn::{
    bart::{Decoder, Memory},
    packed::{Packed, indices, pack_tokens},
};

/// The log-probability `[T]` of each target's tokens but its start token, which is given. There is a target for each row
/// of `memory` and of `shortlist`.
pub fn token_log_probs(
    decoder: &Decoder,
    memory: &Memory,
    shortlist: &Shortlist,
    targets: &[impl AsRef<[u32]>],
) -> Result<Packed> {
    let inputs: Vec<Vec<u32>> = targets.iter().map(|tokens| decoder.inputs_for(tokens.as_ref())).collect();
    let states = decoder.forward(&inputs, memory);
    let device = states.layout.device();
    let scored = indices((0..targets.len()).flat_map(|row| states.layout.span(row).skip(1)), device);
    let column = |&id: &u32| Ok(shortlist.column(id).context("a target is not on its shortlist")? as u32);
    let columns = targets.iter().map(|tokens| tokens.as_ref().iter().skip(1).map(column).collect());
    let (columns, layout) = pack_tokens(&columns.collect::<Result<Vec<Vec<u32>>>>()?, device);
    let log_probs = shortlist.log_probs(&states.values.index_select(0, &scored), &layout.sequence);
    Ok(Packed { values: log_probs.gather(1, &columns.unsqueeze(1), false).squeeze_dim(1), layout })
}

/// For each sequence, its sum over the square root of its length. A mean would let a long sentence hide a slip, and a
/// sum would rule long sentences out.
pub fn likelihoods(log_probs: &Packed) -> Result<Vec<f32>> {
    let (values, layout) = (Vec::<f32>::try_from(&log_probs.values)?, &log_probs.layout);
    let likelihood = |row: usize| values[layout.span(row)].iter().sum::<f32>() / (layout.lengths()[row] as f32).sqrt();
    Ok((0..layout.lengths().len()).map(likelihood).collect())
}
