//! The compact denoiser. It predicts `z0` as a soft mixture of anchors (frequent tokens' mean
//! latents) and the source's own rows, plus a residual. The Gaussian likelihood of each component
//! has a closed form, so the network learns only the prior over them.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{
    Condition, Denoiser, Mixture, Prediction, Predictor,
    block::{Block, BlockContext, DistanceEmbedding, Sights, offset_bias, plus, sinusoids},
};
use crate::{
    diffusion::config::ModelConfig,
    nn::{
        layers::{LayerNorm, Linear},
        ops::{Activation, normalize, softmax_of_sums},
        packed::{Layout, floats},
        params::{Init, Params},
    },
};

const HEAD_WIDTH: i64 = 32;
/// Offsets beyond this share one attention bias.
const REACH: i64 = 8;
const TIME_FREQUENCIES: i64 = 16;

/// Names of the statistics that are fitted before training.
pub const POSITION_MEAN: &str = "position_mean";
pub const ANCHOR_MEAN: &str = "anchor_mean";
pub const ANCHOR_TOKEN: &str = "anchor_token";
pub const ANCHOR_LOG_PRIOR: &str = "anchor_log_prior";
pub const ANCHOR_EMBEDDING: &str = "anchor_embedding";

struct Layer {
    block: Block,
    /// `[6, W]`.
    modulation: Tensor,
    /// `[heads, 2 * REACH + 1]` each.
    self_bias: Tensor,
    cross_bias: Tensor,
}

pub struct Compact {
    width: i64,
    anchors: i64,
    /// `[max_tokens, D]`.
    position_mean: Tensor,
    /// A latent to its dot product with each anchor, less half the anchor's squared norm.
    anchor_fit: Linear,
    /// Shares of the anchors to their mean latent.
    anchor_mean: Linear,
    anchor_log_prior: Tensor,
    anchor_token: Tensor,
    input: Linear,
    source: Linear,
    source_norm: LayerNorm,
    from_start: Tensor,
    from_end: Tensor,
    source_from_end: Tensor,
    time: Linear,
    distance: DistanceEmbedding,
    time_modulation: Linear,
    time_scales: Linear,
    layers: Vec<Layer>,
    /// Shares of the anchors to their mean embedding; and the same, without passing gradients to the embeddings.
    anchor_embedding: Linear,
    fixed_embedding: Option<Linear>,
    /// A query to each anchor's prior.
    anchor_prior: Linear,
    anchor_query: Linear,
    anchor_gate: Linear,
    copy_query: Linear,
    copy_key: Linear,
    neighbours: Linear,
    output: Linear,
}

/// The part of the forward pass that is the same at every step.
struct Bound {
    layout: Layout,
    distance: Tensor,
    sights: Sights,
    /// `[N, W]` each, for the distinct sources' tokens.
    source: Tensor,
    copy_keys: Tensor,
    /// `[N, D]`: the source's rows without their positions' means.
    copies: Tensor,
    /// `[T, S]` each.
    copy_energy: Tensor,
    copy_bias: Tensor,
    /// `[T, D]`.
    centre: Tensor,
    /// `[T, W]`.
    positions: Tensor,
    /// `[T, 1]` each: 1 where a token has that neighbour in its row.
    has_left: Tensor,
    has_right: Tensor,
    blocks: Vec<BlockContext>,
}

