//! Draws one sentence's samples from the diffusion engine, in rounds, until its pool is full or its budget is spent.

use anyhow::Result;

use super::{
    Diffusion, Frontend, Request,
    brief::Brief,
    pool::{Draft, Pool, Review},
    reply::{DropReason, TraceStep},
};
use crate::{
    engine::{Job, Sample, Settings, Steering},
    text::single_spaced,
};

/// How far a sentence's `diversity` may move from the request's.
const ADAPTATION: f64 = 0.35;
/// The share of `diversity` at which every other sample is drawn.
const CLOSE_PLAN: f64 = 0.2;
/// At `diversity` 0 and 1.
const COPY_PENALTY: [f32; 2] = [1.0, 5.0];

/// The most samples that a sentence may draw for `n` checked paraphrases.
fn budget(n: usize) -> usize {
    10 * (n + 1)
}

pub(super) struct Sampler {
    brief: Brief,
    drawn: usize,
    /// The samples of the round under way.
    awaited: usize,
}

impl Sampler {
    pub fn new(brief: Brief) -> Self {
        Self { brief, drawn: 0, awaited: 0 }
    }

    /// How many samples the next round would draw. None is larger than the first, which is the one that the queue admits.
    pub fn wanted(&self, pool: &Pool, request: &Request) -> usize {
        match pool.missing(request.n) {
            missing if missing == 0 || request.raw => missing,
            missing => (2 * missing + 2).min(budget(request.n) - self.drawn),
        }
    }

    /// Starts a round.
    pub fn jobs(&mut self, pool: &Pool, request: &Request, diffusion: &Diffusion, model: &Frontend) -> Vec<Job> {
        self.awaited = self.wanted(pool, request);
        let lost_literals = pool.dropped.count(&[DropReason::LostLiteral]);
        let keywords =
            if 4 * lost_literals > self.drawn { &self.brief.keywords_and_literals } else { &self.brief.keywords };
        let steering =
            diffusion.controller.zip(keywords.clone()).map(|(controller, keywords)| Steering { controller, keywords });
        let job = |index| {
            let settings = if request.raw { diffusion.settings } else { self.adapted(pool, diffusion.settings, index) };
            let mut job =
                Job::new(diffusion.model, &model.config, self.brief.source.clone(), settings, diffusion.seed, index);
            (job.steering, job.guide) = (steering.clone(), self.brief.guide.clone());
            job.review = !request.raw && model.config.reviews();
            job
        };
        (self.drawn..self.drawn + self.awaited).map(job).collect()
    }

    /// A sentence whose samples so far were too tame gets bolder ones, and one whose samples drifted gets tamer ones.
    fn adapted(&self, pool: &Pool, settings: Settings, index: usize) -> Settings {
        let Pool { dropped, kept, .. } = pool;
        let slight = kept.iter().filter(|candidate| candidate.is_slight()).count();
        let tame = dropped.count(&[DropReason::Copy, DropReason::Duplicate, DropReason::TooClose]) + slight;
        let drifted = self.drawn - tame - (kept.len() - slight);
        // From -1, when all drifted, to 1.
        let lean = (tame as f64 - drifted as f64) / self.drawn.max(1) as f64;
        let boldness = (settings.diversity + ADAPTATION * lean).clamp(0.0, 1.0);
        // Close plans change words, and far ones the order. A reply needs both.
        let diversity = if index.is_multiple_of(2) { boldness } else { CLOSE_PLAN * boldness };
        let [least, most] = COPY_PENALTY;
        Settings { diversity, copy_penalty: least + (most - least) * boldness as f32, ..settings }
    }

    /// Ends the round, taking its share of `samples`.
    pub fn take_samples(
        &mut self,
        pool: &mut Pool,
        samples: &mut impl Iterator<Item = Sample>,
        request: &Request,
        model: &Frontend,
    ) -> Result<()> {
        let may_hold_replacement = model.tokenizer.decode(&self.brief.source)?.contains(char::REPLACEMENT_CHARACTER);
        // The tokens' text on one line, and whether all of its bytes made whole characters.
        let read = |tokens: &[u32]| -> Result<(String, bool)> {
            let text = model.tokenizer.decode(tokens)?;
            let is_valid = may_hold_replacement || !text.contains(char::REPLACEMENT_CHARACTER);
            let text = if is_valid { text } else { text.replace(char::REPLACEMENT_CHARACTER, "") };
            Ok((single_spaced(&text), is_valid))
        };
        for sample in samples.take(std::mem::take(&mut self.awaited)) {
            let step = |(sigma, tokens): &(f64, Vec<u32>)| Ok(TraceStep { sigma: *sigma, text: read(tokens)?.0 });
            let ((text, is_valid), trace) =
                (read(&sample.tokens)?, sample.trace.iter().map(step).collect::<Result<_>>()?);
            let review = sample
                .likelihood
                .zip(model.config.sampling.min_likelihood)
                .map(|(likelihood, min)| Review { likelihood, min });
            pool.add(
                Draft {
                    text,
                    complete: sample.complete,
                    is_valid,
                    fluency: sample.score,
                    review,
                    trace,
                    completion: None,
                },
                request,
                &model.lexicon,
            );
            self.drawn += 1;
        }
        Ok(())
    }
}
