//! BERTScore F1 as `bert-score` gives it for English: RoBERTa-large's 17th layer, no IDF, no rescaling.

use anyhow::{Result, ensure};
use tch::{Device, Kind, Tensor};

use crate::{
    nn::{
        hub::ModelId,
        packed::in_batches,
        roberta::{Config, Roberta},
    },
    progress::Progress,
};

const MODEL: &str = "FacebookAI/roberta-large";
const LAYER: usize = 17;
const CHUNK: usize = 128;

/// From 0 to 1 for each output. An empty one scores 0.
pub fn f1_scores(outputs: &[&str], references: &[&str], device: Device) -> Result<Vec<f64>> {
    let files = ModelId::new(MODEL).fetch()?;
    let (config, tokenizer): (Config, _) = (files.config()?, files.tokenizer()?);
    let model = Roberta::new(&config, &files.store(device)?.root(), LAYER)?;
    // Each text's unit vectors, `[L, D]`.
    let embed = |texts: &[&str]| -> Result<Vec<Tensor>> {
        let sequences = texts.iter().map(|text| tokenizer.encode(&format!(" {text}"))).collect::<Result<Vec<_>>>()?;
        let limit = config.max_tokens();
        ensure!(sequences.iter().all(|ids| ids.len() <= limit), "BERTScore takes texts of up to {limit} tokens");
        in_batches(&sequences, |batch| {
            let states = model.forward(batch).values;
            let lengths: Vec<i64> = batch.iter().map(|ids| ids.len() as i64).collect();
            Ok((&states / states.norm_scalaropt_dim(2, [1], true)).split_with_sizes(lengths, 0))
        })
    };

    let (mut scores, mut progress) = (Vec::new(), Progress::new("BERTScore", outputs.len() as u64));
    for (outputs, references) in outputs.chunks(CHUNK).zip(references.chunks(CHUNK)) {
        let vectors = embed(outputs)?.into_iter().zip(embed(references)?);
        scores.extend(
            vectors.zip(outputs).map(|((a, b), text)| if text.is_empty() { 0.0 } else { f1(&a.matmul(&b.tr())) }),
        );
        progress.advance(outputs.len());
    }
    Ok(scores)
}

/// From the cosines of two texts' tokens. The start and end tokens may be matched, but are not averaged over.
fn f1(cosines: &Tensor) -> f64 {
    let [precision, recall] =
        [1, 0].map(|dim| cosines.amax(dim, false).slice(0, 1, -1, 1).mean(Kind::Float).double_value(&[]));
    2.0 * precision * recall / (precision + recall)
}
