//! A checkpoint's `config.json`. A field added within a format version needs a default.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{schedule::Schedule, solver::Sampler};
use crate::nn::hub::ModelId;

pub const MAX_STEPS: usize = 1000;
pub const MAX_BEAMS: usize = 16;
pub const MAX_GUIDANCE: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub name: String,
    /// The BART whose encoder states are the latents.
    pub base: ModelId,
    /// The longest source or plan, start and end tokens included.
    pub max_tokens: usize,
    pub denoiser: Architecture,
    /// Rows of the learned stand-in for the source. Guidance needs at least one.
    #[serde(default)]
    pub null_tokens: usize,
    pub schedule: Schedule,
    pub plan_length: PlanLength,
    pub decoder: DecoderConfig,
    pub sampling: SamplingConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "architecture", rename_all = "snake_case", deny_unknown_fields)]
pub enum Architecture {
    Compact { width: i64, depth: usize, anchors: i64 },
    Paper { width: i64, depth: usize, heads: i64 },
}

/// How many rows a plan has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum PlanLength {
    /// The source's length plus `low` to `high`, and at least `min`.
    Offset { low: i64, high: i64, min: usize },
    /// Drawn from the length predictor, with its deviation scaled by `spread`.
    Predicted { spread: f64 },
    /// Always `max_tokens`.
    Padded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecoderConfig {
    /// With a rank, an adapted decoder reads the source and the plan. Without, BART's own reads the plan.
    pub adapter_rank: Option<i64>,
    /// Scores only this many tokens, and the source's own. The adapter lists them; without a list they are the lowest ids.
    pub shortlist: Option<usize>,
    pub no_repeat_ngram: usize,
}

/// The defaults of a request, and what `diversity` turns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SamplingConfig {
    pub steps: usize,
    pub sampler: Sampler,
    pub beams: usize,
    pub guidance_scale: f64,
    pub diversity: f64,
    /// The noise level at which sampling stops, at diversity 0 and 1.
    pub stop_sigma: [f64; 2],
    /// The edit distance asked of the networks, at diversity 0 and 1. Absent if they take none.
    pub distance: Option<[f64; 2]>,
    /// A checked sample is dropped if the decoder, shown no plan, finds it less likely than this. It needs an adapter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_likelihood: Option<f32>,
}

impl SamplingConfig {
    pub fn stop_sigma_at(&self, diversity: f64) -> f64 {
        let [near, far] = self.stop_sigma;
        near * (far / near).powf(diversity)
    }

    /// 0 for networks that take no distance.
    pub fn distance_at(&self, diversity: f64) -> f64 {
        self.distance.map_or(0.0, |[near, far]| near + (far - near) * diversity)
    }

    /// Whether `diversity` changes anything.
    pub fn has_dial(&self) -> bool {
        self.stop_sigma_at(0.0) != self.stop_sigma_at(1.0) || self.distance_at(0.0) != self.distance_at(1.0)
    }
}

/// An edit distance as the networks take it: about zero mean and unit deviation over paraphrase pairs.
pub fn distance_feature(distance: f64) -> f32 {
    ((distance - 0.4) / 0.15) as f32
}

impl ModelConfig {
    pub fn takes_distance(&self) -> bool {
        self.sampling.distance.is_some()
    }

    /// Whether checked samples are held to `sampling.min_likelihood`. A frozen decoder cannot work without a plan.
    pub fn reviews(&self) -> bool {
        self.sampling.min_likelihood.is_some() && self.decoder.adapter_rank.is_some()
    }

    pub fn validate(&self) -> Result<()> {
        let Self { sampling, decoder, .. } = self;
        ensure!(!self.name.trim().is_empty(), "name must not be blank");
        ensure!((4..=512).contains(&self.max_tokens), "max_tokens must be from 4 to 512");
        ensure!(self.null_tokens <= self.max_tokens, "null_tokens must be at most max_tokens");
        match self.denoiser {
            Architecture::Compact { width, depth, anchors } => ensure!(
                width > 0 && width % 32 == 0 && depth > 0 && anchors > 0,
                "denoiser.width must be a multiple of 32, and depth and anchors at least 1"
            ),
            Architecture::Paper { width, depth, heads } => ensure!(
                width > 0 && heads > 0 && width % (2 * heads) == 0 && depth > 0,
                "denoiser.width must be an even multiple of heads, and depth at least 1"
            ),
        }
        match self.plan_length {
            PlanLength::Offset { low, high, min } => ensure!(
                low <= high && (1..=self.max_tokens).contains(&min),
                "plan_length needs low at most high, and min from 1 to max_tokens"
            ),
            PlanLength::Predicted { spread } => {
                ensure!((0.0..=3.0).contains(&spread), "plan_length.spread must be from 0 to 3")
            }
            PlanLength::Padded => {}
        }
        ensure!(decoder.adapter_rank.is_none_or(|rank| rank > 0), "decoder.adapter_rank must be at least 1");
        ensure!(decoder.shortlist.is_none_or(|size| size >= 100), "decoder.shortlist must be at least 100");
        self.schedule.validate()?;
        let (lowest, highest) = self.schedule.range();
        ensure!(
            sampling.stop_sigma.iter().all(|&sigma| lowest < sigma && sigma < highest),
            "sampling.stop_sigma must lie within the schedule, between {lowest:.3} and {highest:.0}"
        );
        ensure!(
            sampling.distance.iter().flatten().all(|d| (0.0..=1.0).contains(d)),
            "sampling.distance must be from 0 to 1"
        );
        ensure!(sampling.min_likelihood.is_none_or(|min| min < 0.0), "sampling.min_likelihood must be negative");
        ensure!((0.0..=1.0).contains(&sampling.diversity), "sampling.diversity must be from 0 to 1");
        ensure!((2..=MAX_STEPS).contains(&sampling.steps), "sampling.steps must be from 2 to {MAX_STEPS}");
        ensure!((1..=MAX_BEAMS).contains(&sampling.beams), "sampling.beams must be from 1 to {MAX_BEAMS}");
        ensure!(
            sampling.guidance_scale == 1.0
                || self.null_tokens > 0 && (0.0..=MAX_GUIDANCE).contains(&sampling.guidance_scale),
            "sampling.guidance_scale must be from 0 to {MAX_GUIDANCE}, and 1 without null_tokens"
        );
        Ok(())
    }
}
