//! Sums whose error does not grow with their length, for the distances that users see.
//!
//! A lane of the referee rounds once for every eight columns, so at 2^24 columns a cost can be off by 2^-32.
//! Here the referee's kernel adds short runs, and Kahan's compensated sum adds those. No label depends on it.

use super::Cpu;
use super::float64;
use crate::metric::distance::Distance;
use crate::metric::{Metric, with_distance};

/// Up to this many columns the referee is accurate enough: a lane's 2^12 roundings come to 2^-41.
pub(crate) const MAX_PLAIN_FEATURES: usize = 1 << 15;

/// A lane rounds 32 times in a run. With the term, the fold and Kahan's sum, that is below 2^-47.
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
