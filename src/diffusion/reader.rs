//! The decoder that reads plans, and what it is shown.

use anyhow::Result;
use tch::Tensor;

use super::{
    config::{ModelConfig, distance_feature},
    network::Network,
};
use crate::nn::{
    bart::{Adapter, Bart, Decoder, Memory},
    packed::{Packed, floats},
    params::{Init, Params},
};

/// One plan's circumstances.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// An index into the batch's sources.
    pub source: usize,
    /// The noise level at which the plan was predicted. `None` hides it from an adapted decoder.
    pub sigma: Option<f64>,
    /// The wanted edit distance.
    pub distance: f64,
}

pub struct Reader {
    pub decoder: Decoder,
    /// `[2, D]`: added to a plan's rows, the second in proportion to `ln(sigma / 8)`. `None` without an adapter.
    plan_marker: Option<Tensor>,
    /// `[D]`: added to the decoder's inputs in proportion to the wanted distance.
    distance_marker: Option<Tensor>,
}

impl Reader {
    /// `params` are those of `adapter.safetensors`.
    pub fn new(config: &ModelConfig, bart: &Bart, params: &Params) -> Result<Self> {
        let Some(rank) = config.decoder.adapter_rank else {
            return Ok(Self { decoder: bart.decoder(None)?, plan_marker: None, distance_marker: None });
        };
        let width = bart.config.d_model;
        let distance_marker =
            config.takes_distance().then(|| params.param("distance_marker", &[width], Init::Constant(0.0)));
        Ok(Self {
            decoder: bart.decoder(Some(&Adapter { params: params.clone(), rank }))?,
            plan_marker: Some(params.param("plan_marker", &[2, width], Init::Normal(0.02))?),
            distance_marker: distance_marker.transpose()?,
        })
    }

    /// The decoder's memory, from latents: each row's source and marked plan or, without an adapter, its plan alone.
    pub fn memory(&self, network: &Network, sources: &Packed, plans: &Packed, readings: &[Reading]) -> Result<Memory> {
        let (device, spans) = (plans.layout.device(), network.lengths.unpadded(plans)?);
        let plan_states = network.denormalize(&plans.values);
        let Some(marker) = &self.plan_marker else {
            return Ok(Memory {
                states: plan_states,
                rows: spans.into_iter().map(Vec::from_iter).collect(),
                steering: None,
            });
        };
        let level = |reading: &Reading| reading.sigma.map_or(0.0, |sigma| (sigma / 8.0).ln() as f32);
        let marks = floats(readings.iter().map(level), device).outer(&marker.get(1)) + marker.get(0);
        let plan_states = plan_states + marks.index_select(0, &plans.layout.sequence);

        let first_plan_row = sources.values.size()[0] as usize;
        let visible = |(row, reading): (usize, &Reading)| {
            let plan = spans[row].clone().filter(|_| reading.sigma.is_some()).map(|at| first_plan_row + at);
            sources.layout.span(reading.source).chain(plan).collect()
        };
        Ok(Memory {
            states: Tensor::cat(&[network.denormalize(&sources.values), plan_states], 0),
            rows: readings.iter().enumerate().map(visible).collect(),
            steering: self.steering(readings.iter().map(|reading| reading.distance)),
        })
    }

    /// The memory of rows that each see one of `sources`, and no plan.
    pub fn planless(&self, network: &Network, sources: &Packed, rows: &[usize], distance: f64) -> Memory {
        Memory {
            states: network.denormalize(&sources.values),
            rows: rows.iter().map(|&source| sources.layout.span(source).collect()).collect(),
            steering: self.steering(rows.iter().map(|_| distance)),
        }
    }

    /// `[rows, D]`.
    fn steering(&self, distances: impl Iterator<Item = f64>) -> Option<Tensor> {
        self.distance_marker
            .as_ref()
            .map(|marker| floats(distances.map(distance_feature), marker.device()).outer(marker))
    }
}
