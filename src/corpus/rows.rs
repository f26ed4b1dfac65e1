//! A file as a stream of numbered rows, whatever its format and line endings.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Map, Value};

const NOT_UTF8: &str = "it is not valid UTF-8; save the file as UTF-8";

pub(super) enum Row {
    Cells(Vec<String>),
    Object(Map<String, Value>),
}

/// A line number, and the row there or what is wrong with it.
pub(super) type Numbered = (u64, Result<Row, String>);

/// A byte-order mark selects UTF-16. Other bytes pass through, and are checked row by row.
fn open(path: &Path) -> Result<impl BufRead + use<>> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)))
}

/// The start of the file, from which its dialect is told.
fn head(path: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    open(path)?.take(1 << 16).read_to_end(&mut head).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(head)
}

/// Each line's number and text.
fn lines(path: &Path) -> Result<impl Iterator<Item = Result<(u64, Result<String, String>)>> + use<>> {
    let text =
        |bytes| String::from_utf8(bytes).map(|line| line.trim_end_matches('\r').into()).map_err(|_| NOT_UTF8.into());
    let head = head(path)?;
    let line_end = if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
    Ok((1..).zip(open(path)?.split(line_end)).map(move |(number, bytes)| Ok((number, text(bytes?)))))
}

/// Every line of a text file, blank ones included.
pub fn read_lines(path: &Path) -> Result<Vec<String>> {
    let checked = |line: Result<(u64, Result<String, String>)>| match line? {
        (_, Ok(text)) => Ok(text),
        (number, Err(fault)) => bail!("{} line {number}: {fault}", path.display()),
    };
    lines(path)?.map(checked).collect()
}

/// The rows that are not blank.
pub(super) fn rows(path: &Path) -> Result<impl Iterator<Item = Result<Numbered>> + use<>> {
    let by_line = |parse: fn(String) -> Result<Row, String>| -> Result<Box<dyn Iterator<Item = Result<Numbered>>>> {
        Ok(Box::new(lines(path)?.map(move |line| line.map(|(number, text)| (number, text.and_then(parse))))))
    };
    let rows = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("tsv" | "tab" | "txt") if starts_with_quoted_names(&head(path)?) => Box::new(csv_rows(path)?),
        Some("tsv" | "tab" | "txt") => by_line(|line| Ok(Row::Cells(line.split('\t').map(unquote).collect())))?,
        Some("jsonl" | "ndjson") => by_line(json_row)?,
        Some("csv") => Box::new(csv_rows(path)?),
        _ => bail!("cannot tell the format of {}; its name must end in .csv, .tsv or .jsonl", path.display()),
    };
    let is_blank = |cells: &[String]| cells.iter().all(|cell| cell.trim().is_empty());
    Ok(rows.filter(move |row| !matches!(row, Ok((_, Ok(Row::Cells(cells)))) if is_blank(cells))))
}

/// A header such as `"source"⇥"target"` shows that its writer quoted every cell.
fn starts_with_quoted_names(head: &[u8]) -> bool {
    let is_quoted_name =
        |cell: &str| cell.len() > 2 && cell.starts_with('"') && cell.ends_with('"') && !cell.contains(' ');
    String::from_utf8_lossy(head).split(['\r', '\n']).next().is_some_and(|line| line.split('\t').all(is_quoted_name))
}

/// TSV has no quoting, and corpora hold bare quotes. Only a spreadsheet's unmistakable `"a ""b"""` is undone.
fn unquote(cell: &str) -> String {
    match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains("\"\"") && !inner.replace("\"\"", "").contains('"') => {
            inner.replace("\"\"", "\"")
        }
        _ => cell.into(),
    }
}

fn json_row(line: String) -> Result<Row, String> {
    if line.trim().is_empty() {
        return Ok(Row::Cells(Vec::new()));
    }
    serde_json::from_str(&line)
        .map(Row::Object)
        .map_err(|error| format!("it is not a JSON object (column {})", error.column()))
}

fn csv_rows(path: &Path) -> Result<impl Iterator<Item = Result<Numbered>> + use<>> {
    let head = head(path)?;
    let reader = |delimiter| {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter);
        builder
    };
    // The delimiter is the one that cuts the most of the first rows into the same number of cells.
    let regular_rows = |&delimiter: &u8| {
        let records = reader(delimiter).from_reader(head.as_slice()).into_byte_records();
        let widths: Vec<usize> =
            records.take(50).flatten().map(|record| record.len()).filter(|&width| width > 1).collect();
        widths.iter().map(|width| widths.iter().filter(|other| *other == width).count()).max()
    };
    let delimiter = [b'\t', b';', b','].into_iter().max_by_key(regular_rows).unwrap_or(b',');

    let mut reader = reader(delimiter).from_reader(LineCounter { inner: open(path)?, lines: 0, line_is_open: false });
    Ok(std::iter::from_fn(move || {
        let mut record = csv::ByteRecord::new();
        match reader.read_byte_record(&mut record) {
            Err(error) => Some(Err(error.into())),
            Ok(false) => None,
            Ok(true) => {
                let inner_breaks = record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
                let cells = record.iter().map(|cell| String::from_utf8(cell.to_vec())).collect::<Result<_, _>>();
                let line = reader.get_ref().lines.saturating_sub(inner_breaks).max(1);
                Some(Ok((line, cells.map(Row::Cells).map_err(|_| NOT_UTF8.into()))))
            }
        }
    }))
}

/// Hands out at most one line a read and counts them. The csv crate's own count lags on CRLF and blank lines.
struct LineCounter<R> {
    inner: R,
    lines: u64,
    line_is_open: bool,
}

impl<R: BufRead> Read for LineCounter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let available = self.inner.fill_buf()?;
        let line_length = available.iter().position(|&byte| byte == b'\n').map_or(available.len(), |at| at + 1);
        let count = line_length.min(buffer.len());
        if count > 0 {
            buffer[..count].copy_from_slice(&available[..count]);
            self.lines += u64::from(!self.line_is_open);
            self.line_is_open = buffer[count - 1] != b'\n';
            self.inner.consume(count);
        }
        Ok(count)
    }
}
