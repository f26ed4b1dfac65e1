//! Chooses how many rows each plan has.

use std::ops::Range;

use anyhow::Result;
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use tch::{Device, Kind, Tensor};

use super::config::{ModelConfig, PlanLength, distance_feature};
use crate::nn::{
    layers::Linear,
    packed::{Packed, floats, indices},
    params::Params,
};

/// The start token, one word and the end token.
const SHORTEST: usize = 3;
const HIDDEN: i64 = 64;

/// A Gaussian over the log of the target's length divided by the source's.
pub struct LengthPredictor {
    hidden: Linear,
    output: Linear,
}

impl LengthPredictor {
    /// The mean and the log of the deviation, `[B]` each, for rows of (source, wanted distance).
    pub fn forward(&self, sources: &Packed, rows: &[(usize, f64)]) -> (Tensor, Tensor) {
        let device = sources.layout.device();
        let pooled = sources.mean().index_select(0, &indices(rows.iter().map(|row| row.0), device));
        let scalars = |&(source, distance): &(usize, f64)| {
            [2.0 * (sources.layout.lengths()[source] as f32 / 16.0).ln(), distance_feature(distance)]
        };
        let features = Tensor::cat(&[pooled * 0.25, floats(rows.iter().flat_map(scalars), device).view([-1, 2])], 1);
        let output = self.output.forward(&self.hidden.forward(&features).gelu("none"));
        (output.select(1, 0) * 0.1, output.select(1, 1) * 0.5 - 1.8)
    }
}

pub struct Lengths {
    rule: PlanLength,
    max_tokens: usize,
    pub predictor: Option<LengthPredictor>,
}

impl Lengths {
    pub fn new(config: &ModelConfig, params: &Params, latent: i64) -> Result<Self> {
        let predictor = match config.plan_length {
            PlanLength::Predicted { .. } => Some(LengthPredictor {
                hidden: Linear::new(&params.at("hidden"), latent + 2, HIDDEN)?,
                output: Linear::scaled(&params.at("output"), HIDDEN, 2, 0.1)?,
            }),
            _ => None,
        };
        Ok(Self { rule: config.plan_length, max_tokens: config.max_tokens, predictor })
    }

    /// The packed rows of each plan, without its padding.
    ///
    /// Padding is the mean latent, zero, while a token's has a mean square near 1. So the last strong row ends a plan.
    pub fn unpadded(&self, plans: &Packed) -> Result<Vec<Range<usize>>> {
        const WEAKEST_TOKEN: f32 = 0.1;
        let spans = (0..plans.layout.lengths().len()).map(|row| plans.layout.span(row));
        if self.rule != PlanLength::Padded {
            return Ok(spans.collect());
        }
        let strengths: Vec<f32> = plans.values.square().mean_dim(1, false, Kind::Float).try_into()?;
        let trim = |span: Range<usize>| {
            span.start..span.clone().rfind(|&at| strengths[at] > WEAKEST_TOKEN).map_or(span.end, |last| last + 1)
        };
        Ok(spans.map(trim).collect())
    }

    /// One length for each row of (source, wanted distance), drawn with that row's generator.
    pub fn draw(&self, sources: &Packed, rows: &[(usize, f64)], generators: &mut [impl Rng]) -> Result<Vec<usize>> {
        let mut predicted: Vec<Vec<f64>> = Vec::new();
        if let Some(predictor) = &self.predictor {
            let (mean, log_deviation) = predictor.forward(sources, rows);
            predicted = Tensor::stack(&[mean, log_deviation.exp()], 1).to_device(Device::Cpu).try_into()?;
        }
        let draw = |(row, rng): (usize, &mut _)| {
            let source = sources.layout.lengths()[rows[row].0];
            let length = match self.rule {
                PlanLength::Offset { low, high, min } => {
                    source.saturating_add_signed(RngExt::random_range(rng, low..=high) as isize).max(min)
                }
                PlanLength::Predicted { spread } => {
                    let deviate = RngExt::sample::<f64, _>(rng, StandardNormal).clamp(-2.0, 2.0);
                    let ratio = (predicted[row][0] + spread * deviate * predicted[row][1]).exp().clamp(0.1, 3.0);
                    ((source as f64 * ratio).round() as usize).max(SHORTEST)
                }
                PlanLength::Padded => self.max_tokens,
            };
            length.min(self.max_tokens)
        };
        Ok(generators.iter_mut().enumerate().map(draw).collect())
    }
}
