//! The pipeline with a language model as its engine: a search or two, and the same checks, scores and ranking.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    Paraphraser, PipelineError, Request, Response,
    assemble::Shortfall,
    checks::{Profile, is_content},
    document::{self, Skipped, Subject},
    off_thread,
    pool::{Draft, Pool},
    reply::Completion,
};
use crate::{
    batching::{QueueError, Timings},
    llm::{Answer, Answers, Ask, Backend, LlmError, Source, Usage},
    text::{
        keywords,
        lexicon::Lexicon,
        literals::{self, Kind},
        single_spaced,
        words::{expanded, words},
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
        let (request, measurer, lexicon) = (Arc::new(request), backend.clone(), self.lexicon.clone());
        let split = move |request: &Request| {
            document::split(request, &lexicon, document::Options::default(), |subject| {
                let too_long = measurer.too_long(&subject.text)?.map(Skipped::TooLong);
                Ok(too_long.map_or_else(|| Ok((source(&subject, &lexicon), subject.pool)), Err))
            })
        };
        let (documents, prepared) = off_thread(&request, split).await??;
        let (sources, pools): (Vec<Source>, Vec<Pool>) = prepared.into_iter().unzip();

        let (mut timings, mut shortfall) = (Timings::default(), Shortfall::Beams(ask.decoding.beams));
        let answers = backend.answer(ask, sources.clone()).await?;
        let mut usage = answers.usage;
        let mut pools = self.take_answers(&request, pools, (0..sources.len()).collect(), answers, &mut timings).await?;

        let lacking: Vec<usize> = (0..pools.len()).filter(|&at| pools[at].missing(1) > 0).collect();
        if ask.decoding.second_search && !request.raw && !lacking.is_empty() {
            let closer = Arc::new(Ask { decoding: ask.decoding.second(), ..Ask::clone(ask) });
            let search = backend.answer(&closer, lacking.iter().map(|&at| anchored(&sources[at])).collect());
            // It gives way in time for what has passed to be sent.
            let share = |deadline: Instant| deadline.saturating_duration_since(Instant::now()).mul_f64(0.8);
            match tokio::time::timeout(request.deadline.map_or(Duration::MAX, share), search).await {
                Err(_) | Ok(Err(LlmError::Queue(QueueError::Full))) => shortfall = Shortfall::Deadline,
                Ok(answers) => {
                    let answers = answers?;
                    usage += answers.usage;
                    pools = self.take_answers(&request, pools, lacking, answers, &mut timings).await?;
                }
            }
        }
        Ok((Self::respond(&request, documents, pools, shortfall, timings).await?, usage))
    }

    /// Checks and scores the answers for the pools at `places`.
    async fn take_answers(
        &self,
        request: &Arc<Request>,
        mut pools: Vec<Pool>,
        places: Vec<usize>,
        answers: Answers,
        timings: &mut Timings,
    ) -> Result<Vec<Pool>, PipelineError> {
        timings.merge(&answers.timings);
        let lexicon = self.lexicon.clone();
        let check = move |request: &Request| {
            for ((at, answers), is_exact) in places.into_iter().zip(answers.answers).zip(answers.is_exact) {
                pools[at].is_approximate |= !is_exact;
                for Answer { completion, text, followed_scheme, is_complete, is_valid, fluency } in answers {
                    let completion = request.raw.then_some(Completion { completion, followed_scheme });
                    let draft = Draft {
                        review: None,
                        text: single_spaced(&text),
                        complete: is_complete,
                        is_valid,
                        fluency,
                        completion,
                        trace: Vec::new(),
                    };
                    pools[at].add(draft, request, &lexicon);
                }
            }
            pools
        };
        self.score_pools(request, off_thread(request, check).await?, timings).await
    }
}

/// The source with its content words as literals, which leaves the model their order to change. The first stays free,
/// or every beam would open with it.
fn anchored(source: &Source) -> Source {
    let content = words(&source.text).skip(1).map(|word| word.as_str()).filter(|word| is_content(&word.to_lowercase()));
    Source { literals: source.literals.iter().cloned().chain(content.map(String::from)).collect(), ..source.clone() }
}

/// The sentence, with what the checks will ask of its rewordings.
fn source(Subject { text, keywords, pool }: &Subject, lexicon: &Lexicon) -> Source {
    let found = literals::find(text, lexicon);
    let profile = Profile::new(text, found.iter().any(|literal| literal.kind == Kind::Names));
    let protected = pool
        .checks()
        .map_or_else(|| found.into_iter().map(|literal| literal.range).collect(), |checks| checks.protected());
    let own = expanded(text);
    let longest = keywords::longest(text).into_iter().filter(|_| keywords.auto).map(|word| vec![text[word].to_owned()]);
    Source {
        text: text.clone(),
        keywords: keywords.listed.clone(),
        literals: protected.into_iter().map(|part| text[part].to_owned()).collect(),
        needed: own
            .iter()
            .filter(|word| Profile::needs(word))
            .map(|word| Profile::forms(word))
            .chain(longest)
            .collect(),
        refused: profile.forbidden_words().into_iter().filter(|word| !own.iter().any(|own| own == word)).collect(),
    }
}
