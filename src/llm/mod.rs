//! Paraphrases from a language model: templates, presets, the answer's scheme, and the backends that run them.

mod ask;
mod decoding;
pub mod embedded;
mod loader;
mod markers;
pub mod remote;
mod scheme;
mod setup;
mod template;

use std::sync::Arc;

pub use self::{
    ask::{Abilities, Ask, Choices, Refusal},
    decoding::{Decoding, Overrides, PRESETS},
    loader::{Loader, Status},
    markers::defuse,
    template::{Example, Message, Template, Templates},
};
use self::{embedded::Embedded, remote::Remote};
use crate::{
    batching::{QueueError, Timings},
    search::Search,
};

#[derive(Debug, thiserror::Error)]
pub enum LlmError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Queue(#[from] QueueError),
    /// The cause never holds the key, but may quote the server, and so a user's text.
    #[error("the LLM server failed: {0}")]
    Failed(String),
    #[error("the LLM server did not answer within {0} ms")]
    TimedOut(u128),
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

/// One sentence to reword.
#[derive(Clone, Default)]
pub struct Source {
    pub text: String,
    /// No penalty touches these.
    pub keywords: Vec<String>,
    /// Nor these, with a `source_penalty` or a `detail_bonus`.
    pub literals: Vec<String>,
    /// For the `detail_bonus`: its other words that a rewording should keep, each in all the forms that would do.
    pub needed: Vec<Vec<String>>,
    /// And the words that one should not bring in.
    pub refused: Vec<&'static str>,
}

/// What one beam wrote.
struct Completion {
    /// After the opening, if it was given one.
    text: String,
    /// False if it ran into `max_new_tokens`.
    has_ended: bool,
    fluency: f32,
}

/// What a backend made of one sentence.
struct Written {
    /// Best first.
    completions: Vec<Completion>,
    is_exact: bool,
    usage: Usage,
}

impl Written {
    /// `texts` holds the text of each of the search's results.
    fn of(search: &Search, prompt: usize, texts: Vec<String>) -> Self {
        let (mut completions, mut generated) = (Vec::new(), 0);
        for (result, text) in search.results().iter().zip(texts) {
            let (tokens, has_ended) = search.config().generated(result);
            generated += tokens.len() + usize::from(has_ended);
            completions.push(Completion { text, has_ended, fluency: result.fluency });
        }
        Self { completions, is_exact: search.is_exact(), usage: Usage { prompt, generated } }
    }
}

/// Tokens read and written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub prompt: usize,
    pub generated: usize,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = Self { prompt: self.prompt + other.prompt, generated: self.generated + other.generated };
    }
}

/// One beam's answer, parsed.
pub struct Answer {
    /// The whole answer, with the opening that a continuation template gave it.
    pub completion: String,
    pub text: String,
    pub followed_scheme: bool,
    /// False if `text` was cut off.
    pub is_complete: bool,
    /// False if some of its bytes made no character. Those are left out.
    pub is_valid: bool,
    /// The model's mean log-probability of a token; 0 if it is not known.
    pub fluency: f32,
}

#[derive(Default)]
pub struct Answers {
    /// For each sentence, best first.
    pub answers: Vec<Vec<Answer>>,
    /// For each sentence: false if the server gave too few log-probabilities to be sure of every step.
    pub is_exact: Vec<bool>,
    pub usage: Usage,
    pub timings: Timings,
}

#[derive(Clone)]
pub enum Backend {
    Embedded(Arc<Embedded>),
    Remote(Arc<Remote>),
}

/// A sentence that a backend will not take.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("it has {size} {unit} and the model takes {limit}")]
pub struct TooLong {
    pub size: usize,
    pub limit: usize,
    pub unit: &'static str,
}

impl Backend {
    pub fn abilities(&self) -> Abilities {
        match self {
            Self::Embedded(embedded) => embedded.abilities(),
            Self::Remote(remote) => remote.kind.abilities(),
        }
    }

    /// The model's name and revision.
    pub fn identity(&self) -> (&str, &str) {
        match self {
            Self::Embedded(embedded) => (&embedded.name, &embedded.revision),
            Self::Remote(remote) => (remote.model.as_deref().unwrap_or(remote.kind.name()), "remote"),
        }
    }

    /// Sentences that wait or are being written.
    pub fn depth(&self) -> usize {
        match self {
            Self::Embedded(embedded) => embedded.depth(),
            Self::Remote(remote) => remote.depth(),
        }
    }

    pub fn too_long(&self, sentence: &str) -> anyhow::Result<Option<TooLong>> {
        let measured = match self {
            Self::Embedded(embedded) => embedded.measure(sentence)?,
            Self::Remote(_) => {
                TooLong { size: sentence.chars().count(), limit: remote::MAX_SENTENCE_CHARS, unit: "characters" }
            }
        };
        Ok((measured.size > measured.limit).then_some(measured))
    }

    /// Dropping the future stops the work.
    pub async fn answer(&self, ask: &Arc<Ask>, sources: Vec<Source>) -> Result<Answers, LlmError> {
        let sources: Arc<[Source]> = sources.into();
        let (written, timings) = match self {
            Self::Embedded(embedded) => embedded.write(ask, &sources).await?,
            Self::Remote(remote) => remote.write(ask, &sources).await?,
        };
        let mut all = Answers { timings, ..Answers::default() };
        for (source, Written { completions, is_exact, usage }) in sources.iter().zip(written) {
            all.answers.push(completions.into_iter().map(|completion| completion.parse(ask, &source.text)).collect());
            all.is_exact.push(is_exact);
            all.usage += usage;
        }
        Ok(all)
    }
}

impl Completion {
    fn parse(self, ask: &Ask, source: &str) -> Answer {
        let opening =
            if ask.template.as_ref().is_some_and(|template| template.continuation) { scheme::OPENING } else { "" };
        let completion = markers::restore(&format!("{opening}{}", self.text));
        let parsed = match ask.template {
            Some(_) => scheme::parse(&completion, source),
            None => scheme::Parsed { text: completion.trim(), followed_scheme: false, is_closed: false },
        };
        let is_broken = |c: char| c == char::REPLACEMENT_CHARACTER && !source.contains(c);
        Answer {
            text: parsed.text.replace(is_broken, ""),
            followed_scheme: parsed.followed_scheme,
            is_complete: self.has_ended || parsed.is_closed,
            is_valid: !parsed.text.contains(is_broken),
            fluency: self.fluency,
            completion: completion.replace(is_broken, ""),
        }
    }
}
