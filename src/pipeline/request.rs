//! What the pipeline is asked for.

use std::time::Instant;

use crate::{engine::Settings, text::literals::Kind};

/// Calibrated on validation pairs for the default meaning model; docs/quality.md has the figures.
pub const DEFAULT_MIN_MEANING: f64 = 0.97;
/// A language model strays further in wording and less in meaning.
pub const LLM_MIN_MEANING: f64 = 0.95;

pub struct Request {
    pub texts: Vec<Text>,
    /// Paraphrases wanted for each text.
    pub n: usize,
    /// Return exactly `n` samples, as drawn.
    pub raw: bool,
    pub min_meaning: f64,
    pub min_distance: f64,
    /// The kinds of literal that must survive.
    pub preserve: Vec<Kind>,
    /// The cap on sentences × `n`, times the steps when tracing.
    pub max_work: usize,
    /// No further round of samples starts unless it should end by then.
    pub deadline: Option<Instant>,
}

/// How the diffusion engine draws a request's samples.
#[derive(Clone, Copy)]
pub struct Diffusion {
    /// An index into the loaded models.
    pub model: usize,
    /// An index into that model's controllers, if it has any.
    pub controller: Option<usize>,
    /// Steer a sentence that has no keywords by its longest words.
    pub always_steer: bool,
    pub seed: u64,
    pub settings: Settings,
}

pub struct Text {
    pub text: String,
    pub keywords: Keywords,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Keywords {
    /// Those of these that a text holds must stand in each of its paraphrases.
    pub listed: Vec<String>,
    /// Also steer by the longest words, without enforcing them.
    pub auto: bool,
}
