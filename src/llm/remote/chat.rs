//! Greedy decoding, which each server does by itself in one call.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::{Kind, Remote};
use crate::llm::{Completion, LlmError, Message, Usage, Written, scheme::OPENING};

impl Remote {
    pub(super) async fn chat(&self, messages: &[Message], max_tokens: usize) -> Result<Written, LlmError> {
        let continues = messages.last().is_some_and(|last| last.role == "assistant");
        let reply = match self.kind {
            Kind::Ollama => self.ollama(messages, max_tokens).await?,
            _ => self.chat_completion(messages, max_tokens, continues).await?,
        };
        let [message, reason, prompt, generated] = match self.kind {
            Kind::Ollama => ["/message", "/done_reason", "/prompt_eval_count", "/eval_count"],
            _ => ["/choices/0/message", "/choices/0/finish_reason", "/usage/prompt_tokens", "/usage/completion_tokens"],
        }
        .map(|pointer| reply.pointer(pointer).unwrap_or(&Value::Null));
        if !message.is_object() {
            return Err(LlmError::Failed("its reply holds no message; check --llm-kind".into()));
        }
        // A refusal has no content. A continued answer may or may not repeat its opening.
        let text = message["content"].as_str().unwrap_or_default();
        let text = text.trim_start().strip_prefix(OPENING).filter(|_| continues).unwrap_or(text);
        let has_ended = reason != "length" && reason != "content_filter";
        let [prompt, generated] =
            [prompt, generated].map(|count| count.as_u64().unwrap_or(0).min(u32::MAX.into()) as usize);
        Ok(Written {
            completions: vec![Completion { text: text.into(), has_ended, fluency: 0.0 }],
            is_exact: true,
            usage: Usage { prompt, generated },
        })
    }

    /// Its default penalty is not neutral, and it would sooner drop messages than refuse a long prompt.
    async fn ollama(&self, messages: &[Message], max_tokens: usize) -> Result<Value, LlmError> {
        let options = json!({"temperature": 0, "num_predict": max_tokens, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0});
        let body = json!({"messages": messages, "stream": false, "think": false, "truncate": false, "shift": false, "options": options});
        self.client.post("/api/chat", &self.with_model(body)).await
    }

    /// Only fields that this kind of server knows are sent: OpenAI refuses others, and TGI misreads a neutral penalty.
    async fn chat_completion(
        &self,
        messages: &[Message],
        max_tokens: usize,
        continues: bool,
    ) -> Result<Value, LlmError> {
        let (path, mut body) = match self.kind {
            Kind::LlamaServer => ("/v1/chat/completions", json!({"repeat_penalty": 1, "cache_prompt": true})),
            Kind::Vllm => {
                let body = json!({"repetition_penalty": 1, "continue_final_message": continues, "add_generation_prompt": !continues});
                ("/v1/chat/completions", body)
            }
            _ => ("/chat/completions", json!({})),
        };
        (body["messages"], body["temperature"]) = (json!(messages), json!(0));
        let call = async |limit: &str| {
            let mut body = self.with_model(body.clone());
            body[limit] = max_tokens.into();
            self.client.post(path, &body).await
        };
        const NEWER_LIMIT: &str = "max_completion_tokens";
        if !self.wants_completion_tokens.load(Ordering::Relaxed) {
            match call("max_tokens").await {
                Err(LlmError::Failed(cause)) if cause.contains(NEWER_LIMIT) => {}
                reply => return reply,
            }
        }
        call(NEWER_LIMIT).await.inspect(|_| self.wants_completion_tokens.store(true, Ordering::Relaxed))
    }
}
