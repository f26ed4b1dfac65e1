//! The networks that predict a clean latent from a noisy one and the source's.

mod block;
pub mod compact;
mod paper;

use anyhow::Result;
use tch::Tensor;

use self::{compact::Compact, paper::Paper};
use super::config::{Architecture, ModelConfig};
use crate::nn::{
    packed::{Layout, Packed},
    params::Params,
};

pub struct Prediction {
    /// `[T, D]`.
    pub z0: Tensor,
    pub mixture: Option<Mixture>,
}

/// What a mixture head chose among.
pub struct Mixture {
    /// `[T, anchors + S]`: the anchors, then the source's rows.
    pub probabilities: Tensor,
    /// `[anchors]`.
    pub anchor_tokens: Tensor,
}

/// What stays the same over a batch's denoising steps.
pub struct Condition<'a> {
    /// Each distinct source once.
    pub sources: &'a Packed,
    /// The source of each of the `B` rows.
    pub source_of: &'a [usize],
    /// The rows' plans.
    pub layout: Layout,
    /// `[B, 1]`: the wanted edit distance, as a feature.
    pub distance: Tensor,
}

/// Predicts from `z` `[T, D]` and each row's noise level.
pub type Predictor<'a> = Box<dyn Fn(&Tensor, &[f64]) -> Prediction + 'a>;

pub trait Denoiser {
    /// Does the work that depends on the condition alone, such as the source's keys.
    fn bind(&self, condition: Condition) -> Predictor<'_>;

    /// `[T, D]`: the centre of the noise that sampling starts from, where that is not zero.
    fn centre(&self, _layout: &Layout) -> Option<Tensor> {
        None
    }
}

/// `latent` is BART's width.
pub fn build(config: &ModelConfig, params: &Params, latent: i64) -> Result<Box<dyn Denoiser>> {
    Ok(match config.denoiser {
        Architecture::Compact { width, depth, anchors } => {
            Box::new(Compact::new(config, params, latent, width, depth, anchors)?)
        }
        Architecture::Paper { width, depth, heads } => {
            Box::new(Paper::new(config, params, latent, width, depth, heads)?)
        }
    })
}
