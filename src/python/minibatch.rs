//! Mini-batch fits and steps. A stream's state lives in Python as plain arrays, so that it can be pickled.

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{CenterArray, FloatMatrix, as_labels};
use super::callbacks::PyCallbacks;
use super::data::Data;
use crate::assign::algorithm::AssignOptions;
use crate::base::alloc::collect;
use crate::data::centers::Centers;
use crate::driver::minibatch::stream::StreamState;
use crate::driver::minibatch::{MiniBatchOptions, fit_batches, start_stream};

/// The Python package's `StreamState`.
#[derive(FromPyObject)]
pub(super) struct PyStreamState<'py> {
    centers: FloatMatrix<'py>,
    counts: PyReadonlyArray1<'py, f64>,
    rows_since_reassignment: usize,
}

fn state_dict(py: Python, centers: CenterArray, state: StreamState) -> PyResult<Bound<PyDict>> {
    let report = PyDict::new(py);
    report.set_item("centers", centers)?;
    report.set_item("counts", PyArray1::from_vec(py, state.counts))?;
    report.set_item("rows_since_reassignment", state.rows_since_reassignment)?;
    Ok(report)
}

#[pyfunction]
pub(super) fn minibatch_fit<'py>(
    data: &Bound<'py, Data>,
    options: MiniBatchOptions,
    callbacks: PyCallbacks,
    mut labels: Option<PyReadwriteArray1<'py, i32>>,
) -> PyResult<Bound<'py, PyDict>> {
    let labels = labels.as_mut().map(as_labels).transpose()?;
    let (centers, outcome) =
        data.get().with_source(data.py(), AssignOptions::default(), |source, reentry| {
            let exec = source.exec;
            let mut callbacks = callbacks.bind(reentry);
            let outcome = fit_batches(source, &options, &mut callbacks.starts(exec), &mut callbacks, labels)?;
            Ok((CenterArray::new(&outcome.state.centers, outcome.state.float32, exec)?, outcome))
        })?;
    let report = state_dict(data.py(), centers, outcome.state)?;
    report.set_item("n_steps", outcome.n_steps)?;
    report.set_item("n_iter", outcome.n_iter)?;
    report.set_item("inertia", outcome.inertia)?;
    report.set_item("occupied", outcome.occupied)?;
    Ok(report)
}

/// Takes in all of `data` as one step. Without a `state`, it picks the start from it first.
#[pyfunction]
pub(super) fn minibatch_step<'py>(
    data: &Bound<'py, Data>,
    options: MiniBatchOptions,
    state: Option<PyStreamState<'py>>,
    callbacks: PyCallbacks,
) -> PyResult<Bound<'py, PyDict>> {
    let resumed = state
        .as_ref()
        .map(|state| (state.centers.matrix(), state.counts.as_array(), state.rows_since_reassignment));
    let (centers, state) =
        data.get().with_source(data.py(), AssignOptions::default(), |source, reentry| {
            let exec = source.exec;
            let mut callbacks = callbacks.bind(reentry);
            let mut state = match resumed {
                Some((centers, counts, rows_since_reassignment)) => StreamState {
                    centers: Centers::from_matrix(centers, exec)?,
                    float32: centers.is_float32(),
                    counts: collect(counts.iter().copied())?,
                    rows_since_reassignment,
                },
                None => start_stream(source, &options, &mut callbacks.starts(exec), &mut callbacks)?,
            };
            state.step(source, None, options.reassignment_ratio, &mut callbacks)?;
            Ok((CenterArray::new(&state.centers, state.float32, exec)?, state))
        })?;
    state_dict(data.py(), centers, state)
}
