//! The routes around `/paraphrase`, its headers, and the log.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    harness::{Server, paraphrased, wait_until},
    server,
};

fn get(server: &Server, path: &str) -> String {
    server.request(Method::GET, path).send().unwrap().error_for_status().unwrap().text().unwrap()
}

#[test]
fn the_committed_spec_is_current_and_is_the_one_served() {
    let committed = std::fs::read_to_string("openapi/openapi.json").unwrap();
    let printed = String::from_utf8(paraphrased().arg("openapi").output().unwrap().stdout).unwrap();
    assert!(printed == committed, "run `scripts/run openapi > openapi/openapi.json`");
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    assert_eq!(parse(&get(&server(), "/openapi.json")), parse(&committed));
}

#[test]
fn the_docs_page_needs_nothing_from_outside() {
    let server = server();
    let page = get(&server, "/docs");
    assert!(page.contains("swagger-ui-bundle.js") && !page.contains("://"), "{page}");
    assert!(get(&server, "/docs/swagger-ui-bundle.js").len() > 100_000);
    assert!(get(&server, "/docs/swagger-initializer.js").contains("/openapi.json"));
}

#[test]
fn info_lists_each_named_model_and_requests_choose_among_them() {
    let server = Server::start(&["--model", "a=models/default", "--model", "b=models/default", "--max-texts", "5"]);
    let info: Value = serde_json::from_str(&get(&server, "/info")).unwrap();
    assert_eq!(
        json!([info["models"][0]["name"], info["models"][1]["name"], info["limits"]["max_texts"]]),
        json!(["a", "b", 5])
    );
    let [first, second] = [Value::Null, json!("b")]
        .map(|model| server.paraphrase(&json!({"text": "Hello there.", "seed": 1, "model": model})));
    assert_eq!(json!([first["model"], second["model"]]), json!(["a", "b"]));
    assert_eq!(second["revision"], info["models"][1]["revision"]);
    assert_eq!(first["results"], second["results"]);
}

#[test]
fn a_request_is_traced_timed_and_counted_without_its_text() {
    let server = server();
    let body = json!({"text": "My password is swordfish.", "n": 1, "raw": true});
    let reply =
        server.request(Method::POST, "/paraphrase").header("x-request-id", "trace-me").json(&body).send().unwrap();
    assert_eq!(reply.headers()["x-request-id"], "trace-me");
    let timing = reply.headers()["server-timing"].to_str().unwrap();
    let stages: Vec<&str> = timing.split(", ").map(|stage| stage.split(";dur=").next().unwrap()).collect();
    assert_eq!(stages, ["queue", "encode", "denoise", "decode"]);

    let is_ours = |line: &Value| line["span"]["request_id"] == "trace-me" && line["status"] == 200;
    wait_until("the request is logged", || server.log.lock().unwrap().iter().any(is_ours));
    assert!(server.log.lock().unwrap().iter().all(|line| line.is_object() && !line.to_string().contains("swordfish")));
    for series in [
        r#"requests_total{route="/paraphrase",status="200"}"#,
        r#"request_duration_seconds_count{route="/paraphrase"}"#,
        r#"stage_duration_seconds_count{stage="denoise"}"#,
        r#"candidates_total{outcome="kept"}"#,
        "batch_size_count",
    ] {
        assert!(server.metric(series) >= 1.0, "{series}");
    }
}
