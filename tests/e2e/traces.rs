//! Traces, as a collector receives them.

use std::sync::mpsc;

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span};
use prost::Message;
use reqwest::Method;
use serde_json::json;

use crate::harness::{Server, paraphrased, succeed};

#[test]
fn a_request_joins_its_callers_trace_without_its_text() {
    let (executor, (sender, exports)) = (tokio::runtime::Runtime::new().unwrap(), mpsc::channel());
    let listener = executor.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let collect = move |body: Bytes| async move { sender.send(body).unwrap() };
    executor.spawn(axum::serve(listener, Router::new().route("/v1/traces", post(collect))).into_future());

    let mut command = paraphrased();
    command.env("NO_PROXY", "127.0.0.1");
    let mut server = Server::listening(command, &["--otlp-endpoint", &url]).ready();
    let parent = format!("00-{}-{}-01", "11".repeat(16), "22".repeat(8));
    let body = json!({"text": "My swordfish is late.", "raw": true});
    succeed(server.request(Method::POST, "/paraphrase").header("traceparent", parent).json(&body));
    server.stop();

    let exports: Vec<Bytes> = exports.try_iter().collect();
    assert!(!String::from_utf8_lossy(&exports.concat()).contains("swordfish"));
    let resources =
        exports.into_iter().flat_map(|bytes| ExportTraceServiceRequest::decode(bytes).unwrap().resource_spans);
    let mut spans: Vec<Span> =
        resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect();
    spans.sort_by_key(|span| span.name.clone());
    let [request, worker] = &spans[..] else { panic!("the probes are not traced, so two spans are due: {spans:?}") };
    assert_eq!([&request.name, &worker.name], ["POST /paraphrase", "worker"]);
    assert_eq!((&request.trace_id[..], &request.parent_span_id[..]), (&[0x11; 16][..], &[0x22; 8][..]));
    assert_eq!(worker.parent_span_id, request.span_id);
    let has = |span: &Span, key: &str| span.attributes.iter().any(|attribute| attribute.key == key);
    assert!(has(request, "http.response.status_code") && has(worker, "denoise_ms"), "{spans:?}");
}
