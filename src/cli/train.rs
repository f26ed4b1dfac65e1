//! `paraphrased train`.

use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::options::{CorpusArgs, RuntimeArgs};
use crate::{
    diffusion::checkpoint::Checkpoint,
    train::{self, Options, Outcome, Recipe},
};

/// `EX_TEMPFAIL`: the run stopped early, and the same command goes on.
const PAUSED: u8 = 75;

#[derive(clap::Args)]
pub struct Args {
    /// Files of pairs: .csv, .tsv or .jsonl
    #[arg(required = true, value_name = "PAIRS")]
    files: Vec<PathBuf>,
    /// The folder to write. The run's state goes in OUT.work
    #[arg(long, env = "PARAPHRASED_OUT")]
    out: PathBuf,
    /// compact, gpu, paper, or a recipe file
    #[arg(long, env = "PARAPHRASED_RECIPE", default_value = "compact")]
    recipe: String,
    /// Overrides a recipe's setting, such as adapter.optimizer.minutes=10. An empty value removes it
    #[arg(long, env = "PARAPHRASED_SET", value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A checkpoint folder to start from, or `default` for the built-in one
    #[arg(long, env = "PARAPHRASED_FROM", value_name = "DIR")]
    from: Option<PathBuf>,
    /// Train a keyword controller of this name for the checkpoint of --from, which stays as it is
    #[arg(long, env = "PARAPHRASED_TRAIN_CONTROLLER", value_name = "NAME", requires = "from", value_parser = controller_name)]
    controller: Option<String>,
    /// Pairs to validate on [default: 2% of the pairs, at most 200]
    #[arg(long, env = "PARAPHRASED_VALID", value_name = "PAIRS")]
    valid: Option<PathBuf>,
    /// Where encodings are cached, about 1.5 KB a token. Runs may share it [default: OUT.work]
    #[arg(long, env = "PARAPHRASED_CACHE", value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Seconds between saves, each followed by validation
    #[arg(long, env = "PARAPHRASED_SAVE_EVERY", default_value_t = 300, value_name = "SECONDS")]
    save_every: u32,
    /// Save and exit with status 75 after this many seconds; the same command goes on
    #[arg(long, env = "PARAPHRASED_STOP_AFTER", value_name = "SECONDS")]
    stop_after: Option<u32>,
    /// A folder or hub name that holds a copy of the recipe's BART
    #[arg(long, env = "PARAPHRASED_BASE_MODEL", value_name = "DIR")]
    base_model: Option<String>,
    #[command(flatten)]
    corpus: CorpusArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

fn controller_name(name: &str) -> Result<String, &'static str> {
    if name.trim().is_empty() { Err("it must not be blank") } else { Ok(name.into()) }
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Collecting the parts drops a trailing slash, which would put the work folder inside the checkpoint.
    let out: PathBuf = std::path::absolute(&args.out)?.components().collect();
    let work = out.with_added_extension("work");
    let from = args
        .from
        .as_ref()
        .map(|from| if from.as_os_str() == "default" { Checkpoint::bundled() } else { Checkpoint::open(from) });
    let (from, mut recipe) = (from.transpose()?, Recipe::load(&args.recipe, &args.set)?);
    if let (Some(base), Some(_)) = (&from, &args.controller) {
        recipe.model = base.config.clone();
    }
    let options = Options {
        deadline: args.stop_after.map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
        recipe,
        corpus: args.corpus.corpus(args.files),
        validation: args.valid.map(|file| args.corpus.corpus(vec![file])),
        from,
        controller: args.controller,
        base_model: args.base_model,
        cache: args.cache.unwrap_or_else(|| work.clone()),
        save_every: Duration::from_secs(args.save_every.into()),
        runtime: args.runtime.resolve()?,
        out,
        work,
    };
    match train::train(&options)? {
        Outcome::Finished => {
            let flags = match &args.from {
                Some(base) if options.controller.is_some() && base.as_os_str() != "default" => {
                    format!("--model {} --controller", base.display())
                }
                _ => if options.controller.is_some() { "--controller" } else { "--model" }.into(),
            };
            tracing::info!("finished; serve it with: paraphrased serve {flags} {}", args.out.display());
            Ok(ExitCode::SUCCESS)
        }
        Outcome::Paused => {
            tracing::info!("paused; run the same command to go on");
            Ok(ExitCode::from(PAUSED))
        }
    }
}
