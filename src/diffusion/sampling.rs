//! Draws plans: joins the network to the solver, with classifier-free guidance, controllers and seeded noise.

use anyhow::Result;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use tch::Tensor;

use super::{
    controller::{Controller, Corrector, Hints},
    denoiser::Predictor,
    network::{Network, PlanRow},
    solver::{Process, Trajectory, solve},
};
use crate::nn::packed::{Layout, Packed, floats};

/// Sees each step's number, the rows that took it, and their packed predictions. An error stops sampling.
pub type Observer<'a> = &'a mut dyn FnMut(usize, &[usize], &Tensor, &Layout) -> Result<()>;

/// A controller, and the rows that it steers. The other rows never reach it.
pub struct Control<'a> {
    pub controller: &'a Controller,
    /// In ascending order.
    pub rows: Vec<usize>,
    pub hints: Hints,
}

/// A batch of plans to draw. The slices but `controls` hold one entry for each row.
pub struct Sampling<'a> {
    pub network: &'a Network,
    pub sources: &'a Packed,
    pub rows: &'a [PlanRow],
    pub trajectories: &'a [Trajectory],
    /// 1 is no guidance, and costs nothing.
    pub guidance: &'a [f64],
    pub generators: &'a mut [ChaCha8Rng],
    pub controls: &'a [Control<'a>],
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
        let layout = PlanRow::layout(self.rows, noise.device());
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
    bound: Option<Bound<'a>>,
}

/// The networks, prepared for the rows that are still running.
struct Bound<'a> {
    /// How many those are. Rows only ever leave.
    rows: usize,
    /// The places of the guided rows. Each runs a second time, on the null source, at the end of the batch.
    guided: Vec<usize>,
    predictor: Predictor<'a>,
    /// For each controller in use: its rows' places, their tokens `[T']`, and its pass.
    correctors: Vec<(Vec<usize>, Tensor, Corrector<'a>)>,
}

impl<'a> Bound<'a> {
    fn new(sampling: &Sampling<'a>, rows: &[usize], layout: &Layout) -> Self {
        let Sampling { network, sources, rows: plans, guidance, controls, .. } = *sampling;
        let guided: Vec<usize> = (0..rows.len()).filter(|&at| guidance[rows[at]] != 1.0).collect();
        let unconditioned = guided.iter().map(|&at| PlanRow { source: None, ..plans[rows[at]] });
        let all: Vec<PlanRow> = rows.iter().map(|&row| plans[row]).chain(unconditioned).collect();
        let corrector = |control: &Control<'a>| {
            let running = |(at, row)| Some((at, control.rows.binary_search(row).ok()?));
            let (places, hints): (Vec<usize>, Vec<usize>) = rows.iter().enumerate().filter_map(running).unzip();
            let own: Vec<PlanRow> = places.iter().map(|&at| all[at]).collect();
            (!own.is_empty()).then(|| {
                let tokens = layout.select(&places).1;
                (places, tokens, control.controller.bind(sources, &own, &control.hints.select(&hints)))
            })
        };
        let correctors = controls.iter().filter_map(corrector).collect();
        Self { rows: rows.len(), guided, predictor: network.bind(sources, &all), correctors }
    }
}

impl Process for Run<'_, '_> {
    fn predict(&mut self, step: usize, rows: &[usize], z: &Packed, sigmas: &[f64]) -> Result<Tensor> {
        self.bound.take_if(|bound| bound.rows != rows.len());
        let Bound { guided, predictor, correctors, .. } =
            self.bound.get_or_insert_with(|| Bound::new(&self.sampling, rows, &z.layout));
        let sigmas_at = |places: &[usize]| places.iter().map(|&at| sigmas[at]).collect::<Vec<f64>>();
        let correct = |z0: Tensor| {
            correctors.iter().fold(z0, |z0, (places, tokens, corrector)| {
                let own = corrector(&z0.index_select(0, tokens), &z.values.index_select(0, tokens), &sigmas_at(places));
                z0.index_copy(0, tokens, &own.z0)
            })
        };
        let z0 = if guided.is_empty() {
            correct(predictor(&z.values, sigmas).z0)
        } else {
            let (layout, tokens) = z.layout.select(guided);
            let twice = Tensor::cat(&[&z.values, &z.values.index_select(0, &tokens)], 0);
            let both = predictor(&twice, &[sigmas, &sigmas_at(guided)].concat()).z0;
            let parts = both.split_with_sizes([z.values.size()[0], tokens.size()[0]], 0);
            let push = floats(guided.iter().map(|&at| self.sampling.guidance[rows[at]] as f32 - 1.0), layout.device());
            let away =
                (parts[0].index_select(0, &tokens) - &parts[1]) * push.index_select(0, &layout.sequence).unsqueeze(1);
            correct(parts[0].shallow_clone()).index_add(0, &tokens, &away)
        };
        (self.observer)(step, rows, &z0, &z.layout)?;
        Ok(z0)
    }

    fn noise(&mut self, row: usize) -> Tensor {
        self.sampling.row_noise(row)
    }
}
