//! Conversions between NumPy arrays and this crate's types. None of them copies the values.

use half::{bf16, f16};
use ndarray::Array2;
use numpy::{IntoPyArray, PyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::call::{detached, on_this_thread};
use crate::base::{Result, Values, require};
use crate::data::{Centers, Csr, Indices, Matrix, Rows};
use crate::exec::Executor;
use crate::metric::Metric;

/// A dense array, or the `(data, indices, indptr, shape)` of a canonical CSR matrix.
pub(super) enum Stored<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
    F16(PyReadonlyArray2<'py, f16>),
    BF16(PyReadonlyArray2<'py, bf16>),
    U8(PyReadonlyArray2<'py, u8>),
    I8(PyReadonlyArray2<'py, i8>),
    Sparse(FloatVector<'py>, IndexVector<'py>, IndexVector<'py>, (usize, usize)),
}

#[derive(FromPyObject)]
pub(super) enum FloatVector<'py> {
    F64(PyReadonlyArray1<'py, f64>),
    F32(PyReadonlyArray1<'py, f32>),
}

#[derive(FromPyObject)]
pub(super) enum IndexVector<'py> {
    I32(PyReadonlyArray1<'py, i32>),
    I64(PyReadonlyArray1<'py, i64>),
}

#[derive(FromPyObject)]
pub(super) enum FloatMatrix<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
}

/// A derived implementation would build an exception for each type that does not match, which small queries
/// would feel.
impl<'py> FromPyObject<'_, 'py> for Stored<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let dense = (object.extract().map(Self::F32).ok())
            .or_else(|| object.extract().map(Self::F64).ok())
            .or_else(|| object.extract().map(Self::F16).ok())
            .or_else(|| object.extract().map(Self::U8).ok())
            .or_else(|| object.extract().map(Self::I8).ok());
        if let Some(dense) = dense {
            return Ok(dense);
        }
        if object.is_instance_of::<PyTuple>() {
            let (values, columns, starts, shape) = object.extract()?;
            return Ok(Self::Sparse(values, columns, starts, shape));
        }
        // This comes last, since NumPy's bindings panic on bfloat16 unless some package has registered that
        // type.
        Ok(Self::BF16(object.extract()?))
    }
}

impl Stored<'_> {
    pub fn rows<'a>(
        &'a self,
        metric: Metric,
        weights: &'a Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<Rows<'a>> {
        Ok(Rows::new(self.matrix()?, metric, weights.as_ref().map(|weights| weights.as_slice()).transpose()?))
    }

    pub fn matrix(&self) -> PyResult<Matrix<'_>> {
        Ok(match self {
            Self::F64(array) => Matrix::F64(array.as_array()),
            Self::F32(array) => Matrix::F32(array.as_array()),
            Self::F16(array) => Matrix::F16(array.as_array()),
            Self::BF16(array) => Matrix::BF16(array.as_array()),
            Self::U8(array) => Matrix::U8(array.as_array()),
            Self::I8(array) => Matrix::I8(array.as_array()),
            Self::Sparse(values, columns, starts, shape) => Matrix::Sparse(Csr {
                values: values.values()?,
                columns: columns.indices()?,
                starts: starts.indices()?,
                shape: *shape,
            }),
        })
    }
}

impl FloatVector<'_> {
    fn values(&self) -> PyResult<Values<'_>> {
        Ok(match self {
            Self::F64(array) => Values::F64(array.as_slice()?),
            Self::F32(array) => Values::F32(array.as_slice()?),
        })
    }
}

impl IndexVector<'_> {
    fn indices(&self) -> PyResult<Indices<'_>> {
        Ok(match self {
            Self::I32(array) => Indices::I32(array.as_slice()?),
            Self::I64(array) => Indices::I64(array.as_slice()?),
        })
    }
}

impl FloatMatrix<'_> {
    pub fn matrix(&self) -> Matrix<'_> {
        match self {
            Self::F64(array) => Matrix::F64(array.as_array()),
            Self::F32(array) => Matrix::F32(array.as_array()),
        }
    }
}

/// Labels are int32 in Python, and never negative.
pub(super) fn as_labels<'a>(labels: &'a mut PyReadwriteArray1<i32>) -> PyResult<&'a mut [u32]> {
    Ok(bytemuck::cast_slice_mut(labels.as_slice_mut()?))
}

pub(super) fn label_array(labels: Vec<u32>) -> NumPy<Vec<i32>> {
    NumPy(bytemuck::cast_vec(labels))
}

/// A vector or an array that becomes a NumPy array when it is returned to Python. It can be made without the
/// GIL.
pub(super) struct NumPy<A>(pub A);

impl<'py, A: IntoPyArray> IntoPyObject<'py> for NumPy<A> {
    type Target = PyArray<A::Item, A::Dim>;
    type Output = Bound<'py, Self::Target>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(self.0.into_pyarray(py))
    }
}

/// Centres in the type that the user gets.
#[derive(IntoPyObject)]
pub(super) enum CenterArray {
    F64(NumPy<Array2<f64>>),
    F32(NumPy<Array2<f32>>),
}

impl CenterArray {
    pub fn new(centers: &Centers, float32: bool, exec: &Executor) -> Result<Self> {
        Ok(if float32 {
            Self::F32(NumPy(centers.to_array(exec)?))
        } else {
            Self::F64(NumPy(centers.to_array(exec)?))
        })
    }
}

/// Whether the column indices of every row rise strictly. SciPy's own flag can be stale, and its check writes
/// to the matrix.
#[pyfunction]
pub(super) fn is_canonical_csr(
    py: Python,
    columns: IndexVector,
    starts: IndexVector,
    shape: (usize, usize),
    stored: usize,
) -> PyResult<bool> {
    let check = |valid| require(valid, "The sparse matrix is malformed: indices or indptr is out of range.");
    let columns = columns.indices()?;
    let starts = starts.indices()?;
    check(starts.len() == shape.0 + 1)?;
    on_this_thread(py, |exec| {
        let mut rising = true;
        let mut poller = exec.poller();
        for row in 0..shape.0 {
            let start = starts.get(row);
            let end = starts.get(row + 1);
            check(start <= end && end <= stored.min(columns.len()))?;
            check((start..end).all(|index| columns.get(index) < shape.1))?;
            rising &= (start + 1..end).all(|index| columns.get(index - 1) < columns.get(index));
            poller.tick(2 * (end - start + 1))?;
        }
        Ok(rising)
    })
}

/// Copies a dense `matrix` into `bytes`, which are the memory of a C-ordered array of the same shape and
/// type.
#[pyfunction]
pub(super) fn copy_in_c_order(
    py: Python,
    matrix: Stored,
    mut bytes: PyReadwriteArray1<u8>,
    threads: Option<Py<PyAny>>,
) -> PyResult<()> {
    let (source, bytes) = (matrix.matrix()?, bytes.as_slice_mut()?);
    detached(py, threads.as_ref(), |exec, _| source.copy_in_c_order(bytes, exec))
}
