//! The calls behind `ProductQuantizer`. The centres of all subspaces travel as one 2-D array, subspace by
//! subspace.

use numpy::PyReadwriteArray2;
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, Stored};
use super::call::on_this_thread;
use super::codebook::fill;
use super::data::{Data, with_source};
use super::numpy_random::NumpyRandom;
use super::options::Options;
use crate::driver::{Subspaces, subspace_width, train};
use crate::seed::Init;

#[pyfunction]
pub(super) fn check_subspaces(n_features: usize, n_subspaces: usize) -> PyResult<()> {
    Ok(subspace_width(n_features, n_subspaces).map(drop)?)
}

#[pyfunction]
pub(super) fn train_subspaces(
    data: &Bound<Data>,
    n_subspaces: usize,
    options: Options,
    init: Init,
    seed: u32,
) -> PyResult<(CenterArray, usize)> {
    with_source(data, |source| {
        let (centers, n_iter) = train(source, n_subspaces, &options.fit, init, NumpyRandom::new(seed))?;
        Ok((CenterArray::new(&centers, source.stats.float32, source.exec)?, n_iter))
    })
}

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
