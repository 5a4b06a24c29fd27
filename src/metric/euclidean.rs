//! The squared Euclidean distance, on vectors and on lists of non-zeros.

use fearless_simd::{Simd, SimdFloat};

use super::distance::Distance;
use crate::base::{Entry, for_each_column};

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
pub(crate) fn sparse_squared(a: &[Entry], b: &[Entry]) -> f64 {
    let mut lanes = [0.0; 8];
    for_each_column(a, b, |column, x, y| lanes[column as usize % 8] += (x - y) * (x - y));
    ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))
}
