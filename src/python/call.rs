//! Runs work without the GIL, so that other Python threads can run, and carries Python's exceptions through
//! that work.

use std::sync::Mutex;

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::base::{Error, Result};
use crate::exec::{Executor, RuntimeConfig, Threads, lock};
use crate::search::Encoding;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let cause = if let Error::InProblem { error, .. } = &error { &**error } else { &error };
        match *cause {
            Error::OutOfMemory { .. } | Error::BoundsTooLarge { .. } => {
                PyMemoryError::new_err(error.to_string())
            }
            Error::Io { kind, .. } => std::io::Error::new(kind, error.to_string()).into(),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            // Python uses these attributes to add the column's name, and to find the first bad row among all
            // workers.
            Error::NotFinite { row, .. } | Error::InvalidWeight { row, .. } => Python::attach(|py| {
                let exception = PyValueError::new_err(error.to_string());
                let value = exception.value(py);
                let Error::NotFinite { column, .. } = *cause else {
                    return value.setattr("row", row).err().unwrap_or(exception);
                };
                let problem = if let Error::InProblem { problem, .. } = error { Some(problem) } else { None };
                value
                    .setattr("row", row)
                    .and(value.setattr("column", column))
                    .and(value.setattr("problem", problem))
                    .err()
                    .unwrap_or(exception)
            }),
            _ => PyValueError::new_err(error.to_string()),
        }
    }
}

/// Lets work without the GIL call back into Python.
///
/// An exception unwinds the work as [`Error::Interrupted`]. The first one is kept here, and raised when the
/// work ends.
#[derive(Default)]
pub(super) struct Reentry(Mutex<Option<PyErr>>);

impl Reentry {
    pub fn enter<T>(&self, call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
        Python::attach(call).map_err(|exception| {
            lock(&self.0).get_or_insert(exception);
            Error::Interrupted
        })
    }
}

/// Runs `work` without the GIL, on the caller's thread alone.
pub(super) fn on_this_thread<T: Send>(
    py: Python,
    work: impl FnOnce(&Executor) -> Result<T> + Send,
) -> PyResult<T> {
    detached(py, None, |exec, _| work(exec))
}

/// Runs `work` without the GIL, on the `threads` that [`detached`] describes.
pub(super) fn on_threads<T: Send>(
    threads: &Bound<PyAny>,
    work: impl FnOnce(&Executor) -> Result<T> + Send,
) -> PyResult<T> {
    detached(threads.py(), Some(threads.as_unbound()), |exec, _| work(exec))
}

/// Runs `work` without the GIL. `threads` is a Python function that returns the number of threads and their
/// cores. It is called only if there is enough work for several threads.
pub(super) fn detached<T: Send>(
    py: Python,
    threads: Option<&Py<PyAny>>,
    work: impl FnOnce(&Executor, &Reentry) -> Result<T> + Send,
) -> PyResult<T> {
    detached_with(py, threads, |py| py.check_signals(), work)
}

/// The same, but with `poll` in place of the regular check for signals. An exception from it interrupts the
/// work.
pub(super) fn detached_with<T: Send>(
    py: Python,
    threads: Option<&Py<PyAny>>,
    poll: impl Fn(Python) -> PyResult<()> + Sync,
    work: impl FnOnce(&Executor, &Reentry) -> Result<T> + Send,
) -> PyResult<T> {
    let config = RuntimeConfig::from_environment(Encoding::names())?;
    let reentry = Reentry::default();
    let threads = || {
        let found = threads.and_then(|threads| reentry.enter(|py| threads.call0(py)?.extract(py)).ok());
        found.map_or_else(Threads::one, |(count, cores)| Threads { count, cores })
    };
    let interrupt = || reentry.enter(&poll).is_err() || lock(&reentry.0).is_some();
    let outcome = py.detach(|| work(&Executor::new(config, &threads, Some(&interrupt)), &reentry));
    let exception = lock(&reentry.0).take();
    exception.map_or_else(|| Ok(outcome?), Err)
}
