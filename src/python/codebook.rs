//! A model's centres, prepared once so that even a query of one row is quick, and the queries on them.

use ndarray::Array2;
use numpy::{Element, PyReadwriteArray2};
use pyo3::prelude::*;

use super::arrays::{FloatMatrix, NumPy, Stored, label_array};
use super::call::{on_this_thread, on_threads};
use crate::api::model::shaped;
use crate::base::{Result, zeros};
use crate::data::{Float, Matrix};
use crate::exec::Executor;
use crate::metric::Metric;
use crate::query::Codebook;

#[derive(FromPyObject)]
enum DistanceTable<'py> {
    F32(PyReadwriteArray2<'py, f32>),
    F64(PyReadwriteArray2<'py, f64>),
}

/// Calls `query` without the GIL, to fill `output` for the rows of `matrix`.
pub(super) fn fill<T: Element>(
    matrix: Stored,
    threads: Bound<PyAny>,
    mut output: PyReadwriteArray2<T>,
    query: impl FnOnce(Matrix, &mut [T], &Executor) -> Result<()> + Send,
) -> PyResult<()> {
    let (rows, output) = (matrix.matrix()?, output.as_slice_mut()?);
    on_threads(&threads, |exec| query(rows, output, exec))
}

/// The same for a new array with one label for each row.
pub(super) fn labels_of(
    matrix: Stored,
    threads: Bound<PyAny>,
    query: impl FnOnce(Matrix, &mut [u32], &Executor) -> Result<()> + Send,
) -> PyResult<NumPy<Vec<i32>>> {
    let rows = matrix.matrix()?;
    let mut labels = zeros(rows.shape().0)?;
    on_threads(&threads, |exec| query(rows, &mut labels, exec))?;
    Ok(label_array(labels))
}

#[pyclass(frozen, name = "Codebook", module = "briskmeans._native")]
pub(super) struct PyCodebook(pub Codebook);

#[pymethods]
impl PyCodebook {
    #[new]
    fn new(py: Python, centers: FloatMatrix, metric: Metric) -> PyResult<Self> {
        let centers = centers.matrix();
        on_this_thread(py, |exec| Codebook::new(centers, metric, exec)).map(Self)
    }

    /// Whether `centers` equal the codebook's copy, to the bit.
    fn holds(&self, py: Python, centers: FloatMatrix) -> PyResult<bool> {
        let centers = centers.matrix();
        on_this_thread(py, |exec| self.0.centers.equals_matrix(centers, exec))
    }

    fn labels(&self, matrix: Stored, threads: Bound<PyAny>) -> PyResult<NumPy<Vec<i32>>> {
        labels_of(matrix, threads, |rows, labels, exec| self.0.label(rows, labels, exec))
    }

    /// Fills `table` with each row's distances to its nearest centres, one for each column. Returns their
    /// labels.
    fn nearest(
        &self,
        matrix: Stored,
        threads: Bound<PyAny>,
        table: DistanceTable,
    ) -> PyResult<NumPy<Array2<i32>>> {
        match table {
            DistanceTable::F32(table) => self.fill_nearest(matrix, threads, table),
            DistanceTable::F64(table) => self.fill_nearest(matrix, threads, table),
        }
    }

    fn transform(&self, matrix: Stored, threads: Bound<PyAny>, table: DistanceTable) -> PyResult<()> {
        match table {
            DistanceTable::F32(table) => {
                fill(matrix, threads, table, |rows, out, exec| self.0.transform(rows, out, exec))
            }
            DistanceTable::F64(table) => {
                fill(matrix, threads, table, |rows, out, exec| self.0.transform(rows, out, exec))
            }
        }
    }
}

impl PyCodebook {
    fn fill_nearest<T: Float + Element>(
        &self,
        matrix: Stored,
        threads: Bound<PyAny>,
        table: PyReadwriteArray2<T>,
    ) -> PyResult<NumPy<Array2<i32>>> {
        let shape = table.as_array().dim();
        let mut labels = zeros(shape.0 * shape.1)?;
        fill(matrix, threads, table, |rows, table, exec| {
            self.0.nearest(rows, shape.1, &mut labels, table, exec)
        })?;
        Ok(NumPy(shaped(shape, bytemuck::cast_vec(labels))))
    }
}
