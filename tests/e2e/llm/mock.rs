//! A stand-in for an LLM server on loopback: for faults, and for servers that cannot run here.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Call {
    pub path: String,
    pub authorization: Option<String>,
    pub body: Value,
}

impl Call {
    /// The last turn of the user.
    pub fn turn(&self) -> &str {
        let messages = self.body["messages"].as_array().unwrap();
        messages.iter().rfind(|message| message["role"] == "user").unwrap()["content"].as_str().unwrap()
    }
}

/// `None` never answers.
type Script = dyn Fn(&Call) -> Option<Response> + Send + Sync;

struct Shared {
    script: Box<Script>,
    calls: Mutex<Vec<Call>>,
    /// Each call that is left unanswered holds a copy.
    hanging: Arc<()>,
}

pub struct Mock {
    pub url: String,
    shared: Arc<Shared>,
    _executor: tokio::runtime::Runtime,
}

impl Mock {
    pub fn start(script: impl Fn(&Call) -> Option<Response> + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Shared { script: Box::new(script), calls: Mutex::default(), hanging: Arc::new(()) });
        let executor = tokio::runtime::Runtime::new().unwrap();
        let listener = executor.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        executor.spawn(axum::serve(listener, Router::new().fallback(answer).with_state(shared.clone())).into_future());
        Self { url, shared, _executor: executor }
    }

    /// Those since the last time.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.shared.calls.lock().unwrap())
    }

    /// Unanswered calls whose connection is still open.
    pub fn hanging(&self) -> usize {
        Arc::strong_count(&self.shared.hanging) - 1
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap, Json(body): Json<Value>) -> Response {
    let authorization = headers.get("authorization").map(|value| value.to_str().unwrap().to_owned());
    let (call, hanging) = (Call { path: uri.path().into(), authorization, body }, Arc::downgrade(&shared.hanging));
    shared.calls.lock().unwrap().push(call.clone());
    let response = tokio::task::block_in_place(|| (shared.script)(&call));
    let _held = response.is_none().then(|| hanging.upgrade());
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

/// A chat completion in OpenAI's shape.
pub fn says(content: &str) -> Option<Response> {
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"});
    Some(Json(json!({"choices": [choice], "usage": {"prompt_tokens": 30, "completion_tokens": 7}})).into_response())
}

pub fn fails(status: u16, header: (&'static str, &'static str), message: &str) -> Option<Response> {
    Some(
        (StatusCode::from_u16(status).unwrap(), [header], Json(json!({"error": {"message": message}}))).into_response(),
    )
}
