//! Floats as fixed-point digits, and back: the vector halves of the exact sums.

use fearless_simd::{f64x8, i64x4, i64x8, prelude::*};

use crate::base::float::power_of_two;

/// Adds `times * weight * point` to `sums`, which holds `rounders.len()` limbs for each eight columns.
///
/// A rounder is 1.5 * 2^52 of its limb's unit. Adding it rounds a value to that unit and leaves the
/// digit in the low bits of the float; the remainder is exact and goes to the limb below. A weighted
/// value is two floats, the rounded product and its error, which the caller has shown not to underflow.
/// `FOUR_COLUMNS` says that only the first four columns can be other than zero.
#[inline(always)]
pub(crate) fn add_point<S: Simd, const FOUR_COLUMNS: bool>(
    simd: S,
    point: &[f64],
    weight: Option<f64>,
    times: i64,
    rounders: &[f64],
    sums: &mut [i64],
) {
    let sums = sums.as_chunks_mut::<8>().0;
    for (index, eight) in point.as_chunks::<8>().0.iter().enumerate() {
        let limbs = &mut sums[index * rounders.len()..][..rounders.len()];
        let values = f64x8::load_array_ref(simd, eight);
        if let Some(weight) = weight {
            let product = values * weight;
            add_digits::<S, FOUR_COLUMNS>(simd, product, times, rounders, limbs);
            add_digits::<S, FOUR_COLUMNS>(
                simd,
                values.mul_sub_precise(weight, product),
                times,
                rounders,
                limbs,
            );
        } else {
            add_digits::<S, FOUR_COLUMNS>(simd, values, times, rounders, limbs);
        }
    }
}

#[inline(always)]
fn add_digits<S: Simd, const FOUR_COLUMNS: bool>(
    simd: S,
    mut rest: f64x8<S>,
    times: i64,
    rounders: &[f64],
    limbs: &mut [[i64; 8]],
) {
    for (limb, &rounder) in limbs.iter_mut().zip(rounders).rev() {
        let rounded = rest + rounder;
        rest -= rounded - rounder;
        let digits = rounded.bitcast::<i64x8<S>>() - rounder.to_bits() as i64;
        let digits = match times {
            1 => digits,
            -1 => -digits,
            _ => digits * times,
        };
        if FOUR_COLUMNS {
            (i64x4::from_slice(simd, &limb[..4]) + digits.split().0).store_slice(&mut limb[..4]);
        } else {
            (i64x8::load_array_ref(simd, limb) + digits).store_array(limb);
        }
    }
}

/// The most limbs for which [`DoubleDouble`] keeps its error bound and its range.
pub(crate) const MAX_DOUBLE_DOUBLE_LIMBS: usize = 8;

/// Eight numbers as `high + low`, each off by at most 2^-98 of its `magnitude`.
#[derive(Clone, Copy)]
pub(crate) struct DoubleDouble<S: Simd> {
    high: f64x8<S>,
    low: f64x8<S>,
    magnitude: f64x8<S>,
}

impl<S: Simd> DoubleDouble<S> {
    /// The values of `limbs`, lowest first, in units of the lowest.
    #[inline(always)]
    pub fn from_limbs(simd: S, limbs: &[[i64; 8]], limb_bits: u32) -> Self {
        let zero = f64x8::splat(simd, 0.0);
        let mut wide = Self { high: zero, low: zero, magnitude: zero };
        for (index, limb) in limbs.iter().enumerate() {
            let unit = power_of_two(index as i32 * limb_bits as i32);
            let limb = i64x8::load_array_ref(simd, limb);
            let bottom = limb & 0xffff_ffff;
            for half in [bottom, limb - bottom] {
                let term = half.to_float::<f64x8<S>>() * unit;
                let sum = wide.high + term;
                let taken = sum - wide.high;
                wide.low += (wide.high - (sum - taken)) + (term - taken);
                wide.high = sum;
                wide.magnitude += term.abs();
            }
        }
        wide
    }

    /// `self / divisor * unit`, and a bit for each lane whose rounding is in doubt.
    ///
    /// The quotient is off by less than 2^-92 of `magnitude / divisor`. Where both ends of that interval
    /// round to one float, clear of the subnormals, it is the correctly rounded result.
    #[inline(always)]
    pub fn divide(self, divisor: Self, unit: f64) -> (f64x8<S>, u64) {
        let inverse = 1.0 / divisor.high[0];
        let first = self.high * inverse;
        let remainder = (self.low - first.mul_sub_precise(divisor.high, self.high)) - first * divisor.low;
        let second = remainder * inverse;
        let error = self.magnitude * (inverse * power_of_two(-92));
        let low_end = first + (second - error);
        let high_end = first + (second + error);
        let quotient = high_end * unit;
        let subnormal = quotient.abs().simd_lt(power_of_two(-1020)) & self.magnitude.simd_gt(0.0);
        (quotient, (low_end.simd_ne(high_end) | subnormal).to_bitmask())
    }
}
