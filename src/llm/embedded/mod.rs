//! A model that runs in this process, on a worker of its own.

mod chat;
mod model;
#[cfg(test)]
mod oracle_tests;
mod worker;

use std::sync::Arc;

use std::time::Duration;

use anyhow::{Context, Result};
use tch::Kind;

pub use self::model::Model;
use self::{
    model::Form,
    worker::{Job, Writer},
};
use super::{Abilities, Ask, LlmError, Refusal, Source, TooLong, Written, markers::defuse, setup::Setup};
use crate::{
    batching::{BatchReport, Fault, Queue, Timings},
    nn::{
        hub::{ModelId, Report},
        runtime::Runtime,
    },
    search::Search,
};

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
const MAX_SENTENCE_TOKENS: usize = 256;

#[derive(Clone)]
pub struct Options {
    pub model: ModelId,
    pub runtime: Runtime,
    /// What the linear layers hold their weights in.
    pub precision: Kind,
    /// Goes before each sentence, for a model that does not chat.
    pub prefix: String,
    /// Tokens whose keys and values may be held at once.
    pub cache_tokens: usize,
    /// Sentences that may wait.
    pub max_queue: usize,
}

pub struct Embedded {
    pub name: String,
    pub revision: String,
    model: Arc<Model>,
    options: Options,
    queue: Queue<Job, Search>,
}

impl Embedded {
    /// Fetches and loads the model. Blocks until it is ready.
    pub fn start(options: Options, report: Report, on_step: impl Fn(BatchReport) + Send + 'static) -> Result<Self> {
        let Options { runtime, precision, cache_tokens, .. } = options;
        let name = options.model.model.clone();
        let context = || format!("cannot load the LLM {name}");
        let model = Arc::new(Model::open(&options.model, report.clone()).with_context(context)?);
        let source = model.clone();
        let build = move || {
            yield_to_other_work();
            runtime.enter();
            let loaded = |share: f64| report(format!("reading its weights, {:.0}% done", 100.0 * share));
            Ok(Writer::new(source.load(runtime.device, precision, &loaded)?, cache_tokens))
        };
        let queue = Queue::start_stepping(options.max_queue, build, on_step).with_context(context)?;
        Ok(Self { revision: model.revision(), name, model, options, queue })
    }

    pub fn abilities(&self) -> Abilities {
        let chat = matches!(self.model.form, Form::Chat(_));
        Abilities { chat, continuation: chat, search: true }
    }

    pub fn fault(&self, patience: Duration) -> Option<Fault> {
        self.queue.fault(patience)
    }

    pub fn depth(&self) -> usize {
        self.queue.depth()
    }

    pub(super) fn measure(&self, sentence: &str) -> Result<TooLong> {
        Ok(TooLong { size: self.model.encode(&defuse(sentence))?.len(), limit: MAX_SENTENCE_TOKENS, unit: "tokens" })
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        ask: &Arc<Ask>,
        sources: &Arc<[Source]>,
    ) -> Result<(Vec<Written>, Timings), LlmError> {
        let (this, ask, sources) = (self.clone(), ask.clone(), sources.clone());
        let jobs =
            tokio::task::spawn_blocking(move || this.jobs(&ask, &sources)).await.map_err(anyhow::Error::from)??;
        let prompts: Vec<usize> = jobs.iter().map(|job| job.shared.len() + job.opening.len()).collect();
        let (searches, timings) = self.queue.submit(jobs)?.outputs().await?;
        let read = |(search, prompt): (&Search, usize)| {
            let texts =
                search.results().into_iter().map(|result| self.model.decode(search.config().generated(&result).0));
            Ok(Written::of(search, prompt, texts.collect::<Result<_>>()?))
        };
        Ok((searches.iter().zip(prompts).map(read).collect::<Result<_>>()?, timings))
    }

    fn jobs(&self, ask: &Ask, sources: &[Source]) -> Result<Vec<Job>, LlmError> {
        let (model, decoding) = (&self.model, &ask.decoding);
        let fixed = ask.template.as_ref().map(|template| model.fixed_part(|sentence| template.messages(sentence)));
        let fixed = fixed.transpose()?.map_or(0, |tokens| tokens.len());
        let job = |source: &Source| {
            let (shared, opening, prefix, prompt_length) = match (&model.form, &ask.template) {
                (Form::Rewriter { start }, _) => {
                    (model.source(&format!("{}{}", self.options.prefix, source.text))?, start.clone(), start.clone(), 1)
                }
                (Form::Chat(_), template) => {
                    let ids = model
                        .prompt(&template.as_ref().context("a chat model needs a template")?.messages(&source.text))?;
                    let (shared, opening) = ids.split_at(fixed.min(ids.len().saturating_sub(1)));
                    (shared.to_vec(), opening.to_vec(), ids.clone(), ids.len())
                }
            };
            let setup = Setup::new(decoding, source);
            let tokens = setup
                .texts()
                .into_iter()
                .map(|text| Ok((text.clone(), model.encode(&text)?)))
                .collect::<Result<_>>()?;
            let config = setup.config(&tokens, &model.endings, prefix.len(), prompt_length);
            let slots = opening.len() + decoding.beams * decoding.max_new_tokens;
            self.ensure_fits(config.max_length.max(shared.len()), shared.len() + slots)?;
            Ok(Job { shared: shared.into(), opening, slots, search: Search::new(config, &prefix) })
        };
        sources.iter().map(job).collect()
    }

    fn ensure_fits(&self, length: usize, held: usize) -> Result<(), Refusal> {
        let (context, cache) = (self.model.max_tokens, self.options.cache_tokens);
        let message = match () {
            () if length > context => {
                format!("the prompt and max_new_tokens come to {length} tokens and the model takes {context}")
            }
            () if held > cache => {
                format!("the prompt and beams × max_new_tokens come to {held} tokens and the limit is {cache}")
            }
            () => return Ok(()),
        };
        Err(Refusal::new("too_much_work", "decoding", format!("{message}; lower those, or send shorter examples")))
    }
}

/// Lowers the calling thread's priority, and that of the threads it starts, so that `/paraphrase` keeps most of the cores.
fn yield_to_other_work() {
    // SAFETY: a system call without pointers. On Linux it applies to this thread alone.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::nice(5)
    };
}