impl Compact {
    pub fn new(
        config: &ModelConfig,
        params: &Params,
        latent: i64,
        width: i64,
        depth: usize,
        anchors: i64,
    ) -> Result<Self> {
        let (heads, max_tokens) = (width / HEAD_WIDTH, config.max_tokens as i64);
        let options = (Kind::Float, params.device());
        let slopes = -Tensor::arange_start(-REACH, REACH + 1, options).abs()
            * Tensor::linspace(0, 1, heads, options).unsqueeze(1);
        let layer = |index| {
            let params = params.at("blocks").at(index);
            Ok(Layer {
                block: Block::new(&params, width, 2 * width, heads)?,
                modulation: params.param("modulation", &[6, width], Init::Constant(0.0))?,
                self_bias: params.param("self_bias", &slopes.size(), Init::Copy(&slopes))?,
                cross_bias: params.param("cross_bias", &slopes.size(), Init::Copy(&(&slopes * 0.3)))?,
            })
        };
        let linear = |name: &str, inputs, outputs| Linear::new(&params.at(name), inputs, outputs);
        let table = |name, deviation| params.param(name, &[max_tokens.max(100), width], Init::Normal(deviation));
        let anchor_mean = params.get(ANCHOR_MEAN, &[anchors, latent])?;
        let anchor_log_prior = params.get(ANCHOR_LOG_PRIOR, &[anchors])?;
        let embedding = params.param(ANCHOR_EMBEDDING, &[anchors, width], Init::Normal(0.1))?;
        let anchor_bias = params.param("anchor_bias", &[anchors], Init::Copy(&anchor_log_prior))?;
        let kind = params.int8_or_float();

        Ok(Self {
            width,
            anchors,
            position_mean: params.get(POSITION_MEAN, &[max_tokens, latent])?,
            anchor_token: params.get(ANCHOR_TOKEN, &[anchors])?,
            anchor_fit: Linear::from_parts(anchor_mean.shallow_clone(), -energy(&anchor_mean), kind),
            anchor_mean: Linear::unbiased(anchor_mean.tr(), kind),
            input: linear("input", latent, width)?,
            source: linear("source", latent, width)?,
            source_norm: LayerNorm::new(&params.at("source_norm"), width)?,
            from_start: table("from_start", 0.3)?,
            from_end: table("from_end", 0.3)?,
            source_from_end: table("source_from_end", 0.1)?,
            time: linear("time", 2 * TIME_FREQUENCIES, width)?,
            distance: DistanceEmbedding::new(config, params, width)?,
            time_modulation: Linear::scaled(&params.at("time_modulation"), width, 6 * width, 0.0)?,
            time_scales: Linear::scaled(&params.at("time_scales"), width, 4, 0.0)?,
            layers: (0..depth).map(layer).collect::<Result<_>>()?,
            anchor_embedding: Linear::unbiased(embedding.tr(), kind),
            fixed_embedding: params.is_trainable().then(|| Linear::unbiased(embedding.detach().tr(), kind)),
            anchor_prior: Linear::from_parts(embedding, anchor_bias, kind),
            anchor_log_prior,
            anchor_query: linear("anchor_query", width, width)?,
            anchor_gate: linear("anchor_gate", width, 1)?,
            copy_query: linear("copy_query", width, width)?,
            copy_key: linear("copy_key", width, width)?,
            neighbours: linear("neighbours", 3 * width, width)?,
            output: linear("output", width, latent)?,
        })
    }

    fn prepare(&self, condition: Condition) -> Bound {
        let sights = Sights::new(&condition);
        let Condition { sources, layout, distance, .. } = condition;
        let source = self.source_norm.forward(&self.source.forward(&sources.values))
            + self.source_from_end.index_select(0, &sources.layout.position_from_end());
        let copies = &sources.values - self.position_mean.index_select(0, &sources.layout.position);
        let column = |offset: i64| offset.clamp(-REACH, REACH) + REACH;
        let context = |layer: &Layer| BlockContext {
            keys_values: layer.block.keys_values(&source),
            self_bias: offset_bias(&layer.self_bias, layout.longest, layout.longest, column),
            cross_bias: Some(offset_bias(&layer.cross_bias, layout.longest, sights.source.most_keys() as i64, column)),
        };
        let from_end = layout.position_from_end();
        Bound {
            blocks: self.layers.iter().map(context).collect(),
            copy_keys: self.copy_key.forward(&source),
            source,
            copy_energy: sights.source.by_query(&energy(&copies)),
            copy_bias: sights.source.padding_bias() - 2.5,
            sights,
            copies,
            centre: self.position_mean.index_select(0, &layout.position),
            positions: self.from_start.index_select(0, &layout.position) + self.from_end.index_select(0, &from_end),
            has_left: layout.position.gt(0).to_kind(Kind::Float).unsqueeze(1),
            has_right: from_end.gt(0).to_kind(Kind::Float).unsqueeze(1),
            layout,
            distance,
        }
    }

