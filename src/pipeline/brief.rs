//! What the diffusion engine is told about one sentence: its tokens, its keywords, and how to guide the decoder.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use anyhow::Result;

use super::{
    Keywords,
    checks::{Checks, Profile, is_content},
};
use crate::{
    engine::guide::{Guide, Phrase, Spelling, occurrences},
    nn::tokenizer::Tokenizer,
    text::{
        keywords::{self, find_exactly},
        literals::overlap,
        words::{ARTICLES, capitalized, expanded, is_function_word, is_in, without_clitic, words},
    },
};

/// The runner-up to a content word is less often its synonym, so it gets this share of the copy penalty.
const CONTENT_WORD_PUSH: f32 = 0.7;

pub(super) struct Brief {
    pub source: Arc<[u32]>,
    /// The tokens that drive the controller, if any do.
    pub keywords: Option<Arc<[Range<usize>]>>,
    /// The same with the literals' tokens, for when samples lose those.
    pub keywords_and_literals: Option<Arc<[Range<usize>]>>,
    pub guide: Arc<Guide>,
}

impl Brief {
    /// `source` is the tokens of `text`. Without `checks`, the decoder is left alone.
    pub fn new(
        text: &str,
        source: Vec<u32>,
        keywords: &Keywords,
        checks: Option<&Checks>,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        let listed: Vec<Range<usize>> =
            keywords.listed.iter().flat_map(|keyword| keywords::find(text, keyword)).collect();
        let longest = if keywords.auto { keywords::longest(text) } else { Vec::new() };
        let protected = [listed.clone(), checks.map_or(Vec::new(), Checks::protected)].concat();
        let spans = |parts: &[Range<usize>]| -> Result<Option<Arc<[Range<usize>]>>> {
            let parts = [parts, &longest].concat();
            Ok(if parts.is_empty() { None } else { Some(tokenizer.spans(text, &parts)?.into()) })
        };
        let guide = |checks: &Checks| -> Result<Guide> {
            let steered = [&*protected, &longest].concat();
            Ok(Guide {
                phrases: phrases(text, &source, &protected, tokenizer)?,
                limits: limits(text, &source, checks, tokenizer)?,
                free_pairs: free_pairs(text, &source, &steered, tokenizer)?,
                ..Guide::neutral(text, tokenizer)?
            })
        };
        Ok(Self {
            keywords: spans(&listed)?,
            keywords_and_literals: spans(&protected)?,
            guide: Arc::new(checks.map_or_else(|| Guide::neutral(text, tokenizer), guide)?),
            source: source.into(),
        })
    }
}

fn phrases(text: &str, source: &[u32], protected: &[Range<usize>], tokenizer: &Tokenizer) -> Result<Vec<Phrase>> {
    let mut distinct: Vec<&str> = protected.iter().map(|part| &text[part.clone()]).collect();
    distinct.sort_unstable();
    distinct.dedup();
    let spelling = |written: String| -> Result<Spelling> {
        let tokens = tokenizer.pieces(&written)?;
        let mut certain_after = 1;
        while certain_after < tokens.len() {
            let start = &tokens[..certain_after];
            let words = expanded(&tokenizer.decode(start)?);
            let is_everyday = !words.is_empty() && words.iter().all(|word| is_function_word(word));
            if !is_everyday && occurrences(source, start) <= occurrences(source, &tokens) {
                break;
            }
            certain_after += 1;
        }
        Ok(Spelling { tokens, certain_after })
    };
    let phrase = |phrase: &str| {
        let mut spellings = vec![spelling(format!(" {phrase}"))?];
        spellings.extend(Some(spelling(phrase.into())?).filter(|bare| occurrences(source, &bare.tokens) > 0));
        Ok(Phrase { spellings, count: find_exactly(text, phrase).count() })
    };
    distinct.into_iter().map(phrase).collect()
}

/// No content word more often than the source has it, and no word that the checks would refuse.
fn limits(text: &str, source: &[u32], checks: &Checks, tokenizer: &Tokenizer) -> Result<Vec<(u32, usize)>> {
    let mut limits = BTreeMap::new();
    for word in checks.profile.forbidden_words() {
        let capital = capitalized(word);
        for spelling in [format!(" {word}"), format!(" {capital}"), capital] {
            if let [token] = tokenizer.pieces(&spelling)?[..] {
                limits.insert(token, 0);
            }
        }
    }
    // A contraction is the easiest way around the copy penalty, and no rewording.
    for (word, clitic) in
        [("is", "'s"), ("am", "'m"), ("are", "'re"), ("have", "'ve"), ("will", "'ll"), ("would", "'d")]
    {
        if let (Some(_), [token]) = (find_exactly(text, word).next(), &tokenizer.pieces(clitic)?[..]) {
            limits.insert(*token, 0);
        }
    }
    limits.retain(|token, _| !source.contains(token));
    for word in words(text).map(|word| without_clitic(word.as_str())) {
        if expanded(word).iter().all(|word| is_content(word))
            && let Some(&token) = tokenizer.pieces(&format!(" {word}"))?.first()
        {
            limits.insert(token, occurrences(source, &[token]).max(find_exactly(text, word).count()));
        }
    }
    Ok(limits.into_iter().collect())
}

fn free_pairs(
    text: &str,
    source: &[u32],
    fixed: &[Range<usize>],
    tokenizer: &Tokenizer,
) -> Result<Vec<([u32; 2], f32)>> {
    let mut pairs = Vec::new();
    let is_free = |word: &regex::Match| {
        !fixed.iter().any(|part| overlap(part, &word.range()))
            && !expanded(word.as_str()).iter().any(|word| Profile::needs(word) || is_in(ARTICLES, word))
    };
    for word in words(text).filter(is_free) {
        let first = tokenizer.spans(text, &[word.range()])?.first().map(|span| span.start);
        let weight = if is_content(&word.as_str().to_lowercase()) { CONTENT_WORD_PUSH } else { 1.0 };
        pairs.extend(first.map(|at| ([source[at - 1], source[at]], weight)));
    }
    Ok(pairs)
}
