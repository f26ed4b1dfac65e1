//! `POST /score`.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    AppState, Limits,
    body::JsonBody,
    error::{ApiError, ErrorBody},
    items::fault,
    work::{by_deadline, server_timing},
};
use crate::pipeline::Score;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"pairs": [{"source": "Lock the door.", "candidate": "Make sure the door is locked."}]}))]
pub struct ScoreRequest {
    #[schema(min_items = 1)]
    pairs: Vec<Pair>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Pair {
    source: String,
    candidate: String,
}

#[derive(Serialize, ToSchema)]
struct ScoreReply {
    /// One for each pair, in input order.
    scores: Vec<Score>,
}

impl ScoreRequest {
    fn validate(self, limits: &Limits) -> Result<Vec<(String, String)>, ApiError> {
        let (count, limit) = (self.pairs.len(), limits.max_texts);
        if count == 0 {
            return Err(ApiError::field("blank_text", "pairs", "pairs is an empty array"));
        }
        if count > limit {
            return Err(ApiError::field(
                "too_many_texts",
                "pairs",
                format!("pairs has {count} items and the limit is {limit}"),
            ));
        }
        let pair = |(index, Pair { source, candidate })| {
            let fault = |text, field| fault(text, &format!("pairs[{index}].{field}"), limits);
            let error = fault(&source, "source").or_else(|| fault(&candidate, "candidate"));
            error.map_or(Ok((source, candidate)), Err)
        };
        self.pairs.into_iter().enumerate().map(pair).collect()
    }
}

/// Score how well each candidate keeps its source's meaning, and how far its wording is.
#[utoipa::path(post, path = "/score", tag = "paraphrase", request_body = ScoreRequest, responses(
    (status = 200, description = "The scores", body = ScoreReply),
    (status = 400, description = "The body is not JSON", body = ErrorBody),
    (status = 413, description = "The body is over the limit", body = ErrorBody),
    (status = 422, description = "A field is unknown, blank or too long, or there are too many pairs", body = ErrorBody),
    (status = 429, description = "The queue is full; see Retry-After", body = ErrorBody),
    (status = 500, description = "The batch failed", body = ErrorBody),
    (status = 503, description = "The model is still loading, or the server is draining; see Retry-After", body = ErrorBody),
    (status = 504, description = "The deadline passed", body = ErrorBody),
))]
pub async fn score(
    State(state): State<Arc<AppState>>,
    JsonBody(body): JsonBody<ScoreRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let pairs = body.validate(&state.limits)?;
    let work = state.paraphraser.get().ok_or_else(ApiError::loading)?.score(pairs);
    let (scores, timings) = by_deadline(state.limits.timeout_ms, work).await?;
    state.metrics.record_wait(&timings);
    Ok(([("server-timing", server_timing(&timings))], Json(ScoreReply { scores })))
}
