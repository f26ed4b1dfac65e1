//! Gives each request an id, a span, a log line and its metrics. Users' text is never logged.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{MatchedPath, Request, State},
    http::HeaderValue,
    middleware::Next,
    response::Response,
};
use tracing::{Instrument, Span};

use super::AppState;

const REQUEST_ID: &str = "x-request-id";
/// nginx's code for a client that left before its reply.
const CLIENT_GONE: u16 = 499;

pub async fn observe(State(state): State<Arc<AppState>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(|id| is_plain_id(id));
    let id = given.map_or_else(|| format!("{:032x}", rand::random::<u128>()), str::to_owned);
    let route = match request.extensions().get::<MatchedPath>().map(MatchedPath::as_str) {
        Some(path) if path.starts_with("/docs") => "/docs",
        path => path.unwrap_or("unmatched"),
    };
    let span = tracing::info_span!("request", request_id = %id, method = %request.method(), route = %route);
    let mut record =
        Record { state, span: span.clone(), route: route.to_owned(), status: CLIENT_GONE, started: Instant::now() };

    let mut response = next.run(request).instrument(span).await;
    record.status = response.status().as_u16();
    if let Ok(id) = HeaderValue::from_str(&id) {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}

/// Whether a caller's id is safe to log and echo.
fn is_plain_id(id: &str) -> bool {
    (1..=128).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

/// Reports when dropped, so that an abandoned request is counted too.
struct Record {
    state: Arc<AppState>,
    span: Span,
    route: String,
    status: u16,
    started: Instant,
}

impl Drop for Record {
    fn drop(&mut self) {
        let (status, time) = (self.status, self.started.elapsed());
        self.state.metrics.record_request(&self.route, status, time);
        let duration_ms = time.as_millis() as u64;
        if matches!(self.route.as_str(), "/health" | "/ready" | "/metrics") {
            tracing::debug!(parent: &self.span, status, duration_ms, "finished");
        } else {
            tracing::info!(parent: &self.span, status, duration_ms, "finished");
        }
    }
}
