//! The flags of the LLM route, which `serve` and `eval` share.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::options::{Precision, at_least_one, name_and_path};
use crate::{
    batching::BatchReport,
    llm::{
        Backend, Loader, Template, Templates,
        embedded::{self, DEFAULT_MODEL, Embedded},
        remote::{self, Remote},
    },
    nn::{hub::ModelId, runtime::Runtime},
};

#[derive(clap::Args)]
pub struct LlmArgs {
    /// A hub name or a folder; with --llm-url, that server's name for its model [default: HuggingFaceTB/SmolLM2-1.7B-Instruct]
    #[arg(long, env = "PARAPHRASED_LLM_MODEL", value_name = "MODEL")]
    llm_model: Option<String>,
    /// A further template file. Repeat it, or use commas, for several
    #[arg(long, env = "PARAPHRASED_LLM_TEMPLATE", value_name = "[NAME=]FILE", value_delimiter = ',')]
    llm_template: Vec<String>,
    /// What goes before each sentence for a BART or T5 model, such as "paraphrase: "
    #[arg(long, env = "PARAPHRASED_LLM_PREFIX", value_name = "TEXT", conflicts_with = "llm_url")]
    llm_prefix: Option<String>,
    /// What the embedded model's weights are held in
    #[arg(long, env = "PARAPHRASED_LLM_PRECISION", default_value = "auto")]
    llm_precision: Precision,
    /// Tokens whose keys and values the embedded model may hold at once [default: 2560 on a CPU, 16384 on a GPU]
    #[arg(long, env = "PARAPHRASED_LLM_CACHE_TOKENS", value_name = "TOKENS", value_parser = at_least_one::<usize>())]
    llm_cache_tokens: Option<usize>,
    /// Sentences that may wait for the LLM before requests get 429
    #[arg(long, env = "PARAPHRASED_LLM_MAX_QUEUE", value_name = "SENTENCES", default_value_t = 256, value_parser = at_least_one::<usize>())]
    llm_max_queue: usize,
    /// Use this server in place of an embedded model
    #[arg(long, env = "PARAPHRASED_LLM_URL", value_name = "URL", hide_env_values = true)]
    llm_url: Option<String>,
    /// What kind of server that is [default: openai]
    #[arg(long, env = "PARAPHRASED_LLM_KIND", requires = "llm_url")]
    llm_kind: Option<remote::Kind>,
    /// Its key. Prefer the variable, which other users of the machine cannot see
    #[arg(long, env = "PARAPHRASED_LLM_API_KEY", value_name = "KEY", hide_env_values = true)]
    llm_api_key: Option<String>,
    /// The longest wait for one call to it
    #[arg(long, env = "PARAPHRASED_LLM_TIMEOUT_MS", value_name = "MS", default_value_t = 120_000, value_parser = at_least_one::<u64>())]
    llm_timeout_ms: u64,
    /// Further tries of a call that met a 408, a 429, a 5xx or a broken connection
    #[arg(long, env = "PARAPHRASED_LLM_RETRIES", value_name = "TRIES", default_value_t = 3, value_parser = clap::value_parser!(u32).range(..=10))]
    llm_retries: u32,
    /// The most calls to it at once
    #[arg(long, env = "PARAPHRASED_LLM_CONCURRENCY", value_name = "CALLS", default_value_t = 4, value_parser = at_least_one::<usize>())]
    llm_concurrency: usize,
}

impl LlmArgs {
    pub fn templates(&self) -> Result<Templates> {
        let open = |(name, path)| Template::open(path, name);
        Templates::new(self.llm_template.iter().map(|spec| open(name_and_path(spec))).collect::<Result<_>>()?)
    }

    /// `None` for the embedded backend.
    pub fn remote_kind(&self) -> Option<remote::Kind> {
        self.llm_url.as_ref().map(|_| self.llm_kind.unwrap_or(remote::Kind::Openai))
    }

    pub fn model_name(&self) -> &str {
        self.llm_model.as_deref().unwrap_or(self.remote_kind().map_or(DEFAULT_MODEL, remote::Kind::name))
    }

    /// `on_step` is told of each step of the embedded model.
    pub fn loader(
        &self,
        runtime: Runtime,
        on_step: impl Fn(BatchReport) + Clone + Send + Sync + 'static,
    ) -> Result<Loader> {
        if let (Some(kind), Some(url)) = (self.remote_kind(), &self.llm_url) {
            let options = remote::Options {
                kind,
                url: url.clone(),
                key: self.llm_api_key.clone(),
                model: self.llm_model.clone(),
                timeout: Duration::from_millis(self.llm_timeout_ms),
                retries: self.llm_retries,
                concurrency: self.llm_concurrency,
                max_queue: self.llm_max_queue,
            };
            return Ok(Loader::ready(Backend::Remote(Arc::new(Remote::new(options)?))));
        }
        let options = embedded::Options {
            model: ModelId::new(self.model_name()),
            runtime,
            precision: self.llm_precision.kind(runtime),
            prefix: self.llm_prefix.clone().unwrap_or_default(),
            cache_tokens: self.llm_cache_tokens.unwrap_or(if runtime.device.is_cuda() { 16_384 } else { 2560 }),
            max_queue: self.llm_max_queue,
        };
        Ok(Loader::lazy(move |report| {
            Ok(Backend::Embedded(Arc::new(Embedded::start(options.clone(), report, on_step.clone())?)))
        }))
    }
}
