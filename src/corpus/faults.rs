//! Collects the bad rows of a whole read, so that all show before any long work.

use anyhow::{Result, ensure};

use super::Source;

const SHOWN: usize = 10;

#[derive(Default)]
pub(super) struct Faults {
    count: usize,
    shown: Vec<String>,
}

impl Faults {
    pub fn add(&mut self, source: Source, line: u64, fault: &str) {
        self.count += 1;
        self.shown.extend((self.count <= SHOWN).then(|| source.at(line, fault)));
    }

    /// An error if there are any; or a warning, if they are to be skipped.
    pub fn report(self, skip: bool) -> Result<()> {
        let (count, list) = (self.count, self.shown.join("\n  ") + if self.count > SHOWN { "\n  …" } else { "" });
        if count > 0 {
            ensure!(skip, "found {count} bad row(s); fix them, or pass --skip-bad-rows:\n  {list}");
            tracing::warn!("skipping {count} bad row(s):\n  {list}");
        }
        Ok(())
    }
}
