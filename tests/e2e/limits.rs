//! Each default limit: just under it, at it, just over it, and at ten times.

use reqwest::{Method, blocking::RequestBuilder};
use serde_json::{Value, json};

use crate::harness::Server;

/// A text with no words to change, which counts toward the limits and costs the worker nothing.
const IDLE: &str = "42";

/// `refusal` is the status and the code, as in "422 too_many_texts".
#[track_caller]
fn assert_limit(limit: usize, refusal: &str, request: impl Fn(usize) -> RequestBuilder) {
    let outcome = |size| {
        let reply = request(size).send().unwrap();
        let (status, json) = (reply.status().as_u16(), reply.json::<Value>().unwrap_or_default());
        json["error"]["code"].as_str().map_or(status.to_string(), |code| format!("{status} {code}"))
    };
    assert_eq!([limit - 1, limit, limit + 1, 10 * limit].map(outcome), ["200", "200", refusal, refusal], "at {limit}");
}

#[test]
fn every_limit_admits_what_is_within_it_and_names_what_is_not() {
    let server = Server::start(&[]);
    let post = |body: Value| server.request(Method::POST, "/paraphrase").json(&body);
    let padded = |size: usize| {
        let body = json!({"text": IDLE}).to_string();
        server.request(Method::POST, "/paraphrase").body(" ".repeat(size - body.len()) + &body)
    };
    assert_limit(2 << 20, "413 body_too_large", padded);
    assert_limit(256, "422 too_many_texts", |size| post(json!({"text": vec![IDLE; size]})));
    assert_limit(20_000, "422 text_too_long", |size| post(json!({"text": "é".repeat(size)})));
    assert_limit(100, "422 too_many_keywords", |size| post(json!({"text": IDLE, "keywords": vec!["a"; size]})));
    assert_limit(200, "422 invalid_value", |size| post(json!({"text": IDLE, "keywords": ["é".repeat(size)]})));
    assert_limit(1000, "422 invalid_value", |size| post(json!({"text": [{"text": IDLE, "id": "a".repeat(size - 2)}]})));
    for (field, limit) in [("n", 32), ("steps", 1000), ("beams", 16), ("guidance_scale", 10)] {
        assert_limit(limit, "422 invalid_value", |size| post(json!({"text": "Hi.", "n": 1, "raw": true, field: size})));
    }
    // Equal sentences count each time, and are worked on once.
    let sentences =
        |size: usize| (0..size).step_by(1000).map(|at| "Hi there.\n".repeat(1000.min(size - at))).collect::<Vec<_>>();
    assert_limit(2560, "422 too_much_work", |size| post(json!({"text": sentences(size), "n": 1, "raw": true})));
    let pairs = |size| json!({"pairs": vec![json!({"source": "Hi.", "candidate": "Hello."}); size]});
    assert_limit(256, "422 too_many_texts", |size| server.request(Method::POST, "/score").json(&pairs(size)));

    let head = |size: usize| {
        server.request(Method::GET, "/health").header("x-padding", "a".repeat(size)).send().unwrap().status()
    };
    assert_eq!([63 << 10, 65 << 10, 640 << 10].map(head), [200, 431, 431]);
    assert!(server.memory_kb("VmHWM") * 1024.0 < 1.5e9);
}
