//! A request's texts as sentences that an engine can take.

use std::{collections::HashMap, ops::Range};

use anyhow::Result;

use super::{Keywords, PipelineError, Request, Text, checks::Checks, pool::Pool};
use crate::{
    llm::TooLong,
    text::{keywords, language::is_foreign, lexicon::Lexicon, literals::overlap, sentences, single_spaced},
};

pub(super) struct Document {
    pub sentences: Vec<Sentence>,
    /// The listed keywords that the text lacks.
    pub absent_keywords: Vec<String>,
}

pub(super) struct Sentence {
    /// Bytes of its text.
    pub range: Range<usize>,
    /// The index of its pool, or why it has none.
    pub pool: Result<usize, Skipped>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Skipped {
    #[error(transparent)]
    TooLong(TooLong),
    #[error("it has no words to change")]
    NoWords,
    #[error("it seems to be in another language, and the model is English only")]
    Foreign,
}

/// A sentence for an engine.
pub(super) struct Subject {
    /// As the models read it.
    pub text: String,
    pub keywords: Keywords,
    pub pool: Pool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    /// Give a sentence that has no keywords `auto`.
    pub always_steer: bool,
    /// The steps of a trace, each of which counts as work.
    pub traced_steps: Option<usize>,
}

/// A text's keywords and sentences.
struct Layout {
    keywords: Vec<Range<usize>>,
    absent_keywords: Vec<String>,
    sentences: Vec<Range<usize>>,
}

impl Layout {
    fn new(Text { text, keywords }: &Text) -> Self {
        let (mut found, mut absent_keywords) = (Vec::new(), Vec::new());
        for keyword in &keywords.listed {
            let places = keywords::find(text, keyword);
            absent_keywords.extend(places.is_empty().then(|| keyword.clone()));
            found.extend(places);
        }
        Self { sentences: sentences::split(text, &found), keywords: found, absent_keywords }
    }
}

/// Splits the texts, and has an engine `prepare` each sentence. Equal sentences with equal keywords are prepared once.
pub(super) fn split<T>(
    request: &Request,
    lexicon: &Lexicon,
    options: Options,
    prepare: impl Fn(Subject) -> Result<Result<T, Skipped>>,
) -> Result<(Vec<Document>, Vec<T>), PipelineError> {
    let layouts: Vec<Layout> = request.texts.iter().map(Layout::new).collect();
    let samples = layouts.iter().map(|layout| layout.sentences.len()).sum::<usize>() * request.n;
    let (needed, formula) = match options.traced_steps {
        Some(steps) => (samples * steps, "sentences × n × traced steps"),
        None => (samples, "sentences × n"),
    };
    if needed > request.max_work {
        return Err(PipelineError::TooMuchWork { needed, formula, limit: request.max_work });
    }

    let (mut documents, mut prepared, mut known) = (Vec::new(), Vec::new(), HashMap::new());
    for (Text { text, keywords }, layout) in request.texts.iter().zip(layouts) {
        let mut sentences = Vec::new();
        for range in layout.sentences {
            let own = layout.keywords.iter().filter(|place| overlap(place, &range));
            let mut listed: Vec<String> =
                own.map(|place| single_spaced(&text[place.start.max(range.start)..place.end.min(range.end)])).collect();
            listed.sort_unstable();
            listed.dedup();
            let auto = keywords.auto || options.always_steer && listed.is_empty();
            let key = (&text[range.clone()], Keywords { listed, auto });
            if !known.contains_key(&key) {
                let ready = subject(key.0, &key.1, request, lexicon)
                    .map(&prepare)
                    .unwrap_or_else(|skipped| Ok(Err(skipped)))?;
                let pool = ready.map(|ready| {
                    prepared.push(ready);
                    prepared.len() - 1
                });
                known.insert(key.clone(), pool);
            }
            sentences.push(Sentence { range, pool: known[&key] });
        }
        documents.push(Document { sentences, absent_keywords: layout.absent_keywords });
    }
    Ok((documents, prepared))
}

/// What an engine is to reword, or why there is nothing.
fn subject(sentence: &str, keywords: &Keywords, request: &Request, lexicon: &Lexicon) -> Result<Subject, Skipped> {
    let checks = (!request.raw).then(|| Checks::new(sentence, keywords.listed.clone(), &request.preserve, lexicon));
    let text = checks.as_ref().map_or_else(|| single_spaced(sentence), |checks| checks.plain.text.clone());
    match &checks {
        Some(_) if is_foreign(&text, lexicon) => Err(Skipped::Foreign),
        Some(checks) if !checks.leaves_words() => Err(Skipped::NoWords),
        _ if !text.contains(char::is_alphabetic) => Err(Skipped::NoWords),
        _ => Ok(Subject { text, keywords: keywords.clone(), pool: Pool::new(sentence.into(), checks) }),
    }
}
