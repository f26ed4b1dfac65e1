//! The Llama family of decoders: Llama 2 and 3, Mistral, Qwen2 and SmolLM2.

use std::f64::consts::TAU;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tch::{Kind, Tensor};

use super::{
    history::{Feed, Generator, History, Pass, Shape},
    layers::{Linear, RmsNorm, TokenTable},
    ops::Activation,
    packed::floats,
    params::Params,
};

pub const MODEL_TYPES: [&str; 3] = ["llama", "mistral", "qwen2"];

/// Tokens of a prompt that are read at once. Attention's memory grows with their square.
const READ_CHUNK: usize = 192;

/// The fields of `config.json` that shape the network.
#[derive(Deserialize)]
pub struct Config {
    hidden_act: String,
    hidden_size: i64,
    intermediate_size: i64,
    num_hidden_layers: usize,
    num_attention_heads: i64,
    num_key_value_heads: Option<i64>,
    head_dim: Option<i64>,
    vocab_size: i64,
    rms_norm_eps: f64,
    rope_theta: Option<f64>,
    #[serde(alias = "rope_parameters")]
    rope_scaling: Option<RopeScaling>,
    max_position_embeddings: usize,
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RopeScaling {
    rope_type: Option<String>,
    /// The older name of `rope_type`.
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: f64,
    low_freq_factor: f64,
    high_freq_factor: f64,
    original_max_position_embeddings: f64,
}

impl Config {
    /// The longest sequence. Within a sliding window, attention is the same as without one.
    pub fn max_tokens(&self) -> usize {
        let window = self.sliding_window.filter(|_| self.use_sliding_window != Some(false));
        self.max_position_embeddings.min(window.unwrap_or(usize::MAX))
    }

