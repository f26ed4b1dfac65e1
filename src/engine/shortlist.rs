//! The output vocabulary of a batch: the tokens that any row may write, and each row's own.

use anyhow::{Result, ensure};
use tch::{Kind, Tensor};

use crate::{
    nn::{
        layers::Linear,
        packed::{floats, indices},
        params::Params,
        tokenizer::Tokenizer,
    },
    text::words::{capitalized, words},
};

/// The adapter's tensor of the tokens that training chose, the most needed first.
pub const SHORTLIST: &str = "shortlist";

/// The decoder's output layer.
pub struct Head {
    /// `[vocabulary, D]`.
    table: Tensor,
    /// Scores the tokens that any row may write.
    common: Linear,
    /// Those tokens, sorted.
    common_ids: Vec<u32>,
    /// Whether training chose them. Such a decoder has also learned when to write a [`recased`] token.
    pub is_fitted: bool,
}

impl Head {
    /// `table` is `[vocabulary, D]`. Any row may write `size` tokens, which are scored in `kind`: the `adapter`'s list or,
    /// if it has none, the lowest ids. Without a `size`, every token is allowed.
    pub fn new(table: &Tensor, size: Option<usize>, adapter: Option<&Params>, kind: Kind) -> Result<Self> {
        let vocabulary = table.size()[0] as usize;
        let size = size.unwrap_or(vocabulary).min(vocabulary);
        let Some(adapter) = adapter.filter(|adapter| adapter.contains(SHORTLIST)) else {
            let common = Linear::unbiased(table.narrow(0, 0, size as i64), kind);
            return Ok(Self {
                table: table.shallow_clone(),
                common,
                common_ids: (0..size as u32).collect(),
                is_fitted: false,
            });
        };
        let mut ids = Vec::<i64>::try_from(adapter.get(SHORTLIST, &[size as i64])?)?;
        ids.sort_unstable();
        ids.dedup();
        ensure!(ids.iter().all(|id| (0..vocabulary as i64).contains(id)), "its shortlist is not in the vocabulary");
        let rows = table.index_select(0, &indices(ids.iter().map(|&id| id as usize), table.device()));
        Ok(Self {
            table: table.shallow_clone(),
            common: Linear::unbiased(rows, kind),
            common_ids: ids.into_iter().map(|id| id as u32).collect(),
            is_fitted: true,
        })
    }

    /// `vocabularies` holds each row's own tokens.
    pub fn shortlist(&self, vocabularies: &[Vec<u32>]) -> Shortlist<'_> {
        let mut rare_ids = vocabularies.concat();
        rare_ids.retain(|id| self.common_ids.binary_search(id).is_err());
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
    /// The ids of the columns after the common tokens', sorted.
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
        Tensor::cat(&[self.head.common.forward(states), rare], 1).log_softmax(-1, Kind::Float)
    }

    pub fn token(&self, column: usize) -> u32 {
        let common = &self.head.common_ids;
        common.get(column).copied().unwrap_or_else(|| self.rare_ids[column - common.len()])
    }

    /// `None` if no row may use the token.
    pub fn column(&self, id: u32) -> Option<usize> {
        let common = &self.head.common_ids;
        common.binary_search(&id).ok().or_else(|| Some(common.len() + self.rare_ids.binary_search(&id).ok()?))
    }
}

/// The tokens that a sentence's words take when they move: the first word's inside it, and each other's at its start.
pub fn recased(text: &str, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let mut tokens = Vec::new();
    for (index, word) in words(text).map(|word| word.as_str()).enumerate() {
        let spelling = if index == 0 { format!(" {word} {}", word.to_lowercase()) } else { capitalized(word) };
        tokens.extend(tokenizer.pieces(&spelling)?);
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;
    use crate::{
        nn::{params::Store, tensor_file::Tensors},
        testing::{self, patternless},
    };

    fn head(list: &[i64]) -> Result<Head> {
        let store = Store::from_tensors(Tensors::from([(SHORTLIST.into(), Tensor::from_slice(list))]), Device::Cpu);
        Head::new(&patternless(10, 4), Some(list.len()), Some(&store.root()), Kind::Float)
    }

    #[test]
    fn a_row_may_write_the_listed_tokens_and_its_own() {
        let head = head(&[7, 2]).unwrap();
        let shortlist = head.shortlist(&[vec![2, 4], vec![9]]);
        let scores = shortlist.log_probs(&patternless(2, 4), &indices([0, 1], Device::Cpu));
        let allowed = |row: i64| -> Vec<u32> {
            let is_finite = |column: &usize| scores.double_value(&[row, *column as i64]).is_finite();
            (0..10).filter_map(|id| shortlist.column(id)).filter(is_finite).map(|at| shortlist.token(at)).collect()
        };
        assert_eq!([allowed(0), allowed(1)], [[2, 4, 7], [2, 7, 9]]);
    }

    #[test]
    fn a_list_outside_the_vocabulary_is_refused() {
        assert!(head(&[3, 10]).is_err() && head(&[-1]).is_err());
    }

    #[test]
    fn words_can_move_to_and_from_the_start() {
        let tokenizer = testing::default_checkpoint().config.base.fetch().unwrap().tokenizer().unwrap();
        let tokens = recased("Headphones cause tinnitus.", &tokenizer).unwrap();
        assert_eq!(tokenizer.decode(&tokens).unwrap(), " Headphones headphonesCauseTinnitus");
    }
}
