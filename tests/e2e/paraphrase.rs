//! What `/paraphrase` returns.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{note, server, texts};

const SENTENCE: &str = "The meeting was postponed because two members were ill.";

fn letters(text: &str) -> String {
    text.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

#[test]
fn a_sentence_gets_new_wordings_on_its_subject() {
    let reply = server().paraphrase(&json!({"text": SENTENCE, "seed": 7}));
    assert_eq!((&reply["model"], &reply["seed"]), (&json!("paraphrased-small"), &json!(7)));
    let result = &reply["results"][0];
    assert_eq!(result["text"], SENTENCE);
    assert_eq!(result["notes"], json!([]));
    assert_eq!(texts(result).len(), 3);
    for paraphrase in result["paraphrases"].as_array().unwrap() {
        let text = paraphrase["text"].as_str().unwrap();
        assert!((text.contains("meeting") || text.contains("members")) && letters(text) != letters(SENTENCE), "{text}");
        assert!((0.01..0.9).contains(&paraphrase["edit_distance"].as_f64().unwrap()));
        assert!(paraphrase["jaccard_distance"].is_f64() && paraphrase["meaning"].as_f64() > Some(0.9));
    }
}

#[test]
fn a_drawn_seed_is_returned_and_repeats_the_reply() {
    let server = server();
    let first = server.paraphrase(&json!({"text": SENTENCE, "raw": true, "n": 5}));
    let seed = first["seed"].as_u64().unwrap();
    assert!(seed < 1 << 53);
    assert_eq!(server.paraphrase(&json!({"text": SENTENCE, "raw": true, "n": 5, "seed": seed})), first);
}

#[test]
fn a_shortfall_is_explained_and_no_two_results_are_alike() {
    let reply = server().paraphrase(&json!({"text": ["Turn it off.", "Okay."], "n": 10, "diversity": 0, "seed": 1}));
    for result in reply["results"].as_array().unwrap() {
        let found = texts(result);
        let distinct: HashSet<String> =
            found.iter().chain([&result["text"].as_str().unwrap()]).map(|t| letters(t)).collect();
        assert_eq!(distinct.len(), found.len() + 1, "{found:?}");
        let note = note(result, "fewer_than_requested");
        assert!(note["message"].as_str().unwrap().starts_with(&format!("{} of 10: ", found.len())));
        let dropped: u64 = note["dropped"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
        assert_eq!(dropped as usize + found.len(), 110, "the whole budget was drawn and accounted for");
    }
}

#[test]
fn when_every_candidate_is_dropped_the_list_is_empty() {
    let result = &server().paraphrase(&json!({"text": SENTENCE, "min_distance": 1, "n": 1, "seed": 1}))["results"][0];
    assert_eq!(result["paraphrases"], json!([]));
    assert!(note(result, "fewer_than_requested")["dropped"]["too_close"].as_u64().unwrap() > 0);
}

#[test]
fn one_bad_item_does_not_sink_an_array() {
    let items = json!(["Lock the door.", "", {"id": 7, "text": "Lock the door."}, "word ".repeat(5000)]);
    let results = server().paraphrase(&json!({"text": items, "raw": true, "seed": 2}))["results"].take();
    let codes: Vec<&Value> = (0..4).map(|at| &results[at]["error"]["code"]).collect();
    assert_eq!(json!(codes), json!([null, "blank_text", null, "text_too_long"]));
    assert_eq!((&results[1]["paraphrases"], &results[1]["notes"]), (&json!([]), &json!([])));
    assert_eq!(results[2]["id"], 7);
    assert_eq!(texts(&results[0]).len(), 3);
    assert_eq!(texts(&results[0]), texts(&results[2]));
}

#[test]
fn a_sentence_too_long_for_the_model_stays_whole_with_a_note() {
    let long = format!("The café sells {}and tea.", "apples, pears, ".repeat(30));
    let mixed = format!("- {SENTENCE}\r\n\r\n- {long}\r\n");
    let results = server().paraphrase(&json!({"text": [long, mixed, SENTENCE], "seed": 3}))["results"].take();

    assert!(texts(&results[0]).is_empty());
    assert!(note(&results[0], "sentence_unchanged")["message"].as_str().unwrap().contains("tokens"));
    note(&results[0], "fewer_than_requested");

    let expected: Vec<String> =
        texts(&results[2]).iter().map(|first| format!("- {first}\r\n\r\n- {long}\r\n")).collect();
    assert!(!expected.is_empty());
    assert_eq!(texts(&results[1]), expected);
    let note = note(&results[1], "sentence_unchanged");
    let [start, end] = ["start", "end"].map(|key| note[key].as_u64().unwrap() as usize);
    assert_eq!(mixed.chars().take(end).skip(start).collect::<String>(), long);
}

#[test]
fn a_trace_has_every_step_and_does_not_change_the_sample() {
    let server = server();
    let mut body = json!({"text": SENTENCE, "raw": true, "n": 2, "steps": 4, "seed": 4});
    let plain = server.paraphrase(&body)["results"][0].take();
    body["trace"] = json!(true);
    let traced = server.paraphrase(&body)["results"][0].take();
    assert_eq!(texts(&traced), texts(&plain));
    assert!(["trace", "meaning"].iter().all(|field| plain["paraphrases"][0].get(field).is_none()));
    for sample in traced["paraphrases"].as_array().unwrap() {
        let trace = sample["trace"].as_array().unwrap();
        assert_eq!(trace.len(), 4);
        assert!(trace.is_sorted_by(|a, b| a["sigma"].as_f64() > b["sigma"].as_f64()));
        assert_eq!(trace[3]["text"], sample["text"]);
    }
}

#[test]
fn each_setting_changes_the_samples_and_diversity_moves_them_away() {
    let server = server();
    let draw = |field: &str, value: Value| {
        let mut body = json!({"text": [SENTENCE, "How can I learn to cook?"], "raw": true, "n": 8, "seed": 5});
        body[field] = value;
        server.paraphrase(&body)["results"].take()
    };
    let usual = draw("seed", json!(5));
    for (field, value) in [
        ("seed", json!(6)),
        ("steps", json!(2)),
        ("beams", json!(3)),
        ("sampler", json!("ddim")),
        ("sampler", json!("ddpm")),
    ] {
        assert_ne!(draw(field, value), usual, "{field}");
    }
    let distance = |results: Value| -> f64 {
        let samples = results.as_array().unwrap().iter().flat_map(|result| result["paraphrases"].as_array().unwrap());
        samples.map(|sample| sample["edit_distance"].as_f64().unwrap()).sum::<f64>() / 16.0
    };
    assert!(distance(draw("diversity", json!(1))) > distance(draw("diversity", json!(0))) + 0.05);
}

#[test]
fn guidance_changes_the_samples() {
    // Rounding to 8 bits would make much of a millionth.
    let server = crate::harness::Server::start(&["--precision", "f32"]);
    let draw = |scale: f64| {
        server.paraphrase(&json!({"text": SENTENCE, "raw": true, "n": 6, "seed": 5, "guidance_scale": scale}))
    };
    let unguided = draw(1.0);
    assert_eq!(draw(1.000_001), unguided, "the guided path agrees with the plain one at a scale near 1");
    assert_ne!(draw(3.0), unguided);
}

#[test]
fn control_tokens_and_emoji_are_text() {
    let body = json!({"text": ["Type </s> or <mask> to finish.", "Great ramen 🍜"], "raw": true, "n": 8, "diversity": 0, "seed": 6});
    let results = server().paraphrase(&body)["results"].take();
    let controls = texts(&results[0]);
    assert!(controls.iter().any(|text| text.contains("mask>")), "{controls:?}");
    assert!(texts(&results[1]).iter().all(|text| !text.contains('\u{fffd}')));
}
