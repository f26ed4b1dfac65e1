//! The keyword controller: a trained copy of the frozen denoiser, joined to it by two layers that start at zero.

use std::ops::Range;

use anyhow::Result;
use tch::Tensor;

use super::{
    config::ModelConfig,
    denoiser::{self, Denoiser, Prediction},
    network::{Network, PlanRow, condition},
};
use crate::nn::{
    bart::Encoder,
    layers::Linear,
    packed::{Packed, distinct, floats, indices},
    params::{Init, Params},
};

/// The prefix of the tensors that the denoiser does not have.
pub const JOINTS: &str = "zero_";
/// Above this noise level, the keywords' signal grows only as fast as the noise.
const FULL_SIGNAL_SIGMA: f64 = 20.0;

/// A 1 × 1 convolution that starts at zero, with one gain beside its matrix.
///
/// The identity is most of what it must learn, and a matrix alone needs hours on a CPU to find it.
struct ZeroLayer {
    matrix: Linear,
    /// `[1]`.
    gain: Tensor,
}

impl ZeroLayer {
    /// Under Adam, a parameter's scale is its learning rate.
    const GAIN_SCALE: f64 = 30.0;
    const MATRIX_SCALE: f64 = 0.03;

    fn new(params: &Params, width: i64) -> Result<Self> {
        Ok(Self {
            matrix: Linear::unbiased(
                params.param("weight", &[width, width], Init::Constant(0.0))?,
                params.int8_or_float(),
            ),
            gain: params.param("gain", &[1], Init::Constant(0.0))?,
        })
    }

    /// The matrix reads `mixed`, and the gain scales `direct`. All are `[T, D]`.
    fn forward(&self, mixed: &Tensor, direct: &Tensor) -> Tensor {
        self.matrix.forward(mixed) * Self::MATRIX_SCALE + direct * (&self.gain * Self::GAIN_SCALE)
    }
}

/// Sentences with all but their keywords masked, encoded, with one row for each row of their plans.
pub struct Hints {
    pub latents: Packed,
    /// `[T, 1]`: 1 on a keyword's tokens.
    pub is_keyword: Tensor,
}

/// Turns the denoiser's `z0` into the controlled one, given `z` and each row's noise level. Tensors are `[T, D]`.
pub type Corrector<'a> = Box<dyn Fn(&Tensor, &Tensor, &[f64]) -> Prediction + 'a>;

pub struct Controller {
    mask_token: u32,
    strength: f64,
    copy: Box<dyn Denoiser>,
    zero_in: ZeroLayer,
    zero_out: ZeroLayer,
}

impl Controller {
    /// `params` hold the copy under the denoiser's own names. `strength` scales both zero layers.
    pub fn new(config: &ModelConfig, params: &Params, latent: i64, mask_token: u32, strength: f64) -> Result<Self> {
        Ok(Self {
            mask_token,
            strength,
            copy: denoiser::build(config, params, latent)?,
            zero_in: ZeroLayer::new(&params.at("zero_in"), latent)?,
            zero_out: ZeroLayer::new(&params.at("zero_out"), latent)?,
        })
    }

    /// `tokens` stretched to `length`, with all but its ends and `keywords` masked.
    ///
    /// Each keyword keeps its relative place, plus `shift()`. They must be in order, and fit.
    pub fn mask(
        &self,
        tokens: &[u32],
        keywords: &[Range<usize>],
        length: usize,
        mut shift: impl FnMut() -> isize,
    ) -> Vec<u32> {
        let mut masked = vec![self.mask_token; length];
        (masked[0], masked[length - 1]) = (tokens[0], tokens[tokens.len() - 1]);
        let (mut free, mut waiting) = (1, keywords.iter().map(Range::len).sum::<usize>());
        for keyword in keywords {
            let room = |length: usize| (length - 2 - keyword.len()) as f64;
            let place = ((keyword.start - 1) as f64 * room(length) / room(tokens.len()).max(1.0)).round() as usize + 1;
            let start = place.saturating_add_signed(shift()).clamp(free, length - 1 - waiting);
            masked[start..start + keyword.len()].copy_from_slice(&tokens[keyword.clone()]);
            (free, waiting) = (start + keyword.len(), waiting - keyword.len());
        }
        masked
    }

    /// Encodes the results of [`Self::mask`]. One that is shorter than its plan is padded with the mean latent.
    pub fn hints(&self, encoder: &Encoder, network: &Network, masked: &[Vec<u32>], plans: &[PlanRow]) -> Hints {
        let (sentences, sentence_of) = distinct(masked);
        let encoded = network.normalize(encoder.forward(&sentences));
        let (device, zero_row) = (encoded.layout.device(), encoded.values.size()[0] as usize);
        let (mut rows, mut is_keyword) = (Vec::new(), Vec::new());
        for ((tokens, sentence), plan) in masked.iter().zip(sentence_of).zip(plans) {
            rows.extend(encoded.layout.span(sentence).chain(std::iter::repeat(zero_row)).take(plan.length));
            let is_shown = |at: usize| (1..tokens.len() - 1).contains(&at) && tokens[at] != self.mask_token;
            is_keyword.extend((0..plan.length).map(|at| f32::from(is_shown(at))));
        }
        let values = encoded.values.constant_pad_nd([0, 0, 0, 1]).index_select(0, &indices(rows, device));
        Hints {
            latents: Packed { values, layout: PlanRow::layout(plans, device) },
            is_keyword: floats(is_keyword, device).unsqueeze(1),
        }
    }

    /// Prepares the copy for `rows`, which all have a source.
    pub fn bind(&self, sources: &Packed, rows: &[PlanRow], hints: &Hints) -> Corrector<'_> {
        let Packed { values, layout } = &hints.latents;
        let centred = self.copy.centre(layout).map_or(values.shallow_clone(), |centre| values - centre);
        let signal = self.zero_in.forward(&centred, &(&centred * &hints.is_keyword)) * self.strength;
        let (copy, sequence) = (condition(&*self.copy, sources, rows), layout.sequence.shallow_clone());
        Box::new(move |z0, z, sigmas| {
            // Evidence in z counts in proportion to 1 / sigma², so this signal counts the same at every step.
            let scale = sigmas.iter().map(|sigma| (sigma * (sigma / FULL_SIGNAL_SIGMA).min(1.0)) as f32);
            let scale = floats(scale, z.device()).index_select(0, &sequence).unsqueeze(1);
            let steered = copy(&(z + &signal * scale), sigmas);
            Prediction {
                z0: self.zero_out.forward(&steered.z0, &(&steered.z0 - z0)) * self.strength + z0,
                mixture: steered.mixture,
            }
        })
    }
}

impl Hints {
    /// Those of the chosen rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let (layout, tokens) = self.latents.layout.select(rows);
        Self {
            latents: Packed { values: self.latents.values.index_select(0, &tokens), layout },
            is_keyword: self.is_keyword.index_select(0, &tokens),
        }
    }
}
