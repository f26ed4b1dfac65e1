//! A request's texts as sentences that the model can take.

use std::{collections::HashMap, ops::Range};

use anyhow::Result;

use super::{
    Frontend, Keywords, PipelineError, Request, Text, brief::Brief, checks::Checks, pool::Pool, sampler::Sampler,
};
use crate::text::{keywords, language::is_foreign, literals::overlap, sentences, single_spaced};

pub(super) struct Document {
    pub sentences: Vec<Sentence>,
    /// The listed keywords that the text lacks.
    pub absent_keywords: Vec<String>,
}

pub(super) struct Sentence {
    /// Bytes of its text.
    pub range: Range<usize>,
    /// The index of its sampler and pool, or why it has none.
    pub pool: Result<usize, Skipped>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Skipped {
    #[error("it has {tokens} tokens and the model takes {limit}")]
    TooLong { tokens: usize, limit: usize },
    #[error("it has no words to change")]
    NoWords,
    #[error("it seems to be in another language, and the model is English only")]
    Foreign,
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

/// Splits and tokenizes the texts. Equal sentences with equal keywords share one sampler, and so are sampled once.
pub(super) fn split(request: &Request, model: &Frontend) -> Result<(Vec<Document>, Vec<Sampler>), PipelineError> {
    let layouts: Vec<Layout> = request.texts.iter().map(Layout::new).collect();
    let samples = layouts.iter().map(|layout| layout.sentences.len()).sum::<usize>() * request.n;
    let (needed, formula) = match request.settings.trace {
        true => (samples * request.settings.steps, "sentences × n × traced steps"),
        false => (samples, "sentences × n"),
    };
    if needed > request.max_work {
        return Err(PipelineError::TooMuchWork { needed, formula, limit: request.max_work });
    }

    let (mut documents, mut samplers, mut known) = (Vec::new(), Vec::new(), HashMap::new());
    for (Text { text, keywords }, layout) in request.texts.iter().zip(layouts) {
        let mut sentences = Vec::new();
        for range in layout.sentences {
            let own = layout.keywords.iter().filter(|place| overlap(place, &range));
            let mut listed: Vec<String> =
                own.map(|place| single_spaced(&text[place.start.max(range.start)..place.end.min(range.end)])).collect();
            listed.sort_unstable();
            listed.dedup();
            let auto = keywords.auto || request.always_steer && listed.is_empty();
            let key = (&text[range.clone()], Keywords { listed, auto });
            if !known.contains_key(&key) {
                let pool = sampler(key.0, &key.1, request, model)?.map(|sampler| {
                    samplers.push(sampler);
                    samplers.len() - 1
                });
                known.insert(key.clone(), pool);
            }
            sentences.push(Sentence { range, pool: known[&key] });
        }
        documents.push(Document { sentences, absent_keywords: layout.absent_keywords });
    }
    Ok((documents, samplers))
}

fn sampler(
    sentence: &str,
    keywords: &Keywords,
    request: &Request,
    model: &Frontend,
) -> Result<Result<Sampler, Skipped>> {
    let Frontend { config, tokenizer, lexicon, .. } = model;
    let checks = (!request.raw).then(|| Checks::new(sentence, keywords.listed.clone(), &request.preserve, lexicon));
    let text = checks.as_ref().map_or_else(|| single_spaced(sentence), |checks| checks.plain.text.clone());
    let source = tokenizer.encode(&text)?;
    Ok(match &checks {
        Some(_) if is_foreign(&text, lexicon) => Err(Skipped::Foreign),
        Some(checks) if !checks.leaves_words() => Err(Skipped::NoWords),
        _ if !text.contains(char::is_alphabetic) => Err(Skipped::NoWords),
        _ if source.len() > config.max_tokens => {
            Err(Skipped::TooLong { tokens: source.len(), limit: config.max_tokens })
        }
        _ => {
            let brief = Brief::new(&text, source, keywords, checks.as_ref(), tokenizer)?;
            Ok(Sampler::new(brief, Pool::new(sentence.into(), checks)))
        }
    })
}
