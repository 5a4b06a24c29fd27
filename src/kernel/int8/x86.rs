//! 8-bit products on x86-64, where one operand must be unsigned.
//!
//! Each instruction set is a private unit type. It is made only inside a function that is compiled for those
//! instructions, so holding one proves that the processor has them.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;

use super::loops::{Block, Dot, pair_products, panel_products};
use super::quantize::CHUNK;
use super::{Format, Instructions, PanelJob, Quad, Quads};
use crate::kernel::Lookahead;
use crate::kernel::pairs::PairJob;

/// [`Dot::totals`] for all the instruction sets here. Each step serves several vectors at once.
#[inline]
#[target_feature(enable = "avx2")]
fn totals([a, b, c, d]: [[__m256i; 2]; 4]) -> [i32; 4] {
    let halve = |[low, high]: [__m256i; 2]| _mm256_add_epi32(low, high);
    // A horizontal addition does the same as these three instructions, but is slower on AMD processors.
    let join = |a, b| _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    let sums = join(join(halve(a), halve(c)), join(halve(b), halve(d)));
    cast(_mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums)))
}

pub(in crate::kernel) static AVX512_VNNI: Instructions = Instructions {
    format: Format::UNSIGNED,
    is_available: has_avx512_vnni,
    panels: avx512_panels,
    pairs: avx512_pairs,
};

pub(super) fn has_avx512_vnni() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni")
}

#[derive(Clone, Copy)]
struct Avx512Vnni;

impl Dot for Avx512Vnni {
    type Sums = __m512i;

    #[inline(always)]
    fn add_products(self, sums: __m512i, row: Quads, centers: Quads) -> __m512i {
        // SAFETY: `self` proves AVX-512 VNNI.
        unsafe { _mm512_dpbusd_epi32(sums, cast(row), cast(centers)) }
    }

    #[inline(always)]
    fn totals(self, sums: [Self::Sums; 4]) -> [i32; 4] {
        // SAFETY: `self` proves AVX2.
        unsafe { totals(cast(sums)) }
    }
}

#[target_feature(enable = "avx512f,avx512vnni")]
pub(super) fn avx512_panels(job: PanelJob) {
    match job.rows.len() {
        1 => panel_products::<_, 1, 1, 4>(Avx512Vnni, job),
        _ => panel_products::<_, 8, 4, 2>(Avx512Vnni, job),
    }
}

#[target_feature(enable = "avx512f,avx512vnni")]
pub(super) fn avx512_pairs(job: PairJob<Quad>, products: &mut [i32]) {
    pair_products(Avx512Vnni, job, products);
}

pub(in crate::kernel) static AVX_VNNI: Instructions = Instructions {
    format: Format::UNSIGNED,
    is_available: || is_x86_feature_detected!("avx2") && is_x86_feature_detected!("avxvnni"),
    panels: avx_vnni_panels,
    pairs: avx_vnni_pairs,
};

#[derive(Clone, Copy)]
struct AvxVnni;

impl Dot for AvxVnni {
    type Sums = [__m256i; 2];

    #[inline(always)]
    fn add_products(self, sums: Self::Sums, row: Quads, centers: Quads) -> Self::Sums {
        let (row, centers): (Self::Sums, Self::Sums) = (cast(row), cast(centers));
        // SAFETY: `self` proves AVX-VNNI.
        unsafe {
            [
                _mm256_dpbusd_avx_epi32(sums[0], row[0], centers[0]),
                _mm256_dpbusd_avx_epi32(sums[1], row[1], centers[1]),
            ]
        }
    }

    #[inline(always)]
    fn totals(self, sums: [Self::Sums; 4]) -> [i32; 4] {
        // SAFETY: `self` proves AVX2.
        unsafe { totals(cast(sums)) }
    }
}

#[target_feature(enable = "avx2,avxvnni")]
fn avx_vnni_panels(job: PanelJob) {
    match job.rows.len() {
        1 => panel_products::<_, 1, 1, 4>(AvxVnni, job),
        _ => panel_products::<_, 6, 4, 1>(AvxVnni, job),
    }
}

#[target_feature(enable = "avx2,avxvnni")]
fn avx_vnni_pairs(job: PairJob<Quad>, products: &mut [i32]) {
    pair_products(AvxVnni, job, products);
}

