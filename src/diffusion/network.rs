//! Everything in `denoiser.safetensors`: the latent statistics, null source, length rule and denoiser.

use anyhow::Result;
use tch::{Device, Tensor};

use super::{
    config::{ModelConfig, distance_feature},
    denoiser::{self, Condition, Denoiser, Predictor},
    length::Lengths,
};
use crate::nn::{
    packed::{Layout, Packed, floats},
    params::{Init, Params},
};

pub const LATENT_MEAN: &str = "latent_mean";
pub const LATENT_STD: &str = "latent_std";

/// What one row of a batch is conditioned on.
#[derive(Clone, Copy, Debug)]
pub struct PlanRow {
    /// An index into the batch's sources, or `None` for the null source.
    pub source: Option<usize>,
    pub length: usize,
    /// The wanted edit distance.
    pub distance: f64,
}

impl PlanRow {
    pub fn layout(rows: &[Self], device: Device) -> Layout {
        Layout::new(rows.iter().map(|row| row.length).collect(), device)
    }
}

pub struct Network {
    /// `[D]` each.
    mean: Tensor,
    deviation: Tensor,
    /// `[null_tokens, D]`.
    null: Option<Tensor>,
    pub lengths: Lengths,
    pub denoiser: Box<dyn Denoiser>,
}

impl Network {
    /// `latent` is BART's width.
    pub fn new(config: &ModelConfig, params: &Params, latent: i64) -> Result<Self> {
        let null_shape = [config.null_tokens as i64, latent];
        Ok(Self {
            mean: params.get(LATENT_MEAN, &[latent])?,
            deviation: params.get(LATENT_STD, &[latent])?,
            null: (config.null_tokens > 0).then(|| params.param("null", &null_shape, Init::Normal(0.3))).transpose()?,
            lengths: Lengths::new(config, &params.at("length").unquantized(), latent)?,
            denoiser: denoiser::build(config, params, latent)?,
        })
    }

    /// `D`.
    pub fn width(&self) -> i64 {
        self.mean.numel() as i64
    }

    /// Encoder states to latents.
    pub fn normalize(&self, states: Packed) -> Packed {
        Packed { values: (states.values - &self.mean) / &self.deviation, layout: states.layout }
    }

    /// Latents `[T, D]` to encoder states.
    pub fn denormalize(&self, latents: &Tensor) -> Tensor {
        latents * &self.deviation + &self.mean
    }

    /// Prepares the denoiser for `rows`. Only a network with a null source may be given rows without one.
    pub fn bind(&self, sources: &Packed, rows: &[PlanRow]) -> Predictor<'_> {
        let (device, lengths) = (sources.layout.device(), sources.layout.lengths());
        let with_null = self.null.as_ref().filter(|_| rows.iter().any(|row| row.source.is_none())).map(|null| Packed {
            values: Tensor::cat(&[&sources.values, null], 0),
            layout: Layout::new([lengths, &[null.size()[0] as usize]].concat(), device),
        });
        condition(&*self.denoiser, with_null.as_ref().unwrap_or(sources), rows)
    }
}

/// Binds `denoiser` to `rows`. A row without a source takes the last of `sources`.
pub(super) fn condition<'a>(denoiser: &'a dyn Denoiser, sources: &Packed, rows: &[PlanRow]) -> Predictor<'a> {
    let (device, last) = (sources.layout.device(), sources.layout.lengths().len() - 1);
    denoiser.bind(Condition {
        sources,
        source_of: &rows.iter().map(|row| row.source.unwrap_or(last)).collect::<Vec<_>>(),
        layout: PlanRow::layout(rows, device),
        distance: floats(rows.iter().map(|row| distance_feature(row.distance)), device).unsqueeze(1),
    })
}
