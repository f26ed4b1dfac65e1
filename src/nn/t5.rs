//! T5 and Flan-T5.

use anyhow::{Result, ensure};
use serde::Deserialize;
use tch::{Kind, Tensor};

use super::{
    history::{Generator, History, Pass, Shape},
    layers::{Linear, RmsNorm, TokenTable},
    packed::indices,
    params::Params,
};

/// The fields of `config.json` that shape the network.
#[derive(Deserialize)]
pub struct Config {
    d_model: i64,
    d_kv: i64,
    d_ff: i64,
    num_heads: i64,
    num_layers: usize,
    num_decoder_layers: Option<usize>,
    vocab_size: i64,
    layer_norm_epsilon: f64,
    relative_attention_num_buckets: i64,
    relative_attention_max_distance: Option<i64>,
    feed_forward_proj: Option<String>,
    tie_word_embeddings: Option<bool>,
}

/// The row of a relative bias for `distance`: one for each near distance, then logarithmic up to `max_distance`.
pub fn bucket(distance: i64, buckets: i64, max_distance: i64) -> i64 {
    let exact = buckets / 2;
    let progress = (distance as f64 / exact as f64).log2() / (max_distance as f64 / exact as f64).log2();
    if distance < exact { distance } else { (exact + (progress * (buckets - exact) as f64) as i64).min(buckets - 1) }
}

struct Attention {
    norm: RmsNorm,
    queries: Linear,
    keys_values: Linear,
    out: Linear,
    heads: i64,
}

impl Attention {
    fn new(config: &Config, params: &Params, name: &str) -> Result<Self> {
        let (width, inner, attention) = (config.d_model, config.num_heads * config.d_kv, params.at(name));
        Ok(Self {
            norm: RmsNorm::new(&params.at("layer_norm"), width, config.layer_norm_epsilon)?,
            queries: Linear::joined(&attention, width, &[("q", inner)])?,
            keys_values: Linear::joined(&attention, width, &[("k", inner), ("v", inner)])?,
            out: Linear::joined(&attention, inner, &[("o", width)])?,
            heads: config.num_heads,
        })
    }

    /// `[T, D]` to `[T, D]`. `attend` is given queries `[T, heads, 1, head_width]`, which T5 does not scale, and the normed input.
    fn forward(&self, x: &Tensor, attend: impl FnOnce(&Tensor, &Tensor) -> Tensor) -> Tensor {
        let normed = self.norm.forward(x);
        self.out.forward(&attend(&self.queries.forward(&normed).unflatten(1, [self.heads, 1, -1]), &normed)) + x
    }
}

struct FeedForward {
    norm: RmsNorm,
    expand: Linear,
    contract: Linear,
    is_gated: bool,
}

impl FeedForward {
    fn new(config: &Config, params: &Params) -> Result<Self> {
        let (kind, dense) = (config.feed_forward_proj.as_deref().unwrap_or("relu"), params.at("DenseReluDense"));
        ensure!(
            ["relu", "gated-gelu"].contains(&kind),
            "its feed_forward_proj is {kind}; only relu and gated-gelu are supported"
        );
        let parts =
            if kind == "relu" { vec![("wi", config.d_ff)] } else { vec![("wi_0", config.d_ff), ("wi_1", config.d_ff)] };
        Ok(Self {
            norm: RmsNorm::new(&params.at("layer_norm"), config.d_model, config.layer_norm_epsilon)?,
            expand: Linear::joined(&dense, config.d_model, &parts)?,
            contract: Linear::joined(&dense, config.d_ff, &[("wo", config.d_model)])?,
            is_gated: parts.len() == 2,
        })
    }

    /// `[T, D]` to `[T, D]`.
    fn forward(&self, x: &Tensor) -> Tensor {
        let hidden = self.expand.forward(&self.norm.forward(x));
        let halves = self.is_gated.then(|| hidden.chunk(2, 1));
        self.contract.forward(&halves.map_or_else(|| hidden.relu(), |halves| halves[0].gelu("tanh") * &halves[1])) + x
    }
}

/// The encoder or the decoder.
struct Stack {
    /// Self-attention, the decoder's attention to the source, and the feed-forward part.
    layers: Vec<(Attention, Option<Attention>, FeedForward)>,
    /// `[buckets, heads]`.
    relative_bias: Tensor,
    norm: RmsNorm,
}

