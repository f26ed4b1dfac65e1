//! The slips of form that a small decoder makes. One that the source has too is the author's, and is let through.

use std::sync::LazyLock;

use regex::RegexSet;

use crate::text::words::expanded;

/// Over the words in lower case, with contractions written out and single spaces between them.
static WORD_SLIPS: LazyLock<RegexSet> = LazyLock::new(|| {
    set(&[
        r"\ba (?:[aei]|o[^n])(?:[a-z]+)",
        r"\ban [bcdfgjkpqtvwyz][a-z]{2}",
        r"\b(?:a|an|the|my|your|our|their|its|and|or|but|because|than|if)$",
        r"\b(?:a|an|the|my|your|our|their|its) (?:a|an|the|my|your|our|their|his|her|its|is|are|was|were|of|to|and|that|which|i|you|we|they)\b",
        r"\b(?:of|with|at|from|into|for) (?:is|are|was|were|of|with|at|and|i|he|she|we|they)\b",
        r"\b(?:in|at|of|with|from|by|into)$",
        r"\b(?:onto|into) to\b",
        r"\b(?:can|could) (?:not )?be able\b",
        r"\bi (?:is|are|has|does)\b",
        r"\b(?:we|they) (?:is|am|was|has|does)\b",
        r"(?:^|\b(?:and|but|that|if|when|because) )(?:(?:he|she|it) (?:are|am|have|do)|you (?:is|am|was|has|does))\b",
        r"\b(?:do (?:he|she)|does (?:i|you|we|they)|is (?:i|you|we|they)|are (?:i|he|she))\b",
        r"\b(?:can|could|should|would|must|will) (?:to|is|are|was|were|has|does|did)\b",
        r"\b(?:more|most) (?:better|best|worse|worst|easier|faster)\b",
    ])
});

/// Over the text as written.
static TEXT_SLIPS: LazyLock<RegexSet> = LazyLock::new(|| {
    set(&[
        r"[,;:] ?[,.;:!?]",
        r#"[.!?]"?\.$"#,
        r"\?.*\?",
        r"^[,.;:!?)-]",
        r"\w [,.]( |$)",
        r"\p{Ll}{2}[,;?!]\p{L}",
        // A question that lacks its inversion.
        r"^(?:Why|Where|How|What) (?:I|you|we|they|he|she|it|my|your|the|this)\b[^,]*\?$",
        r"^(?:Why|Where|When|How) (?:do )?\p{Lu}\p{Ll}*[a-rt-z] [^,]*\?$",
    ])
});

fn set(patterns: &[&str]) -> RegexSet {
    RegexSet::new(patterns).expect("the patterns are tested constants")
}

pub fn is_sound(candidate: &str, source: &str) -> bool {
    let [candidate_words, source_words] = [candidate, source].map(expanded);
    let adds_none = |slips: &RegexSet, candidate: &str, source: &str| {
        let own = slips.matches(source);
        slips.matches(candidate).iter().all(|slip| own.matched(slip))
    };
    let stutters = |words: &[String]| words.windows(2).filter(|pair| pair[0] == pair[1]).count();
    adds_none(&TEXT_SLIPS, candidate, source)
        && adds_none(&WORD_SLIPS, &candidate_words.join(" "), &source_words.join(" "))
        && stutters(&candidate_words) <= stutters(&source_words)
        && marks(candidate) == marks(source)
        && keeps_quotes(candidate, source)
        && symbols(candidate).all(|symbol| source.contains(symbol))
}

/// A quotation stays one. A lone mark, which belongs to a longer quotation or to none, may go.
fn keeps_quotes(candidate: &str, source: &str) -> bool {
    let [found, own] = [candidate, source].map(|text| text.matches('"').count());
    found == own || found == own - own % 2
}

/// Unclosed brackets and marks of emphasis, which a rewording must leave as they are.
fn marks(text: &str) -> [isize; 3] {
    let count = |mark: char| text.matches(mark).count() as isize;
    [count('(') - count(')'), count('[') - count(']'), count('*')]
}

/// What is neither a word nor everyday punctuation.
fn symbols(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|&c| !c.is_ascii_alphanumeric() && !" .,;:!?'-".contains(c))
}
