//! `paraphrased serve`.

use std::{
    io::ErrorKind,
    sync::{Arc, OnceLock},
    time::Instant,
};

use anyhow::{Result, anyhow};
use axum::serve::ListenerExt;
use clap::builder::BoolishValueParser;
use tokio::net::TcpListener;

use super::{
    llm::LlmArgs,
    options::{InferenceArgs, ModelArgs, at_least_one},
};
use crate::{
    batching::QueueLimits,
    diffusion::checkpoint::Checkpoint,
    http::{self, AppState, Limits, Metrics, ServedLlm, ServedModel},
    llm::remote,
    nn::runtime::{Runtime, release_threads},
    pipeline::Paraphraser,
};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 opens the server to other machines
    #[arg(long, env = "PARAPHRASED_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 picks a free one and logs it
    #[arg(long, env = "PARAPHRASED_PORT", default_value_t = 8080)]
    port: u16,
    #[command(flatten)]
    runtime: InferenceArgs,
    #[command(flatten)]
    models: ModelArgs,
    #[command(flatten, next_help_heading = "Limits")]
    limits: LimitArgs,
    #[command(flatten, next_help_heading = "The LLM route")]
    llm: LlmArgs,
    /// Fetch and load the embedded model at the start, not at its first use
    #[arg(long, env = "PARAPHRASED_LLM_PRELOAD", value_parser = BoolishValueParser::new())]
    llm_preload: bool,
    /// Switch /llm-paraphrase off
    #[arg(long, env = "PARAPHRASED_NO_LLM", value_parser = BoolishValueParser::new())]
    no_llm: bool,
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

pub fn run(args: Args) -> Result<()> {
    let executor = tokio::runtime::Runtime::new()?;
    let outcome = executor.block_on(serve(args));
    executor.shutdown_background();
    outcome
}

/// Listens first and loads meanwhile, so that probes are answered during a long download.
async fn serve(args: Args) -> Result<()> {
    let started = Instant::now();
    let runtime = args.runtime.resolve()?;
    let checkpoints = args.models.open()?;
    release_threads();
    let metrics = Metrics::new()?;
    let llm = (!args.no_llm).then(|| served_llm(&args.llm, runtime, metrics.clone())).transpose()?;
    let listener = bind(&args.host, args.port).await?;
    let address = listener.local_addr()?;

    let LimitArgs { max_body_bytes, max_texts, max_text_chars, max_keywords, max_work, timeout_ms, .. } = args.limits;
    let queue_limits = QueueLimits {
        capacity: args.limits.max_queue,
        batch_tokens: args.limits.max_batch_tokens.unwrap_or(runtime.batch_tokens()),
        batch_requests: args.limits.max_batch_requests.unwrap_or(usize::MAX),
    };
    let describe = |Checkpoint { config, revision, controllers, .. }: &Checkpoint| ServedModel {
        name: config.name.clone(),
        revision: revision.clone(),
        config: config.clone(),
        controllers: controllers.iter().map(|controller| controller.config.name.clone()).collect(),
    };
    let meaning_model = args.models.meaning_model();
    let state = Arc::new(AppState {
        device: runtime.to_string(),
        threads: runtime.threads,
        limits: Limits { max_body_bytes, max_texts, max_text_chars, max_keywords, max_work, timeout_ms },
        models: checkpoints.iter().map(describe).collect(),
        meaning_model: meaning_model.model.clone(),
        llm,
        metrics,
        paraphraser: OnceLock::new(),
    });
    tracing::info!(device = %runtime, threads = runtime.threads, "listening on http://{address}");

    let load = async {
        let metrics = state.metrics.clone();
        let start = move || {
            Paraphraser::start(checkpoints, &meaning_model, runtime, queue_limits, move |batch| {
                metrics.record_batch(&batch)
            })
        };
        let paraphraser = tokio::task::spawn_blocking(start).await??;
        state.paraphraser.get_or_init(|| paraphraser);
        tracing::info!("ready after {:.1} s", started.elapsed().as_secs_f64());
        state.llm.iter().filter(|_| args.llm_preload).for_each(|llm| drop(llm.loader.demand()));
        anyhow::Ok(())
    };
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::try_join!(load, async { Ok(axum::serve(listener, http::router(state.clone())).await?) })?;
    Ok(())
}

fn served_llm(args: &LlmArgs, runtime: Runtime, metrics: Metrics) -> Result<ServedLlm> {
    Ok(ServedLlm {
        backend: args.remote_kind().map_or("embedded", remote::Kind::name),
        model: args.model_name().into(),
        templates: args.templates()?,
        loader: args.loader(runtime, move |step| metrics.record_llm_step(&step))?,
    })
}

async fn bind(host: &str, port: u16) -> Result<TcpListener> {
    TcpListener::bind((host, port)).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("port {port} on {host} is already in use; stop what holds it, or choose another with --port")
        }
        _ => anyhow!("cannot listen on {host} port {port}: {error}"),
    })
}
