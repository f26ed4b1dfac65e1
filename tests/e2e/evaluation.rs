//! `paraphrased eval`. The measures themselves are held to their oracles in the unit tests.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{harness::paraphrased, run, server, texts};

const SOURCES: [&str; 2] = ["The meeting was postponed because two members were ill.", "How can I learn to cook?"];

fn eval(folder: &Path, references: [&str; 2]) -> Command {
    let rows = format!("src\ttgt\n{}\t{}\n{}\t{}\n", SOURCES[0], references[0], SOURCES[1], references[1]);
    fs::write(folder.join("pairs.tsv"), rows).unwrap();
    let mut command = paraphrased();
    command.current_dir(folder).args(["eval", "pairs.tsv", "--measures", "text", "--json"]);
    command
}

fn reports(command: &mut Command) -> Vec<Value> {
    run(command, 0).0.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_checkpoint_is_scored_on_what_the_server_returns_whatever_the_references() {
    let folder = tempfile::tempdir().unwrap();
    let served = server().paraphrase(&json!({"text": SOURCES, "raw": true, "n": 1, "seed": 0}));
    let served = [0, 1].map(|at| texts(&served["results"][at])[0]);
    assert_eq!(reports(&mut eval(folder.path(), served))[0]["bleu"], 100.0);

    reports(eval(folder.path(), ["No.", &"Much longer. ".repeat(20)]).args(["--save-outputs", "outputs.txt"]));
    assert_eq!(fs::read_to_string(folder.path().join("outputs.txt")).unwrap(), served.join("\n") + "\n");
}

#[test]
fn checked_replies_and_steered_samples_are_the_servers() {
    let folder = tempfile::tempdir().unwrap();
    let saved = |name: &str, args: [&str; 2]| {
        let report = reports(eval(folder.path(), SOURCES).args(args).args(["--save-outputs", name])).remove(0);
        (fs::read_to_string(folder.path().join(name)).unwrap(), report)
    };
    let served = |body: Value| -> String {
        let reply = server().paraphrase(&body);
        [0, 1].map(|at| texts(&reply["results"][at]).join("\t") + "\n").concat()
    };
    let (replies, report) = saved("checked.txt", ["--checked", "2"]);
    assert_eq!(replies, served(json!({"text": SOURCES, "n": 2, "seed": 0})));
    assert_eq!(report["full_replies"], 50.0 * replies.matches('\t').count() as f64);
    let steered = served(json!({"text": SOURCES, "n": 1, "seed": 0, "raw": true, "keywords": "auto"}));
    assert_eq!(saved("steered.txt", ["--keywords", "auto"]).0, steered);

    fs::write(folder.path().join("half.txt"), "It was POSTPONED.\nHow can I cook?\n").unwrap();
    assert_eq!(reports(eval(folder.path(), SOURCES).args(["--outputs", "half.txt"]))[0]["keyword_recall"], 50.0);
}

#[test]
fn a_trace_is_scored_step_by_step_and_the_plan_can_be_hidden() {
    let folder = tempfile::tempdir().unwrap();
    let steps = reports(eval(folder.path(), SOURCES).args(["--trace", "--steps", "3"]));
    assert_eq!(steps.len(), 3);
    assert!(steps.is_sorted_by(|a, b| a["sigma"].as_f64() > b["sigma"].as_f64()));

    let greedy_without_plan = |seed| reports(eval(folder.path(), SOURCES).args(["--no-plan", "0", "--seed", seed]));
    assert_eq!(
        greedy_without_plan("1"),
        greedy_without_plan("2"),
        "the noise reaches the decoder only through the plan"
    );
}

#[test]
fn another_systems_outputs_are_scored_line_by_line() {
    let folder = tempfile::tempdir().unwrap();
    let outputs = folder.path().join("outputs.txt");
    fs::write(&outputs, format!("{}\r\n\r\n", SOURCES[0])).unwrap();
    let report = reports(eval(folder.path(), SOURCES).args(["--outputs", "outputs.txt"])).remove(0);
    assert_eq!(json!([report["pairs"], report["missing"], report["edit_distance"]]), json!([2, 1, 0.0]));
    assert_eq!(reports(eval(folder.path(), ["a", "b"]).args(["--baseline", "source"]))[0]["source_bleu"], 100.0);

    fs::write(&outputs, "only one\n").unwrap();
    assert!(run(eval(folder.path(), SOURCES).args(["--outputs", "outputs.txt"]), 1).1.contains("1 lines for 2 pairs"));
}
