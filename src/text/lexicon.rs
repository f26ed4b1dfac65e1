//! What a cased vocabulary knows of English: which words exist, and which are names.

use std::collections::HashMap;

use super::words::{capitalized, is_function_word, is_in};

/// Words that so often open a sentence that their capital says nothing.
const OPENERS: &str = "moreover furthermore meanwhile nevertheless nonetheless hello hi hey okay ok oh wow yeah alas \
    congratulations dear sorry thanks please ah um hmm oops nope yep anyway besides asked";
const COMMON_ENDINGS: [&str; 8] = ["ing", "ed", "ly", "tion", "ness", "ment", "ize", "ise"];

const FREQUENT: u32 = 8000;

/// Each word's rank by frequency.
pub struct Lexicon(HashMap<String, u32>);

impl Lexicon {
    pub fn new(ranked: impl IntoIterator<Item = (String, u32)>) -> Self {
        Self(ranked.into_iter().collect())
    }

    /// The ranks of a word in lower case and with a capital.
    fn ranks(&self, lower: &str) -> (Option<u32>, Option<u32>) {
        (self.0.get(lower).copied(), self.0.get(&capitalized(lower)).copied())
    }

    /// Whether a word in lower case is English, alone or with a plain ending.
    pub fn is_common(&self, lower: &str) -> bool {
        let is_listed = |word: &str| word.len() > 3 && self.0.contains_key(word);
        let inflects = |ending: &str| {
            lower.strip_suffix(ending).is_some_and(|stem| is_listed(stem) || is_listed(&format!("{stem}e")))
        };
        is_function_word(lower) || self.0.contains_key(lower) || ["s", "ed", "ing", "ly"].into_iter().any(inflects)
    }

    /// Whether a word in lower case is among the few thousand most used.
    pub fn is_frequent(&self, lower: &str) -> bool {
        self.0.get(lower).is_some_and(|&rank| rank < FREQUENT)
    }

    /// Whether a word is known, and nearly always written with a capital.
    pub fn is_known_name(&self, word: &str) -> bool {
        let lower = word.to_lowercase();
        let is_adverb = lower.len() > 7 && lower.ends_with("ly");
        match self.ranks(&lower) {
            _ if is_function_word(&lower) || is_in(OPENERS, &lower) || is_adverb => false,
            (Some(lower), Some(capital)) => 4 * capital < lower,
            (_, capital) => capital.is_some(),
        }
    }

    /// Whether a word that any sentence would capitalise is a name.
    pub fn is_name(&self, word: &str) -> bool {
        let lower = word.to_lowercase();
        let looks_common = self.is_common(&lower)
            || is_in(OPENERS, &lower)
            || COMMON_ENDINGS.iter().any(|ending| lower.ends_with(ending));
        self.is_known_name(word) || !looks_common
    }

    /// Whether a common word often has a capital, as "New" and "Gold" do and "Cancel" does not.
    pub fn opens_names(&self, word: &str) -> bool {
        let lower = word.to_lowercase();
        matches!(self.ranks(&lower), (Some(lower), Some(capital)) if 2 * capital < 5 * lower)
            && !is_function_word(&lower)
            && !is_in(OPENERS, &lower)
    }

    /// The usual spelling of a word whose letter case says nothing.
    pub fn true_case(&self, word: &str) -> String {
        let (lower, upper) = (word.to_lowercase(), word.to_uppercase());
        let (lower_rank, capital_rank) = self.ranks(&lower);
        let is_acronym = self
            .0
            .get(&upper)
            .is_some_and(|&rank| [lower_rank, capital_rank].iter().flatten().all(|&other| rank < other));
        match () {
            () if lower == "i" || is_acronym && lower.len() > 1 && !is_function_word(&lower) => upper,
            () if self.is_known_name(word) => capitalized(&lower),
            () => lower,
        }
    }
}
