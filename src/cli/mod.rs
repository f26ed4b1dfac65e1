//! Flags, subcommands and wiring.

mod augment;
mod download;
mod eval;
mod llm;
mod options;
mod serve;
mod service;
mod train;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::telemetry::{self, Exporter, LogFormat};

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
    Serve(Box<serve::Args>),
    /// Paraphrase a file of sentences, keeping its other columns, labels and annotations
    Augment(Box<augment::Args>),
    /// Make a checkpoint or a keyword controller from pairs of sentences
    Train(Box<train::Args>),
    /// Score a checkpoint, or another system's outputs, on pairs
    Eval(Box<eval::Args>),
    /// Fill the model cache, so that a later start needs no network
    Download(download::Args),
    /// Print the OpenAPI spec
    Openapi,
}

fn parse_filter(text: &str) -> Result<String, tracing_subscriber::filter::ParseError> {
    EnvFilter::try_new(text).map(|_| text.to_owned())
}

/// Runs the `paraphrased` command with the process's arguments.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let exporter =
        if let Command::Serve(args) = &cli.command { Exporter::new(args.otlp_endpoint.as_deref()) } else { Ok(None) };
    telemetry::install(cli.log_format, &cli.log_level, exporter.as_ref().ok().and_then(Option::as_ref));
    let error = match exporter.and_then(|exporter| dispatch(cli.command, exporter)) {
        Ok(code) => return code,
        Err(error) => error,
    };
    match cli.log_format {
        LogFormat::Text => eprintln!("error: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::FAILURE
}

fn dispatch(command: Command, exporter: Option<Exporter>) -> Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run(&args, exporter)?,
        Command::Augment(args) => augment::run(&args)?,
        Command::Train(args) => return train::run(*args),
        Command::Eval(args) => eval::run(&args)?,
        Command::Download(args) => download::run(&args)?,
        Command::Openapi => writeln!(std::io::stdout(), "{}", crate::http::openapi_json()?)?,
    }
    Ok(ExitCode::SUCCESS)
}
