//! The pipeline with a language model as its engine: one round of answers, then the same checks, scores and ranking.

use std::sync::Arc;

use anyhow::Result;

use super::{
    Paraphraser, PipelineError, Request, Response,
    assemble::Shortfall,
    checks::Profile,
    document::{self, Skipped, Subject},
    off_thread,
    pool::{Draft, Pool},
    reply::Completion,
};
use crate::{
    llm::{Answers, Ask, Backend, Source, Usage},
    text::{
        keywords,
        lexicon::Lexicon,
        literals::{self, Kind},
        single_spaced,
        words::expanded,
    },
};

impl Paraphraser {
    /// Dropping the future stops the request's work.
    pub async fn llm_paraphrase(
        &self,
        request: Request,
        backend: &Backend,
        ask: &Arc<Ask>,
    ) -> Result<(Response, Usage), PipelineError> {
        let (request, lexicon) = (Arc::new(request), self.lexicon.clone());
        let (measurer, splitter, vocabulary) = (backend.clone(), lexicon.clone(), lexicon.clone());
        let prepare = move |subject: Subject| -> Result<_> {
            let too_long = measurer.too_long(&subject.text)?.map(Skipped::TooLong);
            Ok(too_long.map_or_else(|| Ok((source(&subject, &vocabulary), subject.pool)), Err))
        };
        let split = move |request: &Request| document::split(request, &splitter, document::Options::default(), prepare);
        let (documents, prepared) = off_thread(&request, split).await??;
        let (sources, mut pools): (Vec<Source>, Vec<Pool>) = prepared.into_iter().unzip();

        let Answers { answers, is_exact, usage, mut timings } = backend.answer(ask, sources).await?;
        let check = move |request: &Request| {
            for ((pool, answers), is_exact) in pools.iter_mut().zip(answers).zip(is_exact) {
                pool.is_approximate = !is_exact;
                for answer in answers {
                    let draft = Draft {
                        text: single_spaced(&answer.text),
                        complete: answer.is_complete,
                        is_valid: answer.is_valid,
                        fluency: answer.fluency,
                        completion: request.raw.then_some(Completion {
                            completion: answer.completion,
                            followed_scheme: answer.followed_scheme,
                        }),
                        ..Draft::default()
                    };
                    pool.add(draft, request, &lexicon);
                }
            }
            pools
        };
        let pools = self.score_pools(&request, off_thread(&request, check).await?, &mut timings).await?;
        Ok((Self::respond(&request, documents, pools, Shortfall::Beams(ask.decoding.beams), timings).await?, usage))
    }
}

/// The sentence, with what the checks will ask of its rewordings.
fn source(Subject { text, keywords, pool }: &Subject, lexicon: &Lexicon) -> Source {
    let found = literals::find(text, lexicon);
    let profile = Profile::new(text, found.iter().any(|literal| literal.kind == Kind::Names));
    let protected = pool
        .checks()
        .map_or_else(|| found.into_iter().map(|literal| literal.range).collect(), |checks| checks.protected());
    let own = expanded(text);
    let longest = keywords::longest(text).into_iter().filter(|_| keywords.auto).map(|word| text[word].to_owned());
    Source {
        text: text.clone(),
        keywords: keywords.listed.clone(),
        literals: protected.into_iter().map(|part| text[part].to_owned()).collect(),
        needed: own.iter().filter(|word| Profile::needs(word)).cloned().chain(longest).collect(),
        refused: profile.forbidden_words().into_iter().filter(|word| !own.iter().any(|own| own == word)).collect(),
    }
}
