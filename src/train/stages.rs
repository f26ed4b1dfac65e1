//! The training loop: takes each stage in turn, and logs, validates and saves on the way.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{
    Options, Outcome,
    batches::{Batches, by_length, mix},
    dataset::Example,
    losses::{Loaded, Loss},
    optimizer::AdamW,
    prepare::Data,
    recipe::OptimizerRecipe,
    state::{self, Position, State},
};
use crate::{
    batching::Batch,
    diffusion::config::PlanLength,
    engine::{Job, Model, Settings, Steering, guide::Guide},
    nn::{params::Store, tensor_file::Tensors, tokenizer::Tokenizer},
    text::keywords,
};

const LOG_EVERY: Duration = Duration::from_secs(30);
const VALIDATION_EXAMPLES: u64 = 200;
const SAMPLES_SHOWN: u64 = 4;

type LossFn<'a> = Box<dyn Fn(&Loaded, &mut ChaCha8Rng) -> Result<Loss> + 'a>;

pub struct Stage<'a> {
    pub name: &'static str,
    pub recipe: &'a OptimizerRecipe,
    pub parameters: &'a Store,
    pub loss: LossFn<'a>,
}

pub struct Run<'a> {
    pub options: &'a Options,
    pub data: &'a Data,
    pub model: &'a Model,
    pub tokenizer: &'a Tokenizer,
    /// A state with the present weights.
    pub snapshot: &'a dyn Fn() -> Result<State>,
    /// Writes what the run makes into a folder.
    pub write: &'a dyn Fn(&State, &Path) -> Result<()>,
    pub fingerprint: u64,
    pub position: Position,
}

