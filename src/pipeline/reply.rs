//! What the pipeline says about one text.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Paraphrases {
    /// Best first. With `raw`, in the order drawn.
    pub paraphrases: Vec<Paraphrase>,
    pub notes: Vec<Note>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Paraphrase {
    pub text: String,
    /// Character Levenshtein distance from the source over the longer length, in lower case.
    pub edit_distance: f64,
    /// Jaccard distance between the two sets of word stems.
    pub jaccard_distance: f64,
    /// With `trace`: every denoising step, the last of which is `text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub trace: Option<Vec<TraceStep>>,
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
    /// An open set: `fewer_than_requested`, `sentence_unchanged`, `cut_off`.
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
