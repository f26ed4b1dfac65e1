//! BART's encoder.

use anyhow::Result;
use tch::Tensor;

use super::{Config, Embeddings};
use crate::nn::{
    layers::{EncoderLayer, LayerNorm, Linear},
    packed::{Packed, pack_tokens},
    params::Params,
    sight::Sight,
};

pub struct Encoder {
    embeddings: Embeddings,
    layers: Vec<EncoderLayer>,
}

impl Encoder {
    pub(super) fn new(config: &Config, params: &Params, tokens: &Tensor) -> Result<Self> {
        let (width, hidden) = (config.d_model, config.encoder_ffn_dim);
        let layer = |index| {
            let params = params.at("layers").at(index);
            Ok(EncoderLayer {
                heads: config.encoder_attention_heads,
                qkv: Linear::fused(&params.at("self_attn"), &["q_proj", "k_proj", "v_proj"], width)?,
                attention_out: Linear::new(&params.at("self_attn.out_proj"), width, width)?,
                attention_norm: LayerNorm::new(&params.at("self_attn_layer_norm"), width)?,
                expand: Linear::new(&params.at("fc1"), width, hidden)?,
                contract: Linear::new(&params.at("fc2"), hidden, width)?,
                final_norm: LayerNorm::new(&params.at("final_layer_norm"), width)?,
            })
        };
        let layers = (0..config.encoder_layers).map(layer).collect::<Result<_>>()?;
        Ok(Self { embeddings: Embeddings::new(config, params, tokens)?, layers })
    }

    /// Token sequences to their states, `[T, D]`.
    pub fn forward(&self, sequences: &[impl AsRef<[u32]>]) -> Packed {
        let (ids, layout) = pack_tokens(sequences, self.embeddings.tokens.device());
        let embedded = self.embeddings.forward(&ids, &layout.position);
        let sight = Sight::within(&layout);
        let values = self.layers.iter().fold(embedded, |x, layer| layer.forward(&x, &sight));
        Packed { values, layout }
    }
}
