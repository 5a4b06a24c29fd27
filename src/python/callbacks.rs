//! The calls from a fit back into Python: for NumPy's random numbers, for the user's starts, and to report
//! progress.

use std::ops::ControlFlow;

use numpy::PyReadonlyArray1;
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::arrays::{CenterArray, FloatMatrix, NumPy};
use super::call::Reentry;
use crate::base::{MoveRecord, PassRecord, Random, Result, StepRecord, collect, require_shape};
use crate::data::{Centers, matrix};
use crate::driver::Start;
use crate::exec::{Callbacks, CurrentCenters, Executor, PassEnd};

/// The Python package's `Callbacks`. For a listener that is `None`, the GIL is not taken.
#[derive(FromPyObject)]
pub(super) struct PyCallbacks {
    uniforms: Py<PyAny>,
    integers: Py<PyAny>,
    distinct: Py<PyAny>,
    start: Py<PyAny>,
    fixed_centers: Option<Py<PyAny>>,
    on_seeding: Option<Py<PyAny>>,
    on_pass: Option<Py<PyAny>>,
    on_move: Option<Py<PyAny>>,
    on_step: Option<Py<PyAny>>,
    /// Whether the last three get a copy of the current centres, or else `None`.
    wants_centers: bool,
}

/// [`PyCallbacks`] within a call that has released the GIL.
#[derive(Clone, Copy)]
pub(super) struct BoundCallbacks<'a> {
    functions: &'a PyCallbacks,
    reentry: &'a Reentry,
    exec: &'a Executor<'a>,
}

impl PyCallbacks {
    pub fn bind<'a>(&'a self, reentry: &'a Reentry, exec: &'a Executor<'a>) -> BoundCallbacks<'a> {
        BoundCallbacks { functions: self, reentry, exec }
    }
}

impl<'a> BoundCallbacks<'a> {
    /// The function that gives each run's start. Python answers with the name of a method, or with centres.
    pub fn starts(self) -> impl FnMut(Option<&[u32]>) -> Result<Start> {
        move |sample| {
            let sample = sample.map(|rows| collect(rows.iter().copied())).transpose()?;
            self.reentry.enter(|py| {
                let start = self.functions.start.bind(py).call1((sample.map(NumPy),))?;
                let copy = |centers: &Bound<PyAny>| -> PyResult<Centers> {
                    Ok(Centers::from_matrix(centers.extract::<FloatMatrix>()?.matrix(), self.exec)?)
                };
                let fixed =
                    self.functions.fixed_centers.as_ref().map(|fixed| copy(fixed.bind(py))).transpose()?;
                let start = if start.is_instance_of::<PyString>() {
                    Start::Init(start.extract()?)
                } else {
                    Start::Given(copy(&start)?)
                };
                Ok(start.around(fixed))
            })
        }
    }

    /// Draws that are used as indices. They are checked, since a user's subclass of `RandomState` may have
    /// made them.
    fn indices(&self, draw: &Py<PyAny>, bound: usize, count: usize) -> Result<Vec<u32>> {
        self.reentry.enter(|py| {
            let drawn: PyReadonlyArray1<u32> = draw.bind(py).call1((bound, count))?.extract()?;
            let drawn = collect(drawn.as_array().iter().copied())?;
            if drawn.len() != count || drawn.iter().any(|&index| index as usize >= bound) {
                return Err(PyValueError::new_err(format!(
                    "random_state did not draw {count} numbers below {bound}."
                )));
            }
            Ok(drawn)
        })
    }

    fn copy_of(&self, CurrentCenters { values, float32 }: CurrentCenters) -> Result<Option<CenterArray>> {
        let copy = || CenterArray::new(&Centers::from_matrix(matrix(values), self.exec)?, float32, self.exec);
        self.functions.wants_centers.then(copy).transpose()
    }

    /// Calls a listener, if there is one. A true result ends the fit.
    fn tell(
        &self,
        listener: &Option<Py<PyAny>>,
        arguments: impl for<'py> PyCallArgs<'py>,
    ) -> Result<ControlFlow<()>> {
        let Some(listener) = listener else { return Ok(ControlFlow::Continue(())) };
        let stop = self.reentry.enter(|py| listener.call1(py, arguments)?.is_truthy(py))?;
        Ok(if stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

impl Random for BoundCallbacks<'_> {
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        self.reentry.enter(|py| {
            let uniforms: PyReadonlyArray1<f64> =
                self.functions.uniforms.bind(py).call1((count,))?.extract()?;
            require_shape("random numbers", uniforms.as_array().len(), count)?;
            Ok(collect(uniforms.as_array().iter().copied())?)
        })
    }

    fn integers(&mut self, bound: usize, count: usize) -> Result<Vec<u32>> {
        self.indices(&self.functions.integers, bound, count)
    }

    fn distinct(&mut self, bound: usize, count: usize) -> Result<Vec<u32>> {
        self.indices(&self.functions.distinct, bound, count)
    }
}

fn pass_fields(&PassEnd { iteration, record, .. }: &PassEnd) -> (usize, u64, u64, u64, f64, f64) {
    let PassRecord { rows_visited, distances, labels_changed, center_shift, seconds } = record;
    (iteration, rows_visited, distances, labels_changed, center_shift, seconds)
}

impl Callbacks for BoundCallbacks<'_> {
    fn on_seeding(&mut self, done: usize, total: usize) -> Result<()> {
        self.tell(&self.functions.on_seeding, (done, total)).map(drop)
    }

    fn on_pass(&mut self, pass: &PassEnd) -> Result<ControlFlow<()>> {
        self.tell(&self.functions.on_pass, (pass_fields(pass), pass.passes_left, self.copy_of(pass.centers)?))
    }

    fn on_move(&mut self, record: &MoveRecord, pass: &PassEnd) -> Result<ControlFlow<()>> {
        let (MoveRecord { number, failures, inertia }, centers) = (*record, self.copy_of(pass.centers)?);
        self.tell(&self.functions.on_move, (number, failures, inertia, pass_fields(pass), centers))
    }

    fn on_step(&mut self, record: &StepRecord, centers: CurrentCenters) -> Result<ControlFlow<()>> {
        let StepRecord { step, max_steps, cost } = *record;
        self.tell(&self.functions.on_step, (step, max_steps, cost, self.copy_of(centers)?))
    }
}
