//! Finds what a paraphrase must not reword: numbers, names, acronyms, links, code and emoji.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    lexicon::Lexicon,
    pattern,
    words::{is_function_word, without_clitic, words},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = LiteralKind)]
pub enum Kind {
    Numbers,
    Names,
    Acronyms,
    Links,
    Code,
    Emoji,
}

impl Kind {
    pub const ALL: [Self; 6] = [Self::Numbers, Self::Names, Self::Acronyms, Self::Links, Self::Code, Self::Emoji];
}

#[derive(Clone, Debug)]
pub struct Literal {
    pub kind: Kind,
    /// Bytes of the text.
    pub range: Range<usize>,
}

/// Code that marks its own ends, and so may hold anything.
pub const DELIMITED_CODE: &str = r"``[^\n]+?``|`[^`\n]+`|\{\{[^{}\n]*\}\}|\$?\{[^{}\n]*\}";
/// One emoji, with its modifiers and what is joined to it.
pub const EMOJI: &str = r"(?:\p{Regional_Indicator}{2}|[\p{Extended_Pictographic}--[©®™]][\p{Emoji_Modifier}\u{fe0f}\u{e0020}-\u{e007f}]*(?:\u{200d}\p{Extended_Pictographic}[\p{Emoji_Modifier}\u{fe0f}]*)*)";

