//! Text in, checked paraphrases out: split into sentences, sample, check, score, rank and put back together.

mod assemble;
mod brief;
mod checks;
mod diffusion;
mod document;
mod llm;
mod pool;
mod rank;
mod reply;
mod request;
mod sampler;
mod scoring;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};

use self::{assemble::Shortfall, document::Document, pool::Pool, scoring::meaning_job};
pub use self::{
    checks::passes_text_checks,
    reply::{Dropped, Paraphrases, Score},
    request::{DEFAULT_MIN_MEANING, Diffusion, Keywords, LLM_MIN_MEANING, Request, Text},
    scoring::MEANING_MODEL,
};
use crate::{
    batching::{BatchReport, Fault, Queue, QueueError, QueueLimits, Timings},
    diffusion::{checkpoint::Checkpoint, config::ModelConfig},
    engine::{Engine, Job, Output, Settings, Work},
    llm::LlmError,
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
    Llm(#[from] LlmError),
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

/// What the pipeline needs of a model, outside the worker.
struct Frontend {
    config: ModelConfig,
    tokenizer: Tokenizer,
    lexicon: Arc<Lexicon>,
}

pub struct Paraphraser {
    models: Vec<Arc<Frontend>>,
    /// The first model's.
    lexicon: Arc<Lexicon>,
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
            models.push(Arc::new(Frontend {
                config,
                lexicon: Arc::new(Lexicon::new(tokenizer.whole_words())),
                tokenizer,
            }));
            sources.push((checkpoint, files));
        }
        let meaning = meaning_model.fetch()?;
        let pair_tokenizer = Arc::new(PairTokenizer::load(&meaning).context("cannot load the meaning model")?);
        warm_up.push(Work::Meaning(meaning_job(&pair_tokenizer, "Ready?", "Ready.", 0.0)?));
        let build = move || Engine::load(sources, Some(&meaning), runtime)?.warmed_up(warm_up);
        let lexicon = models.first().context("there is no model")?.lexicon.clone();
        Ok(Self { models, lexicon, pair_tokenizer, queue: Queue::start(limits, build, report)? })
    }

    /// Samples and pairs that wait for the worker.
    pub fn queue_depth(&self) -> usize {
        self.queue.depth()
    }

    /// Why the worker can do no more, if it cannot.
    pub fn fault(&self, patience: Duration) -> Option<Fault> {
        self.queue.fault(patience)
    }

    /// Has the meaning model score the candidates that have passed the text checks.
    async fn score_pools(
        &self,
        request: &Arc<Request>,
        pools: Vec<Pool>,
        timings: &mut Timings,
    ) -> Result<Vec<Pool>, PipelineError> {
        let (tokenizer, min_meaning) = (self.pair_tokenizer.clone(), request.min_meaning as f32);
        let encode = move |_: &Request| -> Result<_> {
            let job = |(source, candidate)| meaning_job(&tokenizer, source, candidate, min_meaning).map(Work::Meaning);
            Ok((pools.iter().flat_map(Pool::unscored).map(job).collect::<Result<_>>()?, pools))
        };
        let (jobs, mut pools) = off_thread(request, encode).await??;
        let mut scores = self.run(jobs, false, Output::meaning, timings).await?.into_iter();
        pools.iter_mut().for_each(|pool| pool.take_scores(&mut scores, min_meaning));
        Ok(pools)
    }

    /// Ranks what has passed, and puts the texts back together.
    async fn respond(
        request: &Arc<Request>,
        documents: Vec<Document>,
        mut pools: Vec<Pool>,
        shortfall: Shortfall,
        timings: Timings,
    ) -> Result<Response, PipelineError> {
        let (kept, dropped) =
            (pools.iter().map(|pool| pool.kept.len()).sum(), pools.iter().map(|pool| &pool.dropped).collect());
        let finish = move |request: &Request| {
            pools.iter_mut().filter(|_| !request.raw).for_each(|pool| rank::rank(&mut pool.kept, request.n));
            assemble::all(request, &documents, &pools, shortfall)
        };
        Ok(Response { results: off_thread(request, finish).await?, timings, kept, dropped })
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
    work: impl FnOnce(&Request) -> T + Send + 'static,
) -> Result<T> {
    let request = request.clone();
    Ok(tokio::task::spawn_blocking(move || work(&request)).await?)
}
