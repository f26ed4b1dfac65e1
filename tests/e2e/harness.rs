//! Runs the real binary on a free loopback port. The benchmark shares this file.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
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

/// Polls until `done`. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(900), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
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
        command.args(["serve", "--port", "0", "--log-format", "json"]).args(args).stderr(Stdio::piped());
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
