//! Inputs that break paraphrase tools: put to a real model, and with a backend that makes each mistake on purpose.

use serde_json::{Value, json};

use super::{
    mock::{Mock, says},
    small,
};
use crate::{assert_refused, harness::Server, note, texts};

fn results(mut body: Value) -> Vec<Value> {
    body["template"] = "1S.C".into();
    serde_json::from_value(small().llm(&body)["results"].take()).unwrap()
}

#[test]
fn a_shortfall_is_explained_and_a_bad_item_stands_alone() {
    let empty = results(json!({"text": "Okay.", "min_meaning": 1})).remove(0);
    assert_eq!(empty["paraphrases"], json!([]));
    let dropped = note(&empty, "fewer_than_requested")["dropped"].as_object().unwrap().values();
    assert_eq!(dropped.filter_map(Value::as_u64).sum::<u64>(), 16, "two searches of eight beams");

    let long = "The pump failed again and ".repeat(80);
    let found = results(
        json!({"text": ["Lock the door.", "", "Lock the door.", "L'hôtel est-il ouvert ?", long, "Hello there."]}),
    );
    assert_eq!(
        found.iter().map(|result| result.get("error").is_some()).collect::<Vec<_>>(),
        [false, true, false, false, false, false]
    );
    assert_eq!(found[0], found[2]);
    for (result, cause) in [(&found[3], "English only"), (&found[4], "the model takes 256")] {
        assert!(
            texts(result).is_empty() && note(result, "sentence_unchanged")["message"].as_str().unwrap().contains(cause),
            "{result}"
        );
    }

    let found = results(json!({"text": ["Turn it off.", "The shop opens late."], "n": 16, "min_meaning": 0}));
    for result in &found {
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let distinct: std::collections::HashSet<String> = texts(result).into_iter().map(letters).collect();
        assert!(!distinct.is_empty() && distinct.len() == texts(result).len(), "{result}");
        note(result, "fewer_than_requested");
    }
}

#[test]
fn blank_and_overlong_texts_are_refused() {
    for (text, code, names) in
        [(" \n ".into(), "blank_text", "blank"), ("The pump failed again. ".repeat(2000), "text_too_long", "20000")]
    {
        assert_refused(small().llm_request(&json!({"text": text})), 422, code, Some("text"), names);
    }
}

#[test]
fn a_keyword_is_exempt_from_the_ban_of_huge() {
    let has_it = |keywords: Value| {
        let result = results(
            json!({"text": "Cancel my Gold Plus plan.", "keywords": keywords, "preset": "huge", "raw": true, "n": 5, "decoding": {"max_new_tokens": 20}}),
        );
        texts(&result[0]).iter().any(|text| text.contains(" Gold Plus"))
    };
    assert!(has_it(json!(["gold plus"])) && !has_it(Value::Null));
}

#[test]
fn an_answer_that_is_cut_off_is_dropped_or_noted_and_is_valid_text() {
    let body = json!({"text": "If rain continues, the match moves to Sunday.", "preset": "none", "decoding": {"max_new_tokens": 4}});
    let result = results(body).remove(0);
    assert!(texts(&result).is_empty());
    assert_eq!(note(&result, "fewer_than_requested")["dropped"], json!({"cut_off": 1}));

    // The shots have the model copy, and the emoji takes three tokens.
    let shots = ["Good tea 🍜", "Nice soup 🍜"].map(|text| json!({"source": text, "paraphrase": text}));
    let cut = |limit: usize| {
        let body = json!({"text": "Great ramen 🍜", "examples": shots, "preset": "none", "raw": true, "n": 1, "decoding": {"max_new_tokens": limit}});
        let result = results(body).remove(0);
        assert!(!result.to_string().contains('\u{fffd}') && note(&result, "cut_off").is_object(), "{result}");
        texts(&result)[0].to_owned()
    };
    assert_eq!([4, 5, 6].map(cut), ["Great ramen", "Great ramen", "Great ramen 🍜"]);
}

#[test]
fn a_text_gets_the_same_list_alone_and_under_load() {
    let body = |text: Value| json!({"text": text, "seed": 7, "raw": true, "n": 5, "decoding": {"max_new_tokens": 16}});
    let alone = results(body(json!("Where is my parcel?"))).remove(0);
    std::thread::scope(|scope| {
        scope.spawn(|| results(body(json!("The shop opens late."))));
        assert_eq!(results(body(json!(["Lock the door.", "Where is my parcel?"])))[1], alone);
    });
}

