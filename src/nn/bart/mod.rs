//! BART: an encoder, and a decoder that may carry a low-rank adapter.

mod adapter;
mod cache;
mod decoder;
mod encoder;
mod generator;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tch::{Device, Kind, Tensor};

pub use self::{
    adapter::Adapter,
    cache::{Cache, Feed, Memory},
    decoder::Decoder,
    encoder::Encoder,
    generator::BartGenerator,
};
use super::{
    hub::ModelFiles,
    layers::LayerNorm,
    params::{Params, Store},
};

/// The fields of `config.json` that shape the network.
#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    model_type: String,
    activation_function: String,
    scale_embedding: bool,
    pub d_model: i64,
    pub vocab_size: i64,
    pub max_position_embeddings: i64,
    encoder_layers: usize,
    encoder_attention_heads: i64,
    encoder_ffn_dim: i64,
    decoder_layers: usize,
    decoder_attention_heads: i64,
    decoder_ffn_dim: i64,
    pub bos_token_id: u32,
    pub eos_token_id: u32,
    pub decoder_start_token_id: u32,
}

/// A pretrained BART, from which encoders and decoders are built. They share its token embeddings.
pub struct Bart {
    pub config: Config,
    store: Store,
    /// `[vocabulary, D]`.
    tokens: Tensor,
}

impl Bart {
    pub fn load(files: &ModelFiles, device: Device, matmul_kind: Kind) -> Result<Self> {
        let config: Config = files.config()?;
        ensure!(
            config.model_type == "bart" && config.activation_function == "gelu" && !config.scale_embedding,
            "{} is not a BART model with GELU and unscaled embeddings",
            files.folder().display()
        );
        let store = files.store(device)?.with_matmul_kind(matmul_kind);
        let body = body(&store);
        let name = if body.contains("shared.weight") { "shared.weight" } else { "decoder.embed_tokens.weight" };
        let tokens = body.get(name, &[config.vocab_size, config.d_model])?;
        Ok(Self { config, store, tokens })
    }

    pub fn encoder(&self) -> Result<Encoder> {
        Encoder::new(&self.config, &body(&self.store).at("encoder"), &self.tokens)
    }

    pub fn decoder(&self, adapter: Option<&Adapter>) -> Result<Decoder> {
        Decoder::new(&self.config, &body(&self.store).at("decoder"), &self.tokens, adapter)
    }

    /// The whole file, for a task's head.
    pub fn params(&self) -> Params<'_> {
        self.store.root()
    }
}

/// A model saved with a head keeps the network under `model.`.
fn body(store: &Store) -> Params<'_> {
    let root = store.root();
    if root.contains("model.encoder.embed_positions.weight") { root.at("model") } else { root }
}

/// The input layer of the encoder and of the decoder.
struct Embeddings {
    tokens: Tensor,
    positions: Tensor,
    norm: LayerNorm,
}

impl Embeddings {
    fn new(config: &Config, params: &Params, tokens: &Tensor) -> Result<Self> {
        // The table's first two rows are unused.
        let table = params.get("embed_positions.weight", &[config.max_position_embeddings + 2, config.d_model])?;
        Ok(Self {
            tokens: tokens.shallow_clone(),
            positions: table.narrow(0, 2, config.max_position_embeddings),
            norm: LayerNorm::new(&params.at("layernorm_embedding"), config.d_model)?,
        })
    }

    /// Ids `[T]` at positions `[T]` to `[T, D]`.
    fn forward(&self, ids: &Tensor, positions: &Tensor) -> Tensor {
        self.norm.of_sum(&self.tokens.index_select(0, ids), &self.positions.index_select(0, positions))
    }
}
