//! The innermost loops, for each instruction set. All give the same bits.

use super::{BLOCK, Block, PANEL, Quad};

pub const MAX_ROWS: usize = 6;
const QUADS_A_BLOCK: usize = BLOCK / 4;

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
    Avx512Vnni,
}

impl Kernel {
    /// Slowest first.
    pub fn available() -> Vec<Self> {
        let kernels = std::iter::once(Instructions::Portable);
        #[cfg(target_arch = "x86_64")]
        let kernels = {
            let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
            let vnni = avx2 && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni");
            kernels.chain(avx2.then_some(Instructions::Avx2)).chain(vnni.then_some(Instructions::Avx512Vnni))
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

    /// Rounds `values` to steps from -127 to 127. Returns the size of a step, and the sum of the results.
    pub fn quantize(self, values: &[f32], steps: &mut [i8]) -> (f32, i32) {
        match self.0 {
            Instructions::Portable => quantize(values, steps),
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
            Instructions::Avx512Vnni => unsafe { x86::quantize_row_avx512(row, blocks) },
        }
    }

    pub fn free_rows(self) -> usize {
        match self.0 {
            Instructions::Portable => 1,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => 4,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512Vnni => { static F: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| std::env::var("FREE").map_or(12, |v| v.parse().unwrap())); *F } // TUNE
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
            Instructions::Avx512Vnni => unsafe { x86::VNNI[sums.len() - 1](tile, sums) },
        }
    }
}

/// Written in the forms that the compiler vectorises.
#[inline(always)]
fn quantize(values: &[f32], steps: &mut [i8]) -> (f32, i32) {
    /// Adding it leaves a small float, rounded, in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let largest = f32::from_bits(values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max));
    let factor = 127.0 / largest.max(1e-30);
    let mut sum = 0;
    for (step, value) in steps.iter_mut().zip(values) {
        *step = (value * factor + ROUNDER).to_bits() as i8;
        sum += i32::from(*step);
    }
    (largest / 127.0, sum)
}

#[inline(always)]
fn quantize_row(row: &[f32], blocks: &mut [Block]) {
    for (part, block) in row.chunks(BLOCK).zip(blocks) {
        // A whole block's length is known to the compiler.
        let (scale, sum) = match part.first_chunk::<BLOCK>() {
            Some(whole) => quantize(whole, &mut block.values),
            None => quantize(part, &mut block.values),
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

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, array::from_fn};

    use super::{Block, PANEL, QUADS_A_BLOCK, Tile};

    /// Needs its instruction set, and a tile of as many rows as it was made for.
    type Multiply = unsafe fn(&Tile, &mut [[f32; PANEL]]);
    pub const AVX2: [Multiply; 4] = [avx2::<1>, avx2::<2>, avx2::<3>, avx2::<4>];
    pub const VNNI: [Multiply; 6] = [vnni::<1>, vnni::<2>, vnni::<3>, vnni::<4>, vnni::<5>, vnni::<6>];

    #[target_feature(enable = "avx2")]
    pub fn quantize(values: &[f32], steps: &mut [i8]) -> (f32, i32) {
        super::quantize(values, steps)
    }

    #[target_feature(enable = "avx2")]
    pub fn quantize_row_avx2(row: &[f32], blocks: &mut [Block]) {
        super::quantize_row(row, blocks);
    }

    #[target_feature(enable = "avx512f")]
    pub fn quantize_row_avx512(row: &[f32], blocks: &mut [Block]) {
        super::quantize_row(row, blocks);
    }

    #[inline(always)]
    fn four_inputs(block: &Block, quad: usize) -> i32 {
        i32::from_le_bytes(block.values.as_chunks::<4>().0[quad].map(i8::cast_unsigned))
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    fn vnni<const ROWS: usize>(tile: &Tile, sums: &mut [[f32; PANEL]]) {
        // At a slow pace, one prefetch for every four quads reaches each cache line.
        if tile.pace > 16 { vnni_loop::<ROWS, true>(tile, sums) } else { vnni_loop::<ROWS, false>(tile, sums) }
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    fn vnni_loop<const ROWS: usize, const IS_FETCHING: bool>(tile: &Tile, sums: &mut [[f32; PANEL]]) {
        let (width, mut ahead) = (tile.blocks.len() / ROWS, tile.ahead);
        let mut totals = [[_mm512_setzero_ps(); 2]; ROWS];
        for (at, quads) in tile.quads.as_chunks::<QUADS_A_BLOCK>().0.iter().enumerate() {
            let blocks: [&Block; ROWS] = from_fn(|row| &tile.blocks[row * width + at]);
            let mut dots = [[_mm512_setzero_si512(); 2]; ROWS];
            for row in 0..ROWS {
                dots[row] = [_mm512_set1_epi32(blocks[row].offset); 2];
            }
            for (index, quad) in quads.iter().enumerate() {
                if IS_FETCHING {
                    _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
                    _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(tile.pace / 2).cast());
                    ahead = ahead.wrapping_add(tile.pace);
                } else if index % 4 == 0 {
                    _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
                    ahead = ahead.wrapping_add(4 * tile.pace);
                }
                // SAFETY: both types are 128 bytes that may hold anything.
                let weights: [__m512i; 2] = unsafe { std::mem::transmute(quad.0) };
                for row in 0..ROWS {
                    let inputs = _mm512_set1_epi32(four_inputs(blocks[row], index));
                    for half in 0..2 {
                        dots[row][half] = _mm512_dpbusd_epi32(dots[row][half], weights[half], inputs);
                    }
                }
            }
            for row in 0..ROWS {
                let scale = _mm512_set1_ps(blocks[row].scale);
                for half in 0..2 {
                    totals[row][half] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(dots[row][half]), scale, totals[row][half]);
                }
            }
        }
        for (sums, totals) in sums.iter_mut().zip(totals) {
            // SAFETY: both types are 32 floats.
            *sums = unsafe { std::mem::transmute::<[__m512; 2], [f32; PANEL]>(totals) };
        }
    }

    /// Multiplies the weights' magnitudes by inputs that take over their signs, which cannot overflow 16 bits.
    #[target_feature(enable = "avx2,fma")]
    fn avx2<const ROWS: usize>(tile: &Tile, sums: &mut [[f32; PANEL]]) {
        let (width, mut ahead) = (tile.blocks.len() / ROWS, tile.ahead);
        let (ones, sign_bits) = (_mm256_set1_epi16(1), _mm256_set1_epi8(i8::MIN));
        let mut totals = [[_mm256_setzero_ps(); 4]; ROWS];
        for (at, quads) in tile.quads.as_chunks::<QUADS_A_BLOCK>().0.iter().enumerate() {
            let blocks: [&Block; ROWS] = from_fn(|row| &tile.blocks[row * width + at]);
            for half in [0, 2] {
                let mut dots = [[_mm256_setzero_si256(); 2]; ROWS];
                for (index, quad) in quads.iter().enumerate() {
                    _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
                    ahead = ahead.wrapping_add(tile.pace / 2);
                    // SAFETY: both types are 128 bytes that may hold anything.
                    let stored: &[__m256i; 4] = unsafe { &*std::ptr::from_ref(quad).cast() };
                    for part in 0..2 {
                        let weights = _mm256_xor_si256(stored[half + part], sign_bits);
                        let magnitudes = _mm256_abs_epi8(weights);
                        for row in 0..ROWS {
                            let inputs = _mm256_sign_epi8(_mm256_set1_epi32(four_inputs(blocks[row], index)), weights);
                            let products = _mm256_madd_epi16(_mm256_maddubs_epi16(magnitudes, inputs), ones);
                            dots[row][part] = _mm256_add_epi32(dots[row][part], products);
                        }
                    }
                }
                for row in 0..ROWS {
                    let scale = _mm256_set1_ps(blocks[row].scale);
                    for (total, dot) in totals[row][half..].iter_mut().zip(dots[row]) {
                        *total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dot), scale, *total);
                    }
                }
            }
        }
        for (sums, totals) in sums.iter_mut().zip(totals) {
            // SAFETY: both types are 32 floats.
            *sums = unsafe { std::mem::transmute::<[__m256; 4], [f32; PANEL]>(totals) };
        }
    }
}
