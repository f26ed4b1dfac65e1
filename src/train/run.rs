//! The order of a run: prepare the pairs, then train a checkpoint or a controller.

use std::{
    fs::{self, File},
    rc::Rc,
};

use anyhow::{Context, Result, anyhow, ensure};
use tch::Kind;

use super::{
    Options, Outcome, key, losses,
    prepare::{Data, OutOfTime, prepare},
    shortlist,
    stages::{Run, Stage},
    state::{STATE_FILE, State},
    statistics,
};
use crate::{
    diffusion::{
        checkpoint::Checkpoint,
        controller::Controller,
        controller_file::{ControllerConfig, ControllerFile},
        network::Network,
        reader::Reader,
    },
    engine::{Model, shortlist::Head},
    nn::{
        bart::{Bart, Encoder},
        hub::ModelId,
        params::{Store, share},
        tensor_file::Tensors,
        tokenizer::Tokenizer,
    },
};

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
    tch::manual_seed(recipe.seed as i64);
    let prepared = Prepared { options, bart, encoder, tokenizer, data, kind };
    match &options.controller {
        None => prepared.train_checkpoint(),
        Some(name) => prepared.train_controller(name),
    }
}

struct Prepared<'a> {
    options: &'a Options,
    bart: Bart,
    encoder: Rc<Encoder>,
    tokenizer: Tokenizer,
    data: Data,
    /// What linear layers compute in.
    kind: Kind,
}

impl Prepared<'_> {
    fn train_checkpoint(&self) -> Result<Outcome> {
        let Self { options, bart, tokenizer, data, .. } = self;
        let recipe = &options.recipe;
        let (state, fingerprint) = self.resume(&serde_json::to_string(&(recipe, data.digest))?, || {
            let inherited = options.from.as_ref().map(|from| (share(&from.denoiser), share(&from.adapter)));
            let (mut denoiser, mut adapter) = inherited.unwrap_or_default();
            statistics::fit(&recipe.model, data, bart.config.vocab_size, &mut denoiser)?;
            shortlist::fit(&recipe.model.decoder, data, tokenizer, bart.config.vocab_size as usize, &mut adapter)?;
            Ok(State { denoiser, adapter, ..State::default() })
        })?;
        let (denoiser, adapter) = (self.trainable(state.denoiser), self.trainable(state.adapter));
        let reader = Reader::new(&recipe.model, bart, &adapter.root())?;
        let model = &Model {
            config: recipe.model.clone(),
            encoder: self.encoder.clone(),
            network: Network::new(&recipe.model, &denoiser.root(), bart.config.d_model)?,
            head: Head::new(reader.decoder.head(), recipe.model.decoder.shortlist, Some(&adapter.root()), self.kind)?,
            reader,
            controllers: Vec::new(),
        };

        let mut stages = vec![Stage {
            name: "denoiser",
            recipe: &recipe.denoiser.optimizer,
            parameters: &denoiser,
            loss: Box::new(|batch, rng| losses::denoiser(&recipe.denoiser, model, batch, rng)),
        }];
        stages.extend(recipe.adapter.as_ref().map(|recipe| Stage {
            name: "adapter",
            recipe: &recipe.optimizer,
            parameters: &adapter,
            loss: Box::new(|batch, rng| losses::adapter(recipe, model, tokenizer, batch, rng)),
        }));
        let run = Run {
            options,
            data,
            model,
            tokenizer,
            snapshot: &|| {
                Ok(State { denoiser: denoiser.snapshot()?, adapter: adapter.snapshot()?, ..State::default() })
            },
            write: &|state, folder| Checkpoint::write(folder, &recipe.model, &state.denoiser, &state.adapter),
            fingerprint,
            position: state.position,
        };
        run.finish(&stages, state.moments)
    }

    /// The checkpoint stays frozen. The state's `denoiser` holds the controller's parameters.
    fn train_controller(&self, name: &str) -> Result<Outcome> {
        let Self { options, bart, tokenizer, data, .. } = self;
        let base = options.from.as_ref().context("a controller needs --from")?;
        let recipe = options.recipe.controller.as_ref().context("the recipe has no [controller] table")?;
        let inputs = serde_json::to_string(&(&options.recipe, recipe, &base.denoiser_hash, data.digest))?;
        let (state, fingerprint) = self.resume(&inputs, || Ok(State::default()))?;

        let config =
            ControllerConfig { name: name.into(), mask_token: tokenizer.mask_token()?, strength: recipe.strength };
        let store = self.trainable(share(&base.denoiser).into_iter().chain(state.denoiser).collect());
        let controller = Controller::new(&base.config, &store.root(), bart.config.d_model, config.mask_token, 1.0)?;
        let model = &Model { controllers: vec![controller], ..Model::load(base, bart, self.encoder.clone())? };
        let stage = Stage {
            name: "controller",
            recipe: &recipe.optimizer,
            parameters: &store,
            loss: Box::new(|batch, rng| losses::controller(recipe, model, tokenizer, batch, rng)),
        };
        let run = Run {
            options,
            data,
            model,
            tokenizer,
            snapshot: &|| Ok(State { denoiser: store.parameters(), ..State::default() }),
            write: &|state, folder| ControllerFile::write(folder, &config, base, &state.denoiser),
            fingerprint,
            position: state.position,
        };
        run.finish(&[stage], state.moments)
    }

    /// The saved state of the run that `inputs` describe, or else a `fresh` one; and that run's fingerprint.
    fn resume(&self, inputs: &str, fresh: impl FnOnce() -> Result<State>) -> Result<(State, u64)> {
        let fingerprint = u128::from_le_bytes(key(inputs)) as u64;
        let saved = State::load(&self.options.work, fingerprint)?.inspect(|State { position, .. }| {
            tracing::info!("resuming at step {} of stage {}", position.step, position.stage + 1)
        });
        Ok((saved.map_or_else(fresh, Ok)?, fingerprint))
    }

    fn trainable(&self, tensors: Tensors) -> Store {
        Store::from_tensors(tensors, self.options.runtime.device).trainable().with_matmul_kind(self.kind)
    }
}

/// Checks what can be checked before any long work. The returned lock keeps a second run out.
fn claim_folders(options: &Options) -> Result<File> {
    let Options { out, work, cache, recipe, .. } = options;
    ensure!(
        options.controller.is_none() || recipe.controller.is_some(),
        "--controller needs a recipe with a [controller] table"
    );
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
