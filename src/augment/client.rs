//! Sends texts to the routes, in this process or on a server. Either way they give the same replies.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::{Router, body::Body, http::Request};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use reqwest::{StatusCode, Url, header::RETRY_AFTER, redirect};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::nn::hub::install_tls;

/// How long to go on asking a server that is busy or loading.
const BUSY_PATIENCE: Duration = Duration::from_secs(3600);
/// Tries of a request that meets a fault.
const TRIES: u32 = 6;
const PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// Twice a server's default deadline.
const TIMEOUT: Duration = Duration::from_secs(600);

pub enum Target {
    Local(Router),
    Remote { http: reqwest::Client, base: Url, key: Option<String> },
}

impl Target {
    pub fn remote(url: &str, key: Option<&str>) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.context("--url must start with http:// or https://")?;
        install_tls();
        let http = reqwest::Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT).build()?;
        Ok(Self::Remote { http, base, key: key.map(|key| key.trim().into()) })
    }

    async fn post(&self, route: &str, body: &Value) -> Result<reqwest::Response> {
        match self {
            Self::Local(router) => {
                let request = Request::post(route).body(Body::from(body.to_string()))?;
                let (head, body) = TowerToHyperService::new(router.clone()).call(request).await?.into_parts();
                Ok(axum::http::Response::from_parts(head, axum::body::to_bytes(body, usize::MAX).await?).into())
            }
            Self::Remote { http, base, key } => {
                let mut url = base.clone();
                url.set_path(&format!("{}{route}", base.path().trim_end_matches('/').trim_end_matches(route)));
                let request = key.iter().fold(http.post(url).json(body), |request, key| request.bearer_auth(key));
                Ok(request.send().await.map_err(reqwest::Error::without_url)?)
            }
        }
    }
}

pub struct Client {
    pub target: Target,
    pub route: &'static str,
    /// Every field of a request but `text`.
    pub settings: Value,
}

/// A text's paraphrases, or why it was refused.
pub type Found = Result<Vec<String>, String>;

#[derive(Deserialize)]
struct Reply {
    results: Option<Vec<TextResult>>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct TextResult {
    paraphrases: Vec<Paraphrase>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Paraphrase {
    text: String,
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
    param: Option<String>,
}

impl Client {
    /// One for each item of a request's `text`. Items that are too much together are sent in halves.
    pub async fn paraphrase(&self, items: &[Value]) -> Result<Vec<Found>> {
        let mut body = self.settings.clone();
        body["text"] = json!(items);
        let (status, refusal) = match self.persist(&body).await? {
            (_, Reply { results: Some(results), .. }) if results.len() == items.len() => {
                let texts = |paraphrases: Vec<Paraphrase>| paraphrases.into_iter().map(|one| one.text).collect();
                let found =
                    |result: TextResult| result.error.map_or(Ok(texts(result.paraphrases)), |error| Err(error.message));
                return Ok(results.into_iter().map(found).collect());
            }
            (status, Reply { error: Some(refusal), .. }) => (status, refusal),
            (status, _) => bail!("the reply ({status}) is not a paraphrase server's; check --url"),
        };
        let blames_text =
            status == StatusCode::PAYLOAD_TOO_LARGE || refusal.param.is_some_and(|param| param.starts_with("text"));
        if items.len() > 1 && (blames_text || status == StatusCode::GATEWAY_TIMEOUT) {
            let (first, second) = items.split_at(items.len() / 2);
            return Ok([Box::pin(self.paraphrase(first)).await?, Box::pin(self.paraphrase(second)).await?].concat());
        }
        match status {
            _ if blames_text => Ok(vec![Err(refusal.message)]),
            StatusCode::UNAUTHORIZED => bail!("the server's key is missing or wrong; set --api-key"),
            _ => bail!("the request was refused ({status}): {}", refusal.message),
        }
    }

    /// Waits while the server is busy, and tries again after a fault.
    async fn persist(&self, body: &Value) -> Result<(StatusCode, Reply)> {
        let (started, mut faults, mut told) = (Instant::now(), 0, None::<Instant>);
        loop {
            let outcome = self.ask(body).await;
            let (status, asked_pause) =
                outcome.as_ref().map_or((502, None), |(status, pause, _)| (status.as_u16(), *pause));
            let pause = match status {
                429 | 503 if started.elapsed() < BUSY_PATIENCE => asked_pause.unwrap_or(4 * PAUSE),
                408 | 500 | 502 if faults + 1 < TRIES => {
                    faults += 1;
                    PAUSE * (1 << (faults - 1))
                }
                _ => return outcome.map(|(status, _, reply)| (status, reply)),
            };
            if told.is_none_or(|when| when.elapsed() > MAX_PAUSE / 2) {
                told = Some(Instant::now());
                let cause = |(status, _, reply): (StatusCode, _, Reply)| {
                    reply.error.map_or(status.to_string(), |error| error.message)
                };
                tracing::info!("waiting: {}", outcome.map_or_else(|error| format!("{error:#}"), cause));
            }
            tokio::time::sleep(pause.clamp(PAUSE, MAX_PAUSE)).await;
        }
    }

    async fn ask(&self, body: &Value) -> Result<(StatusCode, Option<Duration>, Reply)> {
        let response = self.target.post(self.route, body).await.context("cannot reach the server")?;
        let pause = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let (status, bytes) = (response.status(), response.bytes().await.context("the reply broke off")?);
        let reply = serde_json::from_slice(&bytes).unwrap_or(Reply { results: None, error: None });
        Ok((status, pause.map(Duration::from_secs), reply))
    }
}
