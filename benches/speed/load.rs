//! Clients that each wait for their last reply.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use reqwest::blocking::Response;
use serde_json::{Value, json};

use crate::harness::Server;

pub static SENTENCES: LazyLock<Vec<&str>> = LazyLock::new(|| include_str!("../sentences.txt").lines().collect());

pub struct Measurement {
    pub sentences_per_second: f64,
    /// The median.
    pub latency_ms: f64,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Sends `requests` one-sentence requests.
pub fn load(server: &Server, settings: &Value, clients: usize, requests: usize) -> Measurement {
    let (next, started) = (AtomicUsize::new(0), Instant::now());
    let send = |index: usize| {
        let (mut body, sent) = (settings.clone(), Instant::now());
        (body["text"], body["seed"]) = (json!(SENTENCES[index % SENTENCES.len()]), json!(index));
        server.paraphrase(&body);
        sent.elapsed().as_secs_f64() * 1e3
    };
    let client = || -> Vec<f64> {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.take_while(|&index| index < requests).map(send).collect()
    };
    let latency_ms = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        median(clients.into_iter().flat_map(|client| client.join().unwrap()))
    });
    Measurement { sentences_per_second: requests as f64 / started.elapsed().as_secs_f64(), latency_ms }
}

/// A stage's time in the reply's `server-timing`.
pub fn stage_ms(reply: &Response, stage: &str) -> f64 {
    let mut entries = reply.headers()["server-timing"].to_str().unwrap().split(", ");
    entries.find_map(|entry| entry.strip_prefix(stage)?.strip_prefix(";dur=")?.parse().ok()).unwrap()
}
