//! Exact sums of floats. They do not depend on the order of the terms, and so not on threads or partitions
//! either.

use bytemuck::{Pod, Zeroable};
use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::ToPrimitive;
use serde::{Deserialize, Serialize};

use super::float::{MIN_EXPONENT, split_float};

/// `numerator / denominator * 2^exponent`, rounded to the nearest float, ties to even.
pub(crate) fn round_ratio(numerator: BigInt, denominator: BigInt, exponent: i32) -> f64 {
    // A sum in units of 2^-1074 usually ends in about a thousand zero bits. Dropping them speeds up the
    // division.
    let zeros = numerator.trailing_zeros().unwrap_or(0) as i32;
    let numerator = numerator >> zeros;
    let exponent = exponent + zeros;
    let ratio = BigRational::new_raw(numerator << exponent.max(0), denominator << (-exponent).max(0));
    ratio.to_f64().unwrap_or(f64::NAN)
}

/// The float nearest to `units * 2^-1074`.
pub(crate) fn round_units(units: BigInt) -> f64 {
    round_ratio(units, 1.into(), MIN_EXPONENT)
}

/// The exact sum of the absolute values of finite floats, as 64 bins.
///
/// Bin `i` counts units of `2^(32 i - 1074)`. A term adds less than 2^85 to one bin, so 2^43 terms fit
/// without a carry.
#[derive(Clone, Copy, Default, Serialize, Deserialize, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct ExactSum([[u128; 32]; 2]);

#[allow(
    clippy::wrong_self_convention,
    reason = "it is a kilobyte, and `Copy` only so that it travels as bytes"
)]
impl ExactSum {
    #[inline(always)]
    pub fn add(&mut self, value: f64) {
        let (digits, exponent) = split_float(value);
        let position = (exponent - MIN_EXPONENT) as usize;
        self.0.as_flattened_mut()[position / 32 % 64] +=
            u128::from(digits) * u128::from(1_u32 << (position % 32));
    }

    pub fn add_all(&mut self, values: &[f64]) {
        values.iter().for_each(|&value| self.add(value));
    }

    pub fn merge(&mut self, other: &Self) {
        for (bin, other) in self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened()) {
            *bin += other;
        }
    }

    pub fn is_zero(&self) -> bool {
        self.0.as_flattened().iter().all(|&bin| bin == 0)
    }

    /// The sum in units of 2^-1074.
    pub fn to_integer(&self) -> BigInt {
        let bins = self.0.as_flattened().iter().enumerate().filter(|(_, bin)| **bin != 0);
        bins.map(|(index, &bin)| BigInt::from(bin) << (32 * index)).sum()
    }

    pub fn to_f64(&self) -> f64 {
        round_units(self.to_integer())
    }

    /// The sum times `2^exponent`, rounded once.
    pub fn to_f64_scaled(&self, exponent: i32) -> f64 {
        round_ratio(self.to_integer(), 1.into(), MIN_EXPONENT + exponent)
    }
}
