//! Measures the server through HTTP on loopback, in turn with its peers. `scripts/bench` runs it.
//!
//! Without `BENCH_PEERS`, the peers' Python environment, the parts `bart` and `scaling` measure the server alone.

#[path = "../../tests/e2e/harness.rs"]
mod harness;
mod load;
mod machine;
mod peers;
mod stages;

use std::time::Instant;

use harness::{Server, paraphrased, proc_field, succeed, wait_until};
use load::{SENTENCES, load, median, stage_ms};
use peers::Peers;
use reqwest::Method;
use serde_json::{Value, json};

type Part = fn(Option<&Peers>);

const PARTS: [(&str, Part); 4] = [("bart", bart), ("scaling", scaling), ("paper", paper), ("llm", llm)];
const ROUNDS: usize = 3;
const CLIENTS: usize = 32;
const LLM: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

/// One system's figures.
#[derive(Clone, Copy)]
struct Figures {
    latency_ms: f64,
    sentences_per_second: Option<f64>,
    peak_kb: f64,
}

impl Figures {
    fn median(rounds: &[Self]) -> Self {
        Self {
            latency_ms: median(rounds.iter().map(|round| round.latency_ms)),
            sentences_per_second: Some(median(rounds.iter().filter_map(|round| round.sentences_per_second))),
            peak_kb: rounds.iter().map(|round| round.peak_kb).fold(0.0, f64::max),
        }
    }
}

/// Each row's ratios say how many times faster the first row is.
fn print_table(work: &str, rows: &[(&str, Figures)]) {
    println!(
        "\n| {work} | Latency, ms | Ratio | Sentences a second | Ratio | Peak memory, GB |\n|---|---|---|---|---|---|"
    );
    let first = rows[0].1;
    for (name, Figures { latency_ms, sentences_per_second, peak_kb }) in rows {
        let rates = sentences_per_second.zip(first.sentences_per_second);
        let rate = rates.map_or(" | ".into(), |(rate, first)| format!("{rate:.1} | {:.2}×", first / rate));
        let (ratio, peak_gb) = (latency_ms / first.latency_ms, peak_kb * 1024.0 / 1e9);
        println!("| {name} | {latency_ms:.0} | {ratio:.2}× | {rate} | {peak_gb:.2} |");
    }
}

fn bart(peers: Option<&Peers>) {
    let started = Instant::now();
    let server = Server::start(&[]);
    println!("\nReady after {:.1} s", started.elapsed().as_secs_f64());
    let (raw, checked) = (json!({"raw": true, "n": 5}), json!({}));
    let measure = |server: &Server, settings: &Value, requests: usize| Figures {
        latency_ms: load(server, settings, 1, SENTENCES.len()).latency_ms,
        sentences_per_second: Some(load(server, settings, CLIENTS, requests).sentences_per_second),
        peak_kb: server.memory_kb("VmHWM"),
    };
    peers.inspect(|peers| drop(peers.run(&["convert_bart"], 0)));
    // The systems take turns, so that a drift in the machine's speed reaches all.
    let (mut ours, mut ours_checked, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(measure(&server, &raw, 4 * CLIENTS));
        theirs.extend(peers.map(|peers| peers.figures(&["ctranslate2_bart"], SENTENCES.len())));
        ours_checked.push(measure(&server, &checked, CLIENTS));
    }
    let mut rows = vec![
        ("`raw`, `n` = 5", Figures::median(&ours)),
        ("The checked reply, `n` = 3", Figures::median(&ours_checked)),
        ("`raw`, with `--precision f32`", measure(&Server::start(&["--precision", "f32"]), &raw, 2 * CLIENTS)),
    ];
    if let Some(peers) = peers {
        rows.push(("CTranslate2, int8", Figures::median(&theirs)));
        rows.push(("transformers, float32", peers.figures(&["transformers_bart"], SENTENCES.len())));
    }
    print_table("BART-base", &rows);
    stages::print(&[
        ("`raw`, 1 client", &raw, 1),
        ("`raw`, saturated", &raw, CLIENTS),
        ("Checked, 1 client", &checked, 1),
    ]);
}

fn scaling(_: Option<&Peers>) {
    let server = Server::start(&[]);
    println!("\n| Texts in a request, `raw`, `n` = 5 | Seconds | Milliseconds a text |\n|---|---|---|");
    for count in [25, 50, 100, 250] {
        // Numbered, since equal texts are worked on once.
        let text = |index: usize| format!("On day {}, {}", index + 100, SENTENCES[index % 25]);
        let started = Instant::now();
        server.paraphrase(&json!({"text": (0..count).map(text).collect::<Vec<_>>(), "raw": true, "n": 5, "seed": 1}));
        let seconds = started.elapsed().as_secs_f64();
        println!("| {count} | {seconds:.1} | {:.0} |", 1e3 * seconds / count as f64);
    }
    println!("\nPeak memory: {:.2} GB", server.memory_kb("VmHWM") * 1024.0 / 1e9);
}

