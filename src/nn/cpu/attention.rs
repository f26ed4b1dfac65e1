//! Attention that reads each key where it lies, with no padding and no copy.

use std::ops::Range;

use tch::Tensor;

use super::{Floats, lanes, output, prefetch, rows, threads::parallel_for};

/// Queries in a thread's unit of work, which fetches a head's keys once for all of them.
const TASK_QUERIES: usize = 32;
/// A thread takes at least this many pairs of a query and a head at a time.
const TASK_PAIRS: usize = 12;
/// More would not stay in the nearest cache.
const PREFETCHED_KEYS: usize = 64;

/// How a query's columns divide into heads.
#[derive(Clone, Copy)]
pub struct Heads {
    /// Of keys and values.
    pub count: usize,
    /// Query heads for each of those.
    pub group: usize,
    pub width: usize,
}

/// What runs of neighbouring queries attend to.
pub trait Keys: Sync {
    /// The queries of each run. In order, they cover all.
    fn runs(&self) -> impl Iterator<Item = Range<usize>>;

    /// A run's keys, each with its value.
    fn pairs(&self, run: usize, head: usize) -> impl Iterator<Item = (&[f32], &[f32])>;

    /// Fills the empty `scores` with the bias of each key for a run's `query`-th. It may leave out the last keys.
    fn biases(&self, run: usize, query: usize, head: usize, scores: &mut Vec<f32>);
}

/// `queries` `[T, D]` to `[T, D]`. Dot products are multiplied by `scale`.
pub fn attend(queries: &Tensor, heads: Heads, scale: f32, keys: &impl Keys) -> Tensor {
    let (queries, Heads { count, group, width }) = (Floats::new(queries), heads);
    let (y, results) = output(queries.rows, queries.width);
    let (mut tasks, mut covered) = (Vec::new(), 0);
    for (run, span) in keys.runs().enumerate() {
        assert_eq!(std::mem::replace(&mut covered, span.end), span.start);
        for first in span.clone().step_by(TASK_QUERIES) {
            let own = first..span.end.min(first + TASK_QUERIES);
            let step = TASK_PAIRS.div_ceil(own.len() * group);
            tasks.extend(
                (0..count).step_by(step).map(|head| (run, span.start, own.clone(), head..count.min(head + step))),
            );
        }
    }
    assert!(covered == queries.rows && queries.width == count * group * width, "the queries do not fit their keys");
    parallel_for(tasks.len(), &|task| {
        let (run, start, own, heads) = tasks[task].clone();
        let (mut pairs, mut scores) = (<(Vec<&[f32]>, Vec<&[f32]>)>::default(), Vec::<f32>::new());
        for head in heads {
            pairs.0.clear();
            pairs.1.clear();
            pairs.extend(keys.pairs(run, head));
            // With few queries, the time goes into waiting for scattered keys. The next head's follow these.
            if own.len() * group < TASK_PAIRS && pairs.0.len() <= PREFETCHED_KEYS {
                pairs.0.iter().chain(&pairs.1).for_each(|row| prefetch(row.as_ptr_range().end, width));
            }
            for query in own.clone() {
                for column in (head * group..(head + 1) * group).map(|head| head * width) {
                    scores.clear();
                    keys.biases(run, query - start, head, &mut scores);
                    // SAFETY: no other task has this head of this query.
                    let out = unsafe { results.part(query * queries.width + column, width) };
                    lanes::attend(
                        &queries.row(query)[column..][..width],
                        [&pairs.0, &pairs.1],
                        scale,
                        &mut scores,
                        out,
                    );
                }
            }
        }
    });
    y
}

/// `[T, columns]`: the dot products of each of `queries` `[T, X]` with its `own` rows of `keys` `[N, X]`, then zeros.
pub fn dots<'a>(queries: &Tensor, keys: &Tensor, columns: usize, own: impl Fn(usize) -> &'a [usize] + Sync) -> Tensor {
    let (queries, keys) = (Floats::new(queries), Floats::new(keys));
    assert_eq!(queries.width, keys.width);
    rows::map(queries.rows, columns, columns * keys.width, |query, out| {
        out.fill(0.0);
        lanes::add_dots(queries.row(query), &own(query).iter().map(|&row| keys.row(row)).collect::<Vec<_>>(), 1.0, out);
    })
}

/// `[T, X]`: for each row of `weights`, the weighted sum of its `own` rows of `values` `[N, X]`.
pub fn mix<'a>(weights: &Tensor, values: &Tensor, own: impl Fn(usize) -> &'a [usize] + Sync) -> Tensor {
    let (weights, values) = (Floats::new(weights), Floats::new(values));
    rows::map(weights.rows, values.width, weights.width * values.width, |query, out| {
        lanes::mix(weights.row(query), &own(query).iter().map(|&row| values.row(row)).collect::<Vec<_>>(), out);
    })
}
