//! Product quantisation. The centres of one subspace follow those of another, as the rows of one array.

use numpy::{Element, PyReadwriteArray2};
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, Stored};
use super::call::{detached, on_this_thread};
use super::data::Data;
use super::numpy_random::NumpyRandom;
use super::options::{Options, parse};
use crate::driver::product::{Subspaces, subspace_width, train};

#[pyfunction]
pub(super) fn check_subspaces(n_features: usize, n_subspaces: usize) -> PyResult<()> {
    Ok(subspace_width(n_features, n_subspaces).map(drop)?)
}

#[pyfunction]
pub(super) fn train_subspaces(
    data: &Bound<Data>,
    n_subspaces: usize,
    options: Options,
    init: &str,
    seed: u32,
) -> PyResult<(CenterArray, usize)> {
    let init = parse(init)?;
    data.get().with_source(data.py(), options.assign, |source, _| {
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

    fn encode(&self, matrix: Bound<PyAny>, threads: Py<PyAny>, codes: Codes) -> PyResult<()> {
        match codes {
            Codes::U8(codes) => self.fill(matrix, threads, codes),
            Codes::U16(codes) => self.fill(matrix, threads, codes),
            Codes::U32(codes) => self.fill(matrix, threads, codes),
        }
    }
}

impl PySubspaces {
    fn fill<C: Element + TryFrom<u32> + Default>(
        &self,
        matrix: Bound<PyAny>,
        threads: Py<PyAny>,
        mut codes: PyReadwriteArray2<C>,
    ) -> PyResult<()> {
        let stored = Stored::borrow(&matrix)?;
        let (rows, codes) = (stored.matrix()?, codes.as_slice_mut()?);
        detached(matrix.py(), Some(&threads), |exec, _| self.0.encode(rows, codes, exec))
    }
}
