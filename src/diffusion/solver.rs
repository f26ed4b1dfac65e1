//! DPM-Solver++(2M), DDIM and ancestral sampling, for any model that predicts `z0`.
//!
//! Each update is linear, so rows with different samplers, noise levels and step counts share a batch.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::nn::packed::{Packed, floats, indices};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub enum Sampler {
    #[serde(rename = "dpm-solver++")]
    DpmSolver,
    #[serde(rename = "ddim")]
    Ddim,
    #[serde(rename = "ddpm")]
    Ddpm,
}

/// One row's way down. The model is called at every level, and its last prediction is the result.
#[derive(Clone, Debug)]
pub struct Trajectory {
    pub sampler: Sampler,
    pub sigmas: Vec<f64>,
}

impl Trajectory {
    /// The weights of `z`, this prediction, the one before, and fresh noise in the `z` that follows `step`.
    fn weights(&self, step: usize) -> [f64; 4] {
        let (sigma, next) = (self.sigmas[step], self.sigmas[step + 1]);
        let ratio = next / sigma;
        match self.sampler {
            Sampler::Ddpm => [ratio * ratio, 1.0 - ratio * ratio, 0.0, next * (1.0 - ratio * ratio).sqrt()],
            Sampler::DpmSolver if step > 0 => {
                let slope = 0.5 * ratio.ln() / (sigma / self.sigmas[step - 1]).ln();
                [ratio, (1.0 - ratio) * (1.0 + slope), -(1.0 - ratio) * slope, 0.0]
            }
            Sampler::DpmSolver | Sampler::Ddim => [ratio, 1.0 - ratio, 0.0, 0.0],
        }
    }
}

/// What a solver needs of the model. `rows` lists, in order, the rows that still have steps to take.
pub trait Process {
    /// `z0` `[T, D]` from the packed `z` of `rows` at their noise levels.
    fn predict(&mut self, step: usize, rows: &[usize], z: &Packed, sigmas: &[f64]) -> Result<Tensor>;

    /// Standard normal noise `[length, D]` for one row.
    fn noise(&mut self, row: usize) -> Tensor;
}

/// Takes each sequence of `start` down its trajectory, and returns the last predictions in the same layout.
pub fn solve(process: &mut impl Process, start: &Packed, trajectories: &[Trajectory]) -> Result<Tensor> {
    let device = start.layout.device();
    let mut rows: Vec<usize> = (0..trajectories.len()).collect();
    let mut z = start.select(&rows);
    let (mut result, mut previous) = (z.values.zeros_like(), z.values.zeros_like());
    for step in 0.. {
        let sigmas: Vec<f64> = rows.iter().map(|&row| trajectories[row].sigmas[step]).collect();
        let mut z0 = process.predict(step, &rows, &z, &sigmas)?;

        let going_on: Vec<usize> =
            (0..rows.len()).filter(|&at| step + 1 < trajectories[rows[at]].sigmas.len()).collect();
        if going_on.len() < rows.len() {
            let _ = result.index_copy_(0, &indices(rows.iter().flat_map(|&row| start.layout.span(row)), device), &z0);
            if going_on.is_empty() {
                break;
            }
            let (layout, kept) = z.layout.select(&going_on);
            z = Packed { values: z.values.index_select(0, &kept), layout };
            (z0, previous) = (z0.index_select(0, &kept), previous.index_select(0, &kept));
            rows = going_on.iter().map(|&at| rows[at]).collect();
        }

        let by_row: Vec<[f64; 4]> = rows.iter().map(|&row| trajectories[row].weights(step)).collect();
        let weights = floats(by_row.iter().flatten().map(|&weight| weight as f32), device).view([-1, 4]);
        let weights = weights.index_select(0, &z.layout.sequence).split(1, 1);
        z.values = &z.values * &weights[0] + &z0 * &weights[1] + &previous * &weights[2];
        for (at, [.., noise]) in by_row.into_iter().enumerate().filter(|(_, weights)| weights[3] > 0.0) {
            let span = z.layout.span(at);
            let mut row = z.values.narrow(0, span.start as i64, span.len() as i64);
            row += process.noise(rows[at]).to_device(device) * noise;
        }
        previous = z0;
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use tch::Device;

    use super::*;
    use crate::{diffusion::schedule::cosine_sigma, nn::packed::Layout, testing};

    const WIDTH: i64 = 4;

    #[derive(Deserialize)]
    struct Run {
        sampler: Sampler,
        sigmas: Vec<f64>,
        start: Vec<f32>,
        noise: VecDeque<Vec<f32>>,
        result: Vec<f32>,
    }

    fn matrix(values: impl IntoIterator<Item = f32>) -> Tensor {
        floats(values, Device::Cpu).view([-1, WIDTH])
    }

    /// The toy model of `tests/oracles/solvers.py`.
    impl Process for Vec<Run> {
        fn predict(&mut self, _: usize, _: &[usize], z: &Packed, sigmas: &[f64]) -> Result<Tensor> {
            let sigma =
                floats(sigmas.iter().map(|&s| s as f32), Device::Cpu).index_select(0, &z.layout.sequence).unsqueeze(1);
            Ok((&z.values / (&sigma + 1)).sin() * 2 + &z.values / (sigma + 2))
        }

        fn noise(&mut self, row: usize) -> Tensor {
            matrix(self[row].noise.pop_front().unwrap())
        }
    }

    #[test]
    fn every_sampler_matches_diffusers_in_one_mixed_batch() {
        let mut runs: Vec<Run> = serde_json::from_value(testing::fixture_json("solvers.json")["runs"].take()).unwrap();
        let start = Packed {
            values: matrix(runs.iter().flat_map(|run| run.start.clone())),
            layout: Layout::new(runs.iter().map(|run| run.start.len() / WIDTH as usize).collect(), Device::Cpu),
        };
        let trajectories: Vec<_> =
            runs.iter().map(|run| Trajectory { sampler: run.sampler, sigmas: run.sigmas.clone() }).collect();
        let expected = matrix(runs.iter().flat_map(|run| run.result.clone()));
        testing::assert_close(&solve(&mut runs, &start, &trajectories).unwrap(), &expected, 1e-4);
    }

    #[test]
    fn the_cosine_schedule_matches_diffusers() {
        let levels: Vec<(f64, f64)> =
            serde_json::from_value(testing::fixture_json("solvers.json")["cosine"].take()).unwrap();
        assert_eq!(levels.len(), 6);
        for (time, sigma) in levels {
            assert!((cosine_sigma(time, 1000) / sigma - 1.0).abs() < 1e-4, "at time {time}");
        }
    }
}
