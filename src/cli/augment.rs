//! `paraphrased augment`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::{
    options::{ReadingArgs, at_least_one},
    service::ServiceArgs,
};
use crate::{
    augment::{Job, Target},
    corpus::{Columns, Examples, Source},
    http,
};

/// Request fields that `--options` may not set, since the job itself does or relies on their absence.
const OWN_FIELDS: [&str; 4] = ["text", "n", "seed", "trace"];

#[derive(clap::Args)]
pub struct Args {
    /// Sentences: .txt with one a line, .csv, .tsv, .jsonl, or Rasa NLU .yml
    file: PathBuf,
    /// The file to write, in the same format [default: FILE with .augmented before its extension]
    #[arg(long, short, env = "PARAPHRASED_OUT")]
    out: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, env = "PARAPHRASED_OVERWRITE")]
    overwrite: bool,
    /// The sentences' column or key; or its number, in a file without a header [default: text, sentence, utterance, query or question]
    #[arg(long, env = "PARAPHRASED_COLUMN", value_name = "NAME")]
    column: Option<Columns<1>>,
    #[command(flatten)]
    reading: ReadingArgs,
    /// Write the paraphrases without the original sentences
    #[arg(long, env = "PARAPHRASED_ONLY_NEW")]
    only_new: bool,
    /// Paraphrases wanted for each sentence
    #[arg(short, long, env = "PARAPHRASED_N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=32))]
    n: u8,
    /// Words or phrases to keep wherever they occur. Repeat it, or use commas, for several
    #[arg(long, env = "PARAPHRASED_KEYWORDS", value_name = "WORDS", value_delimiter = ',')]
    keywords: Vec<String>,
    /// From 0, close to the source, to 1 [default: the model's]
    #[arg(long, env = "PARAPHRASED_DIVERSITY", conflicts_with = "llm")]
    diversity: Option<f64>,
    /// The same seed gives the same file
    #[arg(long, env = "PARAPHRASED_SEED", default_value_t = 0)]
    seed: u64,
    /// Use /llm-paraphrase
    #[arg(long, env = "PARAPHRASED_LLM")]
    llm: bool,
    /// Further fields of each request, such as '{"min_distance": 0.2}'
    #[arg(long, env = "PARAPHRASED_OPTIONS", value_name = "JSON", value_parser = |json: &str| serde_json::from_str::<Map<String, Value>>(json))]
    options: Option<Map<String, Value>>,
    /// Use this server, in place of loading the models here
    #[arg(long, env = "PARAPHRASED_URL", hide_env_values = true)]
    url: Option<String>,
    /// That server's key. Prefer the variable, which other users of the machine cannot see
    #[arg(long, env = "PARAPHRASED_API_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Sentences in a request [default: 16, or 2 with --llm]
    #[arg(long, env = "PARAPHRASED_BATCH_SIZE", value_name = "SENTENCES", value_parser = at_least_one::<usize>())]
    batch_size: Option<usize>,
    /// Requests at once; raise it for a GPU or several replicas
    #[arg(long, env = "PARAPHRASED_CONCURRENCY", value_name = "REQUESTS", default_value_t = 2, value_parser = at_least_one::<usize>())]
    concurrency: usize,
    #[command(flatten, next_help_heading = "Without --url")]
    service: ServiceArgs,
}

impl Args {
    fn settings(&self) -> Result<Value> {
        let mut settings = self.options.clone().unwrap_or_default();
        ensure!(
            !OWN_FIELDS.iter().any(|field| settings.contains_key(*field)),
            "--options cannot set {}",
            OWN_FIELDS.join(", ")
        );
        settings.extend([("n".into(), json!(self.n)), ("seed".into(), json!(self.seed))]);
        settings.extend(self.diversity.map(|diversity| ("diversity".into(), json!(diversity))));
        let keywords = if self.keywords == ["auto"] { json!("auto") } else { json!(self.keywords) };
        settings.extend((!self.keywords.is_empty()).then(|| ("keywords".into(), keywords)));
        Ok(settings.into())
    }

    fn out(&self) -> Result<PathBuf> {
        let beside =
            || self.file.with_extension("augmented").with_added_extension(self.file.extension().unwrap_or_default());
        let out = self.out.clone().unwrap_or_else(beside);
        if let Ok(existing) = out.canonicalize() {
            ensure!(self.file.canonicalize().ok() != Some(existing), "--out must not be the input file");
            ensure!(out.is_file(), "--out must name a plain file, and {} is not one", out.display());
            ensure!(self.overwrite, "{} already exists; choose another --out, or pass --overwrite", out.display());
        }
        Ok(out)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let source = Source { path: &args.file, reading: args.reading.reading() };
    let job = Job {
        examples: Examples { source, column: args.column.clone().unwrap_or_default() },
        out: args.out()?,
        with_originals: !args.only_new,
        batch_size: args.batch_size.unwrap_or(if args.llm { 2 } else { 16 }),
        concurrency: args.concurrency,
        route: if args.llm { "/llm-paraphrase" } else { "/paraphrase" },
        settings: args.settings()?,
    };
    job.run(|| match &args.url {
        Some(url) => Target::remote(url, args.api_key.as_deref()),
        None => {
            let (state, load) = args.service.open(args.llm)?;
            load().map(|()| Target::Local(http::local_router(state)))
        }
    })
}
