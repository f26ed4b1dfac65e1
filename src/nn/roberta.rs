//! RoBERTa's encoder.

use anyhow::{Result, ensure};
use serde::Deserialize;
use tch::{Kind, Tensor};

use super::{
    layers::{EncoderLayer, LayerNorm, Linear},
    packed::{Packed, indices, pack_tokens},
    params::Params,
    sight::Sight,
};

#[derive(Deserialize)]
pub struct Config {
    hidden_act: String,
    pub hidden_size: i64,
    intermediate_size: i64,
    num_attention_heads: i64,
    pub num_hidden_layers: usize,
    max_position_embeddings: i64,
    type_vocab_size: i64,
    vocab_size: i64,
}

/// The rows of the position table that come before the first token's.
pub const UNUSED_POSITIONS: i64 = 2;

impl Config {
    pub fn max_tokens(&self) -> usize {
        (self.max_position_embeddings - UNUSED_POSITIONS) as usize
    }
}

pub struct Roberta {
    /// In half precision, since this table is half of a small model.
    tokens: Tensor,
    /// With the one token type added in.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<EncoderLayer>,
}

impl Roberta {
    /// Loads the first `depth` layers.
    pub fn new(config: &Config, root: &Params, depth: usize) -> Result<Self> {
        ensure!(config.hidden_act == "gelu", "only RoBERTa models with GELU are supported");
        let (width, hidden) = (config.hidden_size, config.intermediate_size);
        let layer = |index| {
            let params = root.at("roberta.encoder.layer").at(index);
            Ok(EncoderLayer {
                heads: config.num_attention_heads,
                qkv: Linear::fused(&params.at("attention.self"), &["query", "key", "value"], width)?,
                attention_out: Linear::new(&params.at("attention.output.dense"), width, width)?,
                attention_norm: LayerNorm::new(&params.at("attention.output.LayerNorm"), width)?,
                expand: Linear::new(&params.at("intermediate.dense"), width, hidden)?,
                contract: Linear::new(&params.at("output.dense"), hidden, width)?,
                final_norm: LayerNorm::new(&params.at("output.LayerNorm"), width)?,
            })
        };
        let embeddings = root.at("roberta.embeddings");
        let table = |name: &str, rows| embeddings.at(name).get("weight", &[rows, width]);
        Ok(Self {
            tokens: table("word_embeddings", config.vocab_size)?.to_kind(Kind::Half),
            positions: table("position_embeddings", config.max_position_embeddings)?.slice(
                0,
                UNUSED_POSITIONS,
                None,
                1,
            ) + table("token_type_embeddings", config.type_vocab_size)?.get(0),
            norm: LayerNorm::new(&embeddings.at("LayerNorm"), width)?,
            layers: (0..depth).map(layer).collect::<Result<_>>()?,
        })
    }

    /// Token sequences to their states, `[T, D]`.
    pub fn forward(&self, sequences: &[impl AsRef<[u32]>]) -> Packed {
        self.through(&self.layers, sequences)
    }

    /// `[B, D]`: the state of each sequence's first token, which is all that a classifier reads.
    pub fn first_states(&self, sequences: &[impl AsRef<[u32]>]) -> Tensor {
        let Packed { values, layout } = self.through(&self.layers[..self.layers.len().saturating_sub(1)], sequences);
        match self.layers.last() {
            Some(last) => last.forward_first(&values, &layout),
            None => values.index_select(0, &indices(layout.starts().iter().copied(), layout.device())),
        }
    }

    fn through(&self, layers: &[EncoderLayer], sequences: &[impl AsRef<[u32]>]) -> Packed {
        let (ids, layout) = pack_tokens(sequences, self.tokens.device());
        let embedded =
            self.norm.forward(&(self.tokens.index_select(0, &ids) + self.positions.index_select(0, &layout.position)));
        let sight = Sight::within(&layout);
        Packed { values: layers.iter().fold(embedded, |x, layer| layer.forward(&x, &sight)), layout }
    }
}
