//! Bounds the requests under way, and lets them finish when the server stops.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use tokio::sync::{Semaphore, watch};

use super::{AppState, error::ApiError};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    Draining,
    Stopped,
}

pub struct Admission {
    limit: u32,
    /// The LLM route's slow requests have the second to themselves, so that they crowd out no others.
    lanes: [Semaphore; 2],
    phase: watch::Sender<Phase>,
}

impl Admission {
    pub fn new(limit: u32) -> Self {
        Self {
            limit,
            lanes: [(); 2].map(|()| Semaphore::new(limit as usize)),
            phase: watch::Sender::new(Phase::Serving),
        }
    }

    pub fn under_way(&self) -> usize {
        self.lanes.iter().map(|lane| self.limit as usize - lane.available_permits()).sum()
    }

    pub(super) fn ensure_serving(&self) -> Result<(), ApiError> {
        if *self.phase.borrow() == Phase::Serving { Ok(()) } else { Err(draining()) }
    }

    /// Refuses new requests, and waits for those under way.
    pub async fn drain(&self) {
        self.phase.send_replace(Phase::Draining);
        // Not by taking the permits, which would count as requests.
        while self.under_way() > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    /// Answers those under way with a 503.
    pub fn stop(&self) {
        self.phase.send_replace(Phase::Stopped);
    }
}

fn draining() -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "draining", "the server is shutting down; try again shortly")
}

/// Runs before the body is read, so that a refusal is quick and holds no memory.
pub async fn admit(State(state): State<Arc<AppState>>, request: Request, next: Next) -> Result<Response, ApiError> {
    let admission = &state.admission;
    let permit = admission.lanes[usize::from(request.uri().path() == "/llm-paraphrase")].try_acquire();
    admission.ensure_serving()?;
    let _permit = permit.map_err(|_| {
        let message = format!("the server has its limit of {} requests under way; try again shortly", admission.limit);
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", message)
    })?;
    let mut phase = admission.phase.subscribe();
    tokio::select! {
        response = next.run(request) => Ok(response),
        _ = phase.wait_for(|phase| *phase == Phase::Stopped) => Err(draining()),
    }
}
