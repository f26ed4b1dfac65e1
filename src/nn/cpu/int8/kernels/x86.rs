//! The loops for AVX2, AVX-512 and AVX-512 VNNI.

use std::{arch::x86_64::*, array::from_fn};

use super::{Block, PANEL, QUADS_A_BLOCK, Tile, WEIGHT_STEPS};

/// Needs its instruction set, and a tile of as many rows as it was made for.
type Multiply = unsafe fn(&Tile, &mut [[f32; PANEL]]);
pub const AVX2: [Multiply; 4] = [avx2::<1>, avx2::<2>, avx2::<3>, avx2::<4>];
pub const AVX512: [Multiply; 6] = [avx512::<1>, avx512::<2>, avx512::<3>, avx512::<4>, avx512::<5>, avx512::<6>];
pub const VNNI: [Multiply; 6] = [vnni::<1>, vnni::<2>, vnni::<3>, vnni::<4>, vnni::<5>, vnni::<6>];

#[target_feature(enable = "avx2")]
pub fn quantize(values: &[f32], steps: &mut [i8]) -> (f32, i32) {
    super::quantize(values, steps, WEIGHT_STEPS)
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

/// Defines the 512-bit loop around one way to add four products to each sum.
macro_rules! wide_loop {
    ($name:ident, $inner:ident, $features:literal, $add_products:ident) => {
        #[target_feature(enable = $features)]
        fn $name<const ROWS: usize>(tile: &Tile, sums: &mut [[f32; PANEL]]) {
            // At a slow pace, one prefetch for every four quads reaches each cache line.
            if tile.pace > 16 { $inner::<ROWS, true>(tile, sums) } else { $inner::<ROWS, false>(tile, sums) }
        }

        #[target_feature(enable = $features)]
        fn $inner<const ROWS: usize, const IS_FETCHING: bool>(tile: &Tile, sums: &mut [[f32; PANEL]]) {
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
                            dots[row][half] = $add_products(dots[row][half], weights[half], inputs);
                        }
                    }
                }
                for row in 0..ROWS {
                    let scale = _mm512_set1_ps(blocks[row].scale);
                    for half in 0..2 {
                        totals[row][half] =
                            _mm512_fmadd_ps(_mm512_cvtepi32_ps(dots[row][half]), scale, totals[row][half]);
                    }
                }
            }
            for (sums, totals) in sums.iter_mut().zip(totals) {
                // SAFETY: both types are 32 floats.
                *sums = unsafe { std::mem::transmute::<[__m512; 2], [f32; PANEL]>(totals) };
            }
        }
    };
}

wide_loop!(vnni, vnni_loop, "avx512f,avx512vnni", _mm512_dpbusd_epi32);
wide_loop!(avx512, avx512_loop, "avx512f,avx512bw", add_products);

#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn add_products(sums: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
    _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(weights, inputs), _mm512_set1_epi16(1)))
}

#[target_feature(enable = "avx2,fma")]
fn avx2<const ROWS: usize>(tile: &Tile, sums: &mut [[f32; PANEL]]) {
    let (width, mut ahead) = (tile.blocks.len() / ROWS, tile.ahead);
    let ones = _mm256_set1_epi16(1);
    let mut totals = [[_mm256_setzero_ps(); 4]; ROWS];
    for (at, quads) in tile.quads.as_chunks::<QUADS_A_BLOCK>().0.iter().enumerate() {
        let blocks: [&Block; ROWS] = from_fn(|row| &tile.blocks[row * width + at]);
        for half in [0, 2] {
            let mut dots = [[_mm256_setzero_si256(); 2]; ROWS];
            for row in 0..ROWS {
                dots[row] = [_mm256_set1_epi32(blocks[row].offset); 2];
            }
            for (index, quad) in quads.iter().enumerate() {
                _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
                ahead = ahead.wrapping_add(tile.pace / 2);
                // SAFETY: both types are 128 bytes that may hold anything.
                let stored: &[__m256i; 4] = unsafe { &*std::ptr::from_ref(quad).cast() };
                for row in 0..ROWS {
                    let inputs = _mm256_set1_epi32(four_inputs(blocks[row], index));
                    for part in 0..2 {
                        let products = _mm256_madd_epi16(_mm256_maddubs_epi16(stored[half + part], inputs), ones);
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
