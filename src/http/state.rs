//! What every handler shares.

use std::sync::OnceLock;

use serde::Serialize;
use utoipa::ToSchema;

use super::Metrics;
use crate::{diffusion::config::ModelConfig, pipeline::Paraphraser};

/// What one request may ask.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Limits {
    pub max_body_bytes: usize,
    pub max_texts: usize,
    /// In Unicode code points.
    pub max_text_chars: usize,
    /// For one text, its own and the request's together.
    pub max_keywords: usize,
    /// The cap on sentences × `n`.
    pub max_work: usize,
    pub timeout_ms: u64,
}

pub struct ServedModel {
    pub name: String,
    pub revision: String,
    pub config: ModelConfig,
    /// The first is the default.
    pub controllers: Vec<String>,
}

pub struct AppState {
    pub device: String,
    pub threads: usize,
    pub limits: Limits,
    /// The first is the default.
    pub models: Vec<ServedModel>,
    pub meaning_model: String,
    pub metrics: Metrics,
    /// Set once the models are loaded and warm.
    pub paraphraser: OnceLock<Paraphraser>,
}
