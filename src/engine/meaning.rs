//! Scores how well a candidate keeps its source's meaning.

use anyhow::Result;

use super::finish_stage;
use crate::{batching::Batch, nn::entailment::Entailment};

/// A source and a candidate, as the entailment model reads them.
#[derive(Clone, Debug)]
pub struct MeaningJob {
    /// The candidate as the premise, which exposes what it left out; then the source as the premise.
    pub directions: [Vec<u32>; 2],
    /// A first probability below this is returned without the second.
    pub floor: f32,
}

impl MeaningJob {
    /// Of the longer direction.
    pub fn tokens(&self) -> usize {
        self.directions[0].len().max(self.directions[1].len())
    }
}

/// For each job, the lower of its two entailment probabilities; or 0, if the model cannot take it.
pub fn score(model: &Entailment, jobs: &[&MeaningJob], batch: &mut Batch) -> Result<Vec<f32>> {
    let _no_gradients = tch::no_grad_guard();
    let fits = |at: usize| jobs[at].tokens() <= model.max_tokens();
    let mut scores: Vec<f32> = (0..jobs.len()).map(|at| f32::from(fits(at))).collect();
    for direction in [0, 1] {
        batch.ensure_wanted()?;
        let open: Vec<usize> = (0..jobs.len()).filter(|&at| fits(at) && scores[at] >= jobs[at].floor).collect();
        let pairs: Vec<Vec<u32>> = open.iter().map(|&at| jobs[at].directions[direction].clone()).collect();
        for (at, probability) in open.into_iter().zip(model.classify(&pairs)?) {
            scores[at] = scores[at].min(probability);
        }
    }
    finish_stage(batch, "score");
    Ok(scores)
}