/// AVX2 has no instruction that adds 8-bit products in 32 bits. Adding those of a chunk in 16 bits halves the
/// multiplications, and two limits keep that exact.
///
/// - Codes are within ±90, and a row's bytes, with their offset, within 180. So a pair of products is at most
///   2 * 180 * 90 < 2^15, and `maddubs` cannot saturate.
/// - A 16-bit lane sums the first or the last two codes of each quad of a chunk. Those sixteen codes have
///   a length of at most 181, so by Cauchy-Schwarz the lane's true sum is at most 181^2 < 2^15. Partial sums
///   that wrap around come out right in the end.
pub(in crate::kernel) static AVX2: Instructions = Instructions {
    format: Format { offset: 90, max_code: 90.0, has_chunks: true },
    is_available: || is_x86_feature_detected!("avx2"),
    panels: avx2_panels,
    pairs: avx2_pairs,
};

#[derive(Clone, Copy)]
struct Avx2;

impl Dot for Avx2 {
    type Sums = [__m256i; 2];

    #[inline(always)]
    fn add_products(self, mut sums: Self::Sums, row: Quads, centers: Quads) -> Self::Sums {
        let (row, centers): (Self::Sums, Self::Sums) = (cast(row), cast(centers));
        for half in 0..2 {
            // SAFETY: `self` proves AVX2.
            unsafe {
                let twos = _mm256_maddubs_epi16(row[half], centers[half]);
                sums[half] = _mm256_add_epi32(sums[half], _mm256_madd_epi16(twos, _mm256_set1_epi16(1)));
            }
        }
        sums
    }

    #[inline(always)]
    fn totals(self, sums: [Self::Sums; 4]) -> [i32; 4] {
        // SAFETY: `self` proves AVX2.
        unsafe { totals(cast(sums)) }
    }
}

#[derive(Clone, Copy)]
struct Avx2Chunks;

impl Block for Avx2Chunks {
    #[inline(always)]
    fn products<const R: usize, const P: usize>(
        self,
        rows: [&[Quad]; R],
        panels: [&[Quads]; P],
        ahead: &mut Lookahead,
    ) -> [[[i32; 16]; R]; P] {
        let mut products = [[[0; 16]; R]; P];
        for panel in 0..P {
            // SAFETY: `self` proves AVX2.
            products[panel] = unsafe { products_by_chunks(rows, panels[panel], ahead) };
        }
        products
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn products_by_chunks<const R: usize>(
    rows: [&[Quad]; R],
    panel: &[Quads],
    ahead: &mut Lookahead,
) -> [[i32; 16]; R] {
    let len = rows[0].len();
    let (centers, corrections) = (&panel[..len], &panel[len.next_multiple_of(16)..]);
    let mut totals = [[_mm256_setzero_si256(); 2]; R];
    // The literal lengths unroll the loop. Rows are padded to four quads, so only a half chunk can remain.
    macro_rules! add_chunk {
        ($chunk:expr, $correction:expr, $len:expr) => {{
            let quads = $chunk * CHUNK..$chunk * CHUNK + $len;
            let mut rows = rows;
            for row in &mut rows {
                *row = &row[quads.clone()];
            }
            let mut sums: [[__m256i; 2]; R] = [cast(*$correction); R];
            for (quad, centers) in centers[quads].iter().enumerate() {
                let centers: [__m256i; 2] = cast(*centers);
                ahead.step();
                for (sums, row) in sums.iter_mut().zip(rows) {
                    let row = _mm256_set1_epi32(cast(row[quad]));
                    for (sum, centers) in sums.iter_mut().zip(centers) {
                        *sum = _mm256_add_epi16(*sum, _mm256_maddubs_epi16(row, centers));
                        // SAFETY: there is no instruction. The compiler only has to hold the sum in a
                        // register here. Without this, some build profiles reorder the additions and spill
                        // the operands.
                        unsafe {
                            asm!("/* {0} */", inout(ymm_reg) * sum, options(nomem, nostack, preserves_flags))
                        };
                    }
                }
            }
            for (total, sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                *total = _mm256_add_epi32(*total, _mm256_madd_epi16(*sum, _mm256_set1_epi16(1)));
            }
        }};
    }
    let whole = len / CHUNK;
    for (chunk, correction) in corrections[..whole].iter().enumerate() {
        add_chunk!(chunk, correction, CHUNK);
    }
    if !len.is_multiple_of(CHUNK) {
        add_chunk!(whole, &corrections[whole], CHUNK / 2);
    }
    cast(totals)
}

#[target_feature(enable = "avx2")]
fn avx2_panels(job: PanelJob) {
    match job.rows.len() {
        1 => panel_products::<_, 1, 1, 1>(Avx2Chunks, job),
        _ => panel_products::<_, 4, 2, 1>(Avx2Chunks, job),
    }
}

#[target_feature(enable = "avx2")]
fn avx2_pairs(job: PairJob<Quad>, products: &mut [i32]) {
    pair_products(Avx2, job, products);
}
