//! The checkpoint folder: `config.json`, `denoiser.safetensors` and, with an adapter, `adapter.safetensors`.

use std::{borrow::Cow, collections::BTreeMap, fs, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tch::Kind;

use super::{
    config::ModelConfig,
    controller_file::{self, ControllerFile},
};
use crate::nn::{
    hub::sha256,
    tensor_file::{self, Tensors},
};

const FORMAT: u64 = 1;
const CONFIG: &str = "config.json";
pub const DENOISER: &str = "denoiser.safetensors";
pub const ADAPTER: &str = "adapter.safetensors";
/// Tensors with more elements than this are stored in a narrow type.
pub(super) const LARGE_TENSOR: usize = 20_000;

/// `config.json`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    format: u64,
    model: ModelConfig,
    /// The SHA-256 of each weights file.
    files: BTreeMap<String, String>,
}

/// Gives the bytes of a folder's file.
pub(super) type FileReader<'a> = &'a dyn Fn(&str) -> Result<Cow<'static, [u8]>>;

pub struct Checkpoint {
    pub config: ModelConfig,
    /// Changes whenever the config, a weight or the folder's own controller does.
    pub revision: String,
    /// What errors call this checkpoint.
    pub origin: String,
    pub denoiser: Tensors,
    /// The SHA-256 of the denoiser's file, by which a controller names it.
    pub denoiser_hash: String,
    /// Empty without an adapter.
    pub adapter: Tensors,
    /// The first is the default.
    pub controllers: Vec<ControllerFile>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let has_controller = folder.join(controller_file::MANIFEST).exists();
        Self::read(format!("checkpoint {}", folder.display()), has_controller, &|name| {
            Ok(fs::read(folder.join(name))?.into())
        })
    }

    /// The checkpoint that is compiled into the binary.
    pub fn bundled() -> Result<Self> {
        static FILES: [(&str, &[u8]); 5] = [
            (CONFIG, include_bytes!("../../models/default/config.json")),
            (DENOISER, include_bytes!("../../models/default/denoiser.safetensors")),
            (ADAPTER, include_bytes!("../../models/default/adapter.safetensors")),
            (controller_file::MANIFEST, include_bytes!("../../models/default/controller.json")),
            (controller_file::WEIGHTS, include_bytes!("../../models/default/controller.safetensors")),
        ];
        let file = |name: &str| FILES.iter().find(|file| file.0 == name).map(|file| file.1.into());
        Self::read("the default checkpoint".into(), true, &|name| file(name).context("it is not bundled"))
    }

    fn read(origin: String, has_controller: bool, file: FileReader) -> Result<Self> {
        let file = |name: &str| file(name).with_context(|| format!("cannot read {name}"));
        let read = || -> Result<Self> {
            let json = file(CONFIG)?;
            let Manifest { model: config, files, .. } = parse_versioned(&json, FORMAT, "checkpoint").context(CONFIG)?;
            config.validate().context(CONFIG)?;
            let hash = |name: &str| files.get(name).with_context(|| format!("{CONFIG} lists no hash for {name}"));
            let weights = |name: &str| read_weights(&file, name, hash(name)?, CONFIG);
            let controller = has_controller.then(|| ControllerFile::read(&file)).transpose()?;
            let controller_revision = controller.as_ref().map_or("", |controller| &controller.revision);
            let mut checkpoint = Self {
                revision: sha256(json.chain(controller_revision.as_bytes()))?[..12].into(),
                origin: origin.clone(),
                denoiser: weights(DENOISER)?,
                denoiser_hash: hash(DENOISER)?.clone(),
                adapter: if config.decoder.adapter_rank.is_some() { weights(ADAPTER)? } else { Tensors::new() },
                controllers: Vec::new(),
                config,
            };
            controller.into_iter().try_for_each(|controller| checkpoint.attach(controller))?;
            Ok(checkpoint)
        };
        read().with_context(|| format!("cannot load {origin}"))
    }

    pub fn attach(&mut self, controller: ControllerFile) -> Result<()> {
        let name = &controller.config.name;
        ensure!(
            controller.denoiser == self.denoiser_hash,
            "the controller {name} was trained on other denoiser weights; train it again with --from this checkpoint"
        );
        ensure!(
            self.controllers.iter().all(|other| other.config.name != *name),
            "two controllers are named {name}; tell them apart with --controller NAME=DIR"
        );
        self.controllers.push(controller);
        Ok(())
    }

    /// Writes a checkpoint into `folder`, with its large matrices in half precision.
    pub fn write(folder: &Path, config: &ModelConfig, denoiser: &Tensors, adapter: &Tensors) -> Result<()> {
        let mut files = BTreeMap::new();
        for (name, tensors) in [(DENOISER, denoiser), (ADAPTER, adapter)].into_iter().filter(|(_, t)| !t.is_empty()) {
            let stored = tensors.iter().map(|(name, tensor)| {
                let halve = tensor.is_floating_point() && tensor.numel() > LARGE_TENSOR;
                (name.clone(), if halve { tensor.to_kind(Kind::Half) } else { tensor.shallow_clone() })
            });
            tensor_file::write(&folder.join(name), &stored.collect())?;
            files.insert(name.to_owned(), sha256(fs::File::open(folder.join(name))?)?);
        }
        write_json(&folder.join(CONFIG), &Manifest { format: FORMAT, model: config.clone(), files })
    }
}

/// The tensors of the file `name`, which must have the `hash` that `manifest` gives it.
pub(super) fn read_weights(file: FileReader, name: &str, hash: &str, manifest: &str) -> Result<Tensors> {
    let bytes = file(name)?;
    ensure!(
        sha256(&*bytes)? == hash,
        "{name} is damaged or belongs to another checkpoint: its SHA-256 is not the one in {manifest}"
    );
    tensor_file::from_bytes(&bytes).with_context(|| format!("{name} is damaged"))
}

/// Reads the manifest of a `kind` of folder, whose `format` field must be the given one.
pub(super) fn parse_versioned<T: DeserializeOwned>(json: &[u8], format: u64, kind: &str) -> Result<T> {
    let value: serde_json::Value = serde_json::from_slice(json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json))?;
    match value.get("format").and_then(serde_json::Value::as_u64) {
        Some(found) if found == format => serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{error}")),
        Some(other) => bail!("it has format {other}, and this release reads format {format}; upgrade paraphrased"),
        None => bail!("it has no format version, so this is not a paraphrased {kind}"),
    }
}

pub(super) fn write_json(path: &Path, manifest: &impl Serialize) -> Result<()> {
    fs::write(path, serde_json::to_string_pretty(manifest)? + "\n")?;
    Ok(fs::File::open(path)?.sync_all()?)
}
