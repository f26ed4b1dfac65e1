//! The innermost loops, for each instruction set. All give the same bits.

#[cfg(target_arch = "x86_64")]
mod x86;

use super::{BLOCK, Block, PANEL, Quad};

pub const MAX_ROWS: usize = 6;
const QUADS_A_BLOCK: usize = BLOCK / 4;
/// Steps on each side of zero.
const WEIGHT_STEPS: f32 = 127.0;
/// With no more, two products fit 16 bits, which a CPU without VNNI needs to multiply at full speed.
const INPUT_STEPS: f32 = 64.0;

/// A few rows and one panel.
pub struct Tile<'a> {
    pub quads: &'a [Quad],
    /// Row after row.
    pub blocks: &'a [Block],
    /// Memory to prefetch, at `pace` bytes for each quad. It is never read, so it may be anywhere.
    pub ahead: *const u8,
    pub pace: usize,
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy)]
pub struct Kernel(Instructions);

#[derive(Clone, Copy)]
enum Instructions {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
}

impl Kernel {
    /// Slowest first.
    pub fn available() -> Vec<Self> {
        let kernels = std::iter::once(Instructions::Portable);
        #[cfg(target_arch = "x86_64")]
        let kernels = {
            let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
            let avx512 = avx2 && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
            let vnni = avx512 && is_x86_feature_detected!("avx512vnni");
            let sets = [(avx2, Instructions::Avx2), (avx512, Instructions::Avx512), (vnni, Instructions::Avx512Vnni)];
            kernels.chain(sets.into_iter().filter_map(|(has, instructions)| has.then_some(instructions)))
        };
        kernels.map(Self).collect()
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self(Instructions::Portable))
    }

    /// The most rows in a tile.
    pub fn rows(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => 4,
            _ => MAX_ROWS,
        }
    }

    /// Rounds weights to whole steps. Returns the size of a step, and the sum of the results.
    pub fn quantize(self, values: &[f32], steps: &mut [i8]) -> (f32, i32) {
        match self.0 {
            Instructions::Portable => quantize(values, steps, WEIGHT_STEPS),
            // SAFETY: every other kernel implies AVX2.
            #[cfg(target_arch = "x86_64")]
            _ => unsafe { x86::quantize(values, steps) },
        }
    }

    /// Quantises each block of a row on its own.
    pub fn quantize_row(self, row: &[f32], blocks: &mut [Block]) {
        match self.0 {
            Instructions::Portable => quantize_row(row, blocks),
            // SAFETY: the CPU has these instructions.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { x86::quantize_row_avx2(row, blocks) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 | Instructions::Avx512Vnni => unsafe { x86::quantize_row_avx512(row, blocks) },
        }
    }

    pub fn free_rows(self) -> usize {
        match self.0 {
            Instructions::Portable => 1,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => 6,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => 8,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512Vnni => 12,
        }
    }

    /// Sets `sums` to each row's dot products, before the weights' scales.
    pub fn multiply(self, tile: &Tile, sums: &mut [[f32; PANEL]]) {
        assert!(sums.len() <= self.rows() && tile.blocks.len() * QUADS_A_BLOCK == sums.len() * tile.quads.len());
        match self.0 {
            Instructions::Portable => portable(tile, sums),
            // SAFETY: the CPU has these instructions, and the tile has a whole row of blocks for each of the sums.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { x86::AVX2[sums.len() - 1](tile, sums) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => unsafe { x86::AVX512[sums.len() - 1](tile, sums) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512Vnni => unsafe { x86::VNNI[sums.len() - 1](tile, sums) },
        }
    }
}

/// Written in the forms that the compiler vectorises.
#[inline(always)]
fn quantize(values: &[f32], steps: &mut [i8], count: f32) -> (f32, i32) {
    /// Adding it leaves a small float, rounded, in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let largest = f32::from_bits(values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max));
    let factor = count / largest.max(1e-30);
    let mut sum = 0;
    for (step, value) in steps.iter_mut().zip(values) {
        *step = (value * factor + ROUNDER).to_bits() as i8;
        sum += i32::from(*step);
    }
    (largest / count, sum)
}

#[inline(always)]
fn quantize_row(row: &[f32], blocks: &mut [Block]) {
    for (part, block) in row.chunks(BLOCK).zip(blocks) {
        // A whole block's length is known to the compiler.
        let (scale, sum) = match part.first_chunk::<BLOCK>() {
            Some(whole) => quantize(whole, &mut block.values, INPUT_STEPS),
            None => quantize(part, &mut block.values, INPUT_STEPS),
        };
        (block.scale, block.offset) = (scale, -128 * sum);
    }
}

fn portable(tile: &Tile, sums: &mut [[f32; PANEL]]) {
    for (row, sums) in tile.blocks.chunks(tile.quads.len() / QUADS_A_BLOCK).zip(sums) {
        *sums = [0.0; PANEL];
        for (block, quads) in row.iter().zip(tile.quads.chunks(QUADS_A_BLOCK)) {
            let mut dots = [block.offset; PANEL];
            for (inputs, quad) in block.values.as_chunks::<4>().0.iter().zip(quads) {
                for (dot, weights) in dots.iter_mut().zip(quad.0) {
                    *dot += (0..4).map(|at| i32::from(inputs[at]) * i32::from(weights[at])).sum::<i32>();
                }
            }
            sums.iter_mut().zip(dots).for_each(|(sum, dot)| *sum = (dot as f32).mul_add(block.scale, *sum));
        }
    }
}
