//! The result of a fit, in a form that PyO3 turns into the dict from which the estimator sets its attributes.

use pyo3::prelude::*;

use super::arrays::{CenterArray, NumPy};
use crate::assign::{Algorithm, AssignOptions, interval_width};
use crate::base::{PassRecord, Result, collect};
use crate::data::Stats;
use crate::driver::{Outcome, Refined};
use crate::exec::Executor;

#[derive(IntoPyObject)]
pub(super) struct Report {
    centers: CenterArray,
    inertia: f64,
    occupied: usize,
    stop_reason: &'static str,
    algorithm: &'static str,
    interval_width: Option<f64>,
    history: History,
}

/// Each array has one entry for each pass.
#[derive(IntoPyObject)]
struct History {
    rows_visited: NumPy<Vec<i64>>,
    distances: NumPy<Vec<i64>>,
    labels_changed: NumPy<Vec<i64>>,
    center_shift: NumPy<Vec<f64>>,
    seconds: NumPy<Vec<f64>>,
}

impl Report {
    pub fn new(
        Outcome { refined, algorithm }: Outcome,
        stats: &Stats,
        options: &AssignOptions,
        exec: &Executor,
    ) -> Result<Self> {
        Ok(Self {
            algorithm: algorithm.into(),
            interval_width: (algorithm == Algorithm::PKMeans).then(|| interval_width(options, stats)),
            ..Self::of_passes(&refined, stats.float32, exec)?
        })
    }

    /// For a fit that has no choice of algorithms.
    pub fn of_passes(refined: &Refined, float32: bool, exec: &Executor) -> Result<Self> {
        let passes = &refined.passes.history;
        let counts =
            |count: fn(&PassRecord) -> u64| collect(passes.iter().map(|pass| count(pass) as i64)).map(NumPy);
        Ok(Self {
            centers: CenterArray::new(&refined.passes.centers, float32, exec)?,
            inertia: refined.inertia,
            occupied: refined.occupied,
            stop_reason: refined.passes.stop_reason.into(),
            algorithm: Algorithm::Auto.into(),
            interval_width: None,
            history: History {
                rows_visited: counts(|pass| pass.rows_visited)?,
                distances: counts(|pass| pass.distances)?,
                labels_changed: counts(|pass| pass.labels_changed)?,
                center_shift: NumPy(collect(passes.iter().map(|pass| pass.center_shift))?),
                seconds: NumPy(collect(passes.iter().map(|pass| pass.seconds))?),
            },
        })
    }
}
