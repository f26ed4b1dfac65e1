//! Vectorised loops over one row. Each `#[with_simd]` function is called by its first name, with the CPU's widest registers.

use pulp::{Arch, Simd, bytemuck, with_simd};

/// e^x for x ≤ 0, within two units in the last place; exactly 0 below -87. It has no branch, so loops over it vectorise.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding it leaves a small float, rounded, in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    /// ln 2, in two parts of which the first multiplies exactly.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let rest = (ROUNDER - shifted).mul_add(LN_2[1], (ROUNDER - shifted).mul_add(LN_2[0], x));
    let power_of_two = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let result = polynomial(TAYLOR, rest) * power_of_two;
    if x < -87.0 { 0.0 } else { result }
}

/// The highest power's coefficient is first.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f32; N], x: f32) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

#[derive(Clone, Copy, Debug)]
pub enum Activation {
    Gelu,
    Silu,
}

/// With the error function of Abramowitz and Stegun, 7.1.26, which is within 1.5e-7.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    const TERMS: [f32; 5] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let t = 1.0 / x.abs().mul_add(0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2, 1.0);
    let tail = 0.5 * polynomial(TERMS, t) * t * exp(-0.5 * x * x);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

#[inline(always)]
fn silu(x: f32) -> f32 {
    let small = exp(-x.abs());
    x * if x < 0.0 { small } else { 1.0 } / (1.0 + small)
}

/// The activation of `x`, times `factors` if there are any.
#[with_simd(activate = Arch::new())]
#[inline(always)]
pub fn activate_with<S: Simd>(_simd: S, activation: Activation, x: &[f32], factors: &[f32], out: &mut [f32]) {
    match activation {
        Activation::Gelu => {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = gelu(x);
            }
        }
        Activation::Silu => {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = silu(x);
            }
        }
    }
    for (out, factor) in out.iter_mut().zip(factors) {
        *out *= factor;
    }
}

/// Trailing zeros do not change its rounding.
#[inline(always)]
fn sum<S: Simd>(simd: S, x: &[f32]) -> f32 {
    let (whole, rest) = S::as_simd_f32s(x);
    let mut total = simd.splat_f32s(0.0);
    for &part in whole {
        total = simd.add_f32s(total, part);
    }
    simd.reduce_sum_f32s(simd.add_f32s(total, simd.partial_load_f32s(rest)))
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (S::as_simd_f32s(a), S::as_simd_f32s(&b[..a.len()]));
    let mut total = simd.splat_f32s(0.0);
    for (&a, &b) in a.iter().zip(b) {
        total = simd.mul_add_e_f32s(a, b, total);
    }
    if !a_rest.is_empty() {
        total = simd.mul_add_e_f32s(simd.partial_load_f32s(a_rest), simd.partial_load_f32s(b_rest), total);
    }
    simd.reduce_sum_f32s(total)
}

#[inline(always)]
fn largest<S: Simd>(simd: S, x: &[f32]) -> f32 {
    let (whole, rest) = S::as_simd_f32s(x);
    let mut highest = simd.splat_f32s(f32::NEG_INFINITY);
    for &part in whole {
        highest = simd.max_f32s(highest, part);
    }
    let mut highest = simd.reduce_max_f32s(highest);
    for &value in rest {
        highest = if value > highest { value } else { highest };
    }
    highest
}

/// In place. Masked scores at the end do not change the others' bits.
#[with_simd(softmax = Arch::new())]
#[inline(always)]
pub fn softmax_with<S: Simd>(simd: S, x: &mut [f32]) {
    let highest = largest(simd, x);
    for x in x.iter_mut() {
        *x = exp(*x - highest);
    }
    let share = 1.0 / sum(simd, x);
    for x in x {
        *x *= share;
    }
}

