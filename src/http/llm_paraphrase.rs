//! `POST /llm-paraphrase`.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode, response::IntoResponse};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    AppState, ServedLlm,
    body::JsonBody,
    common::{Fields, TextResult, Validated},
    error::{ApiError, ErrorBody},
    items::{keywords_schema, text_schema},
    work::{by_deadline, server_timing},
};
use crate::{
    llm::{Backend, Choices, Decoding, Example, Overrides, Status},
    pipeline::LLM_MIN_MEANING,
    text::literals::Kind,
};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"text": "The shop opens late on Fridays.", "n": 3}))]
pub struct LlmRequest {
    #[schema(schema_with = text_schema, required)]
    text: Value,
    /// Paraphrases wanted for each text. Default 3. Each beam yields at most one.
    #[schema(minimum = 1, maximum = 32)]
    n: Option<i64>,
    #[serde(default)]
    #[schema(schema_with = keywords_schema)]
    keywords: Value,
    /// A name from `/info`, in any letter case: `0S`, `1S`, `4S`, `1S.V` or `4S.V`, each also with `.C`, or a loaded file's.
    template: Option<String>,
    /// A name from `/info`: `none`, `small`, `huge`, `fresh` or `varied`.
    preset: Option<String>,
    decoding: Option<Overrides>,
    /// Shots in place of the template's own.
    #[schema(max_items = 16)]
    examples: Option<Vec<Example>>,
    /// Accepted and returned. The presets draw nothing.
    #[schema(format = "uint64")]
    seed: Option<u64>,
    /// Drops candidates whose `meaning` is lower. The default is in `/info`. Not with `raw`.
    #[schema(minimum = 0, maximum = 1)]
    min_meaning: Option<f64>,
    /// The kinds of literal that must survive. The default is all. Not with `raw`.
    preserve: Option<Vec<Kind>>,
    /// Drops candidates whose `edit_distance` is lower. Not with `raw`.
    #[schema(minimum = 0, maximum = 1)]
    min_distance: Option<f64>,
    /// Shortens the server's deadline.
    #[schema(minimum = 1)]
    timeout_ms: Option<i64>,
    /// Returns the best `n` beams as written, with no checks, and each with its `completion` and `followed_scheme`.
    raw: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct LlmReply {
    model: String,
    /// The model's commit on the hub; `local` for a folder, `remote` for another server's.
    revision: String,
    #[schema(format = "uint64")]
    seed: u64,
    /// Null for a model that does not chat.
    #[schema(required)]
    template: Option<String>,
    preset: &'static str,
    /// The preset after the request's overrides.
    decoding: Decoding,
    /// One for each text, in input order.
    results: Vec<TextResult>,
}

/// Reword one text or many with a language model.
#[utoipa::path(post, path = "/llm-paraphrase", tag = "paraphrase", request_body = LlmRequest, responses(
    (status = 200, description = "The paraphrases", body = LlmReply),
    (status = 400, description = "The body is not JSON", body = ErrorBody),
    (status = 413, description = "The body is over the limit", body = ErrorBody),
    (status = 422, description = "A field is unknown, blank or out of range, or the backend cannot honour it", body = ErrorBody),
    (status = 429, description = "The queue is full; see Retry-After", body = ErrorBody),
    (status = 500, description = "The batch failed", body = ErrorBody),
    (status = 501, description = "The route is switched off", body = ErrorBody),
    (status = 502, description = "The backend failed", body = ErrorBody),
    (status = 503, description = "The model is still loading, and the message says how far it is; or the server is draining. See Retry-After", body = ErrorBody),
    (status = 504, description = "The deadline passed, or the backend timed out", body = ErrorBody),
))]
pub async fn llm_paraphrase(
    State(state): State<Arc<AppState>>,
    JsonBody(body): JsonBody<LlmRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let switched_off = || {
        ApiError::new(
            StatusCode::NOT_IMPLEMENTED,
            "llm_disabled",
            "this server was started with --no-llm; use /paraphrase",
        )
    };
    let llm = state.llm.as_ref().ok_or_else(switched_off)?;
    let LlmRequest { text, n, keywords, seed, min_meaning, min_distance, preserve, timeout_ms, raw, .. } = body;
    let fields = Fields { text, n, keywords, seed, min_meaning, min_distance, preserve, timeout_ms, raw };
    let Validated { items, request, seed, timeout_ms } = fields.validate(&state.limits, LLM_MIN_MEANING)?;
    let choices = Choices {
        template: body.template,
        preset: body.preset,
        overrides: body.decoding.unwrap_or_default(),
        examples: body.examples,
    };
    // First against what is known so far, so that a bad request starts no download.
    choices.settle(&llm.templates, llm.abilities())?;

    let work = async {
        let backend = backend(llm)?;
        let ask = Arc::new(choices.settle(&llm.templates, backend.abilities())?);
        let paraphraser = state.paraphraser.get().ok_or_else(ApiError::loading)?;
        let (response, usage) = by_deadline(timeout_ms, paraphraser.llm_paraphrase(request, &backend, &ask)).await?;
        Ok::<_, ApiError>((backend, ask, response, usage))
    };
    let (backend, ask, response, usage) = work.await.inspect_err(|error| state.metrics.record_llm_failure(error))?;
    state.metrics.record_response(&response);
    state.metrics.record_llm_usage(usage);

    let (model, revision) = backend.identity();
    let reply = LlmReply {
        model: model.into(),
        revision: revision.into(),
        seed,
        template: ask.template.as_ref().map(|template| template.name.clone()),
        preset: ask.preset,
        decoding: ask.decoding,
        results: items.results(response.results),
    };
    Ok(([("server-timing", server_timing(&response.timings))], Json(reply)))
}

/// Starts loading it, if that is due.
fn backend(llm: &ServedLlm) -> Result<Backend, ApiError> {
    let loading = |progress: &str| {
        ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "loading",
            format!("the LLM is still loading ({progress}); try again shortly"),
        )
    };
    match llm.loader.demand() {
        Status::Ready(backend) => Ok(backend),
        Status::Idle => Err(loading("starting")),
        Status::Loading(progress) => Err(loading(&progress)),
        Status::Failed(cause, _) => Err(ApiError::new(StatusCode::BAD_GATEWAY, "llm_load_failed", cause)),
    }
}
