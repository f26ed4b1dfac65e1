//! A sentence as the models know sentences, and the way back to how its author wrote it.
//!
//! The models learned from sentence case, straight quotes and closing punctuation, and they garble long opaque strings.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    keywords,
    lexicon::Lexicon,
    literals::{self, EMOJI, Kind, Literal},
    pattern, single_spaced,
    words::{AUXILIARIES, QUESTION_WORDS, capitalized, expanded, is_function_word, is_in, without_clitic, words},
};

/// Names of one token each, which take the place of links and code.
const STAND_INS: [&str; 8] = ["Alpha", "Delta", "Omega", "Sigma", "Gamma", "Orion", "Atlas", "Nova"];
/// A code of letters and digits up to this long, such as "B12", means something to the models.
const SHORT_CODE: usize = 8;

static LEADING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"^(?:{EMOJI}|[ •…]|\.\.\.)+")));
static TRAILING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?:(?: ?{EMOJI}| •| [:;]-?[()DP])+[.!?]*)$")));
static ENDING: LazyLock<Regex> = LazyLock::new(|| pattern(r" ?[.!?…:;,]+$"));
static SINGLE_QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|[ (])'(\S.*?)'($|[ .,;:!?)])"));
static DOTTED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:(?:\p{L}\.){2,}|(?:etc|Inc|Ltd|Jr)\.)$"));

#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    Sentence,
    /// Sentence case but for its first letter.
    LowerStart,
    Lower,
    Upper,
    Title,
}

#[derive(Debug)]
pub struct Plain {
    pub text: String,
    /// What was taken off each end: emoji, and quotes or emphasis around the whole.
    frame: [String; 2],
    /// The closing punctuation as written, if the sentence does not end inside a quote or bracket.
    ending: Option<String>,
    case: Case,
    /// The sentence before its letter case and ending were changed.
    written: String,
    curly_apostrophes: bool,
    curly_quotes: bool,
    /// Each stand-in, and the literal that it stands for.
    pub stand_ins: Vec<(&'static str, String)>,
}

impl Plain {
    /// Only links and code of the `preserved` kinds get stand-ins.
    pub fn new(sentence: &str, preserved: &[Kind], lexicon: &Lexicon) -> Self {
        let (masked, stand_ins) = mask(sentence, preserved);
        let masked = single_spaced(&masked);
        let (frame, body) = unframe(&masked);
        let written = straightened(body);
        let is_own = |word: &str| stand_ins.iter().all(|(name, _)| *name != without_clitic(word));
        let case = Case::of(
            &words(&written).map(|word| word.as_str()).filter(|word| is_own(word)).collect::<Vec<_>>(),
            lexicon,
        );
        let recased = respelled(&written, |index, word| {
            let head = without_clitic(word);
            let is_telling = match case {
                Case::Sentence | Case::LowerStart => true,
                Case::Title => head.chars().skip(1).any(char::is_uppercase),
                Case::Lower | Case::Upper => !is_own(word) || word.contains(char::is_numeric),
            };
            let word =
                if is_telling { word.into() } else { lexicon.true_case(head) + &word[head.len()..].to_lowercase() };
            if index == 0 && !word.contains(char::is_uppercase) && written.starts_with(char::is_alphabetic) {
                capitalized(&word)
            } else {
                word
            }
        });

        let (text, ending) = match split_ending(&recased) {
            _ if recased.ends_with(['"', '\'']) && recased.trim_end_matches(['"', '\'']).ends_with(['.', '!', '?']) => {
                (recased.clone(), None)
            }
            (body, ending) => {
                let is_question = ending.contains('?') || ending.is_empty() && asks(body);
                (closed(body, if is_question { "?" } else { "." }), Some(ending.to_owned()))
            }
        };
        let (curly_apostrophes, curly_quotes) = (body.contains('’'), body.contains(['“', '”']));
        Self { text, frame, ending, case, written, curly_apostrophes, curly_quotes, stand_ins }
    }

    /// A model's output, in the form of [`Self::text`].
    pub fn tidy(&self, output: &str) -> String {
        let output = self.requoted(straightened(output));
        let first =
            words(&output).next().filter(|word| word.start() == 0 && !word.as_str().contains(char::is_uppercase));
        let output = if first.is_some() { capitalized(&output) } else { output };
        match split_ending(&output) {
            (body, "") if self.ending.is_some() && !body.ends_with('"') => {
                closed(body, if asks(body) && self.text.ends_with('?') { "?" } else { "." })
            }
            _ => output,
        }
    }

    /// A model that writes within quotes makes single ones of the sentence's own, and closes one that the sentence leaves open.
    fn requoted(&self, output: String) -> String {
        let quotes = |text: &str| text.matches('"').count();
        let own = quotes(&self.text);
        let output = if own > 0 && quotes(&output) == 0 {
            SINGLE_QUOTED.replace_all(&output, "$1\"$2\"$3").into_owned()
        } else {
            output
        };
        match output.strip_suffix('"') {
            Some(open) if own % 2 == 1 && quotes(open) == own && !self.text.ends_with('"') => open.into(),
            _ => output,
        }
    }

