//! The bulk job: reads a file's sentences, paraphrases them, and writes a copy with the paraphrases added.

mod annotations;
mod client;
mod journal;

use std::{
    collections::HashSet,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{BufRead, BufReader, BufWriter},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::client::Target;
use self::{annotations::Annotated, client::Client, journal::Journal};
use crate::{corpus::Examples, progress::Progress, text::distance::wording};

pub struct Job<'a> {
    pub examples: Examples<'a>,
    pub out: PathBuf,
    pub with_originals: bool,
    /// Texts in a request.
    pub batch_size: usize,
    /// Requests at once.
    pub concurrency: usize,
    pub route: &'static str,
    /// Every field of a request but `text`.
    pub settings: Value,
}

impl Job<'_> {
    /// `connect` is called once the file has passed its checks, since loading the models takes a while.
    pub fn run(&self, connect: impl FnOnce() -> Result<Target>) -> Result<()> {
        let (mut total, mut known) = (0, HashSet::new());
        self.examples.check(|text| {
            total += 1;
            known.insert(identity(text));
        })?;
        let (journal_path, fingerprint) = (self.out.with_added_extension("progress"), self.fingerprint()?);
        let mut journal = Journal::open(&journal_path, &fingerprint)?;
        if journal.done > 0 {
            tracing::info!("resuming after {} of {total} texts", journal.done);
        }
        if let Err(error) = connect().and_then(|target| self.paraphrase(target, &mut journal, total)) {
            if journal.done == 0 {
                let _ = fs::remove_file(&journal_path);
                return Err(error);
            }
            return Err(
                error.context(format!("stopped after {} of {total} texts; the same command goes on", journal.done))
            );
        }
        ensure!(self.fingerprint()? == fingerprint, "{} changed during the run", self.examples.source.path.display());
        self.write(&mut journal, known).with_context(|| format!("cannot write {}", self.out.display()))?;
        Ok(fs::remove_file(journal_path)?)
    }

    /// Of the file and of all that decides its paraphrases, but for the model.
    fn fingerprint(&self) -> Result<String> {
        let Examples { source, column } = &self.examples;
        let mut hasher = Sha256::new_with_prefix(format!(
            "{:?} {column:?} {} {}",
            (source.reading.format, source.reading.encoding),
            self.route,
            self.settings
        ));
        let mut file = BufReader::new(source.file()?);
        while let bytes @ [_, ..] = file.fill_buf()? {
            hasher.update(bytes);
            let count = bytes.len();
            file.consume(count);
        }
        Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Brings the journal up to the last text.
    fn paraphrase(&self, target: Target, journal: &mut Journal, total: u64) -> Result<()> {
        let client = Client { target, route: self.route, settings: self.settings.clone() };
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (done, mut seen, mut waiting) = (journal.done, 0, Vec::new());
        let mut progress = Progress::new("paraphrasing", total - done);
        self.examples.for_each(|line, text| {
            seen += 1;
            waiting.extend((seen > done).then(|| (line, Annotated::parse(text))));
            if waiting.len() == self.batch_size * self.concurrency || seen == total {
                journal.append(&executor.block_on(self.ask(&client, &waiting))?)?;
                progress.advance(std::mem::take(&mut waiting).len());
            }
            Ok(())
        })
    }

    /// Each text's paraphrases, with its annotations.
    async fn ask(&self, client: &Client, texts: &[(u64, Annotated)]) -> Result<Vec<Vec<String>>> {
        let items: Vec<Value> =
            texts.iter().map(|(_, text)| json!({"text": text.plain, "keywords": text.keywords()})).collect();
        let found = try_join_all(items.chunks(self.batch_size).map(|items| client.paraphrase(items))).await?;
        let annotated = |((line, text), found): (&(u64, Annotated), client::Found)| {
            let found = found.inspect_err(|cause| tracing::warn!("line {line} is left as it is: {cause}"));
            found.unwrap_or_default().iter().filter_map(|paraphrase| text.restore(paraphrase)).collect()
        };
        Ok(texts.iter().zip(found.into_iter().flatten()).map(annotated).collect())
    }

    /// Leaves out a paraphrase that the file already has, where it may stand under another label.
    fn write(&self, journal: &mut Journal, mut known: HashSet<u64>) -> Result<()> {
        let (mut texts, mut added, mut bare, mut repeats) = (0, 0, 0, 0);
        let mut entries = journal.read()?;
        replace_file(&self.out, |out| {
            self.examples.write(out, self.with_originals, || {
                let mut found = entries.next().context("the progress file is short of a line")??;
                let count = found.len();
                found.retain(|text| known.insert(identity(text)));
                (texts, added, repeats) = (texts + 1, added + found.len(), repeats + count - found.len());
                bare += usize::from(found.is_empty());
                Ok(found)
            })
        })?;
        tracing::info!(
            "wrote {} with {added} paraphrases of {texts} texts; {bare} got none, and {repeats} that the file already had were left out",
            self.out.display()
        );
        Ok(())
    }
}

/// Equal for texts that differ only in annotations, case, spaces and punctuation.
fn identity(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    wording(&Annotated::parse(text).plain).hash(&mut hasher);
    hasher.finish()
}

/// The file appears whole or not at all.
fn replace_file(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let partial = path.with_added_extension("partial");
    let mut out = BufWriter::new(File::create(&partial)?);
    write(&mut out)?;
    out.into_inner()?.sync_all()?;
    Ok(fs::rename(partial, path)?)
}
