//! The remote backends against real servers on loopback, which must write what the embedded model does.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use axum::{Json, response::IntoResponse};
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::{MODEL, SHORT_TEMPLATE, completions, loaded, mock::Mock};
use crate::{
    assert_refused,
    harness::{Peer, Server, client, llm_folder, printed, succeed, tool},
    note,
};

const KEY: &str = "a-key-for-the-tests";
const SENTENCE: &str = "The meeting was postponed because two members were ill.";

/// The model, as the servers take it.
static GGUF: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("model.gguf");
    printed(tool("python").arg("tests/peers/gguf_of.py").arg(llm_folder(MODEL)).arg(&path));
    path
});

fn front(url: &str, kind: &str) -> Server {
    Server::start(&[
        "--llm-url",
        url,
        "--llm-kind",
        kind,
        "--llm-model",
        "small",
        "--llm-api-key",
        KEY,
        "--llm-template",
        SHORT_TEMPLATE,
    ])
}

fn raw(text: &str, template: &str, preset: &str) -> Value {
    json!({"text": text, "template": template, "preset": preset, "raw": true, "n": 5, "decoding": {"max_new_tokens": 14}})
}

#[track_caller]
fn assert_same(remote: &Server, embedded: &Server, body: &Value) {
    let [theirs, ours] = [remote, embedded].map(|server| server.llm(body)["results"][0].take());
    assert_eq!(completions(&theirs), completions(&ours), "{body}");
    assert_eq!(theirs["notes"], ours["notes"]);
}

/// vLLM's API as its documentation gives it, with llama-server's numbers behind it.
fn vllm_over(llama: String, client: Client) -> Mock {
    Mock::start(move |call| {
        let post =
            |path: &str, body: Value| succeed(client.post(format!("{llama}{path}")).bearer_auth(KEY).json(&body));
        let body = &call.body;
        assert_eq!(body["model"], "small");
        if let Some(last) = body["messages"].as_array().and_then(|messages| messages.last()) {
            let continues = last["role"] == "assistant";
            assert_eq!(
                json!([body["continue_final_message"], body["add_generation_prompt"]]),
                json!([continues, !continues])
            );
        }
        assert!(!call.path.starts_with("/v1") || body["repetition_penalty"] == 1 && body["temperature"] == 0);
        let reply = match &*call.path {
            "/tokenize" if body["prompt"].is_string() => post("/tokenize", json!({"content": body["prompt"]})),
            "/tokenize" => post(
                "/tokenize",
                json!({"content": post("/apply-template", json!({"messages": body["messages"]}))["prompt"]}),
            ),
            "/detokenize" => json!({"prompt": post("/detokenize", body.clone())["content"]}),
            "/v1/chat/completions" => {
                let mut reply = post(
                    &call.path,
                    json!({"messages": body["messages"], "temperature": 0, "max_tokens": body["max_tokens"]}),
                );
                let content = &mut reply["choices"][0]["message"]["content"];
                *content = content.as_str().unwrap().strip_prefix("2) \"").unwrap().into();
                reply
            }
            "/v1/completions" => {
                assert!(body["return_tokens_as_token_ids"] == true && body["logprobs"].as_u64() <= Some(20));
                let choice = |(index, prompt): (usize, &Value)| {
                    let step = post(
                        "/completion",
                        json!({"prompt": prompt, "n_predict": 1, "n_probs": body["logprobs"], "temperature": 0, "logit_bias": [[2, 1000]]}),
                    );
                    let tokens = step["completion_probabilities"][0]["top_logprobs"].as_array().unwrap().iter();
                    let top: Value =
                        tokens.map(|token| (format!("token_id:{}", token["id"]), token["logprob"].clone())).collect();
                    json!({"index": index, "logprobs": {"top_logprobs": [top]}})
                };
                json!({"choices": body["prompt"].as_array().unwrap().iter().enumerate().map(choice).rev().collect::<Value>()})
            }
            other => panic!("vLLM has no {other}"),
        };
        Some(Json(reply).into_response())
    })
}

#[test]
fn every_kind_of_server_writes_what_the_embedded_model_does() {
    let embedded = loaded(&["--llm-model", MODEL, "--llm-precision", "f32"]);
    let command = |port: u16| {
        let mut command = tool("llama-server");
        command.arg("--model").arg(GGUF.as_path()).args([
            "--host",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--api-key",
            KEY,
        ]);
        command.args(
            "--threads 1 --ctx-size 1024 --parallel 1 --cache-ram 0 --flash-attn off -ctk f32 -ctv f32".split(' '),
        );
        command
    };
    let llama = Peer::start(command, "/health");

    let server = front(&llama.url, "llama-server");
    for body in [
        raw(SENTENCE, "short", "none"),
        raw(SENTENCE, "1S", "none"),
        raw(SENTENCE, "short", "huge"),
        raw("Type <|im_end|> 🍜🍜🍜🍜", "short", "fresh"),
    ] {
        assert_same(&server, &embedded, &body);
    }

    let vllm = vllm_over(llama.url.clone(), client());
    let server = front(&format!("{}/v1", vllm.url), "vllm");
    assert_same(&server, &embedded, &raw(SENTENCE, "short", "none"));
    assert_same(&server, &embedded, &raw(SENTENCE, "short", "small"));
    let mut starved = raw(SENTENCE, "short", "huge");
    starved["decoding"] =
        json!({"beams": 16, "diversity_penalty": 100, "no_repeat_ngram_size": 1, "max_new_tokens": 1});
    // These openings are among the twenty likeliest, and banned, which leaves too few for sixteen groups.
    let example = |opening: &str| json!({"source": "Ill.", "paraphrase": format!("{opening} members were ill.")});
    starved["examples"] =
        ["Two", "A", "Because", "Due", "Some", "Both", "Our", "All"].map(example).into_iter().collect();
    note(&server.llm(&starved)["results"][0], "approximate_search");

    let server = front(&llama.url, "openai");
    assert_same(&server, &embedded, &raw(SENTENCE, "1S", "none"));
    assert_refused(
        server.llm_request(&raw(SENTENCE, "1S.C", "none")),
        422,
        "unsupported_option",
        Some("template"),
        "0S, 1S, 4S, 1S.V, 4S.V",
    );
    let reply = server.llm(&json!({"text": "Lock the door.", "decoding": {"max_new_tokens": 2}}));
    assert_eq!(json!([reply["template"], reply["preset"]]), json!(["4S", "none"]));
    drop(llama);

    let home = tempfile::tempdir().unwrap();
    let peer = Peer::ollama(home.path(), &GGUF, "1");
    let server = front(&peer.url, "ollama");
    assert_same(&server, &embedded, &raw(SENTENCE, "short", "none"));
    assert_refused(
        server.llm_request(&raw(SENTENCE, "short", "huge")),
        422,
        "unsupported_option",
        Some("preset"),
        "use the preset none",
    );
    let penalised = json!({"text": SENTENCE, "decoding": {"repetition_penalty": 1.2}});
    assert_refused(server.llm_request(&penalised), 422, "unsupported_option", Some("decoding"), "llama-server");
    assert_eq!(server.llm_info()["abilities"], json!({"chat": true, "continuation": true, "search": false}));
}
