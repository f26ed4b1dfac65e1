//! Chooses a training pair's keywords: words of the target that its source has too, as a user's always are.

use std::{collections::HashSet, ops::Range};

use anyhow::Result;
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use crate::{
    nn::tokenizer::Tokenizer,
    text::{keywords, words::words},
};

const MAX_SPANS: usize = 2;
const MAX_SPAN_WORDS: usize = 3;

/// Spans of `target`: its longest shared words or, for the share `random_spans` of calls, a few runs of shared words.
pub fn choose(
    tokenizer: &Tokenizer,
    source: &[u32],
    target: &[u32],
    random_spans: f64,
    rng: &mut ChaCha8Rng,
) -> Result<Vec<Range<usize>>> {
    let (source, text) = (tokenizer.decode(source)?, tokenizer.decode(target)?);
    let known: HashSet<&str> = words(&source).map(|word| word.as_str()).collect();
    let all: Vec<Range<usize>> = words(&text).map(|word| word.range()).collect();
    let is_shared = |word: &Range<usize>| known.contains(&text[word.clone()]);
    let shared: Vec<usize> = (0..all.len()).filter(|&at| is_shared(&all[at])).collect();

    let mut chosen = Vec::new();
    if rng.random_bool(random_spans) {
        for _ in 0..rng.random_range(1..=MAX_SPANS) {
            let rest = shared.choose(rng).map_or(&[][..], |&first| &all[first..]);
            chosen.extend(
                rest.iter().take(rng.random_range(1..=MAX_SPAN_WORDS)).take_while(|word| is_shared(word)).cloned(),
            );
        }
    } else {
        chosen = keywords::longest_among(&text, is_shared);
    }
    let mut spans = tokenizer.spans(&text, &chosen)?;
    // Spans count the tokens of `text`, which are the target's unless decoding lost something.
    spans.retain(|span| span.end < target.len());
    Ok(spans)
}
