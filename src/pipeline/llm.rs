//! The pipeline with a language model as its engine: one round of answers, then the same checks, scores and ranking.

use std::sync::Arc;

use anyhow::Result;

use super::{
    Paraphraser, PipelineError, Request, Response,
    assemble::Shortfall,
    document::{self, Skipped, Subject},
    off_thread,
    pool::{Draft, Pool},
    reply::Completion,
};
use crate::{
    llm::{Answers, Ask, Backend, Source, Usage},
    text::single_spaced,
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
        let (measurer, words) = (backend.clone(), lexicon.clone());
        let prepare = move |Subject { text, keywords, pool }| -> Result<_> {
            let literals =
                pool.checks().iter().flat_map(|checks| checks.protected()).map(|part| text[part].to_owned()).collect();
            let too_long = measurer.too_long(&text)?.map(Skipped::TooLong);
            Ok(too_long.map_or(Ok((Source { text, keywords: keywords.listed, literals }, pool)), Err))
        };
        let split = move |request: &Request| document::split(request, &words, document::Options::default(), prepare);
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
