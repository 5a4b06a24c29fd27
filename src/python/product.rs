//! The calls behind `ProductQuantizer`. The centres of all subspaces travel as one 2-D array, subspace by
//! subspace.

use numpy::PyReadwriteArray2;
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, Stored};
use super::call::{Reentry, on_this_thread};
use super::callbacks::PyCallbacks;
use super::codebook::fill;
use super::data::{Data, with_options};
use super::numpy_random::NumpyRandom;
use super::options::Options;
use super::streamed::Streamed;
use crate::base::Result;
use crate::data::Stats;
use crate::driver::{Subspaces, Trained, Training, subspace_width};
use crate::exec::{Callbacks, Executor};
use crate::seed::Init;

#[pyfunction]
pub(super) fn check_subspaces(n_features: usize, n_subspaces: usize) -> PyResult<()> {
    Ok(subspace_width(n_features, n_subspaces).map(drop)?)
}

/// The rows to train on.
#[derive(FromPyObject)]
pub(super) enum TrainingRows<'py> {
    Whole(Bound<'py, Data>),
    Streamed(Streamed<'py>),
}

/// The centres and the most passes of a subspace. `None` if the rows are streamed, and too few for a sample.
///
/// `listener` is only told of progress: the start and the random numbers come from `init` and `seed`.
#[pyfunction]
pub(super) fn train_subspaces(
    rows: TrainingRows,
    n_subspaces: usize,
    options: Options,
    init: Init,
    seed: u32,
    listener: Option<PyCallbacks>,
) -> PyResult<Option<(CenterArray, usize)>> {
    let train = |reentry: &Reentry, exec: &Executor, run: TrainWith| {
        let mut listener = listener.as_ref().map(|listener| listener.bind(reentry, exec));
        let listener = listener.as_mut().map(|listener| listener as &mut dyn Callbacks);
        run(&mut Training {
            n_subspaces,
            options: options.fit,
            init,
            random: NumpyRandom::new(seed),
            listener,
        })
    };
    let report = |trained: Option<Trained>, stats: &Stats, exec: &Executor| {
        trained
            .map(|(centers, n_iter)| Ok((CenterArray::new(&centers, stats.float32, exec)?, n_iter)))
            .transpose()
    };
    match rows {
        TrainingRows::Whole(data) => with_options(&data, options.assign, |source, reentry| {
            let trained = train(reentry, source.exec, &mut |training| training.train(source).map(Some))?;
            report(trained, source.stats, source.exec)
        }),
        TrainingRows::Streamed(streamed) => streamed.with_rows(options, |rows, reentry| {
            let trained = train(reentry, rows.exec, &mut |training| training.train_on_sample(rows))?;
            rows.stats.as_ref().map_or(Ok(None), |stats| report(trained, stats, rows.exec))
        }),
    }
}

type TrainWith<'a> = &'a mut dyn FnMut(&mut Training<NumpyRandom>) -> Result<Option<Trained>>;

#[derive(FromPyObject)]
enum Codes<'py> {
    U8(PyReadwriteArray2<'py, u8>),
    U16(PyReadwriteArray2<'py, u16>),
    U32(PyReadwriteArray2<'py, u32>),
}

#[pyclass(frozen, name = "Subspaces", module = "briskmeans._native")]
pub(super) struct PySubspaces(Subspaces);

#[pymethods]
impl PySubspaces {
    #[new]
    fn new(py: Python, centers: FloatMatrix, n_subspaces: usize) -> PyResult<Self> {
        let centers = centers.matrix();
        on_this_thread(py, |exec| Subspaces::new(centers, n_subspaces, exec)).map(Self)
    }

    fn encode(&self, matrix: Stored, threads: Bound<PyAny>, codes: Codes) -> PyResult<()> {
        match codes {
            Codes::U8(codes) => {
                fill(matrix, threads, codes, |rows, out, exec| self.0.encode(rows, out, exec))
            }
            Codes::U16(codes) => {
                fill(matrix, threads, codes, |rows, out, exec| self.0.encode(rows, out, exec))
            }
            Codes::U32(codes) => {
                fill(matrix, threads, codes, |rows, out, exec| self.0.encode(rows, out, exec))
            }
        }
    }
}
