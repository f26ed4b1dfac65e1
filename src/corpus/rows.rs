//! A table as a stream of numbered rows, which can be written back with one field changed.

use std::{
    collections::BTreeMap,
    io::{BufRead, Read},
};

use anyhow::{Result, bail};
use serde_json::value::RawValue;

use super::source::{self, Format, Numbered, Source};

pub(super) enum Row {
    /// Cells with CSV's quoting, and their delimiter.
    Quoted(Vec<String>, u8),
    /// A line of cells between tabs.
    Tabbed(String),
    /// A line of JSON.
    Object(String),
}

impl Row {
    /// `None` for JSON.
    pub fn cells(&self) -> Option<Vec<String>> {
        match self {
            Self::Quoted(cells, _) => Some(cells.clone()),
            Self::Tabbed(line) => Some(line.split('\t').map(unquote).collect()),
            Self::Object(_) => None,
        }
    }

    /// The row as a line. A `change` is a cell's place, or a field's among [`fields`], and its new text.
    pub fn written(&self, change: Option<(usize, &str)>) -> Result<String> {
        Ok(match (self, change) {
            (Self::Tabbed(line) | Self::Object(line), None) => line.clone(),
            (Self::Tabbed(line), Some((place, text))) => {
                let (mut cells, text): (Vec<&str>, _) = (line.split('\t').collect(), inert(text));
                let was_quoted = unquote(cells[place]) != cells[place];
                let text =
                    if was_quoted && text.contains('"') { format!("\"{}\"", text.replace('"', "\"\"")) } else { text };
                cells[place] = &text;
                cells.join("\t")
            }
            // Spliced, so that the order of the keys and the spelling of numbers stay.
            (Self::Object(line), Some((place, text))) => {
                let old = fields(line).map_err(anyhow::Error::msg)?[place].1;
                let start = old.as_ptr().addr() - line.as_ptr().addr();
                format!("{}{}{}", &line[..start], serde_json::to_string(text)?, &line[start + old.len()..])
            }
            (Self::Quoted(cells, delimiter), _) => {
                let mut cells = cells.clone();
                change.into_iter().for_each(|(place, text)| cells[place] = inert(text));
                // Between tabs, only a header in quotes tells a reader that quotes are not text.
                let style = if *delimiter == b'\t' { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
                let mut writer =
                    csv::WriterBuilder::new().delimiter(*delimiter).quote_style(style).from_writer(Vec::new());
                writer.write_record(cells)?;
                String::from_utf8(writer.into_inner()?)?.trim_end_matches('\n').into()
            }
        })
    }
}

/// The text, behind an apostrophe if a spreadsheet could take it for a formula.
fn inert(text: &str) -> String {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
    if start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { format!("'{text}") } else { text.into() }
}

/// Each key of a JSON object, and the part of the line that is its value.
pub(super) fn fields(line: &str) -> Result<Vec<(String, &str)>, String> {
    let fields: BTreeMap<String, &RawValue> =
        serde_json::from_str(line).map_err(|error| format!("it is not a JSON object (column {})", error.column()))?;
    Ok(fields.into_iter().map(|(key, value)| (key, value.get())).collect())
}

/// The rows that are not blank.
pub(super) fn rows(source: Source) -> Result<impl Iterator<Item = Result<Numbered<Row>>> + use<>> {
    let by_line = |row: fn(String) -> Row| -> Result<Box<dyn Iterator<Item = Result<Numbered<Row>>>>> {
        Ok(Box::new(source.lines()?.map(move |line| line.map(|(number, text)| (number, text.map(row))))))
    };
    let head = source.head()?;
    let rows = match source.format()? {
        Format::Text | Format::Tsv if starts_with_quoted_names(&head) => Box::new(csv_rows(source, b'\t')?),
        Format::Text | Format::Tsv => by_line(Row::Tabbed)?,
        Format::Jsonl => by_line(Row::Object)?,
        Format::Csv => Box::new(csv_rows(source, delimiter(&head))?),
        Format::Rasa => bail!("{} has no columns; use .csv, .tsv or .jsonl", source.path.display()),
    };
    let is_blank = |row: &Row| match row {
        Row::Quoted(cells, _) => cells.iter().all(|cell| cell.trim().is_empty()),
        Row::Tabbed(line) | Row::Object(line) => line.trim().is_empty(),
    };
    Ok(rows.filter(move |row| !matches!(row, Ok((_, Ok(row))) if is_blank(row))))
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

fn csv_reader<R: Read>(delimiter: u8, bytes: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(bytes)
}

/// The one that cuts the most of the first rows into the same number of cells.
fn delimiter(head: &[u8]) -> u8 {
    let regular_rows = |&delimiter: &u8| {
        let all: Vec<usize> =
            csv_reader(delimiter, head).into_byte_records().take(50).flatten().map(|record| record.len()).collect();
        let widths: Vec<usize> = all.iter().copied().skip_while(|&width| width == 1).collect();
        let alike = |width: &usize| widths.iter().filter(|other| *other == width).count();
        // Fewer than that, and it only stands in some sentences of a lone column.
        let is_enough = |&count: &usize| count >= all.len().min(2) && 2 * count > widths.len();
        widths.iter().filter(|&&width| width > 1).map(alike).max().filter(is_enough)
    };
    [b'\t', b';', b','].into_iter().max_by_key(regular_rows).unwrap_or(b',')
}

fn csv_rows(source: Source, delimiter: u8) -> Result<impl Iterator<Item = Result<Numbered<Row>>> + use<>> {
    let mut reader = csv_reader(delimiter, LineCounter { inner: source.open()?, lines: 0, line_is_open: false });
    Ok(std::iter::from_fn(move || {
        let mut record = csv::ByteRecord::new();
        match reader.read_byte_record(&mut record) {
            Err(error) => Some(Err(error.into())),
            Ok(false) => None,
            Ok(true) => {
                let inner_breaks = record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
                let cells = record.iter().map(|cell| source::text(cell.to_vec())).collect::<Result<_, _>>();
                let line = reader.get_ref().lines.saturating_sub(inner_breaks).max(1);
                Some(Ok((line, cells.map(|cells| Row::Quoted(cells, delimiter)))))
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
