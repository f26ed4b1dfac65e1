//! GPT-2, for scoring how fluent a text is.

use anyhow::{Result, ensure};
use serde::Deserialize;
use tch::{Device, Kind, Reduction, Tensor};

use super::{
    hub::ModelId,
    layers::{LayerNorm, Linear},
    packed::{in_batches, pack_tokens},
    params::Params,
    sight::Sight,
    tokenizer::Tokenizer,
};

#[derive(Deserialize)]
struct Config {
    n_embd: i64,
    n_head: i64,
    n_layer: usize,
    n_positions: i64,
    vocab_size: i64,
    bos_token_id: u32,
}

struct Layer {
    ln_1: LayerNorm,
    qkv: Linear,
    attention_out: Linear,
    ln_2: LayerNorm,
    expand: Linear,
    contract: Linear,
}

pub struct Gpt2 {
    config: Config,
    tokenizer: Tokenizer,
    tokens: Tensor,
    positions: Tensor,
    layers: Vec<Layer>,
    ln_f: LayerNorm,
}

/// A text's loss in nats, summed over its tokens.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub total: f64,
    pub tokens: usize,
}

impl Loss {
    pub fn mean(self) -> f64 {
        self.total / self.tokens as f64
    }
}

impl Gpt2 {
    pub fn load(id: &ModelId, device: Device) -> Result<Self> {
        let files = id.fetch()?;
        let config: Config = files.config()?;
        let (store, width) = (files.store(device)?, config.n_embd);
        let root = store.root();
        // The file holds each weight transposed.
        let linear = |params: Params, inputs, outputs| -> Result<Linear> {
            Ok(Linear::from_parts(
                params.get("weight", &[inputs, outputs])?.tr(),
                params.get("bias", &[outputs])?,
                Kind::Float,
            ))
        };
        let layer = |index| {
            let params = root.at("h").at(index);
            Ok(Layer {
                ln_1: LayerNorm::new(&params.at("ln_1"), width)?,
                qkv: linear(params.at("attn.c_attn"), width, 3 * width)?,
                attention_out: linear(params.at("attn.c_proj"), width, width)?,
                ln_2: LayerNorm::new(&params.at("ln_2"), width)?,
                expand: linear(params.at("mlp.c_fc"), width, 4 * width)?,
                contract: linear(params.at("mlp.c_proj"), 4 * width, width)?,
            })
        };
        Ok(Self {
            tokenizer: files.tokenizer()?,
            tokens: root.get("wte.weight", &[config.vocab_size, width])?,
            positions: root.get("wpe.weight", &[config.n_positions, width])?,
            layers: (0..config.n_layer).map(layer).collect::<Result<_>>()?,
            ln_f: LayerNorm::new(&root.at("ln_f"), width)?,
            config,
        })
    }

    /// Each text's loss after the start token. No text may be empty.
    pub fn losses(&self, texts: &[&str]) -> Result<Vec<Loss>> {
        let sequences = texts.iter().map(|text| self.tokenizer.pieces(text)).collect::<Result<Vec<_>>>()?;
        let limit = self.config.n_positions as usize;
        ensure!(
            sequences.iter().all(|ids| (1..=limit).contains(&ids.len())),
            "GPT-2 scores texts of 1 to {limit} tokens"
        );
        in_batches(&sequences, |batch| self.forward(batch))
    }

    fn forward(&self, sequences: &[&[u32]]) -> Result<Vec<Loss>> {
        let shifted = |ids: &&[u32]| [&[self.config.bos_token_id], &ids[..ids.len() - 1]].concat();
        let (inputs, _) = pack_tokens(&sequences.iter().map(shifted).collect::<Vec<_>>(), self.tokens.device());
        let (targets, layout) = pack_tokens(sequences, self.tokens.device());
        let mut x = self.tokens.index_select(0, &inputs) + self.positions.index_select(0, &layout.position);
        let sight = Sight::within(&layout).causal();
        for layer in &self.layers {
            let qkv = layer.qkv.forward(&layer.ln_1.forward(&x));
            x += layer.attention_out.forward(&sight.attend_fused(&qkv, self.config.n_head, None));
            x += layer.contract.forward(&layer.expand.forward(&layer.ln_2.forward(&x)).gelu("tanh"));
        }
        let logits = self.ln_f.forward(&x).matmul(&self.tokens.tr());
        let losses: Vec<f64> =
            logits.cross_entropy_loss::<Tensor>(&targets, None, Reduction::None, -1, 0.0).try_into()?;
        Ok((0..sequences.len())
            .map(|row| Loss { total: losses[layout.span(row)].iter().sum(), tokens: sequences[row].len() })
            .collect())
    }
}
