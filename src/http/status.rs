//! Probes, `/info` and `/metrics`. None of them waits behind inference.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    AppState, Limits, ServedLlm, ServedModel,
    error::{ApiError, ErrorBody},
    metrics::Levels,
};
use crate::{
    diffusion::{config::Architecture, solver::Sampler},
    llm::{self, Abilities, Decoding},
    pipeline::{DEFAULT_MIN_MEANING, LLM_MIN_MEANING, Paraphraser},
};

#[derive(Serialize, ToSchema)]
pub struct Status {
    status: &'static str,
}

/// Liveness.
#[utoipa::path(get, path = "/health", tag = "status", responses(
    (status = 200, description = "The server is up", body = Status),
    (status = 503, description = "A worker cannot recover; restart the server", body = ErrorBody),
))]
pub async fn health(State(state): State<Arc<AppState>>) -> Result<Json<Status>, ApiError> {
    ensure_healthy(&state).map(|()| Json(Status { status: "ok" }))
}

fn ensure_healthy(state: &AppState) -> Result<(), ApiError> {
    let Some(fault) = state.fault() else { return Ok(()) };
    Err(ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "worker_failed",
        format!("a worker has failed: {fault}; restart the server"),
    ))
}

/// Readiness.
#[utoipa::path(get, path = "/ready", tag = "status", responses(
    (status = 200, description = "The models are loaded and warm", body = Status),
    (status = 503, description = "They are still loading, the server is draining, or a worker has failed", body = ErrorBody),
))]
pub async fn ready(State(state): State<Arc<AppState>>) -> Result<Json<Status>, ApiError> {
    ensure_ready(&state).map(|()| Json(Status { status: "ready" }))
}

fn ensure_ready(state: &AppState) -> Result<(), ApiError> {
    state.admission.ensure_serving()?;
    state.paraphraser.get().ok_or_else(ApiError::loading)?;
    ensure_healthy(state)
}

#[derive(Serialize, ToSchema)]
pub struct Info {
    version: &'static str,
    /// `cpu` or `cuda:N`.
    device: String,
    threads: usize,
    /// What the checkpoints' and the meaning model's weights are held in: `int8`, `bf16` or `f32`.
    precision: &'static str,
    /// The first is the default.
    models: Vec<ModelInfo>,
    /// The entailment model behind `meaning`.
    meaning_model: String,
    /// Null if `/llm-paraphrase` is switched off.
    #[schema(required)]
    llm: Option<LlmInfo>,
    limits: Limits,
}

#[derive(Serialize, ToSchema)]
struct LlmInfo {
    /// `embedded`, `llama-server`, `vllm`, `ollama` or `openai`.
    backend: &'static str,
    model: String,
    /// `idle` until its first use, then `loading`, and `ready` or `failed`. A remote backend is always `ready`.
    state: &'static str,
    /// How far loading has come, or why it failed.
    #[schema(required)]
    detail: Option<String>,
    abilities: Abilities,
    /// Those that this backend can run.
    templates: Vec<String>,
    presets: BTreeMap<String, Decoding>,
    defaults: LlmDefaults,
}

#[derive(Serialize, ToSchema)]
struct LlmDefaults {
    #[schema(required)]
    template: Option<&'static str>,
    preset: &'static str,
    min_meaning: f64,
}

impl From<&ServedLlm> for LlmInfo {
    fn from(served: &ServedLlm) -> Self {
        let (state, detail) = match served.loader.status() {
            llm::Status::Idle => ("idle", None),
            llm::Status::Loading(progress) => ("loading", Some(progress)),
            llm::Status::Failed(cause, _) => ("failed", Some(cause)),
            llm::Status::Ready(_) => ("ready", None),
        };
        let abilities = served.abilities();
        Self {
            backend: served.backend,
            model: served.model.clone(),
            state,
            detail,
            abilities,
            templates: abilities.templates(&served.templates),
            presets: abilities.presets().map(|(name, decoding)| (name.into(), decoding)).collect(),
            defaults: LlmDefaults {
                template: abilities.default_template(),
                preset: abilities.default_preset(),
                min_meaning: LLM_MIN_MEANING,
            },
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ModelInfo {
    name: String,
    revision: String,
    /// `compact` or `paper`.
    architecture: &'static str,
    base_model: String,
    /// The longest sentence, in tokens, counting the start and end tokens.
    max_tokens: usize,
    /// Whether `guidance_scale` may differ from 1.
    guidance: bool,
    /// The names that `controller` takes. The first is the default.
    controllers: Vec<String>,
    defaults: Defaults,
}

#[derive(Serialize, ToSchema)]
struct Defaults {
    diversity: f64,
    steps: usize,
    sampler: Sampler,
    guidance_scale: f64,
    beams: usize,
    min_meaning: f64,
}

impl From<&ServedModel> for ModelInfo {
    fn from(ServedModel { name, revision, config, controllers }: &ServedModel) -> Self {
        let sampling = &config.sampling;
        Self {
            name: name.clone(),
            revision: revision.clone(),
            architecture: match config.denoiser {
                Architecture::Compact { .. } => "compact",
                Architecture::Paper { .. } => "paper",
            },
            base_model: config.base.model.clone(),
            max_tokens: config.max_tokens,
            guidance: config.null_tokens > 0,
            controllers: controllers.clone(),
            defaults: Defaults {
                diversity: sampling.diversity,
                steps: sampling.steps,
                sampler: sampling.sampler,
                guidance_scale: sampling.guidance_scale,
                beams: sampling.beams,
                min_meaning: DEFAULT_MIN_MEANING,
            },
        }
    }
}

/// The version, device, models, LLM backend and limits.
#[utoipa::path(get, path = "/info", tag = "status", responses((status = 200, description = "What this server offers", body = Info)))]
pub async fn info(State(state): State<Arc<AppState>>) -> Json<Info> {
    Json(Info {
        version: env!("CARGO_PKG_VERSION"),
        device: state.device.clone(),
        threads: state.threads,
        precision: state.precision,
        models: state.models.iter().map(ModelInfo::from).collect(),
        meaning_model: state.meaning_model.clone(),
        llm: state.llm.as_ref().map(LlmInfo::from),
        limits: state.limits.clone(),
    })
}

/// Prometheus metrics.
#[utoipa::path(get, path = "/metrics", tag = "status", responses(
    (status = 200, description = "Prometheus text", body = String, content_type = "text/plain"),
))]
pub async fn metrics(State(state): State<Arc<AppState>>) -> Result<impl IntoResponse, ApiError> {
    let text = state.metrics.render(Levels {
        queue_depth: state.paraphraser.get().map_or(0, Paraphraser::queue_depth),
        llm_queue_depth: state.llm.as_ref().and_then(ServedLlm::ready).map_or(0, |backend| backend.depth()),
        requests: state.admission.under_way(),
        is_ready: ensure_ready(&state).is_ok(),
    });
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.map_err(|_| ApiError::internal())?))
}
