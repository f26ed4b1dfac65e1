//! Lays a conversation out with the model's own chat template.

use anyhow::{Context, Result};
use minijinja::{Environment, Error, ErrorKind, context};
use serde_json::Value;

use crate::{llm::Message, nn::hub::GeneratorFiles};

pub struct ChatTemplate {
    environment: Environment<'static>,
}

/// The text of a special token in `tokenizer_config.json`.
pub fn special_token<'a>(settings: &'a Value, name: &str) -> Option<&'a str> {
    settings[name].as_str().or(settings[name]["content"].as_str())
}

impl ChatTemplate {
    pub fn of(files: &GeneratorFiles) -> Result<Self> {
        let listed = &files.tokenizer["chat_template"];
        let named = || listed.as_array()?.iter().find(|entry| entry["name"] == "default")?["template"].as_str();
        let source = files.chat_template.as_deref().or(listed.as_str()).or_else(named);
        Self::new(source.context("it has no chat template; choose an instruction-tuned model")?, &files.tokenizer)
    }

    pub fn new(source: &str, settings: &Value) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            environment.add_global(name, special_token(settings, name).unwrap_or_default().to_owned());
        }
        environment.add_template_owned("chat", source.to_owned()).context("its chat template cannot be read")?;
        Ok(Self { environment })
    }

    /// The text up to where the model writes: within the last message if that is the assistant's, and otherwise after it.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let opening = messages.last().filter(|last| last.role == "assistant").map(|last| &last.content);
        let variables = context! { messages, add_generation_prompt => opening.is_none() };
        let mut text =
            self.environment.get_template("chat")?.render(variables).context("the model's chat template failed")?;
        if let Some(opening) = opening {
            text.truncate(
                text.rfind(opening).context("the model's chat template drops the assistant's last message")?
                    + opening.len(),
            );
        }
        Ok(text)
    }
}
