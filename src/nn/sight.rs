//! Which keys each packed query sees, and attention under that rule: by our kernels on a CPU, and padded elsewhere.

use std::{cell::OnceCell, ops::Range};

use tch::{Device, Tensor};

use super::{
    cpu::{
        self, Floats,
        attention::{Heads, Keys},
    },
    packed::{Layout, MASKED, floats, indices},
};

/// `T` queries in `B` sequences of up to `Q`. Each sequence sees up to `K` rows of a table of `N` keys.
pub struct Sight {
    rule: Rule,
    device: Device,
    padded: OnceCell<Padded>,
}

struct Rule {
    /// Each sequence's queries, and its rows of the table.
    sequences: Vec<(Range<usize>, Vec<usize>)>,
    /// Whether only a sequence's last query sees all its keys, and each earlier one sees one fewer.
    is_causal: bool,
}

impl Rule {
    /// How many keys a sequence's `query`-th sees.
    fn seen(&self, sequence: usize, query: usize) -> usize {
        let (queries, keys) = &self.sequences[sequence];
        keys.len() - if self.is_causal { queries.len().saturating_sub(query + 1) } else { 0 }
    }

    /// The keys of one of the `T` queries' sequence.
    fn keys_of(&self, query: usize) -> &[usize] {
        &self.sequences[self.sequences.partition_point(|(queries, _)| queries.end <= query)].1
    }
}

/// The rule in the form that libtorch takes.
struct Padded {
    queries: Layout,
    /// `[B * K]`.
    keys: Tensor,
    /// `[B, 1, Q or 1, K]`.
    bias: Tensor,
}

impl Sight {
    /// Each sequence's count of queries, and its rows of the table. Neither may be empty.
    pub fn new(sequences: impl IntoIterator<Item = (usize, Vec<usize>)>, device: Device) -> Self {
        let place = |next: &mut usize, (count, keys)| Some((std::mem::replace(next, *next + count)..*next, keys));
        let rule = Rule { sequences: sequences.into_iter().scan(0, place).collect(), is_causal: false };
        Self { rule, device, padded: OnceCell::new() }
    }

    /// Each sequence of `queries` sees the one of `keys` that `seen` picks for it.
    pub fn across(queries: &Layout, keys: &Layout, seen: impl Fn(usize) -> usize) -> Self {
        let sequences = queries.lengths().iter().enumerate().map(|(at, &count)| (count, keys.span(seen(at)).collect()));
        Self::new(sequences, queries.device())
    }

    /// Each sequence sees itself.
    pub fn within(layout: &Layout) -> Self {
        Self::across(layout, layout, |sequence| sequence)
    }

    /// A sequence's queries are its last keys, and see none after their own.
    pub fn causal(self) -> Self {
        Self { rule: Rule { is_causal: true, ..self.rule }, padded: OnceCell::new(), ..self }
    }

    /// `K`.
    pub fn most_keys(&self) -> usize {
        self.rule.sequences.iter().map(|(_, keys)| keys.len()).max().unwrap_or(0)
    }

    /// Multi-head attention: `queries` `[T, D]` over keys and values side by side, `[N, 2D]`, to `[T, D]`.
    /// `bias` `[heads, Q, K]` is added to every sequence's scores.
    pub fn attend(&self, queries: &Tensor, keys_values: &Tensor, heads: i64, bias: Option<&Tensor>) -> Tensor {
        if cpu::takes([queries, keys_values].into_iter().chain(bias)) {
            let heads = Heads { count: heads as usize, group: 1, width: (queries.size()[1] / heads) as usize };
            let bias = bias.map(|bias| (Floats::new(bias), bias.size()[1] as usize));
            let table = Table { rule: &self.rule, rows: Floats::new(keys_values), heads, bias };
            return cpu::attention::attend(queries, heads, (heads.width as f32).powf(-0.5), &table);
        }
        let padded = self.padded();
        let queries = padded.queries.pad(queries).unflatten(-1, [heads, -1]).transpose(1, 2);
        let pair = self.spread(keys_values).unflatten(-1, [2, heads, -1]).permute([2, 0, 3, 1, 4]).unbind(0);
        let bias = bias.map_or_else(|| padded.bias.shallow_clone(), |bias| &padded.bias + bias);
        let attended =
            Tensor::scaled_dot_product_attention(&queries, &pair[0], &pair[1], Some(bias), 0.0, false, None, false);
        padded.queries.unpad(&attended.transpose(1, 2).flatten(2, 3))
    }

    /// As [`Self::attend`], with the queries, keys and values side by side, `[T, 3D]`.
    pub fn attend_fused(&self, qkv: &Tensor, heads: i64, bias: Option<&Tensor>) -> Tensor {
        let (queries, keys_values) = split_queries(qkv);
        self.attend(&queries, &keys_values, heads, bias)
    }

    /// `[T, K]`: the dot products of `queries` `[T, X]` with their sequences' `keys` `[N, X]`. Padding holds any number.
    pub fn dots(&self, queries: &Tensor, keys: &Tensor) -> Tensor {
        let rule = &self.rule;
        match cpu::takes([queries, keys]) {
            true => cpu::attention::dots(queries, keys, self.most_keys(), |query| rule.keys_of(query)),
            false => self.times(queries, &self.spread(keys).transpose(1, 2)),
        }
    }