/// Decoding is left out on both sides, since random weights give it no meaningful length.
fn paper(peers: Option<&Peers>) {
    const COUNT: usize = 5;
    let (peers, folder) = (peers.expect("this part needs scripts/bench"), tempfile::tempdir().unwrap());
    let pairs: String = SENTENCES.windows(2).map(|pair| format!("{}\t{}\n", pair[0], pair[1])).collect();
    std::fs::write(folder.path().join("pairs.tsv"), format!("source\ttarget\n{pairs}")).unwrap();
    let mut train = paraphrased();
    train.current_dir(&folder).args([
        "train",
        "pairs.tsv",
        "--recipe",
        "paper",
        "--out",
        "paper",
        "--log-level",
        "warn",
    ]);
    train.args(["--set", "denoiser.optimizer={steps=1, batch_tokens=96, learning_rate=1e-4}"]);
    assert!(train.status().unwrap().success());

    let server = Server::start(&["--model", folder.path().join("paper").to_str().unwrap()]);
    let latency = |text: &&str| {
        let (body, started) = (json!({"text": text, "raw": true, "n": 1, "steps": 25}), Instant::now());
        let reply = server.request(Method::POST, "/paraphrase").json(&body).send().unwrap().error_for_status().unwrap();
        started.elapsed().as_secs_f64() * 1e3 - stage_ms(&reply, "decode")
    };
    let latency_ms = median(SENTENCES[..COUNT].iter().map(latency));
    let ours = Figures { latency_ms, sentences_per_second: None, peak_kb: server.memory_kb("VmHWM") };
    let theirs = peers.figures(&["eager_paper", "25"], COUNT);
    print_table("The paper's architecture", &[("paraphrased", ours), ("Eager PyTorch, padded", theirs)]);
}

fn llm(peers: Option<&Peers>) {
    const COUNT: usize = 3;
    let peers = peers.expect("this part needs scripts/bench");
    let model = std::env::var("PARAPHRASED_LLM_MODEL").unwrap_or(LLM.into());
    // A sentence of its own fills the prompt cache first.
    let measure = |server: &Server, settings: Value| {
        let latency = |text: &&str| {
            let (mut body, started) = (settings.clone(), Instant::now());
            body["text"] = json!(text);
            succeed(server.request(Method::POST, "/llm-paraphrase").json(&body));
            started.elapsed().as_secs_f64() * 1e3
        };
        latency(&"Where is my parcel?");
        let latency_ms = median(SENTENCES[..COUNT].iter().map(latency));
        Figures { latency_ms, sentences_per_second: None, peak_kb: server.memory_kb("VmHWM") }
    };
    let raw = |preset: &str| json!({"template": "4S.C", "preset": preset, "raw": true, "n": 5});

    let (started, server) = (Instant::now(), Server::start(&["--llm-preload", "--llm-model", &model]));
    wait_until("the LLM is ready", || succeed(server.request(Method::GET, "/info"))["llm"]["state"] == "ready");
    println!("\nThe LLM is ready after {:.1} s", started.elapsed().as_secs_f64());
    let [none, huge, checked] = [raw("none"), raw("huge"), json!({})].map(|settings| measure(&server, settings));
    drop(server);
    let llama = peers.llama_server(&model);
    let through_ours = measure(&Server::start(&["--llm-url", &llama.url, "--llm-kind", "llama-server"]), raw("none"));
    let peak_kb = harness::memory_kb(&llama.process, "VmHWM");
    drop(llama);
    let home = tempfile::tempdir().unwrap();
    let ollama = peers.ollama(&model, home.path());
    let front = Server::start(&["--llm-url", &ollama.url, "--llm-kind", "ollama", "--llm-model", "small"]);
    let through_ollama = measure(&front, raw("none"));
    let through_ollama = Figures { peak_kb: peers::children_peak_kb(&ollama.process), ..through_ollama };
    drop((front, ollama));
    let [theirs_none, theirs_huge] =
        ["none", "huge"].map(|preset| peers.figures(&["transformers_llm", &model, preset], COUNT));
    let llama = Figures { peak_kb, ..through_ours };
    print_table(
        "`4S.C`, `none`",
        &[
            ("paraphrased", none),
            ("Ollama, Q8_0", through_ollama),
            ("llama-server, Q8_0", llama),
            ("transformers", theirs_none),
        ],
    );
    print_table("`4S.C`, `huge`", &[("paraphrased", huge), ("transformers", theirs_huge)]);
    print_table("The checked reply", &[("paraphrased", checked)]);
}

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    assert!(
        chosen.iter().all(|name| PARTS.iter().any(|part| part.0 == name)),
        "the parts are bart, scaling, paper and llm"
    );
    let info = succeed(Server::start(&[]).request(Method::GET, "/info"));
    let [device, threads, precision] = ["device", "threads", "precision"].map(|field| &info[field]);
    println!("{}; device {device}, {threads} threads, {precision}", proc_field("/proc/cpuinfo", "model name"));
    let peers =
        std::env::var_os("BENCH_PEERS").map(|folder| Peers { folder: folder.into(), threads: threads.to_string() });
    for (name, part) in PARTS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            part(peers.as_ref());
        }
    }
}