    /// A tidy rewording of [`Self::text`], in the sentence's own style.
    pub fn restore(&self, rewording: &str, lexicon: &Lexicon) -> String {
        let text = match (&self.ending, split_ending(rewording)) {
            (Some(ending), (body, _))
                if !body.trim_end_matches('"').ends_with(['.', '!', '?']) || !body.ends_with('"') =>
            {
                closed(body, ending)
            }
            _ => rewording.to_owned(),
        };
        let as_written = |word: &str| {
            words(&self.written).skip(1).map(|own| own.as_str()).find(|own| own.eq_ignore_ascii_case(word))
        };
        let mut text = respelled(&text, |index, word| match self.case {
            _ if self.stand_ins.iter().any(|(name, _)| *name == without_clitic(word)) => word.into(),
            Case::Lower => word.to_lowercase(),
            Case::Upper => word.to_uppercase(),
            Case::Title if index > 0 => as_written(word).map_or_else(
                || if is_function_word(word) && word.len() < 4 { word.into() } else { capitalized(word) },
                String::from,
            ),
            Case::LowerStart
                if index == 0
                    && as_written(word) != Some(word)
                    && lexicon.true_case(without_clitic(word)).starts_with(char::is_lowercase)
                    && !word.chars().skip(1).any(char::is_uppercase) =>
            {
                word.to_lowercase()
            }
            _ => word.into(),
        });
        text = self.curled(&text);
        // One pass, so that a literal which holds a stand-in's name is left alone.
        let whole = [&*self.frame[0], &text, &self.frame[1]].concat();
        respelled(&whole, |_, word| match self.stand_ins.iter().find(|(name, _)| *name == without_clitic(word)) {
            Some((name, literal)) => format!("{literal}{}", &word[name.len()..]),
            None => word.into(),
        })
    }

