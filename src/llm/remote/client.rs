//! JSON calls to the LLM server, with timeouts and retries. The key leaves only in their `Authorization` header.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use reqwest::{
    StatusCode, Url,
    header::{self, HeaderMap, HeaderValue},
    redirect,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Kind, Options};
use crate::{llm::LlmError, nn::hub::install_tls};

const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_QUOTED_CHARS: usize = 300;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A server that asks for a longer pause is not waited for.
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub struct Client {
    http: reqwest::Client,
    /// Paths are appended to its own.
    base: Url,
    key: Option<String>,
    timeout: Duration,
    retries: u32,
}

/// Why one try failed.
enum Fault {
    TimedOut,
    Lasting(String),
    /// Worth another try, after the pause that the server asked for, if it did.
    Passing(String, Option<Duration>),
}

impl Client {
    pub fn new(options: &Options) -> Result<Self> {
        let url = Url::parse(&options.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut base = url.context("--llm-url must start with http:// or https://")?;
        ensure!(
            base.username().is_empty() && base.password().is_none(),
            "--llm-url must not hold a password; use --llm-api-key"
        );
        let path = match (options.kind, base.path().trim_end_matches('/')) {
            (Kind::Openai, "") => "/v1".to_owned(),
            (Kind::Openai, path) => path.trim_end_matches("/chat/completions").to_owned(),
            (_, path) => path.trim_end_matches("/v1").to_owned(),
        };
        base.set_path(&path);

        let key = options.key.as_deref().map(str::trim).filter(|key| !key.is_empty());
        let mut headers = HeaderMap::new();
        if let Some(key) = key {
            let mut value = HeaderValue::try_from(format!("Bearer {key}"))
                .ok()
                .context("--llm-api-key holds a character that no header can")?;
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        install_tls();
        let http = reqwest::Client::builder()
            .user_agent(concat!("paraphrased/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .timeout(options.timeout);
        Ok(Self {
            http: http.build()?,
            base,
            key: key.map(String::from),
            timeout: options.timeout,
            retries: options.retries,
        })
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, LlmError> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        let mut tries = 1;
        let cause = loop {
            match self.try_once(&url, body).await {
                Ok(bytes) => {
                    let unreadable = |_| {
                        LlmError::Failed(format!(
                            "its reply to {path} is not what this kind of server sends; check --llm-kind"
                        ))
                    };
                    return serde_json::from_slice(&bytes).map_err(unreadable);
                }
                Err(Fault::TimedOut) => return Err(LlmError::TimedOut(self.timeout.as_millis())),
                Err(Fault::Passing(cause, Some(pause))) if pause > MAX_PAUSE => {
                    break format!("{cause}; it asks for a pause of {} s", pause.as_secs());
                }
                Err(Fault::Passing(_, pause)) if tries <= self.retries => {
                    let backoff = FIRST_PAUSE.mul_f64(2f64.powi(tries as i32 - 1) * (1.0 + rand::random::<f64>()));
                    tokio::time::sleep(pause.unwrap_or(backoff.min(MAX_PAUSE))).await;
                    tries += 1;
                }
                Err(Fault::Passing(cause, _)) if tries > 1 => break format!("{cause} ({tries} tries)"),
                Err(Fault::Passing(cause, _) | Fault::Lasting(cause)) => break cause,
            }
        };
        Err(LlmError::Failed(format!("{path} {cause}")))
    }

    async fn try_once(&self, url: &Url, body: &Value) -> Result<Vec<u8>, Fault> {
        let broken = |error: reqwest::Error| match error.is_timeout() {
            true => Fault::TimedOut,
            false => Fault::Passing(
                format!("could not be reached: {}", anyhow::Error::from(error.without_url()).root_cause()),
                None,
            ),
        };
        let mut response = self.http.post(url.clone()).json(body).send().await.map_err(broken)?;
        let (status, pause, mut bytes) = (response.status(), pause(response.headers()), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            bytes.extend(chunk);
            if bytes.len() > MAX_REPLY_BYTES {
                return Err(Fault::Lasting(format!("answered with over {MAX_REPLY_BYTES} bytes")));
            }
        }
        if !status.is_success() {
            // Its message may quote the user's text, so only the reply has that.
            tracing::warn!("the LLM server answered {status}");
        }
        let cause = || format!("answered {status}: {}", self.quote(&bytes));
        match status.as_u16() {
            200..300 => Ok(self.without_key(&String::from_utf8_lossy(&bytes)).into_bytes()),
            // Such a reply may quote part of the key.
            401 | 403 => Err(Fault::Lasting(format!("answered {status}; check --llm-api-key"))),
            408 | 429 | 500.. if status != StatusCode::NOT_IMPLEMENTED => Err(Fault::Passing(cause(), pause)),
            _ => Err(Fault::Lasting(cause())),
        }
    }

    /// The start of an error's message, in whichever shape it came.
    fn quote(&self, body: &[u8]) -> String {
        let (json, text) = (serde_json::from_slice::<Value>(body).unwrap_or_default(), String::from_utf8_lossy(body));
        let message = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]]
            .into_iter()
            .find_map(Value::as_str);
        let message = message.unwrap_or(&text);
        let message = self.key.iter().fold(message.to_owned(), |message, key| message.replace(key, "[key]"));
        crate::text::single_spaced(&message).chars().take(MAX_QUOTED_CHARS).collect()
    }

    /// A short key is a placeholder such as "ollama" or "none", which a sentence may hold by chance.
    fn without_key(&self, text: &str) -> String {
        self.key.iter().filter(|key| key.len() >= 16).fold(text.to_owned(), |text, key| text.replace(key, "[key]"))
    }
}

/// What `retry-after-ms` or `Retry-After` asks for.
fn pause(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds = |name, scale: f64| Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? * scale).ok();
    let date = || {
        Some(
            httpdate::parse_http_date(text("retry-after")?).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
        )
    };
    seconds("retry-after-ms", 1e-3).or_else(|| seconds("retry-after", 1.0)).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_read_in_each_of_its_forms() {
        let read = |name, value: &str| {
            pause(&HeaderMap::from_iter([(header::HeaderName::from_static(name), value.parse().unwrap())]))
        };
        assert_eq!(read("retry-after", "3"), Some(Duration::from_secs(3)));
        assert_eq!(read("retry-after-ms", "1500"), Some(Duration::from_millis(1500)));
        assert_eq!(read("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert!(read("retry-after", "Fri, 31 Dec 2100 23:59:59 GMT") > Some(MAX_PAUSE));
        assert_eq!(["-1", "NaN", "soon"].map(|value| read("retry-after", value)), [None; 3]);
    }
}
