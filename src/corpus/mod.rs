//! Reads users' files of sentence pairs: CSV, TSV and JSONL.

mod pairs;
mod rows;
#[cfg(test)]
mod tests;

pub use self::{
    pairs::{Columns, Corpus, Pair},
    rows::read_lines,
};
