//! The binary as users meet it: through its command line and a real socket, with the real models.

mod access;
mod augment;
mod batching;
mod checks;
mod deployment;
mod errors;
mod evaluation;
mod harness;
mod keywords;
mod lifecycle;
mod limits;
mod llm;
mod paraphrase;
mod playground;
mod replicas;
mod routes;
mod schemathesis;
mod startup;
mod traces;
mod training;

use std::{
    io::Write,
    net::TcpStream,
    process::Command,
    sync::{Arc, Mutex, Weak},
};

use harness::{Server, terminate, wait_until};
use reqwest::{Method, blocking::RequestBuilder};
use serde_json::{Value, json};

/// A server at its defaults.
fn server() -> Arc<Server> {
    static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
    shared(&SHARED, || Server::start(&[]))
}

/// The server in `place`, shared by the tests that run together and stopped after the last.
fn shared(place: &Mutex<Weak<Server>>, start: impl FnOnce() -> Server) -> Arc<Server> {
    let mut shared = place.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    shared.upgrade().unwrap_or_else(|| {
        let server = Arc::new(start());
        *shared = Arc::downgrade(&server);
        server
    })
}

#[track_caller]
fn assert_refused(request: RequestBuilder, status: u16, code: &str, param: Option<&str>, names: &str) {
    let reply = request.send().unwrap();
    assert!(reply.headers().contains_key("x-request-id"));
    let (actual, error) = (reply.status().as_u16(), reply.json::<Value>().unwrap()["error"].take());
    assert_eq!((actual, error["code"].as_str(), error["param"].as_str()), (status, Some(code), param), "{error}");
    assert!(error["message"].as_str().unwrap().contains(names), "{error}");
}

impl Server {
    /// Sends a request and leaves its connection open. Dropping the stream is a client that goes away.
    fn send_and_hold(&self, path: &str, body: &Value) -> TcpStream {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        write!(stream, "POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        stream
    }

    /// Occupies the worker with a sample that would take minutes, until the stream is dropped.
    fn occupy(&self) -> TcpStream {
        let text = "The committee agreed that the proposal should be reviewed again before the end of the year.";
        let body = json!({"text": text, "n": 2, "raw": true, "trace": true, "steps": 1000, "beams": 16});
        let stream = self.send_and_hold("/paraphrase", &body);
        wait_until("one sample runs and one waits", || self.metric("queue_depth") == 1.0);
        stream
    }

    fn status(&self, path: &str) -> u16 {
        self.request(Method::GET, path).send().unwrap().status().as_u16()
    }

    /// Sends SIGTERM, and waits for the exit, which must be a success.
    fn stop(&mut self) {
        terminate(&self.process);
        assert!(self.process.wait().unwrap().success());
    }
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
