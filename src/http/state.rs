//! What every handler shares.

use std::{sync::OnceLock, time::Duration};

use serde::Serialize;
use utoipa::ToSchema;

use super::{Admission, Metrics};
use crate::{
    batching::Fault,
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
    /// The longest wait for a request's head, for its body, or for the next request.
    pub client_timeout_ms: u64,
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
    pub precision: &'static str,
    pub limits: Limits,
    pub admission: Admission,
    /// The first is the default.
    pub models: Vec<ServedModel>,
    pub meaning_model: String,
    /// `None` if the route is switched off.
    pub llm: Option<ServedLlm>,
    pub metrics: Metrics,
    /// Set once the models are loaded and warm.
    pub paraphraser: OnceLock<Paraphraser>,
}

impl AppState {
    /// Why one of the workers can do no more, if it cannot.
    pub fn fault(&self) -> Option<Fault> {
        /// A batch stops between steps once its clients' deadlines have passed, and no step takes this long.
        const LONGEST_STEP: Duration = Duration::from_secs(120);
        let patience = Duration::from_millis(self.limits.timeout_ms) + LONGEST_STEP;
        let of_llm = || match self.llm.as_ref()?.ready()? {
            Backend::Embedded(embedded) => embedded.fault(patience),
            Backend::Remote(_) => None,
        };
        self.paraphraser.get()?.fault(patience).or_else(of_llm)
    }
}