/// The layer norm of `x` plus `residual`, which may be empty; then times `scale`, plus `shift`.
#[with_simd(normalize = Arch::new())]
#[inline(always)]
pub fn normalize_with<S: Simd>(simd: S, [x, residual, scale, shift]: [&[f32]; 4], epsilon: f32, out: &mut [f32]) {
    out.copy_from_slice(x);
    for (out, residual) in out.iter_mut().zip(residual) {
        *out += residual;
    }
    let mean = sum(simd, out) / out.len() as f32;
    for out in out.iter_mut() {
        *out -= mean;
    }
    let factor = 1.0 / (dot(simd, out, out) / out.len() as f32 + epsilon).sqrt();
    for ((out, &scale), &shift) in out.iter_mut().zip(scale).zip(shift) {
        *out = (*out * factor).mul_add(scale, shift);
    }
}

/// Adds `scale` times each key's dot product with `query` to its score, unless that is minus infinity.
#[with_simd(add_dots = Arch::new())]
#[inline(always)]
pub fn add_dots_with<S: Simd>(simd: S, query: &[f32], keys: &[&[f32]], scale: f32, scores: &mut [f32]) {
    for (score, key) in scores.iter_mut().zip(keys) {
        if *score != f32::NEG_INFINITY {
            *score += scale * dot(simd, query, key);
        }
    }
}

/// The weighted sum of `values`.
#[with_simd(mix = Arch::new())]
#[inline(always)]
pub fn mix_with<S: Simd>(simd: S, weights: &[f32], values: &[&[f32]], out: &mut [f32]) {
    let done = mix_columns::<S, 4>(simd, weights, values, out, 0);
    let done = mix_columns::<S, 2>(simd, weights, values, out, done);
    for (column, out) in out.iter_mut().enumerate().skip(done) {
        *out = weights.iter().zip(values).map(|(weight, value)| weight * value[column]).sum();
    }
}

/// Mixes `N` registers of columns at a time, from `start` on. Returns the first column that is left.
#[inline(always)]
fn mix_columns<S: Simd, const N: usize>(
    simd: S,
    weights: &[f32],
    values: &[&[f32]],
    out: &mut [f32],
    mut start: usize,
) -> usize {
    let span = N * S::F32_LANES;
    while start + span <= out.len() {
        let mut totals = [simd.splat_f32s(0.0); N];
        for (&weight, value) in weights.iter().zip(values) {
            if weight != 0.0 {
                for (total, &part) in totals.iter_mut().zip(S::as_simd_f32s(&value[start..start + span]).0) {
                    *total = simd.mul_add_e_f32s(simd.splat_f32s(weight), part, *total);
                }
            }
        }
        out[start..start + span].copy_from_slice(bytemuck::cast_slice(&totals));
        start += span;
    }
    start
}

/// One head of one query. `scores` start as its biases.
#[with_simd(attend = Arch::new())]
#[inline(always)]
pub fn attend_with<S: Simd>(
    simd: S,
    query: &[f32],
    [keys, values]: [&[&[f32]]; 2],
    scale: f32,
    scores: &mut [f32],
    out: &mut [f32],
) {
    // A known width unrolls the dot products.
    match query.len() {
        32 => add_dots_with(simd, &query[..32], keys, scale, scores),
        64 => add_dots_with(simd, &query[..64], keys, scale, scores),
        _ => add_dots_with(simd, query, keys, scale, scores),
    }
    softmax_with(simd, scores);
    mix_with(simd, scores, values, out);
}

/// Fills `best` with the highest of `scores` as (column, score), highest first. Of equal scores, the first wins.
#[with_simd(top = Arch::new())]
#[inline(always)]
pub fn top_with<S: Simd>(simd: S, scores: &[f32], best: &mut [(usize, f32)]) {
    const STRETCH: usize = 128;
    let count = best.len();
    for (index, stretch) in scores.chunks(STRETCH).enumerate() {
        if index * STRETCH >= count && largest(simd, stretch) <= best[count - 1].1 {
            continue;
        }
        for (column, &score) in (index * STRETCH..).zip(stretch) {
            if column < count || score > best[count - 1].1 {
                let last = column.min(count - 1);
                let place = best[..last].partition_point(|&(_, other)| other >= score);
                best.copy_within(place..last, place + 1);
                best[place] = (column, score);
            }
        }
    }
}
