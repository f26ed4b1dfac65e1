//! Requests that share the worker.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    harness::{Server, wait_until},
    texts,
};

#[test]
fn a_seed_gives_the_same_text_alone_and_inside_a_mixed_batch() {
    let server = Server::start(&["--max-batch-tokens", "2048", "--threads", "2"]);
    let bodies = [
        json!({"text": "Where is my parcel?", "n": 4, "seed": 7, "raw": true}),
        json!({"text": "The train to the airport leaves from the second platform every hour.", "n": 2, "seed": 1, "raw": true, "beams": 3}),
        json!({"text": ["Okay.", "I lost my card."], "n": 3, "seed": 2, "raw": true, "sampler": "ddpm", "steps": 9, "guidance_scale": 2}),
        json!({"text": "Where is my parcel?", "n": 1, "seed": 3, "raw": true, "sampler": "ddim", "steps": 3, "diversity": 1, "trace": true}),
        json!({"text": ["Where is my parcel?", "I lost my card."], "keywords": ["parcel"], "n": 2, "seed": 4, "raw": true, "steps": 4}),
        json!({"text": "The shop opens late.", "keywords": "auto", "n": 2, "seed": 5, "raw": true, "guidance_scale": 2}),
    ];
    let alone: Vec<Value> = bodies.iter().map(|body| server.paraphrase(body)).collect();

    let (blocker, batches) = (server.occupy(), server.metric("batch_size_count"));
    let together: Vec<Value> = std::thread::scope(|scope| {
        let clients: Vec<_> = bodies.iter().map(|body| scope.spawn(|| server.paraphrase(body))).collect();
        wait_until("all 19 samples wait", || server.metric("queue_depth") == 20.0);
        drop(blocker);
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });
    assert_eq!(server.metric("batch_size_count"), batches + 1.0, "they shared one batch");
    assert_eq!(together, alone);

    let in_array =
        server.paraphrase(&json!({"text": ["Hello there.", "Where is my parcel?"], "n": 2, "seed": 7, "raw": true}));
    assert_eq!(texts(&in_array["results"][1]), texts(&alone[0]["results"][0])[..2]);
}

#[test]
fn work_over_the_budget_is_split_and_gives_the_same_text() {
    let body = json!({"text": ["The shop opens late on Fridays and closes early on Sundays.", "Hello there."], "raw": true, "seed": 1});
    let server = Server::start(&["--max-batch-tokens", "10"]);
    assert_eq!(server.paraphrase(&body), crate::server().paraphrase(&body));
    assert_eq!(server.metric("batch_size_count"), 5.0, "three long samples alone, then the short ones in two batches");
}

#[test]
fn overload_and_deadlines_are_refused_and_a_disconnect_frees_the_worker() {
    let server = Server::start(&["--max-queue", "4"]);
    let post = |body: Value| server.request(Method::POST, "/paraphrase").json(&body).send().unwrap();
    let blocker = server.occupy();

    let full = post(json!({"text": "Hello there.", "n": 4, "raw": true}));
    assert_eq!(full.status(), 429);
    assert!(full.headers().contains_key("retry-after"));
    assert_eq!(post(json!({"text": "Hello there.", "n": 1, "timeout_ms": 20})).status(), 504);
    assert_eq!(server.metric("queue_depth"), 1.0, "the request that timed out left the queue");
    assert_eq!(server.request(Method::GET, "/health").send().unwrap().status(), 200);

    drop(blocker);
    wait_until("the disconnect is seen", || {
        server.metric(r#"requests_total{route="/paraphrase",status="499"}"#) == 1.0
    });
    assert_eq!(server.metric("queue_depth"), 0.0);
    assert_eq!(post(json!({"text": "Hello there.", "n": 4, "raw": true})).status(), 200);
    assert_eq!(server.metric("batch_size_sum"), 4.0, "neither abandoned sample was finished");
}
