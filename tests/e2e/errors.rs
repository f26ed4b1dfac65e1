//! Bad requests get the status, code and field that the API page promises.

use reqwest::Method;
use serde_json::json;

use crate::{assert_refused, server};

#[test]
fn a_bad_field_is_named_with_its_limit_or_choices() {
    let server = server();
    for (field, value, code, param, names) in [
        ("text", json!(" \n "), "blank_text", "text", "blank"),
        ("text", json!([]), "blank_text", "text", "empty"),
        ("text", json!(5), "invalid_value", "text", "a string or an array"),
        ("text", json!(["Hi.", {"id": 1}]), "missing_field", "text[1].text", "required"),
        ("text", json!([{"text": "Hi.", "label": 1}]), "unknown_field", "text[0].label", "`keywords`"),
        ("text", json!("The pump failed again. ".repeat(2000)), "text_too_long", "text", "20000"),
        ("text", json!(vec!["Hi."; 257]), "too_many_texts", "text", "256"),
        ("text", json!("It broke. ".repeat(854)), "too_much_work", "text", "2560"),
        ("n", json!(0), "invalid_value", "n", "from 1 to 32"),
        ("n", json!(33), "invalid_value", "n", "from 1 to 32"),
        ("n", json!("3"), "invalid_value", "n", "an integer"),
        ("seed", json!(-1), "invalid_value", "seed", "0 or more"),
        ("diversity", json!(1.5), "invalid_value", "diversity", "from 0 to 1"),
        ("steps", json!(1), "invalid_value", "steps", "from 2 to"),
        ("beams", json!(0), "invalid_value", "beams", "from 1 to"),
        ("sampler", json!("euler"), "invalid_value", "sampler", "dpm-solver++"),
        ("model", json!("other"), "unknown_model", "model", "paraphrased-small"),
        ("controller", json!("other"), "unknown_controller", "controller", "default"),
        ("keywords", json!("door"), "invalid_value", "keywords", "an array of strings"),
        ("keywords", json!(["door", " "]), "invalid_value", "keywords[1]", "1 to 200 characters"),
        ("keywords", json!(vec!["door"; 101]), "too_many_keywords", "keywords", "100"),
        ("text", json!([{"text": "Hi.", "keywords": [1]}]), "invalid_value", "text[0].keywords[0]", "a string"),
        ("min_meaning", json!(2), "invalid_value", "min_meaning", "from 0 to 1"),
        ("preserve", json!(["dates"]), "invalid_value", "preserve[0]", "numbers"),
        ("trace", json!(true), "unsupported_option", "trace", "raw"),
        ("temperature", json!(1), "unknown_field", "temperature", "diversity"),
    ] {
        let mut body = json!({"text": "Hello there."});
        body[field] = value;
        assert_refused(server.request(Method::POST, "/paraphrase").json(&body), 422, code, Some(param), names);
    }
}

#[test]
fn raw_refuses_what_only_the_checks_can_do() {
    let server = server();
    for (field, value) in [("min_meaning", json!(0.5)), ("min_distance", json!(0.5)), ("preserve", json!(["names"]))] {
        let request =
            server.request(Method::POST, "/paraphrase").json(&json!({"text": "Hi.", "raw": true, field: value}));
        assert_refused(request, 422, "unsupported_option", Some(field), "raw");
    }
}

#[test]
fn a_pair_that_cannot_be_scored_is_named() {
    let (server, pair) = (server(), |candidate: &str| json!({"source": "Hi.", "candidate": candidate}));
    for (pairs, code, param, names) in [
        (json!([]), "blank_text", "pairs", "empty"),
        (json!([{"source": "Hi."}]), "missing_field", "pairs[0].candidate", "required"),
        (json!([pair("Hello."), pair(" ")]), "blank_text", "pairs[1].candidate", "blank"),
        (json!([pair(&"word ".repeat(600))]), "text_too_long", "pairs[0]", "512"),
        (json!(vec![pair("Hello."); 257]), "too_many_texts", "pairs", "256"),
    ] {
        assert_refused(
            server.request(Method::POST, "/score").json(&json!({"pairs": pairs})),
            422,
            code,
            Some(param),
            names,
        );
    }
}

#[test]
fn a_bad_body_route_or_method_has_the_same_shape() {
    let server = server();
    let post = |body: Vec<u8>| server.request(Method::POST, "/paraphrase").body(body);
    assert_refused(post(b"{\"text\": ".into()), 400, "invalid_json", None, "line 1");
    assert_refused(post(b"{\"text\": \"\xff\"}".into()), 400, "invalid_json", None, "not JSON");
    assert_refused(post(b"[\"Hi.\"]".into()), 422, "invalid_value", None, "object");
    assert_refused(post(b"{}".into()), 422, "missing_field", Some("text"), "required");
    assert_refused(post(vec![b' '; (2 << 20) + 1]), 413, "body_too_large", None, "2097152");
    assert_refused(server.request(Method::GET, "/paraphrase"), 405, "method_not_allowed", None, "GET");
    assert_refused(server.request(Method::GET, "/nowhere"), 404, "not_found", None, "/nowhere");
    assert_refused(server.request(Method::GET, "/docs/nothing.js"), 404, "not_found", None, "not found");
}

#[test]
fn a_form_content_type_and_a_byte_order_mark_are_fine() {
    let server = server();
    let request =
        server.request(Method::POST, "/paraphrase").header("content-type", "application/x-www-form-urlencoded");
    assert_eq!(request.body("\u{feff}{\"text\": \"Hello there.\", \"n\": 1}").send().unwrap().status(), 200);
}
