//! The power of two by which weights are multiplied before they multiply costs.
//!
//! Products of raw weights and costs can underflow, and then seeding, `tol` and the best of several runs
//! would depend on the weights' unit. The scaled weights do not: `w` and `2^j w` scale to the same values.
//! Means and medians are exact, and use the raw weights.

use crate::base::{PowerOfTwo, magnitude_bits};

/// Sums of weights times costs stay below `2^TOP_BITS`. That leaves room to divide by a random draw as small
/// as 2^-53.
const TOP_BITS: i32 = 960;

#[derive(Clone, Copy)]
pub(crate) struct WeightScale {
    pub exponent: i32,
    factor: PowerOfTwo,
}

impl WeightScale {
    pub const ONE: Self = Self { exponent: 0, factor: PowerOfTwo::ONE };

    /// The largest safe scale for `n_rows` weights below `2^weight_bits`, and costs up to `max_cost >= 1`.
    pub fn new(n_rows: usize, weight_bits: i32, max_cost: f64) -> Self {
        let exponent = TOP_BITS - magnitude_bits(n_rows as f64) - weight_bits - magnitude_bits(max_cost);
        Self { exponent, factor: PowerOfTwo::new(exponent) }
    }

    #[inline(always)]
    pub fn apply(self, weight: f64) -> f64 {
        self.factor.times(weight)
    }
}
