//! Many fits in one call.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, Stored};
use super::call::detached;
use super::numpy_random::NumpyRandom;
use super::options::{Options, parse};
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::driver::fit::{Outcome, Problems};
use crate::driver::refine::Refined;
use crate::driver::start::Start;
use crate::exec::executor::Executor;

/// The Python package's `Problem`.
#[derive(FromPyObject)]
pub(super) struct PyProblem<'py> {
    matrix: Bound<'py, PyAny>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    /// Its own centres, if it does not take the named start.
    start: Option<FloatMatrix<'py>>,
}

#[derive(IntoPyObject)]
pub(super) struct ProblemReport<'py> {
    centers: CenterArray,
    labels: Bound<'py, PyArray1<i32>>,
    inertia: f64,
    n_iter: usize,
    occupied: usize,
    stop_reason: &'static str,
}

/// `problems` are a batch of bounded length, and `first` is the number of its first among all.
#[pyfunction]
pub(super) fn fit_many<'py>(
    problems: Vec<PyProblem<'py>>,
    first: usize,
    options: Options,
    init: &str,
    seed: u32,
    threads: Bound<'py, PyAny>,
) -> PyResult<Vec<ProblemReport<'py>>> {
    let py = threads.py();
    let init = parse(init)?;
    let stored =
        problems.iter().map(|problem| Stored::borrow(&problem.matrix)).collect::<PyResult<Vec<_>>>()?;
    let mut rows = Vec::new();
    for (stored, problem) in stored.iter().zip(&problems) {
        let weights = problem.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        rows.push(Rows::new(stored.matrix()?, options.metric, weights));
    }
    let given =
        Vec::from_iter(problems.iter().map(|problem| problem.start.as_ref().map(FloatMatrix::matrix)));
    let start = |problem: usize, exec: &Executor| {
        given[problem]
            .map_or(Ok(Start::Init(init)), |centers| Centers::from_matrix(centers, exec).map(Start::Given))
    };
    let finish = |problem: usize, Outcome { refined, .. }, labels, exec: &Executor| {
        Ok((
            CenterArray::new(&refined.passes.centers, rows[problem].matrix.is_float32(), exec)?,
            labels,
            refined,
        ))
    };
    let batch = Problems { rows: &rows, options: options.fit, assign: options.assign, first };
    let fitted = detached(py, Some(threads.as_unbound()), |exec, _| {
        batch.fit_each(start, || NumpyRandom::new(seed), finish, exec)
    })?;
    let report =
        |(centers, labels, Refined { passes, inertia, occupied, .. }): (_, Vec<u32>, _)| ProblemReport {
            centers,
            labels: PyArray1::from_vec(py, bytemuck::cast_vec(labels)),
            inertia,
            n_iter: passes.history.len(),
            occupied,
            stop_reason: passes.stop_reason.into(),
        };
    Ok(fitted.into_iter().map(report).collect())
}
