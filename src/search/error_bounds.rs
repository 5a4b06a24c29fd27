//! The filters' error bounds. docs/error-budgets.md derives each, in the same notation.
//!
//! `x` and `c` are a row and a centre after [`Scaling`], in real arithmetic. `X` and `C` are their encoded
//! forms, `D = d(X, C)`, and `n` is the number of features.

use fearless_simd::Simd;

use super::scaling::Scaling;
use crate::base::float::{MIN_EXPONENT, U32, power_of_two};
use crate::base::limits::MAX_FEATURES;
use crate::exact::referee::ESTIMATE_ERROR;
use crate::kernel::float64::REFEREE_ERROR;
use crate::kernel::panel::RowMeta;
use crate::kernel::{int8, int16};

/// `|root(score) - d| <= relative * d + per_norm * |row| + absolute`, for a scaled row and any centre.
///
/// For float32, `|row|` is the Manhattan norm.
#[derive(Clone, Copy)]
pub(crate) struct ErrorBound {
    pub relative: f32,
    pub per_norm: f32,
    pub absolute: f32,
}

impl ErrorBound {
    /// The part of the error that does not depend on the distance.
    #[inline(always)]
    pub fn error(self, norm: f32) -> f32 {
        norm * self.per_norm + self.absolute
    }
}

/// The relative margin between a referee's cost and a float32 bound on its distance.
///
/// It covers the estimate that a bound is made from, the cost that it is later held against, and its cast.
pub(super) const COST_MARGIN: f64 = 16.0 * U32 as f64;
const _: () = assert!(COST_MARGIN > 2.0 * (ESTIMATE_ERROR + 2.0 * REFEREE_ERROR + U32 as f64));

/// Below this relative error, first-order bounds hold once they are doubled. Beyond it there is no filter.
pub(super) const MAX_RELATIVE_ERROR: f32 = 0.125;

/// The relative error of a float32 distance over `n` features.
///
/// A term rounds four times, its sum `n - 1` times, and the root and the bound a few times more. Twice
/// `(n + 16) * U32` covers those, and the referee's own error.
pub(super) fn relative_error(n_features: usize) -> f32 {
    2.0 * (n_features as f32 + 16.0) * U32
}

/// The error from casting coordinates to float32, as a share of `|x|_1`.
///
/// In the metric's own norm, `|X - x| <= U32 |x| <= U32 |x|_1` and `|C - c| <= U32 |c| <= U32 (|x|_1 + d)`.
/// That makes `2 U32 |x|_1`, which is doubled, and a share of `d` that [`relative_error`] covers.
pub(super) const CAST_ERROR: f32 = 4.0 * U32;

/// The same for a ratio metric, such as Canberra, as an absolute error of each term: `2 U32`,
/// with room to spare.
pub(super) const RATIO_TERM_ERROR: f64 = 8.0 * U32 as f64;

/// The absolute error of a distance whose squares underflow, in scaled units.
pub(super) fn underflow_error(n_features: usize, scale: f64) -> f64 {
    // Each float32 square loses less than 2^-126, and the root of their sum is below 2^-51.
    const FLOAT32: f64 = power_of_two(-48);
    const _: () = assert!(FLOAT32 * FLOAT32 > MAX_FEATURES as f64 * f32::MIN_POSITIVE as f64);
    // Each of the referee's loses at most 2^-1075, in the data's own units.
    const FLOAT64: f64 = power_of_two(MIN_EXPONENT / 2 + 2);
    FLOAT32 + scale * (n_features as f64).sqrt() * FLOAT64
}

/// `g` in `|fl(|X|^2 + |C|^2 - 2 X.C) - D^2| <= g (|X|^2 + |C|^2)`, where the product adds `terms` floats.
///
/// The product of 8-bit codes is exact, and has `terms = 0`.
pub(super) fn expansion_error(terms: usize) -> f32 {
    2.0 * (terms as f32 + 4.0) * U32
}

/// The same for 16-bit codes, whose product and whose `|X|^2` each add a float for each chunk.
#[inline(always)]
pub(super) fn int16_error(n_features: usize) -> f32 {
    expansion_error(n_features.div_ceil(int16::CHUNK) + 1)
}

/// The share by which a tile of codes lowers `|X|^2`, as [`expanded_meta`] does.
#[inline(always)]
pub(super) fn length_lowering(n_features: usize) -> f32 {
    4.0 * int16_error(n_features)
}

/// The metadata of a row that is scored by the expanded square.
///
/// Since `|C|^2 <= 2 |X|^2 + 2 D^2`, a score is off by at most `3 g |X|^2 + 2 g D^2`. With `|X|^2` lowered by
/// `4 g |X|^2`, and a margin of twice that,
///
/// ```text
/// score <= (1 + 2 g) D^2    and    (1 - 2 g) D^2 <= score + rounding_margin.
/// ```
#[inline(always)]
pub(super) fn expanded_meta(squared_length: f32, terms: usize, error: f32) -> RowMeta {
    let lowering = 4.0 * expansion_error(terms) * squared_length;
    RowMeta { factor: 0.0, squared_length: squared_length - lowering, rounding_margin: 2.0 * lowering, error }
}

/// At least `|X - x|` for 8-bit codes: the distance that quantising measured, and the error of
/// the cast before it.
#[inline(always)]
pub(crate) fn quantization_error<S: Simd>(
    simd: S,
    scaling: &Scaling,
    scaled: &[f32],
    quantized: &int8::Quantized,
) -> f32 {
    quantized.squared_error.sqrt() * (1.0 + scaling.error_bound.relative) + scaling.error(simd, scaled)
}
