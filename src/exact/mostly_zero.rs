//! The squared distance from a row that is mostly zero, in a time proportional to its non-zeros.
//!
//! ```text
//! |x - c|^2 = (|c|^2 - shared) + gaps
//! ```
//!
//! Over the columns in which `x` is not zero, `shared` sums `c^2` and `gaps` sums `(x - c)^2`. The
//! subtraction can cancel. But `|c|^2` and `shared` add the same rounded squares, so only the errors of their
//! additions remain, and those are bounded.

use crate::base::{Entry, ROUNDOFF_64, two_sum};
use crate::data::Support;
use crate::kernel::accurate::{ACCURATE_ERROR, CompensatedSum};

/// The relative error allowed for the additions. The other half of `ACCURATE_ERROR` covers the rounding of
/// the terms.
const TOLERANCE: f64 = ACCURATE_ERROR / 2.0;
/// Below this, the terms that underflow could matter.
const LEAST_RESULT: f64 = 1e-290;

/// Whether a row with `non_zeros` values that are not zero has its costs
/// [estimated](super::referee::Referee::estimate).
///
/// The rule looks at values and not at storage, so sparse and dense storage report the same bits.
pub(crate) fn is_mostly_zero(non_zeros: usize, n_features: usize) -> bool {
    n_features >= 256 && non_zeros <= n_features / 16
}

/// The squared distances from a row to `N` centres, each within [`ACCURATE_ERROR`] and independent of `N`.
/// `values_at` gives the centres' values in a column.
///
/// A result is `None` if cancellation, underflow or overflow prevents that accuracy.
#[inline(always)]
pub(crate) fn squared_distances<const N: usize>(
    row: &[Entry],
    supports: [&Support; N],
    values_at: impl Fn(u32) -> [f64; N],
) -> [Option<f64>; N] {
    let if_accurate = |squared: f64, error: f64| {
        ((LEAST_RESULT..f64::INFINITY).contains(&squared) && error <= TOLERANCE * squared).then_some(squared)
    };
    let (mut shared, mut gaps) = ([0.0; N], [0.0; N]);
    for entry in row {
        for (lane, value) in values_at(entry.column).into_iter().enumerate() {
            shared[lane] += value * value;
            gaps[lane] += (entry.value - value) * (entry.value - value);
        }
    }
    let plain_error = row.len() as f64 * ROUNDOFF_64;
    let mut found = [None; N];
    for (lane, support) in supports.into_iter().enumerate() {
        let CompensatedSum { rounded, rest } = support.squared_length;
        let error = CompensatedSum::relative_error(support.non_zeros) * rounded
            + plain_error * (shared[lane] + gaps[lane]);
        found[lane] = if_accurate(((rounded - shared[lane]) + rest) + gaps[lane], error);
    }
    if found.iter().all(Option::is_some) {
        return found;
    }
    // Too much has cancelled, as when one large column, such as a year beside TF-IDF, dominates both `|c|^2`
    // and `shared`. Try again with compensated summation, starting from `|c|^2`.
    let mut sums = supports.map(|support| support.squared_length.rounded);
    let mut rests = supports.map(|support| support.squared_length.rest);
    for entry in row {
        for (lane, value) in values_at(entry.column).into_iter().enumerate() {
            let (less_shared, first_error) = two_sum(sums[lane], -(value * value));
            let (sum, second_error) = two_sum(less_shared, (entry.value - value) * (entry.value - value));
            (sums[lane], rests[lane]) = (sum, rests[lane] + (first_error + second_error));
        }
    }
    for (lane, Support { squared_length, non_zeros, .. }) in supports.into_iter().enumerate() {
        let error =
            CompensatedSum::relative_error(non_zeros + 2 * row.len()) * (squared_length.rounded + gaps[lane]);
        found[lane] = found[lane].or(if_accurate(sums[lane] + rests[lane], error));
    }
    found
}
