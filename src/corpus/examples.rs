//! A file of sentences, and a copy of it with their paraphrases.

use std::io::Write;

use anyhow::{Context, Result, ensure};

use super::{Columns, Format, Source, columns::Record, faults::Faults, rasa};

/// Writes out the example's lines with another text in its place.
type Variant<'a> = &'a dyn Fn(&str) -> Result<String>;

/// One or more lines of the file, without the last line break.
pub(super) struct Part<'a> {
    pub lines: String,
    /// The text to paraphrase, if there is one.
    pub example: Option<(&'a str, Variant<'a>)>,
}

impl<'a> Part<'a> {
    /// A blank `text` makes no example.
    pub fn new(lines: String, text: &'a str, variant: Variant<'a>) -> Self {
        Self { lines, example: (!text.trim().is_empty()).then_some((text, variant)) }
    }
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(u64, Result<Part, String>) -> Result<()>;

pub struct Examples<'a> {
    pub source: Source<'a>,
    pub column: Columns<1>,
}

impl Examples<'_> {
    /// As [`Self::for_each`], and then reports the bad rows.
    pub fn check(&self, mut visit: impl FnMut(&str)) -> Result<()> {
        let (mut faults, mut is_empty) = (Faults::default(), true);
        self.read(&mut |line, part| {
            match part {
                Ok(Part { example: Some((text, _)), .. }) => {
                    is_empty = false;
                    visit(text);
                }
                Ok(_) => {}
                Err(fault) => faults.add(self.source, line, &fault),
            }
            Ok(())
        })?;
        faults.report(self.source.reading.skip_bad_rows)?;
        ensure!(!is_empty, "there are no sentences in {}", self.source.path.display());
        Ok(())
    }

    /// Visits each text that is not blank, with its line.
    pub fn for_each(&self, mut visit: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
        self.read(&mut |line, part| {
            part.ok().and_then(|part| part.example).map_or(Ok(()), |(text, _)| visit(line, text))
        })
    }

    /// Writes the file in UTF-8, with a copy of each example for each of its `paraphrases`.
    pub fn write(
        &self,
        out: &mut impl Write,
        with_originals: bool,
        mut paraphrases: impl FnMut() -> Result<Vec<String>>,
    ) -> Result<()> {
        let line_end = if self.source.head()?.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
        let format = self.source.format()?;
        if matches!(format, Format::Csv | Format::Tsv) && self.source.needs_mark()? {
            write!(out, "\u{feff}")?;
        }
        // A line break inside a CSV cell is the cell's own.
        let inner_end = if format == Format::Rasa { line_end } else { "\n" };
        let mut put = |lines: &str| write!(out, "{}{line_end}", lines.replace('\n', inner_end));
        self.read(&mut |_, part| {
            let Ok(Part { lines, example }) = part else { return Ok(()) };
            if with_originals || example.is_none() {
                put(&lines)?;
            }
            let Some((_, variant)) = example else { return Ok(()) };
            paraphrases()?.iter().try_for_each(|text| Ok(put(&variant(text)?)?))
        })
    }

    fn read(&self, visit: Visit) -> Result<()> {
        match (self.source.format()?, &self.column) {
            (Format::Text, Columns::Known) => self.read_lines(visit),
            (Format::Rasa, Columns::Known) => rasa::read(self.source, visit),
            _ => self.column.read(self.source, &mut |line, record| match record {
                Ok(Record { row, wanted }) => {
                    let (place, text) = wanted.map(|[wanted]| wanted).unwrap_or_default();
                    let variant = |text: &str| row.written(Some((place, text)));
                    visit(line, Ok(Part::new(row.written(None)?, &text, &variant)))
                }
                Err(fault) => visit(line, Err(fault)),
            }),
        }
    }

    fn read_lines(&self, visit: Visit) -> Result<()> {
        for line in self.source.lines()? {
            match line.with_context(|| self.source.unreadable())? {
                (number, Ok(text)) if text.trim().contains('\t') => {
                    visit(number, Err("it holds a tab; if the file is a table, name its --column".into()))?
                }
                (number, Ok(text)) => visit(number, Ok(Part::new(text.clone(), &text, &|text| Ok(text.into()))))?,
                (number, Err(fault)) => visit(number, Err(fault))?,
            }
        }
        Ok(())
    }
}
