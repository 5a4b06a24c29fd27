//! The integers in which the solver adds charges and prices, so that sums are exact and ties are real.
//!
//! A charge is a float64, and an integer that holds every one takes over 2,000 bits. Nearly all data needs far
//! fewer. So the solver is generic: it first cuts the charges down to 100 bits below the greatest, and moves to a
//! wider type only if that cut could have decided a label.

use std::ops::{Add, Neg, Sub};

use bnum::cast::As;
use bnum::{Int, Uint};

use crate::base::float::{MIN_EXPONENT, power_of_two, split_float};
use crate::exact::referee::CLEAR_GAP;

/// 512 bits, since `Int` counts bytes. It holds a fill value as large as float32's beside ordinary rows.
pub(super) type Wide = Int<64>;
/// 2,112 bits, which hold every charge exactly.
pub(super) type Widest = Int<264>;

/// A type has this many bits above its charges, as room for sums of prices.
const SPARE_BITS: u32 = 24;

/// How the floats that stand for charges relate to one type of integer.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// Charges are scaled so that none is above `2^top`.
    pub max_exponent: i32,
    /// The integer 1 stands for the float `2^unit_exponent`.
    pub unit_exponent: i32,
}

impl Precision {
    /// Whether every float is a whole number of units, so that no charge is cut.
    pub fn is_exact(self) -> bool {
        self.unit_exponent == MIN_EXPONENT
    }

    const fn charge_bits(self) -> u32 {
        (self.max_exponent - self.unit_exponent) as u32
    }
}

pub(super) trait Units:
    Copy + Ord + Send + Sync + Add<Output = Self> + Sub<Output = Self> + Neg<Output = Self>
{
    const PRECISION: Precision;
    const ZERO: Self;
    const ONE: Self;
    /// No charge is above this.
    const GREATEST_CHARGE: Self;
    /// Above any sum of charges and prices, and safe to add them to.
    const NEVER: Self;

    /// The whole units in the magnitude of `value`, or [`NEVER`](Self::NEVER) if that is less.
    fn whole_part(value: f64) -> Self;

    /// A float that is at least this.
    fn rounded_up(self) -> f64;

    /// The same share of the greatest charge.
    fn to_widest(self) -> Widest;

    /// The inverse of [`to_widest`](Self::to_widest), rounded down.
    fn from_widest(units: Widest) -> Self;

    /// An integer that is at most `bound`.
    #[inline(always)]
    fn below(bound: f64) -> Self {
        if bound < 0.0 { -Self::whole_part(bound) - Self::ONE } else { Self::whole_part(bound) }
    }
}

/// The shift from a type's units to those of [`Widest`].
const fn missing_bits<U: Units>() -> u32 {
    Widest::PRECISION.charge_bits() - U::PRECISION.charge_bits()
}

impl Units for i128 {
    const PRECISION: Precision = Precision { max_exponent: 100, unit_exponent: 0 };
    const ZERO: Self = 0;
    const ONE: Self = 1;
    const GREATEST_CHARGE: Self = 1 << Self::PRECISION.charge_bits();
    const NEVER: Self = Self::GREATEST_CHARGE << SPARE_BITS;

    /// A cast would be a call, and several times slower.
    #[inline(always)]
    fn whole_part(value: f64) -> Self {
        let (digits, exponent) = split_float(value);
        const PAST_NEVER: i32 = (i128::NEVER.ilog2() + 1 - f64::MANTISSA_DIGITS) as i32;
        match exponent {
            ..0 => digits.unbounded_shr(-exponent as u32).into(),
            0..PAST_NEVER => Self::from(digits) << exponent,
            _ => Self::NEVER,
        }
    }

    /// The two halves convert by one instruction each. They cancel in a negative number, by at most 2^12.
    #[inline(always)]
    fn rounded_up(self) -> f64 {
        let nearly = (self >> 63) as i64 as f64 * power_of_two(63) + (self as i64 & i64::MAX) as f64;
        nearly + nearly.abs() * CLEAR_GAP + if self < 0 { power_of_two(12) } else { 0.0 }
    }

    fn to_widest(self) -> Widest {
        self.as_::<Widest>() << missing_bits::<Self>()
    }

    fn from_widest(units: Widest) -> Self {
        (units >> missing_bits::<Self>()).as_()
    }
}

impl<const BYTES: usize> Units for Int<BYTES> {
    /// From `2^990` on, a sum of prices could overflow as a float. The widest type reaches the least subnormal.
    const PRECISION: Precision = match Self::BITS - SPARE_BITS - 4 {
        bits @ ..990 => Precision { max_exponent: bits as i32, unit_exponent: 0 },
        _ => Precision { max_exponent: 990, unit_exponent: MIN_EXPONENT },
    };
    const ZERO: Self = Self::from_le_bytes([0; BYTES]);
    const ONE: Self = Uint::power_of_two(0).cast_signed();
    const GREATEST_CHARGE: Self = Self::ONE.shl(Self::PRECISION.charge_bits());
    const NEVER: Self = Self::GREATEST_CHARGE.shl(SPARE_BITS);

    fn whole_part(value: f64) -> Self {
        let (digits, exponent) = split_float(value);
        if exponent + f64::MANTISSA_DIGITS as i32 > Self::PRECISION.max_exponent + SPARE_BITS as i32 {
            return Self::NEVER;
        }
        match exponent - Self::PRECISION.unit_exponent {
            shift @ ..0 => digits.unbounded_shr(-shift as u32).as_(),
            shift => digits.as_::<Self>() << shift as u32,
        }
    }

    fn rounded_up(self) -> f64 {
        let nearly = to_float(self);
        nearly + nearly.abs() * CLEAR_GAP
    }

    fn to_widest(self) -> Widest {
        self.as_::<Widest>() << missing_bits::<Self>()
    }

    fn from_widest(units: Widest) -> Self {
        (units >> missing_bits::<Self>()).as_()
    }
}

/// The nearest float, but for a second rounding from 120 bits.
pub(super) fn to_float<const BYTES: usize>(units: Int<BYTES>) -> f64 {
    let shift = units.unsigned_abs().bit_width().saturating_sub(120);
    (units >> shift).as_::<i128>() as f64 * power_of_two(shift as i32 + Int::<BYTES>::PRECISION.unit_exponent)
}

/// A float as [`Widest`], exactly.
pub(super) fn from_float(value: f64) -> Widest {
    if value < 0.0 { -Widest::whole_part(value) } else { Widest::whole_part(value) }
}
