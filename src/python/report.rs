//! The result of a fit, as a dict.

use numpy::{Element, PyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::CenterArray;
use crate::assign::algorithm::{Algorithm, AssignOptions};
use crate::assign::pkmeans::interval_width;
use crate::base::alloc::collect;
use crate::base::error::Result;
use crate::base::history::PassRecord;
use crate::data::stats::Stats;
use crate::driver::refine::Refined;
use crate::exec::executor::Executor;

/// The best run, with what Python reports beside it.
pub(super) struct Report {
    refined: Refined,
    centers: CenterArray,
    algorithm: Algorithm,
    interval_width: Option<f64>,
}

impl Report {
    pub fn new(
        refined: Refined,
        algorithm: Algorithm,
        options: &AssignOptions,
        stats: &Stats,
        exec: &Executor,
    ) -> Result<Self> {
        let width = (algorithm == Algorithm::PKMeans).then(|| interval_width(options, stats));
        let centers = CenterArray::new(&refined.passes.centers, stats.float32, exec)?;
        Ok(Self { refined, centers, algorithm, interval_width: width })
    }

    pub fn into_dict(self, py: Python) -> PyResult<Bound<PyDict>> {
        let report = PyDict::new(py);
        let history = PyDict::new(py);
        let passes = &self.refined.passes.history;
        fn column<'py, T: Element>(
            py: Python<'py>,
            passes: &[PassRecord],
            value: fn(&PassRecord) -> T,
        ) -> Result<Bound<'py, PyArray1<T>>> {
            collect(passes.iter().map(value)).map(|values| PyArray1::from_vec(py, values))
        }
        history.set_item("rows_visited", column(py, passes, |pass| pass.rows_visited as i64)?)?;
        history.set_item("distances", column(py, passes, |pass| pass.distances as i64)?)?;
        history.set_item("labels_changed", column(py, passes, |pass| pass.labels_changed as i64)?)?;
        history.set_item("center_shift", column(py, passes, |pass| pass.center_shift)?)?;
        history.set_item("seconds", column(py, passes, |pass| pass.seconds)?)?;
        report.set_item("history", history)?;
        report.set_item("centers", self.centers)?;
        report.set_item("inertia", self.refined.inertia)?;
        report.set_item("occupied", self.refined.occupied)?;
        report.set_item("stop_reason", <&str>::from(self.refined.passes.stop_reason))?;
        report.set_item("algorithm", <&str>::from(self.algorithm))?;
        report.set_item("interval_width", self.interval_width)?;
        Ok(report)
    }
}
