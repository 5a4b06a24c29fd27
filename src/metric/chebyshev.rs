//! The Chebyshev distance: the largest `|x - c|` of any column.

use fearless_simd::{Simd, SimdFloat};

use super::distance::Distance;
use super::manhattan::Manhattan;

pub(crate) struct Chebyshev;

impl Distance for Chebyshev {
    const SUMMED: bool = false;

    #[inline(always)]
    fn term<S: Simd, V: SimdFloat<S>>(x: V, c: V) -> V {
        Manhattan::term(x, c)
    }

    #[inline(always)]
    fn join<S: Simd, V: SimdFloat<S>>(a: V, b: V) -> V {
        a.max(b)
    }
}
