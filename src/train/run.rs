//! The order of a run, and its training loop.

use std::{
    fs::{self, File},
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tch::Kind;

use super::{
    Options, Outcome,
    batches::{Batches, by_length, mix},
    dataset::Example,
    key,
    losses::{self, Loaded, Loss},
    optimizer::AdamW,
    prepare::{Data, OutOfTime, prepare},
    recipe::OptimizerRecipe,
    state::{Position, STATE_FILE, State},
    statistics,
};
use crate::{
    batching::Batch,
    diffusion::{config::PlanLength, network::Network, reader::Reader},
    engine::{Job, Model, Settings},
    nn::{
        bart::Bart,
        hub::ModelId,
        params::{Store, share},
        tensor_file::Tensors,
        tokenizer::Tokenizer,
    },
};

const LOG_EVERY: Duration = Duration::from_secs(30);
const VALIDATION_EXAMPLES: u64 = 200;
const SAMPLES_SHOWN: u64 = 4;

pub fn train(options: &Options) -> Result<Outcome> {
    let (recipe, device) = (&options.recipe, options.runtime.device);
    let _lock = claim_folders(options)?;
    let pairs = options.corpus.check()?;
    options.validation.iter().try_for_each(|corpus| corpus.check().map(drop))?;
    options.runtime.enter();
    let files = options.base_model.as_deref().map_or(recipe.model.base.clone(), ModelId::new).fetch()?;
    let kind = if recipe.bf16 { Kind::BFloat16 } else { Kind::Float };
    let (bart, tokenizer) = (Bart::load(&files, device, kind)?, files.tokenizer()?);
    let encoder = Rc::new(bart.encoder()?);
    let data = match prepare(options, pairs, &tokenizer, &encoder, bart.config.d_model) {
        Err(error) if error.is::<OutOfTime>() => return Ok(Outcome::Paused),
        data => data?,
    };

    let fingerprint = u128::from_le_bytes(key(&serde_json::to_string(&(recipe, data.digest))?)) as u64;
    let state = match State::load(&options.work, fingerprint)? {
        Some(state) => {
            tracing::info!("resuming at step {} of stage {}", state.position.step, state.position.stage + 1);
            state
        }
        None => {
            let inherited = options.from.as_ref().map(|from| (share(&from.denoiser), share(&from.adapter)));
            let (mut denoiser, adapter) = inherited.unwrap_or_default();
            statistics::fit(&recipe.model, &data, bart.config.vocab_size, &mut denoiser)?;
            State { denoiser, adapter, ..State::default() }
        }
    };

    tch::manual_seed(recipe.seed as i64);
    let store = |tensors| Store::from_tensors(tensors, device).trainable().with_matmul_kind(kind);
    let (denoiser, adapter) = (store(state.denoiser), store(state.adapter));
    let network = Network::new(&recipe.model, &denoiser.root(), bart.config.d_model)?;
    let model = Model {
        config: recipe.model.clone(),
        encoder,
        network,
        reader: Reader::new(&recipe.model, &bart, &adapter.root())?,
    };

    let mut stages = vec![Stage {
        name: "denoiser",
        recipe: &recipe.denoiser.optimizer,
        parameters: &denoiser,
        loss: Box::new(|batch, rng| losses::denoiser(&recipe.denoiser, &model, batch, rng)),
    }];
    stages.extend(recipe.adapter.as_ref().map(|recipe| Stage {
        name: "adapter",
        recipe: &recipe.optimizer,
        parameters: &adapter,
        loss: Box::new(|batch, rng| losses::adapter(recipe, &model, batch, rng)),
    }));

    let mut run = Run {
        options,
        data: &data,
        model: &model,
        tokenizer,
        stores: [&denoiser, &adapter],
        fingerprint,
        position: state.position,
    };
    let mut moments = state.moments;
    while let Some(stage) = stages.get(run.position.stage) {
        if run.train(stage, std::mem::take(&mut moments))? == Outcome::Paused {
            return Ok(Outcome::Paused);
        }
        run.position = Position { stage: run.position.stage + 1, ..Position::default() };
    }
    run.save(Tensors::new())?;
    Ok(Outcome::Finished)
}

/// Checks what can be checked before any long work. The returned lock keeps a second run out.
fn claim_folders(options: &Options) -> Result<File> {
    let Options { out, work, cache, recipe, .. } = options;
    if let Some(from) = &options.from {
        let (old, new) = (&from.config, &recipe.model);
        ensure!(
            (&old.base, old.denoiser, old.decoder.adapter_rank) == (&new.base, new.denoiser, new.decoder.adapter_rank),
            "{} has another base, denoiser or adapter rank than the recipe, so training cannot start from it",
            from.origin
        );
    }
    let is_free = fs::read_dir(out).map_or(!out.exists(), |mut entries| entries.next().is_none());
    ensure!(
        is_free || work.join(STATE_FILE).exists(),
        "{} already exists and is not this run's; choose another --out",
        out.display()
    );
    for folder in [work, cache] {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let lock = File::create(work.join("lock"))?;
    lock.try_lock().map_err(|_| anyhow!("another run is using {}", work.display()))?;
    Ok(lock)
}

type LossFn<'a> = Box<dyn Fn(&Loaded, &mut ChaCha8Rng) -> Result<Loss> + 'a>;

struct Stage<'a> {
    name: &'static str,
    recipe: &'a OptimizerRecipe,
    parameters: &'a Store,
    loss: LossFn<'a>,
}

struct Run<'a> {
    options: &'a Options,
    data: &'a Data,
    model: &'a Model,
    tokenizer: Tokenizer,
    /// The denoiser's and the adapter's.
    stores: [&'a Store; 2],
    fingerprint: u64,
    position: Position,
}

impl Run<'_> {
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
            Ok(Job::new(0, config, encodings.tokens(example.source)?.into(), Settings::defaults(config), 0, 0))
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
        let Options { work, out, recipe, .. } = self.options;
        let state = State {
            position: self.position,
            denoiser: self.stores[0].snapshot()?,
            adapter: self.stores[1].snapshot()?,
            moments,
        };
        state.save(work, self.fingerprint).with_context(|| format!("cannot save the run in {}", work.display()))?;
        state.export(&recipe.model, out).with_context(|| format!("cannot write the checkpoint {}", out.display()))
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
