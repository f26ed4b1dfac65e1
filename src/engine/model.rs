//! One checkpoint, ready to sample.

use std::{ops::Range, rc::Rc};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tch::Tensor;

use super::{
    Job, Sample, finish_stage,
    generate::{Task, generate},
    likelihood::{likelihoods, token_log_probs},
    shortlist::Head,
};
use crate::{
    batching::Batch,
    diffusion::{
        checkpoint::{ADAPTER, Checkpoint, DENOISER},
        config::{ModelConfig, PlanLength},
        controller::Controller,
        controller_file::{ControllerConfig, ControllerFile},
        network::{Network, PlanRow},
        reader::{Reader, Reading},
        sampling::{Control, Sampling},
        solver::Trajectory,
    },
    nn::{
        bart::{Bart, Encoder},
        packed::{Layout, Packed, distinct},
        params::{Store, share},
        runtime::synchronize,
    },
    search::{Hypothesis, SearchConfig},
};

/// How many tokens an output may have beyond its plan's rows.
const OUTPUT_SLACK: usize = 10;
/// The edit distance that a review asks of the decoder. It is one for all samples, so that their scores compare.
pub(super) const REVIEW_DISTANCE: f64 = 0.4;

pub struct Model {
    pub config: ModelConfig,
    pub encoder: Rc<Encoder>,
    pub network: Network,
    pub reader: Reader,
    pub head: Head,
    pub controllers: Vec<Controller>,
}

impl Model {
    pub fn load(checkpoint: &Checkpoint, bart: &Bart, encoder: Rc<Encoder>) -> Result<Self> {
        let Checkpoint { config, denoiser, adapter, .. } = checkpoint;
        ensure!(
            (config.max_tokens + OUTPUT_SLACK) as i64 <= bart.config.max_position_embeddings,
            "max_tokens is more than its BART can decode"
        );
        let kind = bart.params().matmul_kind();
        let store = |tensors| Store::from_tensors(tensors, bart.params().device()).with_matmul_kind(kind);
        let [denoiser, adapter] = [denoiser, adapter].map(|tensors| store(share(tensors)));
        let mismatch = |file| format!("{file} does not match config.json");
        let network =
            Network::new(config, &denoiser.root(), bart.config.d_model).with_context(|| mismatch(DENOISER))?;
        denoiser.ensure_all_used().with_context(|| mismatch(DENOISER))?;
        let reader = Reader::new(config, bart, &adapter.root()).with_context(|| mismatch(ADAPTER))?;
        let head = Head::new(reader.decoder.head(), config.decoder.shortlist, Some(&adapter.root()), kind);
        let head = head.with_context(|| mismatch(ADAPTER))?;
        adapter.ensure_all_used().with_context(|| mismatch(ADAPTER))?;
        let controller = |file: &ControllerFile| {
            let ControllerConfig { mask_token, strength, .. } = file.config;
            ensure!(i64::from(mask_token) < bart.config.vocab_size, "its mask_token is not in the vocabulary");
            let store = store(file.apply(&checkpoint.denoiser)?);
            Controller::new(config, &store.root(), bart.config.d_model, mask_token, strength)
        };
        let named = |file| controller(file).with_context(|| format!("cannot use the controller {}", file.config.name));
        let controllers = checkpoint.controllers.iter().map(named).collect::<Result<_>>()?;
        Ok(Self { config: config.clone(), encoder, network, reader, head, controllers })
    }

    /// One sample for each job.
    pub fn run(&self, jobs: &[&Job], batch: &mut Batch) -> Result<Vec<Sample>> {
        let _no_gradients = tch::no_grad_guard();
        let (sources, source_of) = self.encode(jobs);
        let device = sources.layout.device();

        let dial = &self.config.sampling;
        let trajectory = |job: &&Job| Trajectory {
            sampler: job.settings.sampler,
            sigmas: self.config.schedule.sigmas(job.settings.steps, dial.stop_sigma_at(job.settings.diversity)),
        };
        let trajectories: Vec<Trajectory> = jobs.iter().map(trajectory).collect();
        let wanted: Vec<(usize, f64)> = source_of
            .iter()
            .zip(jobs)
            .map(|(&source, job)| (source, dial.distance_at(job.settings.diversity)))
            .collect();
        let reading = |row: usize, step: usize| Reading {
            source: wanted[row].0,
            sigma: jobs[row].settings.no_plan.is_none().then_some(trajectories[row].sigmas[step]),
            distance: wanted[row].1,
        };
        let mut generators: Vec<ChaCha8Rng> = jobs.iter().map(|job| ChaCha8Rng::from_seed(job.noise_seed)).collect();
        let lengths = self.network.lengths.draw(&sources, &wanted, &mut generators)?;
        let plan_row = |(row, length): (usize, usize)| {
            let keywords = jobs[row].steering.iter().flat_map(|steering| steering.keywords.iter());
            let with_room = length.max(2 + keywords.map(Range::len).sum::<usize>());
            PlanRow { source: Some(wanted[row].0), length: with_room, distance: wanted[row].1 }
        };
        let plan_rows: Vec<PlanRow> = lengths.into_iter().enumerate().map(plan_row).collect();
        let controls = self.controls(jobs, &plan_rows);
        synchronize(device);
        finish_stage(batch, "encode");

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
            rows: &plan_rows,
            trajectories: &trajectories,
            guidance: &jobs.iter().map(|job| job.settings.guidance_scale).collect::<Vec<_>>(),
            generators: &mut generators,
            controls: &controls,
        };
        let noise = sampling.noise();
        let plans = sampling.run(&noise, None, &mut observe)?;
        synchronize(device);
        finish_stage(batch, "denoise");

