//! What the worker runs: encode, denoise, decode. Token ids go in and come out.

mod generate;
mod job;
mod model;
#[cfg(test)]
mod oracle_tests;
pub mod shortlist;

use std::{collections::HashMap, rc::Rc};

use anyhow::{Context, Result};
use tch::Kind;

pub use self::{
    job::{Job, Sample, Settings},
    model::Model,
};
use crate::{
    batching::{Batch, Worker},
    diffusion::checkpoint::Checkpoint,
    nn::{bart::Bart, hub::ModelFiles, runtime::Runtime},
};

/// The loaded models. A [`Job`] names one by its index.
pub struct Engine {
    models: Vec<Model>,
}

impl Engine {
    /// Loads each checkpoint over the files of its BART. Call it on the thread that will run the models.
    pub fn load(checkpoints: Vec<(Checkpoint, ModelFiles)>, runtime: Runtime) -> Result<Self> {
        runtime.enter();
        let mut bases = HashMap::new();
        let mut models = Vec::new();
        for (checkpoint, files) in checkpoints {
            if !bases.contains_key(&files.weights) {
                let bart = Bart::load(&files, runtime.device, Kind::Float)?;
                bases.insert(files.weights.clone(), (Rc::new(bart.encoder()?), bart));
            }
            let (encoder, bart) = &bases[&files.weights];
            let context = format!("cannot load {}", checkpoint.origin);
            models.push(Model::load(checkpoint, bart, encoder.clone()).context(context)?);
        }
        Ok(Self { models })
    }

    /// Runs `jobs` once, so that the first request does not pay for libtorch's lazy set-up.
    pub fn warmed_up(mut self, jobs: Vec<Job>) -> Result<Self> {
        self.run(jobs, &mut Batch::standalone())?;
        Ok(self)
    }
}

impl Worker for Engine {
    type Item = Job;
    type Output = Sample;

    fn run(&mut self, jobs: Vec<Job>, batch: &mut Batch) -> Result<Vec<Sample>> {
        let mut samples = Vec::with_capacity(jobs.len());
        for (index, model) in self.models.iter().enumerate() {
            let (places, jobs): (Vec<usize>, Vec<&Job>) =
                jobs.iter().enumerate().filter(|(_, job)| job.model == index).unzip();
            if !jobs.is_empty() {
                samples.extend(places.into_iter().zip(model.run(&jobs, batch)?));
            }
        }
        samples.sort_by_key(|(place, _)| *place);
        Ok(samples.into_iter().map(|(_, sample)| sample).collect())
    }
}