    fn forward(&self, bound: &Bound, z: &Tensor, sigmas: &[f64]) -> Prediction {
        let (layout, own_source) = (&bound.layout, &bound.sights.source);
        let sigma = floats(sigmas.iter().map(|&sigma| sigma as f32), z.device()).unsqueeze(1);
        let time = self.time.forward(&sinusoids(&sigma.log(), TIME_FREQUENCIES, (-1.0, 0.7), z.device()));
        let time = Activation::Silu.of(&self.distance.add(time, &bound.distance));
        let modulation = self.time_modulation.forward(&time).view([-1, 6, self.width]);
        let scales = self.time_scales.forward(&time).index_select(0, &layout.sequence).split(1, -1);
        let [copy_sharpness, copy_offset, anchor_sharpness, skip_scale] = [0, 1, 2, 3].map(|at| &scales[at]);
        let variance = sigma.square().index_select(0, &layout.sequence);

        // How well each component explains z.
        let centred = z - &bound.centre;
        let anchor_fit = self.anchor_fit.forward(&centred) * (anchor_sharpness.exp() / (&variance + 2.0));
        let copy_fit = (own_source.dots(&centred, &bound.copies) - &bound.copy_energy)
            * (copy_sharpness.exp() / (&variance + 2.0))
            + copy_offset * 4.0
            + &bound.copy_bias;
        let split = |mixture: Tensor| (mixture.slice(1, 0, self.anchors, 1), mixture.slice(1, self.anchors, None, 1));

        // The network starts from the guess that the likelihoods alone would make.
        let (guess_anchor, guess_copy) = split(softmax_of_sums(&[
            [&anchor_fit.detach(), &self.anchor_log_prior],
            [&copy_fit.detach(), &copy_fit.zeros_like()],
        ]));
        let mut x = self.input.forward(&(z / (&variance + 1.0).sqrt()))
            + &bound.positions
            + self.anchor_embedding.forward(&guess_anchor) * 2.0
            + own_source.mix(&guess_copy, &bound.source);
        for (layer, context) in self.layers.iter().zip(&bound.blocks) {
            x = layer.block.forward(x, layout, &bound.sights, &(&modulation + &layer.modulation), context);
        }
        let h = normalize(&x);

        let scale = (self.width as f64).powf(-0.5);
        let anchor_prior = self.anchor_prior.forward(&(self.anchor_query.forward(&h) * (4.0 * scale)));
        let anchor_prior = plus(anchor_prior, &self.anchor_gate.forward(&h));
        let copy_prior = own_source.dots(&(self.copy_query.forward(&h) * (2.0 * scale)), &bound.copy_keys);
        let probabilities = softmax_of_sums(&[[&anchor_prior, &anchor_fit], [&copy_prior, &copy_fit]]);
        let (p_anchor, p_copy) = split(probabilities.detach());

        // The residual sees what each token and its neighbours chose.
        let embedding = self.fixed_embedding.as_ref().unwrap_or(&self.anchor_embedding);
        let chosen = embedding.forward(&p_anchor) * 2.0 + own_source.mix(&p_copy, &bound.source);
        let (left, right) = (chosen.roll([1], [0]) * &bound.has_left, chosen.roll([-1], [0]) * &bound.has_right);
        let window = self.neighbours.forward(&Tensor::cat(&[left, chosen, right], -1));
        let mixed =
            plus(plus(self.anchor_mean.forward(&p_anchor), &bound.centre), &own_source.mix(&p_copy, &bound.copies));
        let z0 = plus(self.output.forward(&(Activation::Gelu.of(&window) + h)), &mixed);
        let skip = skip_scale.exp() * 0.3 / (variance + 0.3);
        let mixture = Mixture { probabilities, anchor_tokens: self.anchor_token.shallow_clone() };
        Prediction { z0: plus((z - &z0) * skip, &z0), mixture: Some(mixture) }
    }
}

impl Denoiser for Compact {
    fn bind(&self, condition: Condition) -> Predictor<'_> {
        let bound = self.prepare(condition);
        Box::new(move |z, sigmas| self.forward(&bound, z, sigmas))
    }

    fn centre(&self, layout: &Layout) -> Option<Tensor> {
        Some(self.position_mean.index_select(0, &layout.position))
    }
}

/// Half the squared norm over the last dimension.
fn energy(means: &Tensor) -> Tensor {
    means.square().sum_dim_intlist(-1, false, Kind::Float) * 0.5
}
