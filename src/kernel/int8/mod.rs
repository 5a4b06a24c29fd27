//! 8-bit codes: making them, and their exact integer products.
//!
//! A point is quantised to `quant_step * codes`, with a step of its own. Each back end has the layout
//! that suits its instructions. Where one operand must be unsigned, a row's bytes are its codes plus an
//! offset. A centre's words are its codes, and then for each chunk of them a correction that takes out
//! what the offset adds.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use fearless_simd::{Fallback, f32x16, i16x16, i32x16, prelude::*};

use super::precondition;

/// One 32-bit word of a point: four consecutive codes.
pub(crate) type Quad = [i8; 4];

/// The same word of sixteen centres.
pub(crate) type Quads = [Quad; 16];

/// Products of up to this many codes fit an `i32`, offset included.
pub(crate) const MAX_INT8_FEATURES: usize = 1 << 16;

/// A back end's integer products.
pub(crate) trait Products: Simd {
    /// The most rows whose totals for a panel fit in registers: 1, 4 or 8.
    const ROWS: usize;
    /// What is added to a row's codes to make them unsigned.
    const OFFSET: i32 = 0;
    /// The number of quads that share one correction.
    const CHUNK: usize = MAX_INT8_FEATURES / 4;

    /// The least quantisation step that keeps a padded point's codes within this back end's limits. By
    /// default those are ±127.
    #[inline(always)]
    fn min_quant_step(self, point: &[f32]) -> f32 {
        largest(self, point) / 127.0
    }

    #[inline(always)]
    fn correction(_chunk: &[Quad]) -> Quad {
        [0; 4]
    }

    /// The exact products of `N` rows with sixteen centres.
    ///
    /// ```text
    /// totals[r][c] = sum over j of code(rows[r], j) * code(centers, j, c)
    /// ```
    fn products<const N: usize>(self, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N];

    /// Adds the products of 32 bytes of a row and 32 codes of a centre to `totals`, spread over them in any
    /// way.
    ///
    /// ```text
    /// sum(totals) += sum over j in 0..32 of (code(row, j) + OFFSET) * code(center, j)
    /// ```
    #[inline(always)]
    fn add_products(self, mut totals: [i32; 8], row: &[Quad; 8], center: &[Quad; 8]) -> [i32; 8] {
        for (total, (row, center)) in totals.iter_mut().zip(row.iter().zip(center)) {
            *total += product(row, center);
        }
        totals
    }
}

#[inline(always)]
fn product(a: &Quad, b: &Quad) -> i32 {
    (0..4).map(|byte| i32::from(a[byte]) * i32::from(b[byte])).sum()
}

/// The preconditions of [`Products::products`].
#[inline(always)]
fn check_operands<S: Products>(simd: S, rows: &[&[Quad]], centers: &[Quads]) {
    precondition!(rows[0].len().is_multiple_of(4) && centers.len() == center_words(simd, rows[0].len()));
    precondition!(rows.iter().all(|row| row.len() == rows[0].len()));
}

impl Products for Fallback {
    const ROWS: usize = 1;

    #[inline(always)]
    fn products<const N: usize>(self, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N] {
        check_operands(self, &rows, centers);
        let mut totals = [[0; 16]; N];
        for (totals, row) in totals.iter_mut().zip(rows) {
            for (row, centers) in row.iter().zip(centers) {
                for (total, center) in totals.iter_mut().zip(centers) {
                    *total += product(row, center);
                }
            }
        }
        totals
    }
}

/// What quantising a point found. The encoded point is `quant_step * codes`.
pub(crate) struct Quantized {
    pub quant_step: f32,
    /// The squared length of the encoded point, rounded once.
    pub squared_length: f32,
    /// The squared distance from the encoded point to the given one, in float32 arithmetic.
    pub squared_error: f32,
}

/// The words that a centre takes: its `quads` of codes, and a correction for each chunk of them.
#[inline(always)]
pub(crate) fn center_words<S: Products>(_simd: S, quads: usize) -> usize {
    quads + quads.div_ceil(S::CHUNK)
}

/// Quantises a row that is padded to a multiple of sixteen.
#[inline(always)]
pub(crate) fn quantize_row<S: Products>(simd: S, point: &[f32], words: &mut [Quad]) -> Quantized {
    quantize(simd, point, S::OFFSET, words.as_flattened_mut())
}

/// Quantises a centre that is padded to a multiple of sixteen.
#[inline(always)]
pub(crate) fn quantize_center<S: Products>(simd: S, point: &[f32], words: &mut [Quad]) -> Quantized {
    precondition!(words.len() == center_words(simd, point.len() / 4));
    let (codes, corrections) = words.split_at_mut(point.len() / 4);
    let quantized = quantize(simd, point, 0, codes.as_flattened_mut());
    for (correction, chunk) in corrections.iter_mut().zip(codes.chunks(S::CHUNK)) {
        *correction = S::correction(chunk);
    }
    quantized
}

#[inline(always)]
fn largest<S: Simd>(simd: S, point: &[f32]) -> f32 {
    let mut largest = f32x16::splat(simd, 0.0);
    for values in point.as_chunks::<16>().0 {
        largest = largest.max(f32x16::load_array_ref(simd, values).abs());
    }
    largest.reduce_max()
}

/// ```text
/// quant_step = min_quant_step(point)
/// for j in 0..len:
///     code[j] = round(point[j] / quant_step)
///     bytes[j] = code[j] + offset
/// squared_length = quant_step^2 * sum_j code[j]^2
/// squared_error = sum_j (quant_step * code[j] - point[j])^2
/// ```
#[inline(always)]
fn quantize<S: Products>(simd: S, point: &[f32], offset: i32, bytes: &mut [i8]) -> Quantized {
    precondition!(
        point.len().is_multiple_of(16) && point.len() <= MAX_INT8_FEATURES && bytes.len() == point.len()
    );
    // The floor keeps the inverse finite. A very short point then gets coarse codes, which its measured error
    // covers.
    let quant_step = simd.min_quant_step(point).max(1e-15);
    let inverse = 1.0 / quant_step;
    let mut squares = i32x16::splat(simd, 0);
    let mut error = f32x16::splat(simd, 0.0);
    for (values, bytes) in point.as_chunks::<16>().0.iter().zip(bytes.as_chunks_mut::<16>().0) {
        let values = f32x16::load_array_ref(simd, values);
        let rounded = (values * inverse).round_ties_even();
        let gap = rounded.mul_sub(quant_step, values);
        error = gap.mul_add(gap, error);
        squares += (rounded * rounded).to_int::<i32x16<S>>();
        let (low, high) = rounded.to_int::<i32x16<S>>().split();
        let halved: i16x16<S> = low.relaxed_narrow(high);
        let (low, high) = halved.split();
        (low.relaxed_narrow(high) + offset as i8).store_array(bytes);
    }
    Quantized {
        quant_step,
        squared_length: (f64::from(squares.reduce_sum()) * f64::from(quant_step) * f64::from(quant_step))
            as f32,
        squared_error: error.reduce_sum(),
    }
}
