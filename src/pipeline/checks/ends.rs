//! Whether the ends of "from A to B" keep their places, even where a rewording puts other words around them.

use std::sync::LazyLock;

use regex::Regex;

use super::sense::is_content;
use crate::text::{pattern, words::expanded};

static JOURNEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bfrom ((?:[^ ,;]+ ){1,3}?)(?:to|into) ([^,;]+)"));

pub fn keeps_ends(source: &str, candidate: &str) -> bool {
    JOURNEY.captures_iter(source).all(|journey| {
        let (origin, destination) = (expanded(&journey[1]), expanded(&journey[2]));
        // Whether the first content word of one end stands in the candidate's phrase for the other.
        let crosses = |end: &[String], other: &[String], leads: &[&str]| {
            let head = end.iter().find(|word| is_content(word) && !other.contains(word));
            head.is_some_and(|head| {
                last_phrase(candidate, leads).contains(head) && !last_phrase(source, leads).contains(head)
            })
        };
        !crosses(&origin, &destination, &["to", "into"]) && !crosses(&destination, &origin, &["from"])
    })
}

/// The words from the last of `leads` to the next end or comma. An earlier "to" is likely an infinitive's.
fn last_phrase(text: &str, leads: &[&str]) -> Vec<String> {
    let phrase = |clause: &str| {
        let words = expanded(clause);
        let lead = words.iter().rposition(|word| leads.contains(&word.as_str()))?;
        Some(words.into_iter().skip(lead + 1).take_while(|word| !["from", "to", "into"].contains(&&**word)).collect())
    };
    text.rsplit([',', ';']).find_map(phrase).unwrap_or_default()
}
