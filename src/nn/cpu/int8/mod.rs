//! Matrix products in 8 bits on the CPU.
//!
//! Weights have a scale for each output, and inputs one for every 64 values of a row. So an outlier coarsens only its own
//! block, and a row's result never depends on what shares its batch. libtorch's dynamic quantisation offers neither.

mod kernels;

use std::cell::Cell;

use pulp::{Arch, Simd, with_simd};
use tch::Tensor;

use self::kernels::{Kernel, MAX_ROWS, Tile};
use super::{
    Disjoint, Floats, output, prefetch,
    threads::{parallel_chunks, parallel_for},
};

/// Inputs that share a scale.
const BLOCK: usize = 64;
/// Outputs that are computed together.
const PANEL: usize = 32;
/// Rows that stay in the cache while the weights stream past.
const BAND: usize = 96;
/// The weights in a thread's unit of work.
const TASK_WEIGHTS: usize = 1 << 17;
/// Even a small matrix is cut into this many units.
const MIN_TASKS: usize = 8;

/// What one thread has asked of the kernels. The benchmark sets it against the machine's limits.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub products: usize,
    pub weight_bytes: usize,
}

thread_local! {
    static TALLY: Cell<Tally> = Cell::default();
}

/// The calling thread's, since the last call.
pub fn take_tally() -> Tally {
    TALLY.take()
}

/// Four consecutive weights of each of a panel's outputs, plus 128.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Quad([[u8; 4]; PANEL]);

/// A block of one row's inputs.
#[derive(Clone, Copy)]
#[repr(C)]
struct Block {
    values: [i8; BLOCK],
    scale: f32,
    /// What undoes the weights' 128 in a dot product.
    offset: i32,
}

/// The weights of a linear layer, packed for the kernels.
pub struct Matrix {
    /// Panel after panel.
    quads: Vec<Quad>,
    scales: Vec<f32>,
    bias: Vec<f32>,
    inputs: usize,
    kernel: Kernel,
}

impl Matrix {
    /// `weight` is `[outputs, inputs]` and `bias` is `[outputs]`.
    pub fn new(weight: &Tensor, bias: &Tensor) -> Self {
        let (weight, bias) = (Floats::new(weight), Floats::new(bias));
        let (outputs, inputs) = (weight.rows, weight.width);
        assert_eq!(bias.width, outputs);
        let (depth, kernel) = (inputs.next_multiple_of(BLOCK) / 4, Kernel::best());
        let (mut quads, mut scales) =
            (vec![Quad([[128; 4]; PANEL]); outputs.div_ceil(PANEL) * depth], vec![0.0; outputs]);
        let (all_quads, all_scales) = (Disjoint(quads.as_mut_ptr()), Disjoint(scales.as_mut_ptr()));
        parallel_for(outputs.div_ceil(PANEL), &|panel| {
            let count = PANEL.min(outputs - panel * PANEL);
            // SAFETY: these are this panel's alone.
            let (quads, scales) =
                unsafe { (all_quads.part(panel * depth, depth), all_scales.part(panel * PANEL, count)) };
            let mut values = vec![0; 4 * depth];
            for (column, scale) in scales.iter_mut().enumerate() {
                *scale = kernel.quantize(weight.row(panel * PANEL + column), &mut values).0;
                for (quad, four) in quads.iter_mut().zip(values.as_chunks::<4>().0) {
                    quad.0[column] = four.map(|value| value as u8 ^ 128);
                }
            }
        });
        Self { quads, scales, bias: bias.row(0).to_vec(), inputs, kernel }
    }

    /// `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let (mut shape, outputs) = (x.size(), self.bias.len());
        assert_eq!(shape.pop(), Some(self.inputs as i64), "the input's width is not the layer's");
        shape.push(outputs as i64);
        let (blocks, width) = (self.quantize(&Floats::new(x)), self.inputs.div_ceil(BLOCK));
        let (y, results) = output(blocks.len() / width, outputs);

