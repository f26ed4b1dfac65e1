//! A file's format and encoding, and its lines as text.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A sentence a line; where columns are wanted, the same as tsv
    Text,
    Csv,
    Tsv,
    Jsonl,
    /// Rasa's NLU training data in YAML
    Rasa,
}

/// How to read files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// Without it, a file's name decides.
    pub format: Option<Format>,
    /// Without it, UTF-8, or UTF-16 by a byte-order mark.
    pub encoding: Option<&'static Encoding>,
    pub skip_bad_rows: bool,
}

/// A line's number, and what stands there or what is wrong with it.
pub(super) type Numbered<T> = (u64, Result<T, String>);

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub reading: Reading,
}

impl Source<'_> {
    pub(super) fn format(self) -> Result<Format> {
        let extension = self.path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        Ok(match (self.reading.format, extension.as_deref()) {
            (Some(format), _) => format,
            (_, Some("txt")) => Format::Text,
            (_, Some("csv")) => Format::Csv,
            (_, Some("tsv" | "tab")) => Format::Tsv,
            (_, Some("jsonl" | "ndjson")) => Format::Jsonl,
            (_, Some("yml" | "yaml")) => Format::Rasa,
            _ => bail!(
                "cannot tell the format of {}; save it as .csv, .tsv or .jsonl, or name its format with --format",
                self.path.display()
            ),
        })
    }

    pub fn file(self) -> Result<File> {
        let context = || format!("cannot open {}", self.path.display());
        let is_file = self.path.metadata().with_context(context)?.is_file();
        ensure!(is_file, "{} is not a plain file; it is read more than once", self.path.display());
        File::open(self.path).with_context(context)
    }

    /// As UTF-8. Where that is the file's own encoding its bytes pass through, for [`text`] to check row by row.
    pub(super) fn open(self) -> Result<impl BufRead + use<>> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let encoding = self.reading.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
        decoder.encoding(encoding).bom_override(true).utf8_passthru(encoding.is_none()).strip_bom(true);
        Ok(BufReader::new(decoder.build(self.file()?)))
    }

    /// The start of the file, from which its dialect is told.
    pub(super) fn head(self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.open()?.take(1 << 16).read_to_end(&mut head).with_context(|| self.unreadable())?;
        ensure!(
            !head.contains(&0),
            "{} is not text, or is UTF-16 without a byte-order mark; save it as UTF-8, or pass --encoding utf-16le",
            self.path.display()
        );
        Ok(head)
    }

    pub(super) fn unreadable(self) -> String {
        format!("cannot read {}", self.path.display())
    }

    /// Whether a spreadsheet needs a byte-order mark to read a UTF-8 copy as it reads this file.
    pub(super) fn needs_mark(self) -> Result<bool> {
        let mut start = Vec::new();
        self.file()?.take(3).read_to_end(&mut start)?;
        Ok(Encoding::for_bom(&start).is_some()
            || self.reading.encoding.is_some_and(|encoding| encoding != encoding_rs::UTF_8))
    }

    pub(super) fn lines(self) -> Result<impl Iterator<Item = Result<Numbered<String>>> + use<>> {
        let head = self.head()?;
        let line_end = if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
        let line = |bytes: Vec<u8>| text(bytes).map(|line| line.trim_end_matches('\r').into());
        Ok((1..).zip(self.open()?.split(line_end)).map(move |(number, bytes)| Ok((number, line(bytes?)))))
    }

    /// Every line, blank ones included.
    pub fn read_lines(self) -> Result<Vec<String>> {
        let checked = |(number, line): Numbered<String>| line.map_err(|fault| anyhow!(self.at(number, &fault)));
        self.lines()?.map(|line| checked(line?)).collect()
    }

    pub(super) fn at(self, line: u64, fault: &str) -> String {
        format!("{} line {line}: {fault}", self.path.display())
    }
}

pub(super) fn text(bytes: Vec<u8>) -> Result<String, String> {
    let advice = "it is not valid UTF-8; save the file as UTF-8, or name its encoding, as in --encoding windows-1252";
    String::from_utf8(bytes).map_err(|_| advice.into())
}
