//! Who may call: the API key, and the origins that browsers are told to allow.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::{
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::Response,
};
use reqwest::Url;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::error::ApiError;

const OPEN_PATHS: [&str; 6] = ["/", "/health", "/ready", "/metrics", "/openapi.json", "/docs"];

/// A key's SHA-256, so that a comparison reveals not even its length.
#[derive(Clone, Copy)]
pub(super) struct Key([u8; 32]);

pub struct Access {
    pub(super) key: Option<Key>,
    pub(super) cors: Option<CorsLayer>,
}

impl Access {
    pub fn new(key: Option<&str>, origins: &[String]) -> Result<Self> {
        // A key read from a file often ends in a line break.
        let key = key.map(str::trim);
        ensure!(
            key.is_none_or(|key| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic())),
            "--api-key must be visible ASCII characters, and not blank; leave it out to serve without one"
        );
        Ok(Self {
            key: key.map(|key| Key(Sha256::digest(key).into())),
            cors: (!origins.is_empty()).then(|| cors(origins)).transpose()?,
        })
    }
}

fn cors(origins: &[String]) -> Result<CorsLayer> {
    let origin = |text: &String| {
        let url = Url::parse(text.trim())
            .ok()
            .filter(|url| url.origin().is_tuple() && url.path() == "/" && !text.contains('*'));
        let url = url.with_context(|| format!("--cors-origin must be * or like https://example.com, not {text:?}"))?;
        Ok(HeaderValue::try_from(url.origin().ascii_serialization())?)
    };
    let allowed = match origins.iter().any(|origin| origin == "*") {
        true => AllowOrigin::any(),
        false => AllowOrigin::list(origins.iter().map(origin).collect::<Result<Vec<_>>>()?),
    };
    Ok(CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(["retry-after", "server-timing", "x-request-id"].map(HeaderName::from_static))
        .max_age(Duration::from_secs(600)))
}

/// Whether the path needs no key. Any that is not listed does.
pub(super) fn is_open(path: &str) -> bool {
    OPEN_PATHS.contains(&path) || path.starts_with("/docs/")
}

pub(super) async fn authenticate(
    State(key): State<Option<Key>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if let Some(Key(expected)) = key.filter(|_| !is_open(request.uri().path())) {
        let header = |name: &str| request.headers().get(name)?.to_str().ok();
        let bearer = header(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key);
        let matches = |given: &str| bool::from(Sha256::digest(given.trim())[..].ct_eq(&expected));
        if !bearer.into_iter().chain(header("x-api-key")).any(matches) {
            let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
        }
    }
    Ok(next.run(request).await)
}
