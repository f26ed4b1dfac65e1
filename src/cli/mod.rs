//! Flags, subcommands and wiring.

mod download;
mod eval;
mod llm;
mod options;
mod serve;
mod train;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};
use tracing_subscriber::EnvFilter;

/// A paraphrase server: latent diffusion over BART, on your own hardware.
#[derive(Parser)]
#[command(name = "paraphrased", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written, on standard error
    #[arg(long, global = true, env = "PARAPHRASED_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// What to log: a level such as `debug`, or a `tracing` filter
    #[arg(long, global = true, env = "PARAPHRASED_LOG_LEVEL", default_value = "info", value_parser = parse_filter)]
    log_level: String,
}

#[derive(Subcommand)]
enum Command {
    /// Run the HTTP server
    Serve(serve::Args),
    /// Make a checkpoint or a keyword controller from pairs of sentences
    Train(train::Args),
    /// Score a checkpoint, or another system's outputs, on pairs
    Eval(Box<eval::Args>),
    /// Fill the model cache, so that a later start needs no network
    Download(download::Args),
    /// Print the OpenAPI spec
    Openapi,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn parse_filter(text: &str) -> Result<String, tracing_subscriber::filter::ParseError> {
    EnvFilter::try_new(text).map(|_| text.to_owned())
}

/// Runs the `paraphrased` command with the process's arguments.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let logs =
        tracing_subscriber::fmt().with_env_filter(&cli.log_level).with_writer(std::io::stderr).with_target(false);
    match cli.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => {
            logs.json().flatten_event(true).with_span_list(false).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
    let error = match dispatch(cli.command) {
        Ok(code) => return code,
        Err(error) => error,
    };
    match cli.log_format {
        LogFormat::Text => eprintln!("error: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::FAILURE
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run(args)?,
        Command::Train(args) => return train::run(args),
        Command::Eval(args) => eval::run(&args)?,
        Command::Download(args) => download::run(&args)?,
        Command::Openapi => writeln!(std::io::stdout(), "{}", crate::http::openapi_json()?)?,
    }
    Ok(ExitCode::SUCCESS)
}
