//! Loads a default server on loopback at several times its capacity, with clients that leave and bodies that are broken.
//!
//! `cargo bench --bench soak [-- MINUTES TIMES]`, by default 10 and 3, prints a table. It fails if a request goes astray or
//! the metrics do not add up.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/harness.rs"]
mod harness;

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::TcpStream,
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use harness::{Server, succeed, wait_until};
use reqwest::Method;
use serde_json::json;

const SENTENCES: &str = include_str!("sentences.txt");
const MALFORMED: [&[u8]; 4] = [b"{\"text\": ", b"\xff\xfe\0", b"{\"text\": 5}", b"{\"text\": \"Hi.\", \"n\": 0}"];
/// Stands for the status of a request whose client left.
const LEFT: u16 = 0;

fn request(body: &[u8]) -> Vec<u8> {
    let head = format!(
        "POST /paraphrase HTTP/1.1\r\nhost: soak\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

fn valid(index: usize) -> Vec<u8> {
    request(json!({"text": SENTENCES.lines().cycle().nth(index), "seed": index}).to_string().as_bytes())
}

/// The reply's status, and the time until its end. A client with a `patience` leaves after it.
fn send(server: &Server, bytes: &[u8], patience: Option<Duration>) -> (u16, Duration) {
    let (started, mut stream) = (Instant::now(), TcpStream::connect(&server.address).unwrap());
    stream.write_all(bytes).unwrap();
    if let Some(patience) = patience {
        sleep(patience);
        return (LEFT, patience);
    }
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").expect("a whole reply");
    let (status, json): (u16, serde_json::Value) = (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap());
    assert!(if status == 200 { json["results"].is_array() } else { json["error"]["code"].is_string() }, "{reply}");
    (status, started.elapsed())
}

/// The request beside every fourth valid one.
fn misbehave(server: &Server, turn: usize) -> (u16, Duration) {
    let (whole, patience) = (valid(turn), Some(Duration::from_millis(200 + turn as u64 * 137 % 3000)));
    match turn % 5 {
        0 => send(server, &whole, patience),
        1 => send(server, &whole[..whole.len() - 9], patience),
        2 => send(server, &request(&vec![b' '; 3 << 20]), None),
        _ => send(server, &request(MALFORMED[turn % MALFORMED.len()]), None),
    }
}

/// Requests a second, with the batches full.
fn capacity() -> f64 {
    const REQUESTS: usize = 64;
    let (server, started) = (&Server::start(&[]), Instant::now());
    scope(|scope| (0..REQUESTS).for_each(|index| drop(scope.spawn(move || send(server, &valid(index), None)))));
    server.metric(r#"requests_total{route="/paraphrase",status="200"}"#) / started.elapsed().as_secs_f64()
}

fn print_row(name: &str, mut times: Vec<Duration>, counted: &str) {
    times.sort();
    let [median, longest] = [times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64() * 1e3);
    println!("| {name} | {} | {counted} | {median:.1} | {longest:.1} |", times.len());
}

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<u32>().ok());
    let [minutes, times] = [10, 3].map(|usual| numbers.next().unwrap_or(usual));
    let (capacity, length) = (capacity(), Duration::from_secs(60) * minutes);
    let (server, rate) = (&Server::start(&[]), f64::from(times) * capacity);
    println!("Capacity: {capacity:.1} requests a second. Sending {rate:.1} valid ones a second for {minutes} minutes.");

    let (started, mut outcomes) = (Instant::now(), BTreeMap::<u16, Vec<Duration>>::new());
    let (probes, memory): (Vec<Duration>, Vec<f64>) = scope(|scope| {
        let watcher = scope.spawn(|| {
            let probe = |_| {
                sleep(Duration::from_secs(1));
                let asked = Instant::now();
                succeed(server.request(Method::GET, "/health"));
                (asked.elapsed(), server.memory_kb("VmRSS") * 1024.0 / 1e9)
            };
            (0..length.as_secs()).map(probe).unzip()
        });
        let mut clients = Vec::new();
        for index in 0..(rate * length.as_secs_f64()) as usize {
            sleep(Duration::from_secs_f64(index as f64 / rate).saturating_sub(started.elapsed()));
            clients.extend((index % 4 == 0).then(|| scope.spawn(move || misbehave(server, index / 4))));
            clients.push(scope.spawn(move || send(server, &valid(index), None)));
        }
        for (status, time) in clients.into_iter().map(|client| client.join().unwrap()) {
            outcomes.entry(status).or_default().push(time);
        }
        watcher.join().unwrap()
    });
    wait_until("the server is idle", || server.metric("requests_in_flight") + server.metric("queue_depth") == 0.0);

    println!(
        "\n| Outcome | Seen by clients | Counted by the server | Median, ms | Longest, ms |\n|---|---|---|---|---|"
    );
    let counted =
        |status: u16| server.metric(&format!(r#"requests_total{{route="/paraphrase",status="{status}"}}"#)) as usize;
    for (&status, times) in outcomes.iter().filter(|(status, _)| **status != LEFT) {
        print_row(&status.to_string(), times.clone(), &counted(status).to_string());
        assert!([200, 400, 413, 422, 429].contains(&status) && counted(status) >= times.len(), "status {status}");
    }
    println!("| The client left | {} | {} as 499 | | |", outcomes[&LEFT].len(), counted(499));
    print_row("`/health`", probes, "");
    let peaks: Vec<f64> = memory.chunks(60).map(|minute| minute.iter().copied().fold(0.0, f64::max)).collect();
    println!("\nResident GB, the peak of each minute: {peaks:.2?}");
    let (sent, total) = (
        outcomes.values().map(Vec::len).sum::<usize>(),
        [200, 400, 413, 422, 429, 499].map(counted).iter().sum::<usize>(),
    );
    println!("Sent {sent}; the server counted {total}.");
    assert_eq!(sent, total);
}
