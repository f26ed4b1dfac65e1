//! Plain text: sentences, words, keywords and literals, and how far apart two texts are.

pub mod distance;
pub mod keywords;
pub mod language;
pub mod lexicon;
pub mod literals;
pub mod plain;
pub mod sentences;
pub mod words;

use regex::Regex;

/// The text on one line, with single spaces between its words.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Compiles a pattern that is part of the source code.
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a tested constant")
}
