//! The denoiser of the paper: pre-norm blocks with T5's relative bias, which output `z0` directly.

use anyhow::Result;
use tch::Tensor;

use super::{
    Condition, Denoiser, Prediction, Predictor,
    block::{Block, BlockContext, DistanceEmbedding, Sights, offset_bias, sinusoids},
};
use crate::{
    diffusion::{config::ModelConfig, schedule::cosine_progress},
    nn::{
        layers::{LayerNorm, Linear},
        ops::Activation,
        packed::floats,
        params::{Init, Params},
        t5,
    },
};

const BUCKETS: i64 = 32;

pub struct Paper {
    width: i64,
    input: Linear,
    /// `[max_tokens, W]`.
    positions: Tensor,
    source: Linear,
    time_in: Linear,
    distance: DistanceEmbedding,
    time_out: Linear,
    /// `[heads, BUCKETS]`, shared by the blocks.
    relative_bias: Tensor,
    /// Each block, and the map from time to its norms' scales and shifts.
    blocks: Vec<(Block, Linear)>,
    final_norm: LayerNorm,
    output: Linear,
}

impl Paper {
    pub fn new(
        config: &ModelConfig,
        params: &Params,
        latent: i64,
        width: i64,
        depth: usize,
        heads: i64,
    ) -> Result<Self> {
        let block = |index| {
            let params = params.at("blocks").at(index);
            Ok((
                Block::new(&params, width, 4 * width, heads)?,
                Linear::scaled(&params.at("modulation"), width, 6 * width, 0.0)?,
            ))
        };
        Ok(Self {
            width,
            input: Linear::new(&params.at("input"), latent, width)?,
            positions: params.param("positions", &[config.max_tokens as i64, width], Init::Normal(0.3))?,
            source: Linear::new(&params.at("source"), latent, width)?,
            time_in: Linear::new(&params.at("time_in"), width, width)?,
            distance: DistanceEmbedding::new(config, params, width)?,
            time_out: Linear::new(&params.at("time_out"), width, width)?,
            relative_bias: params.param("relative_bias", &[heads, BUCKETS], Init::Constant(0.0))?,
            blocks: (0..depth).map(block).collect::<Result<_>>()?,
            final_norm: LayerNorm::new(&params.at("final_norm"), width)?,
            output: Linear::new(&params.at("output"), width, latent)?,
        })
    }
}

impl Denoiser for Paper {
    fn bind(&self, condition: Condition) -> Predictor<'_> {
        let sights = Sights::new(&condition);
        let Condition { sources, layout, distance, .. } = condition;
        let source = self.source.forward(&sources.values);
        let self_bias = offset_bias(&self.relative_bias, layout.longest, layout.longest, t5_bucket);
        let context = |(block, _): &(Block, Linear)| BlockContext {
            keys_values: block.keys_values(&source),
            self_bias: self_bias.shallow_clone(),
            cross_bias: None,
        };
        let contexts: Vec<BlockContext> = self.blocks.iter().map(context).collect();
        Box::new(move |z, sigmas| {
            let per_row =
                |value: fn(f64) -> f64| floats(sigmas.iter().map(|&s| value(s) as f32), z.device()).unsqueeze(1);
            let time =
                sinusoids(&per_row(|sigma| 1000.0 * cosine_progress(sigma)), self.width / 2, (-4.0, 0.0), z.device());
            let time = Activation::Silu.of(&self.distance.add(self.time_in.forward(&time), &distance));
            let time = Activation::Silu.of(&self.time_out.forward(&time));
            // The network sees the variance-preserving form of z.
            let scaled = z / per_row(|sigma| sigma.hypot(1.0)).index_select(0, &layout.sequence);
            let mut x = self.input.forward(&scaled) + self.positions.index_select(0, &layout.position);
            for ((block, modulation), context) in self.blocks.iter().zip(&contexts) {
                x = block.forward(x, &layout, &sights, &modulation.forward(&time).view([-1, 6, self.width]), context);
            }
            Prediction { z0: self.output.forward(&self.final_norm.forward(&x)), mixture: None }
        })
    }
}

/// Half the buckets for each direction: one for each near offset, then logarithmic up to 128.
fn t5_bucket(offset: i64) -> i64 {
    i64::from(offset > 0) * (BUCKETS / 2) + t5::bucket(offset.abs(), BUCKETS / 2, 128)
}
