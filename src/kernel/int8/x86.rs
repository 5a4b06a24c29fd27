//! 8-bit products on x86-64, where one operand must be unsigned.
//!
//! [`Products`] has the scalar code that each kernel here equals.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::{Avx2, Avx512, f32x8, kernel, prelude::*};

use super::{Products, Quad, Quads, check_operands, largest};

impl Products for Avx512 {
    const ROWS: usize = 8;
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn correction(chunk: &[Quad]) -> Quad {
        cast(-Self::OFFSET * chunk.as_flattened().iter().map(|&code| i32::from(code)).sum::<i32>())
    }

    #[inline(always)]
    fn products<const N: usize>(self, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N] {
        check_operands(self, &rows, centers);
        vnni(self, rows, centers)
    }

    #[inline(always)]
    fn add_products(self, totals: [i32; 8], row: &[Quad; 8], center: &[Quad; 8]) -> [i32; 8] {
        add_by_vnni(self, totals, row, center)
    }
}

kernel!(
    #[inline(always)]
    fn vnni<const N: usize>(_simd: Avx512, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N] {
        let (centers, correction) = centers.split_at(rows[0].len());
        let mut rows = rows;
        for row in &mut rows {
            *row = &row[..centers.len()];
        }
        let mut totals: [__m512i; N] = [cast(correction[0]); N];
        for (quad, centers) in centers.iter().enumerate() {
            for (total, row) in totals.iter_mut().zip(rows) {
                *total = _mm512_dpbusd_epi32(*total, _mm512_set1_epi32(cast(row[quad])), cast(*centers));
            }
        }
        cast(totals)
    }
);

kernel!(
    #[inline(always)]
    fn add_by_vnni(_simd: Avx512, totals: [i32; 8], row: &[Quad; 8], center: &[Quad; 8]) -> [i32; 8] {
        cast(_mm256_dpbusd_epi32(cast(totals), cast(*row), cast(*center)))
    }
);

/// AVX2 adds a chunk's products in 16 bits, which halves the multiplications. Two limits keep that exact.
///
/// - Codes are within ±90, and a row's bytes, with their offset, within 180. So a pair of products is at most
///   2 * 180 * 90 < 2^15, and `maddubs` cannot saturate.
/// - A 16-bit lane sums the first or the last two codes of each quad of a chunk. Those sixteen codes have
///   a length of at most 181, rounding included, so by Cauchy-Schwarz the lane's true sum is at most
///   181^2 < 2^15. Partial sums that wrap around come out right in the end.
impl Products for Avx2 {
    const ROWS: usize = 4;
    const OFFSET: i32 = 90;
    const CHUNK: usize = 8;

    #[inline(always)]
    fn min_quant_step(self, point: &[f32]) -> f32 {
        let mut longest = 0.0_f32;
        for chunk in point.chunks(4 * Self::CHUNK) {
            let mut squares = f32x8::splat(self, 0.0);
            for values in chunk.as_chunks::<8>().0 {
                let values = f32x8::load_array_ref(self, values);
                squares = values.mul_add(values, squares);
            }
            let (low, high) = squares.split();
            let [a, b, c, d] = (low + high).to_array();
            longest = longest.max((a + b).max(c + d));
        }
        // Rounding sixteen codes adds at most sqrt(16) / 2 = 2 to their length. The 0.1 covers the rounding
        // here.
        (largest(self, point) / Self::OFFSET as f32).max(longest.sqrt() / (181.0 - 2.0 - 0.1))
    }

    #[inline(always)]
    fn correction(chunk: &[Quad]) -> Quad {
        let mut sums = [0_i16; 2];
        for quad in chunk {
            let [a, b, c, d] = quad.map(i16::from);
            sums = [sums[0] + a + b, sums[1] + c + d];
        }
        cast(sums.map(|sum| sum.wrapping_mul(-Self::OFFSET as i16)))
    }

    #[inline(always)]
    fn products<const N: usize>(self, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N] {
        check_operands(self, &rows, centers);
        wrapping_chunks(self, rows, centers)
    }

    #[inline(always)]
    fn add_products(self, totals: [i32; 8], row: &[Quad; 8], center: &[Quad; 8]) -> [i32; 8] {
        add_widened(self, totals, row, center)
    }
}

kernel!(
    #[inline(always)]
    fn wrapping_chunks<const N: usize>(_simd: Avx2, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N] {
        let (centers, corrections) = centers.split_at(rows[0].len());
        let mut totals = [[_mm256_setzero_si256(); 2]; N];
        // The literal lengths unroll the loop. Rows are padded to four quads, so only a half
        // chunk can remain.
        macro_rules! add_chunk {
            ($chunk:expr, $correction:expr, $len:expr) => {{
                let quads = $chunk * Avx2::CHUNK..$chunk * Avx2::CHUNK + $len;
                let mut rows = rows;
                for row in &mut rows {
                    *row = &row[quads.clone()];
                }
                let mut sums: [[__m256i; 2]; N] = [cast(*$correction); N];
                for (quad, centers) in centers[quads].iter().enumerate() {
                    let centers: [__m256i; 2] = cast(*centers);
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let row = _mm256_set1_epi32(cast(row[quad]));
                        for (sum, centers) in sums.iter_mut().zip(centers) {
                            *sum = _mm256_add_epi16(*sum, _mm256_maddubs_epi16(row, centers));
                            #[allow(unsafe_code)]
                            // SAFETY: there is no instruction. The compiler only has to hold the sum in a
                            // register here. Without this, some build profiles reorder the additions and
                            // spill the operands.
                            unsafe {
                                asm!(
                                    "/* {0} */",
                                    inout(ymm_reg) * sum,
                                    options(nomem, nostack, preserves_flags)
                                );
                            }
                        }
                    }
                }
                for (total, sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                    *total = _mm256_add_epi32(*total, _mm256_madd_epi16(*sum, _mm256_set1_epi16(1)));
                }
            }};
        }
        let whole = centers.len() / Avx2::CHUNK;
        for (chunk, correction) in corrections[..whole].iter().enumerate() {
            add_chunk!(chunk, correction, Avx2::CHUNK);
        }
        if centers.len() % Avx2::CHUNK != 0 {
            add_chunk!(whole, &corrections[whole], Avx2::CHUNK / 2);
        }
        cast(totals)
    }
);

kernel!(
    #[inline(always)]
    fn add_widened(_simd: Avx2, totals: [i32; 8], row: &[Quad; 8], center: &[Quad; 8]) -> [i32; 8] {
        let twos = _mm256_maddubs_epi16(cast(*row), cast(*center));
        cast(_mm256_add_epi32(cast(totals), _mm256_madd_epi16(twos, _mm256_set1_epi16(1))))
    }
);
