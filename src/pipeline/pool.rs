//! One sentence's candidates: which to drop, which still need a score, and which have passed.

use super::{
    Request,
    checks::{Checks, Passed},
    reply::{Completion, DropReason, Dropped, TraceStep},
};
use crate::text::{
    distance::{edit_distance, wording},
    lexicon::Lexicon,
};

/// Texts closer than this are the same for a user's purposes.
const NEAR_DUPLICATE: f64 = 0.05;
/// A candidate closer to its source than this ranks after all that are not.
const SLIGHT_CHANGE: f64 = 0.15;

/// What an engine wrote.
#[derive(Default)]
pub(super) struct Draft {
    pub text: String,
    /// False if the decoder was cut off.
    pub complete: bool,
    /// False if some of its bytes made no character.
    pub is_valid: bool,
    /// The decoder's mean log-probability of a token.
    pub fluency: f32,
    pub review: Option<Review>,
    pub trace: Vec<TraceStep>,
    pub completion: Option<Completion>,
}

/// How likely the diffusion model's decoder finds a draft with no plan, and the least that its checkpoint accepts.
#[derive(Clone, Copy)]
pub(super) struct Review {
    pub likelihood: f32,
    pub min: f32,
}

pub(super) struct Candidate {
    /// Once checked, its text is in the source's style.
    pub draft: Draft,
    /// `None` until it is scored, and when raw.
    pub meaning: Option<f32>,
    pub distance: f64,
    /// How many content words it dropped or brought in.
    pub changed_words: usize,
}

impl Candidate {
    pub fn is_slight(&self) -> bool {
        self.distance < SLIGHT_CHANGE
    }
}

pub(super) struct Pool {
    sentence: String,
    /// `None` when raw.
    checks: Option<Checks>,
    /// Those that passed the text checks and await their `meaning`, each with its plain text.
    unscored: Vec<(Candidate, String)>,
    /// The text and wording of all that ever did.
    seen: Vec<(String, String)>,
    /// In the order drawn, until they are ranked.
    pub kept: Vec<Candidate>,
    pub dropped: Dropped,
    /// Whether its search had too few log-probabilities to be sure of every step.
    pub is_approximate: bool,
}

impl Pool {
    pub fn new(sentence: String, checks: Option<Checks>) -> Self {
        Self {
            sentence,
            checks,
            unscored: Vec::new(),
            seen: Vec::new(),
            kept: Vec::new(),
            dropped: Dropped::default(),
            is_approximate: false,
        }
    }

    pub fn checks(&self) -> Option<&Checks> {
        self.checks.as_ref()
    }

    /// How many more paraphrases are needed to have `n`, one of which is more than a slight change.
    pub fn missing(&self, n: usize) -> usize {
        let lacks_a_lead = self.checks.is_some() && self.kept.iter().all(Candidate::is_slight);
        n.saturating_sub(self.kept.len()).max(usize::from(lacks_a_lead))
    }

    pub fn add(&mut self, draft: Draft, request: &Request, lexicon: &Lexicon) {
        let Some(checks) = &self.checks else {
            let distance = edit_distance(&self.sentence, &draft.text);
            return self.kept.push(Candidate { draft, meaning: None, distance, changed_words: 0 });
        };
        let passed = match () {
            () if !draft.complete => Err(DropReason::CutOff),
            () if !draft.is_valid => Err(DropReason::Malformed),
            () => checks.apply(&draft.text, lexicon),
        };
        if let Err(reason) = passed.and_then(|passed| self.admit(draft, passed, request.min_distance)) {
            self.dropped.add(reason, 1);
        }
    }

    fn admit(
        &mut self,
        draft: Draft,
        Passed { plain, text, changed_words }: Passed,
        min_distance: f64,
    ) -> Result<(), DropReason> {
        let (distance, words) = (edit_distance(&self.sentence, &text), wording(&text));
        let repeats = |(other, other_words): &(String, String)| {
            *other_words == words || edit_distance(other, &text) < NEAR_DUPLICATE
        };
        match () {
            () if distance < NEAR_DUPLICATE => return Err(DropReason::Copy),
            () if distance < min_distance => return Err(DropReason::TooClose),
            () if self.seen.iter().any(repeats) => return Err(DropReason::Duplicate),
            () if draft.review.is_some_and(|review| review.likelihood < review.min) => {
                return Err(DropReason::Unlikely);
            }
            () => self.seen.push((text.clone(), words)),
        }
        self.unscored
            .push((Candidate { draft: Draft { text, ..draft }, meaning: None, distance, changed_words }, plain));
        Ok(())
    }

    /// The (source, candidate) pairs that await a score.
    pub fn unscored(&self) -> impl Iterator<Item = (&str, &str)> {
        self.checks.iter().flat_map(|checks| self.unscored.iter().map(|(_, plain)| (&*checks.plain.text, &**plain)))
    }

    /// Takes one score for each pair of [`Self::unscored`].
    pub fn take_scores(&mut self, scores: &mut impl Iterator<Item = f32>, min_meaning: f32) {
        for ((candidate, _), meaning) in self.unscored.drain(..).zip(scores) {
            if meaning >= min_meaning {
                self.kept.push(Candidate { meaning: Some(meaning), ..candidate });
            } else {
                self.dropped.add(DropReason::ChangedMeaning, 1);
            }
        }
    }
}
