//! A controller's two files. They stand in a folder of their own, or in a checkpoint's, whose default they then are.
//!
//! The weights are stored as their difference from the denoiser's, with large matrices in 8 bits.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use super::{
    checkpoint::{Checkpoint, FileReader, LARGE_TENSOR, parse_versioned, read_weights, write_json},
    controller::JOINTS,
};
use crate::nn::{
    hub::sha256,
    params::share,
    tensor_file::{self, Tensors},
};

const FORMAT: u64 = 1;
pub const MAX_STRENGTH: f64 = 10.0;
pub const MANIFEST: &str = "controller.json";
pub const WEIGHTS: &str = "controller.safetensors";
/// Ends the name of an 8-bit matrix's `[rows, 1]` step sizes.
const STEP: &str = ":step";

/// `controller.json`. A field added within a format version needs a default.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    format: u64,
    controller: ControllerConfig,
    /// The SHA-256 of the `denoiser.safetensors` that it was trained on.
    denoiser: String,
    /// The SHA-256 of its own weights file.
    weights: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ControllerConfig {
    pub name: String,
    pub mask_token: u32,
    /// Scales both zero layers. Training uses 1.
    pub strength: f64,
}

pub struct ControllerFile {
    pub config: ControllerConfig,
    /// Changes whenever the config or a weight does.
    pub revision: String,
    /// The SHA-256 of the denoiser that it belongs to.
    pub denoiser: String,
    changes: Tensors,
}

impl Clone for ControllerFile {
    fn clone(&self) -> Self {
        let Self { config, revision, denoiser, changes } = self;
        Self { config: config.clone(), revision: revision.clone(), denoiser: denoiser.clone(), changes: share(changes) }
    }
}

impl ControllerFile {
    pub fn open(folder: &Path) -> Result<Self> {
        let file = |name: &str| Ok(fs::read(folder.join(name)).with_context(|| format!("cannot read {name}"))?.into());
        Self::read(&file).with_context(|| format!("cannot load the controller in {}", folder.display()))
    }

    pub(super) fn read(file: FileReader) -> Result<Self> {
        let json = file(MANIFEST)?;
        let Manifest { controller: config, denoiser, weights, .. } =
            parse_versioned(&json, FORMAT, "controller").context(MANIFEST)?;
        ensure!(!config.name.trim().is_empty(), "{MANIFEST}: name must not be blank");
        ensure!(
            (0.0..=MAX_STRENGTH).contains(&config.strength),
            "{MANIFEST}: strength must be from 0 to {MAX_STRENGTH}"
        );
        let changes = read_weights(file, WEIGHTS, &weights, MANIFEST)?;
        Ok(Self { config, revision: sha256(&*json)?[..12].into(), denoiser, changes })
    }

    /// The denoiser's tensors with the controller's changes, and its joints.
    pub fn apply(&self, denoiser: &Tensors) -> Result<Tensors> {
        let mut tensors = share(denoiser);
        for (name, change) in self.changes.iter().filter(|(name, _)| !name.ends_with(STEP)) {
            let mut value = change.to_kind(Kind::Float);
            if let Some(step) = self.changes.get(&format!("{name}{STEP}")) {
                value = value.f_mul(step)?;
            }
            match denoiser.get(name) {
                Some(base) if base.size() == value.size() => value = value.f_add(base)?,
                None if name.starts_with(JOINTS) => {}
                _ => bail!("tensor {name} has no place in the denoiser"),
            }
            tensors.insert(name.clone(), value);
        }
        Ok(tensors)
    }

    /// Writes the `trained` parameters of a controller of `base` into `folder`.
    pub fn write(folder: &Path, config: &ControllerConfig, base: &Checkpoint, trained: &Tensors) -> Result<()> {
        let mut changes = Tensors::new();
        for (name, value) in trained {
            let value = value.detach().to_device(tch::Device::Cpu);
            let change = base.denoiser.get(name).map_or(value.shallow_clone(), |base| &value - base);
            if change.dim() == 2 && change.numel() > LARGE_TENSOR {
                let (levels, step) = quantize(&change);
                changes.extend([(name.clone(), levels), (format!("{name}{STEP}"), step)]);
            } else {
                changes.insert(name.clone(), change);
            }
        }
        tensor_file::write(&folder.join(WEIGHTS), &changes)?;
        let weights = sha256(fs::File::open(folder.join(WEIGHTS))?)?;
        let manifest =
            Manifest { format: FORMAT, controller: config.clone(), denoiser: base.denoiser_hash.clone(), weights };
        write_json(&folder.join(MANIFEST), &manifest)
    }
}

/// `[rows, columns]` to 8-bit levels of that shape, and each row's step, `[rows, 1]`.
fn quantize(matrix: &Tensor) -> (Tensor, Tensor) {
    let step = (matrix.abs().amax([1], true) / 127.0).clamp_min(1e-12);
    ((matrix / &step).round().to_kind(Kind::Int8), step)
}
