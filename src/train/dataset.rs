//! The prepared pairs: a file of fixed-size records that point into the encoding cache.

use std::{fs::File, io::Write, os::unix::fs::FileExt, path::Path};

use anyhow::Result;

use super::encodings::Entry;

const RECORD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Example {
    pub source: Entry,
    pub target: Entry,
    /// The pair's edit distance.
    pub distance: f64,
}

pub struct Dataset {
    file: File,
    count: u64,
}

impl Dataset {
    /// An empty set, in a file under `folder` that goes when the process does.
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, count: 0 })
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, Example { source, target, distance }: Example) -> Result<()> {
        let lengths = u64::from(source.length) << 32 | u64::from(target.length);
        self.file.write_all(
            [source.offset, target.offset, lengths, distance.to_bits()].map(u64::to_le_bytes).as_flattened(),
        )?;
        self.count += 1;
        Ok(())
    }

    pub fn get(&self, index: u64) -> Result<Example> {
        let mut words = [[0; 8]; 4];
        self.file.read_exact_at(words.as_flattened_mut(), index * RECORD as u64)?;
        let [source, target, lengths, distance] = words.map(u64::from_le_bytes);
        Ok(Example {
            source: Entry { offset: source, length: (lengths >> 32) as u32 },
            target: Entry { offset: target, length: lengths as u32 },
            distance: f64::from_bits(distance),
        })
    }

    /// Up to `limit` examples, evenly spread over the set.
    pub fn spread(&self, limit: u64) -> Result<Vec<Example>> {
        let count = limit.min(self.count);
        (0..count).map(|at| self.get(at * self.count / count)).collect()
    }
}
