//! What crosses the worker's door. No tensors.

use std::{ops::Range, sync::Arc};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use super::guide::Guide;
use crate::{
    batching::{Cost, Costed},
    diffusion::{
        config::{ModelConfig, PlanLength},
        solver::Sampler,
    },
};

/// How to draw a sample.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub diversity: f64,
    pub steps: usize,
    pub sampler: Sampler,
    pub guidance_scale: f64,
    pub beams: usize,
    /// Taken, on average, from the logit of a token that would carry on a copy of the source, where a job's guide frees it.
    pub copy_penalty: f32,
    /// Also decode every step's prediction.
    pub trace: bool,
    /// Hide the plan and sample the decoder at this temperature: the baseline that shows what diffusion adds.
    pub no_plan: Option<f32>,
}

impl Settings {
    pub fn defaults(config: &ModelConfig) -> Self {
        let sampling = &config.sampling;
        Self {
            diversity: sampling.diversity,
            steps: sampling.steps,
            sampler: sampling.sampler,
            guidance_scale: sampling.guidance_scale,
            beams: sampling.beams,
            copy_penalty: 0.0,
            trace: false,
            no_plan: None,
        }
    }
}

/// The keywords that drive a controller.
#[derive(Clone, Debug)]
pub struct Steering {
    /// An index into the model's controllers.
    pub controller: usize,
    /// Tokens of the source, in order, and without its first and last.
    pub keywords: Arc<[Range<usize>]>,
}

/// One sample of one sentence.
#[derive(Clone, Debug)]
pub struct Job {
    pub model: usize,
    /// Its tokens.
    pub source: Arc<[u32]>,
    pub settings: Settings,
    pub steering: Option<Steering>,
    pub guide: Arc<Guide>,
    /// Whether to work out [`Sample::likelihood`].
    pub review: bool,
    /// Seeds everything random about this sample.
    pub noise_seed: [u8; 32],
    /// About how many rows the plan will have.
    plan_rows: usize,
}

impl Job {
    /// The `index`-th sample of `source` under `seed`. Nothing else enters its noise.
    pub fn new(
        model: usize,
        config: &ModelConfig,
        source: Arc<[u32]>,
        settings: Settings,
        seed: u64,
        index: usize,
    ) -> Self {
        let mut hasher = Sha256::new().chain_update(seed.to_le_bytes()).chain_update((index as u64).to_le_bytes());
        source.iter().for_each(|token| hasher.update(token.to_le_bytes()));
        let plan_rows = if config.plan_length == PlanLength::Padded { config.max_tokens } else { source.len() };
        Self {
            model,
            source,
            settings,
            steering: None,
            guide: Arc::default(),
            review: false,
            noise_seed: hasher.finalize().into(),
            plan_rows,
        }
    }

    /// A penalty for each of the guide's free pairs, with the settings' mean. Each sample so rewords other places.
    pub fn copy_penalties(&self) -> Vec<f32> {
        let mut rng = ChaCha8Rng::from_seed(self.noise_seed);
        // The plan's noise is stream 0.
        rng.set_stream(u64::MAX);

        self.guide.free_pairs.iter().map(|_| self.settings.copy_penalty * rng.random_range(0.0..2.0)).collect()
    }
}

impl Costed for Job {
    fn cost(&self) -> Cost {
        /// Denoising steps that count as one pass of the decoder.
        const STEPS_PER_PASS: usize = 12;
        let Settings { steps, beams, guidance_scale, trace, .. } = self.settings;
        let decoding = if trace { beams * steps } else { beams };
        let denoising = steps * (1 + usize::from(guidance_scale != 1.0) + usize::from(self.steering.is_some()));
        Cost { rows: decoding + denoising / STEPS_PER_PASS, length: self.plan_rows }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub tokens: Vec<u32>,
    /// False if the decoder reached its length limit before the end token.
    pub complete: bool,
    /// The decoder's mean log-probability of a token.
    pub score: f32,
    /// With [`Job::review`], unless it is cut off or a copy: how likely the decoder finds it with no plan and no guide.
    pub likelihood: Option<f32>,
    /// With [`Settings::trace`]: each step's noise level and decoded prediction.
    pub trace: Vec<(f64, Vec<u32>)>,
}
