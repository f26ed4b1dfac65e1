//! The binary as users meet it: through its command line and a real socket, with the real models.

mod batching;
mod checks;
mod errors;
mod evaluation;
mod harness;
mod keywords;
mod paraphrase;
mod routes;
mod startup;
mod training;

use std::{
    process::Command,
    sync::{Arc, Mutex, Weak},
};

use harness::Server;
use serde_json::Value;

/// A server at its defaults, shared by the tests that run together and stopped after the last.
fn server() -> Arc<Server> {
    static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    shared.upgrade().unwrap_or_else(|| {
        let server = Arc::new(Server::start(&[]));
        *shared = Arc::downgrade(&server);
        server
    })
}

/// The standard output and error of a command that must end with `status`.
#[track_caller]
fn run(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    (stdout, stderr)
}

/// The paraphrases of one result.
fn texts(result: &Value) -> Vec<&str> {
    result["paraphrases"].as_array().unwrap().iter().map(|paraphrase| paraphrase["text"].as_str().unwrap()).collect()
}

#[track_caller]
fn note<'a>(result: &'a Value, code: &str) -> &'a Value {
    let notes = result["notes"].as_array().unwrap();
    notes.iter().find(|note| note["code"] == code).unwrap_or_else(|| panic!("no {code} in {result}"))
}
