//! The squared distance from a row that is mostly zero, in a time proportional to its non-zeros.
//!
//! ```text
//! |x - c|^2 = (|c|^2 - shared) + gaps
//! ```
//!
//! `shared` sums `c^2`, and `gaps` sums `(x - c)^2`, over the row's non-zeros. Both sums of `c^2` take the same
//! rounded squares, so only the errors of their additions are left where they cancel.

use crate::base::entry::Entry;
use crate::base::float::U64;
use crate::data::centers::Support;
use crate::kernel::accurate::{ACCURATE_ERROR, CompensatedSum};

/// The share of the result that the additions may get wrong. The terms' own rounding fits in the other half.
const TOLERANCE: f64 = ACCURATE_ERROR / 2.0;
/// Below this, the terms that underflow could matter.
const LEAST_RESULT: f64 = 1e-290;

/// Whether a row with so many non-zeros has its costs [estimated](super::referee::Referee::estimate).
///
/// The rule looks at values and not at storage, so sparse and dense storage report the same bits.
pub(crate) fn is_mostly_zero(non_zeros: usize, n_features: usize) -> bool {
    n_features >= 256 && non_zeros <= n_features / 16
}

/// To within [`ACCURATE_ERROR`]. There is no result if too much cancels, or if `|c|^2` overflows.
#[inline]
pub(crate) fn squared_distance(row: &[Entry], center: &[f64], support: &Support) -> Option<f64> {
    let terms = row.iter().map(|entry| {
        let value = center[entry.column as usize];
        (value * value, (entry.value - value) * (entry.value - value))
    });
    let whole = support.squared_length;
    let whole_error = CompensatedSum::relative_error(support.non_zeros) * whole.rounded;
    let if_accurate = |squared: f64, error: f64| {
        ((LEAST_RESULT..f64::INFINITY).contains(&squared) && error <= TOLERANCE * squared).then_some(squared)
    };
    let (shared, gaps) = terms.clone().fold((0.0, 0.0), |sums, terms| (sums.0 + terms.0, sums.1 + terms.1));
    let plain_error = whole_error + row.len() as f64 * U64 * (shared + gaps);
    if_accurate(((whole.rounded - shared) + whole.rest) + gaps, plain_error).or_else(|| {
        // One large column, such as a year beside TF-IDF, is most of both `|c|^2` and `shared`.
        let shared = CompensatedSum::of(terms.clone().map(|terms| terms.0));
        let gaps = CompensatedSum::of(terms.map(|terms| terms.1));
        let unshared = (whole.rounded - shared.rounded) + (whole.rest - shared.rest);
        if_accurate(unshared + (gaps.rounded + gaps.rest), 2.0 * whole_error)
    })
}
