//! Finds the sentences of a text. Whatever lies between them is kept as it is.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use unicode_segmentation::UnicodeSegmentation;

use super::{literals::DELIMITED_CODE, pattern};

/// Bullets, numbering, quoting and heading marks at the start of a line.
static LINE_MARKERS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[\s\u{feff}]*(?:(?:[-*+•‣◦–—]|>+|#{1,6}|\(?\d{1,3}[.)]|\(?[a-z]\)|[a-z]\.|\[[ xX]\])\s+)*")
});

/// Endings whose full stop seldom ends a sentence: titles, initials and dotted abbreviations.
static ABBREVIATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[\s(\[“\x22])(?:Mrs?|Ms|Mx|Dr|Prof|Sr|Jr|St|Mt|Gen|Gov|Sen|Rep|Rev|Lt|Col|Sgt|Capt|vs|cf|approx|[A-HJ-Z]|(?:\p{L}\.)+\p{L})\.$",
    )
});

/// Endings that are abbreviations when a number follows.
static BEFORE_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\b(?:no|nr|fig|vol|pp?|ch|sec|art|ext|tel|ca|est|rs|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\.$",
    )
});

/// Words that open a sentence, and so end the one before it even after "p.m." or "U.K.".
static OPENER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:The|This|That|These|There|Then|It|I|We|You|He|She|They|Please|But|However|What|Why|How|When|Where|Can|Do|Is)\b[^.]",
    )
});

static CODE: LazyLock<Regex> = LazyLock::new(|| pattern(DELIMITED_CODE));

/// The byte range of each sentence, in order, without the space around it. A line break always ends one.
///
/// None ends inside inline code or a part that must stay `whole`, and a fenced block of code holds none.
pub fn split(text: &str, whole: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut is_inside = vec![false; text.len()];
    for part in CODE.find_iter(text).map(|code| code.range()).chain(whole.iter().cloned()) {
        is_inside[part.start + 1..part.end].fill(true);
    }
    let mut sentences: Vec<Range<usize>> = Vec::new();
    let (mut line_start, mut is_fenced) = (0, false);
    for line in text.split_inclusive(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']) {
        let is_fence = line.trim_start().strip_prefix("```").is_some_and(|rest| !rest.contains("``"));
        is_fenced ^= is_fence;
        let body =
            if is_fence || is_fenced { line.len() } else { LINE_MARKERS.find(line).map_or(0, |markers| markers.end()) };
        let first_of_line = sentences.len();
        for (offset, piece) in line[body..].split_sentence_bound_indices().filter(|(_, piece)| !piece.trim().is_empty())
        {
            let piece_start = line_start + body + offset;
            let next = piece_start + piece.len() - piece.trim_start().len()..piece_start + piece.trim_end().len();
            match sentences[first_of_line..].last_mut() {
                Some(last) if is_inside[next.start] || continues(&text[last.clone()], last.end < next.start, piece) => {
                    last.end = next.end
                }
                _ => sentences.push(next),
            }
        }
        line_start += line.len();
    }
    sentences
}

/// Whether `next` belongs to the same sentence as `before`, though Unicode's rules part them.
fn continues(before: &str, spaced: bool, next: &str) -> bool {
    let tail = &before[before.floor_char_boundary(before.len().saturating_sub(24))..];
    let inside_a_token = !spaced && !tail.ends_with(['。', '！', '？']);
    let speech_tag = tail.ends_with(['"', '”', '\'', '’', ')']) && next.starts_with(char::is_lowercase);
    inside_a_token
        || speech_tag
        || ABBREVIATION.is_match(tail) && !OPENER.is_match(next)
        || BEFORE_NUMBER.is_match(tail) && next.starts_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sentences(text: &str) -> Vec<&str> {
        split(text, &[]).into_iter().map(|range| &text[range]).collect()
    }

    #[test]
    fn dots_inside_a_sentence_do_not_end_it() {
        for text in [
            "Upgrade to 3.14.2 before 09:30.",
            "The U.K. office doesn't use SMS.",
            "Dr. J. Smith met the U.S. Senate on Jan. 5 (see Fig. 2).",
            "Open https://example.com/a?b=1 now.",
            "\"Why?\" she asked.",
            "Run `echo Done. Bye` now.",
        ] {
            assert_eq!(sentences(text), [text]);
        }
    }

    #[test]
    fn sentences_lines_and_markers_are_told_apart() {
        assert_eq!(sentences(" It broke.  Why? I said no. Go!"), ["It broke.", "Why?", "I said no.", "Go!"]);
        assert_eq!(sentences("We close at 5 p.m. Please hurry."), ["We close at 5 p.m.", "Please hurry."]);
        assert_eq!(sentences("# Steps\r\n\r\n1. Open it\r\n - [x] shut it."), ["Steps", "Open it", "shut it."]);
        assert!(sentences(" \n ").is_empty());
        assert_eq!(sentences("Try it:\n```sh\nmake all\n```\nDone."), ["Try it:", "Done."]);
        assert_eq!(split("Open Yahoo! Mail now.", std::slice::from_ref(&(5..16))).len(), 1);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ranges_are_ordered_trimmed_and_hold_every_word(text in r#"(Word|Dr\.|é|🍜|[.?!"] ?|\r?\n|- | |\u{a0}|3\.1){0,40}"#) {
            let ranges = split(&text, &[]);
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
            let found = sentences(&text);
            prop_assert!(found.iter().all(|s| !s.is_empty() && s.trim() == *s && !s.contains('\n')));
            prop_assert_eq!(found.concat().matches("Word").count(), text.matches("Word").count());
        }
    }
}
