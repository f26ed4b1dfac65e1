//! What the decoder attends to, and what it remembers between steps.

use tch::Tensor;

use crate::nn::packed::Packed;

/// What each row attends to. Rows may share states, whose keys are then computed once.
pub struct Memory {
    /// `[N, D]`.
    pub states: Tensor,
    /// Each row's indices into `states`.
    pub rows: Vec<Vec<usize>>,
    /// `[rows, D]`, added to every input of a row.
    pub steering: Option<Tensor>,
}

impl From<Packed> for Memory {
    /// One row for each sequence.
    fn from(states: Packed) -> Self {
        let rows = (0..states.layout.lengths().len()).map(|row| states.layout.span(row).collect()).collect();
        Self { states: states.values, rows, steering: None }
    }
}

/// Keys and values, allocated once. A sequence is a list of slots, so a beam that forks or ends costs no copy.
pub struct Cache<'a> {
    pub(super) memory: &'a Memory,
    /// For each layer, those of the written tokens, `[slots, 2D]`, and those of the memory, `[N, 2D]`.
    pub(super) layers: Vec<[Tensor; 2]>,
}

/// One sequence's new tokens.
pub struct Feed {
    /// Of the memory.
    pub row: usize,
    pub tokens: Vec<u32>,
    /// Where each token of the whole sequence is kept. The new ones are last.
    pub slots: Vec<usize>,
}

impl Feed {
    /// The new tokens' places in the sequence.
    pub(super) fn positions(&self) -> std::ops::Range<usize> {
        self.slots.len() - self.tokens.len()..self.slots.len()
    }
}
