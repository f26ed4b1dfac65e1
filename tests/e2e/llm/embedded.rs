//! The embedded backend: loading, the request's fields, batching, and the grid of `eval`.

use std::fs;

use serde_json::{Value, json};

use super::{MODEL, completions, loaded, small};
use crate::{
    assert_refused,
    harness::{Server, paraphrased, wait_until},
    note, run, texts,
};

const SENTENCE: &str = "The shop opens late in the evening.";

#[test]
fn the_model_loads_at_its_first_good_request_and_can_fail_or_be_off() {
    let body = json!({"text": SENTENCE, "template": "0S.C", "preset": "none", "raw": true, "n": 1});
    let server = Server::start(&["--llm-model", MODEL]);
    assert_refused(
        server.llm_request(&json!({"text": SENTENCE, "preset": "vast"})),
        422,
        "unknown_preset",
        Some("preset"),
        "huge",
    );
    assert_eq!(server.llm_info()["state"], "idle");
    let first = server.llm_request(&body).send().unwrap();
    assert!(first.status() == 503 && first.headers().contains_key("retry-after"));
    assert!(first.text().unwrap().contains("still loading (looking for its files)"));
    wait_until("the LLM is ready", || server.llm_info()["state"] == "ready");
    assert_eq!(completions(&server.llm(&body)["results"][0]).len(), 1);

    let server = Server::start(&["--llm-model", "cross-encoder/nli-MiniLM2-L6-H768", "--llm-preload"]);
    wait_until("loading fails", || server.llm_info()["state"] == "failed");
    assert_refused(server.llm_request(&body), 502, "llm_load_failed", None, "it is a roberta model");
    server.paraphrase(&json!({"text": "Hi there.", "raw": true, "n": 1}));

    let server = Server::listening(paraphrased(), &["--no-llm"]);
    assert_refused(server.llm_request(&body), 501, "llm_disabled", None, "--no-llm");
    assert_eq!(server.llm_info(), Value::Null);
    assert_eq!(crate::server().llm_info()["model"], "HuggingFaceTB/SmolLM2-1.7B-Instruct");
}

#[test]
fn a_bad_field_is_named_with_its_limit_or_choices() {
    let server = small();
    let example = |source: &str| json!({"source": source, "paraphrase": "Hi."});
    for (field, value, code, param, names) in [
        ("template", json!("2S"), "unknown_template", "template", "4S.V.C, short"),
        ("decoding", json!({"beams": 17}), "invalid_value", "decoding.beams", "from 1 to 16"),
        ("decoding", json!({"beams": 5, "beam_groups": 2}), "invalid_value", "decoding.beam_groups", "divide"),
        (
            "decoding",
            json!({"beam_groups": 1, "diversity_penalty": 1}),
            "invalid_value",
            "decoding.diversity_penalty",
            "beam_groups",
        ),
        ("decoding", json!({"repetition_penalty": 0.9}), "invalid_value", "decoding.repetition_penalty", "from 1"),
        ("decoding", json!({"max_new_tokens": 0}), "invalid_value", "decoding.max_new_tokens", "from 1 to 512"),
        ("decoding", json!({"beams": 16, "max_new_tokens": 512}), "too_much_work", "decoding", "the limit is"),
        ("decoding", json!({"temperature": 1}), "unknown_field", "decoding.temperature", "beams"),
        ("examples", json!([example(" ")]), "invalid_value", "examples[0].source", "blank"),
        ("examples", json!([{"source": "Hi."}]), "missing_field", "examples[0].paraphrase", "required"),
        ("examples", json!(vec![example("Hi."); 17]), "invalid_value", "examples", "16"),
        ("examples", json!([example(&"Hi. ".repeat(1000))]), "invalid_value", "examples", "4000"),
        ("url", json!("http://127.0.0.1:1"), "unknown_field", "url", "template"),
    ] {
        assert_refused(server.llm_request(&json!({"text": SENTENCE, field: value})), 422, code, Some(param), names);
    }
}

#[test]
fn templates_presets_and_examples_reach_the_model() {
    let server = small();
    let ask = |mut body: Value| {
        (body["text"], body["raw"], body["n"]) = (SENTENCE.into(), true.into(), 5.into());
        server.llm(&body)
    };
    let reply = ask(json!({"template": "1s.v.c.", "preset": "SMALL", "seed": 3, "decoding": {"beams": 2}}));
    assert_eq!(
        json!([reply["model"], reply["template"], reply["preset"], reply["seed"]]),
        json!([MODEL, "1S.V.C", "small", 3])
    );
    assert_eq!(reply["decoding"]["beam_groups"], 2);
    let result = &reply["results"][0];
    assert!(note(result, "fewer_than_requested")["message"].as_str().unwrap().starts_with("2 of 5: each beam"));
    assert!(completions(result)[0].starts_with(&format!("2) \"{}\"", texts(result)[0])), "{result}");
    assert_eq!(result["paraphrases"][0]["followed_scheme"], true);

    let pairs = |text: &str| -> Vec<String> {
        text.split(' ').collect::<Vec<_>>().windows(2).map(|pair| pair.join(" ")).collect()
    };
    let reuses_a_pair = |preset| {
        let reply = ask(json!({"template": "short", "preset": preset, "decoding": {"max_new_tokens": 16}}));
        texts(&reply["results"][0]).into_iter().flat_map(pairs).any(|pair| pairs(SENTENCE).contains(&pair))
    };
    assert!(reuses_a_pair("small") && !reuses_a_pair("fresh"));

    let shots = ["It rains.", "We won.", "Sit down."].map(|source| json!({"source": source, "paraphrase": "Bananas."}));
    assert_eq!(
        texts(&ask(json!({"template": "short", "preset": "none", "examples": shots}))["results"][0]),
        ["Bananas."]
    );
}

