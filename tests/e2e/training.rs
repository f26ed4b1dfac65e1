//! `paraphrased train`, on tiny copies of both architectures.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::json;

use crate::{
    harness::{Server, paraphrased, wait_until},
    run, texts,
};

const PAIRS: [(&str, &str); 3] = [
    ("How can I learn to cook?", "What is the best way to learn cooking?"),
    ("The shop opens late on Fridays.", "On Fridays the store opens later."),
    ("I lost my card yesterday.", "My card went missing yesterday."),
];

const TINY_COMPACT: [&str; 10] = [
    "model.max_tokens=16",
    "model.denoiser={architecture='compact', width=32, depth=1, anchors=16}",
    "model.decoder.adapter_rank=1",
    "data.meaning=",
    "data.distance=[0, 1]",
    "denoiser.optimizer.steps=3",
    "denoiser.optimizer.batch_tokens=30",
    "adapter.optimizer.steps=2",
    "adapter.optimizer.batch_tokens=30",
    "denoiser.condition_dropout=0.4",
];

/// The command, on [`PAIRS`] in `folder`, writing to `folder/out`.
pub fn train(folder: &Path, out: &str, recipe: &str, settings: &[&str]) -> Command {
    let pairs = folder.join("pairs.csv");
    if !pairs.exists() {
        fs::write(&pairs, PAIRS.iter().fold("source,target\n".to_owned(), |file, (a, b)| format!("{file}{a},{b}\n")))
            .unwrap();
    }
    let mut command = paraphrased();
    command.current_dir(folder).args(["train", "pairs.csv", "--out", out, "--recipe", recipe, "--threads", "1"]);
    command.args(settings.iter().flat_map(|setting| ["--set", setting]));
    command
}

#[test]
fn a_small_copy_of_the_papers_model_learns_pairs_and_serves_them() {
    let folder = tempfile::tempdir().unwrap();
    let settings = [
        "model.max_tokens=14",
        "model.denoiser={architecture='paper', width=64, depth=1, heads=4}",
        "denoiser.optimizer={steps=2500, batch_tokens=84, learning_rate=3e-3, warmup_steps=20, cooldown=0.8}",
    ];
    run(&mut train(folder.path(), "out", "paper", &settings), 0);

    let server = Server::start(&["--model", folder.path().join("out").to_str().unwrap()]);
    let reply = server.paraphrase(&json!({"text": PAIRS.map(|pair| pair.0), "n": 12, "raw": true, "seed": 1}));
    for (result, (_, target)) in reply["results"].as_array().unwrap().iter().zip(PAIRS) {
        // The frozen decoder stumbles on a few draws.
        assert!(texts(result).iter().filter(|text| **text == target).count() > 6, "{:?}", texts(result));
    }
}

#[test]
fn a_run_that_is_paused_and_killed_ends_with_the_same_weights() {
    let folder = tempfile::tempdir().unwrap();
    let command = |out| train(folder.path(), out, "compact", &TINY_COMPACT);
    let (_, log) = run(&mut command("whole"), 0);
    assert!(log.contains("token loss") && log.contains(PAIRS[0].0), "{log}");

    run(command("broken").args(["--stop-after", "0"]), 75);
    let manifest = |out: &str| fs::read_to_string(folder.path().join(out).join("config.json")).unwrap();
    let paused = manifest("broken");
    fs::write(folder.path().join("broken/notes.txt"), "mine").unwrap();
    let mut process = command("broken").args(["--save-every", "0"]).stderr(Stdio::null()).spawn().unwrap();
    wait_until("another save", || manifest("broken") != paused);
    process.kill().unwrap();
    assert!(!process.wait().unwrap().success(), "it was killed before its end");

    assert!(run(&mut command("broken"), 0).1.contains("resuming"));
    assert_eq!(manifest("broken"), manifest("whole"), "the manifests hold the weights' hashes");
    assert_eq!(fs::read_to_string(folder.path().join("broken/notes.txt")).unwrap(), "mine");

    let (_, refusal) = run(command("broken").args(["--set", "seed=1"]), 1);
    assert!(refusal.contains("another recipe or other pairs"), "{refusal}");
}

#[test]
fn training_goes_on_from_the_default_checkpoint_with_both_filters() {
    let folder = tempfile::tempdir().unwrap();
    let pairs = [
        json!({"source": PAIRS[2].0, "target": PAIRS[2].1}),
        json!({"source": PAIRS[2].0, "target": "I found my keys yesterday."}),
        json!({"source": PAIRS[2].0, "target": "I lost my 2 cards yesterday."}),
    ];
    fs::write(folder.path().join("pairs.jsonl"), pairs.map(|pair| format!("{pair}\n")).concat()).unwrap();
    let mut command = paraphrased();
    command.current_dir(folder.path()).args([
        "train",
        "pairs.jsonl",
        "--out",
        "out",
        "--from",
        "default",
        "--set",
        "data.distance=[0, 1]",
        "--set",
        "data.checks=true",
    ]);
    for stage in ["denoiser", "adapter"] {
        command.args(["--set", &format!("{stage}.optimizer={{steps=1, batch_tokens=20, learning_rate=1e-6}}")]);
    }
    assert!(run(&mut command, 0).1.contains("1 failed data.checks and 1 failed data.meaning"));

    let server = Server::start(&["--model", folder.path().join("out").to_str().unwrap()]);
    let reply =
        server.paraphrase(&json!({"text": "The meeting was postponed.", "raw": true, "diversity": 0, "seed": 1}));
    assert!(texts(&reply["results"][0]).iter().any(|text| text.contains("meeting")), "{reply}");
}

#[test]
fn bad_input_stops_the_run_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |command: &mut Command| run(command, 1).1;
    fs::create_dir(folder.path().join("taken")).unwrap();
    fs::write(folder.path().join("taken/config.json"), "mine").unwrap();
    assert!(refusal(&mut train(folder.path(), "taken", "compact", &[])).contains("already exists"));
    assert_eq!(fs::read_to_string(folder.path().join("taken/config.json")).unwrap(), "mine");
    assert!(
        refusal(train(folder.path(), "out", "paper", &[]).args(["--from", "default"]))
            .contains("another base, denoiser")
    );

    fs::write(folder.path().join("pairs.csv"), "source,target\nHello.,Hi.\nGoodbye.\n").unwrap();
    assert!(refusal(&mut train(folder.path(), "out", "compact", &[])).contains("pairs.csv line 3"));
    assert!(!folder.path().join("out").exists());
}
