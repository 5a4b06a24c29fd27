//! The vector kernels of the exact cluster sums: they add floats to fixed-point sums, and divide those sums.
//!
//! A sum is a long integer, stored as several 64-bit *limbs*. Each limb counts in a `unit` of its own, and
//! has spare bits so that no carry is needed.

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::precondition;
use super::scattered::Point;
use crate::base::{ROUNDOFF_64, power_of_two};

/// The cluster sums between which a row moves, the row's weight, and its number of copies after
/// deduplication.
pub(crate) struct Transfer<'a> {
    /// `None` if the row is in no sum yet.
    pub from: Option<&'a mut [i64]>,
    pub to: &'a mut [i64],
    pub weight: f64,
    pub copies: u32,
}

/// Moves `copies * weight * point` between sums, which hold `rounders.len()` limbs for each eight columns.
///
/// ```text
/// for each column, for rest in [fl(weight * x), weight * x - fl(weight * x)]:
///     for limb from the highest to the lowest:
///         digit = round(rest / unit[limb])
///         rest -= digit * unit[limb]
///         from[column][limb] -= copies * digit
///         to[column][limb] += copies * digit
/// ```
///
/// A rounder is `1.5 * 2^52 * unit[limb]`. Adding it rounds a value to that unit, and leaves the digit in the
/// low bits of the float. Each step is exact, since the caller has shown that the product's error does not
/// underflow.
#[inline(always)]
pub(crate) fn move_point<S: Simd>(simd: S, point: Point, rounders: &[f64], transfer: &mut Transfer) {
    let Transfer { weight, copies, .. } = *transfer;
    let from = transfer.from.as_deref_mut().map(|from| from.as_chunks_mut().0);
    let to = transfer.to.as_chunks_mut().0;
    // The first arm fixes the number of limbs, so that the compiler keeps the rounders in registers.
    match (copies, rounders) {
        (1, &[low, middle, high]) => move_digits(simd, point, &[low, middle, high], weight, 1, from, to),
        _ => move_digits(simd, point, rounders, weight, copies, from, to),
    }
}

#[inline(always)]
fn move_digits<S: Simd>(
    simd: S,
    point: Point,
    rounders: &[f64],
    weight: f64,
    copies: u32,
    mut from: Option<&mut [[i64; 8]]>,
    to: &mut [[i64; 8]],
) {
    point.for_each_eight(
        simd,
        #[inline(always)]
        |index, values| {
            let mut rest = values * weight;
            let mut error = (weight != 1.0).then(
                #[inline(always)]
                || values.mul_sub_precise(weight, rest),
            );
            for (limb, &rounder) in rounders.iter().enumerate().rev() {
                let mut digits = take_digits(&mut rest, rounder);
                // A limb has at most 50 bits, so the highest holds nothing of the error.
                if let Some(error) = &mut error
                    && limb + 1 < rounders.len()
                {
                    digits += take_digits(error, rounder);
                }
                if copies != 1 {
                    digits *= i64::from(copies);
                }
                let limb = index * rounders.len() + limb;
                if let Some(from) = &mut from {
                    (i64x8::load_array_ref(simd, &from[limb]) - digits).store_array(&mut from[limb]);
                }
                (i64x8::load_array_ref(simd, &to[limb]) + digits).store_array(&mut to[limb]);
            }
        },
    );
}

#[inline(always)]
fn take_digits<S: Simd>(rest: &mut f64x8<S>, rounder: f64) -> i64x8<S> {
    let rounded = *rest + rounder;
    *rest -= rounded - rounder;
    rounded.bitcast::<i64x8<S>>() - rounder.to_bits() as i64
}

/// The most limbs for which [`DoubleDouble`] keeps its error bound and its range.
pub(crate) const MAX_DOUBLE_DOUBLE_LIMBS: usize = 8;

/// The error of a [`DoubleDouble`], as a share of its `magnitude`: 2^-98.
///
/// There are m terms, two for each limb. Each adds at most `ROUNDOFF_64 * magnitude` to `low`. Summing them
/// takes m roundings, each of at most `ROUNDOFF_64 * m * ROUNDOFF_64 * magnitude`.
const SUM_ERROR: f64 = (2 * MAX_DOUBLE_DOUBLE_LIMBS).pow(2) as f64 * ROUNDOFF_64 * ROUNDOFF_64;

/// The error of a quotient, as a share of `magnitude / divisor`: 2^-92.
///
/// The dividend and the divisor bring one [`SUM_ERROR`] each. The correction is about `2 m ROUNDOFF_64` of
/// the whole, and is itself off by about `m ROUNDOFF_64`, which makes a few more.
const QUOTIENT_ERROR: f64 = 64.0 * SUM_ERROR;

/// Eight numbers, each as `high + low`. `magnitude` is the sum of the magnitudes of its terms.
#[derive(Clone, Copy)]
pub(crate) struct DoubleDouble<S: Simd> {
    high: f64x8<S>,
    low: f64x8<S>,
    magnitude: f64x8<S>,
}

impl<S: Simd> DoubleDouble<S> {
    /// `sum_l limbs[l] * 2^(l * limb_bits)`, by Knuth's two-sum over the halves of each limb, which
    /// convert exactly.
    #[inline(always)]
    pub fn from_limbs(simd: S, limbs: &[[i64; 8]], limb_bits: u32) -> Self {
        precondition!(limbs.len() <= MAX_DOUBLE_DOUBLE_LIMBS);
        let zero = f64x8::splat(simd, 0.0);
        let mut total = Self { high: zero, low: zero, magnitude: zero };
        for (index, limb) in limbs.iter().enumerate() {
            let unit = power_of_two(index as i32 * limb_bits as i32);
            let limb = i64x8::load_array_ref(simd, limb);
            let bottom = limb & 0xffff_ffff;
            for half in [bottom, limb - bottom] {
                let term = half.to_float::<f64x8<S>>() * unit;
                let sum = total.high + term;
                let taken = sum - total.high;
                total.low += (total.high - (sum - taken)) + (term - taken);
                total.high = sum;
                total.magnitude += term.abs();
            }
        }
        total
    }

    /// `self / divisor * unit`, and a bit for each lane whose rounding is undecided.
    ///
    /// ```text
    /// first = high / divisor.high
    /// second = (self - first * divisor) / divisor.high
    /// error = QUOTIENT_ERROR * magnitude / divisor.high
    /// decided if fl(first + second - error) == fl(first + second + error), clear of the subnormals
    /// ```
    #[inline(always)]
    pub fn divide(self, divisor: Self, unit: f64) -> (f64x8<S>, u64) {
        let inverse = f64x8::splat(self.high.simd, 1.0) / divisor.high;
        let first = self.high * inverse;
        let remainder = (self.low - first.mul_sub_precise(divisor.high, self.high)) - first * divisor.low;
        let second = remainder * inverse;
        let error = self.magnitude * (inverse * QUOTIENT_ERROR);
        let low_end = first + (second - error);
        let high_end = first + (second + error);
        let quotient = high_end * unit;
        let subnormal = quotient.abs().simd_lt(power_of_two(-1020)) & self.magnitude.simd_gt(0.0);
        (quotient, (low_end.simd_ne(high_end) | subnormal).to_bitmask())
    }
}
