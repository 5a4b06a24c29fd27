//! The calls behind `MiniBatchKMeans`. Python keeps a stream's state as plain arrays, so that it can be
//! pickled.

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{CenterArray, FloatMatrix, NumPy, as_labels};
use super::call::on_this_thread;
use super::callbacks::PyCallbacks;
use super::data::{Data, with_callbacks};
use crate::assign::AssignOptions;
use crate::base::{Result, collect};
use crate::data::Centers;
use crate::driver::{MiniBatchOptions, MiniBatchOutcome, StreamState, fit_batches, start_stream};
use crate::exec::Executor;

/// The Python package's `StreamState`.
#[derive(FromPyObject)]
pub(super) struct PyStreamState<'py> {
    centers: FloatMatrix<'py>,
    counts: PyReadonlyArray1<'py, f64>,
    rows_since_reassignment: usize,
}

/// The same fields, on their way back to Python.
#[derive(IntoPyObject)]
pub(super) struct StreamReport {
    centers: CenterArray,
    counts: NumPy<Vec<f64>>,
    rows_since_reassignment: usize,
}

impl StreamReport {
    fn new(state: StreamState, exec: &Executor) -> Result<Self> {
        let StreamState { centers, float32, counts, rows_since_reassignment } = state;
        Ok(Self {
            centers: CenterArray::new(&centers, float32, exec)?,
            counts: NumPy(counts),
            rows_since_reassignment,
        })
    }
}

#[pyfunction]
pub(super) fn minibatch_fit<'py>(
    data: &Bound<'py, Data>,
    options: MiniBatchOptions,
    callbacks: PyCallbacks,
    mut labels: Option<PyReadwriteArray1<i32>>,
) -> PyResult<Bound<'py, PyDict>> {
    options.check()?;
    let labels = labels.as_mut().map(as_labels).transpose()?;
    let MiniBatchOutcome { state, n_steps, n_iter, inertia, occupied } =
        with_callbacks(data, AssignOptions::default(), callbacks, |source, starts, callbacks| {
            fit_batches(source, &options, starts, callbacks, labels)
        })?;
    let report =
        on_this_thread(data.py(), |exec| StreamReport::new(state, exec))?.into_pyobject(data.py())?;
    report.set_item("n_steps", n_steps)?;
    report.set_item("n_iter", n_iter)?;
    report.set_item("inertia", inertia)?;
    report.set_item("occupied", occupied)?;
    Ok(report)
}

/// Takes in all of `data` as one step. Without a `state`, it first picks the start from `data`.
#[pyfunction]
pub(super) fn minibatch_step(
    data: &Bound<Data>,
    options: MiniBatchOptions,
    state: Option<PyStreamState>,
    callbacks: PyCallbacks,
) -> PyResult<StreamReport> {
    options.check()?;
    let resumed = state
        .as_ref()
        .map(|state| (state.centers.matrix(), state.counts.as_array(), state.rows_since_reassignment));
    with_callbacks(data, AssignOptions::default(), callbacks, |source, starts, callbacks| {
        let mut state = match resumed {
            Some((centers, counts, rows_since_reassignment)) => StreamState {
                centers: Centers::from_matrix(centers, source.exec)?,
                float32: centers.is_float32(),
                counts: collect(counts.iter().copied())?,
                rows_since_reassignment,
            },
            None => start_stream(source, &options, starts, callbacks)?,
        };
        state.step(source, None, options.reassignment_ratio, callbacks)?;
        StreamReport::new(state, source.exec)
    })
}