    /// `[T, X]`: each sequence's `values` `[N, X]` summed under `weights` `[T, K]`, which are 0 on padding.
    pub fn mix(&self, weights: &Tensor, values: &Tensor) -> Tensor {
        let rule = &self.rule;
        match cpu::takes([weights, values]) {
            true => cpu::attention::mix(weights, values, |query| rule.keys_of(query)),
            false => self.times(weights, &self.spread(values)),
        }
    }

    /// `[T, K]`: one number for each key, `[N]`, set out as [`Self::dots`] are.
    pub fn by_query(&self, values: &Tensor) -> Tensor {
        self.spread(values).index_select(0, &self.padded().queries.sequence)
    }

    /// `[T, K]`: [`MASKED`] on the padding of [`Self::dots`], and 0 elsewhere.
    pub fn padding_bias(&self) -> Tensor {
        let padded = self.padded();
        padded.bias.select(2, -1).squeeze_dim(1).index_select(0, &padded.queries.sequence)
    }

    /// `[T, X]` times each sequence's own `[B, X, Y]`.
    fn times(&self, x: &Tensor, matrices: &Tensor) -> Tensor {
        let layout = &self.padded().queries;
        layout.unpad(&layout.pad(x).matmul(matrices))
    }

    /// `[N, ..]` to `[B, K, ..]`.
    fn spread(&self, table: &Tensor) -> Tensor {
        table.index_select(0, &self.padded().keys).unflatten(0, [self.rule.sequences.len() as i64, -1])
    }

    fn padded(&self) -> &Padded {
        self.padded.get_or_init(|| {
            let (sequences, most) = (&self.rule.sequences, self.most_keys());
            let queries = Layout::new(sequences.iter().map(|(queries, _)| queries.len()).collect(), self.device);
            let keys = sequences.iter().flat_map(|(_, keys)| (0..most).map(|at| keys[at.min(keys.len() - 1)]));
            let rows = if self.rule.is_causal { queries.longest } else { 1 };
            let seen =
                (0..sequences.len()).flat_map(|at| (0..rows as usize).map(move |query| self.rule.seen(at, query)));
            let bias = seen.flat_map(|seen| (0..most).map(move |key| if key < seen { 0.0 } else { MASKED }));
            let bias = floats(bias, self.device).view([-1, 1, rows, most as i64]);
            Padded { queries, keys: indices(keys, self.device), bias }
        })
    }
}

/// Splits fused projections `[T, 3D]` into queries `[T, D]` and keys with values `[T, 2D]`.
pub fn split_queries(qkv: &Tensor) -> (Tensor, Tensor) {
    let width = qkv.size()[1] / 3;
    let mut parts = qkv.split_with_sizes([width, 2 * width], 1);
    let keys_values = parts.remove(1);
    (parts.remove(0), keys_values)
}

/// The rule and its tensors in the form that our kernel takes.
struct Table<'a> {
    rule: &'a Rule,
    rows: Floats,
    heads: Heads,
    /// `[heads × Q, K]`, and `Q`.
    bias: Option<(Floats, usize)>,
}

impl Keys for Table<'_> {
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.rule.sequences.iter().map(|(queries, _)| queries.clone())
    }

    fn pairs(&self, run: usize, head: usize) -> impl Iterator<Item = (&[f32], &[f32])> {
        let Heads { count, width, .. } = self.heads;
        let rows = self.rule.sequences[run].1.iter().map(|&row| self.rows.row(row));
        rows.map(move |row| (&row[head * width..][..width], &row[(count + head) * width..][..width]))
    }

    fn biases(&self, run: usize, query: usize, head: usize, scores: &mut Vec<f32>) {
        let seen = self.rule.seen(run, query);
        match &self.bias {
            Some((bias, queries)) => scores.extend(&bias.row(head * queries + query)[..seen]),
            None => scores.resize(seen, 0.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, patternless, seeded, tracked};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

        #[test]
        fn our_kernels_agree_with_libtorch(
            sequences in prop::collection::vec((1usize..40, prop::collection::vec(0usize..50, 1..45)), 1..4),
            heads in 1i64..4,
            head_width in prop::sample::select(vec![5, 32, 64, 80]),
            is_causal: bool,
        ) {
            let sequences: Vec<_> = sequences.into_iter().map(|(count, keys)| (count.min(keys.len()), keys)).collect();
            let counts = || sequences.iter().map(|(count, _)| *count as i64);
            let sight = Sight::new(sequences.clone(), Device::Cpu);
            let (queries, table) = (patternless(counts().sum(), heads * head_width), patternless(50, 2 * heads * head_width));

            let (keys, mask) = (table.narrow(1, 3, heads * head_width), sight.padding_bias().eq(0.0));
            let weights = sight.dots(&queries, &keys) * &mask;
            assert_close(&weights, &(sight.dots(&tracked(&queries), &keys) * &mask), 1e-4);
            assert_close(&sight.mix(&weights, &keys), &sight.mix(&tracked(&weights), &keys), 1e-3);

            let sight = if is_causal { sight.causal() } else { sight };
            let bias = patternless(heads * counts().max().unwrap(), sight.most_keys() as i64).unflatten(0, [heads, -1]);
            for bias in [None, Some(&bias)] {
                let expected = sight.attend(&tracked(&queries), &table, heads, bias);
                assert_close(&sight.attend(&queries, &table, heads, bias), &expected, 1e-5);
            }
        }
    }
}
