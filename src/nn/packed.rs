//! Sequences of mixed lengths stored end to end, so that linear layers never see padding.

use std::{collections::HashMap, hash::Hash};

use tch::{Device, Kind, Tensor};

/// Added to the attention score of a padding position.
pub const MASKED: f32 = -1e4;

/// Where each of `T` packed tokens stands in a padded batch of `B` sequences and `L` positions.
pub struct Layout {
    lengths: Vec<usize>,
    starts: Vec<usize>,
    /// `L`.
    pub longest: i64,
    /// `[T]`: each token's sequence.
    pub sequence: Tensor,
    /// `[T]`: each token's place in its sequence.
    pub position: Tensor,
    /// `[B, 1, 1, L]`: 0 on tokens, [`MASKED`] on padding.
    pub bias: Tensor,
    /// `[B * L]` and `[T]`: the indices that pad and unpad. `None` when all lengths are equal.
    moves: Option<(Tensor, Tensor)>,
}

impl Layout {
    /// Every length must be at least 1.
    pub fn new(lengths: Vec<usize>, device: Device) -> Self {
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let starts: Vec<usize> =
            lengths.iter().scan(0, |next, length| Some(std::mem::replace(next, *next + length))).collect();
        let tokens = || lengths.iter().enumerate().flat_map(|(row, &length)| (0..length).map(move |at| (row, at)));
        let grid = || (0..lengths.len()).flat_map(|row| (0..longest).map(move |at| (row, at)));
        let bias = floats(grid().map(|(row, at)| if at < lengths[row] { 0.0 } else { MASKED }), device);
        let moves = lengths.iter().any(|&length| length != longest).then(|| {
            let pad = indices(grid().map(|(row, at)| starts[row] + at.min(lengths[row] - 1)), device);
            (pad, indices(tokens().map(|(row, at)| row * longest + at), device))
        });
        Self {
            longest: longest as i64,
            sequence: indices(tokens().map(|(row, _)| row), device),
            position: indices(tokens().map(|(_, at)| at), device),
            bias: bias.view([lengths.len() as i64, 1, 1, longest as i64]),
            moves,
            starts,
            lengths,
        }
    }

    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// The packed index of each sequence's first token.
    pub fn starts(&self) -> &[usize] {
        &self.starts
    }

    pub fn device(&self) -> Device {
        self.bias.device()
    }

    /// The packed indices of one sequence's tokens.
    pub fn span(&self, sequence: usize) -> std::ops::Range<usize> {
        self.starts[sequence]..self.starts[sequence] + self.lengths[sequence]
    }

    /// `[T]`: how many tokens follow each one in its sequence.
    pub fn position_from_end(&self) -> Tensor {
        indices(self.lengths.iter().flat_map(|&length| (0..length).rev()), self.device())
    }

    /// `[T, D]` to `[B, L, D]`. Padding repeats a sequence's last token.
    pub fn pad(&self, packed: &Tensor) -> Tensor {
        let shape = [self.lengths.len() as i64, self.longest, -1];
        match &self.moves {
            Some((pad, _)) => packed.index_select(0, pad).view(shape),
            None => packed.reshape(shape),
        }
    }

    /// `[B, L, D]` to `[T, D]`.
    pub fn unpad(&self, padded: &Tensor) -> Tensor {
        let flat = padded.flatten(0, 1);
        match &self.moves {
            Some((_, unpad)) => flat.index_select(0, unpad),
            None => flat,
        }
    }

    /// The layout of the chosen sequences, which may repeat, and the `[T']` indices of their tokens here.
    pub fn select(&self, sequences: &[usize]) -> (Self, Tensor) {
        let layout = Self::new(sequences.iter().map(|&row| self.lengths[row]).collect(), self.device());
        (layout, indices(sequences.iter().flat_map(|&row| self.span(row)), self.device()))
    }
}

/// One vector a token, for a batch of sequences.
pub struct Packed {
    /// `[T, D]`.
    pub values: Tensor,
    pub layout: Layout,
}

impl Packed {
    /// The chosen sequences, which may repeat.
    pub fn select(&self, sequences: &[usize]) -> Self {
        let (layout, tokens) = self.layout.select(sequences);
        Self { values: self.values.index_select(0, &tokens), layout }
    }

    /// `[B, D]`: each sequence's mean.
    pub fn mean(&self) -> Tensor {
        let weights = self.layout.bias.squeeze_dim(1).softmax(-1, Kind::Float);
        weights.matmul(&self.layout.pad(&self.values)).squeeze_dim(1)
    }
}

/// A one-dimensional int64 tensor.
pub fn indices(values: impl IntoIterator<Item = usize>, device: Device) -> Tensor {
    Tensor::from_slice(&values.into_iter().map(|value| value as i64).collect::<Vec<_>>()).to_device(device)
}

/// A one-dimensional float32 tensor.
pub fn floats(values: impl IntoIterator<Item = f32>, device: Device) -> Tensor {
    Tensor::from_slice(&values.into_iter().collect::<Vec<_>>()).to_device(device)
}

/// Token sequences as `[T]` ids and their layout.
pub fn pack_tokens(sequences: &[impl AsRef<[u32]>], device: Device) -> (Tensor, Layout) {
    let ids = indices(sequences.iter().flat_map(|tokens| tokens.as_ref()).map(|&id| id as usize), device);
    (ids, Layout::new(sequences.iter().map(|tokens| tokens.as_ref().len()).collect(), device))
}

/// Each distinct item once, and the index of each item among those.
pub fn distinct<T: Copy + Eq + Hash>(items: impl IntoIterator<Item = T>) -> (Vec<T>, Vec<usize>) {
    let (mut unique, mut seen) = (Vec::new(), HashMap::new());
    let mut index = |item| {
        *seen.entry(item).or_insert_with(|| {
            unique.push(item);
            unique.len() - 1
        })
    };
    let indices = items.into_iter().map(&mut index).collect();
    (unique, indices)
}

/// Cuts items, in order, into batches that each end as soon as they hold `tokens`.
pub fn cut_batches<T>(items: Vec<T>, tokens: usize, length: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut batches, mut room): (Vec<Vec<T>>, usize) = (Vec::new(), 0);
    for item in items {
        let size = length(&item);
        match batches.last_mut() {
            Some(batch) if room > 0 => batch.push(item),
            _ => {
                batches.push(vec![item]);
                room = tokens;
            }
        }
        room = room.saturating_sub(size);
    }
    batches
}

/// Runs `model` on batches of sequences of like lengths, and returns its results in the given order.
pub fn in_batches<R>(
    sequences: &[Vec<u32>],
    model: impl Fn(&[&[u32]]) -> anyhow::Result<Vec<R>>,
) -> anyhow::Result<Vec<R>> {
    const BATCH_TOKENS: usize = 1024;
    let mut order: Vec<usize> = (0..sequences.len()).collect();
    order.sort_by_key(|&at| sequences[at].len());
    let mut results = Vec::with_capacity(sequences.len());
    for batch in cut_batches(order, BATCH_TOKENS, |&at| sequences[at].len()) {
        let outputs = model(&batch.iter().map(|&at| sequences[at].as_slice()).collect::<Vec<_>>())?;
        results.extend(batch.into_iter().zip(outputs));
    }
    results.sort_by_key(|(at, _)| *at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
