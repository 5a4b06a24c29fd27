//! Floating-point building blocks: unit roundoffs, exact scaling by powers of two, and error-free addition.
//!
//! docs/internals/error-bounds.md builds every error bound from these.

/// The unit roundoff of float32. With `fl(x)` for `x` rounded, `|fl(x) - x| <= ROUNDOFF_32 |x|` unless `x`
/// underflows.
pub(crate) const ROUNDOFF_32: f32 = f32::EPSILON / 2.0;
/// The unit roundoff of float64.
pub(crate) const ROUNDOFF_64: f64 = f64::EPSILON / 2.0;

/// `fl(fl(a + b) * ROUND_UP) >= a + b` for a sum that is not negative, since
/// `(1 - ROUNDOFF_32)^2 (1 + 4 ROUNDOFF_32) > 1`.
pub(crate) const ROUND_UP: f32 = 1.0 + 4.0 * ROUNDOFF_32;
/// `fl(fl(a - b) * ROUND_DOWN) <= a - b` for a difference that is not negative. A negative
/// one stays negative.
pub(crate) const ROUND_DOWN: f32 = 1.0 - 4.0 * ROUNDOFF_32;

/// The exponent of the least positive float64.
pub(crate) const MIN_EXPONENT: i32 = -1074;

/// `2^exponent`, for an exponent from -1074 to 1023.
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(if exponent >= -1022 { ((exponent + 1023) as u64) << 52 } else { 1 << (exponent + 1074) })
}

/// Multiplication by a fixed power of two, which may itself be too large or too small for a float.
#[derive(Clone, Copy)]
pub(crate) struct PowerOfTwo([f64; 2]);

impl PowerOfTwo {
    pub const ONE: Self = Self([1.0; 2]);

    pub fn new(exponent: i32) -> Self {
        let first = exponent.clamp(-1022, 1023);
        Self([power_of_two(first), power_of_two(exponent - first)])
    }

    #[inline(always)]
    pub fn times(self, value: f64) -> f64 {
        value * self.0[0] * self.0[1]
    }
}

/// `value * 2^exponent`, for any exponent.
pub(crate) fn times_power_of_two(value: f64, exponent: i32) -> f64 {
    let step = exponent.clamp(-1022, 1023);
    let product = value * power_of_two(step);
    if step == exponent { product } else { times_power_of_two(product, exponent - step) }
}

/// `(digits, exponent)` with `|value| = digits * 2^exponent`, for a finite `value`.
#[inline(always)]
pub(crate) fn split_float(value: f64) -> (u64, i32) {
    let biased = (value.to_bits() >> 52 & 0x7ff) as i32;
    let fraction = value.to_bits() & ((1 << 52) - 1);
    (fraction | u64::from(biased != 0) << 52, MIN_EXPONENT + (biased - 1).max(0))
}

/// The least `e` with `|value| < 2^e`, for a finite `value`.
pub(crate) fn magnitude_bits(value: f64) -> i32 {
    let (digits, exponent) = split_float(value);
    exponent + (u64::BITS - digits.leading_zeros()) as i32
}

/// A slice of float64 or of float32.
#[derive(Clone, Copy)]
pub(crate) enum Values<'a> {
    F64(&'a [f64]),
    F32(&'a [f32]),
}

/// Knuth's error-free addition: `a + b` rounded, and the exact error of that rounding.
///
/// Comparing two such pairs as tuples compares the exact sums.
#[inline(always)]
pub(crate) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let rounded = a + b;
    let from_b = rounded - a;
    (rounded, (a - (rounded - from_b)) + (b - from_b))
}
