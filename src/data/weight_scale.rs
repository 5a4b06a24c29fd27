//! The power of two by which weights are multiplied before they multiply costs.
//!
//! Products of raw weights and costs can underflow, and then seeding, `tol` and the best of several runs
//! would depend on the weights' unit. The scaled weights do not: `w` and `2^j w` scale to the same values.
//! Means and medians are exact, and use the raw weights.

use crate::base::float::{magnitude_bits, power_of_two_factors};

/// Sums of products stay below two to this power. The rest of the range is for a division by a draw of 2^-53.
const TOP_BITS: i32 = 960;

#[derive(Clone, Copy)]
pub(crate) struct WeightScale {
    pub exponent: i32,
    /// Two, since the exponent can exceed that of any float.
    factors: [f64; 2],
}

impl WeightScale {
    pub const ONE: Self = Self { exponent: 0, factors: [1.0; 2] };

    /// The largest safe scale for `n_rows` weights below `2^weight_bits`, and costs up to `max_cost >= 1`.
    pub fn new(n_rows: usize, weight_bits: i32, max_cost: f64) -> Self {
        let exponent = TOP_BITS - magnitude_bits(n_rows as f64) - weight_bits - magnitude_bits(max_cost);
        Self { exponent, factors: power_of_two_factors(exponent) }
    }

    #[inline(always)]
    pub fn apply(self, weight: f64) -> f64 {
        weight * self.factors[0] * self.factors[1]
    }
}
