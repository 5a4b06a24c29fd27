//! Makes 8-bit codes. Each point has a quantisation step of its own, and a row has two *planes* of codes:
//!
//! ```text
//! point = quant_step * (high + low / LOW_UNITS), nearly
//! ```
//!
//! The kernels multiply the high plane alone. The low plane holds what that leaves out.

use bytemuck::cast;
use fearless_simd::{f32x8, f32x16, i8x16, i16x16, i32x16, prelude::*};

use super::{Format, MAX_INT8_FEATURES, Quad, Quads};
use crate::kernel::int16::MIN_QUANT_STEP;
use crate::kernel::precondition;
use crate::kernel::tile::Line;

/// The words of a *chunk*, in a format that adds a chunk's products in 16 bits.
pub(super) const CHUNK: usize = 8;
/// In such a format, the limit on the length of the sixteen codes whose products share a 16-bit sum, before
/// they are rounded. Rounding adds at most `sqrt(16) / 2`, and the 0.1 covers the arithmetic of the length.
const MAX_CHUNK_LENGTH: f32 = 181.0 - 2.0 - 0.1;

/// The units of the low plane in one of the high plane. Half a step is then 127 of them, which fits a byte.
pub(crate) const LOW_UNITS: i16 = 254;

/// What quantising a point found of its high plane. The encoded point is `quant_step * high`.
pub(crate) struct Quantized<T = f32> {
    pub quant_step: T,
    /// The squared length of the encoded point. It is rounded once, or in a tile three times.
    pub squared_length: T,
    /// The squared distance from the encoded point to the given one, in float32 arithmetic.
    pub squared_error: T,
}

/// Quantises a row that is padded to a multiple of sixteen. `low` may be empty, if it is not wanted.
#[inline(always)]
pub(crate) fn quantize_row<S: Simd>(
    simd: S,
    format: Format,
    point: &[f32],
    high: &mut [Quad],
    low: &mut [Quad],
) -> Quantized {
    let step = min_quant_step(simd, format, point);
    quantize(simd, point, step, format.offset, high.as_flattened_mut(), low.as_flattened_mut())
}

/// Quantises a centre that is padded to a multiple of sixteen.
#[inline(always)]
pub(crate) fn quantize_center<S: Simd>(
    simd: S,
    format: Format,
    point: &[f32],
    words: &mut [Quad],
) -> Quantized {
    let len = point.len() / 4;
    precondition!(words.len() == format.center_words(len));
    let (codes, corrections) = words.split_at_mut(len.next_multiple_of(16));
    let (codes, padding) = codes.split_at_mut(len);
    let step = min_quant_step(simd, format, point);
    let quantized = quantize(simd, point, step, 0, codes.as_flattened_mut(), &mut []);
    padding.fill([0; 4]);
    if !format.has_chunks {
        corrections[0] = cast(-offset_product(format, codes));
        return quantized;
    }
    for (correction, chunk) in corrections.iter_mut().zip(codes.chunks(CHUNK)) {
        let mut sums = [0_i16; 2];
        for quad in chunk {
            let [a, b, c, d] = quad.map(i16::from);
            sums = [sums[0] + a + b, sums[1] + c + d];
        }
        *correction = cast(sums.map(|sum| sum.wrapping_mul(-format.offset as i16)));
    }
    quantized
}

/// Quantises sixteen points into a panel, as [`quantize_center`] does each. They have a lane each in `features`.
#[inline(always)]
pub(crate) fn quantize_tile<S: Simd>(
    simd: S,
    format: Format,
    features: &[Line],
    panel: &mut [Quads],
) -> Quantized<f32x16<S>> {
    let (zero, no_sum) = (f32x16::splat(simd, 0.0), i32x16::splat(simd, 0));
    let (mut largest, mut longest) = (zero, zero);
    for chunk in features.chunks(4 * CHUNK) {
        let mut squares = [zero; 2];
        for (feature, line) in chunk.iter().enumerate() {
            largest = largest.max(line.load(simd).abs());
            squares[feature / 2 % 2] += line.load(simd) * line.load(simd);
        }
        longest = if format.has_chunks { longest.max(squares[0].max(squares[1])) } else { zero };
    }
    let quant_step = (largest / format.max_code).max(longest.sqrt() / MAX_CHUNK_LENGTH).max(MIN_QUANT_STEP);
    let inverse = (zero + 1.0) / quant_step;
    let (lines, corrections) = panel.split_at_mut(features.len().div_ceil(64) * 16);
    let (mut squares, mut squared_error, mut total) = (no_sum, zero, no_sum);
    for (chunk, lines) in lines.chunks_mut(CHUNK).enumerate() {
        let mut sums = [no_sum; 2];
        for (word, line) in (chunk * CHUNK..).zip(lines) {
            let mut bytes = no_sum;
            for byte in 0..4 {
                let values = features.get(4 * word + byte).copied().unwrap_or_default().load(simd);
                let rounded = (values * inverse).round_ties_even();
                let (gap, codes) = (rounded.mul_sub(quant_step, values), rounded.to_int::<i32x16<S>>());
                squared_error = gap.mul_add(gap, squared_error);
                squares += codes * codes;
                sums[byte / 2] += codes;
                bytes |= (codes & 0xff) << (8 * byte as u32);
            }
            *line = cast(bytes.to_array());
        }
        total += sums[0] + sums[1];
        if let Some(correction) = corrections.get_mut(chunk).filter(|_| format.has_chunks) {
            *correction =
                cast((((sums[0] * -format.offset) & 0xffff) | ((sums[1] * -format.offset) << 16)).to_array());
        }
    }
    if !format.has_chunks {
        corrections[0] = cast((total * -format.offset).to_array());
    }
    Quantized {
        quant_step,
        squared_length: squares.to_float::<f32x16<S>>() * quant_step * quant_step,
        squared_error,
    }
}

