//! The checked reply to each source, as the server gives it at its defaults. It is given no references.

use anyhow::Result;

use super::Drawn;
use crate::{
    batching::QueueLimits,
    diffusion::checkpoint::Checkpoint,
    engine::Settings,
    nn::{hub::ModelId, runtime::Runtime},
    pipeline::{DEFAULT_MIN_MEANING, Keywords, Paraphraser, Request, Text},
    progress::Progress,
    text::literals::Kind,
};

const TEXTS_A_REQUEST: usize = 50;

/// What to ask for, beside the defaults.
pub struct Asking {
    pub n: usize,
    pub min_meaning: Option<f64>,
    pub meaning_model: ModelId,
    pub settings: Settings,
    /// With one, each sentence's longest words steer it.
    pub controller: Option<usize>,
    pub seed: u64,
}

pub fn ask(checkpoint: Checkpoint, sources: &[&str], asking: &Asking, runtime: Runtime) -> Result<Vec<Drawn>> {
    let controller = asking.controller.or((!checkpoint.controllers.is_empty()).then_some(0));
    let limits =
        QueueLimits { capacity: usize::MAX, batch_tokens: 2 * runtime.batch_tokens(), batch_requests: usize::MAX };
    let paraphraser = Paraphraser::start(vec![checkpoint], &asking.meaning_model, runtime, limits, |_| {})?;
    let executor = tokio::runtime::Builder::new_current_thread().build()?;
    let (mut drawn, mut samples, mut progress) = (Vec::new(), 0, Progress::new("paraphrasing", sources.len() as u64));
    for chunk in sources.chunks(TEXTS_A_REQUEST) {
        let request = Request {
            model: 0,
            controller,
            always_steer: asking.controller.is_some(),
            texts: chunk.iter().map(|&text| Text { text: text.into(), keywords: Keywords::default() }).collect(),
            n: asking.n,
            seed: asking.seed,
            settings: asking.settings,
            raw: false,
            min_meaning: asking.min_meaning.unwrap_or(DEFAULT_MIN_MEANING),
            min_distance: 0.0,
            preserve: Kind::ALL.into(),
            max_work: usize::MAX,
            deadline: None,
        };
        let response = executor.block_on(paraphraser.paraphrase(request))?;
        samples += response.kept + response.dropped.counts().map(|(_, count)| count).sum::<usize>();
        for result in response.results {
            let mut texts = result.paraphrases.into_iter().map(|paraphrase| paraphrase.text);
            drawn.push(Drawn { text: texts.next().unwrap_or_default(), others: texts.collect(), trace: Vec::new() });
        }
        progress.advance(chunk.len());
    }
    tracing::info!("drew {:.1} samples a text", samples as f64 / sources.len() as f64);
    Ok(drawn)
}
