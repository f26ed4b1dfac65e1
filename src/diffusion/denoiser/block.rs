//! The transformer block of both denoisers, and their embedding of time.

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use super::Condition;
use crate::{
    diffusion::config::ModelConfig,
    nn::{
        layers::Linear,
        ops::{Activation, adaptive_norm},
        packed::{Layout, indices},
        params::{Init, Params},
        sight::Sight,
    },
};

/// Self-attention, cross-attention and GeGLU, each behind an adaptive layer norm.
pub struct Block {
    heads: i64,
    self_qkv: Linear,
    self_out: Linear,
    cross_q: Linear,
    cross_kv: Linear,
    cross_out: Linear,
    ff_in: Linear,
    ff_out: Linear,
}

/// What every block attends over, for one batch.
pub struct Sights {
    pub own: Sight,
    pub source: Sight,
}

impl Sights {
    pub fn new(Condition { sources, source_of, layout, .. }: &Condition) -> Self {
        Self { own: Sight::within(layout), source: Sight::across(layout, &sources.layout, |row| source_of[row]) }
    }
}

/// What one block attends with, for one batch.
pub struct BlockContext {
    /// `[N, 2W]`, for the distinct sources' tokens.
    pub keys_values: Tensor,
    /// `[heads, L, L]`.
    pub self_bias: Tensor,
    /// `[heads, L, S]`.
    pub cross_bias: Option<Tensor>,
}

impl Block {
    pub fn new(params: &Params, width: i64, hidden: i64, heads: i64) -> Result<Self> {
        const RESIDUAL_SCALE: f64 = 0.3;
        Ok(Self {
            heads,
            self_qkv: Linear::new(&params.at("self_qkv"), width, 3 * width)?,
            self_out: Linear::scaled(&params.at("self_out"), width, width, RESIDUAL_SCALE)?,
            cross_q: Linear::new(&params.at("cross_q"), width, width)?,
            cross_kv: Linear::new(&params.at("cross_kv"), width, 2 * width)?,
            cross_out: Linear::scaled(&params.at("cross_out"), width, width, RESIDUAL_SCALE)?,
            ff_in: Linear::new(&params.at("ff_in"), width, 2 * hidden)?,
            ff_out: Linear::scaled(&params.at("ff_out"), hidden, width, RESIDUAL_SCALE)?,
        })
    }

    /// `[N, W]` to `[N, 2W]`.
    pub fn keys_values(&self, source: &Tensor) -> Tensor {
        self.cross_kv.forward(source)
    }

    /// `[T, W]` to `[T, W]`. `modulation` `[B, 6, W]` holds a scale and a shift for each of the three norms.
    pub fn forward(
        &self,
        x: Tensor,
        layout: &Layout,
        sights: &Sights,
        modulation: &Tensor,
        context: &BlockContext,
    ) -> Tensor {
        let BlockContext { keys_values, self_bias, cross_bias } = context;
        let modulation = modulation.unbind(1);
        let norm = |x: &Tensor, at: usize| adaptive_norm(x, layout, &(&modulation[at] + 1.0), &modulation[at + 1]);
        let attended = sights.own.attend_fused(&self.self_qkv.forward(&norm(&x, 0)), self.heads, Some(self_bias));
        let x = plus(self.self_out.forward(&attended), &x);
        let queries = self.cross_q.forward(&norm(&x, 2));
        let attended = sights.source.attend(&queries, keys_values, self.heads, cross_bias.as_ref());
        let x = plus(self.cross_out.forward(&attended), &x);
        let halves = self.ff_in.forward(&norm(&x, 4)).chunk(2, -1);
        plus(self.ff_out.forward(&Activation::Gelu.gated(&halves[1], &halves[0])), &x)
    }
}

/// In place, which saves an allocation.
pub fn plus(mut sum: Tensor, term: &Tensor) -> Tensor {
    sum += term;
    sum
}

/// `[heads, queries, keys]`: the column of `table` `[heads, columns]` that each key-minus-query offset maps to.
pub fn offset_bias(table: &Tensor, queries: i64, keys: i64, column: impl Fn(i64) -> i64) -> Tensor {
    let offsets = (0..queries).flat_map(|query| (0..keys).map(move |key| key - query));
    table
        .index_select(1, &indices(offsets.map(|offset| column(offset) as usize), table.device()))
        .view([-1, queries, keys])
}

/// `[B, 1]` to sines and cosines `[B, 2 * count]`, at frequencies from `10^low` to `10^high`.
pub fn sinusoids(values: &Tensor, count: i64, (low, high): (f64, f64), device: Device) -> Tensor {
    let phase = values * Tensor::logspace(low, high, count, 10.0, (Kind::Float, device));
    Tensor::cat(&[phase.sin(), phase.cos()], -1)
}

/// Adds the wanted edit distance to the embedding of time, in networks that take one.
pub struct DistanceEmbedding(Option<Tensor>);

impl DistanceEmbedding {
    pub fn new(config: &ModelConfig, params: &Params, width: i64) -> Result<Self> {
        let weight = config.takes_distance().then(|| params.param("distance", &[width], Init::Constant(0.0)));
        Ok(Self(weight.transpose()?))
    }

    /// `time` `[B, W]` and `distance` `[B, 1]` to `[B, W]`.
    pub fn add(&self, time: Tensor, distance: &Tensor) -> Tensor {
        match &self.0 {
            Some(weight) => time + distance * weight,
            None => time,
        }
    }
}
