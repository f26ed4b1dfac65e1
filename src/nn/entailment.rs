//! Natural-language inference with a RoBERTa or BART classifier.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tch::{Device, Kind, Tensor};

use super::{
    bart::{Bart, Decoder, Encoder, Memory},
    hub::{ModelFiles, ModelId},
    layers::Linear,
    packed::{in_batches, indices},
    params::Params,
    roberta::{self, Roberta},
    tokenizer::Tokenizer,
};

#[derive(Deserialize)]
struct Labels {
    model_type: String,
    max_position_embeddings: usize,
    #[serde(default)]
    id2label: BTreeMap<i64, String>,
}

enum Body {
    Roberta(Roberta),
    Bart(Encoder, Box<Decoder>),
}

/// Turns a premise and a hypothesis into a classifier's input.
pub struct PairTokenizer {
    tokenizer: Tokenizer,
    /// The longest input that the classifier takes.
    pub max_tokens: usize,
}

impl PairTokenizer {
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let Labels { model_type, max_position_embeddings, .. } = files.config()?;
        let unused_positions = if model_type == "roberta" { roberta::UNUSED_POSITIONS as usize } else { 0 };
        Ok(Self { tokenizer: files.tokenizer()?, max_tokens: max_position_embeddings.saturating_sub(unused_positions) })
    }

    pub fn encode(&self, premise: &str, hypothesis: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode_pair(premise, hypothesis)
    }
}

pub struct Entailment {
    tokenizer: PairTokenizer,
    body: Body,
    /// The classifier's two layers.
    head: [Linear; 2],
    label: i64,
}

impl Entailment {
    pub fn load(id: &ModelId, device: Device, matmul_kind: Kind) -> Result<Self> {
        Self::from_files(&id.fetch()?, device, matmul_kind).with_context(|| format!("cannot load {}", id.model))
    }

    pub fn from_files(files: &ModelFiles, device: Device, matmul_kind: Kind) -> Result<Self> {
        let Labels { model_type, id2label, .. } = files.config()?;
        let label = id2label.iter().find(|(_, name)| name.eq_ignore_ascii_case("entailment"));
        let label = *label.context("it has no entailment label")?.0;
        let head = |params: Params, width| -> Result<[Linear; 2]> {
            let classes = id2label.len() as i64;
            Ok([Linear::new(&params.at("dense"), width, width)?, Linear::new(&params.at("out_proj"), width, classes)?])
        };
        let (body, head) = match model_type.as_str() {
            "roberta" => {
                let (config, store): (roberta::Config, _) =
                    (files.config()?, files.store(device)?.with_matmul_kind(matmul_kind));
                let body = Body::Roberta(Roberta::new(&config, &store.root(), config.num_hidden_layers)?);
                (body, head(store.root().at("classifier"), config.hidden_size)?)
            }
            "bart" => {
                let bart = Bart::load(files, device, matmul_kind)?;
                let head = head(bart.params().at("classification_head"), bart.config.d_model)?;
                (Body::Bart(bart.encoder()?, Box::new(bart.decoder(None)?)), head)
            }
            other => bail!("it is a {other} model; only RoBERTa and BART classifiers are supported"),
        };
        Ok(Self { tokenizer: PairTokenizer::load(files)?, body, head, label })
    }

    /// For each (premise, hypothesis), the probability that the first entails the second.
    pub fn probabilities(&self, pairs: &[(&str, &str)]) -> Result<Vec<f32>> {
        self.classify(&pairs.iter().map(|(a, b)| self.tokenizer.encode(a, b)).collect::<Result<Vec<_>>>()?)
    }

    pub fn max_tokens(&self) -> usize {
        self.tokenizer.max_tokens
    }

    /// As [`Self::probabilities`], for pairs that a [`PairTokenizer`] has encoded.
    pub fn classify(&self, sequences: &[Vec<u32>]) -> Result<Vec<f32>> {
        let limit = self.max_tokens();
        ensure!(
            sequences.iter().all(|ids| ids.len() <= limit),
            "the entailment model takes pairs of up to {limit} tokens"
        );
        in_batches(sequences, |batch| {
            let logits = self.head[1].forward(&self.head[0].forward(&self.pooled(batch)).tanh());
            Ok(logits.softmax(-1, Kind::Float).select(1, self.label).try_into()?)
        })
    }

    /// `[B, D]`: RoBERTa's first state, or the last of BART's decoder.
    fn pooled(&self, sequences: &[&[u32]]) -> Tensor {
        let (encoder, decoder) = match &self.body {
            Body::Roberta(roberta) => return roberta.first_states(sequences),
            Body::Bart(encoder, decoder) => (encoder, decoder),
        };
        let inputs: Vec<Vec<u32>> = sequences.iter().map(|ids| decoder.inputs_for(ids)).collect();
        let states = decoder.forward(&inputs, &Memory::from(encoder.forward(sequences)));
        let lasts = (0..sequences.len()).map(|row| states.layout.span(row).end - 1);
        states.values.index_select(0, &indices(lasts, states.layout.device()))
    }
}
