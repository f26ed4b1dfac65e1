//! The one shape of every error.

use axum::{
    Json,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    batching::QueueError,
    llm::{LlmError, Refusal},
    pipeline::PipelineError,
};

#[derive(Debug, Serialize, ToSchema)]
pub struct ErrorBody {
    error: ErrorDetail,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ErrorDetail {
    /// An open set, such as `invalid_value` or `queue_full`.
    pub code: &'static str,
    /// The cause, and the limit or the valid choices.
    message: String,
    /// The request field at fault, if one is.
    #[schema(required)]
    param: Option<String>,
}

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub detail: ErrorDetail,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, detail: ErrorDetail { code, message: message.into(), param: None } }
    }

    /// A 422 about one field.
    pub fn field(code: &'static str, param: impl Into<String>, message: impl Into<String>) -> Self {
        let mut error = Self::new(StatusCode::UNPROCESSABLE_ENTITY, code, message);
        error.detail.param = Some(param.into());
        error
    }

    pub fn loading() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "loading", "the model is still loading; try again shortly")
    }

    pub fn internal() -> Self {
        let message = "the request failed inside the server; its log has the cause";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", message)
    }
}

impl From<PipelineError> for ApiError {
    fn from(error: PipelineError) -> Self {
        match error {
            PipelineError::TooMuchWork { .. } => Self::field("too_much_work", "text", error.to_string()),
            PipelineError::PairTooLong { index, .. } => {
                Self::field("text_too_long", format!("pairs[{index}]"), error.to_string())
            }
            PipelineError::Queue(QueueError::Full) => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", "the queue is full; try again shortly")
            }
            PipelineError::Queue(QueueError::Failed) => {
                let message = "the batch that held this request failed; the server's log has the cause";
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "batch_failed", message)
            }
            PipelineError::Llm(error) => error.into(),
            PipelineError::Internal(cause) => {
                tracing::error!("{cause:#}");
                Self::internal()
            }
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal { code, param, message }: Refusal) -> Self {
        Self::field(code, param, message)
    }
}

impl From<LlmError> for ApiError {
    fn from(error: LlmError) -> Self {
        match error {
            LlmError::Refused(refusal) => refusal.into(),
            LlmError::Failed(_) => Self::new(StatusCode::BAD_GATEWAY, "llm_failed", error.to_string()),
            LlmError::TimedOut(_) => Self::new(StatusCode::GATEWAY_TIMEOUT, "llm_timeout", error.to_string()),
            LlmError::Queue(cause) => PipelineError::Queue(cause).into(),
            LlmError::Internal(cause) => PipelineError::Internal(cause).into(),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(ErrorBody { error: self.detail })).into_response();
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Gives the common shape to errors that a library made, such as a missing file under `/docs/`.
pub async fn wrap_bare_errors(request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    let status = response.status();
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || status.as_u16() < 400 {
        return response;
    }
    let code = if status == StatusCode::NOT_FOUND { "not_found" } else { "http_error" };
    ApiError::new(status, code, status.canonical_reason().unwrap_or("error").to_lowercase()).into_response()
}
