//! Whether a cause, condition or time still belongs to the same clause: "X because Y" is not "Because X, Y".

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;
use rust_stemmers::{Algorithm, Stemmer};

use super::sense::is_content;
use crate::text::{pattern, words::expanded};

/// Each finds the clause that plays one part. Some have two ways to mark it.
static PARTS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let after = |words: &str| format!(r"(?i)\b(?:{words}) ([^,;:]+)");
    [
        after("because|since|due to") + r"|^(.+), so [^t]|^(.+), so th(?:e|ey|is|ere) ",
        after("if|unless"),
        after("when|whenever"),
        after("before|prior to"),
        after("after"),
        after("until|till"),
    ]
    .iter()
    .map(|source| pattern(source))
    .collect()
});

fn stems(text: &str) -> HashSet<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    expanded(text).iter().filter(|word| is_content(word)).map(|word| stemmer.stem(word).into_owned()).collect()
}

pub fn keeps_clauses(source: &str, candidate: &str) -> bool {
    PARTS.iter().all(|part| {
        let clause = |text: &str| {
            let mut found = part.captures_iter(text);
            let only = found.next().filter(|_| found.next().is_none())?;
            Some(stems(only.iter().skip(1).flatten().next()?.as_str()))
        };
        let Some((before, after)) = clause(source).zip(clause(candidate)) else { return true };
        // A clause in wholly new words is a rewording. One that is made of the sentence's other words has moved.
        before.is_empty() || !before.is_disjoint(&after) || after.is_disjoint(&stems(source))
    })
}