/// What a row's offset adds to its product with a centre's `codes`.
#[inline(always)]
pub(crate) fn offset_product(format: Format, codes: &[Quad]) -> i32 {
    format.offset * codes.as_flattened().iter().map(|&code| i32::from(code)).sum::<i32>()
}

/// The least step that keeps a point's codes within the format's limits.
#[inline(always)]
fn min_quant_step<S: Simd>(simd: S, format: Format, point: &[f32]) -> f32 {
    let mut largest = f32x16::splat(simd, 0.0);
    for values in point.as_chunks::<16>().0 {
        largest = largest.max(f32x16::load_array_ref(simd, values).abs());
    }
    let mut longest = 0.0_f32;
    for chunk in point.chunks(4 * CHUNK).filter(|_| format.has_chunks) {
        let mut squares = f32x8::splat(simd, 0.0);
        for values in chunk.as_chunks::<8>().0 {
            let values = f32x8::load_array_ref(simd, values);
            squares = values.mul_add(values, squares);
        }
        let (low, high) = squares.split();
        let [a, b, c, d] = (low + high).to_array();
        longest = longest.max((a + b).max(c + d));
    }
    (largest.reduce_max() / format.max_code).max(longest.sqrt() / MAX_CHUNK_LENGTH).max(MIN_QUANT_STEP)
}

/// ```text
/// for j in 0..len:
///     code[j] = round(point[j] / quant_step)
///     high[j] = code[j] + offset
///     low[j] = round((point[j] / quant_step - code[j]) * LOW_UNITS)
/// squared_length = quant_step^2 * sum_j code[j]^2
/// squared_error = sum_j (quant_step * code[j] - point[j])^2
/// ```
#[inline(always)]
fn quantize<S: Simd>(
    simd: S,
    point: &[f32],
    quant_step: f32,
    offset: i32,
    high: &mut [i8],
    low: &mut [i8],
) -> Quantized {
    precondition!(point.len().is_multiple_of(16) && point.len() <= MAX_INT8_FEATURES);
    precondition!(high.len() == point.len() && (low.is_empty() || low.len() == point.len()));
    let inverse = 1.0 / quant_step;
    let mut squares = i32x16::splat(simd, 0);
    let mut error = f32x16::splat(simd, 0.0);
    let mut low = low.as_chunks_mut::<16>().0.iter_mut();
    for (values, high) in point.as_chunks::<16>().0.iter().zip(high.as_chunks_mut::<16>().0) {
        let values = f32x16::load_array_ref(simd, values);
        let steps = values * inverse;
        let rounded = steps.round_ties_even();
        let gap = rounded.mul_sub(quant_step, values);
        error = gap.mul_add(gap, error);
        squares += (rounded * rounded).to_int::<i32x16<S>>();
        (to_bytes(rounded) + offset as i8).store_array(high);
        if let Some(low) = low.next() {
            to_bytes(((steps - rounded) * f32::from(LOW_UNITS)).round_ties_even()).store_array(low);
        }
    }
    Quantized {
        quant_step,
        squared_length: (f64::from(squares.reduce_sum()) * f64::from(quant_step) * f64::from(quant_step))
            as f32,
        squared_error: error.reduce_sum(),
    }
}

/// For whole numbers within ±127.
#[inline(always)]
fn to_bytes<S: Simd>(codes: f32x16<S>) -> i8x16<S> {
    let (low, high) = codes.to_int::<i32x16<S>>().split();
    let halved: i16x16<S> = low.relaxed_narrow(high);
    let (low, high) = halved.split();
    low.relaxed_narrow(high)
}
