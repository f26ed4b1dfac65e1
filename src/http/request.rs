//! The body of `POST /paraphrase`, and its validation.

use std::{fmt::Display, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Limits, ServedModel, body, error::ApiError};
use crate::{
    diffusion::{
        config::{MAX_BEAMS, MAX_GUIDANCE, MAX_STEPS},
        solver::Sampler,
    },
    engine::Settings,
    pipeline::Request,
};

const DEFAULT_N: usize = 3;
const MAX_N: usize = 32;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"text": "How can I learn to cook?", "n": 3}))]
pub struct ParaphraseRequest {
    #[schema(schema_with = text_schema, required)]
    text: Value,
    /// Paraphrases wanted for each text. Default 3.
    #[schema(minimum = 1, maximum = 32)]
    n: Option<i64>,
    /// 0 stays close to the source and 1 goes far from it. The default is the model's.
    #[schema(minimum = 0, maximum = 1)]
    diversity: Option<f64>,
    /// The same seed gives a text the same paraphrases. Drawn and returned when absent.
    seed: Option<u64>,
    /// Drops candidates whose `edit_distance` is lower. Not with `raw`.
    #[schema(minimum = 0, maximum = 1)]
    min_distance: Option<f64>,
    /// Shortens the server's deadline.
    #[schema(minimum = 1)]
    timeout_ms: Option<i64>,
    /// Denoising steps. The default is the model's.
    #[schema(minimum = 2, maximum = 1000)]
    steps: Option<i64>,
    sampler: Option<Sampler>,
    /// Classifier-free guidance; 1 is none. Needs a model whose `guidance` in `/info` is true.
    #[schema(minimum = 0, maximum = 10)]
    guidance_scale: Option<f64>,
    /// Beams of the decoder; 1 is greedy. The default is the model's.
    #[schema(minimum = 1, maximum = 16)]
    beams: Option<i64>,
    /// A name from `/info`. The default is the first.
    model: Option<String>,
    /// Returns exactly `n` samples as drawn, with no over-sampling, checks or ranking.
    raw: Option<bool>,
    /// With `raw`: adds the noise level and decoded text of every step.
    trace: Option<bool>,
}

fn text_schema() -> utoipa::openapi::schema::OneOfBuilder {
    use utoipa::{
        PartialSchema,
        openapi::{ArrayBuilder, OneOfBuilder},
    };
    let item = OneOfBuilder::new().item(String::schema()).item(Item::schema());
    OneOfBuilder::new()
        .description(Some(
            "One text, or an array of texts and `{id, text}` objects. A text may hold several sentences.",
        ))
        .item(String::schema())
        .item(ArrayBuilder::new().items(item).min_items(Some(1)))
}

#[derive(Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Item {
    /// Any JSON value. The reply echoes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    pub text: String,
}

/// A request that can be run.
pub struct Validated {
    /// Each text, with its error if it has one.
    pub items: Vec<(Item, Option<ApiError>)>,
    /// Holds the texts without an error.
    pub request: Request,
    pub timeout_ms: u64,
}

impl ParaphraseRequest {
    pub fn validate(self, models: &[ServedModel], limits: &Limits) -> Result<Validated, ApiError> {
        let model = match &self.model {
            None => 0,
            Some(name) => models.iter().position(|model| model.name == *name).ok_or_else(|| {
                let names: Vec<&str> = models.iter().map(|model| model.name.as_str()).collect();
                ApiError::field("unknown_model", "model", format!("model must be one of: {}", names.join(", ")))
            })?,
        };
        let raw = self.raw.unwrap_or(false);
        let settings = self.settings(&models[model])?;
        let min_distance = within("min_distance", self.min_distance, 0.0..=1.0)?.unwrap_or(0.0);
        refuse_if(settings.trace && !raw, "trace", "trace needs raw to be true")?;
        refuse_if(
            min_distance > 0.0 && raw,
            "min_distance",
            "min_distance cannot be used with raw, which drops nothing",
        )?;
        let n = count("n", self.n, 1..=MAX_N)?.unwrap_or(DEFAULT_N);
        let timeout_ms = match self.timeout_ms {
            Some(..=0) => return Err(ApiError::field("invalid_value", "timeout_ms", "timeout_ms must be at least 1")),
            asked => asked.map_or(limits.timeout_ms, |asked| limits.timeout_ms.min(asked as u64)),
        };

        let items = items(self.text, limits)?;
        let texts = items.iter().filter(|(_, error)| error.is_none()).map(|(item, _)| item.text.clone()).collect();
        // Below 2^53, so that JavaScript can send it back unchanged.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u64>() >> 11);
        let request = Request { model, texts, n, seed, settings, raw, min_distance, max_work: limits.max_work };
        Ok(Validated { items, request, timeout_ms })
    }

