//! Keywords, and the controllers that they drive.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    harness::{Server, paraphrased},
    note, run, server, texts,
    training::train,
};

const SENTENCE: &str = "I would like to purchase an inexpensive automobile.";

fn raw(server: &Server, extra: Value) -> Value {
    let mut body = json!({"text": SENTENCE, "raw": true, "n": 12, "diversity": 0.8, "seed": 1});
    body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    server.paraphrase(&body)["results"][0].take()
}

#[test]
fn a_glossary_serves_a_batch_and_its_phrases_stand_as_each_text_spells_them() {
    let items = json!([
        "Cancel my Gold Plus plan.",
        {"text": "I want to purchase the gold plus upgrade for my family.", "keywords": ["PURCHASE"]},
        "I would like to buy a ticket.",
    ]);
    let server = server();
    let results = server.paraphrase(&json!({"text": items, "keywords": ["gold plus"], "seed": 1}))["results"].take();
    for (at, phrases) in [(0, ["Gold Plus"].as_slice()), (1, &["gold plus", "purchase"])] {
        let found = texts(&results[at]);
        assert!(
            !found.is_empty() && found.iter().all(|text| phrases.iter().all(|phrase| text.contains(phrase))),
            "{found:?}"
        );
    }
    assert!(note(&results[2], "keyword_not_found")["message"].as_str().unwrap().contains("gold plus"));
    let without = server.paraphrase(&json!({"text": items[2], "seed": 1}));
    assert_eq!(texts(&results[2]), texts(&without["results"][0]), "an absent keyword changes nothing");
}

/// These short sentences are the controller's hard case, since their words have stock synonyms. docs/quality.md has the figures.
#[test]
fn the_shipped_controller_alone_saves_a_quarter_of_the_keywords_that_raw_samples_lose() {
    let folder = tempfile::tempdir().unwrap();
    let pairs = folder.path().join("pairs.tsv");
    let rows: String =
        include_str!("../../benches/sentences.txt").lines().map(|text| format!("{text}\t{text}\n")).collect();
    fs::write(&pairs, format!("source\ttarget\n{rows}")).unwrap();
    let lost = |flags: &[&str]| -> f64 {
        let share = |seed: &str| {
            let mut eval = paraphrased();
            eval.arg("eval").arg(&pairs).args(["--json", "--measures", "text", "--seed", seed]).args(flags);
            100.0 - serde_json::from_str::<Value>(&run(&mut eval, 0).0).unwrap()["keyword_recall"].as_f64().unwrap()
        };
        ["1", "2", "3", "4"].map(share).iter().sum::<f64>() / 4.0
    };
    let (unsteered, steered) = (lost(&[]), lost(&["--keywords", "auto"]));
    assert!(unsteered >= 10.0 && steered <= 0.75 * unsteered, "{steered}% lost, against {unsteered}%");
}

#[test]
fn a_controller_changes_nothing_until_it_is_trained_and_fits_only_its_own_denoiser() {
    let folder = tempfile::tempdir().unwrap();
    let controller = |name: &str, steps: usize| {
        let optimizer = format!("controller.optimizer={{steps={steps}, batch_tokens=30, learning_rate=5e-3}}");
        let mut command = train(folder.path(), name, "compact", &["data.meaning=", "data.distance=[0, 1]", &optimizer]);
        command.args(["--from", "default", "--controller", name]);
        command
    };
    run(&mut controller("untrained", 0), 0);
    run(controller("trained", 3).args(["--stop-after", "0"]), 75);
    assert!(run(&mut controller("trained", 3), 0).1.contains("resuming"));

    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let server =
        Server::start(&["--controller", &path("untrained"), "--controller", &format!("mine={}", path("trained"))]);
    let info: Value = server.request(Method::GET, "/info").send().unwrap().json().unwrap();
    assert_eq!(info["models"][0]["controllers"], json!(["default", "untrained", "mine"]));
    let plain = raw(&server, json!({}));
    assert_eq!(raw(&server, json!({"controller": "untrained", "keywords": ["inexpensive"]})), plain);
    assert_ne!(raw(&server, json!({"controller": "mine"})), plain);

    let refusal = |args: &[&str]| run(paraphrased().args(["serve", "--port", "0"]).args(args), 1).1;
    let mismatch = refusal(&["--model", "tests/fixtures/format-1", "--controller", &path("trained")]);
    assert!(mismatch.contains("trained on other denoiser weights"), "{mismatch}");
    fs::write(folder.path().join("trained/controller.safetensors"), "cut").unwrap();
    assert!(refusal(&["--controller", &path("trained")]).contains("controller.safetensors is damaged"));
}

#[test]
fn a_model_without_a_controller_says_what_it_cannot_do() {
    let server = Server::start(&["--model", "tests/fixtures/format-1"]);
    let status = |keywords: Value| {
        let body = json!({"text": "Lock the door.", "n": 1, "keywords": keywords});
        server.request(Method::POST, "/paraphrase").json(&body).send().unwrap().status()
    };
    assert_eq!([json!("auto"), json!(["door"])].map(status), [422, 200]);
}

#[test]
fn a_format_1_controller_still_gives_its_recorded_reply() {
    let folder = "tests/fixtures/controller-format-1";
    let recorded: Value = serde_json::from_slice(&fs::read(format!("{folder}/exchange.json")).unwrap()).unwrap();
    let reply = Server::start(&["--model", "tests/fixtures/format-1", "--controller", folder, "--precision", "f32"])
        .paraphrase(&recorded["request"]);
    assert_eq!(json!(texts(&reply["results"][0])), recorded["paraphrases"]);
}
