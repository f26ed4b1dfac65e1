//! The fields that both paraphrase routes take, and the results that both give.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    Limits,
    bounds::{count, refuse_if, within},
    error::{ApiError, ErrorDetail},
    items::{Item, items, keywords},
};
use crate::{
    pipeline::{Keywords, Paraphrases, Request, Text},
    text::literals::Kind,
};

const DEFAULT_N: usize = 3;
pub const MAX_N: usize = 32;

pub struct Fields {
    pub text: Value,
    pub n: Option<i64>,
    pub keywords: Value,
    pub seed: Option<u64>,
    pub min_meaning: Option<f64>,
    pub min_distance: Option<f64>,
    pub preserve: Option<Vec<Kind>>,
    pub timeout_ms: Option<i64>,
    pub raw: Option<bool>,
}

/// A request that can be run.
pub struct Validated {
    pub items: Items,
    /// Holds the texts without an error.
    pub request: Request,
    pub seed: u64,
    pub timeout_ms: u64,
}

/// Each text, with its error if it has one.
pub struct Items(Vec<(Item, Option<ApiError>)>);

impl Fields {
    pub fn validate(self, limits: &Limits, default_min_meaning: f64) -> Result<Validated, ApiError> {
        let raw = self.raw.unwrap_or(false);
        let min_distance = within("min_distance", self.min_distance, 0.0..=1.0)?.unwrap_or(0.0);
        let min_meaning = within("min_meaning", self.min_meaning, 0.0..=1.0)?;
        for (param, is_set) in [
            ("min_distance", min_distance > 0.0),
            ("min_meaning", min_meaning > Some(0.0)),
            ("preserve", self.preserve.as_ref().is_some_and(|kinds| !kinds.is_empty())),
        ] {
            refuse_if(is_set && raw, param, &format!("{param} cannot be used with raw, which drops nothing"))?;
        }
        let n = count("n", self.n, 1..=MAX_N)?.unwrap_or(DEFAULT_N);
        let timeout_ms = match self.timeout_ms {
            Some(..=0) => return Err(ApiError::field("invalid_value", "timeout_ms", "timeout_ms must be at least 1")),
            asked => asked.map_or(limits.timeout_ms, |asked| limits.timeout_ms.min(asked as u64)),
        };

        let items = items(self.text, limits)?;
        let (shared, mut texts) = (keywords(&self.keywords, "keywords", &Keywords::default(), limits)?, Vec::new());
        for (index, (item, error)) in items.iter().enumerate() {
            let keywords = keywords(&item.keywords, &format!("text[{index}].keywords"), &shared, limits)?;
            texts.extend(error.is_none().then(|| Text { text: item.text.clone(), keywords }));
        }
        let request = Request {
            texts,
            n,
            raw,
            min_meaning: min_meaning.unwrap_or(default_min_meaning),
            min_distance,
            preserve: self.preserve.unwrap_or(Kind::ALL.into()),
            max_work: limits.max_work,
            deadline: Instant::now().checked_add(Duration::from_millis(timeout_ms)),
        };
        // Below 2^53, so that JavaScript can send it back unchanged.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u64>() >> 11);
        Ok(Validated { items: Items(items), request, seed, timeout_ms })
    }
}

#[derive(Serialize, ToSchema)]
pub struct TextResult {
    /// The item's `id`, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Value>,
    text: String,
    #[serde(flatten)]
    #[schema(inline)]
    found: Paraphrases,
    /// Set for a blank or overlong item of an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    error: Option<ErrorDetail>,
}

impl Items {
    /// `found` has one for each item without an error.
    pub fn results(self, found: Vec<Paraphrases>) -> Vec<TextResult> {
        let mut found = found.into_iter();
        let result = |(item, error): (Item, Option<ApiError>)| TextResult {
            id: item.id,
            text: item.text,
            found: if error.is_none() { found.next().unwrap_or_default() } else { Paraphrases::default() },
            error: error.map(|error| error.detail),
        };
        self.0.into_iter().map(result).collect()
    }
}
