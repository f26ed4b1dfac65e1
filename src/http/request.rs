//! The body of `POST /paraphrase`, and its validation.

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    Limits, ServedModel,
    bounds::{choice, count, refuse_if, within},
    common::{Fields, Validated},
    error::ApiError,
    items::{keywords_schema, text_schema},
};
use crate::{
    diffusion::{
        config::{MAX_BEAMS, MAX_GUIDANCE, MAX_STEPS},
        solver::Sampler,
    },
    engine::Settings,
    pipeline::{DEFAULT_MIN_MEANING, Diffusion, Request},
    text::literals::Kind,
};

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
    #[schema(format = "uint64")]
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

impl ParaphraseRequest {
    pub fn validate(self, models: &[ServedModel], limits: &Limits) -> Result<(Validated, Diffusion), ApiError> {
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
        let settings = self.settings(&models[model])?;
        refuse_if(settings.trace && self.raw != Some(true), "trace", "trace needs raw to be true")?;
        let Self { text, n, keywords, seed, min_meaning, min_distance, preserve, timeout_ms, raw, .. } = self;
        let fields = Fields { text, n, keywords, seed, min_meaning, min_distance, preserve, timeout_ms, raw };
        let validated = fields.validate(limits, DEFAULT_MIN_MEANING)?;

        // Without raw, the decoder and the checks keep listed keywords even so.
        let Request { texts, raw, .. } = &validated.request;
        let needs_controller = texts.iter().any(|text| text.keywords.auto || *raw && !text.keywords.listed.is_empty());
        let message = "this model has no controller, which keywords need when they are \"auto\" or raw is true";
        refuse_if(needs_controller && controller.is_none(), "keywords", message)?;
        let diffusion =
            Diffusion { model, controller, always_steer: self.controller.is_some(), seed: validated.seed, settings };
        Ok((validated, diffusion))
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
    use crate::{
        http::{body, common::MAX_N},
        testing,
    };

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
        let limits = Limits {
            max_body_bytes: 0,
            max_texts: 2,
            max_text_chars: 5,
            max_keywords: 2,
            max_work: 0,
            timeout_ms: 9,
            client_timeout_ms: 9,
        };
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
                Ok((Validated { request, timeout_ms, .. }, diffusion)) => {
                    prop_assert!((1..=MAX_N).contains(&request.n) && diffusion.settings.steps >= 2 && (1..=9).contains(&timeout_ms));
                    prop_assert!(request.texts.len() <= 2 && request.texts.iter().all(|text| text.text.chars().count() <= 5 && text.keywords.listed.len() <= 2));
                }
            }
        });
    }
}
