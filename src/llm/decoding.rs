//! The presets, and a request's changes to them.

use std::{fmt::Display, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Refusal;

const MAX_BEAMS: usize = 16;
pub const MAX_NEW_TOKENS: usize = 512;
/// The `source_penalty` that is a ban.
pub const BAN: f32 = 100.0;

/// How the search runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Decoding {
    pub beams: usize,
    pub beam_groups: usize,
    pub diversity_penalty: f32,
    pub no_repeat_ngram_size: usize,
    pub repetition_penalty: f32,
    pub source_penalty: f32,
    pub detail_bonus: f32,
    pub length_penalty: f32,
    pub max_new_tokens: usize,
    pub second_search: bool,
}

const NONE: Decoding = Decoding {
    beams: 1,
    beam_groups: 1,
    diversity_penalty: 0.0,
    no_repeat_ngram_size: 0,
    repetition_penalty: 1.0,
    source_penalty: 0.0,
    detail_bonus: 0.0,
    length_penalty: 1.0,
    max_new_tokens: 100,
    second_search: false,
};
const SMALL: Decoding = Decoding { beams: 5, beam_groups: 5, diversity_penalty: 2.0, ..NONE };

/// The study's three, then ours.
pub const PRESETS: [(&str, Decoding); 5] = [
    ("none", NONE),
    ("small", SMALL),
    ("huge", Decoding { diversity_penalty: 3.0, no_repeat_ngram_size: 2, ..SMALL }),
    ("fresh", Decoding { source_penalty: BAN, ..SMALL }),
    (
        "varied",
        Decoding { beams: 8, beam_groups: 8, diversity_penalty: 1.5, detail_bonus: 3.0, second_search: true, ..NONE },
    ),
];

/// Changes to a preset.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    /// At most one result comes from each.
    #[schema(minimum = 1, maximum = 16)]
    beams: Option<i64>,
    /// Must divide `beams`. In a preset with several groups, it follows `beams` unless it is set.
    #[schema(minimum = 1, maximum = 16)]
    beam_groups: Option<i64>,
    /// Subtracted from a token's log-probability for each earlier group that chose it at this step.
    #[schema(minimum = 0, maximum = 100)]
    diversity_penalty: Option<f32>,
    /// No n-gram of this many tokens occurs twice, a chat model's prompt included. 0 allows any.
    #[schema(minimum = 0, maximum = 16)]
    no_repeat_ngram_size: Option<i64>,
    /// Multiplies the log-probability of a token that is already in the sequence.
    #[schema(minimum = 1, maximum = 100)]
    repetition_penalty: Option<f32>,
    /// Subtracted for each pair of words that the source has too; 100 bans them. Unless this and `detail_bonus` are 0, literals are spared all penalties.
    #[schema(minimum = 0, maximum = 100)]
    source_penalty: Option<f32>,
    /// Added to a literal, keyword or other word that the checks need until the answer has it, and subtracted from a word that they refuse.
    #[schema(minimum = 0, maximum = 10)]
    detail_bonus: Option<f32>,
    /// A beam's score is divided by its length to this power.
    #[schema(minimum = -10, maximum = 10)]
    length_penalty: Option<f32>,
    #[schema(minimum = 1, maximum = 512)]
    max_new_tokens: Option<i64>,
    /// Searches once more, closer to the source's words, for a sentence that has no good paraphrase. Not with `raw`.
    second_search: Option<bool>,
}

fn within<T: PartialOrd + Display>(
    field: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
    preset: T,
) -> Result<T, Refusal> {
    match value {
        Some(value) if !range.contains(&value) => {
            Err(refusal(field, format!("must be from {} to {}, not {value}", range.start(), range.end())))
        }
        value => Ok(value.unwrap_or(preset)),
    }
}

fn refusal(field: &str, rule: String) -> Refusal {
    Refusal::new("invalid_value", format!("decoding.{field}"), format!("decoding.{field} {rule}"))
}

impl Decoding {
    pub fn with(self, changes: &Overrides) -> Result<Self, Refusal> {
        let count = |field, value, least, most: usize, preset: usize| {
            Ok(within(field, value, least..=most as i64, preset as i64)? as usize)
        };
        let beams = count("beams", changes.beams, 1, MAX_BEAMS, self.beams)?;
        let beam_groups =
            count("beam_groups", changes.beam_groups, 1, MAX_BEAMS, if self.beam_groups > 1 { beams } else { 1 })?;
        let diversity = if beam_groups > 1 { self.diversity_penalty } else { 0.0 };
        let diversity_penalty = within("diversity_penalty", changes.diversity_penalty, 0.0..=100.0, diversity)?;
        if !beams.is_multiple_of(beam_groups) {
            return Err(refusal("beam_groups", format!("must divide the {beams} beams, and {beam_groups} does not")));
        }
        if (beam_groups > 1) != (diversity_penalty > 0.0) {
            let rule =
                "must be above 0 with several beam_groups, which would otherwise all write the same, and 0 with one";
            return Err(refusal("diversity_penalty", rule.into()));
        }
        Ok(Self {
            beams,
            beam_groups,
            diversity_penalty,
            no_repeat_ngram_size: count(
                "no_repeat_ngram_size",
                changes.no_repeat_ngram_size,
                0,
                16,
                self.no_repeat_ngram_size,
            )?,
            repetition_penalty: within(
                "repetition_penalty",
                changes.repetition_penalty,
                1.0..=100.0,
                self.repetition_penalty,
            )?,
            source_penalty: within("source_penalty", changes.source_penalty, 0.0..=BAN, self.source_penalty)?,
            detail_bonus: within("detail_bonus", changes.detail_bonus, 0.0..=10.0, self.detail_bonus)?,
            length_penalty: within("length_penalty", changes.length_penalty, -10.0..=10.0, self.length_penalty)?,
            max_new_tokens: count("max_new_tokens", changes.max_new_tokens, 1, MAX_NEW_TOKENS, self.max_new_tokens)?,
            second_search: changes.second_search.unwrap_or(self.second_search),
        })
    }

    /// The decoding of the second search, which is given every content word as a literal.
    pub fn second(self) -> Self {
        Self { diversity_penalty: if self.beam_groups > 1 { 2.0 } else { 0.0 }, detail_bonus: 2.0, ..self }
    }

    /// Whether any server can run it: one beam, and no penalty.
    pub fn is_plain(&self) -> bool {
        *self == Self { length_penalty: self.length_penalty, max_new_tokens: self.max_new_tokens, ..NONE }
    }
}
