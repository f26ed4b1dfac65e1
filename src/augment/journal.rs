//! The paraphrases found so far, on disk: a line that names the job, then a line of JSON for each text.

use std::{
    fs::{File, TryLockError},
    io::{BufRead, BufReader, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

pub struct Journal {
    file: File,
    /// Texts that it holds.
    pub done: u64,
}

impl Journal {
    /// Starts one, or goes on with that of the same `job` from its last whole line.
    pub fn open(path: &Path, job: &str) -> Result<Self> {
        let (name, heading) = (path.display(), format!("paraphrased augment {job}\n"));
        let opened = File::options().read(true).append(true).create(true).open(path);
        let mut file = opened.with_context(|| format!("cannot write {name}"))?;
        // Some file systems have no locks, which is no reason to stop.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another run is writing {name}");
        }
        let (mut reader, mut line) = (BufReader::new(&file), Vec::new());
        reader.read_until(b'\n', &mut line)?;
        let (is_same_job, is_ours) =
            (line == heading.as_bytes(), line.is_empty() || line.starts_with(b"paraphrased augment "));
        let (mut length, mut done) = (line.len(), 0);
        loop {
            line.clear();
            reader.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") || serde_json::from_slice::<Vec<String>>(&line).is_err() {
                break;
            }
            (length, done) = (length + line.len(), done + 1);
        }
        ensure!(
            is_same_job || is_ours && done == 0,
            "{name} holds unfinished work on another input or with other settings; restore those, or delete it to start afresh"
        );
        file.set_len(if is_same_job { length as u64 } else { 0 })?;
        if !is_same_job {
            file.write_all(heading.as_bytes())?;
        }
        Ok(Self { file, done })
    }

    /// Each text's paraphrases.
    pub fn append(&mut self, found: &[Vec<String>]) -> Result<()> {
        let lines = found.iter().map(|texts| Ok(serde_json::to_string(texts)? + "\n")).collect::<Result<String>>()?;
        self.file
            .write_all(lines.as_bytes())
            .and_then(|()| self.file.sync_data())
            .context("cannot save the progress")?;
        self.done += found.len() as u64;
        Ok(())
    }

    pub fn read(&mut self) -> Result<impl Iterator<Item = Result<Vec<String>>>> {
        self.file.rewind()?;
        Ok(BufReader::new(&self.file).lines().skip(1).map(|line| Ok(serde_json::from_str(&line?)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_is_dropped_and_another_job_or_run_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        drop(Journal::open(&path, "one that found nothing").unwrap());
        let mut journal = Journal::open(&path, "a").unwrap();
        journal.append(&[vec!["x\ny".into()], vec![]]).unwrap();
        journal.file.write_all(b"[\"torn").unwrap();
        let refusal = |job| Journal::open(&path, job).err().unwrap().to_string();
        assert!(refusal("a").contains("another run"));
        journal.file.unlock().unwrap();
        assert!(refusal("b").contains("other settings"));

        let mut journal = Journal::open(&path, "a").unwrap();
        journal.append(&[vec!["z".into()]]).unwrap();
        assert_eq!(journal.done, 3);
        assert_eq!(journal.read().unwrap().map(Result::unwrap).collect::<Vec<_>>(), [vec!["x\ny"], vec![], vec!["z"]]);
    }
}
