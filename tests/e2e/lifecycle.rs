//! Stopping, and clients that are too many or too slow.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use reqwest::Method;
use serde_json::json;

use crate::{
    assert_refused,
    harness::{Server, terminate, wait_until},
};

/// All that arrives until the server closes the connection.
fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn sigterm_refuses_new_work_finishes_accepted_work_and_exits_with_0() {
    let mut server = Server::start(&["--max-requests", "2", "--drain-timeout-ms", "900000"]);
    let body = json!({"text": "Where is my parcel?"});
    let (blocker, accepted) = (server.occupy(), server.send_and_hold("/paraphrase", &body));
    wait_until("both are admitted", || server.metric("requests_in_flight") == 2.0);
    let post = || server.request(Method::POST, "/paraphrase").json(&body);
    assert_refused(post(), 429, "queue_full", None, "limit of 2 requests");

    terminate(&server.process);
    wait_until("it is no longer ready", || server.status("/ready") == 503);
    assert_refused(post(), 503, "draining", None, "shutting down");
    assert_eq!(server.status("/health"), 200);
    drop(blocker);
    let reply = rest(accepted);
    assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("paraphrases"), "{reply}");
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn work_that_outlasts_the_drain_gets_a_503() {
    let mut server = Server::start(&["--drain-timeout-ms", "50"]);
    let blocker = server.occupy();
    terminate(&server.process);
    let reply = rest(blocker);
    assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("draining"), "{reply}");
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn idle_and_slow_clients_lose_their_connections_to_those_that_wait() {
    let server =
        Server::listening(crate::harness::paraphrased(), &["--client-timeout-ms", "1000", "--max-connections", "2"]);
    let send = |start: &str| {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        stream.write_all(start.as_bytes()).unwrap();
        stream
    };
    let streams = [
        "",
        "POST /paraphrase HTTP/1.1\r\nhost: te",
        "POST /paraphrase HTTP/1.1\r\nhost: test\r\ncontent-length: 99\r\n\r\n{",
        "GET /health HTTP/1.1\r\nhost: test\r\n\r\n",
    ];
    let [silent, half_head, half_body, idle] = streams.map(send).map(rest);
    assert_eq!([silent, half_head], ["", ""]);
    assert!(half_body.starts_with("HTTP/1.1 408") && half_body.contains("request_timeout"), "{half_body}");
    assert!(idle.starts_with("HTTP/1.1 200"), "{idle}");

    // Neither reads the megabytes that it asks for, and together they hold every connection.
    let _deaf = [(); 2].map(|()| send(&"GET /docs/swagger-ui-bundle.js HTTP/1.1\r\nhost: test\r\n\r\n".repeat(40)));
    assert_eq!(server.status("/health"), 200);
}
