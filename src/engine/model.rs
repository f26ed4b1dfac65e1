//! One checkpoint, ready to sample.

use std::{collections::HashMap, rc::Rc};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tch::Tensor;

use super::{Job, Sample, generate::generate, shortlist::Shortlist};
use crate::{
    batching::Batch,
    diffusion::{
        checkpoint::{ADAPTER, Checkpoint, DENOISER},
        config::ModelConfig,
        network::{Network, PlanRow},
        reader::{Reader, Reading},
        sampling::Sampling,
        solver::Trajectory,
    },
    nn::{
        bart::{Bart, Encoder},
        packed::{Layout, Packed},
        params::Store,
        runtime::synchronize,
    },
    search::{Hypothesis, SearchConfig},
};

/// How many tokens an output may have beyond its plan's rows.
const OUTPUT_SLACK: usize = 10;

pub struct Model {
    pub config: ModelConfig,
    pub encoder: Rc<Encoder>,
    pub network: Network,
    pub reader: Reader,
}

impl Model {
    pub(super) fn load(checkpoint: Checkpoint, bart: &Bart, encoder: Rc<Encoder>) -> Result<Self> {
        let Checkpoint { config, denoiser, adapter, .. } = checkpoint;
        ensure!(
            (config.max_tokens + OUTPUT_SLACK) as i64 <= bart.config.max_position_embeddings,
            "max_tokens is more than its BART can decode"
        );
        let device = bart.params().device();
        let (denoiser, adapter) = (Store::from_tensors(denoiser, device), Store::from_tensors(adapter, device));
        let mismatch = |file| format!("{file} does not match config.json");
        let network =
            Network::new(&config, &denoiser.root(), bart.config.d_model).with_context(|| mismatch(DENOISER))?;
        denoiser.ensure_all_used().with_context(|| mismatch(DENOISER))?;
        let reader = Reader::new(&config, bart, &adapter.root()).with_context(|| mismatch(ADAPTER))?;
        adapter.ensure_all_used().with_context(|| mismatch(ADAPTER))?;
        Ok(Self { config, encoder, network, reader })
    }

    /// One sample for each job.
    pub fn run(&self, jobs: &[&Job], batch: &mut Batch) -> Result<Vec<Sample>> {
        let _no_gradients = tch::no_grad_guard();
        let (sources, source_of) = self.encode(jobs);
        let device = sources.layout.device();
        synchronize(device);
        batch.finish_stage("encode");

        let dial = &self.config.sampling;
        let trajectory = |job: &&Job| Trajectory {
            sampler: job.settings.sampler,
            sigmas: self.config.schedule.sigmas(job.settings.steps, dial.stop_sigma_at(job.settings.diversity)),
        };
        let trajectories: Vec<Trajectory> = jobs.iter().map(trajectory).collect();
        let wanted: Vec<(usize, f64)> = source_of
            .into_iter()
            .zip(jobs)
            .map(|(source, job)| (source, dial.distance_at(job.settings.diversity)))
            .collect();
        let reading = |row: usize, step: usize| Reading {
            source: wanted[row].0,
            sigma: jobs[row].settings.no_plan.is_none().then_some(trajectories[row].sigmas[step]),
            distance: wanted[row].1,
        };
        let mut generators: Vec<ChaCha8Rng> = jobs.iter().map(|job| ChaCha8Rng::from_seed(job.noise_seed)).collect();
        let lengths = self.network.lengths.draw(&sources, &wanted, &mut generators)?;
        let plan_row = |(&(source, distance), length)| PlanRow { source: Some(source), length, distance };

        let mut samples = vec![Sample::default(); jobs.len()];
        let mut observe = |step: usize, rows: &[usize], z0: &Tensor, layout: &Layout| {
            batch.ensure_wanted()?;
            // A row's last step is decoded with the rest of the batch.
            let is_traced =
                |&(_, &row): &(usize, &usize)| jobs[row].settings.trace && step + 1 < jobs[row].settings.steps;
            let (places, traced): (Vec<usize>, Vec<usize>) = rows.iter().enumerate().filter(is_traced).unzip();
            if traced.is_empty() {
                return Ok(());
            }
            let (layout, tokens) = layout.select(&places);
            let plans = Packed { values: z0.index_select(0, &tokens), layout };
            let rows: Vec<_> = traced.iter().map(|&row| (jobs[row], reading(row, step))).collect();
            for (row, output) in traced.into_iter().zip(self.decode(&sources, &plans, &rows, batch)?) {
                samples[row].trace.push((trajectories[row].sigmas[step], output.tokens));
            }
            Ok(())
        };
        let mut sampling = Sampling {
            network: &self.network,
            sources: &sources,
            rows: &wanted.iter().zip(lengths).map(plan_row).collect::<Vec<_>>(),
            trajectories: &trajectories,
            guidance: &jobs.iter().map(|job| job.settings.guidance_scale).collect::<Vec<_>>(),
            generators: &mut generators,
        };
        let noise = sampling.noise();
        let plans = sampling.run(&noise, None, &mut observe)?;
        synchronize(device);
        batch.finish_stage("denoise");

        let rows: Vec<_> =
            jobs.iter().enumerate().map(|(row, &job)| (job, reading(row, job.settings.steps - 1))).collect();
        for ((sample, output), (job, reading)) in
            samples.iter_mut().zip(self.decode(&sources, &plans, &rows, batch)?).zip(rows)
        {
            sample
                .trace
                .extend(reading.sigma.filter(|_| job.settings.trace).map(|sigma| (sigma, output.tokens.clone())));
            sample.complete = output.tokens.last() == Some(&self.reader.decoder.config.eos_token_id);
            (sample.score, sample.tokens) = (output.score(), output.tokens);
        }
        batch.finish_stage("decode");
        Ok(samples)
    }

    /// The latents of each distinct source, and the index of each job's.
    pub(super) fn encode(&self, jobs: &[&Job]) -> (Packed, Vec<usize>) {
        let (mut distinct, mut seen) = (Vec::new(), HashMap::new());
        let source_of = jobs.iter().map(|job| {
            *seen.entry(&job.source).or_insert_with(|| {
                distinct.push(&job.source);
                distinct.len() - 1
            })
        });
        let source_of = source_of.collect();
        (self.network.normalize(self.encoder.forward(&distinct)), source_of)
    }

    /// Writes out each plan.
    pub(super) fn decode(
        &self,
        sources: &Packed,
        plans: &Packed,
        rows: &[(&Job, Reading)],
        batch: &Batch,
    ) -> Result<Vec<Hypothesis>> {
        let decoder = &self.reader.decoder;
        let readings: Vec<Reading> = rows.iter().map(|(_, reading)| *reading).collect();
        let vocabularies: Vec<&[u32]> = rows.iter().map(|(job, _)| &*job.source).collect();
        let search = |((job, _), plan_rows): (&(&Job, Reading), &usize)| SearchConfig {
            beams: job.settings.beams,
            end_token: decoder.config.eos_token_id,
            max_length: plan_rows + OUTPUT_SLACK,
            no_repeat_ngram: self.config.decoder.no_repeat_ngram,
            sampling: job.settings.no_plan.map(|temperature| (temperature, job.noise_seed)),
        };
        generate(
            decoder,
            &self.reader.memory(&self.network, sources, plans, &readings)?,
            &Shortlist::new(decoder.head(), self.config.decoder.shortlist, &vocabularies),
            rows.iter().zip(plans.layout.lengths()).map(search).collect(),
            batch,
        )
    }
}
