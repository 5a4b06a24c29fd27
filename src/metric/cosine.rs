//! Cosine k-means is Euclidean k-means on rows and centres of unit length. This module scales points to that
//! length.
//!
//! Any point but zero has a direction, even if its squared length would underflow or overflow. Such a point
//! is multiplied by a power of two before it is measured.

use bytemuck::Zeroable;

use crate::base::power_of_two;

/// The cost of a row of zeros, which has no direction, for every centre.
pub(crate) const ZERO_ROW_COST: f64 = 1.0;

/// A very short point is multiplied by this before it is measured, and a very long one is divided by it.
const RESCALE: f64 = power_of_two(600);
/// A point with a smaller squared length is very short. From here on, terms that underflow are far below the
/// sum's rounding.
const MIN_PLAIN_SQUARE: f64 = power_of_two(-900);

/// After rescaling, a very short point's length is at most 2^150, and a very long one's is from 2^-88 to
/// 2^436. The latter is stored times `LONG`, which puts it above `MIN_LONG`, so that the two cases can be
/// told apart.
const LONG: f64 = power_of_two(400);
const MIN_LONG: f64 = power_of_two(200);

/// The length of a point, which for a finite point may be too large or too small for a float64.
///
/// A point that had to be rescaled stores a negative number, so that a length still takes 8 bytes.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Length(f64);

impl Length {
    /// The factor by which to multiply a point before measuring it, given its `squared` length as computed
    /// without one.
    #[inline(always)]
    pub fn factor_for(squared: f64) -> f64 {
        match squared {
            ..MIN_PLAIN_SQUARE => RESCALE,
            f64::INFINITY => RESCALE.recip(),
            _ => 1.0,
        }
    }

    /// `squared` is the squared length of the point after its multiplication by `factor`.
    #[inline(always)]
    pub fn new(squared: f64, factor: f64) -> Self {
        Self(match factor {
            1.0 => squared.sqrt(),
            RESCALE => -squared.sqrt(),
            _ => -squared.sqrt() * LONG,
        })
    }

    #[inline(always)]
    pub fn is_zero(self) -> bool {
        self.0 == 0.0
    }

    /// Whether all of the point's values are finite.
    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Whether the factor of [`factor_and_divisor`](Self::factor_and_divisor) is not 1.
    #[inline(always)]
    pub fn is_rescaled(self) -> bool {
        self.0 < 0.0
    }

    /// A value of the point at unit length is `value * factor / divisor`. That is zero for a zero point.
    #[inline(always)]
    pub fn factor_and_divisor(self) -> (f64, f64) {
        match self.0 {
            0.0 => (1.0, f64::INFINITY),
            length if length < -MIN_LONG => (RESCALE.recip(), -length / LONG),
            length if length < 0.0 => (RESCALE, -length),
            length => (1.0, length),
        }
    }

    /// Scales the point's `values` to unit length, or zeroes them if the length is zero.
    #[inline(always)]
    pub fn normalize(self, values: &mut [f64]) {
        if self.is_zero() {
            return values.fill(0.0);
        }
        let (factor, divisor) = self.factor_and_divisor();
        values.iter_mut().for_each(|value| *value = *value * factor / divisor);
    }
}
