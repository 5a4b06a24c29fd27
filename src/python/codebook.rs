//! Prepared centres, and the queries on them.

use numpy::{Element, PyArray1, PyArray2, PyArrayMethods, PyReadwriteArray2};
use pyo3::prelude::*;

use super::arrays::{FloatMatrix, Stored};
use super::call::{detached, on_this_thread};
use super::options::parse;
use crate::base::alloc::zeros;
use crate::base::error::Result;
use crate::data::float::Float;
use crate::data::matrix::Matrix;
use crate::exec::executor::Executor;
use crate::query::codebook::Codebook;

#[derive(FromPyObject)]
enum DistanceTable<'py> {
    F32(PyReadwriteArray2<'py, f32>),
    F64(PyReadwriteArray2<'py, f64>),
}

/// A label for each row of `matrix`, which `label` writes without the GIL.
pub(super) fn labels_of(
    matrix: Bound<'_, PyAny>,
    threads: Py<PyAny>,
    label: impl FnOnce(Matrix, &mut [u32], &Executor) -> Result<()> + Send,
) -> PyResult<Bound<'_, PyArray1<i32>>> {
    let stored = Stored::borrow(&matrix)?;
    let rows = stored.matrix()?;
    let mut labels = zeros(rows.shape().0)?;
    detached(matrix.py(), Some(&threads), |exec, _| label(rows, &mut labels, exec))?;
    Ok(PyArray1::from_vec(matrix.py(), bytemuck::cast_vec(labels)))
}

#[pyclass(frozen, name = "Codebook", module = "briskmeans._native")]
pub(super) struct PyCodebook(pub Codebook);

#[pymethods]
impl PyCodebook {
    #[new]
    fn new(py: Python, centers: FloatMatrix, metric: &str) -> PyResult<Self> {
        let centers = centers.matrix();
        let metric = parse(metric)?;
        on_this_thread(py, |exec| Codebook::new(centers, metric, exec)).map(Self)
    }

    /// Whether these are still its centres.
    fn holds(&self, py: Python, centers: FloatMatrix) -> PyResult<bool> {
        let centers = centers.matrix();
        on_this_thread(py, |exec| self.0.centers.equals_matrix(centers, exec))
    }

    fn labels<'py>(
        &self,
        matrix: Bound<'py, PyAny>,
        threads: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyArray1<i32>>> {
        labels_of(matrix, threads, |rows, labels, exec| self.0.label(rows, labels, exec))
    }

    /// Fills `distances`, whose columns say how many centres are wanted, and returns their labels.
    fn nearest<'py>(
        &self,
        matrix: Bound<'py, PyAny>,
        threads: Py<PyAny>,
        distances: DistanceTable,
    ) -> PyResult<Bound<'py, PyArray2<i32>>> {
        match distances {
            DistanceTable::F32(distances) => self.fill_nearest(matrix, threads, distances),
            DistanceTable::F64(distances) => self.fill_nearest(matrix, threads, distances),
        }
    }

    fn transform(&self, matrix: Bound<PyAny>, threads: Py<PyAny>, table: DistanceTable) -> PyResult<()> {
        match table {
            DistanceTable::F32(table) => self.fill_table(matrix, threads, table),
            DistanceTable::F64(table) => self.fill_table(matrix, threads, table),
        }
    }
}

impl PyCodebook {
    fn fill_nearest<'py, T: Float + Element>(
        &self,
        matrix: Bound<'py, PyAny>,
        threads: Py<PyAny>,
        mut distances: PyReadwriteArray2<T>,
    ) -> PyResult<Bound<'py, PyArray2<i32>>> {
        let stored = Stored::borrow(&matrix)?;
        let rows = stored.matrix()?;
        let shape = distances.as_array().dim();
        let distances = distances.as_slice_mut()?;
        let mut labels = zeros(distances.len())?;
        detached(matrix.py(), Some(&threads), |exec, _| {
            self.0.nearest(rows, shape.1, &mut labels, distances, exec)
        })?;
        PyArray1::from_vec(matrix.py(), bytemuck::cast_vec(labels)).reshape(shape)
    }

    fn fill_table<T: Float + Element>(
        &self,
        matrix: Bound<PyAny>,
        threads: Py<PyAny>,
        mut table: PyReadwriteArray2<T>,
    ) -> PyResult<()> {
        let stored = Stored::borrow(&matrix)?;
        let (rows, table) = (stored.matrix()?, table.as_slice_mut()?);
        detached(matrix.py(), Some(&threads), |exec, _| self.0.transform(rows, table, exec))
    }
}
