//! Keeps chat markers in a user's text, such as `<|im_end|>` or `[INST]`, from becoming control tokens.
//!
//! A break goes after each bracket that could open one. Where we tokenize, the text is cut there and the break is gone.
//! A server that tokenizes for itself reads it as an invisible character.

/// The word joiner.
const BREAK: char = '\u{2060}';

pub fn defuse(text: &str) -> String {
    let (mut defused, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        defused.push(c);
        defused.extend(("<[".contains(c) && chars.peek().is_some_and(|next| !next.is_whitespace())).then_some(BREAK));
    }
    defused
}

/// The parts of a prompt, each to be tokenized on its own.
pub fn pieces(prompt: &str) -> impl Iterator<Item = &str> {
    prompt.split(BREAK)
}

/// A model's text without the breaks that it copied.
pub fn restore(text: &str) -> String {
    text.replace(BREAK, "")
}
