//! Each stage's share of the worker's time, and how near it comes to the machine's limits.

use reqwest::Method;
use serde_json::Value;

use crate::{
    harness::{Server, succeed},
    load::{SENTENCES, load},
    machine,
};

const STAGES: [&str; 4] = ["encode", "denoise", "decode", "score"];

/// Each load is a name, a request's settings and a count of clients. The limits count only the 8-bit linear layers' work.
pub fn print(loads: &[(&str, &Value, usize)]) {
    let server = Server::start(&["--log-level", "info,tally=trace"]);
    let info = succeed(server.request(Method::GET, "/info"));
    let threads = info["threads"].as_u64().unwrap() as usize;
    let limits = machine::products_a_second(threads).filter(|_| info["precision"] == "int8");
    let limits = limits.map(|products| [products, machine::bytes_a_second(threads)]);
    if let Some([products, bytes]) = limits {
        println!("\nLimits: {:.0} billion 8-bit multiply-adds and {:.0} GB read a second", products / 1e9, bytes / 1e9);
    }
    println!(
        "\n| Load | Stage | Share of the time | Of the arithmetic limit | Of the memory limit |\n|---|---|---|---|---|"
    );
    let clocks = || STAGES.map(|stage| server.metric(&format!("stage_duration_seconds_sum{{stage=\"{stage}\"}}")));
    for &(name, settings, clients) in loads {
        let before = clocks();
        server.log.lock().unwrap().clear();
        load(&server, settings, clients, SENTENCES.len().max(3 * clients));
        let seconds: Vec<f64> = clocks().iter().zip(before).map(|(after, before)| after - before).collect();
        let (log, total) = (server.log.lock().unwrap(), seconds.iter().sum::<f64>());
        for (stage, seconds) in STAGES.iter().zip(seconds).filter(|(_, seconds)| *seconds > 0.0) {
            let lines = || log.iter().filter(|line| line["stage"] == *stage);
            let percent = |field: &str, limit: f64| {
                100.0 * lines().filter_map(|line| line[field].as_f64()).sum::<f64>() / seconds / limit
            };
            let reached = limits.map_or(" | ".into(), |[products, bytes]| {
                format!("{:.0}% | {:.0}%", percent("products", products), percent("weight_bytes", bytes))
            });
            println!("| {name} | {stage} | {:.0}% | {reached} |", 100.0 * seconds / total);
        }
    }
}
