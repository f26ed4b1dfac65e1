//! Files of pairs of sentences.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Columns, Reading, Source, faults::Faults};

#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    pub source: String,
    pub target: String,
}

/// They are streamed, never held in memory.
pub struct Corpus {
    pub files: Vec<PathBuf>,
    pub columns: Columns<2>,
    pub reading: Reading,
}

impl Corpus {
    /// Reads every row, so that faults show before any long work. Returns the number of pairs.
    pub fn check(&self) -> Result<u64> {
        let (mut pairs, mut faults) = (0, Faults::default());
        self.read(&mut |source, line, row| {
            match row {
                Ok(_) => pairs += 1,
                Err(fault) => faults.add(source, line, &fault),
            }
            Ok(())
        })?;
        faults.report(self.reading.skip_bad_rows)?;
        ensure!(
            pairs > 0,
            "there are no pairs in {}",
            self.files.iter().map(|f| f.display().to_string()).collect::<Vec<_>>().join(", ")
        );
        Ok(pairs)
    }

    /// Visits each good pair. [`Self::check`] is what reports the others.
    pub fn for_each(&self, mut visit: impl FnMut(Pair) -> Result<()>) -> Result<()> {
        self.read(&mut |_, _, row| row.map_or(Ok(()), &mut visit))
    }

    fn read(&self, visit: &mut impl FnMut(Source, u64, Result<Pair, String>) -> Result<()>) -> Result<()> {
        for source in self.files.iter().map(|path| Source { path, reading: self.reading }) {
            self.columns.read(source, &mut |line, record| match record.map(|record| record.wanted).transpose() {
                Some(wanted) => visit(source, line, wanted.and_then(pair)),
                None => Ok(()),
            })?;
        }
        Ok(())
    }
}

fn pair(wanted: [(usize, String); 2]) -> Result<Pair, String> {
    match wanted.map(|(_, text)| crate::text::single_spaced(&text)) {
        [source, _] if source.is_empty() => Err("its source is blank".into()),
        [_, target] if target.is_empty() => Err("its target is blank".into()),
        [source, target] => Ok(Pair { source, target }),
    }
}
