//! Plain text: sentences, and how far apart two texts are.

pub mod distance;
pub mod sentences;

/// The text on one line, with single spaces between its words.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
