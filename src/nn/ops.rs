//! Norms, activations and softmax over the rows of a matrix: by our kernels on a CPU, and by libtorch's elsewhere.

use anyhow::Result;
use tch::{Device, Kind, Tensor};

pub use super::cpu::rows::Activation;
use super::{
    cpu::{self, Floats, rows},
    packed::Layout,
};

const NORM_EPSILON: f64 = 1e-5;

impl Activation {
    /// `[T, D]` to `[T, D]`.
    pub fn of(self, x: &Tensor) -> Tensor {
        match self {
            _ if cpu::takes([x]) => rows::activate(self, x, None),
            Self::Gelu => x.gelu("none"),
            Self::Silu => x.silu(),
        }
    }

    /// The activation of `gate`, times `x`. All are `[T, D]`.
    pub fn gated(self, gate: &Tensor, x: &Tensor) -> Tensor {
        if cpu::takes([gate, x]) { rows::activate(self, gate, Some(x)) } else { self.of(gate) * x }
    }
}

/// The layer norm of `x` plus `residual`, `[T, D]` each, with a `scale` and a `shift`, `[D]` each.
pub fn layer_norm(x: &Tensor, residual: Option<&Tensor>, scale: &Tensor, shift: &Tensor) -> Tensor {
    if cpu::takes([x, scale, shift].into_iter().chain(residual)) {
        let [scale, shift] = [scale, shift].map(Floats::new);
        return rows::normalize(x, residual, NORM_EPSILON as f32, |_| [scale.row(0), shift.row(0)]);
    }
    let x = residual.map_or_else(|| x.shallow_clone(), |residual| x + residual);
    x.layer_norm(scale.size(), Some(scale), Some(shift), NORM_EPSILON, false)
}

/// Layer norm with no scale or shift.
pub fn normalize(x: &Tensor) -> Tensor {
    x.layer_norm([x.size()[1]], None::<Tensor>, None, NORM_EPSILON, false)
}

/// The layer norm of `x` `[T, D]`, with each sequence's own `scale` and `shift`, `[B, D]` each.
pub fn adaptive_norm(x: &Tensor, layout: &Layout, scale: &Tensor, shift: &Tensor) -> Tensor {
    if cpu::takes([x, scale, shift]) {
        let (affine, starts) = ([scale, shift].map(Floats::new), layout.starts());
        let own = |token| affine.each_ref().map(|table| table.row(starts.partition_point(|&start| start <= token) - 1));
        return rows::normalize(x, None, NORM_EPSILON as f32, own);
    }
    shift.index_select(0, &layout.sequence).addcmul(&normalize(x), &scale.index_select(0, &layout.sequence))
}

/// One softmax over matrices side by side, each given as two terms, `[T, columns]` and `[T, columns]` or `[columns]`.
pub fn softmax_of_sums(parts: &[[&Tensor; 2]]) -> Tensor {
    if cpu::takes(parts.as_flattened().iter().copied()) {
        return rows::softmax(parts);
    }
    Tensor::cat(&parts.iter().map(|&[first, second]| first + second).collect::<Vec<_>>(), 1).softmax(1, Kind::Float)
}

/// The `count` highest of each row of `scores` `[N, columns]`, as (column, score), row after row.
pub fn top_k(scores: &Tensor, count: usize) -> Result<Vec<(usize, f32)>> {
    if cpu::takes([scores]) {
        return Ok(rows::top_k(scores, count));
    }
    let (scores, columns) = scores.topk(count as i64, -1, true, true);
    let scores: Vec<f32> = scores.to_device(Device::Cpu).flatten(0, 1).try_into()?;
    let columns: Vec<i64> = columns.to_device(Device::Cpu).flatten(0, 1).try_into()?;
    Ok(columns.into_iter().map(|column| column as usize).zip(scores).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, patternless, seeded, tracked};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

        #[test]
        fn our_kernels_agree_with_libtorch(rows in 2i64..40, width in 8i64..400, size in 0.1f64..120.0, count in 1usize..200) {
            let (x, other) = (patternless(rows, width) * size, patternless(rows, 2 * width).narrow(1, 1, width));
            let layout = Layout::new(vec![1, rows as usize - 1], Device::Cpu);
            let operations: [&dyn Fn(&Tensor) -> Tensor; 5] = [
                &|x| Activation::Gelu.of(x) / size,
                &|x| Activation::Silu.gated(x, &other) / size,
                &|x| layer_norm(x, Some(&other), &other.get(0), &other.get(1)),
                &|x| adaptive_norm(x, &layout, &other.narrow(0, 0, 2), &other.narrow(0, rows - 2, 2)),
                &|x| softmax_of_sums(&[[x, &other.get(0)], [&other, x]]),
            ];
            for operation in operations {
                assert_close(&operation(&x), &operation(&tracked(&x)), 3e-6);
            }
            let [ours, theirs] = [&x, &tracked(&x)].map(|x| top_k(x, count.min(width as usize)).unwrap());
            for (at, ((column, score), (_, expected))) in (0..).zip(ours.into_iter().zip(theirs)) {
                let held = x.double_value(&[at / width.min(count as i64), column as i64]) as f32;
                prop_assert_eq!([score, held], [expected; 2]);
            }
        }
    }
}
