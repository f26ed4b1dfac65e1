//! Entity annotations in Rasa's syntax: `[Oslo](origin)`, `[Oslo]{"entity": "city"}` and `[Oslo][{…}, {…}]`.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use crate::text::{
    keywords::{find_exactly, is_word_edge},
    literals::overlap,
    pattern,
    words::words,
};

static ANNOTATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\[([^\[\]\n]*[^\[\]\s][^\[\]\n]*)\](?:\([^()\n]+\)|\{[^{}\n]+\}|\[\s*\{[^\[\]\n]*\}\s*\])")
});

/// Whole words that hold one annotation or more.
struct Anchor {
    /// In the plain text.
    range: Range<usize>,
    /// The same words, with their annotations.
    marked: String,
}

pub struct Annotated {
    /// The text without its annotations.
    pub plain: String,
    anchors: Vec<Anchor>,
}

impl Annotated {
    pub fn parse(text: &str) -> Self {
        // Each annotation's place in the plain text and in the given one.
        let (mut plain, mut copied, mut places) = (String::new(), 0, Vec::new());
        for found in ANNOTATION.captures_iter(text) {
            let whole = found.get_match().range();
            plain += &text[copied..whole.start];
            places.push((plain.len()..plain.len() + found[1].len(), whole.clone()));
            plain += &found[1];
            copied = whole.end;
        }
        plain += &text[copied..];

        let mut anchors: Vec<Anchor> = Vec::new();
        let is_edge = |at: &usize| plain.is_char_boundary(*at) && is_word_edge(&plain, *at);
        let mut places = places.into_iter().peekable();
        while let Some((first, whole)) = places.next() {
            let start = (0..=first.start).rev().find(is_edge).unwrap_or(0);
            let word_end = |from: usize| (from..plain.len()).find(is_edge).unwrap_or(plain.len());
            let mut last = (first.end, whole.end);
            while let Some((next, whole)) = places.next_if(|(next, _)| next.start < word_end(last.0)) {
                last = (next.end, whole.end);
            }
            let end = word_end(last.0);
            let marked = [&plain[start..first.start], &text[whole.start..last.1], &plain[last.0..end]].concat();
            anchors.push(Anchor { range: start..end, marked });
        }
        Self { plain, anchors }
    }

    /// The words that a paraphrase must keep.
    pub fn keywords(&self) -> Vec<&str> {
        self.anchors.iter().map(|anchor| &self.plain[anchor.range.clone()]).collect()
    }

    /// `None` unless every annotation has one sure place in the paraphrase.
    pub fn restore(&self, paraphrase: &str) -> Option<String> {
        let mut phrases = self.keywords();
        // Longest first, so that "York" does not take the end of "New York".
        phrases.sort_by_key(|phrase| (std::cmp::Reverse(phrase.len()), *phrase));
        phrases.dedup();
        let (mut taken, mut placed) = (Vec::<Range<usize>>::new(), Vec::<(Range<usize>, &str)>::new());
        for phrase in phrases {
            let mut olds: Vec<_> = find_exactly(&self.plain, phrase)
                .filter(|old| !taken.iter().any(|other| overlap(old, other)))
                .collect();
            let news: Vec<_> = find_exactly(paraphrase, phrase)
                .filter(|new| !placed.iter().any(|(other, _)| overlap(new, other)))
                .collect();
            let marked = |old: &Range<usize>| {
                self.anchors.iter().find(|anchor| anchor.range == *old).map_or(phrase, |anchor| &anchor.marked)
            };
            if olds.len() != news.len() {
                return None;
            }
            taken.extend(olds.clone());
            let are_alike = olds.iter().all(|old| marked(old) == marked(&olds[0]));
            for new in news {
                // Only the word before it tells "from Oslo" from "to Oslo".
                let fitting: Vec<usize> = (0..olds.len())
                    .filter(|&at| are_alike || word_before(&self.plain, &olds[at]) == word_before(paraphrase, &new))
                    .collect();
                let &at = fitting.first().filter(|_| are_alike || fitting.len() == 1)?;
                placed.push((new, marked(&olds.remove(at))));
            }
        }
        placed.sort_by_key(|(place, _)| std::cmp::Reverse(place.start));
        let mut text = paraphrase.to_owned();
        placed.into_iter().for_each(|(place, marked)| text.replace_range(place, marked));
        let again = Self::parse(&text);
        (again.plain == paraphrase && again.anchors.len() == self.anchors.len()).then_some(text)
    }
}

fn word_before(text: &str, place: &Range<usize>) -> Option<String> {
    words(&text[..place.start]).last().map(|word| word.as_str().to_lowercase())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn annotations_follow_their_words_or_the_paraphrase_goes() {
        for (text, paraphrase, expected) in [
            (
                "fly [Oslo](origin) to [Rome](to:FCO)",
                "to Rome from Oslo",
                Some("to [Rome](to:FCO) from [Oslo](origin)"),
            ),
            (r#"to [Rome]{"entity": "city"}"#, "Rome's it", Some(r#"[Rome]{"entity": "city"}'s it"#)),
            (r#"a [pie][{"entity": "x"}, {"entity": "y"}]"#, "pie", Some(r#"[pie][{"entity": "x"}, {"entity": "y"}]"#)),
            ("[York](a) or [New York](b)", "New York or York", Some("[New York](b) or [York](a)")),
            ("from [Oslo](a) to [Oslo](b)", "To Oslo from Oslo", Some("To [Oslo](b) from [Oslo](a)")),
            ("book a [book](item)", "please book a book", None),
            ("at [2](hour)[pm](half)", "2pm then", Some("[2](hour)[pm](half) then")),
            ("see [1] (above)", "look at [1] (above)", Some("look at [1] (above)")),
            ("to [Oslo](a)", "to Oslofjord", None),
            ("to [Oslo](a)", "to Oslo, yes, Oslo", None),
            ("see [1] (above)", "see [1](above)", None),
        ] {
            assert_eq!(Annotated::parse(text).restore(paraphrase).as_deref(), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_text_is_restored_as_it_was_or_not_at_all(text in r"(\[é\]\(x\)|\[é a\]\(y\)|\[é\]\{z\}|[éa \[\]()]){0,8}") {
            let annotated = Annotated::parse(&text);
            prop_assert!(annotated.restore(&annotated.plain).is_none_or(|restored| restored == text));
        }
    }
}
