//! Builds what the routes share, for `serve` and for an `augment` in process.

use std::sync::{Arc, OnceLock};

use anyhow::Result;

use super::{
    llm::LlmArgs,
    options::{InferenceArgs, ModelArgs, at_least_one},
};
use crate::{
    batching::QueueLimits,
    diffusion::checkpoint::Checkpoint,
    http::{Admission, AppState, Limits, Metrics, ServedLlm, ServedModel},
    llm::remote,
    nn::runtime::{Runtime, release_threads},
    pipeline::Paraphraser,
};

#[derive(clap::Args)]
pub struct ServiceArgs {
    #[command(flatten)]
    runtime: InferenceArgs,
    #[command(flatten)]
    models: ModelArgs,
    #[command(flatten, next_help_heading = "Limits")]
    limits: LimitArgs,
    #[command(flatten, next_help_heading = "The LLM route")]
    llm: LlmArgs,
}

#[derive(clap::Args)]
struct LimitArgs {
    /// The largest request body
    #[arg(long, env = "PARAPHRASED_MAX_BODY_BYTES", default_value_t = 2 << 20, value_parser = at_least_one::<usize>())]
    max_body_bytes: usize,
    /// The most texts, or pairs to score, in a request
    #[arg(long, env = "PARAPHRASED_MAX_TEXTS", default_value_t = 256, value_parser = at_least_one::<usize>())]
    max_texts: usize,
    /// The most characters in a text
    #[arg(long, env = "PARAPHRASED_MAX_TEXT_CHARS", default_value_t = 20_000, value_parser = at_least_one::<usize>())]
    max_text_chars: usize,
    /// The most keywords for a text
    #[arg(long, env = "PARAPHRASED_MAX_KEYWORDS", default_value_t = 100, value_parser = at_least_one::<usize>())]
    max_keywords: usize,
    /// The cap on a request's sentences × n
    #[arg(long, env = "PARAPHRASED_MAX_WORK", default_value_t = 2560, value_parser = at_least_one::<usize>())]
    max_work: usize,
    /// A request's deadline
    #[arg(long, env = "PARAPHRASED_TIMEOUT_MS", default_value_t = 300_000, value_parser = at_least_one::<u64>())]
    timeout_ms: u64,
    /// The longest wait for a client: for a request's head, for its body, for it to take more of a reply, and between requests
    #[arg(long, env = "PARAPHRASED_CLIENT_TIMEOUT_MS", default_value_t = 75_000, value_parser = at_least_one::<u64>())]
    client_timeout_ms: u64,
    /// Requests under way before others get 429. The LLM route has as many again
    #[arg(long, env = "PARAPHRASED_MAX_REQUESTS", default_value_t = 256, value_parser = at_least_one::<u32>())]
    max_requests: u32,
    /// Samples that may wait for the worker before requests get 429
    #[arg(long, env = "PARAPHRASED_MAX_QUEUE", default_value_t = 8192, value_parser = at_least_one::<usize>())]
    max_queue: usize,
    /// Tokens in a batch, summed over its samples [default: 1024 on a CPU, 16384 on a GPU]
    #[arg(long, env = "PARAPHRASED_MAX_BATCH_TOKENS", value_parser = at_least_one::<usize>())]
    max_batch_tokens: Option<usize>,
    /// Requests in a batch [default: no limit]
    #[arg(long, env = "PARAPHRASED_MAX_BATCH_REQUESTS", value_parser = at_least_one::<usize>())]
    max_batch_requests: Option<usize>,
}

impl ServiceArgs {
    /// The state, and the slow, blocking step that makes it ready.
    pub fn open(&self, has_llm: bool) -> Result<(Arc<AppState>, impl FnOnce() -> Result<()> + Send + use<>)> {
        let (runtime, checkpoints, metrics) = (self.runtime.resolve()?, self.models.open()?, Metrics::new()?);
        release_threads();
        let LimitArgs {
            max_body_bytes,
            max_texts,
            max_text_chars,
            max_keywords,
            max_work,
            timeout_ms,
            client_timeout_ms,
            ..
        } = self.limits;
        let queue_limits = QueueLimits {
            capacity: self.limits.max_queue,
            batch_tokens: self.limits.max_batch_tokens.unwrap_or(runtime.batch_tokens()),
            batch_requests: self.limits.max_batch_requests.unwrap_or(usize::MAX),
        };
        let describe = |Checkpoint { config, revision, controllers, .. }: &Checkpoint| ServedModel {
            name: config.name.clone(),
            revision: revision.clone(),
            config: config.clone(),
            controllers: controllers.iter().map(|controller| controller.config.name.clone()).collect(),
        };
        let meaning_model = self.models.meaning_model();
        let state = Arc::new(AppState {
            device: runtime.to_string(),
            threads: runtime.threads,
            precision: runtime.precision_name(),
            limits: Limits {
                max_body_bytes,
                max_texts,
                max_text_chars,
                max_keywords,
                max_work,
                timeout_ms,
                client_timeout_ms,
            },
            admission: Admission::new(self.limits.max_requests),
            models: checkpoints.iter().map(describe).collect(),
            meaning_model: meaning_model.model.clone(),
            llm: has_llm.then(|| served_llm(&self.llm, runtime, metrics.clone())).transpose()?,
            metrics: metrics.clone(),
            paraphraser: OnceLock::new(),
        });
        let loading = state.clone();
        let load = move || {
            let paraphraser = Paraphraser::start(checkpoints, &meaning_model, runtime, queue_limits, move |batch| {
                metrics.record_batch(&batch)
            })?;
            loading.paraphraser.get_or_init(|| paraphraser);
            Ok(())
        };
        Ok((state, load))
    }
}

fn served_llm(args: &LlmArgs, runtime: Runtime, metrics: Metrics) -> Result<ServedLlm> {
    Ok(ServedLlm {
        backend: args.remote_kind().map_or("embedded", remote::Kind::name),
        model: args.model_name().into(),
        templates: args.templates()?,
        loader: args.loader(runtime, move |step| metrics.record_llm_step(&step))?,
    })
}
