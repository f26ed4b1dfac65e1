//! What the decoder remembers between steps.
//!
//! A *row* is one memory to attend to; a *beam* is one sequence being written for a row. Both sit
//! in slots of buffers that are allocated once, and only slots whose occupant changes are copied.

use tch::Tensor;

use crate::nn::packed::indices;

/// Slot `to` takes over the contents of slot `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: usize,
    pub to: usize,
}

pub struct Cache {
    /// For each layer, the beams' own keys and values: `[beam slots, positions, 2D]`.
    pub(super) own: Vec<Tensor>,
    /// For each layer, the memories' keys and values: `[rows, M, 2D]`.
    pub(super) cross: Vec<Tensor>,
    /// `[rows, 1, 1, M]`.
    pub(super) memory_bias: Tensor,
    /// `[rows, D]`.
    pub(super) steering: Option<Tensor>,
    /// Positions filled so far.
    pub(super) length: i64,
}

impl Cache {
    /// Applies the moves all at once, as if each read came before any write.
    pub fn move_beams(&mut self, moves: &[Move]) {
        apply(self.own.iter().map(|buffer| buffer.narrow(1, 0, self.length)), moves);
    }

    /// Applies the moves, then keeps the first `count` rows.
    pub fn move_rows(&mut self, moves: &[Move], count: usize) {
        apply(self.row_buffers().map(|buffer| buffer.shallow_clone()), moves);
        for buffer in self.row_buffers() {
            *buffer = buffer.narrow(0, 0, count as i64);
        }
    }

    fn row_buffers(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.cross.iter_mut().chain([&mut self.memory_bias]).chain(&mut self.steering)
    }
}

fn apply(buffers: impl Iterator<Item = Tensor>, moves: &[Move]) {
    let mut buffers = buffers.peekable();
    let Some(device) = buffers.peek().filter(|_| !moves.is_empty()).map(Tensor::device) else { return };
    let (from, to) = (indices(moves.iter().map(|m| m.from), device), indices(moves.iter().map(|m| m.to), device));
    for mut buffer in buffers {
        let moved = buffer.index_select(0, &from);
        let _ = buffer.index_copy_(0, &to, &moved);
    }
}
