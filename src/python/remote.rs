//! The client's side of a Dask fit. Messages and replies travel as bytes, which Python carries without
//! reading them.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Reentry, detached, on_this_thread};
use super::callbacks::PyCallbacks;
use super::options::Options;
use super::report::Report;
use crate::base::{Error, Result};
use crate::data::Stats;
use crate::distributed::{PartitionSample, RemoteSource, Reply, Workers, from_bytes, to_bytes};
use crate::driver::fit;
use crate::exec::Executor;
use crate::source::Source;

/// `PyBytes::new` would panic if Python had no memory.
pub(super) fn to_py_bytes<'py>(py: Python<'py>, message: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, message.len(), |bytes| {
        bytes.copy_from_slice(message);
        Ok(())
    })
}

fn merge<'py, T: Serialize + DeserializeOwned>(
    py: Python<'py>,
    parts: &[PyBackedBytes],
    join: fn(T, T, &Executor) -> Result<T>,
) -> PyResult<Bound<'py, PyBytes>> {
    let merged = on_this_thread(py, |exec| {
        let merged = parts.iter().map(|part| from_bytes(part)).reduce(|a, b| join(a?, b?, exec));
        to_bytes(&merged.unwrap_or(Err(Error::Empty { n_samples: 0, n_features: 0 }))?)
    })?;
    to_py_bytes(py, &merged)
}

#[pyfunction]
pub(super) fn merge_stats(py: Python, parts: Vec<PyBackedBytes>) -> PyResult<Bound<PyBytes>> {
    merge(py, &parts, Stats::merge)
}

#[pyfunction]
pub(super) fn merge_replies(py: Python, replies: Vec<PyBackedBytes>) -> PyResult<Bound<PyBytes>> {
    merge(py, &replies, Reply::merge)
}

/// An instance of `briskmeans.dask._workers.Workers`.
struct PyWorkers<'a>(Py<PyAny>, &'a Reentry);

impl PyWorkers<'_> {
    fn with_stats(self) -> Result<(Stats, Self)> {
        let stats: PyBackedBytes = self.1.enter(|py| Ok(self.0.getattr(py, "stats")?.extract(py)?))?;
        Ok((from_bytes(&stats)?, self))
    }
}

impl Workers for PyWorkers<'_> {
    type Bytes = PyBackedBytes;

    fn send(&mut self, message: &[u8]) -> Result<Vec<PyBackedBytes>> {
        self.1.enter(|py| self.0.call_method1(py, "send", (to_py_bytes(py, message)?,))?.extract(py))
    }

    fn prepare_runs(&mut self) -> Result<()> {
        self.1.enter(|py| self.0.call_method0(py, "prepare_runs").map(drop))
    }

    fn sample(&mut self, plan: &[u8], partitions: Vec<PartitionSample>) -> Result<(Stats, Self)> {
        let sample =
            self.1.enter(|py| self.0.call_method1(py, "sample", (to_py_bytes(py, plan)?, partitions)))?;
        Self(sample, self.1).with_stats()
    }
}

/// Runs the fit in this process, on the rows of `workers`. Python computes the labels later, from the
/// centres.
#[pyfunction]
pub(super) fn fit_remote(
    py: Python,
    workers: Py<PyAny>,
    options: Options,
    callbacks: PyCallbacks,
    threads: Py<PyAny>,
) -> PyResult<Report> {
    detached(py, Some(&threads), |exec, reentry| {
        let mut callbacks = callbacks.bind(reentry, exec);
        let (stats, workers) = PyWorkers(workers, reentry).with_stats()?;
        let source = &mut RemoteSource::new(&stats, options.assign, workers, exec)?;
        let outcome = fit(source, &options.fit, &mut callbacks.starts(), &mut callbacks, &mut [], exec)?;
        Report::new(outcome, source.stats(), source.options(), exec)
    })
}
