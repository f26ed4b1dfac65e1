//! A whole BART that has been fine-tuned to write, such as a paraphraser.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{Bart, Decoder, Encoder};
use crate::nn::{
    history::{Generator, History, Pass, Shape},
    layers::Linear,
};

pub struct BartGenerator {
    encoder: Encoder,
    decoder: Decoder,
    head: Linear,
}

impl BartGenerator {
    pub fn new(bart: &Bart) -> Result<Self> {
        let (params, size) = (bart.params(), bart.config.vocab_size);
        let bias = match params.contains("final_logits_bias") {
            true => params.get("final_logits_bias", &[1, size])?.get(0),
            false => Tensor::zeros([size], (Kind::Float, params.device())),
        };
        let head = Linear::from_parts(bart.tokens.shallow_clone(), bias, params.matmul_kind());
        Ok(Self { encoder: bart.encoder()?, decoder: bart.decoder(None)?, head })
    }
}

impl Generator for BartGenerator {
    fn shape(&self) -> Shape {
        let (config, device) = (&self.decoder.config, self.decoder.head().device());
        let heads = config.decoder_attention_heads;
        Shape { layers: config.decoder_layers, heads, head_width: config.d_model / heads, device }
    }

    fn read(&self, tokens: &[u32]) -> History {
        self.decoder.read(&self.encoder.forward(&[tokens]).values)
    }

    fn forward(&self, pass: Pass) -> Tensor {
        self.head.forward(&self.decoder.extend(&pass).index_select(0, &pass.scored))
    }
}
