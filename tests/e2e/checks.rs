//! The default reply on real text: what it keeps, what it refuses, and how it puts a text back together.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{harness::Server, note, server, texts};

/// The results for `text`, an array, at the defaults.
fn results(text: Value) -> Vec<Value> {
    serde_json::from_value(server().paraphrase(&json!({"text": text, "seed": 1}))["results"].take()).unwrap()
}

/// A result's paraphrases, of which there must be some.
#[track_caller]
fn answers(result: &Value) -> Vec<&str> {
    assert!(!texts(result).is_empty(), "{result}");
    texts(result)
}

fn score(server: &Server, pairs: Value) -> Value {
    let reply = server.request(Method::POST, "/score").json(&json!({"pairs": pairs})).send().unwrap();
    reply.error_for_status().unwrap().json::<Value>().unwrap()["scores"].take()
}

#[test]
fn sentences_full_of_literals_get_answers_that_keep_them() {
    let cases: [(&str, &[&str]); 9] = [
        ("Upgrade to 3.14.2 before 09:30.", &["3.14.2", "09:30"]),
        ("The U.K. office doesn't use SMS.", &["U.K.", "SMS"]),
        ("We paid Vojtěch $1,299.50 for the repair.", &["Vojtěch", "$1,299.50"]),
        ("You can find the form at https://example.com/a_b?x=1&y=2.", &["https://example.com/a_b?x=1&y=2"]),
        ("Please send your questions to jo.b@example.org.", &["jo.b@example.org"]),
        ("Hello {first_name}, your order AB-1234 has been sent.", &["{first_name}", "AB-1234"]),
        ("You need to run `make  -j4. Then` to start the build.", &["`make  -j4. Then`"]),
        ("You need to type </s> or <mask> to finish.", &["</s>", "<mask>"]),
        ("Great ramen 🍜", &["🍜"]),
    ];
    for (result, (_, literals)) in results(json!(cases.map(|case| case.0))).iter().zip(cases) {
        for text in answers(result) {
            assert!(
                literals.iter().all(|literal| text.matches(literal).count() == 1) && !text.contains('\u{fffd}'),
                "{text}"
            );
        }
    }
}

#[test]
fn negation_roles_and_questions_survive() {
    let results = results(json!([
        "The U.K. office doesn't use SMS.",
        "Move $40 from savings to checking.",
        "What is the capital of Peru?"
    ]));
    for text in answers(&results[0]) {
        assert!(["not ", "n't ", "no ", "No "].iter().any(|negation| text.contains(negation)), "{text}");
    }
    for text in answers(&results[1]) {
        let destination = &text[text.rfind("to ").unwrap()..];
        assert!(
            destination.contains("checking") && !text.contains("to savings") && !text.contains("from checking"),
            "{text}"
        );
    }
    for text in answers(&results[2]) {
        assert!(text.ends_with('?') && text.contains("Peru") && !text.contains("Lima"), "{text}");
    }
}

#[test]
fn each_style_of_writing_is_answered_in_kind() {
    let results = results(json!([
        "how do i reset my password",
        "cheap flights to boston",
        "I WANT TO CANCEL MY ORDER!",
        "“I can’t find my keys.”"
    ]));
    for text in answers(&results[0]).into_iter().chain(answers(&results[1])) {
        assert!(!text.contains(char::is_uppercase) && text.ends_with(char::is_alphabetic), "{text}");
    }
    assert!(texts(&results[1]).iter().all(|text| text.contains("boston")));
    assert!(
        answers(&results[2]).iter().all(|text| !text.contains(char::is_lowercase) && text.ends_with('!')),
        "{}",
        results[2]
    );
    assert!(
        answers(&results[3]).iter().all(|text| text.starts_with('“') && text.ends_with(".”") && !text.contains('\'')),
        "{}",
        results[3]
    );
}

