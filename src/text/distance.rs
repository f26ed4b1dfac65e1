//! How different two texts are, from 0 (the same) to 1.

use std::collections::HashSet;

use rapidfuzz::distance::levenshtein;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_segmentation::UnicodeSegmentation;

use super::words::{ARTICLES, expanded, is_in};

/// The character Levenshtein distance over the longer length, in lower case.
pub fn edit_distance(a: &str, b: &str) -> f64 {
    levenshtein::normalized_distance(a.to_lowercase().chars(), b.to_lowercase().chars())
}

/// The Jaccard distance between the sets of word stems.
pub fn jaccard_distance(a: &str, b: &str) -> f64 {
    let stemmer = Stemmer::create(Algorithm::English);
    let stems = |text: &str| -> HashSet<String> {
        text.to_lowercase().replace('’', "'").unicode_words().map(|word| stemmer.stem(word).into_owned()).collect()
    };
    let (a, b) = (stems(a), stems(b));
    match a.union(&b).count() {
        0 => 0.0,
        either => 1.0 - a.intersection(&b).count() as f64 / either as f64,
    }
}

/// Equal for texts that differ only in letter case, spaces, punctuation, contractions or articles.
pub fn wording(text: &str) -> String {
    expanded(text).into_iter().filter(|word| !is_in(ARTICLES, word)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edit_distance_counts_characters_in_lower_case() {
        assert_eq!(edit_distance("Kitten", "sitting"), 3.0 / 7.0);
        assert_eq!(edit_distance("CAFÉ", "cafe"), 0.25);
        assert_eq!(edit_distance("", ""), 0.0);
    }

    #[test]
    fn jaccard_distance_compares_stems() {
        assert_eq!(jaccard_distance("The shops opened.", "the shop opens"), 0.0);
        assert_eq!(jaccard_distance("Lock the door", "Shut the door"), 0.5);
        assert_eq!(jaccard_distance("?", "!"), 0.0);
    }

    #[test]
    fn wording_ignores_what_is_no_rewording() {
        assert_eq!(wording("I'd like a refund."), wording("I would like the refund."));
        assert_eq!(wording("The shop, opens late!"), wording("the  shop opens late"));
        assert_ne!(wording("opens at 9"), wording("opens at 8"));
    }
}
