//! The HTTP interface: routes, wire types, errors, metrics and the OpenAPI spec.

mod body;
mod bounds;
mod common;
mod error;
mod items;
mod llm_paraphrase;
mod metrics;
mod observe;
mod paraphrase;
mod request;
mod score;
mod state;
mod status;
mod work;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{Method, StatusCode, Uri},
    middleware,
    response::{IntoResponse, Redirect},
    routing::get,
};
use tower_http::catch_panic::CatchPanicLayer;
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};
use utoipa_swagger_ui::{Config, SwaggerUi};

use self::error::ApiError;
pub use self::{
    metrics::Metrics,
    state::{AppState, Limits, ServedLlm, ServedModel},
};

#[derive(OpenApi)]
#[openapi(info(
    title = "paraphrased",
    description = "Fluent rewordings of English text, from latent diffusion over BART or from a language model."
))]
struct Spec;

fn documented_routes() -> OpenApiRouter<Arc<AppState>> {
    let mut spec = Spec::openapi();
    spec.info.license = None;
    OpenApiRouter::with_openapi(spec)
        .routes(routes!(paraphrase::paraphrase))
        .routes(routes!(llm_paraphrase::llm_paraphrase))
        .routes(routes!(score::score))
        .routes(routes!(status::health))
        .routes(routes!(status::ready))
        .routes(routes!(status::info))
        .routes(routes!(status::metrics))
}

/// The spec, as `openapi/openapi.json` holds it.
pub fn openapi_json() -> serde_json::Result<String> {
    documented_routes().into_openapi().to_pretty_json()
}

pub fn router(state: Arc<AppState>) -> Router {
    let (routes, spec) = documented_routes().split_for_parts();
    // Without this, the page would send the spec's address to an outside validator.
    let offline = Config::default().validator_url("none");
    routes
        .merge(SwaggerUi::new("/docs").url("/openapi.json", spec).config(offline))
        .route("/", get(Redirect::temporary("/docs/")))
        .fallback(async |uri: Uri| {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "not_found",
                format!("there is no route {}; /docs lists them", uri.path()),
            )
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            let message = format!("{} does not take {method}; the Allow header lists what it takes", uri.path());
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
        })
        .layer(DefaultBodyLimit::max(state.limits.max_body_bytes))
        .layer(CatchPanicLayer::custom(|_| ApiError::internal().into_response()))
        .layer(middleware::from_fn(error::wrap_bare_errors))
        .layer(middleware::from_fn_with_state(state.clone(), observe::observe))
        .with_state(state)
}
