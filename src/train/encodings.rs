//! The disk cache of BART's states: an append-only file with one record for each distinct sentence.
//!
//! A record is the sentence's key, its length `L` (u32), `L` token ids (u32), and `[L, D]` half floats.

use std::{collections::HashMap, fs::File, io::Write, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result};
use tch::{Device, Kind, Tensor};

use super::{Key, MAX_INDEXED};
use crate::nn::{
    bart::Encoder,
    packed::{Layout, Packed},
    tensor_file::raw_bytes,
};

const HEADER: u64 = 20;

/// Where a sentence's record is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub offset: u64,
    pub length: u32,
}

pub struct Encodings {
    file: File,
    width: usize,
}

impl Encodings {
    pub fn open(path: &Path, width: i64) -> Result<Self> {
        let file = File::options().create(true).read(true).append(true).open(path);
        Ok(Self { file: file.with_context(|| format!("cannot open {}", path.display()))?, width: width as usize })
    }

    /// Takes the file for writing, and cuts off a record that a killed run left half written.
    pub fn writer(&self) -> Result<Writer<'_>> {
        self.file.lock()?;
        let (size, mut writer) = (self.file.metadata()?.len(), Writer { cache: self, index: HashMap::new(), end: 0 });
        while writer.end + HEADER <= size {
            let (mut key, mut length) = ([0; 16], [0; 4]);
            self.file.read_exact_at(&mut key, writer.end)?;
            self.file.read_exact_at(&mut length, writer.end + 16)?;
            let length = u32::from_le_bytes(length);
            if length == 0 || writer.end + self.record_size(length) > size {
                break;
            }
            writer.register(key, length);
        }
        self.file.set_len(writer.end)?;
        Ok(writer)
    }

    fn record_size(&self, length: u32) -> u64 {
        HEADER + u64::from(length) * (4 + 2 * self.width as u64)
    }

    pub fn tokens(&self, entry: Entry) -> Result<Vec<u32>> {
        let mut bytes = vec![0; 4 * entry.length as usize];
        self.file.read_exact_at(&mut bytes, entry.offset + HEADER)?;
        Ok(bytes.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id)).collect())
    }

    /// The sentences' states, `[T, D]`.
    pub fn states(&self, entries: &[Entry], device: Device) -> Result<Packed> {
        let mut bytes = Vec::new();
        for entry in entries {
            let start = bytes.len();
            bytes.resize(start + 2 * self.width * entry.length as usize, 0);
            self.file.read_exact_at(&mut bytes[start..], entry.offset + HEADER + 4 * u64::from(entry.length))?;
        }
        let shape = [(bytes.len() / 2 / self.width) as i64, self.width as i64];
        Ok(Packed {
            values: Tensor::f_from_data_size(&bytes, &shape, Kind::Half)?.to_device(device).to_kind(Kind::Float),
            layout: Layout::new(entries.iter().map(|entry| entry.length as usize).collect(), device),
        })
    }
}

pub struct Writer<'a> {
    cache: &'a Encodings,
    index: HashMap<Key, Entry>,
    end: u64,
}

impl Writer<'_> {
    /// Each sentence's entry, encoding those that the cache lacks in batches of about `batch_tokens`.
    pub fn ensure(
        &mut self,
        sentences: &[(Key, &[u32])],
        encoder: &Encoder,
        batch_tokens: usize,
    ) -> Result<Vec<Entry>> {
        let mut missing: Vec<&(Key, &[u32])> =
            sentences.iter().filter(|(key, _)| !self.index.contains_key(key)).collect();
        missing.sort_by_key(|(key, tokens)| (tokens.len(), *key));
        missing.dedup_by_key(|(key, _)| *key);
        let mut fresh = HashMap::new();
        for batch in crate::nn::packed::cut_batches(missing, batch_tokens, |(_, tokens)| tokens.len()) {
            let states = encoder.forward(&batch.iter().map(|(_, tokens)| tokens).collect::<Vec<_>>());
            let (halves, row_bytes) = (raw_bytes(&states.values.to_kind(Kind::Half)), 2 * self.cache.width);
            let mut records = Vec::new();
            for (row, &(key, tokens)) in batch.into_iter().enumerate() {
                let span = states.layout.span(row);
                records.extend(key);
                records.extend([tokens.len() as u32].iter().chain(tokens).flat_map(|number| number.to_le_bytes()));
                records.extend(&halves[span.start * row_bytes..span.end * row_bytes]);
                fresh.insert(key, self.register(key, tokens.len() as u32));
            }
            (&self.cache.file).write_all(&records).context("cannot write to the encoding cache")?;
        }
        Ok(sentences.iter().map(|(key, _)| self.index.get(key).copied().unwrap_or_else(|| fresh[key])).collect())
    }

    fn register(&mut self, key: Key, length: u32) -> Entry {
        let entry = Entry { offset: self.end, length };
        self.end += self.cache.record_size(length);
        if self.index.len() < MAX_INDEXED {
            self.index.insert(key, entry);
        }
        entry
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        let _ = self.cache.file.unlock();
    }
}
