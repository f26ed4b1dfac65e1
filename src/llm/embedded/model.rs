//! A generator's files: its tokens and prompts for any thread, and its network for the worker's.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tch::{Device, Kind};

use super::chat::{ChatTemplate, special_token};
use crate::{
    llm::{Message, markers::pieces, setup::Endings},
    nn::{
        bart::{Bart, BartGenerator},
        history::Generator,
        hub::{GeneratorFiles, ModelFiles, ModelId, Report},
        llama::{self, Llama},
        t5::T5,
        tokenizer::Tokenizer,
    },
};

/// No prompt here needs more, and the table of rotations is made this long.
const MAX_TOKENS: usize = 4096;

pub enum Form {
    Chat(Box<ChatTemplate>),
    /// An encoder and a decoder, whose every output opens with `start`.
    Rewriter {
        start: Vec<u32>,
    },
}

pub struct Model {
    files: ModelFiles,
    model_type: String,
    /// A chat model's reads control tokens.
    tokenizer: Tokenizer,
    pub(super) form: Form,
    pub(super) endings: Endings,
    /// The longest sequence.
    pub max_tokens: usize,
}

impl Model {
    pub fn open(id: &ModelId, report: Report) -> Result<Self> {
        let files: GeneratorFiles = id.fetch_generator(report)?;
        let (config, tokenizer): (Value, _) = (files.model.config()?, files.model.tokenizer()?);
        let ids = |name: &str| -> Vec<u32> {
            let value = if files.generation[name].is_null() { &config[name] } else { &files.generation[name] };
            let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            listed.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
        };
        let (model_type, mut end_tokens) = (config["model_type"].as_str().unwrap_or("nameless"), ids("eos_token_id"));
        let (form, tokenizer, max_tokens) = match model_type {
            "bart" | "t5" => {
                let start = [ids("decoder_start_token_id"), ids("forced_bos_token_id")].concat();
                ensure!(!start.is_empty(), "its config has no decoder_start_token_id");
                (
                    Form::Rewriter { start },
                    tokenizer,
                    config["max_position_embeddings"].as_u64().map_or(MAX_TOKENS, |most| most as usize),
                )
            }
            _ if llama::MODEL_TYPES.contains(&model_type) => {
                // Some models name the end of a turn only in their tokenizer's settings.
                let own = special_token(&files.tokenizer, "eos_token").and_then(|token| tokenizer.id(token));
                end_tokens.extend(own.filter(|id| !end_tokens.contains(id)));
                let max_tokens = files.model.config::<llama::Config>()?.max_tokens();
                (Form::Chat(Box::new(ChatTemplate::of(&files)?)), tokenizer.reading_control_tokens(), max_tokens)
            }
            other => {
                bail!("it is a {other} model; the supported ones are {}, bart and t5", llama::MODEL_TYPES.join(", "))
            }
        };
        let pad_token =
            Some(*ids("pad_token_id").first().or(end_tokens.first()).context("its config has no eos_token_id")?);
        let (endings, max_tokens) = (Endings { end_tokens, pad_token }, max_tokens.min(MAX_TOKENS));
        Ok(Self { model_type: model_type.into(), files: files.model, tokenizer, form, endings, max_tokens })
    }

    /// `loaded` is told the share of the weights that has been read.
    pub fn load(&self, device: Device, precision: Kind, loaded: &dyn Fn(f64)) -> Result<Box<dyn Generator>> {
        loaded(0.0);
        let store = || anyhow::Ok(self.files.store(device)?.with_matmul_kind(precision));
        Ok(match self.model_type.as_str() {
            "bart" => Box::new(BartGenerator::new(&Bart::load(&self.files, device, precision)?)?),
            "t5" => Box::new(T5::new(&self.files.config()?, &store()?.root())?),
            _ => Box::new(Llama::new(&self.files.config()?, &store()?.root(), self.max_tokens, loaded)?),
        })
    }

    /// The start of its commit on the hub.
    pub fn revision(&self) -> String {
        let name = self.files.folder().file_name().and_then(|name| name.to_str());
        name.filter(|name| name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .map_or("local", |name| &name[..12])
            .into()
    }

    /// The ids of a text whose user's part has been defused, with no start or end token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(pieces(text).map(|piece| self.tokenizer.pieces(piece)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let Form::Chat(template) = &self.form else { bail!("it is not a chat model") };
        self.encode(&template.render(messages)?)
    }

    /// The start that the prompts of all sentences share, less the tokens that a sentence's first might merge with.
    pub fn fixed_part(&self, messages: impl Fn(&str) -> Vec<Message>) -> Result<Vec<u32>> {
        let (mut first, second) = (self.prompt(&messages("A"))?, self.prompt(&messages("z"))?);
        first.truncate(first.iter().zip(&second).take_while(|(a, b)| a == b).count().saturating_sub(2));
        Ok(first)
    }

    /// An encoder's input.
    pub(super) fn source(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode(text)
    }

    pub(super) fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens)
    }
}
