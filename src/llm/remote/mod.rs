//! A model behind another server's API.

mod chat;
mod client;
mod tokens;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{OnceCell, Semaphore};

use self::client::Client;
use super::{Abilities, Ask, LlmError, Source, Written, setup::Endings};
use crate::batching::{QueueError, Timings};

/// With the limit on examples, this keeps a prompt within the 2,048 tokens beyond which Ollama may drop messages.
pub const MAX_SENTENCE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    LlamaServer,
    Vllm,
    Ollama,
    /// Any API with OpenAI's chat completions
    Openai,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::LlamaServer => "llama-server",
            Self::Vllm => "vllm",
            Self::Ollama => "ollama",
            Self::Openai => "openai",
        }
    }

    pub fn abilities(self) -> Abilities {
        Abilities {
            chat: true,
            continuation: self != Self::Openai,
            search: matches!(self, Self::LlamaServer | Self::Vllm),
        }
    }
}

pub struct Options {
    pub kind: Kind,
    pub url: String,
    pub key: Option<String>,
    pub model: Option<String>,
    /// For one call.
    pub timeout: Duration,
    pub retries: u32,
    /// Sentences under way at once, each of which makes one call at a time.
    pub concurrency: usize,
    /// Sentences that may wait.
    pub max_queue: usize,
}

pub struct Remote {
    pub kind: Kind,
    pub(super) model: Option<String>,
    client: Client,
    slots: Semaphore,
    concurrency: usize,
    max_queue: usize,
    /// Sentences that wait or are under way.
    pending: AtomicUsize,
    /// Learned at the first search.
    endings: OnceCell<Endings>,
    /// Set once the server has asked for `max_completion_tokens` in place of `max_tokens`.
    wants_completion_tokens: AtomicBool,
}

/// A request's part of [`Remote::pending`], given back however the request ends.
struct Admission<'a>(&'a AtomicUsize, usize);

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Remote {
    /// Makes no call, so the other server may start later.
    pub fn new(options: Options) -> Result<Self> {
        let Options { kind, concurrency, max_queue, .. } = options;
        ensure!(
            options.model.is_some() || matches!(kind, Kind::LlamaServer | Kind::Vllm),
            "--llm-kind {} needs --llm-model",
            kind.name()
        );
        Ok(Self {
            client: Client::new(&options)?,
            model: options.model,
            slots: Semaphore::new(concurrency),
            pending: AtomicUsize::new(0),
            endings: OnceCell::new(),
            wants_completion_tokens: AtomicBool::new(false),
            kind,
            concurrency,
            max_queue,
        })
    }

    pub fn depth(&self) -> usize {
        self.pending.load(Ordering::Relaxed)
    }

    pub(super) async fn write(&self, ask: &Ask, sources: &Arc<[Source]>) -> Result<(Vec<Written>, Timings), LlmError> {
        let ahead = self.pending.fetch_add(sources.len(), Ordering::Relaxed);
        let _admission = Admission(&self.pending, sources.len());
        if ahead > 0 && ahead + sources.len() > self.max_queue + self.concurrency {
            return Err(QueueError::Full.into());
        }
        let (started, first_call) = (Instant::now(), std::sync::OnceLock::new());
        let first_call = &first_call;
        let write = |index: usize| async move {
            let _slot = self.slots.acquire().await.map_err(anyhow::Error::from)?;
            first_call.get_or_init(|| started.elapsed());
            let messages =
                ask.template.as_ref().map(|template| template.messages(&sources[index].text)).unwrap_or_default();
            match ask.decoding.is_plain() {
                true => self.chat(&messages, ask.decoding.max_new_tokens).await,
                false => self.search(&messages, &ask.decoding, &sources[index]).await,
            }
        };
        // A request waits for no more slots than there are, so requests take turns.
        let written = stream::iter(0..sources.len()).map(write).buffered(self.concurrency).try_collect().await?;
        let queued = first_call.get().copied().unwrap_or_default();
        Ok((written, Timings(vec![("queue", queued), ("generate", started.elapsed().saturating_sub(queued))])))
    }

    /// `body`, naming the model if one is set.
    fn with_model(&self, mut body: serde_json::Value) -> serde_json::Value {
        self.model.iter().for_each(|model| body["model"] = model.as_str().into());
        body
    }
}
