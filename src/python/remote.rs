//! Rows on other machines. Questions and replies travel as bytes, which Python carries unread.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{alone, detached};
use super::host::{Hooks, PythonHost, Report};
use crate::data::Survey;
use crate::error::{Error, Result};
use crate::fit::fit;
use crate::options::Options;
use crate::source::{Remote, Reply};
use crate::team::Team;
use crate::wire::{decode, encode};

/// `PyBytes::new` would panic if Python had no memory.
pub(super) fn to_bytes<'py>(py: Python<'py>, message: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, message.len(), |bytes| {
        bytes.copy_from_slice(message);
        Ok(())
    })
}

fn merge<'py, T: Serialize + DeserializeOwned>(
    py: Python<'py>,
    parts: &[PyBackedBytes],
    join: fn(T, T, &Team) -> Result<T>,
) -> PyResult<Bound<'py, PyBytes>> {
    let merged = alone(py, |team| {
        let merged = parts.iter().map(|part| decode(part)).reduce(|a, b| join(a?, b?, team));
        encode(&merged.unwrap_or(Err(Error::Empty { n_samples: 0, n_features: 0 }))?)
    })?;
    to_bytes(py, &merged)
}

#[pyfunction]
pub(super) fn merge_surveys(py: Python, surveys: Vec<PyBackedBytes>) -> PyResult<Bound<PyBytes>> {
    merge(py, &surveys, Survey::merge)
}

#[pyfunction]
pub(super) fn merge_replies(py: Python, replies: Vec<PyBackedBytes>) -> PyResult<Bound<PyBytes>> {
    merge(py, &replies, Reply::merge)
}

/// Runs the loop here. `ask` takes a question to every partition, and returns the replies, merged or not.
#[pyfunction]
pub(super) fn fit_remote<'py>(
    survey: &[u8],
    options: Options,
    hooks: Hooks,
    ask: Bound<'py, PyAny>,
    threads: Py<PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, ask, survey): (_, _, Survey) = (ask.py(), ask.unbind(), decode(survey)?);
    let report = detached(py, Some(&threads), |team, portal| {
        let carry = |question: &[u8]| -> Result<Vec<PyBackedBytes>> {
            portal.enter(|py| ask.call1(py, (to_bytes(py, question)?,))?.extract(py))
        };
        let mut remote = Remote::new(&survey, carry, team)?;
        let outcome = fit(&mut remote, &options, &mut PythonHost { hooks: &hooks, portal }, team)?;
        Report::new(outcome, remote.algorithm, &options, &survey, team)
    })?;
    report.into_dict(py)
}
