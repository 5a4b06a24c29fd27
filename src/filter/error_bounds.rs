//! Error bounds.

use fearless_simd::Simd;

use super::scaling::Scaling;
use crate::kernel::int8;
use crate::kernel::panel::RowMeta;

/// The rounding of |x|^2 + |c|^2 - 2 x.c, as a share of |x|^2 + |c|^2, when the product adds `terms` floats.
pub(crate) fn expansion_error(terms: usize) -> f32 {
    (terms as f32 + 4.0) * f32::EPSILON
}

/// With that share g, and |c|^2 <= 2 |x|^2 + 2 d^2, a score is off by at most 3 g |x|^2 + 2 g d^2. Lowering
/// the row's norm by more than the first part leaves an error upwards that is relative only.
#[inline(always)]
pub(crate) fn expanded_meta(squared_length: f32, terms: usize, error: f32) -> RowMeta {
    let lowering = 4.0 * expansion_error(terms) * squared_length;
    RowMeta { factor: 0.0, squared_length: squared_length - lowering, rounding_margin: 2.0 * lowering, error }
}

/// How far a coded point may lie from the real one, whose placed form was coded.
#[inline(always)]
pub(crate) fn quantization_error<S: Simd>(
    simd: S,
    scaling: &Scaling,
    scaled: &[f32],
    quantized: &int8::Quantized,
) -> f32 {
    quantized.squared_error.sqrt() * (1.0 + scaling.error_bound.relative) + scaling.error(simd, scaled)
}