    /// Radians a position, for each pair of a head's dimensions.
    fn frequencies(&self, head_width: i64) -> Result<Vec<f32>> {
        let unscaled = RopeScaling::default();
        let rope = self.rope_scaling.as_ref().unwrap_or(&unscaled);
        let theta = rope.rope_theta.or(self.rope_theta).unwrap_or(1e4);
        let scaled = |frequency: f64| match rope.rope_type.as_deref().or(rope.r#type.as_deref()) {
            // Dynamic scaling starts only beyond the trained length.
            None | Some("default" | "dynamic") => Ok(frequency),
            Some("linear") => Ok(frequency / rope.factor),
            Some("llama3") => {
                let turns = rope.original_max_position_embeddings * frequency / TAU;
                let kept =
                    ((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor)).clamp(0.0, 1.0);
                Ok(frequency * (kept + (1.0 - kept) / rope.factor))
            }
            Some(other) => bail!("its rope_scaling is {other}; only linear, dynamic and llama3 are supported"),
        };
        (0..head_width / 2).map(|pair| Ok(scaled(theta.powf(-2.0 * pair as f64 / head_width as f64))? as f32)).collect()
    }
}

struct Layer {
    attention_norm: RmsNorm,
    qkv: Linear,
    attention_out: Linear,
    mlp_norm: RmsNorm,
    gate_up: Linear,
    down: Linear,
}

pub struct Llama {
    shape: Shape,
    /// Query heads for each head of keys and values.
    group: i64,
    tokens: TokenTable,
    /// `[positions, 1, head_width]`. The sines of a head's first half are negated.
    cosines: Tensor,
    sines: Tensor,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
}

impl Llama {
    /// Takes sequences of up to `max_tokens`. `loaded` is told each share of the work as it is done.
    pub fn new(config: &Config, root: &Params, max_tokens: usize, loaded: &dyn Fn(f64)) -> Result<Self> {
        ensure!(config.hidden_act == "silu", "its hidden_act is {}; only silu is supported", config.hidden_act);
        let (width, hidden, query_heads) = (config.hidden_size, config.intermediate_size, config.num_attention_heads);
        let heads = config.num_key_value_heads.unwrap_or(query_heads);
        ensure!(
            heads > 0 && query_heads >= heads && query_heads % heads == 0,
            "its counts of heads do not fit together"
        );
        let head_width = config.head_dim.unwrap_or(width / query_heads);
        let (queries, keys, model) = (query_heads * head_width, heads * head_width, root.at("model"));
        let frequencies = floats(config.frequencies(head_width)?, root.device());
        let angles = Tensor::arange(max_tokens as i64, (Kind::Float, root.device())).outer(&frequencies).unsqueeze(1);

        // The largest matrix goes first, so that its passing float copy does not come on top of the whole model.
        let embeddings = model.get("embed_tokens.weight", &[config.vocab_size, width])?;
        let (tokens, head) = TokenTable::with_head(embeddings, root, config.tie_word_embeddings)?;
        let layer = |index: usize| {
            loaded(index as f64 / config.num_hidden_layers as f64);
            let params = model.at("layers").at(index);
            let (attention, mlp) = (params.at("self_attn"), params.at("mlp"));
            Ok(Layer {
                attention_norm: RmsNorm::new(&params.at("input_layernorm"), width, config.rms_norm_eps)?,
                qkv: Linear::joined(&attention, width, &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)])?,
                attention_out: Linear::joined(&attention, queries, &[("o_proj", width)])?,
                mlp_norm: RmsNorm::new(&params.at("post_attention_layernorm"), width, config.rms_norm_eps)?,
                gate_up: Linear::joined(&mlp, width, &[("gate_proj", hidden), ("up_proj", hidden)])?,
                down: Linear::joined(&mlp, hidden, &[("down_proj", width)])?,
            })
        };
        Ok(Self {
            shape: Shape { layers: config.num_hidden_layers, heads, head_width, device: root.device() },
            group: query_heads / heads,
            cosines: Tensor::cat(&[angles.cos(), angles.cos()], 2),
            sines: Tensor::cat(&[-angles.sin(), angles.sin()], 2),
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: RmsNorm::new(&model.at("norm"), width, config.rms_norm_eps)?,
            tokens,
            head,
        })
    }

    /// `[N, D]`: the last states of the pass's scored tokens.
    fn states(&self, pass: &Pass) -> Tensor {
        let (Shape { heads, head_width, .. }, positions) = (self.shape, pass.positions(true));
        let (cosines, sines) = (self.cosines.index_select(0, &positions), self.sines.index_select(0, &positions));
        let mut x = self.tokens.forward(&pass.ids);
        for (index, layer) in self.layers.iter().enumerate() {
            let qkv = layer.qkv.forward(&layer.attention_norm.forward(&x)).unflatten(1, [-1, head_width]);
            let mut turning = qkv.narrow(1, 0, (self.group + 1) * heads);
            let swapped = turning.roll([head_width / 2], [2]) * &sines;
            turning *= &cosines;
            turning += swapped;
            let queries =
                qkv.narrow(1, 0, self.group * heads).unflatten(1, [heads, -1]) * (head_width as f64).powf(-0.5);
            let keys_values = qkv.narrow(1, self.group * heads, 2 * heads).flatten(1, 2);
            let mut attended = pass.attend(index, &queries, &keys_values, true);
            if index + 1 == self.layers.len() {
                (x, attended) = (x.index_select(0, &pass.scored), attended.index_select(0, &pass.scored));
            }
            x += layer.attention_out.forward(&attended);
            let gate_up = layer.gate_up.forward(&layer.mlp_norm.forward(&x)).chunk(2, 1);
            x += layer.down.forward(&Activation::Silu.gated(&gate_up[0], &gate_up[1]));
        }
        x
    }
}

impl Generator for Llama {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&self, tokens: &[u32]) -> History {
        let mut history = History::new(self.shape, tokens.len());
        for chunk in tokens.chunks(READ_CHUNK) {
            let _ = self.states(&Pass::new(vec![Feed::sequence(None, &mut history, chunk)], self.shape.device));
        }
        history
    }

    fn forward(&self, pass: Pass) -> Tensor {
        self.head.forward(&self.norm.forward(&self.states(&pass)))
    }
}
