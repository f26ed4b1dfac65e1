//! The output vocabulary of a batch: the most frequent tokens, and each row's own.

use tch::{Kind, Tensor};

use crate::nn::{
    layers::Linear,
    packed::{floats, indices},
};

/// The decoder's output layer.
pub struct Head {
    /// `[vocabulary, D]`.
    table: Tensor,
    /// Scores the first `size` tokens. Their columns are their ids.
    frequent: Linear,
    size: usize,
}

impl Head {
    /// `table` is `[vocabulary, D]`. Without a `size`, every token is allowed. The frequent ones are scored in `kind`.
    pub fn new(table: &Tensor, size: Option<usize>, kind: Kind) -> Self {
        let size = size.unwrap_or(usize::MAX).min(table.size()[0] as usize);
        Self { table: table.shallow_clone(), frequent: Linear::unbiased(table.narrow(0, 0, size as i64), kind), size }
    }

    /// `vocabularies` holds each row's own tokens.
    pub fn shortlist(&self, vocabularies: &[Vec<u32>]) -> Shortlist<'_> {
        let mut rare_ids: Vec<u32> = vocabularies.concat().into_iter().filter(|&id| id as usize >= self.size).collect();
        rare_ids.sort_unstable();
        rare_ids.dedup();
        let mut bias = vec![f32::NEG_INFINITY; vocabularies.len() * rare_ids.len()];
        for (row, own) in vocabularies.iter().enumerate() {
            for column in own.iter().filter_map(|id| rare_ids.binary_search(id).ok()) {
                bias[row * rare_ids.len() + column] = 0.0;
            }
        }
        let device = self.table.device();
        Shortlist {
            head: self,
            rare: self.table.index_select(0, &indices(rare_ids.iter().map(|&id| id as usize), device)),
            rare_bias: floats(bias, device).view([vocabularies.len() as i64, rare_ids.len() as i64]),
            rare_ids,
        }
    }
}

pub struct Shortlist<'a> {
    head: &'a Head,
    /// The ids of the columns after the frequent tokens', sorted.
    rare_ids: Vec<u32>,
    /// `[rare, D]`.
    rare: Tensor,
    /// `[rows, rare]`: 0 where a row may use the token, minus infinity elsewhere.
    rare_bias: Tensor,
}

impl Shortlist<'_> {
    /// States `[N, D]` of the rows `[N]` to log-probabilities `[N, columns]`.
    pub fn log_probs(&self, states: &Tensor, rows: &Tensor) -> Tensor {
        let rare = self.rare_bias.index_select(0, rows).addmm(states, &self.rare.tr());
        Tensor::cat(&[self.head.frequent.forward(states), rare], 1).log_softmax(-1, Kind::Float)
    }

    pub fn token(&self, column: usize) -> u32 {
        column.checked_sub(self.head.size).map_or(column as u32, |rare| self.rare_ids[rare])
    }

    /// `None` if no row may use the token.
    pub fn column(&self, id: u32) -> Option<usize> {
        let rare = || Some(self.head.size + self.rare_ids.binary_search(&id).ok()?);
        Some(id as usize).filter(|&column| column < self.head.size).or_else(rare)
    }
}
