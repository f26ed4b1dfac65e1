//! What a run keeps on disk: its resumable state and its checkpoint. Each is replaced in one rename.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tch::Tensor;

use super::batches::Place;
use crate::nn::tensor_file::{self, TensorFile, Tensors};

pub const STATE_FILE: &str = "state.safetensors";

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    /// Stages finished.
    pub stage: usize,
    /// Within the current stage:
    pub step: u64,
    pub examples: u64,
    pub seconds: f64,
    pub place: Place,
}

#[derive(Default)]
pub struct State {
    pub position: Position,
    pub denoiser: Tensors,
    pub adapter: Tensors,
    /// The current stage's optimizer.
    pub moments: Tensors,
}

impl State {
    /// The saved state, if there is one. `fingerprint` stands for the recipe and the data.
    pub fn load(work: &Path, fingerprint: u64) -> Result<Option<Self>> {
        let path = work.join(STATE_FILE);
        if !path.exists() {
            return Ok(None);
        }
        let mut tensors = TensorFile::open(&path)?.read_all()?;
        let numbers: Vec<i64> = tensors.remove("position").context("the saved state has no position")?.try_into()?;
        let numbers: [i64; 7] = numbers.try_into().ok().context("the saved state is from another release")?;
        let [saved_fingerprint, stage, step, examples, seconds, window, done] = numbers.map(i64::cast_unsigned);
        ensure!(
            saved_fingerprint == fingerprint,
            "{} holds a run with another recipe or other pairs; to build on it, pass its checkpoint as --from, with a new --out",
            work.display()
        );
        let mut section = |prefix: &str| -> Tensors {
            let within = tensors.extract_if(.., |name, _| name.starts_with(prefix));
            within.map(|(name, tensor)| (name[prefix.len()..].to_owned(), tensor)).collect()
        };
        let position = Position {
            stage: stage as usize,
            step,
            examples,
            seconds: f64::from_bits(seconds),
            place: Place { window, done },
        };
        Ok(Some(Self {
            position,
            denoiser: section("denoiser."),
            adapter: section("adapter."),
            moments: section("moments."),
        }))
    }

    pub fn save(&self, work: &Path, fingerprint: u64) -> Result<()> {
        let Position { stage, step, examples, seconds, place } = self.position;
        let numbers = [fingerprint, stage as u64, step, examples, seconds.to_bits(), place.window, place.done];
        let mut tensors = Tensors::from([("position".into(), Tensor::from_slice(&numbers.map(u64::cast_signed)))]);
        for (section, members) in [("denoiser", &self.denoiser), ("adapter", &self.adapter), ("moments", &self.moments)]
        {
            tensors.extend(members.iter().map(|(name, tensor)| (format!("{section}.{name}"), tensor.shallow_clone())));
        }
        let partial = work.join("state.partial");
        tensor_file::write(&partial, &tensors)?;
        Ok(fs::rename(partial, work.join(STATE_FILE))?)
    }
}

/// Lets `write` fill a folder beside `out`, then swaps the two.
pub fn replace_folder(out: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let partial = out.with_added_extension("partial");
    fs::create_dir_all(&partial)?;
    write(&partial)?;
    File::open(&partial)?.sync_all()?;
    if fs::rename(&partial, out).is_ok() {
        return Ok(());
    }
    let (here, exchange) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
    let swapped = rustix::fs::renameat_with(here, &partial, here, out, exchange).is_ok();
    // After a swap, `partial` holds the old files and any that the user put beside them, which move back.
    // Where the file system cannot swap, the new files move one by one, and the hashes expose a mix.
    for entry in fs::read_dir(&partial)? {
        let entry = entry?;
        let destination = out.join(entry.file_name());
        if swapped && destination.exists() {
            fs::remove_file(entry.path())?
        } else {
            fs::rename(entry.path(), destination)?
        }
    }
    Ok(fs::remove_dir(partial)?)
}
