//! What the worker runs: encode, denoise, decode and score. Token ids go in and come out.

mod generate;
pub mod guide;
mod job;
pub mod likelihood;
mod meaning;
mod model;
#[cfg(test)]
mod oracle_tests;
pub mod shortlist;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, rc::Rc};

use anyhow::{Context, Result};
use tch::Device;

pub use self::{
    job::{Job, Sample, Settings, Steering},
    meaning::MeaningJob,
    model::Model,
};
use crate::{
    batching::{Batch, Cost, Costed, Worker},
    diffusion::checkpoint::Checkpoint,
    nn::{
        bart::Bart,
        entailment::Entailment,
        hub::ModelFiles,
        runtime::{Runtime, probe, release_threads, take_tally},
    },
};

/// One item of the worker's queue.
pub enum Work {
    Sample(Job),
    Meaning(MeaningJob),
}

/// The result of the [`Work`] of the same name.
pub enum Output {
    Sample(Sample),
    Meaning(f32),
}

impl Output {
    pub fn sample(self) -> Result<Sample> {
        if let Self::Sample(sample) = self { Ok(sample) } else { anyhow::bail!("the worker gave a score for a sample") }
    }

    pub fn meaning(self) -> Result<f32> {
        if let Self::Meaning(score) = self { Ok(score) } else { anyhow::bail!("the worker gave a sample for a score") }
    }
}

impl Costed for Work {
    fn cost(&self) -> Cost {
        match self {
            Self::Sample(job) => job.cost(),
            Self::Meaning(job) => Cost { rows: 1, length: job.tokens() },
        }
    }
}

/// The loaded models. A [`Job`] names one by its index.
pub struct Engine {
    models: Vec<Model>,
    meaning: Option<Entailment>,
    device: Device,
}

impl Engine {
    /// Loads each checkpoint over the files of its BART, and the entailment model that [`Work::Meaning`] needs.
    /// Call it on the thread that will run them.
    pub fn load(
        checkpoints: Vec<(Checkpoint, ModelFiles)>,
        meaning: Option<&ModelFiles>,
        runtime: Runtime,
    ) -> Result<Self> {
        runtime.enter();
        let meaning = meaning.map(|files| Entailment::from_files(files, runtime.device, runtime.precision));
        let meaning = meaning.transpose().context("cannot load the meaning model")?;
        let mut bases = HashMap::new();
        let mut models = Vec::new();
        for (checkpoint, files) in checkpoints {
            if !bases.contains_key(files.folder()) {
                let bart = Bart::load(&files, runtime.device, runtime.precision)?;
                bases.insert(files.folder().to_owned(), (Rc::new(bart.encoder()?), bart));
            }
            let (encoder, bart) = &bases[files.folder()];
            let context = format!("cannot load {}", checkpoint.origin);
            models.push(Model::load(&checkpoint, bart, encoder.clone()).context(context)?);
        }
        Ok(Self { models, meaning, device: runtime.device })
    }

    /// Runs `work` once, so that the first request does not pay for libtorch's lazy set-up.
    pub fn warmed_up(mut self, work: Vec<Work>) -> Result<Self> {
        self.run(&work, &mut Batch::standalone())?;
        Ok(self)
    }
}

impl Worker for Engine {
    type Item = Work;
    type Output = Output;

    fn run(&mut self, work: &[Work], batch: &mut Batch) -> Result<Vec<Output>> {
        let mut jobs = vec![(Vec::new(), Vec::new()); self.models.len()];
        let mut pairs = (Vec::new(), Vec::new());
        for (place, item) in work.iter().enumerate() {
            match item {
                Work::Sample(job) => jobs.get_mut(job.model).context("no such model")?.extend([(place, job)]),
                Work::Meaning(job) => pairs.extend([(place, job)]),
            }
        }
        let mut outputs: Vec<(usize, Output)> = Vec::with_capacity(work.len());
        for (model, (places, jobs)) in self.models.iter().zip(jobs).filter(|(_, (places, _))| !places.is_empty()) {
            outputs.extend(places.into_iter().zip(model.run(&jobs, batch)?.into_iter().map(Output::Sample)));
        }
        if !pairs.0.is_empty() {
            let scores = meaning::score(self.meaning.as_ref().context("no meaning model is loaded")?, &pairs.1, batch)?;
            outputs.extend(pairs.0.into_iter().zip(scores.into_iter().map(Output::Meaning)));
        }
        outputs.sort_by_key(|(place, _)| *place);
        Ok(outputs.into_iter().map(|(_, output)| output).collect())
    }

    fn probe(&mut self) -> Result<()> {
        probe(self.device)
    }

    fn rest(&mut self) {
        release_threads();
    }
}

/// Books the stage's time, and logs its 8-bit work for the benchmark.
fn finish_stage(batch: &mut Batch, stage: &'static str) {
    batch.finish_stage(stage);
    let tally = take_tally();
    tracing::trace!(target: "tally", stage, products = tally.products, weight_bytes = tally.weight_bytes);
}
