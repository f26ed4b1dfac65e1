//! The tensors that are fitted from the data before any gradient step.

use anyhow::Result;
use tch::{Device, IndexOp, Kind, Tensor};

use super::{dataset::Example, prepare::Data};
use crate::{
    diffusion::{
        config::{Architecture, ModelConfig},
        denoiser::compact::{ANCHOR_EMBEDDING, ANCHOR_LOG_PRIOR, ANCHOR_MEAN, ANCHOR_TOKEN, POSITION_MEAN},
        network::{LATENT_MEAN, LATENT_STD},
    },
    nn::{
        packed::{Packed, floats, indices, pack_tokens},
        tensor_file::Tensors,
    },
};

const SAMPLE: u64 = 50_000;
const CPU: (Kind, Device) = (Kind::Float, Device::Cpu);
/// Pulls the mean of a rarely seen position toward zero, as if it had this many zero rows too.
const POSITION_SHRINKAGE: f64 = 20.0;

/// Adds to `weights` the statistics that they lack. Those of a checkpoint being continued stay,
/// because its networks were trained on them; only its position means are extended.
pub fn fit(config: &ModelConfig, data: &Data, vocabulary: i64, weights: &mut Tensors) -> Result<()> {
    let examples = data.train.spread(SAMPLE)?;
    if !weights.contains_key(LATENT_MEAN) {
        let (mean, deviation) = moments(data, &examples)?;
        weights.extend([(LATENT_MEAN.into(), mean), (LATENT_STD.into(), deviation)]);
    }
    let Architecture::Compact { width, anchors, .. } = config.denoiser else { return Ok(()) };
    let positions = config.max_tokens as i64;
    let known = weights.remove(POSITION_MEAN).map(|known| known.to_kind(Kind::Float));
    if let Some(known) = known.as_ref().filter(|known| known.size()[0] >= positions) {
        weights.insert(POSITION_MEAN.into(), known.i(..positions));
        return Ok(());
    }

    let (token_mean, position_mean) = token_and_position_means(data, &examples, weights, vocabulary, positions)?;
    if let Some(known) = known {
        // A constant can move between token and position means; agree with the known rows on it.
        let rows = known.size()[0];
        let shift = (&known - position_mean.i(..rows)).i(rows / 2..).mean_dim(0, true, Kind::Float);
        weights.insert(POSITION_MEAN.into(), Tensor::cat(&[known, position_mean.i(rows..) + shift], 0));
        return Ok(());
    }
    let (tokens, log_prior) = choose_anchors(data, &examples, vocabulary as usize, anchors as usize)?;
    let anchor_mean = token_mean.index_select(0, &tokens);
    weights.extend([
        (POSITION_MEAN.into(), position_mean),
        (ANCHOR_EMBEDDING.into(), principal_components(&anchor_mean, width)),
        (ANCHOR_MEAN.into(), anchor_mean),
        (ANCHOR_TOKEN.into(), tokens),
        (ANCHOR_LOG_PRIOR.into(), log_prior),
    ]);
    Ok(())
}

fn target_states(data: &Data, examples: &[Example]) -> Result<Packed> {
    data.encodings.states(&examples.iter().map(|example| example.target).collect::<Vec<_>>(), Device::Cpu)
}

/// The mean and deviation of each dimension, `[D]` each.
fn moments(data: &Data, examples: &[Example]) -> Result<(Tensor, Tensor)> {
    let (mut sum, mut squares, mut count) = (Tensor::from(0.0), Tensor::from(0.0), 0);
    for chunk in examples.chunks(256) {
        let states = target_states(data, chunk)?.values;
        sum = &sum + states.sum_dim_intlist(0, false, Kind::Double);
        squares = &squares + states.square().sum_dim_intlist(0, false, Kind::Double);
        count += states.size()[0];
    }
    let mean = sum / count;
    let deviation = (squares / count - mean.square()).clamp_min(1e-8).sqrt();
    Ok((mean.to_kind(Kind::Float), deviation.to_kind(Kind::Float)))
}

/// `[vocabulary, D]` and `[positions, D]`, such that a latent is about its token's mean plus its position's.
fn token_and_position_means(
    data: &Data,
    examples: &[Example],
    weights: &Tensors,
    vocabulary: i64,
    positions: i64,
) -> Result<(Tensor, Tensor)> {
    let (mean, deviation) = (&weights[LATENT_MEAN], &weights[LATENT_STD]);
    let (mut by_token, mut by_position) =
        (Tensor::zeros([vocabulary, mean.size()[0]], CPU), Tensor::zeros([positions, mean.size()[0]], CPU));
    let mut counts = Tensor::zeros([vocabulary * positions], CPU);
    for chunk in examples.chunks(256) {
        let latents = (target_states(data, chunk)?.values - mean) / deviation;
        let tokens = chunk.iter().map(|example| data.encodings.tokens(example.target)).collect::<Result<Vec<_>>>()?;
        let (ids, layout) = pack_tokens(&tokens, Device::Cpu);
        let _ = by_token.index_add_(0, &ids, &latents);
        let _ = by_position.index_add_(0, &layout.position, &latents);
        let _ = counts.index_add_(0, &(&ids * positions + &layout.position), &Tensor::ones(ids.size(), CPU));
    }
    let counts = counts.view([vocabulary, positions]);
    let token_counts = counts.sum_dim_intlist(1, true, Kind::Float).clamp_min(1.0);
    let position_counts = counts.sum_dim_intlist(0, false, Kind::Float).unsqueeze(1) + POSITION_SHRINKAGE;
    let token_mean = |position_mean: &Tensor| (&by_token - counts.matmul(position_mean)) / &token_counts;
    let mut position_mean = by_position.zeros_like();
    for _ in 0..4 {
        position_mean = (&by_position - counts.tr().matmul(&token_mean(&position_mean))) / &position_counts;
    }
    Ok((token_mean(&position_mean), position_mean))
}

/// The tokens most often in a target but not its source, and the logs of their shares, `[anchors]` each.
fn choose_anchors(data: &Data, examples: &[Example], vocabulary: usize, anchors: usize) -> Result<(Tensor, Tensor)> {
    // Tokens that could be copied count a little: they fill up a small corpus's list, and rows without a source need them.
    const COPYABLE: f32 = 0.02;
    let mut counts = vec![1e-4f32; vocabulary];
    for example in examples {
        let source = data.encodings.tokens(example.source)?;
        for token in data.encodings.tokens(example.target)? {
            counts[token as usize] += if source.contains(&token) { COPYABLE } else { 1.0 };
        }
    }
    let mut tokens: Vec<usize> = (0..vocabulary).collect();
    tokens.sort_by(|&a, &b| counts[b].total_cmp(&counts[a]));
    tokens.truncate(anchors);
    let total: f32 = tokens.iter().map(|&token| counts[token]).sum();
    Ok((
        indices(tokens.iter().copied(), Device::Cpu),
        floats(tokens.iter().map(|&token| (counts[token] / total).ln()), Device::Cpu),
    ))
}

/// `[N, D]` to its first `width` principal components, scaled to be a small embedding.
fn principal_components(rows: &Tensor, width: i64) -> Tensor {
    let (_, ascending) = rows.tr().matmul(rows).linalg_eigh("L");
    let dimensions = rows.size()[1] as usize;
    let strongest = indices((0..width as usize).map(|at| dimensions - 1 - at % dimensions), Device::Cpu);
    let projected = rows.matmul(&ascending.index_select(1, &strongest));
    &projected * 0.3 / projected.square().mean(Kind::Float).sqrt().clamp_min(1e-6)
}
