//! Layers shared by every network here.

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use super::{
    int8,
    packed::Layout,
    params::{Init, Params},
};

const NORM_EPSILON: f64 = 1e-5;

/// An affine map whose product may run in a narrower type than its float32 input and output.
pub enum Linear {
    Float {
        /// `[outputs, inputs]`.
        weight: Tensor,
        bias: Tensor,
        kind: Kind,
    },
    /// On the CPU, and without gradients.
    Int8(int8::Matrix),
}

impl Linear {
    pub fn new(params: &Params, inputs: i64, outputs: i64) -> Result<Self> {
        Self::scaled(params, inputs, outputs, 1.0)
    }

    /// As [`Self::new`], with fresh weights `scale` times their usual size.
    pub fn scaled(params: &Params, inputs: i64, outputs: i64, scale: f64) -> Result<Self> {
        let weight = params.param("weight", &[outputs, inputs], Init::Uniform(scale / (inputs as f64).sqrt()))?;
        let bias = params.param("bias", &[outputs], Init::Constant(0.0))?;
        Ok(Self::from_parts(weight, bias, params.matmul_kind()))
    }

    pub fn from_parts(weight: Tensor, bias: Tensor, kind: Kind) -> Self {
        let narrow = |tensor: Tensor| if tensor.requires_grad() { tensor } else { tensor.to_kind(kind) };
        match kind {
            Kind::Int8 => Self::Int8(int8::Matrix::new(&weight, &bias)),
            _ => Self::Float { weight: narrow(weight), bias: narrow(bias), kind },
        }
    }

    /// One layer that gives the outputs of several frozen `width`-by-`width` ones side by side.
    pub fn fused(params: &Params, names: &[&str], width: i64) -> Result<Self> {
        Self::joined(params, width, &names.iter().map(|&name| (name, width)).collect::<Vec<_>>())
    }

    /// As [`Self::fused`], for layers of any `(name, outputs)`, each with or without a bias.
    pub fn joined(params: &Params, inputs: i64, parts: &[(&str, i64)]) -> Result<Self> {
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for &(name, outputs) in parts {
            let part = params.at(name);
            weights.push(part.get("weight", &[outputs, inputs])?);
            biases.push(match part.contains("bias") {
                true => part.get("bias", &[outputs])?,
                false => Tensor::zeros([outputs], (Kind::Float, params.device())),
            });
        }
        let weight = if weights.len() == 1 { weights.remove(0) } else { Tensor::cat(&weights, 0) };
        Ok(Self::from_parts(weight, Tensor::cat(&biases, 0), params.matmul_kind()))
    }

    /// `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        match self {
            Self::Int8(matrix) => matrix.forward(x),
            Self::Float { weight, bias, kind: Kind::Float } => x.linear(weight, Some(bias)),
            Self::Float { weight, bias, kind } => {
                let [x, weight, bias] = [x, weight, bias].map(|tensor| tensor.to_kind(*kind));
                x.linear(&weight, Some(bias)).to_kind(Kind::Float)
            }
        }
    }
}

pub struct LayerNorm {
    pub weight: Tensor,
    pub bias: Tensor,
}

impl LayerNorm {
    pub fn new(params: &Params, width: i64) -> Result<Self> {
        let weight = params.param("weight", &[width], Init::Constant(1.0))?;
        Ok(Self { weight, bias: params.param("bias", &[width], Init::Constant(0.0))? })
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm(self.weight.size(), Some(&self.weight), Some(&self.bias), NORM_EPSILON, false)
    }
}

pub struct RmsNorm {
    weight: Tensor,
    epsilon: f64,
}

impl RmsNorm {
    pub fn new(params: &Params, width: i64, epsilon: f64) -> Result<Self> {
        Ok(Self { weight: params.get("weight", &[width])?, epsilon })
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.rms_norm(self.weight.size(), Some(&self.weight), self.epsilon)
    }
}

/// Token embeddings `[vocabulary, D]`, in 16 bits unless the linear layers are in 32.
pub struct TokenTable(Tensor);

