//! What a metric must define, and what the rest of the crate assumes of it.

use fearless_simd::{Simd, SimdFloat};

/// A distance over vector lanes of either precision: `d(x, c) = root(join_j term(x_j, c_j))`.
///
/// The algorithms and filters rely on these, and `BRISKMEANS_CHECK=audit` tests what follows from them:
///
/// - The joined terms are `d` itself, or else the [`SQUARED`](Self::SQUARED) Euclidean distance. No other
///   power is supported, such as the cube of Minkowski's distance: the roots and the limits of range
///   assume these two.
/// - `d` obeys the triangle inequality.
/// - A term is symmetric and never negative. It is zero between zeros, which makes padding harmless, and it
///   never falls as `x` moves away from `c`, which lets the k-d tree bound a box.
/// - A computed term is within four unit roundoffs of the real one.
/// - Unless [`RATIO`](Self::RATIO), `d` is a norm of `x - c` that is at most the Manhattan norm. Filters
///   centre and scale the data, and bound the rounding of a coordinate, on that ground.
pub(crate) trait Distance {
    /// Whether the joined terms are the squared Euclidean distance. It turns on 8-bit codes and the short
    /// cuts for sparse rows, which expand that square.
    const SQUARED: bool = false;

    /// Whether a term is a ratio from 0 to 1 that scaling `x` and `c` leaves as it is, but shifting does not.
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

    /// Joins one more term, for filters only: it may round less than the referee does.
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
