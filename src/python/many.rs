//! The call behind `fit_many`, which fits a whole batch of problems without taking the GIL in between.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, NumPy, Stored, label_array};
use super::call::on_threads;
use super::numpy_random::NumpyRandom;
use super::options::Options;
use crate::data::Centers;
use crate::driver::{Outcome, Problems, Start};
use crate::exec::Executor;
use crate::seed::Init;

/// The Python package's `Problem`.
#[derive(FromPyObject)]
pub(super) struct PyProblem<'py> {
    matrix: Stored<'py>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    /// The centres to start from. Without them the problem uses `init`.
    start: Option<FloatMatrix<'py>>,
}

#[derive(IntoPyObject)]
pub(super) struct ProblemReport {
    centers: CenterArray,
    labels: NumPy<Vec<i32>>,
    inertia: f64,
    n_iter: usize,
    occupied: usize,
    stop_reason: &'static str,
}

/// `problems` are one batch of bounded length, and `first` is the number of its first problem among all.
#[pyfunction]
pub(super) fn fit_many(
    problems: Vec<PyProblem>,
    first: usize,
    options: Options,
    init: Init,
    fixed: Option<FloatMatrix>,
    seed: u32,
    threads: Bound<PyAny>,
) -> PyResult<Vec<ProblemReport>> {
    let rows = problems.iter().map(|problem| problem.matrix.rows(options.metric, &problem.weights));
    let rows = &rows.collect::<PyResult<Vec<_>>>()?;
    let given =
        Vec::from_iter(problems.iter().map(|problem| problem.start.as_ref().map(FloatMatrix::matrix)));
    let fixed = fixed.as_ref().map(FloatMatrix::matrix);
    let start = |problem: usize, exec: &Executor| {
        let copy =
            |centers: Option<_>| centers.map(|centers| Centers::from_matrix(centers, exec)).transpose();
        Ok(copy(given[problem])?.map_or(Start::Init(init), Start::Given).around(copy(fixed)?))
    };
    let finish = |problem: usize, Outcome { refined, .. }, labels, exec: &Executor| {
        Ok(ProblemReport {
            centers: CenterArray::new(&refined.passes.centers, rows[problem].matrix.is_float32(), exec)?,
            labels: label_array(labels),
            inertia: refined.inertia,
            n_iter: refined.passes.history.len(),
            occupied: refined.occupied,
            stop_reason: refined.passes.stop_reason.into(),
        })
    };
    let batch = Problems { rows, options: options.fit, assign: options.assign, first };
    on_threads(&threads, |exec| batch.fit_each(start, || NumpyRandom::new(seed), finish, exec))
}