impl Run<'_> {
    /// Goes on from `self.position`, whose stage's optimizer has `moments`.
    pub fn finish(mut self, stages: &[Stage], mut moments: Tensors) -> Result<Outcome> {
        while let Some(stage) = stages.get(self.position.stage) {
            if self.train(stage, std::mem::take(&mut moments))? == Outcome::Paused {
                return Ok(Outcome::Paused);
            }
            self.position = Position { stage: self.position.stage + 1, ..Position::default() };
        }
        self.save(Tensors::new())?;
        Ok(Outcome::Finished)
    }

    fn train(&mut self, stage: &Stage, moments: Tensors) -> Result<Outcome> {
        let recipe = stage.recipe;
        let seed = mix(self.options.recipe.seed) ^ self.position.stage as u64;
        let mut batches =
            Batches::new(&self.data.train, seed, recipe.batch_tokens, self.padded(), self.position.place)?;
        let mut optimizer = AdamW::new(stage.parameters.parameters(), moments, recipe.weight_decay);
        let (mut logged, mut saved, mut recent) = (Instant::now(), Instant::now(), Averages::default());
        loop {
            let (started, Position { step, seconds, .. }) = (Instant::now(), self.position);
            let progress = recipe.progress(step, seconds);
            if progress >= 1.0 {
                return self.validate(stage).map(|()| Outcome::Finished);
            }
            let mut rng = seed_step(mix(seed) ^ step);
            for _ in 0..recipe.accumulate {
                let examples = batches.draw()?;
                let loss = self.loss(stage, &examples, &mut rng)?;
                recent.add(&loss, examples.len())?;
                (loss.total / recipe.accumulate as f64).backward();
                self.position.examples += examples.len() as u64;
            }
            optimizer.step(step + 1, recipe.rate(step, progress));
            let seconds = seconds + started.elapsed().as_secs_f64();
            self.position = Position { step: step + 1, seconds, place: batches.place, ..self.position };

            if step == 0 || logged.elapsed() >= LOG_EVERY {
                let examples = self.position.examples;
                let (epochs, speed) = (examples as f64 / self.data.train.len() as f64, examples as f64 / seconds);
                let losses = std::mem::take(&mut recent);
                tracing::info!(
                    "{} {:.0}%: step {}, epoch {epochs:.2}, {speed:.0} examples/s, {losses}",
                    stage.name,
                    100.0 * progress,
                    step + 1
                );
                logged = Instant::now();
            }
            if self.options.is_out_of_time() {
                return self.save(optimizer.moments()).map(|()| Outcome::Paused);
            }
            if saved.elapsed() >= self.options.save_every {
                self.save(optimizer.moments())?;
                self.validate(stage)?;
                saved = Instant::now();
            }
        }
    }

    fn padded(&self) -> Option<usize> {
        (self.model.config.plan_length == PlanLength::Padded).then_some(self.model.config.max_tokens)
    }

    fn loss(&self, stage: &Stage, examples: &[Example], rng: &mut ChaCha8Rng) -> Result<Loss> {
        (stage.loss)(&Loaded::new(examples, &self.data.encodings, self.model)?, rng)
    }

    /// Logs the loss on held-out pairs, under the same noise each time, and a few samples.
    fn validate(&self, stage: &Stage) -> Result<()> {
        let _no_gradients = tch::no_grad_guard();
        let Data { train, validation, encodings, .. } = self.data;
        let (set, name) =
            if validation.len() > 0 { (validation, "validation") } else { (train, "training pairs (none held out)") };
        let (mut rng, mut averages) = (seed_step(0), Averages::default());
        for examples in by_length(set.spread(VALIDATION_EXAMPLES)?, stage.recipe.batch_tokens, self.padded()) {
            averages.add(&self.loss(stage, &examples, &mut rng)?, examples.len())?;
        }
        tracing::info!("{} step {}, on {name}: {averages}", stage.name, self.position.step);

        let config = &self.model.config;
        let job = |example: &Example| {
            let mut job =
                Job::new(0, config, encodings.tokens(example.source)?.into(), Settings::defaults(config), 0, 0);
            let text = self.tokenizer.decode(&job.source)?;
            job.guide = Guide::neutral(&text, self.tokenizer)?.into();
            if !self.model.controllers.is_empty() {
                let keywords = self.tokenizer.spans(&text, &keywords::longest(&text))?.into();
                job.steering = Some(Steering { controller: 0, keywords });
            }
            Ok(job)
        };
        let jobs = set.spread(SAMPLES_SHOWN)?.iter().map(job).collect::<Result<Vec<_>>>()?;
        for (job, sample) in
            jobs.iter().zip(self.model.run(&jobs.iter().collect::<Vec<_>>(), &mut Batch::standalone())?)
        {
            tracing::info!(
                "  {:?} → {:?}",
                self.tokenizer.decode(&job.source)?,
                self.tokenizer.decode(&sample.tokens)?
            );
        }
        Ok(())
    }

    fn save(&self, moments: Tensors) -> Result<()> {
        let Options { work, out, .. } = self.options;
        let state = State { position: self.position, moments, ..(self.snapshot)()? };
        state.save(work, self.fingerprint).with_context(|| format!("cannot save the run in {}", work.display()))?;
        state::replace_folder(out, |folder| (self.write)(&state, folder))
            .with_context(|| format!("cannot write {}", out.display()))
    }
}

/// Seeds libtorch and returns a generator, so that a step draws the same whether or not the run was interrupted.
fn seed_step(seed: u64) -> ChaCha8Rng {
    tch::manual_seed((mix(seed) >> 1) as i64);
    ChaCha8Rng::seed_from_u64(seed)
}

/// Running means of a loss's parts, over examples.
#[derive(Default)]
struct Averages {
    sums: Vec<(&'static str, f64)>,
    examples: usize,
}

impl Averages {
    fn add(&mut self, loss: &Loss, examples: usize) -> Result<()> {
        self.sums.resize(loss.parts.len(), ("", 0.0));
        for (sum, (name, value)) in self.sums.iter_mut().zip(&loss.parts) {
            let value = value.double_value(&[]);
            ensure!(
                value.is_finite(),
                "the {name} loss is no longer finite; the last save is intact, and a lower learning_rate may help"
            );
            *sum = (name, sum.1 + value * examples as f64);
        }
        self.examples += examples;
        Ok(())
    }
}

impl std::fmt::Display for Averages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts: Vec<String> =
            self.sums.iter().map(|(name, sum)| format!("{name} loss {:.3}", sum / self.examples as f64)).collect();
        f.write_str(&parts.join(", "))
    }
}
