//! `GET /`: one page, with its style and script inline.

use axum::{
    http::header,
    response::{Html, IntoResponse},
};

const PAGE: &str = concat!(
    include_str!("page.html"),
    "<style>\n",
    include_str!("style.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("script.js"),
    "</script>\n"
);
/// The page loads nothing, and talks only to its own server.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub async fn playground() -> impl IntoResponse {
    ([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(PAGE))
}
