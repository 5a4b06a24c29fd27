//! Checked rows, with the caches that calls on them share. Each method borrows its arrays and calls a driver.

use std::sync::Mutex;

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{Stored, as_labels};
use super::call::{Reentry, detached};
use super::callbacks::PyCallbacks;
use super::codebook::PyCodebook;
use super::options::{Options, parse};
use super::report::Report;
use crate::assign::algorithm::AssignOptions;
use crate::base::error::Result;
use crate::data::rows::Rows;
use crate::driver::fit::fit;
use crate::driver::restarts::check_feasible;
use crate::driver::start::check_seeding;
use crate::exec::executor::{Executor, lock};
use crate::metric::Metric;
use crate::source::local::{LocalSource, Location};
use crate::source::numbering::{Numbering, Partition};
use crate::source::prepared::PreparedData;

/// The Python objects behind some rows.
struct Handles {
    matrix: Py<PyAny>,
    weights: Option<Py<PyAny>>,
    metric: Metric,
    threads: Py<PyAny>,
}

impl Handles {
    fn with_rows<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(Rows, &Executor, &Reentry) -> Result<T> + Send,
    ) -> PyResult<T> {
        let stored = Stored::borrow(self.matrix.bind(py))?;
        let weights: Option<PyReadonlyArray1<f64>> =
            self.weights.as_ref().map(|weights| weights.extract(py)).transpose()?;
        let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        let rows = Rows::new(stored.matrix()?, self.metric, weights);
        detached(py, Some(&self.threads), |exec, reentry| work(rows, exec, reentry))
    }
}

#[pyclass(frozen, module = "briskmeans._native")]
pub(super) struct Data {
    handles: Handles,
    location: Location,
    /// Locked only without the GIL.
    prepared: Mutex<PreparedData>,
}

impl Data {
    /// Runs `work` without the GIL.
    pub fn with_source<T: Send>(
        &self,
        py: Python,
        options: AssignOptions,
        work: impl FnOnce(&mut LocalSource, &Reentry) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.handles.with_rows(py, |rows, exec, reentry| {
            work(&mut lock(&self.prepared).source(rows, self.location, options, exec), reentry)
        })
    }
}

#[pymethods]
impl Data {
    #[new]
    /// An error counts rows from `first_row`.
    #[pyo3(signature = (matrix, weights, metric, threads, *, mapped = false, for_fit = false, first_row = 0))]
    fn new(
        matrix: Bound<PyAny>,
        weights: Option<Py<PyAny>>,
        metric: &str,
        threads: Py<PyAny>,
        mapped: bool,
        for_fit: bool,
        first_row: u64,
    ) -> PyResult<Self> {
        let py = matrix.py();
        let handles = Handles { matrix: matrix.unbind(), weights, metric: parse(metric)?, threads };
        let prepared = handles.with_rows(py, |rows, exec, _| {
            let prepared = if for_fit && !mapped {
                PreparedData::for_fit(&rows, exec)
            } else {
                PreparedData::new(&rows, None, exec)
            };
            prepared.map_err(|error| Numbering(&[Partition { start: 0, first_row }]).renumber(error))
        })?;
        let location = if mapped { Location::Mapped } else { Location::Memory };
        Ok(Self { handles, location, prepared: Mutex::new(prepared) })
    }

    fn fit<'py>(
        &self,
        options: Options,
        callbacks: PyCallbacks,
        mut labels: PyReadwriteArray1<'py, i32>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = labels.py();
        let labels = as_labels(&mut labels)?;
        let (report, diagnostics) = self.with_source(py, options.assign, |source, reentry| {
            let exec = source.exec;
            let mut callbacks = callbacks.bind(reentry);
            let outcome = fit(source, &options.fit, &mut callbacks.starts(exec), &mut callbacks, labels);
            source.caches.end_run();
            let outcome = outcome?;
            let algorithm = outcome.algorithm(&options.assign);
            Ok((
                Report::new(outcome.refined, algorithm, &options.assign, source.stats, exec)?,
                outcome.diagnostics,
            ))
        })?;
        let report = report.into_dict(py)?;
        report.set_item("encoding", diagnostics.map(|diagnostics| diagnostics.encoding.name))?;
        report.set_item("deduplicated", diagnostics.map(|diagnostics| diagnostics.deduplicated))?;
        report.set_item("sorted_by_label", diagnostics.map(|diagnostics| diagnostics.sorted_by_label))?;
        Ok(report)
    }

    fn plus_plus<'py>(
        &self,
        py: Python<'py>,
        n_clusters: usize,
        trials: Option<usize>,
        callbacks: PyCallbacks,
    ) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let picks = self.with_source(py, AssignOptions::default(), |source, reentry| {
            check_seeding(source.stats, n_clusters)?;
            source.seeder().plus_plus(n_clusters, trials, &mut callbacks.bind(reentry))
        })?;
        Ok(PyArray1::from_vec(py, picks))
    }

    fn inertia(&self, codebook: &PyCodebook, mut labels: PyReadwriteArray1<i32>) -> PyResult<f64> {
        let py = labels.py();
        let labels = as_labels(&mut labels)?;
        self.with_source(py, AssignOptions::default(), |source, _| codebook.0.label_and_score(source, labels))
    }

    fn check_fit(&self, py: Python, options: Options) -> PyResult<()> {
        self.with_source(py, options.assign, |source, _| check_feasible(source, options.fit.n_clusters))
    }

    fn active_rows<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let active = self.with_source(py, AssignOptions::default(), |source, _| {
            source.rows.filter(|row| source.rows.is_active(row), source.exec)
        })?;
        Ok(PyArray1::from_vec(py, active))
    }
}
