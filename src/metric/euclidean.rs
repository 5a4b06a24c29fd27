//! The squared Euclidean distance, on vectors and on lists of non-zeros.

use fearless_simd::{Simd, SimdFloat};

use super::distance::Distance;
use crate::base::entry::Entry;

pub(crate) struct Euclidean;

impl Distance for Euclidean {
    const SQUARED: bool = true;

    #[inline(always)]
    fn term<S: Simd, V: SimdFloat<S>>(x: V, c: V) -> V {
        (x - c) * (x - c)
    }

    #[inline(always)]
    fn accumulate<S: Simd, V: SimdFloat<S>>(total: V, x: V, c: V) -> V {
        (x - c).mul_add(x - c, total)
    }
}

/// The referee's squared distance between two rows given as non-zeros in column order.
///
/// The columns that it skips would add zero to their lane, so the bits are those of the dense form.
pub(crate) fn sparse_squared(mut a: &[Entry], mut b: &[Entry]) -> f64 {
    let mut lanes = [0.0; 8];
    let mut add = |column: u32, gap: f64| lanes[column as usize % 8] += gap * gap;
    while let (Some(x), Some(y)) = (a.first(), b.first()) {
        let in_a = x.column <= y.column;
        let in_b = y.column <= x.column;
        add(x.column.min(y.column), x.value * f64::from(in_a) - y.value * f64::from(in_b));
        a = &a[usize::from(in_a)..];
        b = &b[usize::from(in_b)..];
    }
    a.iter().chain(b).for_each(|entry| add(entry.column, entry.value));
    ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))
}
