//! The Manhattan distance: the sum of `|x - c|`.

use fearless_simd::{Simd, SimdFloat};

use super::distance::Distance;

pub(crate) struct Manhattan;

impl Distance for Manhattan {
    #[inline(always)]
    fn term<S: Simd, V: SimdFloat<S>>(x: V, c: V) -> V {
        (x - c).abs()
    }
}
