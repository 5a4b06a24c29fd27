//! 16-bit codes in [tiles](super::tile): making them, and their exact integer products.
//!
//! A point is quantised to `quant_step * codes`, with a step of its own, and two codes make a 32-bit word.
//! One instruction multiplies both and adds them, so codes take half the time and half the memory of float32.
//!
//! Products are summed in 32 bits for a *chunk* of features, and the chunks in float32. As a vector, a row's
//! chunk of codes has a length of at most `2^15 - 1`, and a centre's at most `2^16 - 1`. So by Cauchy-Schwarz
//! their dot product fits in 32 bits, and partial sums that wrap around come out right in the end.
#![allow(clippy::needless_range_loop, reason = "a loop over an array by value is not always unrolled")]

#[cfg(target_arch = "x86_64")]
pub(crate) mod skylake;

use fearless_simd::{f32x16, i16x32, i32x16, prelude::*};

use super::tile::{Batch, CenterWords, HEADER, Line, QUANT_STEP, SQUARED_LENGTH, Scorer, score_batch};
use super::{Cpu, Lookahead, precondition, vectorized};

/// The features of a chunk. Shorter chunks would allow finer codes, but need more conversions to float32.
pub(crate) const CHUNK: usize = 128;

/// The limits on a chunk's length before its codes are rounded. Rounding adds at most `sqrt(CHUNK) / 2 < 6`,
/// and the float32 arithmetic of the length adds less than 1.
const ROW_LENGTH: f32 = 32_760.0;
const CENTER_LENGTH: f32 = 65_528.0;

/// This floor keeps the inverse of a step finite. A very short point then gets coarse codes, which its error
/// covers.
pub(crate) const MIN_QUANT_STEP: f32 = 1e-15;

/// Adding this rounds a small float to an integer, whose two's complement is then in the lowest bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// Quantises a tile of an even number of features. Its header gets the squared lengths times `shortening`.
///
/// ```text
/// for each row:
///     quant_step = (the length of its longest chunk) / ROW_LENGTH
///     code[j] = round(features[j] / quant_step)
///     words[j] = code[2 j] in the low half, and code[2 j + 1] in the high half
/// ```
#[inline(always)]
pub(crate) fn quantize_tile<S: Simd>(
    simd: S,
    features: &[Line],
    shortening: f32,
    tile: &mut [Line],
    ahead: &mut Lookahead,
) {
    let (header, words) = tile.split_at_mut(HEADER);
    precondition!(features.len() == 2 * words.len());
    let zero = f32x16::splat(simd, 0.0);
    let mut longest = zero;
    for chunk in features.chunks(CHUNK) {
        let mut squares = [zero; 2];
        for two in chunk.as_chunks::<2>().0 {
            for (squares, line) in squares.iter_mut().zip(two) {
                *squares = line.load(simd).mul_add(line.load(simd), *squares);
            }
        }
        longest = longest.max(squares[0] + squares[1]);
    }
    let quant_step = (longest.sqrt() * (1.0 / ROW_LENGTH)).max(MIN_QUANT_STEP);
    let inverse = f32x16::splat(simd, 1.0) / quant_step;
    let mut squared_codes = zero;
    for (chunk, words) in features.chunks(CHUNK).zip(words.chunks_mut(CHUNK / 2)) {
        let mut squares = i32x16::splat(simd, 0);
        for ([even, odd], word) in chunk.as_chunks::<2>().0.iter().zip(words) {
            ahead.step();
            ahead.step();
            let even = even.load(simd).mul_add(inverse, ROUNDER).bitcast::<i32x16<S>>();
            let odd = odd.load(simd).mul_add(inverse, ROUNDER).bitcast::<i32x16<S>>();
            let codes = ((even & 0xffff) | (odd << 16)).bitcast::<i16x32<S>>();
            squares += codes.pairwise_dot_product(codes);
            word.store(codes.bitcast::<f32x16<S>>());
        }
        squared_codes += squares.to_float::<f32x16<S>>();
    }
    header[QUANT_STEP].store(quant_step);
    header[SQUARED_LENGTH].store(squared_codes * quant_step * quant_step * shortening);
}

