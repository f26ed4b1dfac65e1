//! Our own search, over the log-probabilities of llama-server or vLLM. Neither has the penalties.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::json;

use super::{Kind, Remote};
use crate::{
    llm::{
        Decoding, LlmError, Message, Source, Written,
        markers::pieces,
        setup::{Endings, Setup},
    },
    search::{Candidate, Search},
};

/// The most that vLLM gives unless it was started with `--max-logprobs`.
const VLLM_LOG_PROBS: usize = 20;

#[derive(Deserialize)]
struct Tokens {
    tokens: Vec<u32>,
}

#[derive(Deserialize)]
struct Text {
    #[serde(alias = "prompt")]
    content: String,
}

#[derive(Deserialize)]
struct LlamaCompletion {
    completion_probabilities: [LlamaStep; 1],
}

#[derive(Deserialize)]
struct LlamaStep {
    top_logprobs: Vec<LlamaToken>,
}

#[derive(Deserialize)]
struct LlamaToken {
    id: u32,
    logprob: Option<f32>,
}

#[derive(Deserialize)]
struct VllmCompletion {
    choices: Vec<VllmChoice>,
}

#[derive(Deserialize)]
struct VllmChoice {
    index: usize,
    logprobs: VllmLogProbs,
}

#[derive(Deserialize)]
struct VllmLogProbs {
    /// By `token_id:N`.
    top_logprobs: [BTreeMap<String, f32>; 1],
}

impl Remote {
    pub(super) async fn search(
        &self,
        messages: &[Message],
        decoding: &Decoding,
        source: &Source,
    ) -> Result<Written, LlmError> {
        let (endings, prompt) =
            (self.endings.get_or_try_init(|| self.find_endings()).await?, self.prompt(messages).await?);
        let (setup, mut tokens) = (Setup::new(decoding, source), HashMap::new());
        for text in setup.texts() {
            let ids = self.encode(&text, false).await?;
            tokens.insert(text, ids);
        }
        let mut search = Search::new(setup.config(&tokens, endings, prompt.len(), prompt.len()), &prompt);
        while !search.live().is_empty() {
            let mut candidates = match self.kind {
                Kind::Vllm => self.vllm_next(search.live(), search.candidates_needed().min(VLLM_LOG_PROBS)).await?,
                _ => self.llama_next(search.live(), search.candidates_needed(), endings).await?,
            };
            if candidates.len() != search.live().len() || candidates.iter().any(Vec::is_empty) {
                return Err(LlmError::Failed("it gave no log-probabilities for a sequence".into()));
            }
            candidates.iter_mut().for_each(|list| list.sort_by(|a, b| b.log_prob.total_cmp(&a.log_prob)));
            search.advance(&candidates.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }

        // Decoded alone, the first token could lose its space.
        let lead = &prompt[prompt.len().saturating_sub(1)..];
        let (lead_text, mut texts) = (self.decode(lead).await?, Vec::new());
        for result in search.results() {
            let text = self.decode(&[lead, search.config().generated(&result).0].concat()).await?;
            texts.push(text.strip_prefix(&lead_text).unwrap_or(&text).into());
        }
        Ok(Written::of(&search, prompt.len(), texts))
    }

    /// A turn ends with the first token, spaces aside, that the chat template puts after an answer.
    async fn find_endings(&self) -> Result<Endings, LlmError> {
        let messages = [("user", "a"), ("assistant", "b"), ("user", "c")]
            .map(|(role, content)| Message { role, content: content.into() });
        let (open, closed) = (self.prompt(&messages[..2]).await?, self.prompt(&messages).await?);
        for &token in closed.strip_prefix(open.as_slice()).unwrap_or_default().iter().take(3) {
            let text = self.decode(&[token]).await?;
            if !text.trim().is_empty() {
                return Ok(Endings { end_tokens: vec![token], pad_token: Some(token) });
            }
        }
        Err(LlmError::Failed(
            "its chat template shows no token that ends an answer, so only the preset none can run".into(),
        ))
    }

    async fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>, LlmError> {
        if self.kind == Kind::Vllm {
            let continues = messages.last().is_some_and(|last| last.role == "assistant");
            let body =
                json!({"messages": messages, "continue_final_message": continues, "add_generation_prompt": !continues});
            return Ok(self.client.post::<Tokens>("/tokenize", &self.with_model(body)).await?.tokens);
        }
        let text: Text = self.client.post("/apply-template", &self.with_model(json!({"messages": messages}))).await?;
        let mut tokens = Vec::new();
        for (index, piece) in pieces(&text.content).enumerate() {
            tokens.extend(self.encode(piece, index == 0).await?);
        }
        Ok(tokens)
    }

    /// With `is_start`, the model's start token goes first, if it has one.
    async fn encode(&self, text: &str, is_start: bool) -> Result<Vec<u32>, LlmError> {
        let body = match self.kind {
            Kind::Vllm => json!({"prompt": text, "add_special_tokens": is_start}),
            _ => json!({"content": text, "add_special": is_start}),
        };
        Ok(self.client.post::<Tokens>("/tokenize", &self.with_model(body)).await?.tokens)
    }

    async fn decode(&self, tokens: &[u32]) -> Result<String, LlmError> {
        Ok(self.client.post::<Text>("/detokenize", &self.with_model(json!({"tokens": tokens}))).await?.content)
    }

    /// The `count` likeliest tokens after each sequence.
    async fn llama_next(
        &self,
        sequences: &[Vec<u32>],
        count: usize,
        endings: &Endings,
    ) -> Result<Vec<Vec<Candidate>>, LlmError> {
        // It gives no probabilities when the token that it draws is part of a character. So it is made to draw an end
        // token, which leaves the probabilities as they are.
        let bias: Vec<_> = endings.end_tokens.iter().map(|token| (token, 1000)).collect();
        let mut lists = Vec::new();
        for sequence in sequences {
            let body = json!({"prompt": sequence, "n_predict": 1, "n_probs": count, "temperature": 0, "logit_bias": bias,
                "cache_prompt": true, "post_sampling_probs": false, "response_fields": ["completion_probabilities"]});
            let LlamaCompletion { completion_probabilities: [step] } =
                self.client.post("/completion", &self.with_model(body)).await?;
            let candidate =
                |LlamaToken { id, logprob }| Candidate { token: id, log_prob: logprob.unwrap_or(f32::NEG_INFINITY) };
            lists.push(step.top_logprobs.into_iter().map(candidate).collect());
        }
        Ok(lists)
    }

    /// As [`Self::llama_next`]. The penalties are neutral, or the model's own generation config would supply some.
    async fn vllm_next(&self, sequences: &[Vec<u32>], count: usize) -> Result<Vec<Vec<Candidate>>, LlmError> {
        let body = json!({"prompt": sequences, "max_tokens": 1, "logprobs": count, "temperature": 0, "repetition_penalty": 1,
            "return_tokens_as_token_ids": true});
        let mut reply: VllmCompletion = self.client.post("/v1/completions", &self.with_model(body)).await?;
        reply.choices.sort_by_key(|choice| choice.index);
        let candidate = |(name, &log_prob): (&String, &f32)| {
            Some(Candidate { token: name.strip_prefix("token_id:")?.parse().ok()?, log_prob })
        };
        Ok(reply
            .choices
            .iter()
            .map(|choice| choice.logprobs.top_logprobs[0].iter().filter_map(candidate).collect())
            .collect())
    }
}
