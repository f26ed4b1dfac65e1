//! The body of `POST /paraphrase`, and its validation.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    Limits, ServedModel,
    bounds::{choice, count, refuse_if, within},
    error::ApiError,
    items::{Item, items, keywords, keywords_schema, text_schema},
};
use crate::{
    diffusion::{
        config::{MAX_BEAMS, MAX_GUIDANCE, MAX_STEPS},
        solver::Sampler,
    },
    engine::Settings,
    pipeline::{DEFAULT_MIN_MEANING, Keywords, Request, Text},
    text::literals::Kind,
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
    #[serde(default)]
    #[schema(schema_with = keywords_schema)]
    keywords: Value,
    /// 0 stays close to the source and 1 goes far from it. The default is the model's.
    #[schema(minimum = 0, maximum = 1)]
    diversity: Option<f64>,
    /// The same seed gives a text the same paraphrases. Drawn and returned when absent.
    seed: Option<u64>,
    /// Drops candidates whose `meaning` is lower. The default is in `/info`. Not with `raw`.
    #[schema(minimum = 0, maximum = 1)]
    min_meaning: Option<f64>,
    /// The kinds of literal that must survive. The default is all. Not with `raw`.
    preserve: Option<Vec<Kind>>,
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
    /// One of the model's controllers in `/info`. Naming one also steers the sentences that have no keywords.
    controller: Option<String>,
    /// Returns exactly `n` samples as drawn, with no over-sampling, checks or ranking.
    raw: Option<bool>,
    /// With `raw`: adds the noise level and decoded text of every step.
    trace: Option<bool>,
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
            Some(name) => choice("unknown_model", "model", name, models.iter().map(|model| &*model.name))?,
        };
        let controllers = &models[model].controllers;
        let controller = match &self.controller {
            None => (!controllers.is_empty()).then_some(0),
            Some(name) => {
                Some(choice("unknown_controller", "controller", name, controllers.iter().map(String::as_str))?)
            }
        };
        let raw = self.raw.unwrap_or(false);
        let settings = self.settings(&models[model])?;
        let min_distance = within("min_distance", self.min_distance, 0.0..=1.0)?.unwrap_or(0.0);
        refuse_if(settings.trace && !raw, "trace", "trace needs raw to be true")?;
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
            // Without raw, the decoder and the checks keep listed keywords even so.
            let needs_controller = keywords.auto || raw && !keywords.listed.is_empty();
            let message = "this model has no controller, which keywords need when they are \"auto\" or raw is true";
            refuse_if(needs_controller && controller.is_none(), "keywords", message)?;
            texts.extend(error.is_none().then(|| Text { text: item.text.clone(), keywords }));
        }
        // Below 2^53, so that JavaScript can send it back unchanged.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u64>() >> 11);
        let request = Request {
            model,
            controller,
            always_steer: self.controller.is_some(),
            texts,
            n,
            seed,
            settings,
            raw,
            min_meaning: min_meaning.unwrap_or(DEFAULT_MIN_MEANING),
            min_distance,
            preserve: self.preserve.unwrap_or(Kind::ALL.into()),
            max_work: limits.max_work,
            deadline: Instant::now().checked_add(Duration::from_millis(timeout_ms)),
        };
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
            ..defaults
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

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{http::body, testing};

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
        let models = [ServedModel {
            name: "m".into(),
            revision: String::new(),
            config: testing::default_checkpoint().config,
            controllers: Vec::new(),
        }];
        let limits =
            Limits { max_body_bytes: 0, max_texts: 2, max_text_chars: 5, max_keywords: 2, max_work: 0, timeout_ms: 9 };
        let fields = [
            "text",
            "n",
            "steps",
            "beams",
            "diversity",
            "seed",
            "sampler",
            "timeout_ms",
            "raw",
            "trace",
            "keywords",
            "preserve",
            "min_meaning",
            "controller",
            "other",
        ];
        proptest!(testing::seeded(), |(field in prop::sample::select(fields.to_vec()), value in any_value())| {
            let mut json = json!({"text": "Hi."});
            json[field] = value;
            match body::parse(json.to_string().as_bytes()).and_then(|body: ParaphraseRequest| body.validate(&models, &limits)) {
                Err(error) => prop_assert_eq!(error.into_response().status(), 422),
                Ok(Validated { request, timeout_ms, .. }) => {
                    prop_assert!((1..=MAX_N).contains(&request.n) && request.settings.steps >= 2 && (1..=9).contains(&timeout_ms));
                    prop_assert!(request.texts.len() <= 2 && request.texts.iter().all(|text| text.text.chars().count() <= 5 && text.keywords.listed.len() <= 2));
                }
            }
        });
    }
}
