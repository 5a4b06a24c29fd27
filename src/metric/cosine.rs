//! Cosine is Euclidean k-means on rows and centres of unit length.

use crate::kernel::{Cpu, exact};

/// What a row with no direction pays, whatever the centre.
pub(crate) const ZERO_ROW_COST: f64 = 1.0;

/// Divides `values` by `length`, or zeroes them if it is zero.
#[inline(always)]
pub(crate) fn shrink(values: &mut [f64], length: f64) {
    if length > 0.0 {
        values.iter_mut().for_each(|value| *value /= length);
    } else {
        values.fill(0.0);
    }
}

/// Scales a padded point to unit length, and returns the length that it had.
pub(crate) fn normalize(cpu: Cpu, point: &mut [f64]) -> f64 {
    let length = exact::squared_length(cpu, point).sqrt();
    shrink(point, length);
    length
}
