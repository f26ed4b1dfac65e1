//! The API key and CORS.

use reqwest::Method;
use serde_json::json;

use crate::{
    assert_refused,
    harness::{Server, paraphrased, wait_until},
    run,
};

const KEY: &str = "k3y-of-the-test";
const ORIGIN: &str = "https://app.example";

#[test]
fn the_key_guards_all_but_the_open_routes_and_neither_it_nor_any_text_is_logged() {
    let mut command = paraphrased();
    command.env("PARAPHRASED_API_KEY", format!("{KEY}\n"));
    let server = Server::listening(command, &["--log-level", "debug", "--no-llm"]).ready();
    for path in ["/", "/health", "/ready", "/metrics", "/openapi.json", "/docs", "/docs/swagger-ui.css"] {
        assert_eq!(server.status(path), 200, "{path}");
    }
    for (method, path) in ["/paraphrase", "/llm-paraphrase", "/score"]
        .map(|path| (Method::POST, path))
        .into_iter()
        .chain([(Method::GET, "/info")])
    {
        let request = || server.request(method.clone(), path);
        for request in [request(), request().bearer_auth(&KEY[1..]), request().header("authorization", KEY)] {
            assert_refused(request, 401, "unauthorized", None, "Bearer");
        }
    }
    let post = |body| server.request(Method::POST, "/paraphrase").json(&body);
    assert_eq!(post(json!({"text": "My swordfish is late."})).bearer_auth(KEY).send().unwrap().status(), 200);
    let refused = post(json!({"swordfish": 1})).header("x-api-key", KEY).header("x-request-id", "last");
    assert_eq!(refused.send().unwrap().status(), 422);

    let log = || json!(*server.log.lock().unwrap()).to_string();
    wait_until("the last request is logged", || log().contains("\"last\""));
    assert!(!log().contains(&KEY[1..]) && !log().contains("swordfish"), "{}", log());
    assert!(!run(paraphrased().args(["serve", "--help"]).env("PARAPHRASED_API_KEY", KEY), 0).0.contains(KEY));
}

#[test]
fn a_blank_key_or_a_bad_origin_stops_the_start() {
    for (flag, value) in
        [("--api-key", " "), ("--cors-origin", "app.example"), ("--cors-origin", "https://app.example/page")]
    {
        assert!(run(paraphrased().args(["serve", "--port", "0", flag, value]), 1).1.contains(flag));
    }
}

#[test]
fn cors_is_off_unless_set_and_then_for_the_listed_origins() {
    let allowed = |server: &Server, method: Method, origin: &str| {
        let request = server.request(method, "/paraphrase").header("origin", origin);
        let reply = request.header("access-control-request-method", "POST").send().unwrap();
        (
            reply.status().as_u16(),
            reply.headers().get("access-control-allow-origin").is_some_and(|allowed| allowed == origin),
        )
    };
    assert_eq!(allowed(&crate::server(), Method::OPTIONS, ORIGIN), (405, false));
    let server = Server::listening(paraphrased(), &["--cors-origin", ORIGIN, "--api-key", KEY]);
    assert_eq!(allowed(&server, Method::OPTIONS, ORIGIN), (200, true), "a browser sends no key with a preflight");
    assert_eq!(allowed(&server, Method::POST, ORIGIN), (401, true), "the page may read the refusal");
    assert!(!allowed(&server, Method::OPTIONS, "https://other.example").1);
}
