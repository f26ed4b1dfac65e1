//! The changes of meaning that a small entailment model lets through: who, whether, when, in which role, and what is left out.
//!
//! Each rule errs toward dropping. Losing a good paraphrase costs a sample; passing a bad one poisons a data set.

use std::collections::{BTreeMap, HashMap};

use rust_stemmers::{Algorithm, Stemmer};

use super::lists::{
    FILLERS, IMPLIED_NEGATIONS, LIGHT_WORDS, MARKERS, NEGATIONS, NEGATIVE_PREFIXES, PERSONS, QUESTION_MARKERS, RIVALS,
    STATEMENT_MARKERS,
};
use crate::text::words::{ARTICLES, AUXILIARIES, QUESTION_WORDS, expanded, is_function_word, is_in};

/// A plain sentence's words, arranged for comparing.
pub(in crate::pipeline) struct Profile {
    /// In lower case, with contractions written out.
    words: Vec<String>,
    /// The words between spaces, with `#` for each number in digits.
    line: String,
    /// How often each content word's stem occurs, and whether the word is light.
    stems: BTreeMap<String, (usize, bool)>,
    is_question: bool,
    has_names: bool,
}

/// `word` is in lower case.
pub(in crate::pipeline) fn is_content(word: &str) -> bool {
    !is_function_word(word) && !is_in(NEGATIONS, word)
}

impl Profile {
    pub fn new(text: &str, has_names: bool) -> Self {
        // "No," answers a question, and negates nothing in its own sentence.
        let words = expanded(&text.strip_prefix("No,").map_or(text.into(), |rest| format!("Nope,{rest}")));
        let stemmer = Stemmer::create(Algorithm::English);
        let mut stems = BTreeMap::new();
        for word in words.iter().filter(|word| is_content(word)) {
            stems.entry(stemmer.stem(word).into_owned()).or_insert((0, is_in(LIGHT_WORDS, word))).0 += 1;
        }
        let masked: Vec<&str> =
            words.iter().map(|word| if word.starts_with(char::is_numeric) { "#" } else { word }).collect();
        Self { line: format!(" {} ", masked.join(" ")), words, stems, is_question: text.contains('?'), has_names }
    }

    /// Whether it holds any of `phrases`, which bars separate.
    fn has(&self, phrases: &str) -> bool {
        let is_whole = |(at, found): (usize, &str)| {
            self.line[..at].ends_with(' ') && self.line[at + found.len()..].starts_with(' ')
        };
        phrases.split('|').any(|phrase| self.line.match_indices(phrase).any(is_whole))
    }

    fn count(&self, list: &str) -> usize {
        self.words.iter().filter(|word| is_in(list, word)).count()
    }

    fn agrees(&self, other: &Self, markers: &[(&str, &str)]) -> bool {
        let is_answered =
            |a: &Self, b: &Self, (strong, weak): &(&str, &str)| !a.has(strong) || b.has(strong) || b.has(weak);
        markers.iter().all(|marker| is_answered(self, other, marker) && is_answered(other, self, marker))
    }

    /// Whether a rewording will need `word`, in lower case, or one of the few that can stand for it.
    pub fn needs(word: &str) -> bool {
        let mut markers = MARKERS.iter().chain(&QUESTION_MARKERS);
        [NEGATIONS, QUESTION_WORDS].iter().chain(&PERSONS).any(|list| is_in(list, word))
            || markers.any(|(strong, _)| strong.split('|').any(|marker| marker == word))
    }

    /// `word`, in lower case, or every form of its person if it is a pronoun.
    pub fn forms(word: &str) -> Vec<String> {
        PERSONS.into_iter().find(|forms| is_in(forms, word)).unwrap_or(word).split(' ').map(String::from).collect()
    }