impl TokenTable {
    /// The table, and the output head: the same matrix if `is_tied`, or else `lm_head` under `root`.
    pub fn with_head(table: Tensor, root: &Params, is_tied: bool) -> Result<(Self, Linear)> {
        let ((vocabulary, width), kind) = (table.size2()?, root.matmul_kind());
        let stored = table.to_kind(if kind == Kind::Float { kind } else { Kind::BFloat16 });
        let weight = if kind == Kind::BFloat16 { stored.shallow_clone() } else { table };
        let head = match is_tied {
            true => Linear::from_parts(weight, Tensor::zeros([vocabulary], (Kind::Float, root.device())), kind),
            false => Linear::joined(root, width, &[("lm_head", vocabulary)])?,
        };
        Ok((Self(stored), head))
    }

    /// Ids `[T]` to `[T, D]`.
    pub fn forward(&self, ids: &Tensor) -> Tensor {
        self.0.index_select(0, ids).to_kind(Kind::Float)
    }
}

/// Layer norm over the last dimension, with no learned scale or shift.
pub fn normalize(x: &Tensor) -> Tensor {
    let shape = x.size();
    x.layer_norm(&shape[shape.len() - 1..], None::<Tensor>, None, NORM_EPSILON, false)
}

/// The `count` highest of each row of `scores` `[N, columns]`, as (column, score), row after row.
pub fn top_k(scores: &Tensor, count: usize) -> Result<impl Iterator<Item = (usize, f32)> + use<>> {
    let (scores, columns) = scores.topk(count as i64, -1, true, true);
    let scores: Vec<f32> = scores.to_device(Device::Cpu).flatten(0, 1).try_into()?;
    let columns: Vec<i64> = columns.to_device(Device::Cpu).flatten(0, 1).try_into()?;
    Ok(columns.into_iter().map(|column| column as usize).zip(scores))
}

/// Which keys a query may see.
#[derive(Clone, Copy)]
pub enum Mask<'a> {
    All,
    /// Query `i` sees keys `0..=i`.
    Causal,
    /// Added to the scores; broadcasts to `[B, heads, Q, K]`.
    Bias(&'a Tensor),
}

/// Multi-head attention: queries `[B, Q, D]` over keys and values side by side, `[B, K, 2D]`, to `[B, Q, D]`.
pub fn attend(queries: &Tensor, keys_values: &Tensor, heads: i64, mask: Mask) -> Tensor {
    let queries = queries.unflatten(-1, [heads, -1]).transpose(1, 2);
    let pair = keys_values.unflatten(-1, [2, heads, -1]).permute([2, 0, 3, 1, 4]).unbind(0);
    let bias = if let Mask::Bias(bias) = mask { Some(bias) } else { None };
    let causal = matches!(mask, Mask::Causal);
    Tensor::scaled_dot_product_attention(&queries, &pair[0], &pair[1], bias, 0.0, causal, None, false)
        .transpose(1, 2)
        .flatten(2, 3)
}

/// Splits fused projections `[.., 3D]` into queries `[.., D]` and keys with values `[.., 2D]`.
pub fn split_queries(qkv: &Tensor) -> (Tensor, Tensor) {
    let width = qkv.size()[qkv.dim() - 1] / 3;
    let mut parts = qkv.split_with_sizes([width, 2 * width], -1);
    let keys_values = parts.remove(1);
    (parts.remove(0), keys_values)
}

/// Attention within each packed sequence: fused projections `[T, 3D]` to `[T, D]`.
pub fn self_attend(qkv: &Tensor, layout: &Layout, heads: i64, mask: Mask) -> Tensor {
    let (queries, keys_values) = split_queries(&layout.pad(qkv));
    layout.unpad(&attend(&queries, &keys_values, heads, mask))
}

/// The post-norm encoder layer of BART and RoBERTa.
pub struct EncoderLayer {
    pub heads: i64,
    pub qkv: Linear,
    pub attention_out: Linear,
    pub attention_norm: LayerNorm,
    pub expand: Linear,
    pub contract: Linear,
    pub final_norm: LayerNorm,
}

impl EncoderLayer {
    /// `[T, D]` to `[T, D]`.
    pub fn forward(&self, x: &Tensor, layout: &Layout) -> Tensor {
        let attended = self_attend(&self.qkv.forward(x), layout, self.heads, Mask::Bias(&layout.bias));
        let x = self.attention_norm.forward(&(self.attention_out.forward(&attended) + x));
        self.final_norm.forward(&(self.contract.forward(&self.expand.forward(&x).gelu("none")) + x))
    }
}
