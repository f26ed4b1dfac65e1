//! What the routes that use the worker share: the deadline, and the report of where the time went.

use std::time::Duration;

use axum::http::StatusCode;

use super::error::ApiError;
use crate::{batching::Timings, pipeline::PipelineError};

pub async fn by_deadline<T>(
    timeout_ms: u64,
    work: impl Future<Output = Result<T, PipelineError>>,
) -> Result<T, ApiError> {
    let passed = |_| {
        ApiError::new(
            StatusCode::GATEWAY_TIMEOUT,
            "deadline_exceeded",
            format!("the deadline of {timeout_ms} ms passed"),
        )
    };
    Ok(tokio::time::timeout(Duration::from_millis(timeout_ms), work).await.map_err(passed)??)
}

pub fn server_timing(timings: &Timings) -> String {
    let stages: Vec<String> =
        timings.0.iter().map(|(stage, time)| format!("{stage};dur={:.1}", time.as_secs_f64() * 1e3)).collect();
    if stages.is_empty() { "queue;dur=0".into() } else { stages.join(", ") }
}
