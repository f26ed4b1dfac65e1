//! The conversation that asks a model for a paraphrase.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{markers::defuse, scheme::OPENING};

const FORMAT: i64 = 1;
const PLACEHOLDER: &str = "{sentence}";
const STANDARD: &str = include_str!("../../models/templates/standard.toml");
const COARSE: &str = include_str!("../../models/templates/coarse.toml");

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Example {
    pub source: String,
    pub paraphrase: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

/// The fields of a template file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    #[serde(skip)]
    pub name: String,
    #[serde(rename = "format")]
    _format: i64,
    system: Option<String>,
    instruction: String,
    confirmation: String,
    example_turn: String,
    turn: String,
    /// Whether the model's answer is opened for it.
    #[serde(default)]
    pub continuation: bool,
    #[serde(default)]
    pub examples: Vec<Example>,
}

impl Template {
    pub fn open(path: &Path, name: Option<&str>) -> Result<Self> {
        let name = name.map_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy(), Into::into);
        let read = || Self::parse(&fs::read_to_string(path)?, &name);
        read().with_context(|| format!("cannot use the template {}", path.display()))
    }

    fn parse(text: &str, name: &str) -> Result<Self> {
        let table: toml::Table = text.trim_start_matches('\u{feff}').parse()?;
        let format = table.get("format").and_then(toml::Value::as_integer).context("it needs the line `format = 1`")?;
        ensure!(format == FORMAT, "its format is {format}, and this release reads format {FORMAT}");
        let template = Self { name: name.into(), ..table.try_into()? };
        for (field, turn) in [("example_turn", &template.example_turn), ("turn", &template.turn)] {
            ensure!(turn.contains(PLACEHOLDER), "its {field} must hold {PLACEHOLDER}");
        }
        Ok(template)
    }

    /// With `continuation`, the last message is the assistant's, and is unfinished.
    pub fn messages(&self, sentence: &str) -> Vec<Message> {
        let message = |role, content: &str| Message { role, content: content.into() };
        let user = |turn: &str, sentence: &str| message("user", &turn.replace(PLACEHOLDER, &defuse(sentence)));
        let mut messages: Vec<Message> = self.system.iter().map(|system| message("system", system)).collect();
        messages.extend([message("user", &self.instruction), message("assistant", &self.confirmation)]);
        for Example { source, paraphrase } in &self.examples {
            messages.extend([
                user(&self.example_turn, source),
                message("assistant", &format!("{OPENING}{}\"", defuse(paraphrase))),
            ]);
        }
        messages.push(user(&self.turn, sentence));
        messages.extend(self.continuation.then(|| message("assistant", OPENING)));
        messages
    }
}

/// The ten built-in templates, then those of `--llm-template`.
pub struct Templates(Vec<Template>);

impl Templates {
    pub fn new(own: Vec<Template>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Examples {
            examples: Vec<Example>,
        }
        let (standard, coarse) = (Template::parse(STANDARD, "")?, toml::from_str::<Examples>(COARSE)?.examples);
        let mut templates = Self(Vec::new());
        let plain = &standard.examples;
        for (shots, set, examples) in
            [(0, "", plain), (1, "", plain), (4, "", plain), (1, ".V", &coarse), (4, ".V", &coarse)]
        {
            for (ending, continuation) in [("", false), (".C", true)] {
                let (name, examples) =
                    (format!("{shots}S{set}{ending}"), examples.iter().take(shots).cloned().collect());
                templates.0.push(Template { name, continuation, examples, ..standard.clone() });
            }
        }
        for template in own {
            let name = &template.name;
            ensure!(
                templates.find(name).is_none(),
                "two templates are named {name}; tell them apart with --llm-template NAME=FILE"
            );
            templates.0.push(template);
        }
        Ok(templates)
    }

    /// In any letter case, with or without a closing dot.
    pub fn find(&self, name: &str) -> Option<&Template> {
        let bare = |name: &str| name.strip_suffix('.').unwrap_or(name).to_lowercase();
        self.0.iter().find(|template| bare(&template.name) == bare(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Template> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ten_names_give_their_shots_and_continuation() {
        let templates = Templates::new(Vec::new()).unwrap();
        assert_eq!(templates.iter().count(), 10);
        for (name, count, last) in
            [("0s", 3, "user"), ("1S.C.", 6, "assistant"), ("4s.v", 11, "user"), ("4S.V.C", 12, "assistant")]
        {
            let messages = templates.find(name).unwrap().messages("Hi.");
            assert_eq!((messages.len(), messages[count - 1].role), (count, last), "{name}");
            assert_eq!(messages.iter().any(|message| message.content.contains("damn")), name.contains(['v', 'V']));
        }
        assert!(templates.find("0S.V").is_none() && templates.find("4S..").is_none());
    }

    #[test]
    fn a_format_1_file_opens_whole_and_a_sentence_stays_text() {
        let template = Template::open(&crate::testing::fixture("template-format-1.toml"), None).unwrap();
        let turns: Vec<_> =
            template.messages("{sentence} {{ 1 }}").into_iter().map(|m| format!("{}: {}", m.role, m.content)).collect();
        assert_eq!(template.name, "template-format-1");
        assert_eq!(
            turns,
            [
                "system: You edit text.",
                "user: Reword what I send.",
                "assistant: I will answer 2) \"…\"",
                "user: Example: Shut the door.",
                "assistant: 2) \"Close the door.\"",
                "user: Now: {sentence} {{ 1 }}",
                "assistant: 2) \""
            ]
        );
    }

    #[test]
    fn a_bad_file_is_refused_by_its_fault() {
        for (old, new, fault) in [
            ("format = 1", "format = 2\nlater = 1", "its format is 2"),
            ("format = 1", "", "format = 1"),
            ("\nturn = '1) \"{sentence}", "\nturn = '", "turn must hold {sentence}"),
            ("continuation", "continue", "unknown field `continue`"),
        ] {
            let error = Template::parse(&STANDARD.replace(old, new), "").unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
