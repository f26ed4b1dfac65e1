//! One raw sample of each source, from a checkpoint. It is given no references.

use anyhow::Result;

use crate::{
    batching::{Batch, Costed, Worker},
    diffusion::checkpoint::Checkpoint,
    engine::{Engine, Job, Settings},
    nn::{packed::cut_batches, runtime::Runtime},
    progress::Progress,
    text::single_spaced,
};

#[derive(Clone, Default)]
pub struct Drawn {
    /// Empty for a source that is too long for the model.
    pub text: String,
    /// Each step's noise level and text, if traced.
    pub trace: Vec<(f64, String)>,
}

/// Each source goes to the model whole, as in training, even if it holds several sentences.
pub fn draw(
    checkpoint: Checkpoint,
    sources: &[&str],
    settings: Settings,
    seed: u64,
    runtime: Runtime,
) -> Result<Vec<Drawn>> {
    let (config, files) = (checkpoint.config.clone(), checkpoint.config.base.fetch()?);
    let tokenizer = files.tokenizer()?;
    let mut engine = Engine::load(vec![(checkpoint, files)], runtime)?;
    let mut jobs = Vec::new();
    for (place, source) in sources.iter().enumerate() {
        let source = tokenizer.encode(source)?;
        if source.len() <= config.max_tokens {
            jobs.push((place, Job::new(0, &config, source.into(), settings, seed, 0)));
        }
    }
    jobs.sort_by_key(|(_, job)| job.cost().length);

    let (mut drawn, mut progress) =
        (vec![Drawn::default(); sources.len()], Progress::new("sampling", jobs.len() as u64));
    let text = |tokens: &[u32]| tokenizer.decode(tokens).map(|text| single_spaced(&text));
    for batch in cut_batches(jobs, 2 * runtime.batch_tokens(), |(_, job)| job.cost().length * settings.beams) {
        let (places, jobs): (Vec<usize>, Vec<Job>) = batch.into_iter().unzip();
        for (place, sample) in places.into_iter().zip(engine.run(jobs, &mut Batch::standalone())?) {
            let trace =
                sample.trace.iter().map(|(sigma, tokens)| Ok((*sigma, text(tokens)?))).collect::<Result<_>>()?;
            drawn[place] = Drawn { text: text(&sample.tokens)?, trace };
            progress.advance(1);
        }
    }
    Ok(drawn)
}