    fn settings(&self, model: &ServedModel) -> Result<Settings, ApiError> {
        let defaults = Settings::defaults(&model.config);
        let settings = Settings {
            diversity: within("diversity", self.diversity, 0.0..=1.0)?.unwrap_or(defaults.diversity),
            steps: count("steps", self.steps, 2..=MAX_STEPS)?.unwrap_or(defaults.steps),
            sampler: self.sampler.unwrap_or(defaults.sampler),
            guidance_scale: within("guidance_scale", self.guidance_scale, 0.0..=MAX_GUIDANCE)?
                .unwrap_or(defaults.guidance_scale),
            beams: count("beams", self.beams, 1..=MAX_BEAMS)?.unwrap_or(defaults.beams),
            trace: self.trace.unwrap_or(false),
            no_plan: None,
        };
        refuse_if(
            settings.guidance_scale != 1.0 && model.config.null_tokens == 0,
            "guidance_scale",
            "this model was trained without condition dropout, so guidance_scale must be 1",
        )?;
        refuse_if(
            settings.diversity != defaults.diversity && !model.config.sampling.has_dial(),
            "diversity",
            "this model's diversity is fixed; leave the field out",
        )?;
        Ok(settings)
    }
}

/// A lone text's fault fails the request. An array's item carries its own.
fn items(text: Value, limits: &Limits) -> Result<Vec<(Item, Option<ApiError>)>, ApiError> {
    let wrong_type = |param: &str, kinds| ApiError::field("invalid_value", param, format!("{param} must be {kinds}"));
    let values = match text {
        Value::String(text) => {
            return fault(&text, "text", limits).map_or(Ok(vec![(Item { id: None, text }, None)]), Err);
        }
        Value::Array(values) => values,
        _ => return Err(wrong_type("text", "a string or an array")),
    };
    if values.is_empty() {
        return Err(ApiError::field("blank_text", "text", "text is an empty array"));
    }
    if values.len() > limits.max_texts {
        let message = format!("text has {} items and the limit is {}", values.len(), limits.max_texts);
        return Err(ApiError::field("too_many_texts", "text", message));
    }
    let item = |(index, value)| {
        let param = format!("text[{index}]");
        let item = match value {
            Value::String(text) => Item { id: None, text },
            Value::Object(_) => body::from_value(value, &format!("{param}."))?,
            _ => return Err(wrong_type(&param, "a string or an object with a text")),
        };
        let error = fault(&item.text, &param, limits);
        Ok((item, error))
    };
    values.into_iter().enumerate().map(item).collect()
}

fn fault(text: &str, param: &str, limits: &Limits) -> Option<ApiError> {
    let (length, limit) = (text.chars().count(), limits.max_text_chars);
    if text.trim().is_empty() {
        return Some(ApiError::field("blank_text", param, format!("{param} is blank")));
    }
    (length > limit).then(|| {
        ApiError::field("text_too_long", param, format!("{param} has {length} characters and the limit is {limit}"))
    })
}

fn within<T: PartialOrd + Display>(
    param: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, ApiError> {
    match value {
        Some(value) if !range.contains(&value) => {
            let message = format!("{param} must be from {} to {}, not {value}", range.start(), range.end());
            Err(ApiError::field("invalid_value", param, message))
        }
        value => Ok(value),
    }
}

fn count(param: &str, value: Option<i64>, range: RangeInclusive<usize>) -> Result<Option<usize>, ApiError> {
    Ok(within(param, value, *range.start() as i64..=*range.end() as i64)?.map(|value| value as usize))
}

fn refuse_if(refused: bool, param: &str, message: &str) -> Result<(), ApiError> {
    if refused { Err(ApiError::field("unsupported_option", param, message)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing;

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            (-2i64..40).prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            (-0.5..1.5).prop_map(Value::from),
            "( |ddim|\\PC){0,3}".prop_map(Value::from),
        ];
        leaf.prop_recursive(2, 8, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                inner.prop_map(|text| json!({"text": text}))
            ]
        })
    }

    #[test]
    fn any_body_is_refused_as_the_clients_fault_or_within_the_limits() {
        let models =
            [ServedModel { name: "m".into(), revision: String::new(), config: testing::default_checkpoint().config }];
        let limits = Limits { max_body_bytes: 0, max_texts: 2, max_text_chars: 5, max_work: 0, timeout_ms: 9 };
        let fields =
            ["text", "n", "steps", "beams", "diversity", "seed", "sampler", "timeout_ms", "raw", "trace", "other"];
        proptest!(testing::seeded(), |(field in prop::sample::select(fields.to_vec()), value in any_value())| {
            let mut json = json!({"text": "Hi."});
            json[field] = value;
            match body::parse(json.to_string().as_bytes()).and_then(|body: ParaphraseRequest| body.validate(&models, &limits)) {
                Err(error) => prop_assert_eq!(error.into_response().status(), 422),
                Ok(Validated { request, timeout_ms, .. }) => {
                    prop_assert!((1..=MAX_N).contains(&request.n) && request.settings.steps >= 2 && (1..=9).contains(&timeout_ms));
                    prop_assert!(request.texts.len() <= 2 && request.texts.iter().all(|text| text.chars().count() <= 5));
                }
            }
        });
    }
}