    /// Single words, in lower case, that seldom or never stand in a rewording that passes.
    pub fn forbidden_words(&self) -> Vec<&'static str> {
        let persons = (0..PERSONS.len())
            .filter(|&person| !self.may_mention(person))
            .flat_map(|person| PERSONS[person].split(' '));
        let markers = if self.is_question { QUESTION_MARKERS.as_slice() } else { &STATEMENT_MARKERS };
        let absent = markers.iter().chain(&MARKERS).filter(|(strong, weak)| !self.has(strong) && !self.has(weak));
        let negations = NEGATIONS.split(' ').filter(|_| self.count(NEGATIONS) + self.count(IMPLIED_NEGATIONS) == 0);
        persons
            .chain(self.may_be_command().then_some("i"))
            .chain(negations)
            .chain(absent.flat_map(|(strong, _)| strong.split('|')).filter(|marker| !marker.contains(' ')))
            .collect()
    }

    /// A question stays a question of its kind, a statement a statement, and a command a request.
    pub fn asks_the_same(&self, candidate: &Self) -> bool {
        if self.is_question || candidate.is_question {
            let is_open = |text: &Self| text.count(QUESTION_WORDS) > 0;
            let opens_with = |text: &Self, list| text.words.first().is_some_and(|word| is_in(list, word));
            let flips = |a: &Self, b: &Self| opens_with(a, QUESTION_WORDS) && !is_open(b);
            return self.is_question == candidate.is_question
                && !flips(self, candidate)
                && !(opens_with(self, AUXILIARIES) && flips(candidate, self))
                && (is_open(self) || self.agrees(candidate, &STATEMENT_MARKERS[1..3]))
                && self.agrees(candidate, &QUESTION_MARKERS);
        }
        !(self.may_be_command() && candidate.has("i") && !candidate.has("want|need|would like"))
    }

    fn may_be_command(&self) -> bool {
        !self.is_question && self.words.first().is_some_and(|word| is_content(word)) && !self.has("i|me")
    }

    /// Whether it uses a content word more often than `source` does.
    pub fn repeats(&self, source: &Self) -> bool {
        self.stems.iter().any(|(stem, &(count, _))| count > source.stems.get(stem).map_or(1, |own| own.0))
    }

    pub fn says_the_same(&self, candidate: &Self) -> bool {
        self.keeps_negations(candidate)
            && self.keeps_persons(candidate)
            && self.keeps_tense(candidate)
            && (self.is_question || self.agrees(candidate, &STATEMENT_MARKERS))
            && self.agrees(candidate, &MARKERS)
            && candidate.count("also too") <= self.count("also too").max(1)
            && FILLERS.split('|').all(|filler| self.has(filler) || !candidate.has(filler))
            && !self.takes_a_rival(candidate)
            && self.keeps_content(candidate)
            && self.keeps_roles(candidate)
            && !self.swaps_a_person(candidate)
            && self.keeps_destinations(candidate)
            && self.keeps_owners(candidate)
            && !self.turns_passive_in_place(candidate)
    }

    /// "Unclear" is a negation beside the other text's "clear", and so may stand only for "not clear".
    fn keeps_negations(&self, candidate: &Self) -> bool {
        let prefixed = |text: &Self, other: &Self| {
            let is_turned = |root: &str| root.len() > 3 && other.has(root) && !text.has(root);
            let turns = |word: &&String| {
                !is_in(NEGATIONS, word)
                    && !other.has(word)
                    && NEGATIVE_PREFIXES.split(' ').filter_map(|prefix| word.strip_prefix(prefix)).any(is_turned)
            };
            text.words.iter().filter(turns).count()
        };
        let [own, theirs] = [(self, candidate), (candidate, self)].map(|(text, other)| {
            let (stated, prefixed) = (text.count(NEGATIONS), prefixed(text, other));
            (stated + prefixed, stated + prefixed.max(text.count(IMPLIED_NEGATIONS)))
        });
        own.0 == theirs.0 || own.1 == theirs.1
    }

    /// A name may turn into "he" or "she", unless the sentence has the other. Any plural may turn into "they".
    fn may_mention(&self, person: usize) -> bool {
        let has = |person: usize| self.count(PERSONS[person]) > 0;
        has(person) || person == 5 || person >= 3 && self.has_names && !has(3) && !has(4)
    }

    fn keeps_persons(&self, candidate: &Self) -> bool {
        // The "I" of "How do I" is anyone, and "Can you tell me" is only polite.
        let is_nobody = |person: usize| match person {
            0 => self.is_question && !self.has("my|mine|myself") && self.has("how|what|where|tell me"),
            2 => self.has("can you|could you|do you know|how do you") && !self.has("your|yours"),
            _ => false,
        };
        let is_kept = |person: usize| match candidate.count(PERSONS[person]) {
            0 => self.count(PERSONS[person]) == 0 || is_nobody(person),
            _ => self.may_mention(person),
        };
        let subjects = "i we you he she";
        let hands_over =
            |a: &Self, b: &Self| b.count(subjects) < a.count(subjects) && b.count("it they") > a.count("it they");
        let (asks_you, asks_leave) = ("can you|could you|would you|will you", "can i|could i|may i|can we|could we");
        let takes_over =
            |a: &Self, b: &Self| a.has(asks_you) && !a.has(asks_leave) && b.has(asks_leave) && !b.has("you|get|have");
        let shifts = |a: &Self, b: &Self| hands_over(a, b) || takes_over(a, b);
        (0..PERSONS.len()).all(is_kept) && !shifts(self, candidate) && !shifts(candidate, self)
    }

    fn keeps_tense(&self, candidate: &Self) -> bool {
        let tense = |text: &Self| (text.count("am is are do does") > 0, text.count("was were did had") > 0);
        let is_now_was = self.has("is|are")
            && !self.has("was|were|has|have")
            && candidate.has("was|were")
            && !candidate.has("is|are");
        !is_now_was
            && !matches!(
                (tense(self), tense(candidate)),
                ((true, false), (false, true)) | ((false, true), (true, false))
            )
    }

    /// Whether it lacks the "be" of `source`, with nothing that could be a verb in its place.
    pub fn lacks_the_verb(&self, source: &Self) -> bool {
        let may_be_verb = |word: &String| {
            is_in(AUXILIARIES, word) || !source.words.contains(word) && (word.ends_with('s') || word.ends_with("ed"))
        };
        // A passive with its agent can turn active without a new word.
        source.has("is|are") && !source.has("by") && !self.words.iter().any(may_be_verb)
    }

    /// The content words that `other` lacks: all of them, and those that are not light.
    fn beyond(&self, other: &Self) -> (usize, usize) {
        let own = || self.stems.iter().filter(|(stem, _)| !other.stems.contains_key(*stem));
        (own().count(), own().filter(|(_, (_, is_light))| !is_light).count())
    }

    pub fn changed_words(&self, candidate: &Self) -> usize {
        self.beyond(candidate).1 + candidate.beyond(self).1
    }

    fn takes_a_rival(&self, candidate: &Self) -> bool {
        let alone_has = |a: &Self, b: &Self, stems: &str| {
            let holds = |text: &Self, stem| text.stems.contains_key(stem) || text.has(stem);
            stems.split(' ').any(|stem| holds(a, stem) && !holds(b, stem))
        };
        let trades = |lost, gained| alone_has(self, candidate, lost) && alone_has(candidate, self, gained);
        RIVALS.iter().any(|(a, b)| trades(a, b) || trades(b, a))
    }

    /// Words may be exchanged, but no more than one may be merely dropped or added.
    fn keeps_content(&self, candidate: &Self) -> bool {
        let ((lost, weighty_lost), (gained, weighty_gained)) = (self.beyond(candidate), candidate.beyond(self));
        let is_paid_for = |weighty: usize, exchanged: usize| weighty <= exchanged + 1;
        is_paid_for(weighty_lost, gained) && is_paid_for(weighty_gained, lost)
    }

    /// Each content word that occurs once, without a plural's ending, and the word before it, articles and possessives aside. The first word follows "".
    fn leads(&self) -> HashMap<&str, &str> {
        let is_skipped = |word: &&str| is_in(ARTICLES, word) || is_in("my your our their his its", word);
        let words: Vec<&str> =
            std::iter::once("").chain(self.words.iter().map(String::as_str).filter(|word| !is_skipped(word))).collect();
        let is_single =
            |pair: &&[&str]| is_content(pair[1]) && words.iter().filter(|word| **word == pair[1]).count() == 1;
        words.windows(2).filter(is_single).map(|pair| (pair[1].trim_end_matches('s'), pair[0])).collect()
    }

    /// "The children recognise him" is not "The children are recognised by him".
    fn turns_passive_in_place(&self, candidate: &Self) -> bool {
        let is_passive = |text: &Self| text.line.contains("ed by ");
        let [before, after] = [self, candidate].map(|text| text.words.iter().find(|word| !is_in(ARTICLES, word)));
        !self.has("by|due to|because|from|of") && is_passive(candidate) && before == after
    }

    /// "To checking" is not "to check", though their stems are the same.
    fn keeps_destinations(&self, candidate: &Self) -> bool {
        let places = self.words.windows(2).filter(|pair| is_in("to into from", &pair[0]));
        let mut verbs = places.filter_map(|pair| pair[1].trim_end_matches('s').strip_suffix("ing"));
        !verbs.any(|verb| !self.has(verb) && candidate.has(&format!("to {verb}|into {verb}|to {verb}e")))
    }

    /// The words before a possessive's `s`.
    fn owners(&self) -> Vec<&String> {
        self.words.windows(2).filter(|pair| pair[1] == "s").map(|pair| &pair[0]).collect()
    }

    /// No possessive moves from one word of the sentence to another.
    fn keeps_owners(&self, candidate: &Self) -> bool {
        let gives_up =
            |a: &Self, b: &Self| a.owners().iter().any(|owner| b.words.contains(owner) && !b.owners().contains(owner));
        !(gives_up(self, candidate) && gives_up(candidate, self))
    }

    /// "You should ask Tom" is not "Tom should ask you", nor "I called her" "She called me".
    fn swaps_a_person(&self, candidate: &Self) -> bool {
        let person = |word: &str| PERSONS.iter().position(|forms| is_in(forms, word));
        let is_same = |a: &str, b: &str| a == b || person(a).is_some() && person(a) == person(b);
        let is_party = |word: &str| is_content(word) || is_in("me us you him her them", word);
        let (before, after) = (&self.words, &candidate.words);
        let swaps = |(at, old): (usize, &[String])| {
            after.windows(2).enumerate().any(|(place, new)| {
                old[0] == new[0]
                    && is_content(&old[0])
                    && [&old[1], &new[1]].iter().all(|word| is_party(word))
                    && (person(&old[1]).is_some() || person(&new[1]).is_some())
                    && !is_same(&old[1], &new[1])
                    && before[..at].iter().any(|word| is_same(word, &new[1]))
                    && after[..place].iter().any(|word| is_same(word, &old[1]))
            })
        };
        before.windows(2).enumerate().any(swaps)
    }

    /// No word turns from an origin into a destination, and no two words change places.
    fn keeps_roles(&self, candidate: &Self) -> bool {
        let after = candidate.leads();
        let moved: Vec<(&str, &str)> = (self.leads().into_iter())
            .filter_map(|(word, before)| Some((before, *after.get(word)?)))
            .filter(|(before, after)| before != after && ![before, after].iter().any(|lead| is_in("and or", lead)))
            .collect();
        let is_reversed = |a: &str, b: &str| a == "from" && is_in("to into onto toward towards", b);
        !moved.iter().any(|&(before, after)| {
            is_reversed(before, after) || is_reversed(after, before) || moved.contains(&(after, before))
        })
    }
}
