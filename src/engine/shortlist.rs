//! The output vocabulary of a batch: the most frequent tokens, and each row's own.

use tch::{Kind, Tensor};

use crate::nn::packed::{floats, indices};

pub struct Shortlist {
    /// `[frequent, D]`: the head's first rows. Their columns are their ids.
    frequent: Tensor,
    /// The ids of the remaining columns, sorted.
    rare_ids: Vec<u32>,
    /// `[rare, D]`.
    rare: Tensor,
    /// `[rows, rare]`: 0 where a row may use the token, minus infinity elsewhere.
    rare_bias: Tensor,
}

impl Shortlist {
    /// `head` is `[vocabulary, D]`. Without a `size`, every token is allowed.
    pub fn new(head: &Tensor, size: Option<usize>, vocabularies: &[Vec<u32>]) -> Self {
        let size = size.unwrap_or(usize::MAX).min(head.size()[0] as usize);
        let mut rare_ids: Vec<u32> = vocabularies.concat().into_iter().filter(|&id| id as usize >= size).collect();
        rare_ids.sort_unstable();
        rare_ids.dedup();
        let mut bias = vec![f32::NEG_INFINITY; vocabularies.len() * rare_ids.len()];
        for (row, own) in vocabularies.iter().enumerate() {
            for column in own.iter().filter_map(|id| rare_ids.binary_search(id).ok()) {
                bias[row * rare_ids.len() + column] = 0.0;
            }
        }
        Self {
            frequent: head.narrow(0, 0, size as i64),
            rare: head.index_select(0, &indices(rare_ids.iter().map(|&id| id as usize), head.device())),
            rare_bias: floats(bias, head.device()).view([vocabularies.len() as i64, rare_ids.len() as i64]),
            rare_ids,
        }
    }

    /// Scores the frequent tokens in `kind`.
    pub fn narrowed(self, kind: Kind) -> Self {
        Self { frequent: self.frequent.to_kind(kind), ..self }
    }

    /// States `[N, D]` of the rows `[N]` to log-probabilities `[N, columns]`.
    pub fn log_probs(&self, states: &Tensor, rows: &Tensor) -> Tensor {
        let rare = self.rare_bias.index_select(0, rows).addmm(states, &self.rare.tr());
        let frequent = states.to_kind(self.frequent.kind()).matmul(&self.frequent.tr()).to_kind(Kind::Float);
        Tensor::cat(&[frequent, rare], 1).log_softmax(-1, Kind::Float)
    }

    /// The ids of the columns, as a function, so that the tensor's size is read once.
    pub fn tokens(&self) -> impl Fn(usize) -> u32 {
        let size = self.frequent.size()[0] as usize;
        move |column| if column < size { column as u32 } else { self.rare_ids[column - size] }
    }

    /// Whether some row may use the id.
    pub fn has(&self) -> impl Fn(u32) -> bool {
        let size = self.frequent.size()[0] as usize;
        move |id| (id as usize) < size || self.rare_ids.binary_search(&id).is_ok()
    }

    /// The columns of ids that are on the list.
    pub fn columns(&self) -> impl Fn(u32) -> usize {
        let size = self.frequent.size()[0] as usize;
        move |id| {
            if (id as usize) < size { id as usize } else { size + self.rare_ids.partition_point(|&rare| rare < id) }
        }
    }
}
