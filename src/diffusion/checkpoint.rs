//! The checkpoint folder: `config.json`, `denoiser.safetensors` and, with an adapter, `adapter.safetensors`.

use std::{borrow::Cow, collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use tch::Kind;

use super::config::ModelConfig;
use crate::nn::{
    hub::sha256,
    tensor_file::{self, Tensors},
};

const FORMAT: u64 = 1;
const CONFIG: &str = "config.json";
pub const DENOISER: &str = "denoiser.safetensors";
pub const ADAPTER: &str = "adapter.safetensors";

/// `config.json`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    format: u64,
    model: ModelConfig,
    /// The SHA-256 of each weights file.
    files: BTreeMap<String, String>,
}

pub struct Checkpoint {
    pub config: ModelConfig,
    /// Changes whenever the config or a weight does.
    pub revision: String,
    /// What errors call this checkpoint.
    pub origin: String,
    pub denoiser: Tensors,
    /// Empty without an adapter.
    pub adapter: Tensors,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::read(format!("checkpoint {}", folder.display()), |name| Ok(fs::read(folder.join(name))?.into()))
    }

    /// The checkpoint that is compiled into the binary.
    pub fn bundled() -> Result<Self> {
        static FILES: [(&str, &[u8]); 3] = [
            (CONFIG, include_bytes!("../../models/default/config.json")),
            (DENOISER, include_bytes!("../../models/default/denoiser.safetensors")),
            (ADAPTER, include_bytes!("../../models/default/adapter.safetensors")),
        ];
        let file = |name: &str| FILES.iter().find(|file| file.0 == name).map(|file| file.1.into());
        Self::read("the default checkpoint".into(), |name| file(name).context("it is not bundled"))
    }

    fn read(origin: String, file: impl Fn(&str) -> Result<Cow<'static, [u8]>>) -> Result<Self> {
        let file = |name: &str| file(name).with_context(|| format!("cannot read {name}"));
        let read = || -> Result<Self> {
            let json = file(CONFIG)?;
            let Manifest { model: config, files, .. } = parse_manifest(&json).context(CONFIG)?;
            let weights = |name: &str| -> Result<Tensors> {
                let expected = files.get(name).with_context(|| format!("{CONFIG} lists no hash for {name}"))?;
                let bytes = file(name)?;
                ensure!(
                    sha256(&*bytes)? == *expected,
                    "{name} is damaged or belongs to another checkpoint: its SHA-256 is not the one in {CONFIG}"
                );
                tensor_file::from_bytes(&bytes).with_context(|| format!("{name} is damaged"))
            };
            Ok(Self {
                revision: sha256(&*json)?[..12].into(),
                origin: origin.clone(),
                denoiser: weights(DENOISER)?,
                adapter: if config.decoder.adapter_rank.is_some() { weights(ADAPTER)? } else { Tensors::new() },
                config,
            })
        };
        read().with_context(|| format!("cannot load {origin}"))
    }

    /// Writes a checkpoint into `folder`, with its large matrices in half precision.
    pub fn write(folder: &Path, config: &ModelConfig, denoiser: &Tensors, adapter: &Tensors) -> Result<()> {
        const LARGE: usize = 20_000;
        let mut files = BTreeMap::new();
        for (name, tensors) in [(DENOISER, denoiser), (ADAPTER, adapter)].into_iter().filter(|(_, t)| !t.is_empty()) {
            let stored = tensors.iter().map(|(name, tensor)| {
                let halve = tensor.is_floating_point() && tensor.numel() > LARGE;
                (name.clone(), if halve { tensor.to_kind(Kind::Half) } else { tensor.shallow_clone() })
            });
            tensor_file::write(&folder.join(name), &stored.collect())?;
            files.insert(name.to_owned(), sha256(fs::File::open(folder.join(name))?)?);
        }
        let manifest = Manifest { format: FORMAT, model: config.clone(), files };
        fs::write(folder.join(CONFIG), serde_json::to_string_pretty(&manifest)? + "\n")?;
        Ok(fs::File::open(folder.join(CONFIG))?.sync_all()?)
    }
}

fn parse_manifest(json: &[u8]) -> Result<Manifest> {
    let value: serde_json::Value = serde_json::from_slice(json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json))?;
    match value.get("format").and_then(serde_json::Value::as_u64) {
        Some(FORMAT) => {}
        Some(other) => bail!("it has format {other}, and this release reads format {FORMAT}; upgrade paraphrased"),
        None => bail!("it has no format version, so this is not a paraphrased checkpoint"),
    }
    let manifest: Manifest = serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{error}"))?;
    manifest.model.validate()?;
    Ok(manifest)
}
