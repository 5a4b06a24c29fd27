//! The calls behind `save` and `load`. Python composes the description, and the crate checks and stores it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays::NumPy;
use super::call::on_this_thread;
use crate::api::model_file::ModelFile;
use crate::api::model_file::tensors::{Tensor, Tensors};

/// Each tensor under its name: safetensors' name for its type, its shape, and its bytes.
type Named<Bytes> = BTreeMap<String, (String, Vec<usize>, Bytes)>;

#[pyfunction]
pub(super) fn save_model(
    py: Python,
    path: PathBuf,
    json: String,
    arrays: Named<PyReadonlyArray1<u8>>,
) -> PyResult<()> {
    let mut tensors = Tensors::new();
    for (name, (dtype, shape, bytes)) in &arrays {
        let dtype = serde_json::from_value(dtype.as_str().into())
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        tensors.insert(name.clone(), Tensor { dtype, shape: shape.clone(), bytes: bytes.as_slice()?.into() });
    }
    on_this_thread(py, |exec| ModelFile::new(json, tensors, exec)?.write(&path, exec))
}

#[pyfunction]
pub(super) fn load_model(py: Python, path: PathBuf) -> PyResult<(String, Named<NumPy<Vec<u8>>>)> {
    let ModelFile { json, tensors, .. } = on_this_thread(py, |exec| ModelFile::read(&path, exec, Ok))?;
    let as_arrays = |(name, Tensor { dtype, shape, bytes })| {
        (name, (format!("{dtype:?}"), shape, NumPy(bytes.into_owned())))
    };
    Ok((json, tensors.into_iter().map(as_arrays).collect()))
}
