//! Rows on other machines. Requests and responses travel as bytes, which Python carries unread.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{detached, on_this_thread};
use super::callbacks::PyCallbacks;
use super::options::Options;
use super::report::Report;
use crate::base::error::{Error, Result};
use crate::base::wire::{from_bytes, to_bytes};
use crate::data::stats::Stats;
use crate::driver::restarts::best_of_runs;
use crate::exec::executor::Executor;
use crate::source::protocol::Response;
use crate::source::remote::RemoteSource;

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
pub(super) fn merge_responses(py: Python, responses: Vec<PyBackedBytes>) -> PyResult<Bound<PyBytes>> {
    merge(py, &responses, Response::merge)
}

/// Runs the loop here. `send` takes a request to every partition, and returns the responses, merged or not.
#[pyfunction]
pub(super) fn fit_remote<'py>(
    stats: &[u8],
    options: Options,
    callbacks: PyCallbacks,
    send: Bound<'py, PyAny>,
    threads: Py<PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    let py = send.py();
    let send = send.unbind();
    let stats: Stats = from_bytes(stats)?;
    let report = detached(py, Some(&threads), |exec, reentry| {
        let transport = |request: &[u8]| -> Result<Vec<PyBackedBytes>> {
            reentry.enter(|py| send.call1(py, (to_py_bytes(py, request)?,))?.extract(py))
        };
        let mut remote = RemoteSource::new(&stats, options.assign, transport, exec)?;
        let mut callbacks = callbacks.bind(reentry);
        // The labels are computed later, and lazily, from the centres.
        let refined = best_of_runs(
            &mut remote,
            &options.fit,
            &mut callbacks.starts(exec),
            &mut callbacks,
            exec,
            |_| Ok(()),
        )?;
        Report::new(refined, remote.algorithm, &options.assign, &stats, exec)
    })?;
    report.into_dict(py)
}
