//! Matrix products in 8 bits on the CPU.
//!
//! Weights have a scale for each output, and inputs one for every 64 values of a row. So an outlier coarsens only its own
//! block, and a row's result never depends on what shares its batch. libtorch's dynamic quantisation offers neither.

mod kernels;

use tch::{Device, Kind, Tensor};

use self::kernels::{Kernel, Tile};
use super::threads::parallel_for;

/// Inputs that share a scale.
const BLOCK: usize = 64;
/// Outputs that are computed together.
const PANEL: usize = 32;
/// Rows that stay in the cache while the weights stream past.
const BAND: usize = 96;
/// The weights in a thread's unit of work.
const TASK_WEIGHTS: usize = 1 << 17;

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

/// A buffer whose parts are written by different threads.
struct Disjoint<T>(*mut T);

// SAFETY: each user gives its tasks parts that do not overlap.
unsafe impl<T: Send> Sync for Disjoint<T> {}

impl<T> Disjoint<T> {
    /// # Safety
    /// The part must lie in the buffer, and no other task may use it.
    #[expect(clippy::mut_from_ref)]
    unsafe fn part(&self, start: usize, length: usize) -> &mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(start), length) }
    }
}

impl Matrix {
    /// `weight` is `[outputs, inputs]` and `bias` is `[outputs]`.
    pub fn new(weight: &Tensor, bias: &Tensor) -> Self {
        let (weight, bias) = (Floats::new(weight), Floats::new(bias));
        let outputs = bias.values().len();
        let (weight, inputs) = (weight.values(), weight.values().len() / outputs);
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
            for (column, (row, scale)) in weight[panel * PANEL * inputs..].chunks(inputs).zip(scales).enumerate() {
                *scale = kernel.quantize(row, &mut values).0;
                for (quad, four) in quads.iter_mut().zip(values.as_chunks::<4>().0) {
                    quad.0[column] = four.map(|value| value as u8 ^ 128);
                }
            }
        });
        Self { quads, scales, bias: bias.values().to_vec(), inputs, kernel }
    }

    /// `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let (mut shape, outputs) = (x.size(), self.bias.len());
        assert_eq!(shape.pop(), Some(self.inputs as i64), "the input's width is not the layer's");
        shape.push(outputs as i64);
        let (blocks, width) = (self.quantize(Floats::new(x).values()), self.inputs.div_ceil(BLOCK));
        let y = Tensor::empty(shape, (Kind::Float, Device::Cpu));
        let results = Disjoint(y.data_ptr().cast::<f32>());

        let (rows, depth, panels) = (blocks.len() / width, width * BLOCK / 4, outputs.div_ceil(PANEL));
        let panels_a_task = (TASK_WEIGHTS / (depth * 4 * PANEL)).max(1);
        let tasks_a_band = panels.div_ceil(panels_a_task);
        parallel_for(rows.div_ceil(BAND) * tasks_a_band, &|task| {
            let (first_row, first_panel) = (task / tasks_a_band * BAND, task % tasks_a_band * panels_a_task);
            let band = &blocks[first_row * width..rows.min(first_row + BAND) * width];
            let tiles = (band.len() / width).div_ceil(self.kernel.rows());
            let tile_rows = (band.len() / width).div_ceil(tiles);
            let mut sums = [[0.0; PANEL]; kernels::MAX_ROWS];
            for panel in first_panel..panels.min(first_panel + panels_a_task) {
                let (quads, columns) =
                    (&self.quads[panel * depth..][..depth], panel * PANEL..outputs.min((panel + 1) * PANEL));
                for (index, blocks) in band.chunks(tile_rows * width).enumerate() {
                    // The tiles share the work of fetching the next panel from memory.
                    let pace = size_of::<Quad>() / tiles;
                    let ahead = quads.as_ptr_range().end.cast::<u8>().wrapping_add(index * pace * depth);
                    let sums = &mut sums[..blocks.len() / width];
                    self.kernel.multiply(&Tile { quads, blocks, ahead, pace }, sums);
                    for (row, sums) in (first_row + index * tile_rows..).zip(sums) {
                        // SAFETY: `y` is `[rows, outputs]`, and no other task has these rows of this panel.
                        let results = unsafe { results.part(row * outputs + columns.start, columns.len()) };
                        scale_and_shift(sums, &self.scales[columns.clone()], &self.bias[columns.clone()], results);
                    }
                }
            }
        });
        y
    }

    /// Each row's blocks, row after row.
    fn quantize(&self, x: &[f32]) -> Vec<Block> {
        let block = |part: &[f32]| {
            let mut values = [0; BLOCK];
            let (scale, sum) = self.kernel.quantize(part, &mut values);
            Block { values, scale, offset: -128 * sum }
        };
        let mut blocks = Vec::with_capacity(x.len() / self.inputs * self.inputs.div_ceil(BLOCK));
        blocks.extend(x.chunks(self.inputs).flat_map(|row| row.chunks(BLOCK)).map(block));
        blocks
    }
}

/// Kept apart, so that the compiler knows that the slices do not overlap, and vectorises it.
#[inline(never)]
fn scale_and_shift(sums: &[f32], scales: &[f32], bias: &[f32], results: &mut [f32]) {
    for (((result, sum), scale), bias) in results.iter_mut().zip(sums).zip(scales).zip(bias) {
        *result = sum * scale + bias;
    }
}

/// A tensor that can be read as a slice.
struct Floats(Tensor);

impl Floats {
    fn new(tensor: &Tensor) -> Self {
        Self(tensor.to_device(Device::Cpu).to_kind(Kind::Float).contiguous())
    }

    fn values(&self) -> &[f32] {
        match self.0.numel() {
            0 => &[],
            // SAFETY: the tensor is contiguous float32 on the CPU, and lives as long as the slice.
            count => unsafe { std::slice::from_raw_parts(self.0.data_ptr().cast(), count) },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, seeded};

    /// Values from -1 to 1 that follow no pattern.
    fn values(rows: i64, columns: i64) -> Tensor {
        (Tensor::arange(rows * columns, (Kind::Double, Device::Cpu)).square() + 1)
            .sin()
            .to_kind(Kind::Float)
            .view([rows, columns])
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

        #[test]
        fn every_kernel_gives_the_float_product_whatever_shares_the_batch(rows in 1i64..110, inputs in 1i64..200, outputs in 1i64..100) {
            let (x, weight, bias) = (values(rows, inputs), values(outputs, inputs).flip(0), values(1, outputs).view([-1]));
            let mut matrix = Matrix::new(&weight, &bias);
            let y = matrix.forward(&x);
            assert_close(&y, &x.linear(&weight, Some(&bias)), 0.015 * (inputs as f64).sqrt());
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
