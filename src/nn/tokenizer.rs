//! Text to token ids and back.

use std::{ops::Range, path::Path};

use anyhow::{Context, Result, anyhow};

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

    /// Makes it read control tokens as such, for a prompt that a chat template has laid out.
    pub fn reading_control_tokens(mut self) -> Self {
        self.0.set_encode_special_tokens(false);
        self
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.0.token_to_id(token)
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

    /// Which of [`Self::encode`]'s tokens hold the `parts` of the text, given in bytes: in order, and never overlapping.
    pub fn spans(&self, text: &str, parts: &[Range<usize>]) -> Result<Vec<Range<usize>>> {
        let encoding = self.0.encode(text, true).map_err(|error| anyhow!("cannot tokenize: {error}"))?;
        let inner = encoding.get_offsets().iter().enumerate().take(encoding.len().saturating_sub(1)).skip(1);
        let mut spans: Vec<Range<usize>> = Vec::new();
        for (at, _) in inner.filter(|(_, (start, end))| parts.iter().any(|part| *start < part.end && part.start < *end))
        {
            match spans.last_mut() {
                Some(last) if last.end == at => last.end += 1,
                _ => spans.push(at..at + 1),
            }
        }
        Ok(spans)
    }

    pub fn mask_token(&self) -> Result<u32> {
        self.id("<mask>").context("the tokenizer has no <mask> token")
    }

    /// The ASCII words that are one token after a space, with their ids.
    pub fn whole_words(&self) -> impl Iterator<Item = (String, u32)> {
        self.0.get_vocab(false).into_iter().filter_map(|(token, id)| {
            let word = token.strip_prefix('Ġ')?;
            word.bytes().all(|byte| byte.is_ascii_alphabetic()).then(|| (word.to_owned(), id))
        })
    }

    /// The text of the ids, without control tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.0.decode(ids, true).map_err(|error| anyhow!("cannot decode tokens: {error}"))
    }

    fn ids<'a>(&self, input: impl Into<tokenizers::EncodeInput<'a>>, framed: bool) -> Result<Vec<u32>> {
        Ok(self.0.encode_fast(input, framed).map_err(|error| anyhow!("cannot tokenize: {error}"))?.get_ids().to_vec())
    }
}
