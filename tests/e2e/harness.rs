//! Runs the real binary, and other programs, on free loopback ports. The benchmarks share this file.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
};
use serde_json::Value;

/// The command, with no library path to lean on. `PARAPHRASED_BINARY` names a prebuilt one.
pub fn paraphrased() -> Command {
    let mut command =
        Command::new(std::env::var("PARAPHRASED_BINARY").unwrap_or(env!("CARGO_BIN_EXE_paraphrased").into()));
    command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
    command
}

/// A program that `scripts/tools` installs.
pub fn tool(name: &str) -> Command {
    static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| printed(&mut Command::new("scripts/tools")).into());
    let mut command = Command::new(TOOLS.join(name));
    command.env_remove("LD_LIBRARY_PATH");
    command
}

/// Downloads a chat model, and gives its folder.
pub fn llm_folder(model: &str) -> PathBuf {
    printed(paraphrased().args(["download", "--llm-model", model])).rsplit(" is in ").next().unwrap().into()
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed:\n{stdout}\n{stderr}");
    stdout.trim_end().into()
}

/// The value of a `name: value` line in a file under `/proc`.
pub fn proc_field(path: &str, name: &str) -> String {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let line = text.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_once(':'));
    line.map_or("unknown".into(), |(_, value)| value.trim().into())
}

/// `VmRSS` for the resident memory, or `VmHWM` for its peak.
pub fn memory_kb(process: &Child, field: &str) -> f64 {
    proc_field(&format!("/proc/{}/status", process.id()), field).trim_end_matches(" kB").parse().unwrap()
}

/// Sends SIGTERM.
pub fn terminate(process: &Child) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(process.id() as i32, libc::SIGTERM) };
}

/// Polls until `done`. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(900), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn client() -> Client {
    #[allow(deprecated, reason = "the provider that the server is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().timeout(None).build().unwrap()
}

/// The body of a reply that must be a 200.
#[track_caller]
pub fn succeed(request: RequestBuilder) -> Value {
    let reply = request.send().unwrap();
    let (status, json) = (reply.status(), reply.json::<Value>().unwrap());
    assert_eq!(status, 200, "{json}");
    json
}

pub struct Server {
    pub process: Child,
    pub address: String,
    pub log: Arc<Mutex<Vec<Value>>>,
    client: Client,
}

impl Server {
    /// Starts `serve` with `args` and waits until it is ready.
    pub fn start(args: &[&str]) -> Self {
        Self::listening(paraphrased(), args).ready()
    }

    pub fn ready(mut self) -> Self {
        wait_until("the server is ready", || {
            assert!(self.process.try_wait().unwrap().is_none(), "the server exited: {:?}", self.log);
            self.request(Method::GET, "/ready").send().is_ok_and(|reply| reply.status() == 200)
        });
        self
    }

    /// Starts `serve` and waits only until it listens.
    pub fn listening(mut command: Command, args: &[&str]) -> Self {
        command.env("PARAPHRASED_PORT", "0").args(["serve", "--log-format", "json"]).args(args).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut lines = lines.map(|line| serde_json::from_str(&line).unwrap_or(Value::String(line)));
        let first: Value = lines.next().expect("the server logs a line");
        let address = first["message"].as_str().and_then(|message| message.strip_prefix("listening on http://"));
        let address = address.unwrap_or_else(|| panic!("the server did not start: {first}")).to_owned();
        let log = Arc::new(Mutex::new(Vec::new()));
        let sink = log.clone();
        std::thread::spawn(move || lines.for_each(|line| sink.lock().unwrap().push(line)));
        Self { process, address, log, client: client() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    /// The reply to a request that must succeed.
    #[track_caller]
    pub fn paraphrase(&self, body: &Value) -> Value {
        succeed(self.request(Method::POST, "/paraphrase").json(body))
    }

    pub fn memory_kb(&self, field: &str) -> f64 {
        memory_kb(&self.process, field)
    }

    /// A series from `/metrics`, named without the prefix. One not yet seen is 0.
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.request(Method::GET, "/metrics").send().unwrap().text().unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("paraphrased_{series} ")));
        value.map_or(0.0, |value| value.parse().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Another project's server.
pub struct Peer {
    pub process: Child,
    pub url: String,
}

impl Peer {
    /// `command` is given a free port.
    pub fn start(command: impl FnOnce(u16) -> Command, ready_path: &str) -> Self {
        let port = free_port();
        let process = command(port).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut peer = Self { process, url: format!("http://127.0.0.1:{port}") };
        wait_until("the peer is ready", || {
            assert!(peer.process.try_wait().unwrap().is_none(), "the peer exited");
            client().get(format!("{}{ready_path}", peer.url)).send().is_ok_and(|reply| reply.status() == 200)
        });
        peer
    }

    /// Serves a SmolLM2 model's `gguf` under the name `small`, and keeps its files in `home`.
    pub fn ollama(home: &Path, gguf: &Path, threads: &str) -> Self {
        // ChatML, with the last message left open if it is the assistant's.
        const TEMPLATE: &str = "{{ range $at, $message := .Messages }}{{ if $at }}<|im_end|>\n{{ end }}<|im_start|>{{ .Role }}\n{{ .Content }}{{ end }}";
        let ollama = |address: &str, args: &[&str]| {
            let mut command = tool("ollama");
            command.current_dir(home).env("HOME", home).env("OLLAMA_HOST", address).env("OLLAMA_NO_CLOUD", "1");
            command.args(args);
            command
        };
        let peer = Self::start(|port| ollama(&format!("127.0.0.1:{port}"), &["serve"]), "/api/version");
        let parameters = format!("PARAMETER num_thread {threads}\nPARAMETER num_ctx 1024");
        let modelfile = format!("FROM {}\nTEMPLATE \"\"\"{TEMPLATE}\"\"\"\n{parameters}\n", gguf.display());
        std::fs::write(home.join("Modelfile"), modelfile).unwrap();
        printed(&mut ollama(&peer.url, &["create", "small"]));
        peer
    }
}

impl Drop for Peer {
    /// Asks, so that it stops its own children.
    fn drop(&mut self) {
        terminate(&self.process);
        let _ = self.process.wait();
    }
}
