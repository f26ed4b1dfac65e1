//! Measures the server through HTTP on loopback: one client's latency, and what batching gives 16.
//!
//! `cargo bench --bench batching`. The `PARAPHRASED_*` variables reach the server.

#[path = "../tests/e2e/harness.rs"]
mod harness;

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use harness::Server;
use serde_json::{Value, json};

const SENTENCES: &str = include_str!("sentences.txt");
const ROUNDS: usize = 3;

struct Measurement {
    sentences_per_second: f64,
    latency_ms: f64,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Sends `requests` one-sentence requests, each client waiting for its last reply.
fn load(server: &Server, settings: &Value, clients: usize, requests: usize) -> Measurement {
    let sentences: Vec<&str> = SENTENCES.lines().collect();
    let (next, started) = (AtomicUsize::new(0), Instant::now());
    let send = |index: usize| {
        let (mut body, sent) = (settings.clone(), Instant::now());
        (body["text"], body["seed"]) = (json!(sentences[index % sentences.len()]), json!(index));
        server.paraphrase(&body);
        sent.elapsed().as_secs_f64() * 1e3
    };
    let client = || -> Vec<f64> {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < requests)
            .map(send)
            .collect()
    };
    let latencies = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    Measurement {
        sentences_per_second: requests as f64 / started.elapsed().as_secs_f64(),
        latency_ms: median(latencies),
    }
}

/// The value of a `name: value` line in a file under `/proc`.
fn proc_field(path: &str, name: &str) -> String {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let line = text.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_once(':'));
    line.map_or("unknown".into(), |(_, value)| value.trim().into())
}

fn main() {
    let started = Instant::now();
    let batched = Server::start(&[]);
    let ready = started.elapsed().as_secs_f64();
    let unbatched = Server::start(&["--max-batch-requests", "1"]);
    let info: Value = batched.request(reqwest::Method::GET, "/info").send().unwrap().json().unwrap();
    println!("{}; device {}, {} threads", proc_field("/proc/cpuinfo", "model name"), info["device"], info["threads"]);
    println!("Ready after {ready:.1} s\n");

    println!("| Request | 1 client, ms | 16 clients, sentences/s | One request a batch, sentences/s | Gain |");
    println!("|---|---|---|---|---|");
    for (name, settings) in [("`raw`, `n` = 5", json!({"raw": true, "n": 5})), ("Default, `n` = 3", json!({}))] {
        let latency = load(&batched, &settings, 1, 32).latency_ms;
        // The two servers take turns, so that a drift in the machine's speed reaches both.
        let rate = |server, requests| load(server, &settings, 16, requests).sentences_per_second;
        let (with, without): (Vec<f64>, Vec<f64>) =
            (0..ROUNDS).map(|_| (rate(&batched, 64), rate(&unbatched, 32))).unzip();
        let (with, without) = (median(with), median(without));
        println!("| {name} | {latency:.0} | {with:.1} | {without:.1} | {:.2}× |", with / without);
    }

    let stage = |name| batched.metric(&format!("stage_duration_seconds_sum{{stage=\"{name}\"}}"));
    let [encode, denoise, decode, score] = ["encode", "denoise", "decode", "score"].map(stage);
    let share = |time: f64| 100.0 * time / (encode + denoise + decode + score);
    println!(
        "\nWorker time: encode {:.0}%, denoise {:.0}%, decode {:.0}%, score {:.0}%",
        share(encode),
        share(denoise),
        share(decode),
        share(score)
    );
    println!("Peak resident memory: {}", proc_field(&format!("/proc/{}/status", batched.process.id()), "VmHWM"));
}
