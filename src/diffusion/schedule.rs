//! The noise levels that sampling visits.

use std::f64::consts::FRAC_PI_2;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Schedule {
    /// Even steps in `ln sigma`, from `max_sigma` down.
    Geometric { max_sigma: f64 },
    /// Even steps in the time of Nichol and Dhariwal's cosine schedule.
    Cosine { timesteps: usize },
}

impl Schedule {
    pub fn validate(&self) -> Result<()> {
        match *self {
            Self::Geometric { max_sigma } => ensure!(max_sigma > 0.0, "schedule.max_sigma must be positive"),
            Self::Cosine { timesteps } => ensure!(timesteps >= 10, "schedule.timesteps must be at least 10"),
        }
        Ok(())
    }

    /// The lowest and highest noise level.
    pub fn range(&self) -> (f64, f64) {
        match *self {
            Self::Geometric { max_sigma } => (0.0, max_sigma),
            Self::Cosine { timesteps } => {
                (cosine_sigma(0.0, timesteps), cosine_sigma(timesteps as f64 - 1.0, timesteps))
            }
        }
    }

    /// `steps` (two or more) falling levels, from the highest to `stop`.
    pub fn sigmas(&self, steps: usize, stop: f64) -> Vec<f64> {
        let between =
            |first: f64, last: f64| (0..steps).map(move |i| first + (last - first) * i as f64 / (steps - 1) as f64);
        match *self {
            Self::Geometric { max_sigma } => between(max_sigma.ln(), stop.ln()).map(f64::exp).collect(),
            Self::Cosine { timesteps } => {
                let last = cosine_progress(stop) * timesteps as f64 - 1.0;
                between(timesteps as f64 - 1.0, last).map(|time| cosine_sigma(time, timesteps)).collect()
            }
        }
    }
}

const OFFSET: f64 = 0.008;

/// The square root of the signal's share of the variance, up to a constant, at `progress` from 0 to 1.
fn cosine_signal(progress: f64) -> f64 {
    ((progress + OFFSET) / (1.0 + OFFSET) * FRAC_PI_2).cos()
}

/// The noise level at `time`, from 0 to `timesteps - 1`.
pub fn cosine_sigma(time: f64, timesteps: usize) -> f64 {
    let share = |time: f64| (cosine_signal((time + 1.0) / timesteps as f64) / cosine_signal(0.0)).powi(2);
    // The last step would remove all of the signal; the schedule caps its beta at 0.999.
    let share = share(time).max(0.001 * share(timesteps as f64 - 2.0));
    (1.0 / share - 1.0).sqrt()
}

/// How far along the cosine schedule a noise level lies, from 0 to 1.
pub fn cosine_progress(sigma: f64) -> f64 {
    (cosine_signal(0.0) / sigma.hypot(1.0)).acos() / FRAC_PI_2 * (1.0 + OFFSET) - OFFSET
}