        let rows: Vec<_> =
            jobs.iter().enumerate().map(|(row, &job)| (job, reading(row, job.settings.steps - 1))).collect();
        for ((sample, output), (job, reading)) in
            samples.iter_mut().zip(self.decode(&sources, &plans, &rows, batch)?).zip(rows)
        {
            sample
                .trace
                .extend(reading.sigma.filter(|_| job.settings.trace).map(|sigma| (sigma, output.tokens.clone())));
            sample.complete = output.tokens.last() == Some(&self.reader.decoder.config.eos_token_id);
            (sample.score, sample.tokens) = (output.score, output.tokens);
        }
        self.review(&sources, &source_of, jobs, &mut samples)?;
        finish_stage(batch, "decode");
        Ok(samples)
    }

    /// Gives the samples that ask for it their likelihood. A flawed plan or a push from the guide can make the decoder
    /// write what it would otherwise find absurd.
    fn review(&self, sources: &Packed, source_of: &[usize], jobs: &[&Job], samples: &mut [Sample]) -> Result<()> {
        let target = |row: usize| samples[row].tokens.get(1..).unwrap_or_default();
        let is_wanted = |&row: &usize| jobs[row].review && samples[row].complete && *target(row) != *jobs[row].source;
        let rows: Vec<usize> = (0..jobs.len()).filter(is_wanted).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let vocabularies: Vec<Vec<u32>> = rows.iter().map(|&row| self.vocabulary(jobs[row])).collect();
        let (cases, case_of) =
            distinct(rows.iter().zip(&vocabularies).map(|(&row, own)| (source_of[row], target(row), own)));
        let (seen, targets, vocabularies): (Vec<usize>, Vec<&[u32]>, Vec<Vec<u32>>) =
            cases.into_iter().map(|(source, target, own)| (source, target, own.clone())).collect();
        let memory = self.reader.planless(&self.network, sources, &seen, REVIEW_DISTANCE);
        let scores = likelihoods(&token_log_probs(
            &self.reader.decoder,
            &memory,
            &self.head.shortlist(&vocabularies),
            &targets,
        )?)?;
        for (row, case) in rows.into_iter().zip(case_of) {
            samples[row].likelihood = Some(scores[case]);
        }
        Ok(())
    }

    /// What a job may write besides the common tokens.
    fn vocabulary(&self, job: &Job) -> Vec<u32> {
        let recased = job.guide.recased.iter().filter(|_| self.head.is_fitted);
        job.source.iter().chain(recased).copied().chain(job.guide.tokens()).collect()
    }

    /// The latents of each distinct source, and the index of each job's.
    pub(super) fn encode(&self, jobs: &[&Job]) -> (Packed, Vec<usize>) {
        let (sources, source_of) = distinct(jobs.iter().map(|job| &job.source));
        (self.network.normalize(self.encoder.forward(&sources)), source_of)
    }

    /// Each controller that some job asks for, with those jobs' encoded keywords.
    fn controls(&self, jobs: &[&Job], plans: &[PlanRow]) -> Vec<Control<'_>> {
        let mut controls = Vec::new();
        for (index, controller) in self.controllers.iter().enumerate() {
            let mask = |(row, job): (usize, &&Job)| {
                let steering = job.steering.as_ref().filter(|steering| steering.controller == index)?;
                let is_padded = self.config.plan_length == PlanLength::Padded;
                let length = if is_padded { job.source.len() } else { plans[row].length };
                Some((row, controller.mask(&job.source, &steering.keywords, length, || 0)))
            };
            let (rows, masked): (Vec<usize>, Vec<Vec<u32>>) = jobs.iter().enumerate().filter_map(mask).unzip();
            if !rows.is_empty() {
                let plans: Vec<PlanRow> = rows.iter().map(|&row| plans[row]).collect();
                let hints = controller.hints(&self.encoder, &self.network, &masked, &plans);
                controls.push(Control { controller, rows, hints });
            }
        }
        controls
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
        let vocabularies: Vec<Vec<u32>> = rows.iter().map(|(job, _)| self.vocabulary(job)).collect();
        let search = |((job, _), plan_rows): (&(&Job, Reading), &usize)| SearchConfig {
            sampling: job.settings.no_plan.map(|temperature| (temperature, job.noise_seed)),
            ..SearchConfig::new(
                job.settings.beams,
                decoder.config.eos_token_id,
                plan_rows + OUTPUT_SLACK,
                self.config.decoder.no_repeat_ngram,
            )
        };
        let copy_penalties: Vec<Vec<f32>> = rows.iter().map(|(job, _)| job.copy_penalties()).collect();
        generate(
            decoder,
            &self.reader.memory(&self.network, sources, plans, &readings)?,
            &self.head.shortlist(&vocabularies),
            rows.iter()
                .zip(plans.layout.lengths())
                .map(|row| Task { config: search(row), likely: &row.0.0.source })
                .collect(),
            &|row, written| rows[row].0.guide.nudges(&rows[row].0.source, written, &copy_penalties[row]),
            batch,
        )
    }
}
