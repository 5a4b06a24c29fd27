//! What a fit reports about its passes.

use serde::{Deserialize, Serialize};

/// Why a fit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// No centre moved.
    Converged,
    /// The centres moved by less than the tolerance.
    Tol,
    /// The centres came back to an earlier state, and would do so for ever.
    Cycle,
    /// The passes ran out.
    MaxIter,
    /// The caller asked for it.
    Callback,
}

/// One pass. The counts and the time are diagnostics, which may change in any release.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PassRecord {
    /// The rows for which any distance was computed.
    pub rows_visited: u64,
    /// The distances from a row to a centre that were computed, at any precision.
    pub distances: u64,
    /// The rows that changed label. The first pass labels them all.
    pub labels_changed: u64,
    /// The sum of the squared Euclidean moves of the centres.
    pub center_shift: f64,
    /// The time that the pass took.
    pub seconds: f64,
}

/// The work of one thread, or of many added up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub rows_visited: u64,
    /// Distances computed by a filter.
    pub scored: u64,
    /// Distances computed by the referee.
    pub refereed: u64,
    pub labels_changed: u64,
}

impl std::iter::Sum for Work {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            rows_visited: a.rows_visited + b.rows_visited,
            scored: a.scored + b.scored,
            refereed: a.refereed + b.refereed,
            labels_changed: a.labels_changed + b.labels_changed,
        })
    }
}
