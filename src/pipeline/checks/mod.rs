//! The checks that need no model. They read text alone, whichever engine wrote it.

mod clauses;
mod ends;
mod grammar;
mod lists;
mod sense;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::Range};

pub(super) use self::sense::{Profile, is_content};
use super::reply::DropReason;
use crate::text::{
    distance::wording,
    keywords::{self, find_exactly},
    language::is_foreign,
    lexicon::Lexicon,
    literals::{self, Kind, Literal},
    plain::Plain,
    words::{without_clitic, words},
};

/// A sentence, and what every paraphrase of it must keep.
pub(super) struct Checks {
    pub plain: Plain,
    pub profile: Profile,
    /// Those of the plain text, of every kind.
    literals: Vec<Literal>,
    preserved: Vec<Kind>,
    /// As the sentence spells them.
    keywords: Vec<String>,
}

/// Whether the server's text checks, at their defaults, would let `rewording` stand for `sentence`.
pub fn passes_text_checks(sentence: &str, rewording: &str, lexicon: &Lexicon) -> bool {
    let plain = Plain::new(rewording, &Kind::ALL, lexicon);
    Checks::new(sentence, Vec::new(), &Kind::ALL, lexicon).apply(&plain.text, lexicon).is_ok()
}

/// A candidate that has passed.
#[derive(Debug)]
pub(super) struct Passed {
    /// As the models read it.
    pub plain: String,
    /// In the style of its source.
    pub text: String,
    /// How many content words it dropped or brought in.
    pub changed_words: usize,
}

impl Checks {
    pub fn new(sentence: &str, keywords: Vec<String>, preserved: &[Kind], lexicon: &Lexicon) -> Self {
        let plain = Plain::new(sentence, preserved, lexicon);
        let literals = literals::find(&plain.text, lexicon);
        let has_names = literals.iter().any(|literal| literal.kind == Kind::Names);
        Self { profile: Profile::new(&plain.text, has_names), plain, literals, preserved: preserved.into(), keywords }
    }

    /// The parts of the plain text that must survive as they are, keywords aside.
    pub fn protected(&self) -> Vec<Range<usize>> {
        let own =
            self.literals.iter().filter(|literal| self.preserved.contains(&literal.kind)).map(|l| l.range.clone());
        let stand_ins = self.plain.stand_ins.iter().flat_map(|(name, _)| find_exactly(&self.plain.text, name));
        own.chain(stand_ins).collect()
    }

    /// Whether any word is free to change.
    pub fn leaves_words(&self) -> bool {
        let protected = self.protected();
        let mut wordy = words(&self.plain.text).filter(|word| word.as_str().contains(char::is_alphabetic));
        wordy.any(|word| !protected.iter().any(|part| literals::overlap(part, &word.range())))
    }

    /// Checks a model's `output`, cheapest first.
    pub fn apply(&self, output: &str, lexicon: &Lexicon) -> Result<Passed, DropReason> {
        let require = |holds: bool, reason| if holds { Ok(()) } else { Err(reason) };
        let (source, plain) = (&self.plain.text, self.plain.tidy(output));
        require(words(&plain).next().is_some(), DropReason::Malformed)?;
        require(wording(&plain) != wording(source), DropReason::Copy)?;
        require(self.keeps_literals(&plain), DropReason::LostLiteral)?;
        require(!self.invents_literals(&plain, lexicon), DropReason::InventedLiteral)?;
        let text = self.with_keywords(self.plain.restore(&plain, lexicon)).ok_or(DropReason::LostKeyword)?;

        let profile = Profile::new(&plain, false);
        require(self.profile.asks_the_same(&profile), DropReason::ChangedForm)?;
        require(!profile.repeats(&self.profile), DropReason::Repetitive)?;
        require(
            grammar::is_sound(&plain, source) && !profile.lacks_the_verb(&self.profile),
            DropReason::Ungrammatical,
        )?;
        require(
            self.profile.says_the_same(&profile)
                && clauses::keeps_clauses(source, &plain)
                && ends::keeps_ends(source, &plain),
            DropReason::ChangedDetail,
        )?;
        require(!is_foreign(&plain, lexicon), DropReason::OtherLanguage)?;
        Ok(Passed { changed_words: self.profile.changed_words(&profile), plain, text })
    }

    fn keeps_literals(&self, candidate: &str) -> bool {
        let source = &self.plain.text;
        let is_kept = |part: &Range<usize>| {
            let literal = &source[part.clone()];
            // A number word may gain or lose its capital, and a name may stand for a pronoun the second time.
            let count = |text: &str| match self.literals.iter().find(|other| other.range == *part).map(|l| l.kind) {
                Some(Kind::Numbers) if literal.starts_with(char::is_alphabetic) => keywords::find(text, literal).len(),
                Some(Kind::Names | Kind::Acronyms) if !self.is_stand_in(literal) => {
                    find_exactly(text, literal).take(1).count()
                }
                _ => find_exactly(text, literal).count(),
            };
            count(candidate) == count(source)
        };
        self.protected().iter().all(is_kept)
    }

    fn is_stand_in(&self, word: &str) -> bool {
        self.plain.stand_ins.iter().any(|(name, _)| *name == word)
    }

    fn invents_literals(&self, candidate: &str, lexicon: &Lexicon) -> bool {
        let source = &self.plain.text;
        let lower = |word: regex::Match| without_clitic(word.as_str()).to_lowercase();
        let known: HashSet<String> = words(source).map(lower).collect();
        let is_new = |Literal { kind, range }: &Literal| match (kind, &candidate[range.clone()]) {
            (Kind::Names, name) => !words(name).all(|word| known.contains(&lower(word))),
            (_, literal) => !self.literals.iter().any(|own| {
                let own_text = &source[own.range.clone()];
                own_text.eq_ignore_ascii_case(literal) || own.kind == Kind::Names && own_text.contains(literal)
            }),
        };
        literals::find(candidate, lexicon)
            .iter()
            .any(|literal| self.preserved.contains(&literal.kind) && is_new(literal))
    }

    /// `text` with every keyword in the source's letter case, unless it lacks one.
    fn with_keywords(&self, mut text: String) -> Option<String> {
        let holds = |text: &str, keyword: &String| find_exactly(text, keyword).next().is_some();
        for keyword in &self.keywords {
            if !holds(&text, keyword) {
                // The capital that opens a sentence stays.
                let place = keywords::find(&text, keyword).into_iter().find(|place| place.start > 0)?;
                text.replace_range(place, keyword);
            }
        }
        self.keywords.iter().all(|keyword| holds(&text, keyword)).then_some(text)
    }
}
