//! A low-rank adapter on the decoder: merged into the weights for serving, kept apart for training.

use anyhow::Result;
use tch::{Kind, Tensor};

use crate::nn::{
    layers::{LayerNorm, Linear},
    params::{Init, Params},
};

/// Low-rank pairs for every decoder projection, and replacements for the layer norms.
pub struct Adapter<'a> {
    pub params: Params<'a>,
    pub rank: i64,
}

/// Builds the parts of one decoder layer from the pretrained weights and the adapter's.
pub(super) struct LayerParams<'a> {
    base: Params<'a>,
    adapter: Option<Adapter<'a>>,
}

impl<'a> LayerParams<'a> {
    pub fn new(decoder: &Params<'a>, adapter: Option<&Adapter<'a>>, index: usize) -> Self {
        let within =
            |adapter: &Adapter<'a>| Adapter { params: adapter.params.at("model.decoder.layers").at(index), ..*adapter };
        Self { base: decoder.at("layers").at(index), adapter: adapter.map(within) }
    }

    /// One projection that gives the outputs of the named ones side by side.
    pub fn projection(&self, names: &[&str], inputs: i64, outputs: i64) -> Result<Projection> {
        let (mut weights, mut biases, mut unmerged) = (Vec::new(), Vec::new(), Vec::new());
        for name in names {
            let mut weight = self.base.at(name).get("weight", &[outputs, inputs])?;
            if let Some(Adapter { params, rank }) = &self.adapter {
                let down =
                    params.at(name).param("lora_a", &[*rank, inputs], Init::Uniform((inputs as f64).powf(-0.5)))?;
                let up = params.at(name).param("lora_b", &[outputs, *rank], Init::Constant(0.0))?;
                if params.is_trainable() {
                    unmerged.push((down, up));
                } else {
                    weight = weight.addmm(&up, &down);
                }
            }
            weights.push(weight);
            biases.push(self.base.at(name).get("bias", &[outputs])?);
        }
        let base = Linear::from_parts(Tensor::cat(&weights, 0), Tensor::cat(&biases, 0), self.base.matmul_kind());
        Ok(Projection { base, unmerged })
    }

    pub fn norm(&self, name: &str, width: i64) -> Result<LayerNorm> {
        let base = LayerNorm::new(&self.base.at(name), width)?;
        let Some(Adapter { params, .. }) = &self.adapter else { return Ok(base) };
        Ok(LayerNorm {
            weight: params.at(name).param("weight", &[width], Init::Copy(&base.weight))?,
            bias: params.at(name).param("bias", &[width], Init::Copy(&base.bias))?,
        })
    }
}

pub(super) struct Projection {
    pub base: Linear,
    /// While training: `[rank, inputs]` and `[outputs, rank]` for each fused part.
    unmerged: Vec<(Tensor, Tensor)>,
}

impl Projection {
    /// `[T, inputs]` to `[T, parts * outputs]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let (Linear::Float { weight, bias, kind }, [_, ..]) = (&self.base, &*self.unmerged) else {
            return self.base.forward(x);
        };
        let (down, up): (Vec<_>, Vec<_>) =
            self.unmerged.iter().map(|(down, up)| (down.to_kind(*kind), up.to_kind(*kind))).unzip();
        let x = x.to_kind(*kind);
        let change = x.matmul(&Tensor::cat(&down, 0).tr()).matmul(&Tensor::block_diag(&up).tr());
        (x.linear(weight, Some(bias)) + change).to_kind(Kind::Float)
    }
}
