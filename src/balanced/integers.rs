//! The integer types in which the solver adds costs and prices, so that sums are exact and ties can be
//! recognised.
//!
//! A weighted cost is a float64, and a fixed-point integer that holds every float64 takes over 2,000 bits.
//! Nearly all data needs far fewer. So the solver is generic over [`IntCost`]. It starts with `i128`, in
//! which the greatest possible cost has 100 bits and anything below one *unit*, the integer 1, is truncated.
//! It moves to [`Wide`] and then to [`Widest`] only if the truncation could have decided a label.

use std::ops::{Add, Neg, Sub};

use bnum::cast::As;
use bnum::{Int, Uint};

use crate::base::{MIN_EXPONENT, power_of_two, split_float};
use crate::exact::CLEAR_GAP;

/// 512 bits (`Int` counts bytes). That is enough for ordinary rows beside a fill value as large as
/// `f32::MAX`.
pub(super) type Wide = Int<64>;
/// 2,112 bits, which hold every cost exactly.
pub(super) type Widest = Int<264>;

/// The bits that each type keeps above its greatest cost, so that sums of costs and prices cannot overflow.
const SPARE_BITS: u32 = 24;

/// The range of floats that one integer type represents.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// Costs are scaled so that none is above `2^max_exponent`.
    pub max_exponent: i32,
    /// The integer 1 stands for the float `2^unit_exponent`.
    pub unit_exponent: i32,
}

impl Precision {
    /// Whether every float is a whole number of units, so that no cost is truncated.
    pub fn is_exact(self) -> bool {
        self.unit_exponent == MIN_EXPONENT
    }

    const fn width(self) -> u32 {
        (self.max_exponent - self.unit_exponent) as u32
    }
}

/// A signed fixed-point number that holds a cost, a price or the length of a path.
pub(super) trait IntCost:
    Copy + Ord + Send + Sync + Add<Output = Self> + Sub<Output = Self> + Neg<Output = Self>
{
    const PRECISION: Precision;
    const ZERO: Self;
    const ONE: Self;
    /// No cost is above this.
    const MAX_COST: Self;
    /// Above any sum of costs and prices. Adding such a sum to it does not overflow.
    const INFINITY: Self;

    /// `|value|` truncated to whole units, and capped at [`INFINITY`](Self::INFINITY).
    fn truncate(value: f64) -> Self;

    /// A float that is at least `self`.
    fn rounded_up(self) -> f64;

    /// The [`Widest`] that is the same fraction of its own type's [`MAX_COST`](Self::MAX_COST).
    fn to_widest(self) -> Widest;

    /// The inverse of [`to_widest`](Self::to_widest), rounded down.
    fn from_widest(units: Widest) -> Self;

    /// An integer that is at most `bound`.
    #[inline(always)]
    fn rounded_down(bound: f64) -> Self {
        if bound < 0.0 { -Self::truncate(bound) - Self::ONE } else { Self::truncate(bound) }
    }
}

/// The shift from a type's units to those of [`Widest`].
const fn missing_bits<I: IntCost>() -> u32 {
    Widest::PRECISION.width() - I::PRECISION.width()
}

impl IntCost for i128 {
    const PRECISION: Precision = Precision { max_exponent: 100, unit_exponent: 0 };
    const ZERO: Self = 0;
    const ONE: Self = 1;
    const MAX_COST: Self = 1 << Self::PRECISION.width();
    const INFINITY: Self = Self::MAX_COST << SPARE_BITS;

    /// `value as i128` would call a library routine, which is several times slower.
    #[inline(always)]
    fn truncate(value: f64) -> Self {
        let (digits, exponent) = split_float(value);
        const PAST_INFINITY: i32 = (i128::INFINITY.ilog2() + 1 - f64::MANTISSA_DIGITS) as i32;
        match exponent {
            ..0 => digits.unbounded_shr(-exponent as u32).into(),
            0..PAST_INFINITY => Self::from(digits) << exponent,
            _ => Self::INFINITY,
        }
    }

    /// Converts the two halves with one instruction each. In a negative number they have opposite signs, so
    /// the rounding error of the low half is not small relative to the sum. The added 2^12 covers it.
    #[inline(always)]
    fn rounded_up(self) -> f64 {
        let approximate = (self >> 63) as i64 as f64 * power_of_two(63) + (self as i64 & i64::MAX) as f64;
        approximate + approximate.abs() * CLEAR_GAP + if self < 0 { power_of_two(12) } else { 0.0 }
    }

    fn to_widest(self) -> Widest {
        self.as_::<Widest>() << missing_bits::<Self>()
    }

    fn from_widest(units: Widest) -> Self {
        (units >> missing_bits::<Self>()).as_()
    }
}

impl<const BYTES: usize> IntCost for Int<BYTES> {
    /// Costs stay below `2^990`, so that a sum of prices is finite as a float. [`Widest`] spends its other
    /// bits below 1, down to the least subnormal.
    const PRECISION: Precision = match Self::BITS - SPARE_BITS - 4 {
        bits @ ..990 => Precision { max_exponent: bits as i32, unit_exponent: 0 },
        _ => Precision { max_exponent: 990, unit_exponent: MIN_EXPONENT },
    };
    const ZERO: Self = Self::from_le_bytes([0; BYTES]);
    const ONE: Self = Uint::power_of_two(0).cast_signed();
    const MAX_COST: Self = Self::ONE.shl(Self::PRECISION.width());
    const INFINITY: Self = Self::MAX_COST.shl(SPARE_BITS);

    fn truncate(value: f64) -> Self {
        let (digits, exponent) = split_float(value);
        if exponent + f64::MANTISSA_DIGITS as i32 > Self::PRECISION.max_exponent + SPARE_BITS as i32 {
            return Self::INFINITY;
        }
        match exponent - Self::PRECISION.unit_exponent {
            shift @ ..0 => digits.unbounded_shr(-shift as u32).as_(),
            shift => digits.as_::<Self>() << shift as u32,
        }
    }

    fn rounded_up(self) -> f64 {
        let approximate = to_float(self);
        approximate + approximate.abs() * CLEAR_GAP
    }

    fn to_widest(self) -> Widest {
        self.as_::<Widest>() << missing_bits::<Self>()
    }

    fn from_widest(units: Widest) -> Self {
        (units >> missing_bits::<Self>()).as_()
    }
}

/// The nearest float, up to a double rounding: the integer is first cut to its 120 leading bits.
pub(super) fn to_float<const BYTES: usize>(units: Int<BYTES>) -> f64 {
    let shift = units.unsigned_abs().bit_width().saturating_sub(120);
    (units >> shift).as_::<i128>() as f64 * power_of_two(shift as i32 + Int::<BYTES>::PRECISION.unit_exponent)
}

/// Converts a float to [`Widest`] exactly.
pub(super) fn from_float(value: f64) -> Widest {
    if value < 0.0 { -Widest::truncate(value) } else { Widest::truncate(value) }
}
