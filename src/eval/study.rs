//! The measures of the few-shot paraphrase study: Scheme, Para, the two distances, and their harmonic mean H.

use std::{collections::HashMap, fmt, sync::LazyLock};

use anyhow::Result;
use clap::ValueEnum;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use regex::Regex;
use serde::Serialize;

use super::{Drawn, Judge, parapluie::ParaPluie, usable};
use crate::{
    nn::entailment::Entailment,
    text::{
        distance::{edit_distance, jaccard_distance},
        language::is_foreign,
        lexicon::Lexicon,
        pattern,
    },
};

const EPSILON: f64 = 1e-6;
const RESAMPLES: usize = 1000;
/// The standard normal's 97.5th percentile.
const Z: f64 = 1.96;

static EXPLANATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)paraphras|rephras|reword|original sentence|same meaning|constraint|\bnote:|\bexplanation:")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ParaJudge {
    /// Entailment both ways, as in the usable rate
    Entailment,
    /// A chat model's odds of Yes against No
    Parapluie,
}

enum Model {
    Entailment(Entailment),
    ParaPluie(ParaPluie),
}

/// Judges one system after another, and each distinct pair once.
pub struct Study {
    model: Model,
    lexicon: Lexicon,
    verdicts: HashMap<(String, String), bool>,
}

/// An answer that followed the scheme.
#[derive(Clone, Copy)]
struct Outcome {
    is_paraphrase: bool,
    edit: f64,
    jaccard: f64,
}

/// A value and its 95% confidence interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Every figure runs from 0 to 1.
#[derive(Debug, Serialize)]
pub struct Row {
    /// `all`, `statements` or `questions`.
    pub subset: &'static str,
    pub sentences: usize,
    pub scheme: Estimate,
    /// This and the distances are over the answers that followed the scheme.
    pub para: Estimate,
    pub edit_distance: Estimate,
    pub jaccard_distance: Estimate,
    pub h: Estimate,
}

impl Study {
    pub fn new(kind: ParaJudge, Judge { model, device, precision }: &Judge, lexicon: Lexicon) -> Result<Self> {
        let _no_gradients = tch::no_grad_guard();
        let model = match kind {
            ParaJudge::Entailment => Model::Entailment(Entailment::load(model, *device, *precision)?),
            ParaJudge::Parapluie => Model::ParaPluie(ParaPluie::load(model, *device, *precision)?),
        };
        Ok(Self { model, lexicon, verdicts: HashMap::new() })
    }

    /// A row for all the sentences, and one for each kind of them that occurs.
    pub fn rows(&mut self, sources: &[&str], outputs: &[Drawn]) -> Result<Vec<Row>> {
        let pair = |(source, output): (&&str, &Drawn)| {
            (!output.text.is_empty() && !output.broke_scheme).then(|| (source.to_string(), output.text.clone()))
        };
        let pairs: Vec<Option<(String, String)>> = sources.iter().zip(outputs).map(pair).collect();
        self.judge(pairs.iter().flatten())?;
        let outcome = |pair: &(String, String)| Outcome {
            is_paraphrase: self.verdicts.get(pair) == Some(&true),
            edit: edit_distance(&pair.0, &pair.1),
            jaccard: jaccard_distance(&pair.0, &pair.1),
        };
        let row = |(subset, questions): (&'static str, Option<bool>)| {
            let own = sources
                .iter()
                .zip(&pairs)
                .filter(|(source, _)| questions.is_none_or(|wanted| is_question(source) == wanted));
            let outcomes: Vec<Option<Outcome>> = own.map(|(_, pair)| pair.as_ref().map(outcome)).collect();
            (!outcomes.is_empty()).then(|| Row::of(subset, &outcomes))
        };
        Ok([("all", None), ("statements", Some(false)), ("questions", Some(true))]
            .into_iter()
            .filter_map(row)
            .collect())
    }

    fn judge<'a>(&mut self, pairs: impl Iterator<Item = &'a (String, String)>) -> Result<()> {
        let _no_gradients = tch::no_grad_guard();
        let is_open = |pair: &&(String, String)| {
            !self.verdicts.contains_key(pair) && !is_flagged(&pair.0, &pair.1, &self.lexicon)
        };
        let open: Vec<(&str, &str)> = pairs.filter(is_open).map(|(source, text)| (&**source, &**text)).collect();
        let verdicts = match &self.model {
            Model::Entailment(model) => usable::same_meaning(model, &open)?,
            Model::ParaPluie(model) => {
                open.iter().map(|(source, text)| Ok(model.score(source, text)? > 0.0)).collect::<Result<_>>()?
            }
        };
        self.verdicts.extend(open.into_iter().map(|(source, text)| (source.into(), text.into())).zip(verdicts));
        Ok(())
    }
}