        let (rows, depth, panels) = (blocks.len() / width, width * BLOCK / 4, outputs.div_ceil(PANEL));
        let (Tally { products, weight_bytes }, weights) = (TALLY.get(), self.inputs * outputs);
        TALLY.set(Tally { products: products + rows * weights, weight_bytes: weight_bytes + weights });
        let panels_a_task = (TASK_WEIGHTS / (depth * 4 * PANEL)).min(panels / MIN_TASKS).max(1);
        let tasks_a_band = panels.div_ceil(panels_a_task);
        parallel_for(rows.div_ceil(BAND) * tasks_a_band, &|task| {
            let (first_row, first_panel) = (task / tasks_a_band * BAND, task % tasks_a_band * panels_a_task);
            let band = &blocks[first_row * width..rows.min(first_row + BAND) * width];
            let tiles = (band.len() / width).div_ceil(self.kernel.rows());
            let tile_rows = (band.len() / width).div_ceil(tiles);
            let mut sums = [[0.0; PANEL]; MAX_ROWS];
            for panel in first_panel..panels.min(first_panel + panels_a_task) {
                let (quads, columns) =
                    (&self.quads[panel * depth..][..depth], panel * PANEL..outputs.min((panel + 1) * PANEL));
                for (index, blocks) in band.chunks(tile_rows * width).enumerate() {
                    // The tiles share the work of fetching the next panel from memory.
                    let pace = size_of::<Quad>() / tiles;
                    let ahead = quads.as_ptr_range().end.cast::<u8>().wrapping_add(index * pace * depth);
                    let (sums, first_row) = (&mut sums[..blocks.len() / width], first_row + index * tile_rows);
                    let mut targets: [&mut [f32]; MAX_ROWS] = Default::default();
                    for (row, target) in (first_row..).zip(&mut targets[..sums.len()]) {
                        // SAFETY: `y` is `[rows, outputs]`, and no other task has these rows of this panel.
                        *target = unsafe { results.part(row * outputs + columns.start, columns.len()) };
                        prefetch(target.as_ptr(), PANEL);
                    }
                    self.kernel.multiply(&Tile { quads, blocks, ahead, pace }, sums);
                    scale_and_shift(sums, &self.scales[columns.clone()], &self.bias[columns.clone()], &mut targets);
                }
            }
        });
        if shape.len() == 2 { y } else { y.view(&*shape) }
    }

    /// Each row's blocks, row after row.
    fn quantize(&self, x: &Floats) -> Vec<Block> {
        let width = self.inputs.div_ceil(BLOCK);
        let mut blocks = vec![Block { values: [0; BLOCK], scale: 0.0, offset: 0 }; x.rows * width];
        let all_blocks = Disjoint(blocks.as_mut_ptr());
        parallel_chunks(x.rows, self.inputs, |row| {
            // SAFETY: these are this row's alone.
            self.kernel.quantize_row(x.row(row), unsafe { all_blocks.part(row * width, width) });
        });
        blocks
    }

    /// About how many rows can be multiplied in the time that the weights take to arrive from memory.
    pub fn free_rows(&self) -> usize {
        self.kernel.free_rows()
    }
}

#[with_simd(scale_and_shift = Arch::new())]
#[inline(always)]
fn scale_and_shift_with<S: Simd>(
    _simd: S,
    sums: &[[f32; PANEL]],
    scales: &[f32],
    bias: &[f32],
    targets: &mut [&mut [f32]],
) {
    for (sums, target) in sums.iter().zip(targets) {
        // A whole panel's length is known to the compiler.
        if let (Some(scales), Some(bias), Some(target)) =
            (scales.first_chunk::<PANEL>(), bias.first_chunk::<PANEL>(), target.first_chunk_mut::<PANEL>())
        {
            let mut results = *sums;
            for at in 0..PANEL {
                results[at] = results[at] * scales[at] + bias[at];
            }
            *target = results;
        } else {
            for (at, result) in target.iter_mut().enumerate() {
                *result = sums[at] * scales[at] + bias[at];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, patternless as values, seeded};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

        #[test]
        fn every_kernel_gives_the_float_product_whatever_shares_the_batch(rows in 1i64..110, inputs in 1i64..200, outputs in 1i64..100) {
            let (x, weight, bias) = (values(rows, inputs), values(outputs, inputs).flip(0), values(1, outputs).view([-1]));
            let mut matrix = Matrix::new(&weight, &bias);
            let y = matrix.forward(&x);
            assert_close(&y, &x.linear(&weight, Some(&bias)), 0.022 * (inputs as f64).sqrt());
            prop_assert_eq!(matrix.forward(&x.get(rows - 1)), y.get(rows - 1));
            for kernel in Kernel::available() {
                matrix.kernel = kernel;
                prop_assert_eq!(&matrix.forward(&x), &y);
            }
        }
    }

    #[test]
    fn an_outlier_coarsens_only_its_own_block() {
        let (x, weight) = (values(1, 256), values(8, 256));
        let _ = (x.narrow(1, 0, 1).fill_(1e4), weight.narrow(1, 0, BLOCK as i64).fill_(0.0));
        assert_close(&Matrix::new(&weight, &weight.select(1, 0)).forward(&x), &x.matmul(&weight.tr()), 0.2);
    }
}
