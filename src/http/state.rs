//! What every handler shares.

use std::sync::OnceLock;

use serde::Serialize;
use utoipa::ToSchema;

use super::Metrics;
use crate::{
    diffusion::config::ModelConfig,
    llm::{Abilities, Backend, Loader, Status, Templates},
    pipeline::Paraphraser,
};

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

pub struct ServedLlm {
    /// `embedded`, or the kind of server.
    pub backend: &'static str,
    pub model: String,
    pub templates: Templates,
    pub loader: Loader,
}

impl ServedLlm {
    pub fn ready(&self) -> Option<Backend> {
        if let Status::Ready(backend) = self.loader.status() { Some(backend) } else { None }
    }

    /// An embedded model is taken for a chat model until it has loaded.
    pub fn abilities(&self) -> Abilities {
        self.ready().map_or(Abilities::ALL, |backend| backend.abilities())
    }
}

pub struct AppState {
    pub device: String,
    pub threads: usize,
    pub limits: Limits,
    /// The first is the default.
    pub models: Vec<ServedModel>,
    pub meaning_model: String,
    /// `None` if the route is switched off.
    pub llm: Option<ServedLlm>,
    pub metrics: Metrics,
    /// Set once the models are loaded and warm.
    pub paraphraser: OnceLock<Paraphraser>,
}