fn is_question(text: &str) -> bool {
    text.contains('?')
}

/// A question turned into a statement or the reverse, an explanation, or a change of language.
fn is_flagged(source: &str, text: &str, lexicon: &Lexicon) -> bool {
    is_question(source) != is_question(text)
        || EXPLANATION.is_match(text) && !EXPLANATION.is_match(source)
        || is_foreign(text, lexicon) && !is_foreign(source, lexicon)
}

/// Scheme, Para, the edit and Jaccard distances, and H.
fn figures(outcomes: &[Option<Outcome>]) -> [f64; 5] {
    let followed = outcomes.iter().flatten().count() as f64;
    let mean = |value: fn(&Outcome) -> f64| {
        outcomes.iter().flatten().fold(0.0, |sum, outcome| sum + value(outcome)) / followed.max(1.0)
    };
    let (scheme, para) = (followed / outcomes.len() as f64, mean(|outcome| outcome.is_paraphrase.into()));
    let (edit, jaccard) = (mean(|outcome| outcome.edit), mean(|outcome| outcome.jaccard));
    let h =
        3.0 / (1.0 / (para + EPSILON) + 1.0 / (scheme + EPSILON) + 0.5 / (jaccard + EPSILON) + 0.5 / (edit + EPSILON));
    [scheme, para, edit, jaccard, h]
}

/// Wilson's interval, which holds at rates of 0 and 1 too.
fn rate(value: f64, count: usize) -> Estimate {
    let (count, z2) = (count as f64, Z * Z);
    let (centre, spread) = (count * value + z2 / 2.0, Z * (count * value * (1.0 - value) + z2 / 4.0).sqrt());
    Estimate {
        value,
        low: ((centre - spread) / (count + z2)).max(0.0),
        high: ((centre + spread) / (count + z2)).min(1.0),
    }
}

impl Row {
    /// The distances' and H's intervals come from resampling the sentences.
    fn of(subset: &'static str, outcomes: &[Option<Outcome>]) -> Self {
        let (values, mut rng) = (figures(outcomes), ChaCha8Rng::seed_from_u64(0));
        let resample =
            |_| figures(&outcomes.iter().map(|_| outcomes[rng.random_range(0..outcomes.len())]).collect::<Vec<_>>());
        let resampled: Vec<[f64; 5]> = (0..RESAMPLES).map(resample).collect();
        let [edit_distance, jaccard_distance, h] = [2, 3, 4].map(|at| {
            let mut sorted: Vec<f64> = resampled.iter().map(|figures| figures[at]).collect();
            sorted.sort_by(f64::total_cmp);
            Estimate { value: values[at], low: sorted[RESAMPLES / 40], high: sorted[RESAMPLES - 1 - RESAMPLES / 40] }
        });
        let (scheme, para) = (rate(values[0], outcomes.len()), rate(values[1], outcomes.iter().flatten().count()));
        Self { subset, sentences: outcomes.len(), scheme, para, edit_distance, jaccard_distance, h }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>5} {:<10}", self.sentences, self.subset)?;
        let named = [
            ("Scheme", self.scheme),
            ("Para", self.para),
            ("Edit", self.edit_distance),
            ("Jaccard", self.jaccard_distance),
            ("H", self.h),
        ];
        named
            .iter()
            .try_for_each(|(name, Estimate { value, low, high })| write!(f, "  {name} {value:.2} ({low:.2}–{high:.2})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_follows_the_studys_formula() {
        let outcome = |is_paraphrase, edit, jaccard| Some(Outcome { is_paraphrase, edit, jaccard });
        let row = Row::of("all", &[outcome(true, 0.2, 0.4), outcome(false, 0.3, 0.6), None, None].repeat(25));
        let values = [row.scheme, row.para, row.edit_distance, row.jaccard_distance, row.h];
        for (Estimate { value, low, high }, expected) in values.into_iter().zip([0.5, 0.5, 0.25, 0.5, 3.0 / 7.0]) {
            assert!((value - expected).abs() < 1e-5 && low < value && value < high, "{row}");
        }
        assert!((row.scheme.low - 0.4038).abs() < 1e-4, "Wilson's bound for 50 of 100");
        assert!(Row::of("all", &[None]).h.value < 1e-5);
    }

    #[test]
    fn answers_explanations_and_other_languages_are_flagged() {
        let flagged = |text| is_flagged("Where is the nearest station?", text, crate::testing::lexicon());
        assert!(
            ["It is on Main Street.", "Paraphrase: which station is closest?", "Où se trouve la gare la plus proche ?"]
                .into_iter()
                .all(flagged)
        );
        assert!(!flagged("Which station is closest?"));
    }
}
