//! The records of a fit's progress. They are defined here because every layer from the algorithms to the API
//! handles them.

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
    /// A local search ended, and more passes from its best centres would have raised the inertia.
    LocalSearch,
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

/// One move of a local search.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct MoveRecord {
    /// The move's number, from 1.
    pub number: usize,
    /// The moves in a row that have gained nothing, this one included.
    pub failures: usize,
    /// The lowest inertia so far.
    pub inertia: f64,
}

/// One step of a mini-batch fit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepRecord {
    /// The step's number, from 1.
    pub step: usize,
    /// The steps after which the fit ends at the latest.
    pub max_steps: usize,
    /// The mean cost of the batch's rows, before the centres moved.
    pub cost: f64,
}

/// Counts of work, which threads and workers keep separately and then add up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct WorkCounts {
    pub rows_visited: u64,
    pub filter_distances: u64,
    pub rescored_distances: u64,
    pub referee_distances: u64,
    pub labels_changed: u64,
}

impl std::ops::AddAssign for WorkCounts {
    fn add_assign(&mut self, other: Self) {
        self.rows_visited += other.rows_visited;
        self.filter_distances += other.filter_distances;
        self.rescored_distances += other.rescored_distances;
        self.referee_distances += other.referee_distances;
        self.labels_changed += other.labels_changed;
    }
}

impl std::iter::Sum for WorkCounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}
