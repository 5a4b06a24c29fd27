//! The Canberra distance: the sum of `|x - c| / (|x| + |c|)`. It obeys the triangle inequality on signed data
//! too.

use fearless_simd::{Select, Simd, SimdFloat};

use super::distance::Distance;

pub(crate) struct Canberra;

impl Distance for Canberra {
    const RATIO: bool = true;

    #[inline(always)]
    fn term<S: Simd, V: SimdFloat<S>>(x: V, c: V) -> V {
        let gap = (x - c).abs();
        // Equal values cost nothing, which also settles 0/0.
        x.simd_eq(c).select(gap, gap / (x.abs() + c.abs()))
    }

    /// A term is at most 1, provided that its divisor does not overflow.
    #[inline(always)]
    fn max_term(min: f64, max: f64) -> f64 {
        if (2.0 * min.abs().max(max.abs())).is_finite() { 1.0 } else { f64::INFINITY }
    }
}
