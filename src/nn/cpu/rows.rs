//! Operations that treat each row of a matrix on its own.

use tch::Tensor;

pub use super::lanes::Activation;
use super::{Disjoint, Floats, lanes, output, threads::parallel_chunks};

/// `[rows, width]`, with each row written by `fill`, which reads about `cost` floats.
pub(super) fn map(rows: usize, width: usize, cost: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Tensor {
    let (y, results) = output(rows, width);
    // SAFETY: each row is written once.
    parallel_chunks(rows, cost, |row| fill(row, unsafe { results.part(row * width, width) }));
    y
}

/// The activation of `x` `[T, D]`, times `factors` `[T, D]`.
pub fn activate(activation: Activation, x: &Tensor, factors: Option<&Tensor>) -> Tensor {
    let (x, factors) = (Floats::new(x), factors.map(Floats::new));
    map(x.rows, x.width, 4 * x.width, |row, out| {
        lanes::activate(activation, x.row(row), factors.as_ref().map_or(&[], |factors| factors.row(row)), out);
    })
}

/// The layer norm of `x` plus `residual`, `[T, D]` each. `affine` gives a row's scale and shift.
pub fn normalize<'a>(
    x: &Tensor,
    residual: Option<&Tensor>,
    epsilon: f32,
    affine: impl Fn(usize) -> [&'a [f32]; 2] + Sync,
) -> Tensor {
    let (x, residual) = (Floats::new(x), residual.map(Floats::new));
    map(x.rows, x.width, 4 * x.width, |row, out| {
        let (residual, [scale, shift]) = (residual.as_ref().map_or(&[][..], |residual| residual.row(row)), affine(row));
        lanes::normalize([x.row(row), residual, scale, shift], epsilon, out);
    })
}

/// One softmax over matrices side by side, each of which is the sum of two, `[T, columns]` and `[T or 1, columns]`.
pub fn softmax(parts: &[[&Tensor; 2]]) -> Tensor {
    let parts: Vec<[Floats; 2]> = parts.iter().map(|part| part.map(Floats::new)).collect();
    let width = parts.iter().map(|[first, _]| first.width).sum();
    map(parts[0][0].rows, width, 4 * width, |row, out| {
        let mut rest = &mut *out;
        for [first, second] in &parts {
            let own;
            (own, rest) = rest.split_at_mut(first.width);
            let terms = first.row(row).iter().zip(second.row(row.min(second.rows - 1)));
            own.iter_mut().zip(terms).for_each(|(out, (first, second))| *out = first + second);
        }
        lanes::softmax(out);
    })
}

/// The `count` highest of each row of `scores`, as (column, score), row after row.
pub fn top_k(scores: &Tensor, count: usize) -> Vec<(usize, f32)> {
    let scores = Floats::new(scores);
    assert!((1..=scores.width).contains(&count));
    let mut best = vec![(0, 0.0); scores.rows * count];
    let lists = Disjoint(best.as_mut_ptr());
    // SAFETY: each row has its own list.
    parallel_chunks(scores.rows, scores.width, |row| {
        lanes::top(scores.row(row), unsafe { lists.part(row * count, count) })
    });
    best
}
