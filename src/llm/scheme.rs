//! Finds the paraphrase in a model's answer, which should be `2) "…"` and often is not.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::pattern;

pub const OPENING: &str = "2) \"";

/// The scheme's number, at the start of a line or after a sentence of preamble.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)(?:^[ \t*>`]*|[:.!"][ \t*]+)(2\))[*\s]*"#));
static LIST_MARKER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[-*•>]|\d[.)])\s+"));
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^[^:]*\b(?:paraphrased?|rewritten|reworded|rephrased|answer|here(?: is|'s| you go| it is))\b[^:]*:[*\s]+",
    )
});
static CHATTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^(?:sure|certainly|of course|absolutely|okay|ok|understood|here)\b|:\**$|^```|^1\)")
});

#[derive(Debug, PartialEq)]
pub struct Parsed<'a> {
    pub text: &'a str,
    /// Whether `2) "…"` was there, to the letter.
    pub followed_scheme: bool,
    /// Whether a closing quote or a line break shows that the text is whole.
    pub is_closed: bool,
}

/// `source` tells which quotes and colons belong to the sentence itself.
pub fn parse<'a>(answer: &'a str, source: &str) -> Parsed<'a> {
    let answer =
        answer.split_once("</think>").filter(|_| !source.contains("</think>")).map_or(answer, |(_, rest)| rest);
    let numbers = NUMBER.captures_iter(answer).filter_map(|found| Some((found.get(1)?.start(), found.get(0)?.end())));
    // A model that repeats the scheme itself, `2) "…"`, may give the answer after it.
    let mut numbered = numbers.map(|(number, end)| {
        let parsed = first_line(&answer[end..], source);
        // A server that ignored the opening sent a whole answer after it.
        if let Some((_, rest)) = answer[end..].split_once('\n').filter(|_| is_chatter(&parsed, source))
            && rest.contains(char::is_alphanumeric)
        {
            return parse(rest, source);
        }
        Parsed { followed_scheme: parsed.followed_scheme && answer[number..].starts_with(OPENING), ..parsed }
    });
    let unnumbered = || Parsed { followed_scheme: false, ..first_line(after_preamble(answer, source), source) };
    let first = numbered.next();
    let has_words = |parsed: &Parsed| parsed.text.contains(char::is_alphanumeric);
    match first {
        Some(first) if !has_words(&first) => {
            numbered.find(has_words).unwrap_or(Parsed { followed_scheme: false, ..first })
        }
        first => first.unwrap_or_else(unnumbered),
    }
}

fn is_chatter(line: &Parsed, source: &str) -> bool {
    !line.followed_scheme && line.text.ends_with(':') && !source.ends_with(':')
}

/// From the first line that is not chatter, or else the last.
fn after_preamble<'a>(answer: &'a str, source: &str) -> &'a str {
    let mut rest = answer.trim_start();
    loop {
        let label = LABEL.find(rest).filter(|label| !source.contains(':') && !label.as_str().trim_end().contains('\n'));
        rest = &rest[label.map_or(0, |label| label.end())..];
        match rest.split_once('\n') {
            Some((line, after)) if CHATTER.is_match(line.trim()) && after.contains(char::is_alphanumeric) => {
                rest = after.trim_start()
            }
            _ => return &rest[LIST_MARKER.find(rest).map_or(0, |marker| marker.end())..],
        }
    }
}

/// The line's quoted text, or all of it. `followed_scheme` says that straight quotes stood around it.
fn first_line<'a>(text: &'a str, source: &str) -> Parsed<'a> {
    let (line, has_break) = text.split_once('\n').map_or((text, false), |(line, _)| (line, true));
    let line = line.trim();
    let bare = Parsed { text: line, followed_scheme: false, is_closed: has_break };
    let Some(inner) = line.strip_prefix(['"', '“']) else { return bare };
    match closing_quote(inner, source) {
        Some(at) => {
            let followed_scheme = line.starts_with('"') && inner[at..].starts_with('"');
            Parsed { text: inner[..at].trim(), followed_scheme, is_closed: true }
        }
        // The quote is the sentence's own, and none stands around it.
        None if source.starts_with(is_quote) && line.matches(is_quote).count().is_multiple_of(2) => bare,
        None => Parsed { text: inner.trim(), ..bare },
    }
}

fn is_quote(c: char) -> bool {
    matches!(c, '"' | '“' | '”')
}

/// Where the quote before `text` ends. Quotes within it nest, and a lone mark, as of inches, is passed over.
fn closing_quote(text: &str, source: &str) -> Option<usize> {
    let (own, mut depth) = (source.matches(is_quote).count(), 0);
    for (seen, (at, mark)) in text.match_indices(is_quote).enumerate() {
        let (before, after) = (&text[..at], &text[at + mark.len()..]);
        let may_open = before.is_empty() || before.ends_with([' ', '(', '[']);
        let is_last = !after.contains(char::is_alphanumeric) && !after.contains(is_quote);
        let ends_sentence = before.trim_end_matches(is_quote).trim_end().ends_with(['.', '!', '?', '…']);
        match () {
            () if may_open && !is_last && !after.starts_with(' ') => depth += 1,
            () if depth > 0 => depth -= 1,
            () if is_last || seen >= own && (ends_sentence || own == 0 && !before.ends_with(char::is_numeric)) => {
                return Some(at);
            }
            () => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_sentence_is_found_and_only_the_exact_scheme_counts() {
        let (plain, retry, inches) = ("Shut the door.", r#"Choose option 2) "Retry" now."#, r#"Buy a 5" pipe."#);
        for (answer, source, text, followed_scheme, is_closed) in [
            (r#"2) "Close it.""#, plain, "Close it.", true, true),
            (r#"2) "Close it." (I changed "shut".)"#, plain, "Close it.", true, true),
            (r#"2) "Close it" <CONSTRAINT>Use "new" words"#, plain, "Close it", true, true),
            ("Sure! Here you go:\n\n\n2) \"Close it.\"\n\nMore?", plain, "Close it.", true, true),
            (r#"1) "Shut the door." 2) "Close it.""#, plain, "Close it.", true, true),
            ("The form is: 2) \"…\"\n2) \"Close it.\"", plain, "Close it.", true, true),
            ("<think>\n2) \"Hm.\"</think>\n2) \"Close it.\"", plain, "Close it.", true, true),
            (r#"2) "He said "close it" twice.""#, plain, r#"He said "close it" twice."#, true, true),
            (r#"2) "Now pick option 2) "Retry".""#, retry, r#"Now pick option 2) "Retry"."#, true, true),
            (r#"2) "Pick option 2) "Retry" at once.""#, retry, r#"Pick option 2) "Retry" at once."#, true, true),
            (r#"2) "Get a 5" tube.""#, inches, r#"Get a 5" tube."#, true, true),
            (r#"2) ""Go," she said.""#, r#"She said "Go.""#, r#""Go," she said."#, true, true),
            (r#"Pick option 2) "Retry" at once."#, retry, r#"Pick option 2) "Retry" at once."#, false, false),
            (r#"2) "Pick option 2) "Retry""#, retry, r#"Pick option 2) "Retry""#, false, false),
            (r#"2) "If the rain goes"#, plain, "If the rain goes", false, false),
            ("2) \"Close it.\nThat is all.", plain, "Close it.", false, true),
            ("**2)** “Close it.”", plain, "Close it.", false, true),
            ("2) \"Sure! Here you go:\n\nClose it.", plain, "Close it.", false, false),
            ("2) Close it.", plain, "Close it.", false, false),
            ("Sure! Here you go:\n\n\nClose it.", plain, "Close it.", false, false),
            ("Certainly!\n- \"Close it.\"\n- \"Bar it.\"", plain, "Close it.", false, true),
            ("Here is a paraphrase: Close it.", plain, "Close it.", false, false),
            ("Here is the rule: close it.", "The rule: shut it.", "Here is the rule: close it.", false, false),
            ("Sure, I will close it.", plain, "Sure, I will close it.", false, false),
            ("2) \"\"", plain, "", false, true),
        ] {
            assert_eq!(parse(answer, source), Parsed { text, followed_scheme, is_closed }, "{answer}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_answer_gives_one_of_its_lines(answer in r#"(2\) "|["“”\n :.]|Sure|answer|</think>|\PC){0,12}"#, source in r#"["a:]{0,3}"#) {
            let parsed = parse(&answer, &source);
            prop_assert!(!parsed.text.contains('\n') && answer.contains(parsed.text));
            prop_assert!(!parsed.followed_scheme || answer.contains(OPENING));
        }

        #[test]
        fn a_sentence_in_the_scheme_comes_back_whole(sentence in r#"[A-Z][a-z]+( [a-z🍜]+| "[a-z]+[.!]?"| 2\) "x"|,){0,6}[.?]"#) {
            let answer = format!("Sure:\n{OPENING}{sentence}\" I changed \"it\".");
            prop_assert_eq!(parse(&answer, &sentence), Parsed { text: &sentence, followed_scheme: true, is_closed: true });
        }
    }
}
