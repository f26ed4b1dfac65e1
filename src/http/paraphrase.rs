//! `POST /paraphrase`.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    AppState,
    body::JsonBody,
    common::{TextResult, Validated},
    error::{ApiError, ErrorBody},
    request::ParaphraseRequest,
    work::{by_deadline, server_timing},
};

#[derive(Serialize, ToSchema)]
struct ParaphraseReply {
    model: String,
    /// Changes whenever the model's weights or config do.
    revision: String,
    #[schema(format = "uint64")]
    seed: u64,
    /// One for each text, in input order.
    results: Vec<TextResult>,
}

/// Reword one text or many.
#[utoipa::path(post, path = "/paraphrase", tag = "paraphrase", request_body = ParaphraseRequest, responses(
    (status = 200, description = "The paraphrases", body = ParaphraseReply, headers(
        ("x-request-id" = String, description = "Names the request in the log"),
        ("server-timing" = String, description = "Milliseconds in the queue and in each stage"),
    )),
    (status = 400, description = "The body is not JSON", body = ErrorBody),
    (status = 413, description = "The body is over the limit", body = ErrorBody),
    (status = 422, description = "A field is unknown, blank or out of range, or the work is too much", body = ErrorBody),
    (status = 429, description = "The queue is full; see Retry-After", body = ErrorBody),
    (status = 500, description = "The batch failed", body = ErrorBody),
    (status = 503, description = "The model is still loading, or the server is draining; see Retry-After", body = ErrorBody),
    (status = 504, description = "The deadline passed", body = ErrorBody),
))]
pub async fn paraphrase(
    State(state): State<Arc<AppState>>,
    JsonBody(body): JsonBody<ParaphraseRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let (Validated { items, request, seed, timeout_ms }, diffusion) = body.validate(&state.models, &state.limits)?;
    let model = &state.models[diffusion.model];
    let work = state.paraphraser.get().ok_or_else(ApiError::loading)?.paraphrase(request, diffusion);
    let response = by_deadline(timeout_ms, work).await?;
    state.metrics.record_response(&response);

    let reply = ParaphraseReply {
        model: model.name.clone(),
        revision: model.revision.clone(),
        seed,
        results: items.results(response.results),
    };
    Ok(([("server-timing", server_timing(&response.timings))], Json(reply)))
}