    fn curled(&self, text: &str) -> String {
        let curl = |(at, c): (usize, char)| {
            let opens = at == 0 || text[..at].ends_with([' ', '(', '[']);
            match c {
                '"' if self.curly_quotes => {
                    if opens {
                        '“'
                    } else {
                        '”'
                    }
                }
                '\'' if self.curly_apostrophes => {
                    if opens {
                        '‘'
                    } else {
                        '’'
                    }
                }
                other => other,
            }
        };
        text.char_indices().map(curl).collect()
    }
}

impl Case {
    fn of(words: &[&str], lexicon: &Lexicon) -> Self {
        let has = |case: fn(char) -> bool| words.iter().any(|word| word.contains(case));
        let is_common = |word: &&&str| !lexicon.is_name(without_clitic(word));
        let is_capital = |word: &&str| !word.starts_with(char::is_lowercase);
        let is_titled = words.iter().all(|word| is_capital(word) || word.len() < 5 && is_function_word(word));
        let common_capitals = || {
            words.iter().skip(1).filter(is_common).filter(|word| word.starts_with(char::is_uppercase) && **word != "I")
        };
        match () {
            () if !has(char::is_uppercase) => Self::Lower,
            () if !has(char::is_lowercase) && words.iter().any(|word| is_common(&word)) => Self::Upper,
            () if is_titled && common_capitals().count() >= 3 => Self::Title,
            () if words.first().is_some_and(|word| !word.contains(char::is_uppercase) && !is_capital(word)) => {
                Self::LowerStart
            }
            () => Self::Sentence,
        }
    }
}

/// The sentence with a stand-in for each opaque literal that is a word of its own, while the stand-ins last.
fn mask(sentence: &str, preserved: &[Kind]) -> (String, Vec<(&'static str, String)>) {
    let mut unused = STAND_INS.into_iter().filter(|name| keywords::find(sentence, name).is_empty());
    let (mut masked, mut copied, mut stand_ins) = (String::new(), 0, Vec::<(&str, String)>::new());
    for Literal { kind, range } in literals::by_shape(sentence) {
        let literal = &sentence[range.clone()];
        let is_short =
            literal.len() <= SHORT_CODE && literal.starts_with(char::is_alphanumeric) && !literal.contains(['_', '.']);
        let is_opaque = kind == Kind::Links || kind == Kind::Code && !is_short;
        let is_joined = |c: char| c.is_alphanumeric() || c == '\'' || c == '’';
        let after = sentence[range.end..].trim_start_matches("'s").trim_start_matches("’s");
        let is_alone = (range.start > copied || copied == 0)
            && !sentence[..range.start].ends_with(is_joined)
            && !after.starts_with(is_joined);
        if !(is_opaque && is_alone && preserved.contains(&kind)) {
            continue;
        }
        let known = stand_ins.iter().find(|(_, other)| other == literal).map(|(name, _)| *name);
        if let Some(name) = known.or_else(|| unused.next().inspect(|name| stand_ins.push((name, literal.into())))) {
            masked.extend([&sentence[copied..range.start], name]);
            copied = range.end;
        }
    }
    (masked + &sentence[copied..], stand_ins)
}

/// What stands around a sentence, and the rest.
fn unframe(sentence: &str) -> ([String; 2], &str) {
    let mut body = LEADING.find(sentence).map_or(0, |found| found.end())..sentence.len();
    body.end = TRAILING.find_at(sentence, body.start).map_or(body.end, |found| found.start());
    for (open, close) in [("**", "**"), ("*", "*"), ("\"", "\""), ("“", "”"), ("(", ")")] {
        let text = &sentence[body.clone()];
        let marks = text.matches(open).count() + if open == close { 0 } else { text.matches(close).count() };
        let inner = text.strip_prefix(open).unwrap_or(text);
        let inner = inner.trim_end_matches(['.', ',']).strip_suffix(close).unwrap_or(inner);
        let (opens, closes) =
            (text.starts_with(open), inner.len() + usize::from(text.starts_with(open)) * open.len() < text.len());
        // One mark alone belongs to a quotation of several sentences.
        if marks == usize::from(opens) + usize::from(closes) {
            body.start += usize::from(opens) * open.len();
            body.end = body.start + inner.len();
        }
    }
    ([sentence[..body.start].into(), sentence[body.end..].into()], &sentence[body])
}

fn straightened(text: &str) -> String {
    text.replace(['‘', '’'], "'").replace(['“', '”'], "\"")
}

/// The text, and its closing punctuation. An abbreviation keeps its full stop, which then counts in both.
fn split_ending(text: &str) -> (&str, &str) {
    let at = ENDING.find(text).map_or(text.len(), |ending| ending.start());
    match text.get(..at + 1).filter(|dotted| DOTTED.is_match(dotted)) {
        Some(dotted) if dotted.len() == text.len() => (dotted, "."),
        Some(dotted) => (dotted, &text[at + 1..]),
        None => text.split_at(at),
    }
}

fn closed(body: &str, ending: &str) -> String {
    if body.ends_with('.') && ending == "." { body.into() } else { [body, ending].concat() }
}

/// Whether a sentence without closing punctuation opens as a question does.
fn asks(text: &str) -> bool {
    match expanded(text).as_slice() {
        [first, second, ..] if is_in(AUXILIARIES, first) => match first.as_str() {
            "be" | "being" | "been" | "having" => false,
            "do" | "have" => is_in("i you we they", second),
            _ => true,
        },
        [first, ..] => is_in(QUESTION_WORDS, first),
        [] => false,
    }
}

/// The text with each word replaced by `spell(its index, it)`.
fn respelled(text: &str, spell: impl Fn(usize, &str) -> String) -> String {
    let (mut output, mut copied) = (String::new(), 0);
    for (index, word) in words(text).enumerate() {
        output.extend([&text[copied..word.start()], &spell(index, word.as_str())]);
        copied = word.end();
    }
    output + &text[copied..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    #[test]
    fn the_model_sees_a_plain_sentence_and_the_author_their_own_style() {
        for (written, plain, rewording, restored) in [
            ("flights to boston", "Flights to Boston.", "Flights into Boston.", "flights into boston"),
            ("how do i pay", "How do I pay?", "How can I pay?", "how can i pay"),
            ("reset my iPhone", "Reset my iPhone.", "Restart my iPhone.", "restart my iPhone"),
            ("WHERE IS MY CARD?!", "Where is my card?", "Where's my card?", "WHERE'S MY CARD?!"),
            (
                "How to Reset Your Password",
                "How to reset your password?",
                "How do I reset a password?",
                "How do I Reset a Password",
            ),
            ("It’s “fine” now!", "It's \"fine\" now.", "Now it's \"fine\".", "Now it’s “fine”!"),
            ("“We left early.", "We left early.", "We went early.", "“We went early."),
            ("Great ramen 🍜", "Great ramen.", "Good ramen.", "Good ramen 🍜"),
            ("Come at 5 p.m.", "Come at 5 p.m.", "At 5 p.m., come", "At 5 p.m., come."),
            ("hi {name}, see `a.B`", "Hi Alpha, see Delta.", "Alpha, look at Delta.", "{name}, look at `a.B`"),
        ] {
            let sentence = Plain::new(written, &Kind::ALL, testing::lexicon());
            assert_eq!(sentence.text, plain);
            assert_eq!(sentence.restore(&sentence.tidy(rewording), testing::lexicon()), restored);
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn the_way_back_keeps_every_letter_and_literal(text in r#"(Tom|go|UP|É|\{a\}|`Alpha`|p\.m\.|'s|[*"“”().!?…]|🍜| | ){0,12}"#) {
            let text = single_spaced(&text);
            let plain = Plain::new(&text, &Kind::ALL, testing::lexicon());
            let restored = plain.restore(&plain.tidy(&plain.text), testing::lexicon());
            let content = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !"{}`🍜".contains(c), "");
            prop_assert_eq!(content(&restored), content(&text));
        }
    }
}
