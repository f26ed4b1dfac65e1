//! What the pipeline says about one text.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::text::distance::{edit_distance, jaccard_distance};

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Paraphrases {
    /// Best first. With `raw`, in the order drawn.
    pub paraphrases: Vec<Paraphrase>,
    pub notes: Vec<Note>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Paraphrase {
    pub text: String,
    #[serde(flatten)]
    #[schema(inline)]
    pub score: Score,
    /// With `trace`: every denoising step, the last of which is `text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub trace: Option<Vec<TraceStep>>,
    /// With `raw`, from a language model: its whole answer. Those of several sentences stand on lines of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub completion: Option<String>,
    /// With `completion`: whether `2) "…"` was there, to the letter, for every sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub followed_scheme: Option<bool>,
}

/// A language model's answer for one sentence.
pub(super) struct Completion {
    pub completion: String,
    pub followed_scheme: bool,
}

/// How a text compares with its source. Each figure runs from 0 to 1.
#[derive(Debug, Serialize, ToSchema)]
pub struct Score {
    /// The lower of the two entailment probabilities; for several sentences, the lowest of theirs. Absent with `raw`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub meaning: Option<f64>,
    /// Character Levenshtein distance from the source over the longer length, in lower case.
    pub edit_distance: f64,
    /// Jaccard distance between the two sets of word stems.
    pub jaccard_distance: f64,
}

impl Score {
    pub(super) fn distances(source: &str, text: &str) -> Self {
        Self {
            meaning: None,
            edit_distance: round(edit_distance(source, text)),
            jaccard_distance: round(jaccard_distance(source, text)),
        }
    }

    pub(super) fn with_meaning(self, meaning: f32) -> Self {
        Self { meaning: Some(round(meaning.into())), ..self }
    }
}

fn round(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TraceStep {
    /// The noise level.
    pub sigma: f64,
    /// The step's prediction, decoded.
    pub text: String,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Note {
    /// An open set: `fewer_than_requested`, `sentence_unchanged`, `keyword_not_found`, `out_of_time`, `cut_off`, `approximate_search`.
    pub code: &'static str,
    pub message: String,
    /// With `fewer_than_requested`: the dropped samples, counted by reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, usize>>, nullable = false)]
    pub dropped: Option<Dropped>,
    /// With `sentence_unchanged`: the offset of the sentence's first character, in Unicode code points.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub start: Option<usize>,
    /// With `sentence_unchanged`: the offset just past its last character.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub end: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropReason {
    ChangedMeaning,
    ChangedDetail,
    ChangedForm,
    LostKeyword,
    LostLiteral,
    InventedLiteral,
    Repetitive,
    Ungrammatical,
    Unlikely,
    OtherLanguage,
    Copy,
    Duplicate,
    TooClose,
    CutOff,
    Malformed,
}

impl DropReason {
    /// Its key in replies and metrics, and its words in a message.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::ChangedMeaning => ("changed_meaning", "changed the meaning"),
            Self::ChangedDetail => ("changed_detail", "changed, added or left out a detail"),
            Self::ChangedForm => ("changed_form", "changed what is asked, stated or ordered"),
            Self::LostKeyword => ("lost_keyword", "lost a keyword"),
            Self::LostLiteral => ("lost_literal", "lost a number, name or other literal"),
            Self::InventedLiteral => ("invented_literal", "invented a number, name or other literal"),
            Self::Repetitive => ("repetitive", "repeated a word"),
            Self::Ungrammatical => ("ungrammatical", "broke the grammar"),
            Self::Unlikely => ("unlikely", "read as an unlikely rewording"),
            Self::OtherLanguage => ("other_language", "left English"),
            Self::Copy => ("copy", "repeated the source"),
            Self::Duplicate => ("duplicate", "repeated another paraphrase"),
            Self::TooClose => ("too_close", "fell short of min_distance"),
            Self::CutOff => ("cut_off", "did not finish"),
            Self::Malformed => ("malformed", "held no valid text"),
        }
    }
}

/// Dropped samples, counted by reason.
#[derive(Clone, Debug, Default)]
pub struct Dropped(BTreeMap<DropReason, usize>);

impl Dropped {
    pub(super) fn add(&mut self, reason: DropReason, count: usize) {
        *self.0.entry(reason).or_default() += count;
    }

    pub(super) fn count(&self, reasons: &[DropReason]) -> usize {
        reasons.iter().filter_map(|reason| self.0.get(reason)).sum()
    }

    pub fn counts(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.0.iter().map(|(reason, &count)| (reason.names().0, count))
    }

    /// Such as "5 repeated the source", for each reason.
    pub(super) fn phrases(&self) -> Vec<String> {
        self.0.iter().map(|(reason, count)| format!("{count} {}", reason.names().1)).collect()
    }
}

impl<'a> FromIterator<&'a Dropped> for Dropped {
    fn from_iter<I: IntoIterator<Item = &'a Dropped>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.into_iter().flat_map(|part| &part.0).for_each(|(&reason, &count)| total.add(reason, count));
        total
    }
}

impl Serialize for Dropped {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.counts())
    }
}
