//! The trait that a metric implements. Kernels are generic over it, so a new metric needs no kernel of its
//! own.

use fearless_simd::{Simd, SimdFloat};

/// A distance `d(x, c) = root(join over columns j of term(x[j], c[j]))`, on vectors of float32 or float64.
///
/// The algorithms and filters rely on the following conditions, and `BRISKMEANS_CHECK=audit` tests what
/// follows from them:
///
/// - The joined terms are `d` itself, or else the [`SQUARED`](Self::SQUARED) Euclidean distance. No other
///   power is supported, such as the cube of Minkowski's distance: the roots and the limits of range
///   assume these two.
/// - `d` obeys the triangle inequality.
/// - A term is symmetric and never negative. It is zero between zeros, which makes padding harmless, and it
///   never falls as `x` moves away from `c`, which lets the k-d tree bound a box.
/// - A computed term is within four unit roundoffs of the real one.
/// - Unless [`RATIO`](Self::RATIO), `d` is a norm of `x - c` that is at most the Manhattan norm. That is what
///   allows filters to centre and scale the data, and to bound the effect of rounding a coordinate.
pub(crate) trait Distance {
    /// Whether the joined terms are the squared Euclidean distance. Integer codecs and the sparse paths need
    /// that, since they expand it to `|x|² - 2 x.c + |c|²`.
    const SQUARED: bool = false;

    /// Whether a term is a ratio from 0 to 1, which is unchanged by scaling `x` and `c` but not by shifting
    /// them.
    const RATIO: bool = false;

    /// Whether [`join`](Self::join) is a sum. Any other join must not round.
    const SUMMED: bool = true;

    fn term<S: Simd, V: SimdFloat<S>>(x: V, c: V) -> V;

    /// At least 1, and at least the term of any two values from `min` to `max`. Infinite if computing a term
    /// could overflow.
    #[inline(always)]
    fn max_term(min: f64, max: f64) -> f64 {
        let width = max - min;
        (if Self::SQUARED { width * width } else { width }) + 1.0
    }

    #[inline(always)]
    fn join<S: Simd, V: SimdFloat<S>>(a: V, b: V) -> V {
        a + b
    }

    /// `join(total, term(x, c))` for filters. It may fuse the operations, so the referee must not use it.
    #[inline(always)]
    fn accumulate<S: Simd, V: SimdFloat<S>>(total: V, x: V, c: V) -> V {
        Self::join(total, Self::term(x, c))
    }
}

/// The distance for a total of joined terms.
#[inline(always)]
pub(crate) fn root<D: Distance, S: Simd, V: SimdFloat<S>>(total: V) -> V {
    if D::SQUARED { total.sqrt() } else { total }
}
