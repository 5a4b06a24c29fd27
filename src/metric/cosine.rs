//! Cosine is Euclidean k-means on rows and centres of unit length.

use bytemuck::Zeroable;

use crate::base::float::power_of_two;

/// What a row with no direction pays, whatever the centre.
pub(crate) const ZERO_ROW_COST: f64 = 1.0;

/// A point whose squares could underflow is first multiplied by this, and one whose squares overflow is divided.
const RESCALE: f64 = power_of_two(600);
/// From this squared length on, squares that underflow are far below its rounding.
const MIN_PLAIN_SQUARE: f64 = power_of_two(-900);

/// The rescaled length of a short point is at most 2^150. That of a long one is from 2^-88 to 2^436, and is stored times
/// this, so that `MIN_LONG` tells the two apart.
const LONG: f64 = power_of_two(400);
const MIN_LONG: f64 = power_of_two(200);

/// The length of a point, which for a finite point may be too large or too small for a float64.
///
/// A point that had to be rescaled stores a negative number, so that a length still takes 8 bytes.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Length(f64);

impl Length {
    /// What a point with this `squared` length must be multiplied by before it is measured.
    #[inline(always)]
    pub fn factor_for(squared: f64) -> f64 {
        match squared {
            ..MIN_PLAIN_SQUARE => RESCALE,
            f64::INFINITY => RESCALE.recip(),
            _ => 1.0,
        }
    }

    /// `squared` is the squared length of the point times that `factor`.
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

    /// Whether a value must be multiplied before it is divided.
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

    /// Scales the point's `values` to unit length, or zeroes them if it has none.
    #[inline(always)]
    pub fn normalize(self, values: &mut [f64]) {
        if self.is_zero() {
            return values.fill(0.0);
        }
        let (factor, divisor) = self.factor_and_divisor();
        values.iter_mut().for_each(|value| *value = *value * factor / divisor);
    }
}
