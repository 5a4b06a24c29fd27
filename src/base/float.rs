//! The bits of floats, and the size of one rounding. docs/error-budgets.md builds every error
//! bound from these.

/// The unit roundoff of float32: `|fl(x) - x| <= U32 |x|`, short of underflow.
pub(crate) const U32: f32 = f32::EPSILON / 2.0;
/// The unit roundoff of float64.
pub(crate) const U64: f64 = f64::EPSILON / 2.0;

/// `fl(fl(a + b) * ROUND_UP) >= a + b` for a sum that is not negative, since `(1 - U32)^2 (1 + 4 U32) > 1`.
pub(crate) const ROUND_UP: f32 = 1.0 + 4.0 * U32;
/// `fl(fl(a - b) * ROUND_DOWN) <= a - b` for a difference that is not negative. A negative
/// one stays negative.
pub(crate) const ROUND_DOWN: f32 = 1.0 - 4.0 * U32;

/// The exponent of the least positive float64.
pub(crate) const MIN_EXPONENT: i32 = -1074;

/// Two to the power of `exponent`, from -1074 to 1023.
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(if exponent >= -1022 { ((exponent + 1023) as u64) << 52 } else { 1 << (exponent + 1074) })
}

/// Two floats whose product is `2^exponent`, for an exponent that may exceed that of any one float.
pub(crate) fn power_of_two_factors(exponent: i32) -> [f64; 2] {
    let first = exponent.clamp(-1022, 1023);
    [power_of_two(first), power_of_two(exponent - first)]
}

/// `value * 2^exponent`, for any exponent.
pub(crate) fn times_power_of_two(value: f64, exponent: i32) -> f64 {
    let step = exponent.clamp(-1022, 1023);
    let product = value * power_of_two(step);
    if step == exponent { product } else { times_power_of_two(product, exponent - step) }
}

/// The magnitude of a finite `value` as `digits * 2^exponent`.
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

/// Floats of either precision.
#[derive(Clone, Copy)]
pub(crate) enum Values<'a> {
    F64(&'a [f64]),
    F32(&'a [f32]),
}

/// `a + b` as its rounded value and the exact error of that (Knuth). Such pairs are in the order of the exact sums.
#[inline(always)]
pub(crate) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let rounded = a + b;
    let from_b = rounded - a;
    (rounded, (a - (rounded - from_b)) + (b - from_b))
}
