//! A remote backend that is slow, broken or strict.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::IntoResponse;
use serde_json::json;

use super::mock::{Mock, fails, says};
use crate::{
    assert_refused,
    harness::{Server, paraphrased, wait_until},
    run, texts,
};

const KEY: &str = "sk-test-0123456789abcdef";
const NO_PAUSE: (&str, &str) = ("retry-after", "0");

fn behind(mock: &Mock, args: &[&str]) -> Server {
    Server::start(
        &[
            &[
                "--llm-url",
                &mock.url,
                "--llm-model",
                "m",
                "--llm-api-key",
                KEY,
                "--log-level",
                "paraphrased=trace,reqwest=trace,hyper_util=trace",
            ],
            args,
        ]
        .concat(),
    )
}

#[test]
fn faults_are_retried_within_bounds_and_reported_without_the_key() {
    let tries = AtomicUsize::new(0);
    let mock = Mock::start(move |call| match call.turn() {
        r#"1) "Busy.""# => match tries.fetch_add(1, Ordering::Relaxed) {
            0 => fails(429, ("retry-after-ms", "5"), "slow down"),
            1 => fails(503, NO_PAUSE, "loading"),
            _ => says(r#"2) "Occupied.""#),
        },
        r#"1) "Broken.""# => fails(500, NO_PAUSE, &format!("out of memory for {KEY}")),
        r#"1) "Later.""# => fails(429, ("retry-after", "3600"), "quota"),
        r#"1) "Locked.""# => fails(401, NO_PAUSE, "wrong key sk-test-01***ef"),
        r#"1) "Moved.""# => fails(307, ("location", "/elsewhere"), "moved"),
        r#"1) "Garbled.""# => Some("<html>".into_response()),
        r#"1) "Echo.""# => says(&format!(r#"2) "{KEY}""#)),
        _ if call.body.get("max_tokens").is_some() => fails(400, NO_PAUSE, "Use 'max_completion_tokens' instead."),
        _ => says(r#"2) "Recent.""#),
    });
    let server = behind(&mock, &["--llm-retries", "2"]);
    let raw = |text: &str| json!({"text": text, "raw": true, "n": 1});

    assert_eq!(texts(&server.llm(&raw("Busy."))["results"][0]), ["Occupied."]);
    let calls = mock.take_calls();
    assert_eq!((calls.len(), &*calls[0].path), (3, "/v1/chat/completions"));
    assert_eq!(calls[0].authorization, Some(format!("Bearer {KEY}")));
    assert_eq!(
        calls[0].body.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["max_tokens", "messages", "model", "temperature"]
    );

    for (text, cause, calls) in [
        ("Broken.", "500 Internal Server Error: out of memory for [key] (3 tries)", 3),
        ("Later.", "a pause of 3600 s", 1),
        ("Locked.", "401 Unauthorized; check --llm-api-key", 1),
        ("Moved.", "307", 1),
        ("Garbled.", "check --llm-kind", 1),
    ] {
        assert_refused(server.llm_request(&raw(text)), 502, "llm_failed", None, cause);
        assert_eq!(mock.take_calls().len(), calls, "{text}");
    }
    for calls in [2, 1] {
        assert_eq!(texts(&server.llm(&raw("New."))["results"][0]), ["Recent."]);
        assert_eq!(mock.take_calls().len(), calls, "the name of the limit is remembered");
    }
    assert_eq!(server.metric(r#"llm_failures_total{code="llm_failed"}"#), 5.0);
    assert_eq!(server.metric(r#"llm_tokens_total{kind="generated"}"#), 21.0);

    let echoed = server.llm_request(&raw("Echo.")).send().unwrap().text().unwrap();
    drop(mock);
    assert_refused(server.llm_request(&raw("Gone.")), 502, "llm_failed", None, "could not be reached");
    let everything = format!("{echoed} {} {:?}", server.llm_info(), server.log.lock().unwrap());
    assert!(!everything.contains("sk-test") && !everything.contains("Broken"));
    let help = run(paraphrased().args(["serve", "--help"]).env("PARAPHRASED_LLM_API_KEY", KEY), 0).0;
    assert!(help.contains("PARAPHRASED_LLM_API_KEY") && !help.contains(KEY));
}

#[test]
fn calls_are_capped_and_end_with_their_request() {
    let mock = Mock::start(|_| None);
    let server = behind(&mock, &["--llm-concurrency", "2", "--llm-max-queue", "2"]);
    let client = server.send_and_hold("/llm-paraphrase", &json!({"text": ["Lock it.", "Shut it.", "Open it."]}));
    wait_until("two calls are under way", || mock.hanging() == 2);
    assert_refused(server.llm_request(&json!({"text": ["Wait.", "Go."]})), 429, "queue_full", None, "full");
    assert_refused(
        server.llm_request(&json!({"text": "Wait.", "timeout_ms": 200})),
        504,
        "deadline_exceeded",
        None,
        "200 ms",
    );

    drop(client);
    wait_until("the calls are closed", || mock.hanging() == 0 && server.metric("llm_queue_depth") == 0.0);
    assert_eq!(mock.take_calls().len(), 2);

    let impatient = behind(&mock, &["--llm-timeout-ms", "50"]);
    assert_refused(impatient.llm_request(&json!({"text": "Wait."})), 504, "llm_timeout", None, "50 ms");
}

#[test]
fn flags_that_cannot_work_stop_the_start() {
    for (args, cause) in [
        (&["--llm-url", "localhost:1", "--llm-model", "m"][..], "http://"),
        (&["--llm-url", "http://me:secret@127.0.0.1:1", "--llm-model", "m"], "--llm-api-key"),
        (&["--llm-url", "http://127.0.0.1:1", "--llm-kind", "ollama"], "needs --llm-model"),
        (&["--llm-template", "4s=models/templates/standard.toml"], "two templates are named 4s"),
        (&["--llm-template", "Cargo.toml"], "format = 1"),
    ] {
        let error = run(paraphrased().args(["serve", "--port", "0"]).args(args), 1).1;
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}
