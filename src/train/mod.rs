//! Trains a checkpoint or a controller from pairs, on the same modules that serve it.
//!
//! A run prepares the data, fits statistics, then trains the denoiser and the adapter in turn.
//! It can be killed at any point: the same command goes on from its last save.

mod batches;
mod dataset;
mod encodings;
mod keywords;
mod losses;
mod meaning;
mod optimizer;
mod prepare;
mod recipe;
mod run;
mod shortlist;
mod stages;
mod state;
mod statistics;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

pub use self::{recipe::Recipe, run::train};
use crate::{corpus::Corpus, diffusion::checkpoint::Checkpoint, nn::runtime::Runtime};

pub struct Options {
    pub recipe: Recipe,
    pub corpus: Corpus,
    /// Without it, some of `corpus` is held out.
    pub validation: Option<Corpus>,
    /// Weights to start from.
    pub from: Option<Checkpoint>,
    /// The name of a controller to train for `from`, in place of a checkpoint.
    pub controller: Option<String>,
    /// A copy of the recipe's BART.
    pub base_model: Option<String>,
    pub out: PathBuf,
    /// This run's resumable state.
    pub work: PathBuf,
    /// Encodings and meaning scores. Runs may share it.
    pub cache: PathBuf,
    pub save_every: Duration,
    /// When to save and stop, finished or not.
    pub deadline: Option<Instant>,
    pub runtime: Runtime,
}

impl Options {
    fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// The deadline passed. The same command goes on.
    Paused,
}

/// Entries that an in-memory index of a cache may hold, which bounds memory whatever the corpus size.
const MAX_INDEXED: usize = 12_000_000;

/// What a cache knows a text by.
type Key = [u8; 16];

fn key(text: &str) -> Key {
    use sha2::{Digest, Sha256};
    let digest = Sha256::digest(text);
    std::array::from_fn(|at| digest[at])
}

/// The cache file of one kind for one model.
fn cache_file(folder: &std::path::Path, kind: &str, model: &crate::nn::hub::ModelId) -> PathBuf {
    let tag = u128::from_be_bytes(key(&format!("{}@{}", model.model, model.revision))) >> 80;
    folder.join(format!("{kind}-{tag:012x}.bin"))
}
