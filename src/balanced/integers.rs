//! The integer types in which the solver adds costs, prices and flows, so that sums are exact and ties can be
//! recognised.
//!
//! Costs and weights are float64, and a fixed-point integer that holds every float64 takes over 2,000 bits.
//! Nearly all data needs far fewer. So the solver is generic over [`Integer`]. It starts with `i128`, in
//! which the greatest possible cost has 100 bits and anything below one *unit*, the integer 1, is truncated.
//! It takes [`Wide`] or [`Widest`] only if the truncation could have decided a label, or if the weights,
//! which are never truncated, need more bits.

use std::ops::{Add, AddAssign, Neg, Shl, Sub, SubAssign};

use bnum::cast::As;
use bnum::{Int, Uint};

use crate::base::{MIN_EXPONENT, Result, collect, power_of_two, split_float, times_power_of_two};

/// Covers the conversion of an integer to a float, and the rounding of a few operations, as a share of each
/// term.
pub(super) const FLOAT_ROUNDING: f64 = power_of_two(-49);

/// 512 bits (`Int` counts bytes). That is enough for ordinary rows beside a fill value as large as
/// `f32::MAX`.
pub(super) type Wide = Int<64>;
/// 2,176 bits, which hold every cost and every sum of weights exactly.
pub(super) type Widest = Int<272>;

/// The range of costs that one integer type represents.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// Costs are scaled so that none is above `2^max_exponent`.
    pub max_exponent: i32,
    /// The integer 1 stands for the cost `2^unit_exponent`.
    pub unit_exponent: i32,
}

impl Precision {
    /// Whether every float is a whole number of units, so that no cost is truncated.
    pub fn is_exact(self) -> bool {
        self.unit_exponent == MIN_EXPONENT
    }

    pub const fn width(self) -> u32 {
        (self.max_exponent - self.unit_exponent) as u32
    }
}

/// A signed fixed-point number.
pub(super) trait Integer:
    Copy
    + Ord
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Neg<Output = Self>
    + Shl<u32, Output = Self>
    + AddAssign
    + SubAssign
    + 'static
{
    const PRECISION: Precision;
    const ZERO: Self;
    const ONE: Self;
    /// No cost is above this.
    const MAX_COST: Self;
    /// Above any price or flow. Adding such a number to it does not overflow.
    const INFINITY: Self;
    /// `INFINITY` is two to this power.
    const INFINITY_BITS: u32;

    fn from_u64(value: u64) -> Self;

    /// `self * 2^exponent`, to within a relative error of 2^-51.
    fn to_float(self, exponent: i32) -> f64;

    fn to_widest(self) -> Widest;

    /// The value must fit.
    fn from_widest(value: Widest) -> Self;

    /// `value / 2^exponent`, rounded towards zero. Its magnitude is capped at [`INFINITY`](Self::INFINITY).
    #[inline(always)]
    fn from_float(value: f64, exponent: i32) -> Self {
        let (digits, own_exponent) = split_float(value);
        let magnitude = match own_exponent - exponent {
            shift @ ..0 => Self::from_u64(digits.unbounded_shr(-shift as u32)),
            shift if shift as u32 + f64::MANTISSA_DIGITS <= Self::INFINITY_BITS => {
                Self::from_u64(digits) << shift as u32
            }
            _ => Self::INFINITY,
        };
        if value < 0.0 { -magnitude } else { magnitude }
    }

    /// Gives any part of this positive total as a share of it.
    fn shares(self) -> impl Fn(Self) -> f64 + Copy + Sync {
        let exponent = -(self.to_widest().unsigned_abs().bit_width() as i32);
        let factor = 1.0 / self.to_float(exponent);
        move |part: Self| part.to_float(exponent) * factor
    }

    /// A scaled cost or price in whole units.
    #[inline(always)]
    fn from_cost(value: f64) -> Self {
        Self::from_float(value, Self::PRECISION.unit_exponent)
    }

    #[inline(always)]
    fn to_cost(self) -> f64 {
        self.to_float(Self::PRECISION.unit_exponent)
    }

    /// An integer that is at most this scaled cost.
    #[inline(always)]
    fn rounded_down(cost: f64) -> Self {
        if cost < 0.0 { Self::from_cost(cost) - Self::ONE } else { Self::from_cost(cost) }
    }

    /// A scaled cost that is at least `self`, with room for the rounding of one addition.
    #[inline(always)]
    fn rounded_up(self) -> f64 {
        self.to_cost() + self.to_cost().abs() * FLOAT_ROUNDING
    }
}

impl Integer for i128 {
    const PRECISION: Precision = Precision { max_exponent: 100, unit_exponent: 0 };
    const ZERO: Self = 0;
    const ONE: Self = 1;
    const MAX_COST: Self = 1 << Self::PRECISION.width();
    const INFINITY: Self = 1 << Self::INFINITY_BITS;
    const INFINITY_BITS: u32 = Self::BITS - 4;

    #[inline(always)]
    fn from_u64(value: u64) -> Self {
        value.into()
    }

    /// `self as f64` would call a library routine, which is several times slower than converting the halves.
    #[inline(always)]
    fn to_float(self, exponent: i32) -> f64 {
        let (high, low) = ((self.abs() >> 63) as i64, self.abs() as i64 & i64::MAX);
        let magnitude = times_power_of_two(times_power_of_two(high as f64, 63) + low as f64, exponent);
        if self < 0 { -magnitude } else { magnitude }
    }

    fn to_widest(self) -> Widest {
        self.as_()
    }

    fn from_widest(value: Widest) -> Self {
        value.as_()
    }
}

impl<const BYTES: usize> Integer for Int<BYTES> {
    /// Costs stay below `2^990`, so that a sum of prices is finite as a float. [`Widest`] spends its other
    /// bits below 1, down to the least subnormal. Each type has at least 24 bits to spare above its costs.
    const PRECISION: Precision = match Self::INFINITY_BITS - 24 {
        bits @ ..990 => Precision { max_exponent: bits as i32, unit_exponent: 0 },
        _ => Precision { max_exponent: 990, unit_exponent: MIN_EXPONENT },
    };
    const ZERO: Self = Self::from_le_bytes([0; BYTES]);
    const ONE: Self = Uint::power_of_two(0).cast_signed();
    const MAX_COST: Self = Self::ONE.shl(Self::PRECISION.width());
    const INFINITY: Self = Self::ONE.shl(Self::INFINITY_BITS);
    const INFINITY_BITS: u32 = Self::BITS - 4;

    fn from_u64(value: u64) -> Self {
        value.as_()
    }

    fn to_float(self, exponent: i32) -> f64 {
        let shift = self.unsigned_abs().bit_width().saturating_sub(120);
        times_power_of_two((self >> shift).as_::<i128>() as f64, shift as i32 + exponent)
    }

    fn to_widest(self) -> Widest {
        self.as_()
    }

    fn from_widest(value: Widest) -> Self {
        value.as_()
    }
}

pub(super) fn sum<I: Integer>(values: impl IntoIterator<Item = I>) -> I {
    values.into_iter().fold(I::ZERO, I::add)
}

/// The median, or the higher of the two middle values.
pub(super) fn median<I: Integer>(values: &[I]) -> Result<I> {
    Ok(**collect(values.iter())?.select_nth_unstable(values.len() / 2).1)
}
