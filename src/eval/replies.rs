//! The reply to each source, as the server gives it. It is given no references.

use std::sync::Arc;

use anyhow::Result;

use super::Drawn;
use crate::{
    batching::QueueLimits,
    diffusion::checkpoint::Checkpoint,
    llm::{Ask, Backend},
    nn::{
        hub::ModelId,
        runtime::{Runtime, release_threads},
    },
    pipeline::{DEFAULT_MIN_MEANING, Diffusion, Keywords, LLM_MIN_MEANING, Paraphraser, Request, Text},
    progress::Progress,
    text::literals::Kind,
};

const TEXTS_A_REQUEST: usize = 25;

pub enum Route<'a> {
    Diffusion(Diffusion),
    Llm(&'a Backend, Arc<Ask>),
}

/// The server's pipeline, without its socket.
pub struct Replies {
    paraphraser: Paraphraser,
    executor: tokio::runtime::Runtime,
}

impl Replies {
    pub fn start(checkpoint: Checkpoint, meaning_model: &ModelId, runtime: Runtime) -> Result<Self> {
        let limits =
            QueueLimits { capacity: usize::MAX, batch_tokens: 2 * runtime.batch_tokens(), batch_requests: usize::MAX };
        Ok(Self {
            paraphraser: Paraphraser::start(vec![checkpoint], meaning_model, runtime, limits, |_| {})?,
            executor: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    /// Checked replies for the given `n`, or else one raw result each.
    pub fn ask(
        &self,
        route: &Route,
        sources: &[&str],
        checked: Option<usize>,
        min_meaning: Option<f64>,
    ) -> Result<Vec<Drawn>> {
        release_threads();
        let (mut drawn, mut samples, mut progress) =
            (Vec::new(), 0, Progress::new("paraphrasing", sources.len() as u64));
        for chunk in sources.chunks(TEXTS_A_REQUEST) {
            let request = |default_min_meaning| Request {
                texts: chunk.iter().map(|&text| Text { text: text.into(), keywords: Keywords::default() }).collect(),
                n: checked.unwrap_or(1),
                raw: checked.is_none(),
                min_meaning: min_meaning.unwrap_or(default_min_meaning),
                min_distance: 0.0,
                preserve: Kind::ALL.into(),
                max_work: usize::MAX,
                deadline: None,
            };
            let response = match route {
                Route::Diffusion(diffusion) => {
                    self.executor.block_on(self.paraphraser.paraphrase(request(DEFAULT_MIN_MEANING), *diffusion))?
                }
                Route::Llm(backend, ask) => {
                    self.executor.block_on(self.paraphraser.llm_paraphrase(request(LLM_MIN_MEANING), backend, ask))?.0
                }
            };
            samples += response.kept + response.dropped.counts().map(|(_, count)| count).sum::<usize>();
            let has_scheme = matches!(route, Route::Llm(_, ask) if ask.template.is_some());
            for result in response.results {
                let broke_scheme =
                    has_scheme && result.paraphrases.first().is_some_and(|first| first.followed_scheme == Some(false));
                let mut texts = result.paraphrases.into_iter().map(|paraphrase| paraphrase.text);
                drawn.push(Drawn {
                    text: texts.next().unwrap_or_default(),
                    others: texts.collect(),
                    broke_scheme,
                    trace: Vec::new(),
                });
            }
            progress.advance(chunk.len());
        }
        tracing::info!("drew {:.1} samples a text", samples as f64 / sources.len() as f64);
        Ok(drawn)
    }
}
