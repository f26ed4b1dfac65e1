//! The files that make up a pretrained model.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tch::Device;

use super::{Hub, ModelId, Report, is_plain_name};
use crate::nn::{
    params::Store,
    tensor_file::{self, TensorFile, Tensors},
    tokenizer::Tokenizer,
};

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// Where a pretrained model's files are on disk.
pub struct ModelFiles {
    config: PathBuf,
    tokenizer: PathBuf,
    weights: Vec<PathBuf>,
}

/// A model that writes text, and what its other files say of how.
pub struct GeneratorFiles {
    pub model: ModelFiles,
    /// `generation_config.json` and `tokenizer_config.json`; null where absent.
    pub generation: Value,
    pub tokenizer: Value,
    /// `chat_template.jinja`.
    pub chat_template: Option<String>,
}

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

impl ModelId {
    /// Locates the model's files, downloading those that the cache lacks.
    pub fn fetch(&self) -> Result<ModelFiles> {
        self.fetch_from(&Hub::from_env())
    }

    /// As [`Self::fetch`], with the files that say how the model generates.
    pub fn fetch_generator(&self, report: Report) -> Result<GeneratorFiles> {
        let hub = Hub { report: Some(report), ..Hub::from_env() };
        let model = self.fetch_from(&hub)?;
        let json = |name| hub.optional(self, name)?.map_or(Ok(Value::Null), |path| read_json(&path));
        Ok(GeneratorFiles {
            generation: json("generation_config.json")?,
            tokenizer: json("tokenizer_config.json")?,
            chat_template: hub.optional(self, "chat_template.jinja")?.map(fs::read_to_string).transpose()?,
            model,
        })
    }

    fn fetch_from(&self, hub: &Hub) -> Result<ModelFiles> {
        let (config, tokenizer) = (hub.file(self, CONFIG)?, hub.file(self, TOKENIZER)?);
        let is_whole = !config.with_file_name(SHARD_INDEX).is_file() && hub.optional(self, WEIGHTS)?.is_some();
        let index = if is_whole { None } else { hub.optional(self, SHARD_INDEX)? };
        let names: BTreeSet<String> = match index {
            Some(index) => read_json::<ShardIndex>(&index)?.weight_map.into_values().collect(),
            None => [WEIGHTS.into()].into(),
        };
        ensure!(
            names.iter().all(|name| is_plain_name(name)),
            "{SHARD_INDEX} of {} names a file in another folder",
            self.model
        );
        Ok(ModelFiles {
            config,
            tokenizer,
            weights: names.iter().map(|name| hub.file(self, name)).collect::<Result<_>>()?,
        })
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = || -> Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    parse().with_context(|| format!("cannot use {}", path.display()))
}

impl ModelFiles {
    /// In the cache, its name is the model's commit.
    pub fn folder(&self) -> &Path {
        self.config.parent().unwrap_or(&self.config)
    }

    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        read_json(&self.config)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::load(&self.tokenizer)
    }

    pub fn store(&self, device: Device) -> Result<Store> {
        Ok(Store::from_files(self.weights.iter().map(|path| TensorFile::open(path)).collect::<Result<_>>()?, device))
    }

    /// Copies the model into `folder`, with its weights in half precision.
    pub fn copy_halved(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        fs::copy(&self.config, folder.join(CONFIG))?;
        fs::copy(&self.tokenizer, folder.join(TOKENIZER))?;
        let mut tensors = Tensors::new();
        for path in &self.weights {
            tensors.extend(TensorFile::open(path)?.read_all()?);
        }
        for tensor in tensors.values_mut().filter(|tensor| tensor.is_floating_point()) {
            *tensor = tensor.to_kind(tch::Kind::Half);
        }
        tensor_file::write(&folder.join(WEIGHTS), &tensors)
    }
}
