//! `paraphrased serve`.

use std::{
    io::ErrorKind,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use clap::builder::BoolishValueParser;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{options::at_least_one, service::ServiceArgs};
use crate::{
    http::{self, Access, Connections},
    telemetry::Exporter,
};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 opens the server to other machines
    #[arg(long, env = "PARAPHRASED_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 picks a free one and logs it
    #[arg(long, env = "PARAPHRASED_PORT", default_value_t = 8080)]
    port: u16,
    /// Callers must send this key. Prefer the variable, which other users of the machine cannot see
    #[arg(long, env = "PARAPHRASED_API_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Lets pages of this origin call the server; * is any. Repeat it, or use commas, for several
    #[arg(long, env = "PARAPHRASED_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    cors_origin: Vec<String>,
    /// Export traces to this collector by OTLP over HTTP, such as http://localhost:4318
    #[arg(long, env = "PARAPHRASED_OTLP_ENDPOINT", value_name = "URL", hide_env_values = true)]
    pub otlp_endpoint: Option<String>,
    /// How long accepted requests may go on after SIGTERM or SIGINT
    #[arg(long, env = "PARAPHRASED_DRAIN_TIMEOUT_MS", default_value_t = 25_000)]
    drain_timeout_ms: u64,
    /// Open connections; further ones wait to be accepted
    #[arg(long, env = "PARAPHRASED_MAX_CONNECTIONS", default_value_t = 4096, value_parser = at_least_one::<u32>())]
    max_connections: u32,
    #[command(flatten)]
    service: ServiceArgs,
    /// Fetch and load the embedded model at the start, not at its first use
    #[arg(long, env = "PARAPHRASED_LLM_PRELOAD", value_parser = BoolishValueParser::new())]
    llm_preload: bool,
    /// Switch /llm-paraphrase off
    #[arg(long, env = "PARAPHRASED_NO_LLM", value_parser = BoolishValueParser::new())]
    no_llm: bool,
}

/// Returns only an error. After a drain it ends the process.
pub fn run(args: &Args, exporter: Option<Exporter>) -> Result<()> {
    let executor = tokio::runtime::Runtime::new()?;
    let outcome = executor.block_on(serve(args));
    executor.shutdown_background();
    drop(exporter);
    outcome?;
    // SAFETY: nothing is left to write. An ordinary exit would run libtorch's destructors under a worker that may be busy.
    unsafe { libc::_exit(0) }
}

/// Listens first and loads meanwhile, so that probes are answered during a long download.
async fn serve(args: &Args) -> Result<()> {
    let started = Instant::now();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let access = Access::new(args.api_key.as_deref(), &args.cors_origin)?;
    let (state, load) = args.service.open(!args.no_llm)?;
    let listener = bind(&args.host, args.port).await?;
    let address = listener.local_addr()?;
    tracing::info!(device = %state.device, threads = state.threads, "listening on http://{address}");
    if args.api_key.is_none() && !address.ip().is_loopback() {
        tracing::warn!("there is no --api-key, so anyone who can reach this address can use the server");
    }

    let loading = async {
        tokio::task::spawn_blocking(load).await??;
        tracing::info!("ready after {:.1} s", started.elapsed().as_secs_f64());
        state.llm.iter().filter(|_| args.llm_preload).for_each(|llm| drop(llm.loader.demand()));
        anyhow::Ok(())
    };
    let drained = async {
        signalled().await;
        tracing::info!(requests = state.admission.under_way(), "draining");
        tokio::select! {
            () = state.admission.drain() => {}
            () = tokio::time::sleep(Duration::from_millis(args.drain_timeout_ms)) => {}
            () = signalled() => {}
        }
        tracing::info!(unfinished = state.admission.under_way(), "stopping");
        state.admission.stop();
    };
    let connections = Connections {
        limit: args.max_connections,
        client_timeout: Duration::from_millis(state.limits.client_timeout_ms),
    };
    tokio::select! {
        Err(error) = loading => Err(error),
        () = connections.serve(listener, http::router(state.clone(), access), drained) => Ok(()),
    }
}

async fn bind(host: &str, port: u16) -> Result<TcpListener> {
    TcpListener::bind((host, port)).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("port {port} on {host} is already in use; stop what holds it, or choose another with --port")
        }
        _ => anyhow!("cannot listen on {host} port {port}: {error}"),
    })
}
