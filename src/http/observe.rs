//! Gives each request an id, a trace, a log line and its metrics. Users' text is never logged.

use std::{collections::HashMap, sync::Arc, time::Instant};

use axum::{
    extract::{MatchedPath, Request, State},
    http::HeaderValue,
    middleware::Next,
    response::Response,
};
use opentelemetry::{propagation::TextMapPropagator, trace::Status};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::AppState;
use crate::telemetry::SPANS;

const REQUEST_ID: &str = "x-request-id";
/// nginx's code for a client that left before its reply.
const CLIENT_GONE: u16 = 499;
/// Not traced, and logged only at `debug`.
const QUIET_ROUTES: [&str; 3] = ["/health", "/ready", "/metrics"];

pub async fn observe(State(state): State<Arc<AppState>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(|id| is_plain_id(id));
    let id = given.map_or_else(|| format!("{:032x}", rand::random::<u128>()), str::to_owned);
    let route = match request.extensions().get::<MatchedPath>().map(MatchedPath::as_str) {
        Some(path) if path.starts_with("/docs") => "/docs",
        path => path.unwrap_or("unmatched"),
    };
    let span = tracing::info_span!("request", request_id = %id, method = %request.method(), route = %route);
    let trace = if QUIET_ROUTES.contains(&route) { Span::none() } else { trace(&request, route, &id) };
    let (route, started) = (route.to_owned(), Instant::now());
    let mut record = Record { state, span: span.clone(), trace: trace.clone(), route, status: CLIENT_GONE, started };

    let mut response = next.run(request).instrument(trace).instrument(span).await;
    record.status = response.status().as_u16();
    if let Ok(id) = HeaderValue::from_str(&id) {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}

/// The exported span, which goes on from the caller's `traceparent`.
fn trace(request: &Request, route: &str, id: &str) -> Span {
    let span = tracing::info_span!(
        target: SPANS,
        "http",
        otel.name = %format_args!("{} {route}", request.method()),
        otel.kind = "server",
        http.request.method = %request.method(),
        http.route = route,
        request_id = id,
    );
    let header = |name: &str| Some((name.to_owned(), request.headers().get(name)?.to_str().ok()?.to_owned()));
    let headers: HashMap<String, String> = ["traceparent", "tracestate"].into_iter().filter_map(header).collect();
    // It fails only when nothing is exported.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    span
}

/// Whether a caller's id is safe to log and echo.
fn is_plain_id(id: &str) -> bool {
    (1..=128).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

/// Reports when dropped, so that an abandoned request is counted too.
struct Record {
    state: Arc<AppState>,
    span: Span,
    trace: Span,
    route: String,
    status: u16,
    started: Instant,
}

impl Drop for Record {
    fn drop(&mut self) {
        let (status, time) = (self.status, self.started.elapsed());
        self.state.metrics.record_request(&self.route, status, time);
        self.trace.set_attribute("http.response.status_code", i64::from(status));
        if status >= 500 {
            self.trace.set_status(Status::error(""));
        }
        let duration_ms = time.as_millis() as u64;
        if QUIET_ROUTES.contains(&self.route.as_str()) {
            tracing::debug!(parent: &self.span, status, duration_ms, "finished");
        } else {
            tracing::info!(parent: &self.span, status, duration_ms, "finished");
        }
    }
}
