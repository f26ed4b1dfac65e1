//! Text to token ids and back.

use std::path::Path;

use anyhow::{Result, anyhow};

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    /// Reads a `tokenizer.json`. The result never truncates or pads, and reads `</s>` in a text as text.
    pub fn load(path: &Path) -> Result<Self> {
        let damaged = |error| anyhow!("cannot read {}: {error}", path.display());
        let mut inner = tokenizers::Tokenizer::from_file(path).map_err(damaged)?;
        inner.with_padding(None).with_truncation(None).map_err(damaged)?;
        inner.set_encode_special_tokens(true);
        Ok(Self(inner))
    }

    /// The text's ids between the model's start and end tokens.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, true)
    }

    /// Two texts as one input of a classifier.
    pub fn encode_pair(&self, first: &str, second: &str) -> Result<Vec<u32>> {
        self.ids((first, second), true)
    }

    /// The text's ids alone.
    pub fn pieces(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, false)
    }

    /// The text of the ids, without control tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.0.decode(ids, true).map_err(|error| anyhow!("cannot decode tokens: {error}"))
    }

    fn ids<'a>(&self, input: impl Into<tokenizers::EncodeInput<'a>>, framed: bool) -> Result<Vec<u32>> {
        Ok(self.0.encode_fast(input, framed).map_err(|error| anyhow!("cannot tokenize: {error}"))?.get_ids().to_vec())
    }
}
