//! Finds the two sentences in each row.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, bail, ensure};

use super::rows::{Row, rows};

/// Column names that need no `--columns`.
const KNOWN_NAMES: [[&str; 2]; 7] = [
    ["source", "target"],
    ["src", "tgt"],
    ["src", "trg"],
    ["source", "paraphrase"],
    ["text", "paraphrase"],
    ["sentence1", "sentence2"],
    ["question1", "question2"],
];
/// Rows that may stand above the header, such as a title.
const PREAMBLE_ROWS: usize = 10;
const FAULTS_SHOWN: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    pub source: String,
    pub target: String,
}

/// Which two columns hold the pair.
#[derive(Clone, Debug, Default)]
pub enum Columns {
    #[default]
    Known,
    Named([String; 2]),
    /// From 0, in a file without a header.
    Numbered([usize; 2]),
}

impl FromStr for Columns {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, second) =
            text.split_once(',').ok_or("expected two names or numbers, such as source,target or 1,2")?;
        match (first.trim().parse::<usize>(), second.trim().parse::<usize>()) {
            (Ok(0), _) | (_, Ok(0)) => Err("columns are numbered from 1"),
            (Ok(first), Ok(second)) => Ok(Self::Numbered([first - 1, second - 1])),
            _ => Ok(Self::Named([first.trim().into(), second.trim().into()])),
        }
    }
}

impl Columns {
    /// The places of the pair's columns among `names`.
    fn find(&self, names: &[impl AsRef<str>]) -> Option<[usize; 2]> {
        let place = |wanted: &str| names.iter().position(|name| name.as_ref().trim().eq_ignore_ascii_case(wanted));
        match self {
            Self::Known => KNOWN_NAMES.iter().find_map(|[source, target]| Some([place(source)?, place(target)?])),
            Self::Named([source, target]) => Some([place(source)?, place(target)?]),
            Self::Numbered(_) => None,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Named([source, target]) => format!("{source} and {target}"),
            _ => "source and target".into(),
        }
    }
}

/// Files of pairs. They are streamed, never held in memory.
pub struct Corpus {
    pub files: Vec<PathBuf>,
    pub columns: Columns,
    pub skip_bad_rows: bool,
}

impl Corpus {
    /// Reads every row, so that faults show before any long work. Returns the number of pairs.
    pub fn check(&self) -> Result<u64> {
        let (mut pairs, mut faults, mut shown) = (0, 0, Vec::new());
        for path in &self.files {
            self.read_file(path, &mut |line, row| {
                match row {
                    Ok(_) => pairs += 1,
                    Err(fault) => {
                        faults += 1;
                        shown.extend(
                            (faults <= FAULTS_SHOWN).then(|| format!("{} line {line}: {fault}", path.display())),
                        );
                    }
                }
                Ok(())
            })?;
        }
        if faults > 0 {
            let list = shown.join("\n  ") + if faults > FAULTS_SHOWN { "\n  …" } else { "" };
            ensure!(self.skip_bad_rows, "found {faults} bad row(s); fix them, or pass --skip-bad-rows:\n  {list}");
            tracing::warn!("skipping {faults} bad row(s):\n  {list}");
        }
        ensure!(
            pairs > 0,
            "there are no pairs in {}",
            self.files.iter().map(|f| f.display().to_string()).collect::<Vec<_>>().join(", ")
        );
        Ok(pairs)
    }

    /// Visits each good pair. [`Self::check`] is what reports the others.
    pub fn for_each(&self, mut visit: impl FnMut(Pair) -> Result<()>) -> Result<()> {
        self.files.iter().try_for_each(|path| self.read_file(path, &mut |_, row| row.map_or(Ok(()), &mut visit)))
    }

    fn read_file(&self, path: &Path, visit: &mut dyn FnMut(u64, Result<Pair, String>) -> Result<()>) -> Result<()> {
        let mut places = if let Columns::Numbered(places) = self.columns { Some(places) } else { None };
        let (mut width, mut preamble) = (None, 0);
        for row in rows(path)? {
            let (line, row) = row.with_context(|| format!("cannot read {}", path.display()))?;
            match (row, places) {
                (Err(fault), _) => visit(line, Err(fault))?,
                (Ok(Row::Object(object)), _) => visit(line, self.pair_in_object(&object))?,
                (Ok(Row::Cells(cells)), Some(places)) => {
                    visit(line, pair_in_cells(&cells, places, *width.get_or_insert(cells.len())))?
                }
                (Ok(Row::Cells(_)), None) if preamble > PREAMBLE_ROWS => break,
                (Ok(Row::Cells(cells)), None) => {
                    places = self.columns.find(&cells);
                    width = Some(cells.len());
                    preamble += 1;
                }
            }
        }
        if places.is_none() && preamble > 0 {
            bail!(
                "{} has no header with the columns {}, between the separators that its name implies; name yours with --columns A,B, or pass --columns 1,2 if it has no header",
                path.display(),
                self.columns.describe()
            );
        }
        Ok(())
    }

    fn pair_in_object(&self, object: &serde_json::Map<String, serde_json::Value>) -> Result<Pair, String> {
        let keys: Vec<&String> = object.keys().collect();
        let places =
            self.columns.find(&keys).ok_or_else(|| format!("it lacks the keys {}", self.columns.describe()))?;
        let [source, target] =
            places.map(|at| object[keys[at]].as_str().ok_or_else(|| format!("{} is not a string", keys[at])));
        pair(source?, target?)
    }
}

fn pair_in_cells(cells: &[String], [source, target]: [usize; 2], width: usize) -> Result<Pair, String> {
    // Extra cells mean a stray delimiter, which may have cut a sentence in two.
    let overflows = cells.iter().skip(width).any(|cell| !cell.trim().is_empty());
    match (cells.get(source), cells.get(target)) {
        (Some(source), Some(target)) if !overflows => pair(source, target),
        _ => Err(format!("it has {} column(s) where {} were expected", cells.len(), width.max(source.max(target) + 1))),
    }
}

fn pair(source: &str, target: &str) -> Result<Pair, String> {
    match [source, target].map(crate::text::single_spaced) {
        [source, _] if source.is_empty() => Err("its source is blank".into()),
        [_, target] if target.is_empty() => Err("its target is blank".into()),
        [source, target] => Ok(Pair { source, target }),
    }
}
