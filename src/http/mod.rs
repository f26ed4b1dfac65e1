//! The HTTP interface: routes, wire types, errors, metrics and the OpenAPI spec.

mod access;
mod admission;
mod body;
mod bounds;
mod common;
mod connections;
mod error;
mod items;
mod llm_paraphrase;
mod metrics;
mod observe;
mod paraphrase;
mod playground;
mod request;
mod score;
mod spec;
mod state;
mod status;
mod work;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{Method, StatusCode, Uri},
    middleware,
    response::IntoResponse,
    routing::get,
};
use tower_http::catch_panic::CatchPanicLayer;
use utoipa_axum::{router::OpenApiRouter, routes};
use utoipa_swagger_ui::{Config, SwaggerUi};

use self::error::ApiError;
pub use self::{
    access::Access,
    admission::Admission,
    connections::Connections,
    metrics::Metrics,
    state::{AppState, Limits, ServedLlm, ServedModel},
};

/// The routes that use a worker.
fn working_routes() -> OpenApiRouter<Arc<AppState>> {
    OpenApiRouter::default()
        .routes(routes!(paraphrase::paraphrase))
        .routes(routes!(llm_paraphrase::llm_paraphrase))
        .routes(routes!(score::score))
}

fn status_routes() -> OpenApiRouter<Arc<AppState>> {
    OpenApiRouter::default()
        .routes(routes!(status::health))
        .routes(routes!(status::ready))
        .routes(routes!(status::info))
        .routes(routes!(status::metrics))
}

fn openapi() -> utoipa::openapi::OpenApi {
    spec::complete(working_routes().merge(status_routes()).into_openapi())
}

/// The spec, as `openapi/openapi.json` holds it.
pub fn openapi_json() -> serde_json::Result<String> {
    openapi().to_pretty_json()
}

/// The working routes alone, for a caller in this process.
pub fn local_router(state: Arc<AppState>) -> Router {
    Router::from(working_routes()).layer(DefaultBodyLimit::max(state.limits.max_body_bytes)).with_state(state)
}

pub fn router(state: Arc<AppState>, access: Access) -> Router {
    // Without this, the page would send the spec's address to an outside validator.
    let offline = Config::default().validator_url("none");
    let router = Router::from(working_routes())
        .route_layer(middleware::from_fn_with_state(state.clone(), admission::admit))
        .merge(status_routes())
        .merge(SwaggerUi::new("/docs").url("/openapi.json", openapi()).config(offline))
        .route("/", get(playground::playground))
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
        .layer(middleware::from_fn_with_state(access.key, access::authenticate));
    let router = access.cors.into_iter().fold(router, Router::layer);
    router.layer(middleware::from_fn_with_state(state.clone(), observe::observe)).with_state(state)
}
