//! Users' files: pairs for `train` and `eval`, and sentences that `augment` reads and writes back with their paraphrases.

mod columns;
mod examples;
mod faults;
mod pairs;
mod rasa;
mod rows;
mod source;
#[cfg(test)]
mod tests;

pub use self::{
    columns::Columns,
    examples::Examples,
    pairs::{Corpus, Pair},
    source::{Format, Reading, Source},
};