#[test]
fn a_paragraph_is_rebuilt_from_its_sentences_around_its_layout() {
    let sentences = ["Dr. Lee needs 2.5 hours to finish the job.", "I would like to buy a ticket."];
    let layout =
        |first: &str, second: &str| format!("1. {first}  {second}\r\n\r\n```\r\nkeep this\r\n```\r\n  - {second}\r\n");
    let results = results(json!([sentences[0], sentences[1], layout(sentences[0], sentences[1])]));
    let variant =
        |result: &Value, at: usize| result["paraphrases"].get(at).unwrap_or(&result["paraphrases"][0]).clone();
    for (at, text) in answers(&results[2]).into_iter().enumerate() {
        let [first, second] = [0, 1].map(|sentence| variant(&results[sentence], at));
        assert_eq!(text, layout(first["text"].as_str().unwrap(), second["text"].as_str().unwrap()));
        let meanings =
            [first, second, variant(&results[2], at)].map(|paraphrase| paraphrase["meaning"].as_f64().unwrap());
        assert!((meanings[0].min(meanings[1]) - meanings[2]).abs() < 1e-3, "{meanings:?}");
    }
}

#[test]
fn another_language_is_left_alone_with_a_note() {
    let results = results(json!(["L'hôtel est-il ouvert ?", "I would like to buy a ticket. Wo ist der Bahnhof?"]));
    assert_eq!(results[0]["paraphrases"], json!([]));
    note(&results[0], "fewer_than_requested");
    for result in &results {
        assert!(note(result, "sentence_unchanged")["message"].as_str().unwrap().contains("English only"));
    }
    assert!(answers(&results[1]).iter().all(|text| text.ends_with(". Wo ist der Bahnhof?")));
}

#[test]
fn min_meaning_decides_what_is_returned() {
    let server = server();
    let ask = |text: &str, min: f64| {
        server.paraphrase(&json!({"text": text, "n": 2, "min_meaning": min, "seed": 1}))["results"][0].take()
    };
    let nothing = ask("Okay.", 1.0);
    assert_eq!(nothing["paraphrases"], json!([]));
    note(&nothing, "fewer_than_requested");

    let sentence = "I would like to buy a ticket.";
    assert!(note(&ask(sentence, 1.0), "fewer_than_requested")["dropped"]["changed_meaning"].as_u64() > Some(0));
    let best = ask(sentence, 0.97)["paraphrases"][0].take();
    let scored = score(&server, json!([{"source": sentence, "candidate": best["text"]}]))[0].take();
    let [returned, rescored] = [&best, &scored].map(|score| score["meaning"].as_f64().unwrap());
    assert!(returned >= 0.97 && (returned - rescored).abs() < 1e-3, "{best} {scored}");
    assert_eq!(
        (&best["edit_distance"], &best["jaccard_distance"]),
        (&scored["edit_distance"], &scored["jaccard_distance"])
    );
}

#[test]
fn meaning_is_the_weaker_direction() {
    let (source, vaguer) = ("A man is playing a guitar in the park.", "A man is playing music.");
    let pairs = [
        (source, "In the park, a man plays a guitar."),
        (source, vaguer),
        (vaguer, source),
        (source, "No one is playing."),
    ];
    let scores =
        score(&server(), json!(pairs.map(|(source, candidate)| json!({"source": source, "candidate": candidate}))));
    let meanings = [0, 1, 2, 3].map(|at| scores[at]["meaning"].as_f64().unwrap());
    assert!(meanings[0] > 0.9 && meanings[1..].iter().all(|&meaning| meaning < 0.2), "{meanings:?}");
    assert!((meanings[1] - meanings[2]).abs() < 1e-3);
}

#[test]
fn with_fewer_kinds_preserved_a_literal_may_change() {
    let server = server();
    let always_kept = |preserve: Value| {
        let reply = server
            .paraphrase(&json!({"text": "She moved to the USA last year.", "n": 4, "preserve": preserve, "seed": 1}));
        answers(&reply["results"][0]).iter().all(|text| text.contains("USA"))
    };
    assert_eq!([Value::Null, json!(["numbers"])].map(always_kept), [true, false]);
}

#[test]
fn a_checked_reply_repeats_under_load() {
    let (server, body) = (server(), json!({"text": "Where is my parcel?", "seed": 7}));
    let alone = server.paraphrase(&body)["results"][0].take();
    let others =
        ["The shop opens late.", "I lost my card on Friday."].map(|text| json!({"text": text, "keywords": "auto"}));
    std::thread::scope(|scope| {
        others.iter().for_each(|other| drop(scope.spawn(|| server.paraphrase(other))));
        assert_eq!(answers(&server.paraphrase(&body)["results"][0]), answers(&alone));
    });
}
