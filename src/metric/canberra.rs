//! The Canberra distance, which is a true metric on signed data too.

use fearless_simd::{Select, Simd, SimdFloat};

use super::Distance;

pub(crate) struct Canberra;

impl Distance for Canberra {
    #[inline(always)]
    fn term<S: Simd, V: SimdFloat<S>>(x: V, c: V) -> V {
        let gap = (x - c).abs();
        // Equal values cost nothing, which also settles 0/0.
        x.simd_eq(c).select(gap, gap / (x.abs() + c.abs()))
    }
}
