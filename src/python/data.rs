//! Rows that are checked once, so that several calls from Python can share the checks and the encoded rows.

use std::sync::Mutex;

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::arrays::{NumPy, Stored, as_labels};
use super::call::{Reentry, detached};
use super::callbacks::PyCallbacks;
use super::codebook::PyCodebook;
use super::options::Options;
use super::report::Report;
use crate::assign::AssignOptions;
use crate::base::Result;
use crate::data::{Rows, Stack};
use crate::driver::{Starts, check_feasible, check_seeding, fit};
use crate::exec::{Callbacks, Executor, lock};
use crate::metric::Metric;
use crate::source::{LocalSource, Location, Numbering, Partition, PreparedData};

/// The Python objects behind some rows. The arrays are borrowed anew for each call.
struct Handles {
    /// A matrix, or a list of matrices that are stacked.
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
        let matrix = self.matrix.bind(py);
        let stored: Vec<Stored> =
            if matrix.is_instance_of::<PyList>() { matrix.extract()? } else { vec![matrix.extract()?] };
        let parts = stored.iter().map(Stored::matrix).collect::<PyResult<Vec<_>>>()?;
        let stack = Stack::new(&parts)?;
        let weights: Option<PyReadonlyArray1<f64>> =
            self.weights.as_ref().map(|weights| weights.extract(py)).transpose()?;
        let rows = Rows::new(
            stack.matrix(),
            self.metric,
            weights.as_ref().map(|weights| weights.as_slice()).transpose()?,
        );
        detached(py, Some(&self.threads), |exec, reentry| work(rows, exec, reentry))
    }
}

#[pyclass(frozen, module = "briskmeans._native")]
pub(super) struct Data {
    handles: Handles,
    location: Location,
    /// Never locked while the GIL is held, since the holder of the lock may be waiting for the GIL.
    prepared: Mutex<PreparedData>,
}

pub(super) fn with_options<T: Send>(
    data: &Bound<Data>,
    options: AssignOptions,
    work: impl FnOnce(&mut LocalSource, &Reentry) -> Result<T> + Send,
) -> PyResult<T> {
    let Data { handles, location, prepared } = data.get();
    handles.with_rows(data.py(), |rows, exec, reentry| {
        work(&mut lock(prepared).source(rows, *location, options, exec), reentry)
    })
}

/// Calls `work` with a source over the rows, under default options and without the GIL.
pub(super) fn with_source<T: Send>(
    data: &Bound<Data>,
    work: impl FnOnce(&mut LocalSource) -> Result<T> + Send,
) -> PyResult<T> {
    with_options(data, AssignOptions::default(), |source, _| work(source))
}

/// The same for a fit, which calls back into Python for its starts, its random numbers and its progress.
pub(super) fn with_callbacks<T: Send>(
    data: &Bound<Data>,
    options: AssignOptions,
    callbacks: PyCallbacks,
    work: impl FnOnce(&mut LocalSource, Starts, &mut dyn Callbacks) -> Result<T> + Send,
) -> PyResult<T> {
    with_options(data, options, |source, reentry| {
        let mut callbacks = callbacks.bind(reentry, source.exec);
        work(source, &mut callbacks.starts(), &mut callbacks)
    })
}

#[pymethods]
impl Data {
    /// `for_fit` has the options of the fit that follows, if one does. Errors count rows from `first_row`.
    #[new]
    fn new(
        matrix: Bound<PyAny>,
        weights: Option<Py<PyAny>>,
        metric: Metric,
        threads: Py<PyAny>,
        location: Location,
        for_fit: Option<Options>,
        first_row: u64,
    ) -> PyResult<Self> {
        let py = matrix.py();
        let handles = Handles { matrix: matrix.unbind(), weights, metric, threads };
        let prepared = handles.with_rows(py, |rows, exec, _| {
            match for_fit {
                Some(Options { fit, assign, .. }) => {
                    PreparedData::for_fit(&rows, location, &assign, fit.clusters_of_passes(), exec)
                }
                None => PreparedData::new(&rows, exec),
            }
            .map_err(|error| Numbering(&[Partition { start: 0, first_row }]).renumber(error))
        })?;
        Ok(Self { handles, location, prepared: Mutex::new(prepared) })
    }

    fn fit<'py>(
        data: &Bound<'py, Self>,
        options: Options,
        callbacks: PyCallbacks,
        mut labels: PyReadwriteArray1<i32>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let labels = as_labels(&mut labels)?;
        let (report, diagnostics) =
            with_callbacks(data, options.assign, callbacks, |source, starts, callbacks| {
                let exec = source.exec;
                let outcome = fit(source, &options.fit, starts, callbacks, labels, exec);
                let diagnostics = source.diagnostics();
                source.caches.end_run();
                Ok((Report::new(outcome?, source.stats, &source.options, exec)?, diagnostics))
            })?;
        let report = report.into_pyobject(data.py())?;
        report.set_item("encoding", diagnostics.map(|diagnostics| diagnostics.encoding.name))?;
        report.set_item("deduplicated", diagnostics.map(|diagnostics| diagnostics.deduplicated))?;
        report.set_item("sorted_by_label", diagnostics.map(|diagnostics| diagnostics.sorted_by_label))?;
        Ok(report)
    }

    fn plus_plus(
        data: &Bound<Self>,
        n_clusters: usize,
        trials: Option<usize>,
        callbacks: PyCallbacks,
    ) -> PyResult<NumPy<Vec<u32>>> {
        with_callbacks(data, AssignOptions::default(), callbacks, |source, _, callbacks| {
            check_seeding(source.stats, n_clusters)?;
            source.seeder().plus_plus(n_clusters, trials, callbacks).map(NumPy)
        })
    }

    fn inertia(
        data: &Bound<Self>,
        codebook: &PyCodebook,
        mut labels: PyReadwriteArray1<i32>,
    ) -> PyResult<f64> {
        let labels = as_labels(&mut labels)?;
        with_source(data, |source| codebook.0.label_and_score(source, labels))
    }

    fn check_fit(data: &Bound<Self>, options: Options) -> PyResult<()> {
        with_options(data, options.assign, |source, _| check_feasible(source, options.fit.n_clusters))
    }

    fn active_rows(data: &Bound<Self>) -> PyResult<NumPy<Vec<u32>>> {
        with_source(data, |source| {
            source.rows.filter(|row| source.rows.is_active(row), source.exec).map(NumPy)
        })
    }
}
