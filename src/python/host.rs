//! A fit's options, host and outcome, between Python and Rust.

use std::ops::ControlFlow;
use std::str::FromStr;

use numpy::{Element, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{CenterArray, FloatMatrix};
use super::call::Portal;
use crate::buffer::collect;
use crate::centers::Centers;
use crate::data::Survey;
use crate::error::Result;
use crate::fit::{Host, Outcome, Start};
use crate::options::Options;
use crate::team::Team;
use crate::{Algorithm, PassRecord};

pub(super) fn parse<T: FromStr>(name: &str) -> PyResult<T> {
    name.parse().map_err(|_| PyValueError::new_err(format!("Unknown option {name:?}.")))
}

fn named<T: FromStr>(name: &Bound<PyAny>) -> PyResult<T> {
    parse(&name.extract::<String>()?)
}

impl FromPyObject<'_, '_> for Options {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let options = Self {
            n_clusters: object.getattr("n_clusters")?.extract()?,
            metric: named(&object.getattr("metric")?)?,
            center: named(&object.getattr("center")?)?,
            algorithm: named(&object.getattr("algorithm")?)?,
            n_init: object.getattr("n_init")?.extract()?,
            max_iter: object.getattr("max_iter")?.extract()?,
            tol: object.getattr("tol")?.extract()?,
            interval_width: object.getattr("interval_width")?.extract()?,
            max_memory: object.getattr("max_memory")?.extract()?,
        };
        options.check()?;
        Ok(options)
    }
}

/// The functions of a Python host. A listener that is `None` costs no trip through the GIL.
#[derive(FromPyObject)]
pub(super) struct Hooks {
    draw: Py<PyAny>,
    start: Py<PyAny>,
    seeding: Option<Py<PyAny>>,
    passed: Option<Py<PyAny>>,
}

pub(super) struct PythonHost<'a> {
    pub hooks: &'a Hooks,
    pub portal: &'a Portal,
}

impl Host for PythonHost<'_> {
    fn draw(&mut self, count: usize) -> Result<Vec<f64>> {
        self.portal.enter(|py| {
            let shares: PyReadonlyArray1<f64> = self.hooks.draw.bind(py).call1((count,))?.extract()?;
            Ok(collect(shares.as_array().iter().copied())?)
        })
    }

    fn start(&mut self, team: &Team) -> Result<Start> {
        self.portal.enter(|py| {
            let start = self.hooks.start.bind(py).call0()?;
            match start.extract::<String>() {
                Ok(name) => parse(&name).map(Start::Pick),
                Err(_) => {
                    Ok(Start::Given(Centers::from_matrix(start.extract::<FloatMatrix>()?.matrix(), team)?))
                }
            }
        })
    }

    fn seeding(&mut self, done: usize, total: usize) -> Result<()> {
        self.hooks
            .seeding
            .as_ref()
            .map_or(Ok(()), |seeding| self.portal.enter(|py| seeding.call1(py, (done, total)).map(drop)))
    }

    fn passed(&mut self, record: &PassRecord) -> Result<ControlFlow<()>> {
        let Some(passed) = &self.hooks.passed else { return Ok(ControlFlow::Continue(())) };
        let fields = (
            record.rows_visited,
            record.distances,
            record.labels_changed,
            record.center_shift,
            record.seconds,
        );
        let stop = self.portal.enter(|py| passed.call1(py, fields)?.is_truthy(py))?;
        Ok(if stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

/// An outcome, with what Python reports beside it.
pub(super) struct Report {
    outcome: Outcome,
    centers: CenterArray,
    algorithm: Algorithm,
    interval_width: Option<f64>,
}

impl Report {
    pub fn new(
        outcome: Outcome,
        algorithm: Algorithm,
        options: &Options,
        survey: &Survey,
        team: &Team,
    ) -> Result<Self> {
        let interval_width = (algorithm == Algorithm::PKMeans).then(|| options.width(survey));
        let centers = CenterArray::new(&outcome.centers, survey.single, team)?;
        Ok(Self { outcome, centers, algorithm, interval_width })
    }

    pub fn into_dict(self, py: Python) -> PyResult<Bound<PyDict>> {
        let (report, history, passes) = (PyDict::new(py), PyDict::new(py), &self.outcome.history);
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
        report.set_item("inertia", self.outcome.inertia)?;
        report.set_item("occupied", self.outcome.occupied)?;
        report.set_item("stop_reason", <&str>::from(self.outcome.stop_reason))?;
        report.set_item("algorithm", <&str>::from(self.algorithm))?;
        report.set_item("interval_width", self.interval_width)?;
        Ok(report)
    }
}
