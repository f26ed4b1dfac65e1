//! Draws plans: joins the network to the solver, with classifier-free guidance and seeded noise.

use anyhow::Result;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use tch::Tensor;

use super::{
    denoiser::Predictor,
    network::{Network, PlanRow},
    solver::{Process, Trajectory, solve},
};
use crate::nn::packed::{Layout, Packed, floats};

/// Sees each step's number, the rows that took it, and their packed predictions. An error stops sampling.
pub type Observer<'a> = &'a mut dyn FnMut(usize, &[usize], &Tensor, &Layout) -> Result<()>;

/// A batch of plans to draw. The slices hold one entry for each row.
pub struct Sampling<'a> {
    pub network: &'a Network,
    pub sources: &'a Packed,
    pub rows: &'a [PlanRow],
    pub trajectories: &'a [Trajectory],
    /// 1 is no guidance, and costs nothing.
    pub guidance: &'a [f64],
    pub generators: &'a mut [ChaCha8Rng],
}

impl Sampling<'_> {
    /// Standard normal noise `[T, D]`, each row's from its own generator.
    pub fn noise(&mut self) -> Tensor {
        let rows: Vec<Tensor> = (0..self.rows.len()).map(|row| self.row_noise(row)).collect();
        Tensor::cat(&rows, 0).to_device(self.sources.layout.device())
    }

    fn row_noise(&mut self, row: usize) -> Tensor {
        let (width, rng) = (self.network.width(), &mut self.generators[row]);
        let values: Vec<f32> =
            (0..self.rows[row].length * width as usize).map(|_| rng.sample(StandardNormal)).collect();
        Tensor::from_slice(&values).view([-1, width])
    }

    /// Starts from `noise` `[T, D]` at each row's first level, around `centre` or else the denoiser's own.
    pub fn run(self, noise: &Tensor, centre: Option<Tensor>, observer: Observer) -> Result<Packed> {
        let layout = Layout::new(self.rows.iter().map(|row| row.length).collect(), noise.device());
        let first = floats(self.trajectories.iter().map(|trajectory| trajectory.sigmas[0] as f32), noise.device());
        let mut values = noise * first.index_select(0, &layout.sequence).unsqueeze(1);
        if let Some(centre) = centre.or_else(|| self.network.denoiser.centre(&layout)) {
            values += centre;
        }
        let (start, trajectories) = (Packed { values, layout }, self.trajectories);
        let values = solve(&mut Run { sampling: self, observer, bound: None }, &start, trajectories)?;
        Ok(Packed { values, layout: start.layout })
    }
}

struct Run<'a, 'b> {
    sampling: Sampling<'a>,
    observer: Observer<'b>,
    /// The predictor, and the number of rows it was bound to. Rows only ever leave.
    bound: Option<(Predictor<'a>, usize)>,
}

impl Process for Run<'_, '_> {
    fn predict(&mut self, step: usize, rows: &[usize], z: &Packed, sigmas: &[f64]) -> Result<Tensor> {
        let Sampling { network, sources, rows: plans, guidance, .. } = self.sampling;
        // A guided row runs a second time, on the null source, at the end of the batch.
        let guided: Vec<usize> = (0..rows.len()).filter(|&at| guidance[rows[at]] != 1.0).collect();
        self.bound.take_if(|(_, count)| *count != rows.len());
        let (predictor, _) = self.bound.get_or_insert_with(|| {
            let unconditioned = guided.iter().map(|&at| PlanRow { source: None, ..plans[rows[at]] });
            let all: Vec<PlanRow> = rows.iter().map(|&row| plans[row]).chain(unconditioned).collect();
            (network.bind(sources, &all), rows.len())
        });
        let z0 = if guided.is_empty() {
            predictor(&z.values, sigmas).z0
        } else {
            let (layout, tokens) = z.layout.select(&guided);
            let sigmas: Vec<f64> = sigmas.iter().copied().chain(guided.iter().map(|&at| sigmas[at])).collect();
            let both = predictor(&Tensor::cat(&[&z.values, &z.values.index_select(0, &tokens)], 0), &sigmas).z0;
            let parts = both.split_with_sizes([z.values.size()[0], tokens.size()[0]], 0);
            let push = floats(guided.iter().map(|&at| guidance[rows[at]] as f32 - 1.0), layout.device());
            let away =
                (parts[0].index_select(0, &tokens) - &parts[1]) * push.index_select(0, &layout.sequence).unsqueeze(1);
            parts[0].index_add(0, &tokens, &away)
        };
        (self.observer)(step, rows, &z0, &z.layout)?;
        Ok(z0)
    }

    fn noise(&mut self, row: usize) -> Tensor {
        self.sampling.row_noise(row)
    }
}