#[test]
fn requests_share_steps_and_a_disconnect_stops_the_work() {
    let server = loaded(&["--llm-model", MODEL, "--llm-max-queue", "100"]);
    let many = |count: usize| (0..count).map(|at| format!("Order {at} has not arrived yet.")).collect::<Vec<_>>();
    let client =
        server.send_and_hold("/llm-paraphrase", &json!({"text": many(100), "template": "short", "preset": "huge"}));
    wait_until("it is under way", || server.metric("llm_batch_size_count") > 0.0);
    assert!(server.metric("llm_batch_size_sum") > server.metric("llm_batch_size_count"));

    server.paraphrase(&json!({"text": "Hello there.", "raw": true, "n": 1}));
    server.llm(
        &json!({"text": "Hello there.", "template": "short", "preset": "none", "decoding": {"max_new_tokens": 3}}),
    );
    assert_refused(server.llm_request(&json!({"text": many(99)})), 429, "queue_full", None, "full");
    assert!(server.metric("llm_queue_depth") > 50.0, "neither route waited for the long request");

    drop(client);
    wait_until("its slots are free", || server.metric("llm_queue_depth") == 0.0);
    let steps = server.metric("llm_batch_size_count");
    server.llm(
        &json!({"text": "Hello there.", "template": "short", "preset": "none", "decoding": {"max_new_tokens": 1}}),
    );
    assert_eq!(server.metric("llm_batch_size_count"), steps + 1.0);
}

#[test]
fn a_t5_model_takes_a_prefix_and_the_presets_but_no_template() {
    let server = loaded(&["--llm-model", "google/flan-t5-small", "--llm-prefix", "translate English to German: "]);
    let reply = server.llm(&json!({"text": "The house is wonderful.", "preset": "huge", "raw": true, "n": 5}));
    let found = texts(&reply["results"][0]);
    assert!(
        reply["template"].is_null() && found.len() == 5 && found.iter().any(|text| text.contains("Haus")),
        "{reply}"
    );
    assert_refused(
        server.llm_request(&json!({"text": SENTENCE, "template": "4S"})),
        422,
        "unsupported_option",
        Some("template"),
        "not a chat",
    );
}

#[test]
fn eval_runs_a_grid_on_what_the_server_returns() {
    let folder = tempfile::tempdir().unwrap();
    let sources = [SENTENCE, "Where is my parcel?"];
    fs::write(folder.path().join("pairs.tsv"), format!("src\ttgt\n{}\ta\n{}\tb\n", sources[0], sources[1])).unwrap();
    let eval = |args: &str| -> Vec<Value> {
        let mut command = paraphrased();
        command
            .current_dir(&folder)
            .args(["eval", "pairs.tsv", "--json", "--judge-precision", "auto"])
            .args(args.split(' '));
        run(&mut command, 0).0.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let rows = eval(&format!(
        "--grid --llm-model {MODEL} --templates 0S,1S.C --presets none,small --para-judge parapluie --judge {MODEL} --save-outputs all.txt"
    ));
    let labels: Vec<Value> =
        rows.iter().map(|row| json!([row["template"], row["preset"], row["subset"], row["sentences"]])).collect();
    assert_eq!(labels.len(), 12);
    assert_eq!(
        json!(labels[9..]),
        json!([["1S.C", "small", "all", 2], ["1S.C", "small", "statements", 1], ["1S.C", "small", "questions", 1]])
    );

    let served = small().llm(&json!({"text": sources, "template": "1S.C", "preset": "small", "raw": true, "n": 1}));
    let firsts = [0, 1].map(|at| &served["results"][at]["paraphrases"][0]);
    let saved = fs::read_to_string(folder.path().join("all.txt")).unwrap();
    assert_eq!(saved.lines().skip(6).collect::<Vec<_>>(), firsts.map(|first| first["text"].as_str().unwrap()));
    assert_eq!(
        rows[9]["scheme"]["value"],
        firsts.iter().filter(|first| first["followed_scheme"] == true).count() as f64 / 2.0
    );

    fs::write(folder.path().join("theirs.txt"), "In the evening, the shop opens late.\nIt is in the van.\n").unwrap();
    let rows = eval("--study --outputs theirs.txt --judge cross-encoder/nli-MiniLM2-L6-H768");
    assert_eq!(rows.iter().map(|row| row["para"]["value"].as_f64().unwrap()).collect::<Vec<_>>(), [0.5, 1.0, 0.0]);
}
