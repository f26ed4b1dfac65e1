//! The measures against sacrebleu, bert-score and transformers. `tests/oracles/metrics.py` makes the fixture.

use serde_json::Value;

use super::*;
use crate::{
    nn::{entailment::Entailment, gpt2::Gpt2},
    testing,
};

struct Fixture(Value);

impl Fixture {
    fn new() -> Self {
        Self(testing::fixture_json("metrics.json"))
    }

    fn texts(&self, name: &str) -> Vec<&str> {
        self.0[name].as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_matches(&self, name: &str, actual: impl IntoIterator<Item = f64>, tolerance: f64) {
        let (actual, expected): (Vec<f64>, Vec<f64>) =
            (actual.into_iter().collect(), serde_json::from_value(self.0[name].clone()).unwrap());
        assert_eq!(actual.len(), expected.len());
        assert!(
            actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < tolerance),
            "{name}: {actual:?} against {expected:?}"
        );
    }
}

#[test]
fn bleu_matches_sacrebleu() {
    let fixture = Fixture::new();
    let (outputs, references) = (fixture.texts("outputs"), fixture.texts("references"));
    let singly = (0..outputs.len()).map(|at| bleu::corpus_bleu(&outputs[at..=at], &references[at..=at]));
    fixture.assert_matches("bleu", singly.chain([bleu::corpus_bleu(&outputs, &references)]), 1e-9);
}

#[test]
fn div4_pools_all_outputs() {
    assert_eq!(bleu::distinct_ngrams(&["a b c d e", "a b c d.", "too short"], 4), 75.0);
}

#[test]
fn bert_score_matches_its_reference_implementation() {
    let fixture = Fixture::new();
    let scores =
        bert_score::f1_scores(&fixture.texts("outputs"), &fixture.texts("references"), testing::runtime().device);
    fixture.assert_matches("bert_score", scores.unwrap(), 1e-4);
}

#[test]
fn the_judges_models_match_transformers() {
    let (fixture, device) = (Fixture::new(), testing::runtime().device);
    let outputs = fixture.texts("outputs");
    let losses = Gpt2::load(&ModelId::new(usable::LANGUAGE_MODEL), device).unwrap().losses(&outputs).unwrap();
    fixture.assert_matches("gpt2_loss", losses.iter().map(|loss| loss.mean()), 1e-3);

    let pairs: Vec<(&str, &str)> = fixture.texts("references").into_iter().zip(outputs).collect();
    for model in [JUDGE, "cross-encoder/nli-MiniLM2-L6-H768"] {
        let probabilities =
            Entailment::load(&ModelId::new(model), device, tch::Kind::Float).unwrap().probabilities(&pairs).unwrap();
        fixture.assert_matches(model, probabilities.into_iter().map(f64::from), 1e-3);
    }
}

#[test]
fn only_a_faithful_different_fluent_output_is_usable() {
    let source = "The meeting was postponed because two members were ill.";
    let outputs = [
        "Because two members were sick, the meeting was put off.",
        source,
        "The meeting went ahead although two members were ill.",
        "Meeting postponed was because ill were members two.",
        "",
    ];
    let pairs = vec![Pair { source: source.into(), target: outputs[0].into() }; outputs.len()];
    let report = score(
        &pairs,
        &outputs.map(String::from),
        &[Measure::Usable],
        &Judge { model: ModelId::new(JUDGE), device: testing::runtime().device, precision: tch::Kind::Float },
    )
    .unwrap();
    assert_eq!(report.missing, 1);
    assert_eq!(
        [report.usable, report.same_meaning, report.different, report.fluent],
        [20.0, 60.0, 60.0, 60.0].map(Some)
    );
}