#[test]
fn a_models_mistakes_are_dropped_and_its_good_answers_come_back_whole() {
    // A source, what the model answers, and the paraphrase or the reason for dropping it.
    const CASES: [(&str, &str, Result<&str, &str>); 18] = [
        ("Lock the door.", "Sure! Here you go:\n\n\n2) \"Secure the door.\"", Ok("Secure the door.")),
        ("Shut the window.", "Sure! Here you go:\n\n\nClose the window.", Ok("Close the window.")),
        (
            r#"Choose option 2) "Retry" now."#,
            r#"2) "Select option 2) "Retry" now.""#,
            Ok(r#"Select option 2) "Retry" now."#),
        ),
        (
            "Type </s> or <mask> to finish.",
            r#"2) "To finish, type Alpha or Delta.""#,
            Ok("To finish, type </s> or <mask>."),
        ),
        (
            "Upgrade to 3.14.2 before 09:30.",
            r#"2) "Before 09:30, upgrade to 3.14.2.""#,
            Ok("Before 09:30, upgrade to 3.14.2."),
        ),
        ("Update to 3.14.2 before 09:30.", r#"2) "Before 9:30, update to 3.14.""#, Err("lost_literal")),
        (
            "The U.K. office doesn't use SMS.",
            r#"2) "SMS is not used by the U.K. office.""#,
            Ok("SMS is not used by the U.K. office."),
        ),
        ("The U.K. office doesn't send SMS.", r#"2) "The U.K. office sends SMS.""#, Err("changed_detail")),
        ("The U.K. office doesn't get SMS.", r#"2) "The British office doesn't get texts.""#, Err("lost_literal")),
        ("Cancel my gold plus plan.", r#"2) "End my premium plan.""#, Err("lost_keyword")),
        ("Move $40 from savings to checking.", r#"2) "Move $40 from checking to savings.""#, Err("changed_detail")),
        ("What is the capital of Peru?", r#"2) "The capital of Peru is Lima.""#, Err("invented_literal")),
        ("Maybe you should ask Tom.", r#"2) "Maybe Tom should ask you.""#, Err("changed_detail")),
        ("Then I called her.", r#"2) "She then called me.""#, Err("changed_detail")),
        (
            r#"He said, "We can't stay long.""#,
            r#"2) "He stated, 'We can't remain long.'""#,
            Ok(r#"He stated, "We can't remain long.""#),
        ),
        (
            r#"She said: "We must leave now."#,
            r#"2) "She stated: "We must go now."""#,
            Ok(r#"She stated: "We must go now."#),
        ),
        ("Is the hotel open?", r#"2) "Yes, the hotel is open.""#, Err("changed_form")),
        ("The shop opens late.", r#"2) "the shop opens late!""#, Err("copy")),
    ];
    let mock = Mock::start(|call| {
        let turn = call.turn().replace("Alpha", "</s>").replace("Delta", "<mask>");
        says(CASES.iter().find(|(source, ..)| turn.to_lowercase().contains(&source.to_lowercase())).unwrap().1)
    });
    let server = Server::start(&["--llm-url", &mock.url, "--llm-model", "m"]);
    let reply = server.llm(&json!({"text": CASES.map(|case| case.0), "keywords": ["gold plus"], "n": 1}));
    for (result, (_, _, expected)) in reply["results"].as_array().unwrap().iter().zip(CASES) {
        match expected {
            Ok(text) => assert_eq!(texts(result), [text], "{result}"),
            Err(reason) => assert_eq!(note(result, "fewer_than_requested")["dropped"], json!({reason: 1}), "{result}"),
        }
    }

    mock.take_calls();
    assert_refused(server.llm_request(&json!({"text": " \n "})), 422, "blank_text", Some("text"), "blank");
    assert!(mock.take_calls().is_empty());
    let reply = server.llm(&json!({"text": "- Lock the door.\r\n- Shut the window.", "n": 1}));
    assert_eq!(texts(&reply["results"][0]), ["- Secure the door.\r\n- Close the window."]);
}
