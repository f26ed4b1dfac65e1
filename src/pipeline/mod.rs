//! Text in, checked paraphrases out: split into sentences, sample, check, score, rank and put back together.

mod assemble;
mod brief;
mod checks;
mod document;
mod pool;
mod rank;
mod reply;
mod request;
mod sampler;
mod scoring;

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result};

use self::{pool::Pool, sampler::Sampler, scoring::meaning_job};
pub use self::{
    reply::{Dropped, Paraphrases, Score},
    request::{DEFAULT_MIN_MEANING, Keywords, Request, Text},
    scoring::MEANING_MODEL,
};
use crate::{
    batching::{BatchReport, Queue, QueueError, QueueLimits, Timings},
    diffusion::{checkpoint::Checkpoint, config::ModelConfig},
    engine::{Engine, Job, Output, Settings, Work},
    nn::{entailment::PairTokenizer, hub::ModelId, runtime::Runtime, tokenizer::Tokenizer},
    text::lexicon::Lexicon,
};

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
    #[error("pairs[{index}] has {tokens} tokens and the meaning model takes {limit}; score it sentence by sentence")]
    PairTooLong { index: usize, tokens: usize, limit: usize },
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

/// What the pipeline needs of a model, outside the worker.
struct Frontend {
    config: ModelConfig,
    tokenizer: Tokenizer,
    lexicon: Lexicon,
}

pub struct Paraphraser {
    models: Vec<Arc<Frontend>>,
    pair_tokenizer: Arc<PairTokenizer>,
    queue: Queue<Work, Output>,
}

impl Paraphraser {
    /// Fetches, loads and warms up the models. Blocks until they are ready.
    pub fn start(
        checkpoints: Vec<Checkpoint>,
        meaning_model: &ModelId,
        runtime: Runtime,
        limits: QueueLimits,
        report: impl Fn(BatchReport) + Send + 'static,
    ) -> Result<Self> {
        let (mut models, mut sources, mut warm_up) = (Vec::new(), Vec::new(), Vec::new());
        for (index, checkpoint) in checkpoints.into_iter().enumerate() {
            let files = checkpoint.config.base.fetch()?;
            let (config, tokenizer) = (checkpoint.config.clone(), files.tokenizer()?);
            let (source, settings) =
                (tokenizer.encode("Ready?")?.into(), Settings { steps: 2, ..Settings::defaults(&config) });
            warm_up.push(Work::Sample(Job::new(index, &config, source, settings, 0, 0)));
            models.push(Arc::new(Frontend { config, lexicon: Lexicon::new(tokenizer.whole_words()), tokenizer }));
            sources.push((checkpoint, files));
        }
        let meaning = meaning_model.fetch()?;
        let pair_tokenizer = Arc::new(PairTokenizer::load(&meaning).context("cannot load the meaning model")?);
        warm_up.push(Work::Meaning(meaning_job(&pair_tokenizer, "Ready?", "Ready.", 0.0)?));
        let build = move || Engine::load(sources, Some(&meaning), runtime)?.warmed_up(warm_up);
        Ok(Self { models, pair_tokenizer, queue: Queue::start(limits, build, report)? })
    }

    /// Samples and pairs that wait for the worker.
    pub fn queue_depth(&self) -> usize {
        self.queue.depth()
    }

    /// Dropping the future withdraws the request's work.
    pub async fn paraphrase(&self, request: Request) -> Result<Response, PipelineError> {
        let model = self.models.get(request.model).context("no such model")?.clone();
        let request = Arc::new(request);
        let (documents, mut samplers) = off_thread(&request, &model, document::split).await??;

        let (mut timings, started, mut drawn) = (Timings::default(), Instant::now(), 0);
        let out_of_time = loop {
            let wanted: usize = samplers.iter().map(|sampler| sampler.wanted(&request)).sum();
            if wanted == 0 {
                break false;
            }
            // Twice the pace so far, since the sentences that need more samples tend to be the long ones.
            let expected = started.elapsed().mul_f64(2.0 * wanted as f64 / drawn.max(1) as f64);
            if drawn > 0 && request.deadline.is_some_and(|deadline| Instant::now() + expected > deadline) {
                break true;
            }
            samplers = self.round(&request, &model, samplers, drawn == 0, &mut timings).await?;
            drawn += wanted;
        };

        let mut pools: Vec<Pool> = samplers.into_iter().map(|sampler| sampler.pool).collect();
        let (kept, dropped) =
            (pools.iter().map(|pool| pool.kept.len()).sum(), pools.iter().map(|pool| &pool.dropped).collect());
        let finish = move |request: &Request, _: &Frontend| {
            pools.iter_mut().filter(|_| !request.raw).for_each(|pool| rank::rank(&mut pool.kept, request.n));
            assemble::all(request, &documents, &pools, out_of_time)
        };
        Ok(Response { results: off_thread(&request, &model, finish).await?, timings, kept, dropped })
    }

    /// Draws what each sampler wants, checks the samples' text, and scores those that pass.
    async fn round(
        &self,
        request: &Arc<Request>,
        model: &Arc<Frontend>,
        mut samplers: Vec<Sampler>,
        is_first: bool,
        timings: &mut Timings,
    ) -> Result<Vec<Sampler>, PipelineError> {
        let jobs = samplers.iter_mut().flat_map(|sampler| sampler.jobs(request, model)).map(Work::Sample).collect();
        let samples = self.run(jobs, is_first, Output::sample, timings).await?;

        let tokenizer = self.pair_tokenizer.clone();
        let check = move |request: &Request, model: &Frontend| -> Result<_> {
            let mut samples = samples.into_iter();
            samplers.iter_mut().try_for_each(|sampler| sampler.take_samples(&mut samples, request, model))?;
            let pairs = samplers.iter().flat_map(|sampler| sampler.pool.unscored());
            let job = |(source, candidate)| meaning_job(&tokenizer, source, candidate, request.min_meaning as f32);
            let jobs = pairs.map(|pair| job(pair).map(Work::Meaning)).collect::<Result<_>>()?;
            Ok((samplers, jobs))
        };
        let (mut samplers, jobs) = off_thread(request, model, check).await??;

        let mut scores = self.run(jobs, false, Output::meaning, timings).await?.into_iter();
        samplers.iter_mut().for_each(|sampler| sampler.pool.take_scores(&mut scores, request.min_meaning as f32));
        Ok(samplers)
    }

    /// Only a request's first work can find the queue full.
    async fn run<T>(
        &self,
        work: Vec<Work>,
        is_first: bool,
        unwrap: fn(Output) -> Result<T>,
        timings: &mut Timings,
    ) -> Result<Vec<T>, PipelineError> {
        if work.is_empty() {
            return Ok(Vec::new());
        }
        let ticket = if is_first { self.queue.submit(work) } else { self.queue.resubmit(work) }?;
        let (outputs, spent) = ticket.outputs().await?;
        timings.merge(&spent);
        Ok(outputs.into_iter().map(unwrap).collect::<Result<_>>()?)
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