impl Stack {
    fn new(config: &Config, params: &Params, depth: usize, is_decoder: bool) -> Result<Self> {
        let layer = |index| {
            let params = params.at("block").at(index).at("layer");
            let cross = is_decoder.then(|| Attention::new(config, &params.at(1), "EncDecAttention")).transpose()?;
            let feed_forward = FeedForward::new(config, &params.at(1 + usize::from(is_decoder)))?;
            Ok((Attention::new(config, &params.at(0), "SelfAttention")?, cross, feed_forward))
        };
        let bias = "block.0.layer.0.SelfAttention.relative_attention_bias.weight";
        Ok(Self {
            layers: (0..depth).map(layer).collect::<Result<_>>()?,
            relative_bias: params.get(bias, &[config.relative_attention_num_buckets, config.num_heads])?,
            norm: RmsNorm::new(&params.at("final_layer_norm"), config.d_model, config.layer_norm_epsilon)?,
        })
    }
}

pub struct T5 {
    shape: Shape,
    buckets: i64,
    max_distance: i64,
    tokens: TokenTable,
    encoder: Stack,
    decoder: Stack,
    /// A tied head's input is scaled down.
    head_scale: f64,
    head: Linear,
}

impl T5 {
    pub fn new(config: &Config, root: &Params) -> Result<Self> {
        let (layers, is_tied) =
            (config.num_decoder_layers.unwrap_or(config.num_layers), config.tie_word_embeddings != Some(false));
        let (tokens, head) =
            TokenTable::with_head(root.get("shared.weight", &[config.vocab_size, config.d_model])?, root, is_tied)?;
        Ok(Self {
            shape: Shape { layers, heads: config.num_heads, head_width: config.d_kv, device: root.device() },
            buckets: config.relative_attention_num_buckets,
            max_distance: config.relative_attention_max_distance.unwrap_or(128),
            encoder: Stack::new(config, &root.at("encoder"), config.num_layers, false)?,
            decoder: Stack::new(config, &root.at("decoder"), layers, true)?,
            head_scale: if is_tied { (config.d_model as f64).powf(-0.5) } else { 1.0 },
            tokens,
            head,
        })
    }

    /// `[T, D]`.
    fn encode(&self, tokens: &[u32]) -> Tensor {
        let (Shape { heads, device, .. }, length, half) = (self.shape, tokens.len() as i64, self.buckets / 2);
        let row = |offset: i64| (i64::from(offset > 0) * half + bucket(offset.abs(), half, self.max_distance)) as usize;
        let rows = indices((0..length).flat_map(|query| (0..length).map(move |key| row(key - query))), device);
        let bias = self.encoder.relative_bias.index_select(0, &rows).tr().reshape([heads, length, length]);
        let mut x = self.tokens.forward(&indices(tokens.iter().map(|&id| id as usize), device));
        for (own, _, feed_forward) in &self.encoder.layers {
            let attend = |queries: &Tensor, normed: &Tensor| {
                let pair = own.keys_values.forward(normed).unflatten(1, [2, heads, -1]).permute([1, 2, 0, 3]).unbind(0);
                let scores = queries.squeeze_dim(2).transpose(0, 1).bmm(&pair[0].transpose(1, 2)) + &bias;
                scores.softmax(-1, Kind::Float).bmm(&pair[1]).transpose(0, 1).flatten(1, 2)
            };
            x = feed_forward.forward(&own.forward(&x, attend));
        }
        self.encoder.norm.forward(&x)
    }
}

impl Generator for T5 {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&self, tokens: &[u32]) -> History {
        let (states, crosses) =
            (self.encode(tokens), self.decoder.layers.iter().filter_map(|(_, cross, _)| cross.as_ref()));
        History::of(crosses.map(|cross| cross.keys_values.forward(&states)), self.shape.heads)
    }

    fn forward(&self, mut pass: Pass) -> Tensor {
        let row = |distance| bucket(distance as i64, self.buckets, self.max_distance) as usize;
        pass.add_relative_bias(&self.decoder.relative_bias, row);
        let mut x = self.tokens.forward(&pass.ids);
        for (index, (own, cross, feed_forward)) in self.decoder.layers.iter().enumerate() {
            x = own.forward(&x, |queries, normed| pass.attend(index, queries, &own.keys_values.forward(normed), false));
            x = cross.iter().fold(x, |x, cross| cross.forward(&x, |queries, _| pass.attend_shared(index, queries)));
            x = feed_forward.forward(&x);
        }
        self.head.forward(&(self.decoder.norm.forward(&x.index_select(0, &pass.scored)) * self.head_scale))
    }
}
