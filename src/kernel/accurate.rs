//! Sums whose error does not grow with their length, for the distances that users see.
//!
//! The referee's error grows with the width, up to [`float64::REFEREE_ERROR`]. Here its kernel adds short
//! chunks of columns, and Kahan's compensated sum adds those. No label depends on it.

use super::Cpu;
use super::float64;
use crate::base::{ROUNDOFF_64, power_of_two, two_sum};
use crate::metric::{Distance, Metric, with_distance};

/// The relative error of a cost that users see: below the contract's 1e-12.
pub(crate) const ACCURATE_ERROR: f64 = power_of_two(-40);

/// Up to this many columns, the additions of one of the referee's eight lanes take half of that error.
pub(crate) const MAX_PLAIN_FEATURES: usize = 8 * (ACCURATE_ERROR / 2.0 / ROUNDOFF_64) as usize;

/// A lane rounds 32 times in a chunk. With the term, the reduction and Kahan's sum, that is below 2^-47.
const CHUNK: usize = 256;

/// The sum of terms that are not negative, to within 2^-52.
pub(crate) fn sum(terms: impl Iterator<Item = f64>) -> f64 {
    let mut total = 0.0;
    let mut excess = 0.0;
    for term in terms {
        let corrected = term - excess;
        let next = total + corrected;
        (total, excess) = (next, (next - total) - corrected);
    }
    total
}

/// A sum with about twice the digits of a float: Ogita, Rump and Oishi, "Accurate sum and dot product"
/// (2005).
#[derive(Clone, Copy, Default)]
pub(crate) struct CompensatedSum {
    pub rounded: f64,
    /// What the rounding of each addition left out.
    pub rest: f64,
}

impl CompensatedSum {
    #[inline]
    pub fn of(terms: impl Iterator<Item = f64>) -> Self {
        terms.fold(Self::default(), |sum, term| {
            let (rounded, error) = two_sum(sum.rounded, term);
            Self { rounded, rest: sum.rest + error }
        })
    }

    /// A bound on the error of `rounded + rest`, as a share of the greatest partial sum. Zeros do not count
    /// as terms.
    #[inline]
    pub fn relative_error(n_terms: usize) -> f64 {
        (2.0 * n_terms as f64 * ROUNDOFF_64).powi(2)
    }
}

/// The cost between two padded points, to within 2^-47.
pub(crate) fn cost(cpu: Cpu, metric: Metric, a: &[f64], b: &[f64]) -> f64 {
    if !with_distance!(metric, |D| D::SUMMED) {
        return float64::cost(cpu, metric, a, b);
    }
    sum(a.chunks(CHUNK).zip(b.chunks(CHUNK)).map(|(a, b)| float64::cost(cpu, metric, a, b)))
}

/// The squared length of a padded point, to within 2^-47.
pub(crate) fn squared_length(cpu: Cpu, point: &[f64]) -> f64 {
    sum(point.chunks(CHUNK).map(|chunk| float64::squared_length(cpu, chunk)))
}