/// Earlier patterns win.
static PATTERNS: LazyLock<Vec<(Kind, Regex)>> = LazyLock::new(|| {
    let digits = r"\d+(?:[.,:/–-]\d+)*";
    let scale = "hundred|thousand|million|billion|trillion";
    let count = "zero|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen|\
        (?:twen|thir|for|fif|six|seven|eigh|nine)ty(?:-one)?|half|dozen|twice";
    let unit = r"[ap]\.m\b\.?|(?:[ap]m|percent|[kmgt]i?b|[kmg]bps|[kmg]?hz|[kcm]?m|[km]?g|ml|lbs?|oz|ft|mph|km/h|ms|kwh?|USD|EUR|GBP|(?:second|sec|minute|min|hour|day|week|month|year|dollar|cent|euro|pound|mile|degree|(?:kilo|centi|milli)?(?:met(?:er|re)|gram|lit(?:er|re)))s?)\b|[%€£°][CF]?";
    let measure = format!(r"(?i:(?: (?:{scale})\b)*(?:[ \u{{a0}}]?(?:{unit}))?)");
    [
        (Kind::Code, DELIMITED_CODE.into()),
        (Kind::Links, r#"(?i)\b(?:[a-z][a-z0-9+]*://|www\.|mailto:)(?:[^\s<>"“”()]|\([^\s()]*\))*(?:[^\s<>"“”'’().,;:!?\]]|\([^\s()]*\))"#.into()),
        (Kind::Links, r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+".into()),
        (Kind::Links, r"(?i)\b(?:[a-z0-9-]+\.)+(?:com|org|net|edu|gov|io|dev|app|ai|co|uk|de)\b(?:/[\w./?=&%#~-]*[\w/])?".into()),
        // Tags, format specifiers, variables, handles, hashtags, flags and paths.
        (Kind::Code, r"</?[A-Za-z][^<>\n]{0,80}>|\[[A-Z][A-Z_ ]+\]|\B(?:%(?:\(\w+\)|\d\$)?[sdf]\b|[$@#][A-Za-z_]\w*|--?[A-Za-z][\w-]*(?:=[\w./-]*\w)?|[~.]*/[\w./-]*\w)|\b[A-Za-z]:\\[\w.\\-]*\w".into()),
        (Kind::Code, r"\b[\w./-]*[A-Za-z0-9]_[\w./-]*\w(?:\(\))?|\b[\w.]+\(\)|\b[\w/-]{2,}(?:\.[a-z][a-z0-9]{1,4})+\b|\b[A-Z](?:\+\+|#)".into()),
        (Kind::Numbers, r"\b[vV]\d+(?:\.\d+)+\b".into()),
        // Letters and digits together, but for a number with its suffix.
        (Kind::Code, r"\b(?:[A-Z]+-)*[A-Za-z]+\d[A-Za-z0-9]*(?:[.-][A-Z0-9][A-Za-z0-9]*)*\b|\b(?:[A-Z]+-)+\d[A-Z0-9]*(?:-[A-Z0-9]+)*\b|\b\d+[A-Za-z]+\d[A-Za-z0-9]*\b".into()),
        (Kind::Numbers, format!(r"(?:\B[-+−#])?[$€£¥₹]?(?:\B\.)?{digits}(?:[A-Za-z]+\b)?{measure}")),
        (Kind::Numbers, format!(r"(?i)\b(?:one(?: (?:{scale}))+|{count}|{scale})\b{measure}")),
        (Kind::Emoji, format!(r"{EMOJI}|\B[:;]-?[()]\B")),
        (Kind::Acronyms, r"\b(?:\p{Lu}\.){2,}|\b\p{Lu}+&\p{Lu}+\b|\b\p{Lu}{2,}s?\b".into()),
    ]
    .into_iter()
    .map(|(kind, source): (Kind, String)| (kind, pattern(&source)))
    .collect()
});

/// Up to three words in quotes are a title or a label, such as a button's.
static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\B"([\w'-]+(?: [\w'-]+){0,2})"\B"#));

/// What follows a command's verb, and not a name: "Preheat the oven", but not "Ozias the Great".
static OBJECT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^ (?:(?:the|a|an) [\p{Ll}\d]|(?:my|your|our|me|us|it|them|these|those)\b)"));

/// The literals that their shape gives away: all but names. They are in order and never overlap.
pub fn by_shape(text: &str) -> Vec<Literal> {
    let (mut found, mut rest) = (Vec::new(), text.to_owned());
    for (kind, pattern) in PATTERNS.iter() {
        for range in pattern.find_iter(&rest).map(|found| found.range()).collect::<Vec<_>>() {
            // No later pattern matches a line break.
            rest.replace_range(range.clone(), &"\n".repeat(range.len()));
            found.push(Literal { kind: *kind, range });
        }
    }
    found.sort_by_key(|literal| literal.range.start);
    found
}

/// Every literal of a sentence in ordinary letter case. They are in order and never overlap.
pub fn find(text: &str, lexicon: &Lexicon) -> Vec<Literal> {
    let mut found = by_shape(text);
    for label in LABEL.captures_iter(text).filter_map(|quoted| quoted.get(1)).map(|label| label.range()) {
        if !found.iter().any(|other| overlap(&other.range, &label)) {
            found.push(Literal { kind: Kind::Names, range: label });
        }
    }
    let mut names: Vec<Range<usize>> = Vec::new();
    // A common word that opens the sentence, and may turn out to open a name.
    let mut opener: Option<Range<usize>> = None;
    for word in words(text).filter(|word| !found.iter().any(|other| overlap(&other.range, &word.range()))) {
        let name = without_clitic(word.as_str());
        let range = word.start()..word.start() + name.len();
        let before = opener.take().filter(|opener| &text[opener.end..range.start] == " ");
        if !name.contains(char::is_uppercase) || name == "I" {
            continue;
        }
        let is_plain_opener = opens_sentence(text, range.start) && !name.chars().skip(1).any(char::is_uppercase);
        let is_verb =
            word.as_str().ends_with("'t") || !lexicon.is_known_name(name) && OBJECT.is_match(&text[word.end()..]);
        if is_plain_opener && (!lexicon.is_name(name) || is_verb) {
            opener = lexicon.opens_names(name).then_some(range);
            continue;
        }
        match names.last_mut() {
            Some(last) if matches!(&text[last.end..range.start], " " | "-") => last.end = range.end,
            _ => names.push(before.unwrap_or(range.clone()).start..range.end),
        }
    }
    names.retain(|name| {
        !is_function_word(&text[name.clone()].to_lowercase()) || name.len() == 1 || &text[name.clone()] == "May"
    });
    found.extend(names.into_iter().map(|range| Literal { kind: Kind::Names, range }));
    found.sort_by_key(|literal| literal.range.start);
    found
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Whether any word at `at` would have a capital.
fn opens_sentence(text: &str, at: usize) -> bool {
    let before = text[..at].trim_end();
    !before.contains(char::is_alphanumeric) || before.ends_with(['.', '!', '?', ':', '"', '“', '‘', '\''])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Kind::*, *};
    use crate::testing;

    #[test]
    fn each_kind_is_found_whole() {
        let cases: [(&str, &[(Kind, &str)]); 12] = [
            ("Upgrade to 3.14.2 before 09:30.", &[(Numbers, "3.14.2"), (Numbers, "09:30")]),
            ("Pay $1,299.50 or 15% by 5 p.m. today", &[(Numbers, "$1,299.50"), (Numbers, "15%"), (Numbers, "5 p.m.")]),
            (
                "It fell to -4 °C for two hours on the 3rd.",
                &[(Numbers, "-4 °C"), (Numbers, "two hours"), (Numbers, "3rd")],
            ),
            ("The U.K. office doesn't use SMS.", &[(Acronyms, "U.K."), (Acronyms, "SMS")]),
            ("See https://a.io/x?y=1, or ask jo.b@c.org.", &[(Links, "https://a.io/x?y=1"), (Links, "jo.b@c.org")]),
            ("Hi {first name}, run `ls -l` with --all.", &[(Code, "{first name}"), (Code, "`ls -l`"), (Code, "--all")]),
            (
                "Order AB-1234 is in my_list.csv and/or /tmp/x.",
                &[(Code, "AB-1234"), (Code, "my_list.csv"), (Code, "/tmp/x")],
            ),
            ("Type </s> or <mask> to finish 👍🏽", &[(Code, "</s>"), (Code, "<mask>"), (Emoji, "👍🏽")]),
            ("Tom's iPhone is in New York.", &[(Names, "Tom"), (Names, "iPhone"), (Names, "New York")]),
            ("New York is where Vojtěch O'Brien lives.", &[(Names, "New York"), (Names, "Vojtěch O'Brien")]),
            ("Cancel Gold Plus in May.", &[(Names, "Gold Plus"), (Names, "May")]),
            ("However, I said: \"Don't use a well-known one.\"", &[]),
        ];
        for (text, expected) in cases {
            let found: Vec<_> = find(text, testing::lexicon()).into_iter().map(|l| (l.kind, &text[l.range])).collect();
            assert_eq!(found, expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn literals_are_ordered_slices(text in r"(Tom|É|US|www\.a|[0-9$%.,`{}<>_@/' -]|🍜|\u{200d}|km){0,20}") {
            let found = find(&text, testing::lexicon());
            prop_assert!(found.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start));
            prop_assert!(found.into_iter().all(|l| text.get(l.range).is_some_and(|part| !part.is_empty())));
        }
    }
}
