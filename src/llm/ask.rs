//! Settles a request's template and decoding, within what the backend can do.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Decoding, Example, Overrides, PRESETS, Template, Templates};

/// Chosen on validation sentences; docs/llm-quality.md has the figures.
const DEFAULT_TEMPLATE: &str = "4S.C";
const DEFAULT_PRESET: &str = "varied";
/// For backends that cannot run those.
const PLAIN_TEMPLATE: &str = "4S";
const PLAIN_PRESET: &str = "none";
const MAX_EXAMPLES: usize = 16;
const MAX_EXAMPLE_CHARS: usize = 4000;

/// Why a request cannot be run as it stands.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: &'static str,
    pub param: String,
    pub message: String,
}

impl Refusal {
    pub fn new(code: &'static str, param: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code, param: param.into(), message: message.into() }
    }
}

/// What a backend can do.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Abilities {
    /// Whether it takes a template and examples. A BART or T5 paraphraser does not.
    pub chat: bool,
    /// Whether it can go on from the opening of an answer, as `.C` templates need.
    pub continuation: bool,
    /// Whether it can run beams and penalties.
    pub search: bool,
}

impl Abilities {
    pub const ALL: Self = Self { chat: true, continuation: true, search: true };

    pub fn default_template(self) -> Option<&'static str> {
        self.chat.then_some(if self.continuation { DEFAULT_TEMPLATE } else { PLAIN_TEMPLATE })
    }

    pub fn default_preset(self) -> &'static str {
        if self.search { DEFAULT_PRESET } else { PLAIN_PRESET }
    }

    pub fn templates(self, templates: &Templates) -> Vec<String> {
        let usable = templates.iter().filter(|template| self.chat && (self.continuation || !template.continuation));
        usable.map(|template| template.name.clone()).collect()
    }

    pub fn presets(self) -> impl Iterator<Item = (&'static str, Decoding)> {
        PRESETS.into_iter().filter(move |(_, decoding)| self.search || decoding.is_plain())
    }
}

/// What a request asks for. `None` takes the default.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub template: Option<String>,
    pub preset: Option<String>,
    pub overrides: Overrides,
    pub examples: Option<Vec<Example>>,
}

/// How each sentence of a request is put to the model.
#[derive(Clone, Debug)]
pub struct Ask {
    /// `None` for a model that does not chat.
    pub template: Option<Template>,
    pub preset: &'static str,
    pub decoding: Decoding,
}

impl Choices {
    pub fn settle(&self, templates: &Templates, abilities: Abilities) -> Result<Ask, Refusal> {
        let (preset, decoding) = self.decoding(abilities)?;
        Ok(Ask { template: self.template(templates, abilities)?, preset, decoding })
    }

    fn decoding(&self, abilities: Abilities) -> Result<(&'static str, Decoding), Refusal> {
        let name = self.preset.as_deref().unwrap_or(abilities.default_preset());
        let usable = || abilities.presets().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        let Some((name, preset)) = PRESETS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
            return Err(Refusal::new("unknown_preset", "preset", format!("preset must be one of: {}", usable())));
        };
        let decoding = preset.with(&self.overrides)?;
        if !abilities.search && !decoding.is_plain() {
            let message = format!(
                "this backend cannot run beams or penalties; use the preset {} and change only max_new_tokens, or serve the model \
                 embedded, on llama-server or on vLLM",
                usable()
            );
            return Err(Refusal::new(
                "unsupported_option",
                if preset.is_plain() { "decoding" } else { "preset" },
                message,
            ));
        }
        Ok((name, decoding))
    }

    fn template(&self, templates: &Templates, abilities: Abilities) -> Result<Option<Template>, Refusal> {
        let Some(default) = abilities.default_template() else {
            let given = self.template.as_ref().map(|_| "template").or(self.examples.as_ref().map(|_| "examples"));
            let refuse = |param| {
                Refusal::new("unsupported_option", param, format!("this model is not a chat model; leave {param} out"))
            };
            return given.map(refuse).map_or(Ok(None), Err);
        };
        let refuse = |code, cause: &str| {
            Refusal::new(
                code,
                "template",
                format!("{cause}template must be one of: {}", abilities.templates(templates).join(", ")),
            )
        };
        let template = templates
            .find(self.template.as_deref().unwrap_or(default))
            .ok_or_else(|| refuse("unknown_template", ""))?;
        if template.continuation && !abilities.continuation {
            return Err(refuse("unsupported_option", "this backend cannot continue an answer, so "));
        }
        let mut template = template.clone();
        if let Some(examples) = &self.examples {
            template.examples = checked(examples)?.to_vec();
        }
        Ok(Some(template))
    }
}

fn checked(examples: &[Example]) -> Result<&[Example], Refusal> {
    let refuse = |param: String, rule: String| Err(Refusal::new("invalid_value", &param, format!("{param} {rule}")));
    if examples.len() > MAX_EXAMPLES {
        return refuse("examples".into(), format!("has {} items and the limit is {MAX_EXAMPLES}", examples.len()));
    }
    let mut chars = 0;
    for (index, Example { source, paraphrase }) in examples.iter().enumerate() {
        for (field, text) in [("source", source), ("paraphrase", paraphrase)] {
            if text.trim().is_empty() {
                return refuse(format!("examples[{index}].{field}"), "is blank".into());
            }
            chars += text.chars().count();
        }
    }
    if chars > MAX_EXAMPLE_CHARS {
        return refuse(
            "examples".into(),
            format!("has {chars} characters in all and the limit is {MAX_EXAMPLE_CHARS}"),
        );
    }
    Ok(examples)
}
