//! The error bounds that several codecs share. docs/internals/error-bounds.md derives each, in the same
//! notation.
//!
//! `x` and `c` are a row and a centre after [`Scaling`], in real arithmetic. `X` and `C` are their encoded
//! forms, `D = d(X, C)`, and `n` is the number of features. `root` is the square root under Euclidean and
//! cosine, and does nothing under the other metrics.

use fearless_simd::Simd;

use super::scaling::Scaling;
use crate::base::{MAX_FEATURES, MIN_EXPONENT, ROUNDOFF_32, power_of_two};
use crate::exact::ESTIMATE_ERROR;
use crate::kernel::float64::REFEREE_ERROR;
use crate::kernel::panel::RowMeta;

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

/// The share by which a float32 bound that is made from one of the referee's costs is moved to the safe side.
///
/// It covers the error of that cost, the error of the cost that the bound is later compared with, and the
/// cast.
pub(super) const COST_SLACK: f64 = 16.0 * ROUNDOFF_32 as f64;
const _: () = assert!(COST_SLACK > 2.0 * (ESTIMATE_ERROR + 2.0 * REFEREE_ERROR + ROUNDOFF_32 as f64));

/// The bounds are derived to first order, and then doubled. That is valid below this relative error.
pub(super) const MAX_RELATIVE_ERROR: f32 = 0.125;

/// The relative error of a float32 distance over `n` features.
///
/// A term rounds four times, its sum `n - 1` times, and the root and the bound a few times more. Twice
/// `(n + 16) * ROUNDOFF_32` covers those, and the referee's own error.
pub(super) fn relative_error(n_features: usize) -> f32 {
    2.0 * (n_features as f32 + 16.0) * ROUNDOFF_32
}

/// The error from casting coordinates to float32, as a share of `|x|_1`.
///
/// In the metric's own norm, `|X - x| <= ROUNDOFF_32 |x| <= ROUNDOFF_32 |x|_1` and
/// `|C - c| <= ROUNDOFF_32 |c| <= ROUNDOFF_32 (|x|_1 + d)`. That makes `2 ROUNDOFF_32 |x|_1`, which is
/// doubled, and a share of `d` that [`relative_error`] covers.
pub(super) const CAST_ERROR: f32 = 4.0 * ROUNDOFF_32;

/// The same for a ratio metric, such as Canberra, as an absolute error of each term: `2 ROUNDOFF_32`,
/// with room to spare.
pub(super) const RATIO_TERM_ERROR: f64 = 8.0 * ROUNDOFF_32 as f64;

/// The absolute error of a distance whose squares underflow, in scaled units.
pub(super) fn underflow_error(n_features: usize, scale: f64) -> f64 {
    // Each float32 square loses less than 2^-126, and the root of their sum is below 2^-51.
    const FLOAT32: f64 = power_of_two(-48);
    const _: () = assert!(FLOAT32 * FLOAT32 > MAX_FEATURES as f64 * f32::MIN_POSITIVE as f64);
    // Each of the referee's loses at most 2^-1075, in the data's own units.
    const FLOAT64: f64 = power_of_two(MIN_EXPONENT / 2 + 2);
    FLOAT32 + scale * (n_features as f64).sqrt() * FLOAT64
}

/// The error `g` of the *expanded square*, whose dot product adds `terms` floats:
/// `|fl(|X|^2 + |C|^2 - 2 X.C) - D^2| <= g (|X|^2 + |C|^2)`.
///
/// The product of 8-bit codes is exact, and has `terms = 0`.
pub(super) fn expansion_error(terms: usize) -> f32 {
    2.0 * (terms as f32 + 4.0) * ROUNDOFF_32
}

/// The metadata of a row that is scored by the expanded square.
///
/// Since `|C|^2 <= 2 |X|^2 + 2 D^2`, a score is off by at most `3 g |X|^2 + 2 g D^2`. The first term would
/// make lower bounds depend on the row. So the stored `|X|^2` is lowered by `4 g |X|^2`, the rounding slack
/// is twice that, and
///
/// ```text
/// score <= (1 + 2 g) D^2    and    (1 - 2 g) D^2 <= score + rounding_slack.
/// ```
#[inline(always)]
pub(crate) fn expanded_meta(squared_length: f32, terms: usize, error: f32) -> RowMeta {
    let lowering = 4.0 * expansion_error(terms) * squared_length;
    RowMeta { factor: 0.0, squared_length: squared_length - lowering, rounding_slack: 2.0 * lowering, error }
}

/// At least `|X - x|` for a quantised point. `squared_error` is its squared distance from the float32 point
/// `scaled`, as summed in float32. The error of the cast to float32 comes on top.
#[inline(always)]
pub(crate) fn quantization_error<S: Simd>(
    simd: S,
    scaling: &Scaling,
    scaled: &[f32],
    squared_error: f32,
) -> f32 {
    squared_error.sqrt() * (1.0 + scaling.error_bound.relative) + scaling.cast_error(simd, scaled)
}
