//! Reads a JSON body, whatever its content type, with errors that name the field.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{AppState, error::ApiError};

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<AppState>> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &Arc<AppState>) -> Result<Self, ApiError> {
        let limit = state.limits.client_timeout_ms;
        let read = tokio::time::timeout(Duration::from_millis(limit), Bytes::from_request(request, state)).await;
        let late = |_| {
            ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                "request_timeout",
                format!("the body did not arrive within {limit} ms"),
            )
        };
        let bytes = read.map_err(late)?.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                let message = format!("the body is over the limit of {} bytes", state.limits.max_body_bytes);
                ApiError::new(status, "body_too_large", message)
            }
            _ => ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", "the body could not be read to its end"),
        })?;
        parse(&bytes).map(Self)
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let value: Value =
        serde_json::from_slice(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)).map_err(|error| {
            ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", format!("the body is not JSON: {error}"))
        })?;
    if !value.is_object() {
        let message = r#"the body must be a JSON object, such as {"text": "Where is my parcel?"}"#;
        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_value", message));
    }
    from_value(value, "")
}

/// Reads an object whose fields errors name after `prefix`.
pub fn from_value<T: DeserializeOwned>(value: Value, prefix: &str) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let cause = error.inner().to_string();
        if let Some(field) = cause.strip_prefix("missing field ") {
            let within = error.path().iter().next().map_or(String::new(), |_| format!("{}.", error.path()));
            let param = format!("{prefix}{within}{}", field.trim_matches('`'));
            return ApiError::field("missing_field", &param, format!("{param} is required"));
        }
        let code = if cause.starts_with("unknown field") { "unknown_field" } else { "invalid_value" };
        let plain = [("expected i64", "expected an integer"), ("expected u64", "expected an integer of 0 or more")];
        let cause = plain.iter().fold(cause, |cause, (rust, words)| cause.replace(rust, words));
        let cause = cause.replace("expected f64", "expected a number").replace("unknown variant", "unknown name");
        let param = format!("{prefix}{}", error.path());
        ApiError::field(code, &param, format!("{param}: {cause}"))
    })
}
