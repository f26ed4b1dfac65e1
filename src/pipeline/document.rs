//! A request's texts as sentences that the model can take.

use std::{collections::HashMap, ops::Range};

use super::{Frontend, PipelineError, Request, pool::Pool};
use crate::text::{sentences, single_spaced};

pub(super) struct Sentence {
    /// Bytes of its text.
    pub range: Range<usize>,
    /// The pool of its samples, or why it has none.
    pub pool: Result<usize, Skipped>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Skipped {
    #[error("it has {tokens} tokens and the model takes {limit}")]
    TooLong { tokens: usize, limit: usize },
    #[error("it has no words")]
    NoWords,
}

/// The sentences of each text.
pub(super) struct Documents(pub Vec<Vec<Sentence>>);

impl Documents {
    /// Splits and tokenizes the texts. Equal sentences share one pool, and so are sampled once.
    pub fn split(request: &Request, model: &Frontend) -> Result<(Self, Vec<Pool>), PipelineError> {
        let ranges: Vec<Vec<Range<usize>>> = request.texts.iter().map(|text| sentences::split(text)).collect();
        let samples = ranges.iter().map(Vec::len).sum::<usize>() * request.n;
        let (needed, formula) = match request.settings.trace {
            true => (samples * request.settings.steps, "sentences × n × traced steps"),
            false => (samples, "sentences × n"),
        };
        if needed > request.max_work {
            return Err(PipelineError::TooMuchWork { needed, formula, limit: request.max_work });
        }

        let (mut pools, mut known) = (Vec::new(), HashMap::new());
        let mut pool_of = |sentence: &str| -> anyhow::Result<Result<usize, Skipped>> {
            let sentence = single_spaced(sentence);
            if !sentence.contains(char::is_alphabetic) {
                return Ok(Err(Skipped::NoWords));
            }
            if let Some(&pool) = known.get(&sentence) {
                return Ok(Ok(pool));
            }
            let source = model.tokenizer.encode(&sentence)?;
            if source.len() > model.config.max_tokens {
                return Ok(Err(Skipped::TooLong { tokens: source.len(), limit: model.config.max_tokens }));
            }
            known.insert(sentence.clone(), pools.len());
            pools.push(Pool::new(sentence, source));
            Ok(Ok(pools.len() - 1))
        };
        let mut documents = Vec::new();
        for (text, ranges) in request.texts.iter().zip(ranges) {
            let sentence = |range: Range<usize>| Ok(Sentence { pool: pool_of(&text[range.clone()])?, range });
            documents.push(ranges.into_iter().map(sentence).collect::<anyhow::Result<_>>()?);
        }
        Ok((Self(documents), pools))
    }
}
