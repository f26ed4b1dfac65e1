//! `/llm-paraphrase`.

mod cases;
mod embedded;
mod faults;
pub mod mock;
mod servers;

use std::sync::{Arc, Mutex, Weak};

use reqwest::{Method, blocking::RequestBuilder};
use serde_json::Value;

use crate::{
    harness::{Server, wait_until},
    shared,
};

pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// A short template, which keeps the searches quick.
const SHORT_TEMPLATE: &str = "short=tests/fixtures/template-format-1.toml";

/// A server whose embedded model has loaded.
fn loaded(args: &[&str]) -> Server {
    let server = Server::start(&[&["--llm-preload", "--llm-template", SHORT_TEMPLATE], args].concat());
    wait_until("the LLM is ready", || {
        let llm = server.llm_info();
        assert_ne!(llm["state"], "failed", "{llm}");
        llm["state"] == "ready"
    });
    server
}

/// The small model at the default settings, shared by the tests that run together.
fn small() -> Arc<Server> {
    static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
    shared(&SHARED, || loaded(&["--llm-model", MODEL]))
}

impl Server {
    fn llm_request(&self, body: &Value) -> RequestBuilder {
        self.request(Method::POST, "/llm-paraphrase").json(body)
    }

    /// The reply to a request that must succeed.
    #[track_caller]
    fn llm(&self, body: &Value) -> Value {
        crate::harness::succeed(self.llm_request(body))
    }

    pub fn llm_info(&self) -> Value {
        crate::harness::succeed(self.request(Method::GET, "/info"))["llm"].take()
    }
}

/// The completions of a raw result.
fn completions(result: &Value) -> Vec<&str> {
    result["paraphrases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|paraphrase| paraphrase["completion"].as_str().unwrap())
        .collect()
}
