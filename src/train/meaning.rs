//! The entailment filter on training pairs, with a disk cache of (key, f32) records.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, Read, Write},
    path::Path,
};

use anyhow::Result;
use tch::Device;

use super::{Key, MAX_INDEXED, cache_file, key, recipe::MeaningFilter};
use crate::nn::{entailment::Entailment, hub::ModelId, runtime::fastest_kind};

const RECORD: u64 = 20;

pub struct Meaning {
    id: ModelId,
    min: f32,
    device: Device,
    /// Loaded at the first pair that the cache lacks.
    model: Option<Entailment>,
    file: File,
    scores: HashMap<Key, f32>,
}

impl Meaning {
    pub fn open(filter: &MeaningFilter, cache: &Path, device: Device) -> Result<Self> {
        let id = ModelId::new(&filter.model);
        let file = File::options().create(true).read(true).append(true).open(cache_file(cache, "meaning", &id))?;
        file.lock()?;
        let records = file.metadata()?.len() / RECORD;
        file.set_len(records * RECORD)?;
        let (mut reader, mut scores) = (BufReader::new(&file), HashMap::new());
        for _ in 0..records.min(MAX_INDEXED as u64) {
            let (mut key, mut score) = ([0; 16], [0; 4]);
            reader.read_exact(&mut key)?;
            reader.read_exact(&mut score)?;
            scores.insert(key, f32::from_le_bytes(score));
        }
        Ok(Self { id, min: filter.min, device, model: None, file, scores })
    }

    /// Whether each pair's first sentence entails its second.
    pub fn entails(&mut self, pairs: &[(&str, &str)]) -> Result<Vec<bool>> {
        let keys: Vec<Key> =
            pairs.iter().map(|(premise, hypothesis)| key(&format!("{premise}\t{hypothesis}"))).collect();
        let mut scores: Vec<Option<f32>> = keys.iter().map(|key| self.scores.get(key).copied()).collect();
        let missing: Vec<usize> = (0..pairs.len()).filter(|&at| scores[at].is_none()).collect();
        if !missing.is_empty() {
            let load = || Entailment::load(&self.id, self.device, fastest_kind(self.device));
            let model = self.model.take().map_or_else(load, Ok)?;
            let fresh =
                self.model.insert(model).probabilities(&missing.iter().map(|&at| pairs[at]).collect::<Vec<_>>())?;
            let mut records = Vec::new();
            for (at, score) in missing.into_iter().zip(fresh) {
                scores[at] = Some(score);
                records.extend(keys[at].into_iter().chain(score.to_le_bytes()));
            }
            self.file.write_all(&records)?;
        }
        Ok(scores.into_iter().map(|score| score >= Some(self.min)).collect())
    }
}
