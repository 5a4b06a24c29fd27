//! Products that use both planes of a row. Together the planes are 16-bit codes, which meet a centre's
//! [16-bit codes](crate::kernel::int16).

use fearless_simd::{f32x16, i16x32, prelude::*};

use super::quantize::LOW_UNITS;
use super::{Format, Quad};

/// `codes[j] = LOW_UNITS * (high[j] - offset) + low[j]`, which is within ±32,385.
#[inline(always)]
pub(crate) fn join_planes(format: Format, high: &[Quad], low: &[Quad], codes: &mut [i16]) {
    for (code, (high, &low)) in codes.iter_mut().zip(high.as_flattened().iter().zip(low.as_flattened())) {
        // Only a row that another thread has overwritten can wrap around.
        let high = i16::from(high.wrapping_sub(format.offset as i8));
        *code = high.wrapping_mul(LOW_UNITS).wrapping_add(i16::from(low));
    }
}

/// The dot product of two points' codes. Each two products are added exactly, and the rest in float32.
#[inline(always)]
pub(crate) fn product<S: Simd>(simd: S, a: &[[i16; 32]], b: &[[i16; 32]]) -> f32 {
    let mut sums = f32x16::splat(simd, 0.0);
    for (a, b) in a.iter().zip(b) {
        let twos = i16x32::load_array_ref(simd, a).pairwise_dot_product(i16x32::load_array_ref(simd, b));
        sums += twos.to_float::<f32x16<S>>();
    }
    sums.reduce_sum()
}

/// How often a term of [`product`] is rounded at most: in its conversion, its lane, and the sum of the lanes.
pub(crate) fn roundings(n_features: usize) -> usize {
    n_features.div_ceil(32) + 16
}
