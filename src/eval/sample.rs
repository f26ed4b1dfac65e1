//! One raw sample of each source, from a checkpoint. It is given no references.

use anyhow::Result;

use crate::{
    batching::{Batch, Costed, Worker},
    diffusion::checkpoint::Checkpoint,
    engine::{Engine, Job, Settings, Steering, Work, guide::Guide},
    nn::{packed::cut_batches, runtime::Runtime},
    progress::Progress,
    text::{keywords, single_spaced},
};

#[derive(Clone, Default)]
pub struct Drawn {
    /// Empty for a source that is too long for the model.
    pub text: String,
    /// A checked reply's paraphrases after the first.
    pub others: Vec<String>,
    /// Whether it was taken from an LLM's answer that lacked `2) "…"`.
    pub broke_scheme: bool,
    /// Each step's noise level and text, if traced.
    pub trace: Vec<(f64, String)>,
}

/// Each source goes to the model whole, as in training, even if it holds several sentences.
/// With a `controller`, its longest words steer it.
pub fn draw(
    checkpoint: Checkpoint,
    sources: &[&str],
    settings: Settings,
    controller: Option<usize>,
    seed: u64,
    runtime: Runtime,
) -> Result<Vec<Drawn>> {
    let (config, files) = (checkpoint.config.clone(), checkpoint.config.base.fetch()?);
    let tokenizer = files.tokenizer()?;
    let mut engine = Engine::load(vec![(checkpoint, files)], None, runtime)?;
    let mut jobs = Vec::new();
    for (place, text) in sources.iter().enumerate() {
        let source = tokenizer.encode(text)?;
        if source.len() <= config.max_tokens {
            let mut job = Job::new(0, &config, source.into(), settings, seed, 0);
            job.guide = Guide::neutral(text, &tokenizer)?.into();
            if let Some(controller) = controller {
                job.steering =
                    Some(Steering { controller, keywords: tokenizer.spans(text, &keywords::longest(text))?.into() });
            }
            jobs.push((place, Work::Sample(job)));
        }
    }
    jobs.sort_by_key(|(_, job)| job.cost().length);

    let (mut drawn, mut progress) =
        (vec![Drawn::default(); sources.len()], Progress::new("sampling", jobs.len() as u64));
    let text = |tokens: &[u32]| tokenizer.decode(tokens).map(|text| single_spaced(&text));
    for batch in cut_batches(jobs, 2 * runtime.batch_tokens(), |(_, job)| job.cost().length * settings.beams) {
        let (places, jobs): (Vec<usize>, Vec<Work>) = batch.into_iter().unzip();
        for (place, output) in places.into_iter().zip(engine.run(&jobs, &mut Batch::standalone())?) {
            let sample = output.sample()?;
            let trace =
                sample.trace.iter().map(|(sigma, tokens)| Ok((*sigma, text(tokens)?))).collect::<Result<_>>()?;
            drawn[place] = Drawn { text: text(&sample.tokens)?, trace, ..Drawn::default() };
            progress.advance(1);
        }
    }
    Ok(drawn)
}