/// The same for one centre, padded to a multiple of sixteen. No code exceeds `ROW_LENGTH`, and the
/// header holds `-2 quant_step`.
///
/// Returns the squared distance from the encoded point to the given one, in float32 arithmetic.
#[inline(always)]
pub(crate) fn quantize_center<S: Simd>(simd: S, point: &[f32], words: &mut [f32]) -> f32 {
    let (header, words) = words.split_at_mut(HEADER);
    let codes: &mut [i16] = bytemuck::cast_slice_mut(words);
    precondition!(point.len().is_multiple_of(16) && codes.len() == point.len());
    let zero = f32x16::splat(simd, 0.0);
    let mut longest = 0.0_f32;
    let mut largest = zero;
    for chunk in point.chunks(CHUNK) {
        let mut squares = zero;
        for values in chunk.as_chunks::<16>().0 {
            let values = f32x16::load_array_ref(simd, values);
            squares = values.mul_add(values, squares);
            largest = largest.max(values.abs());
        }
        longest = longest.max(squares.reduce_sum());
    }
    let quant_step =
        (longest.sqrt() / CENTER_LENGTH).max(largest.reduce_max() / ROW_LENGTH).max(MIN_QUANT_STEP);
    let inverse = 1.0 / quant_step;
    let mut squared_codes = 0.0;
    let mut squared_error = zero;
    for (chunk, codes) in point.chunks(CHUNK).zip(codes.chunks_mut(CHUNK)) {
        let mut squares = i32x16::splat(simd, 0);
        for (values, codes) in chunk.as_chunks::<16>().0.iter().zip(codes.as_chunks_mut::<16>().0) {
            let values = f32x16::load_array_ref(simd, values);
            let rounded = values.mul_add(inverse, ROUNDER);
            let gap = (rounded - ROUNDER).mul_sub(quant_step, values);
            squared_error = gap.mul_add(gap, squared_error);
            let rounded = rounded.bitcast::<i32x16<S>>() - ROUNDER.to_bits() as i32;
            squares += rounded * rounded;
            let (low, high) = rounded.split();
            low.relaxed_narrow(high).store_array(codes);
        }
        // A chunk's squares add up to less than 2^32.
        squared_codes += f64::from(squares.reduce_sum() as u32);
    }
    header[QUANT_STEP] = -2.0 * quant_step;
    header[SQUARED_LENGTH] = (squared_codes * f64::from(quant_step) * f64::from(quant_step)) as f32;
    squared_error.reduce_sum()
}

/// [`score_batch`] by the expanded square.
///
/// ```text
/// product = sum over chunks of float32(sum over j of code(X, j) * code(C, j))
/// score(X, C) = |X|^2 + |C|^2 - 2 * quant_step(X) * quant_step(C) * product
/// ```
pub(crate) fn score(
    cpu: Cpu,
    batch: Batch,
    centers: CenterWords,
    scores: &mut [Line],
    lowest: &mut [[Line; 2]],
) {
    #[cfg(target_arch = "x86_64")]
    if let super::Vectors::Skylake(simd, skylake) = cpu.vectors {
        return skylake.score(simd, batch, centers, scores, lowest);
    }
    vectorized!(cpu, |simd| score_with(simd, batch, centers, scores, lowest));
}

#[inline(always)]
fn score_with<S: Simd>(
    simd: S,
    batch: Batch,
    centers: CenterWords,
    scores: &mut [Line],
    lowest: &mut [[Line; 2]],
) {
    let codes =
        Codes { zero: i32x16::splat(simd, 0), add: add_products::<S>, finish: std::convert::identity };
    if const { S::f32s::LEN == 16 } {
        score_batch::<S, 8, true>(simd, codes, batch, centers, scores, lowest);
    } else {
        score_batch::<S, 4, false>(simd, codes, batch, centers, scores, lowest);
    }
}

#[inline(always)]
fn add_products<S: Simd>(totals: i32x16<S>, rows: &Line, center: f32) -> i32x16<S> {
    let center = f32x16::splat(totals.simd, center).bitcast::<i16x32<S>>();
    totals + rows.load(totals.simd).bitcast::<i16x32<S>>().pairwise_dot_product(center)
}

/// The scorer for 16-bit codes. Processors differ only in the type that holds the 32-bit sums of a tile's
/// rows.
struct Codes<Sums, Add, Finish> {
    zero: Sums,
    /// Adds the products of each row's two codes in a line with the two of a centre's word.
    add: Add,
    finish: Finish,
}

impl<S: Simd, Sums: Copy, Add, Finish> Scorer<S> for Codes<Sums, Add, Finish>
where
    Add: Fn(Sums, &Line, f32) -> Sums,
    Finish: Fn(Sums) -> i32x16<S>,
{
    #[inline(always)]
    fn score<const T: usize, const N: usize>(
        &self,
        simd: S,
        tiles: [&[Line]; T],
        centers: [&[f32]; N],
        ahead: &mut [Lookahead; T],
    ) -> [[f32x16<S>; N]; T] {
        let len = tiles[0].len();
        assert!(len > HEADER);
        for tile in 0..T {
            (0..HEADER).for_each(|_| ahead[tile].step());
        }
        let mut scores = [[f32x16::splat(simd, 0.0); N]; T];
        let mut first = HEADER;
        while first < len {
            let end = len.min(first + CHUNK / 2);
            let mut totals = [[self.zero; N]; T];
            let mut lines = tiles;
            let mut words = centers;
            (0..T).for_each(|tile| lines[tile] = &tiles[tile][first..end]);
            (0..N).for_each(|index| words[index] = &centers[index][first..end]);
            for word in 0..end - first {
                for tile in 0..T {
                    ahead[tile].step();
                }
                for index in 0..N {
                    for tile in 0..T {
                        totals[tile][index] =
                            (self.add)(totals[tile][index], &lines[tile][word], words[index][word]);
                    }
                }
            }
            for tile in 0..T {
                for index in 0..N {
                    scores[tile][index] += (self.finish)(totals[tile][index]).to_float::<f32x16<S>>();
                }
            }
            first = end;
        }
        for tile in 0..T {
            let (squared_length, quant_step) =
                (tiles[tile][SQUARED_LENGTH].load(simd), tiles[tile][QUANT_STEP].load(simd));
            for index in 0..N {
                let lengths = squared_length + centers[index][SQUARED_LENGTH];
                scores[tile][index] =
                    (scores[tile][index] * centers[index][QUANT_STEP]).mul_add(quant_step, lengths);
            }
        }
        scores
    }
}
