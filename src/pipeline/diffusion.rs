//! The pipeline with diffusion as its engine: rounds of samples, until each sentence has enough or its budget is spent.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result};

use super::{
    Diffusion, Frontend, Paraphraser, PipelineError, Request, Response,
    assemble::Shortfall,
    brief::Brief,
    document::{self, Skipped, Subject},
    off_thread,
    pool::Pool,
    sampler::Sampler,
};
use crate::{
    batching::Timings,
    engine::{Output, Work},
    llm::TooLong,
};

impl Paraphraser {
    /// Dropping the future withdraws the request's work.
    pub async fn paraphrase(&self, request: Request, diffusion: Diffusion) -> Result<Response, PipelineError> {
        let (request, model) = (Arc::new(request), self.models.get(diffusion.model).context("no such model")?.clone());
        let options = document::Options {
            always_steer: diffusion.always_steer,
            traced_steps: diffusion.settings.trace.then_some(diffusion.settings.steps),
        };
        let frontend = model.clone();
        let split = move |request: &Request| {
            document::split(request, &frontend.lexicon, options, |subject| prepare(subject, &frontend))
        };
        let (documents, prepared) = off_thread(&request, split).await??;
        let (mut samplers, mut pools): (Vec<Sampler>, Vec<Pool>) = prepared.into_iter().unzip();

        let (mut timings, started, mut drawn) = (Timings::default(), Instant::now(), 0);
        let shortfall = loop {
            let wanted: usize = samplers.iter().zip(&pools).map(|(sampler, pool)| sampler.wanted(pool, &request)).sum();
            if wanted == 0 {
                break Shortfall::Budget;
            }
            // Twice the pace so far, since the sentences that need more samples tend to be the long ones.
            let expected = started.elapsed().mul_f64(2.0 * wanted as f64 / drawn.max(1) as f64);
            if drawn > 0 && request.deadline.is_some_and(|deadline| Instant::now() + expected > deadline) {
                break Shortfall::Deadline;
            }
            let jobs = samplers
                .iter_mut()
                .zip(&pools)
                .flat_map(|(sampler, pool)| sampler.jobs(pool, &request, &diffusion, &model));
            let mut samples =
                self.run(jobs.map(Work::Sample).collect(), drawn == 0, Output::sample, &mut timings).await?.into_iter();
            let model = model.clone();
            let check = move |request: &Request| {
                let mut each = samplers.iter_mut().zip(&mut pools);
                each.try_for_each(|(sampler, pool)| sampler.take_samples(pool, &mut samples, request, &model))
                    .map(|()| (samplers, pools))
            };
            (samplers, pools) = off_thread(&request, check).await??;
            pools = self.score_pools(&request, pools, &mut timings).await?;
            drawn += wanted;
        };
        Self::respond(&request, documents, pools, shortfall, timings).await
    }
}

fn prepare(Subject { text, keywords, pool }: Subject, model: &Frontend) -> Result<Result<(Sampler, Pool), Skipped>> {
    let (source, limit) = (model.tokenizer.encode(&text)?, model.config.max_tokens);
    if source.len() > limit {
        return Ok(Err(Skipped::TooLong(TooLong { size: source.len(), limit, unit: "tokens" })));
    }
    Ok(Ok((Sampler::new(Brief::new(&text, source, &keywords, pool.checks(), &model.tokenizer)?), pool)))
}
