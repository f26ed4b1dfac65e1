//! Finds the wanted columns of a table, and their text in each row.

use std::str::FromStr;

use anyhow::{Context, Result, bail};

use super::{
    Source,
    rows::{Row, fields, rows},
};

/// Column names that need no flag: one for sentences, two for pairs. Earlier ones win.
const KNOWN_NAMES: &[&[&str]] = &[
    &["text"],
    &["sentence"],
    &["utterance"],
    &["query"],
    &["question"],
    &["source", "target"],
    &["src", "tgt"],
    &["src", "trg"],
    &["source", "paraphrase"],
    &["text", "paraphrase"],
    &["sentence1", "sentence2"],
    &["question1", "question2"],
];
/// Rows that may stand above the header, such as a title.
const PREAMBLE_ROWS: usize = 10;

/// Which `N` columns are wanted.
#[derive(Clone, Debug, Default)]
pub enum Columns<const N: usize> {
    #[default]
    Known,
    Named([String; N]),
    /// From 0, in a file without a header.
    Numbered([usize; N]),
}

impl<const N: usize> FromStr for Columns<N> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<&str> = text.splitn(N, ',').map(str::trim).collect();
        let parts =
            <[&str; N]>::try_from(parts).map_err(|_| "expected two names or numbers, such as source,target or 1,2")?;
        match parts.map(|part| part.parse::<usize>().ok()) {
            numbers if numbers.contains(&Some(0)) => Err("columns are numbered from 1"),
            numbers if numbers.contains(&None) => Ok(Self::Named(parts.map(String::from))),
            numbers => Ok(Self::Numbered(numbers.map(|number| number.unwrap_or(1) - 1))),
        }
    }
}

/// A row, with the wanted columns' places and texts unless it is the header or stands above it.
pub(super) struct Record<const N: usize> {
    pub row: Row,
    pub wanted: Option<[(usize, String); N]>,
}

type Visit<'a, const N: usize> = &'a mut dyn FnMut(u64, Result<Record<N>, String>) -> Result<()>;

impl<const N: usize> Columns<N> {
    /// Visits each row that is not blank, with its line.
    pub(super) fn read(&self, source: Source, visit: Visit<N>) -> Result<()> {
        let mut places = if let Self::Numbered(places) = self { Some(*places) } else { None };
        let (mut width, mut preamble, mut fullest, mut bad_line) = (None, 0, 0, None);
        for row in rows(source)? {
            let (line, row) = row.with_context(|| source.unreadable())?;
            let wanted = match (&row, row.as_ref().ok().and_then(Row::cells), places) {
                (Err(fault), ..) => {
                    bad_line.get_or_insert_with(|| source.at(line, fault));
                    Ok(None)
                }
                (Ok(Row::Object(json)), ..) => self.in_object(json).map(Some),
                (_, Some(cells), Some(places)) => in_cells(&cells, places, *width.get_or_insert(cells.len())).map(Some),
                _ if preamble > PREAMBLE_ROWS => break,
                (_, cells, _) => {
                    let cells = cells.unwrap_or_default();
                    let filled = cells.iter().filter(|cell| !cell.trim().is_empty()).count();
                    // Below a row as full as this one, a lone word such as "question" may well be a label.
                    let is_doubtful = N == 1 && matches!(self, Self::Known) && fullest >= filled.max(2);
                    places = self.find(&cells).filter(|_| !is_doubtful);
                    (width, preamble, fullest) = (Some(cells.len()), preamble + 1, fullest.max(filled));
                    Ok(None)
                }
            };
            visit(line, row.and_then(|row| Ok(Record { row, wanted: wanted? })))?;
        }
        if places.is_none() && preamble > 0 {
            let advice = match N {
                1 => "name yours with --column NAME, or pass --column 1",
                _ => "name yours with --columns A,B, or pass --columns 1,2",
            };
            bail!(
                "{} has no header with the {}, between the separators that its name implies; {advice} if it has no header{}",
                source.path.display(),
                self.describe("column"),
                bad_line.map_or(String::new(), |fault| format!("\n  {fault}")),
            );
        }
        Ok(())
    }

    /// The places of the wanted columns among `names`.
    fn find(&self, names: &[impl AsRef<str>]) -> Option<[usize; N]> {
        let place = |wanted: &&str| names.iter().position(|name| name.as_ref().trim().eq_ignore_ascii_case(wanted));
        let places = |wanted: &[&str]| wanted.iter().map(place).collect::<Option<Vec<_>>>()?.try_into().ok();
        match self {
            Self::Known => KNOWN_NAMES.iter().copied().find_map(places),
            Self::Named(wanted) => places(&wanted.each_ref().map(String::as_str)),
            Self::Numbered(_) => None,
        }
    }

    /// Such as "columns source and target".
    fn describe(&self, noun: &str) -> String {
        let names = match self {
            Self::Named(names) => names.join(" and "),
            _ => if N == 1 { "text" } else { "source and target" }.into(),
        };
        format!("{noun}{} {names}", if N == 1 { "" } else { "s" })
    }

    fn in_object(&self, json: &str) -> Result<[(usize, String); N], String> {
        let (keys, values): (Vec<String>, Vec<&str>) = fields(json)?.into_iter().unzip();
        let places = self.find(&keys).ok_or_else(|| format!("it lacks the {}", self.describe("key")))?;
        let mut wanted = places.map(|place| (place, String::new()));
        for (place, text) in &mut wanted {
            *text = serde_json::from_str(values[*place]).map_err(|_| format!("{} is not a string", keys[*place]))?;
        }
        Ok(wanted)
    }
}

fn in_cells<const N: usize>(
    cells: &[String],
    places: [usize; N],
    width: usize,
) -> Result<[(usize, String); N], String> {
    let needed = places.iter().max().map_or(0, |last| last + 1);
    // Extra cells mean a stray delimiter, which may have cut a sentence in two.
    if cells.len() < needed || cells.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
        return Err(format!("it has {} column(s) where {} were expected", cells.len(), width.max(needed)));
    }
    Ok(places.map(|place| (place, cells[place].clone())))
}
