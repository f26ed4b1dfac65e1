//! Layers shared by every network here.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{
    cpu::int8,
    ops::{Activation, layer_norm},
    packed::{Layout, indices},
    params::{Init, Params},
    sight::{Sight, split_queries},
};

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

    /// `weight` is `[outputs, inputs]`.
    pub fn unbiased(weight: Tensor, kind: Kind) -> Self {
        let bias = Tensor::zeros([weight.size()[0]], (Kind::Float, weight.device()));
        Self::from_parts(weight, bias, kind)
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

    /// About how many rows cost no more than one, since the time goes into fetching the weights.
    pub fn free_rows(&self) -> usize {
        match self {
            Self::Int8(matrix) => matrix.free_rows(),
            Self::Float { weight, .. } if weight.device().is_cuda() => 64,
            Self::Float { .. } => 1,
        }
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

    /// `[T, D]` to `[T, D]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        layer_norm(x, None, &self.weight, &self.bias)
    }

    pub fn of_sum(&self, x: &Tensor, residual: &Tensor) -> Tensor {
        layer_norm(x, Some(residual), &self.weight, &self.bias)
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
            true => Linear::unbiased(weight, kind),
            false => Linear::joined(root, width, &[("lm_head", vocabulary)])?,
        };
        Ok((Self(stored), head))
    }

    /// Ids `[T]` to `[T, D]`.
    pub fn forward(&self, ids: &Tensor) -> Tensor {
        self.0.index_select(0, ids).to_kind(Kind::Float)
    }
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
    /// `[T, D]` to `[T, D]`, where each sequence sees itself.
    pub fn forward(&self, x: &Tensor, sight: &Sight) -> Tensor {
        self.finish(x, &sight.attend_fused(&self.qkv.forward(x), self.heads, None))
    }

    /// `[T, D]` to `[B, D]`: the state of each sequence's first token alone.
    pub fn forward_first(&self, x: &Tensor, layout: &Layout) -> Tensor {
        let firsts = indices(layout.starts().iter().copied(), layout.device());
        let sight = Sight::new((0..layout.lengths().len()).map(|at| (1, layout.span(at).collect())), layout.device());
        let (queries, keys_values) = split_queries(&self.qkv.forward(x));
        self.finish(
            &x.index_select(0, &firsts),
            &sight.attend(&queries.index_select(0, &firsts), &keys_values, self.heads, None),
        )
    }

    fn finish(&self, x: &Tensor, attended: &Tensor) -> Tensor {
        let x = self.attention_norm.of_sum(&self.attention_out.forward(attended), x);
        self.final_norm.of_sum(&self.contract.forward(&Activation::Gelu.of(&self.expand.forward(&x))), &x)
    }
}
