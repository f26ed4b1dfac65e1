//! Where a caller's keywords stand in a text, and which words to take when there are none.

use std::{cmp::Reverse, ops::Range};

use super::words::words;

/// The share of a sentence's words that [`longest`] takes.
const LONGEST_SHARE: f64 = 0.15;

/// Each place where `keyword` stands as whole words, in any letter case, spacing or kind of apostrophe.
pub fn find(text: &str, keyword: &str) -> Vec<Range<usize>> {
    let (keyword, mut found): (_, Vec<Range<usize>>) = (keyword.trim(), Vec::new());
    for (start, _) in text.char_indices() {
        if found.last().is_none_or(|last| last.end <= start)
            && is_word_edge(text, start)
            && let Some(length) = length_of_match(&text[start..], keyword)
            && length > 0
            && is_word_edge(text, start + length)
        {
            found.push(start..start + length);
        }
    }
    found
}

/// Each place where `phrase` stands as whole words, spelled exactly so.
pub fn find_exactly<'a>(text: &'a str, phrase: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let places = text.match_indices(phrase).map(|(start, found)| start..start + found.len());
    places.filter(|place| is_word_edge(text, place.start) && is_word_edge(text, place.end))
}

/// False only between two letters or digits.
pub fn is_word_edge(text: &str, at: usize) -> bool {
    !(text[..at].ends_with(char::is_alphanumeric) && text[at..].starts_with(char::is_alphanumeric))
}

/// The bytes at the start of `text` that match `keyword`. Its spaces match any run of them within a line.
fn length_of_match(text: &str, keyword: &str) -> Option<usize> {
    let fold = |c: char| (if c == '’' { '\'' } else { c }).to_lowercase();
    let mut rest = text;
    for (index, word) in keyword.split_whitespace().enumerate() {
        if index > 0 {
            rest = Some(rest.trim_start_matches([' ', '\t', '\u{a0}'])).filter(|after| after.len() < rest.len())?;
        }
        for wanted in word.chars() {
            rest = rest.strip_prefix(|found: char| fold(found).eq(fold(wanted)))?;
        }
    }
    Some(text.len() - rest.len())
}

/// The longest 15% of the words, and at least one, in the text's order.
pub fn longest(text: &str) -> Vec<Range<usize>> {
    longest_among(text, |_| true)
}

/// As many words as [`longest`] takes, from those that are `eligible`.
pub fn longest_among(text: &str, eligible: impl Fn(&Range<usize>) -> bool) -> Vec<Range<usize>> {
    let mut all: Vec<Range<usize>> = words(text).map(|word| word.range()).collect();
    let count = (all.len() as f64 * LONGEST_SHARE).round().max(1.0) as usize;
    all.retain(eligible);
    all.sort_by_key(|word| Reverse(text[word.clone()].chars().count()));
    all.truncate(count);
    all.sort_by_key(|word| word.start);
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parts(text: &str, places: Vec<Range<usize>>) -> Vec<&str> {
        places.into_iter().map(|place| &text[place]).collect()
    }

    #[test]
    fn a_keyword_is_found_as_whole_words_in_any_case() {
        let text = "GOLD  Plus, gold plush, marigold plus, Gold Plus’s C++ CAFÉ";
        assert_eq!(parts(text, find(text, "gold plus")), ["GOLD  Plus", "Gold Plus"]);
        assert_eq!(parts(text, find(text, " plus's c++ café ")), ["Plus’s C++ CAFÉ"]);
        assert_eq!(find_exactly(text, "gold plus").count(), 0);
    }

    #[test]
    fn the_longest_words_come_in_order() {
        let text = "The meeting was postponed because two of its members were ill today.";
        assert_eq!(parts(text, longest(text)), ["meeting", "postponed"]);
        assert_eq!(parts("Go on", longest("Go on")), ["Go"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn matches_are_ordered_slices(text in "[aAİßé🍜 '’\n]{0,20}", keyword in "[aiİßÉ🍜 ']{0,3}") {
            let found = find(&text, &keyword);
            prop_assert!(found.windows(2).all(|pair| pair[0].end <= pair[1].start));
            prop_assert!(found.into_iter().all(|place| text.get(place).is_some_and(|part| !part.is_empty())));
        }
    }
}
