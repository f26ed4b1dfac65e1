//! Text in, paraphrases out: split into sentences, sample, drop, rank and put back together.

mod assemble;
mod document;
mod pool;
mod reply;

use std::sync::Arc;

use anyhow::{Context, Result};

pub use self::reply::{Dropped, Paraphrases};
use self::{document::Documents, pool::Pool};
use crate::{
    batching::{BatchReport, Queue, QueueError, QueueLimits, Timings},
    diffusion::{checkpoint::Checkpoint, config::ModelConfig},
    engine::{Engine, Job, Settings},
    nn::{runtime::Runtime, tokenizer::Tokenizer},
};

pub struct Request {
    /// An index into the loaded models.
    pub model: usize,
    pub texts: Vec<String>,
    /// Paraphrases wanted for each text.
    pub n: usize,
    pub seed: u64,
    pub settings: Settings,
    /// Return exactly `n` samples, as drawn.
    pub raw: bool,
    pub min_distance: f64,
    /// The cap on sentences × `n`, times the steps when tracing.
    pub max_work: usize,
}

pub struct Response {
    /// One for each text.
    pub results: Vec<Paraphrases>,
    pub timings: Timings,
    /// Samples that passed the checks, and those that did not.
    pub kept: usize,
    pub dropped: Dropped,
}

#[derive(Debug, thiserror::Error)]
pub enum PipelineError {
    #[error("the request needs {needed} samples ({formula}) and the limit is {limit}; send fewer sentences or lower n")]
    TooMuchWork { needed: usize, formula: &'static str, limit: usize },
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

/// What the pipeline needs of a model, outside the worker.
struct Frontend {
    config: ModelConfig,
    tokenizer: Tokenizer,
}

pub struct Paraphraser {
    models: Vec<Arc<Frontend>>,
    queue: Queue<Job, crate::engine::Sample>,
}

impl Paraphraser {
    /// Fetches, loads and warms up the models. Blocks until they are ready.
    pub fn start(
        checkpoints: Vec<Checkpoint>,
        runtime: Runtime,
        limits: QueueLimits,
        report: impl Fn(BatchReport) + Send + 'static,
    ) -> Result<Self> {
        let (mut models, mut sources, mut warm_up) = (Vec::new(), Vec::new(), Vec::new());
        for (index, checkpoint) in checkpoints.into_iter().enumerate() {
            let files = checkpoint.config.base.fetch()?;
            let (config, tokenizer) = (checkpoint.config.clone(), files.tokenizer()?);
            let source = tokenizer.encode("Ready?")?.into();
            warm_up.push(Job::new(index, &config, source, Settings { steps: 2, ..Settings::defaults(&config) }, 0, 0));
            models.push(Arc::new(Frontend { config, tokenizer }));
            sources.push((checkpoint, files));
        }
        let build = move || Engine::load(sources, runtime)?.warmed_up(warm_up);
        Ok(Self { models, queue: Queue::start(limits, build, report)? })
    }

    /// Samples that wait for the worker.
    pub fn queue_depth(&self) -> usize {
        self.queue.depth()
    }

    /// Dropping the future withdraws the request's work.
    pub async fn paraphrase(&self, request: Request) -> Result<Response, PipelineError> {
        let model = self.models.get(request.model).context("no such model")?.clone();
        let request = Arc::new(request);
        let (documents, mut pools) = off_thread(&request, &model, Documents::split).await??;

        let mut timings = Timings::default();
        for round in 0.. {
            let draws: Vec<std::ops::Range<usize>> = pools.iter().map(|pool| pool.next_draws(&request)).collect();
            let jobs = pools.iter().zip(&draws).flat_map(|(pool, draws)| {
                let job = |index| {
                    Job::new(request.model, &model.config, pool.source.clone(), request.settings, request.seed, index)
                };
                draws.clone().map(job)
            });
            let jobs: Vec<Job> = jobs.collect();
            if jobs.is_empty() {
                break;
            }
            let ticket = if round == 0 { self.queue.submit(jobs) } else { self.queue.resubmit(jobs) }?;
            let (samples, spent) = ticket.outputs().await?;
            timings.merge(&spent);
            let sort_out = move |request: &Request, model: &Frontend| -> Result<Vec<Pool>> {
                let mut samples = samples.into_iter();
                for (pool, draws) in pools.iter_mut().zip(draws) {
                    samples
                        .by_ref()
                        .take(draws.len())
                        .try_for_each(|sample| pool.add(sample, request, &model.tokenizer))?;
                }
                Ok(pools)
            };
            pools = off_thread(&request, &model, sort_out).await??;
        }

        let (kept, dropped) =
            (pools.iter().map(|pool| pool.kept.len()).sum(), pools.iter().map(|pool| &pool.dropped).collect());
        let results =
            off_thread(&request, &model, move |request, _| assemble::all(request, &documents, &pools)).await?;
        Ok(Response { results, timings, kept, dropped })
    }
}

/// Runs text work, which grows with the request, away from the threads that answer probes.
async fn off_thread<T: Send + 'static>(
    request: &Arc<Request>,
    model: &Arc<Frontend>,
    work: impl FnOnce(&Request, &Frontend) -> T + Send + 'static,
) -> Result<T> {
    let (request, model) = (request.clone(), model.clone());
    Ok(tokio::task::spawn_blocking(move || work(&request, &model)).await?)
}
