//! Cosine is Euclidean k-means on rows and centres of unit length.

/// What a row with no direction pays, whatever the centre.
pub(crate) const ZERO_ROW_COST: f64 = 1.0;

/// What scales a row of this length to unit length, or to zeros if it has none.
#[inline(always)]
pub(crate) fn divisor(length: f64) -> f64 {
    if length > 0.0 { length } else { f64::INFINITY }
}

/// Divides `values` by `length`, or zeroes them if it is zero.
#[inline(always)]
pub(crate) fn divide_by_length(values: &mut [f64], length: f64) {
    if length > 0.0 {
        values.iter_mut().for_each(|value| *value /= length);
    } else {
        values.fill(0.0);
    }
}
