//! Bisecting fits, and their trees. A tree lives in Python as plain arrays, so that it can be pickled.

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, as_labels};
use super::call::on_this_thread;
use super::callbacks::PyCallbacks;
use super::codebook::labels_of;
use super::data::Data;
use super::options::{Options, parse};
use crate::base::alloc::collect;
use crate::driver::bisecting::bisect;
use crate::query::codebook::Codebook;
use crate::query::tree::{check_tree, descend};

#[derive(IntoPyObject)]
pub(super) struct TreeReport<'py> {
    centers: CenterArray,
    sides: CenterArray,
    children: Bound<'py, PyArray1<i32>>,
    inertia: f64,
    occupied: usize,
}

#[pyfunction]
pub(super) fn bisecting_fit<'py>(
    data: &Bound<'py, Data>,
    options: Options,
    strategy: &str,
    callbacks: PyCallbacks,
    mut labels: PyReadwriteArray1<'py, i32>,
) -> PyResult<TreeReport<'py>> {
    let strategy = parse(strategy)?;
    let labels = as_labels(&mut labels)?;
    let (centers, sides, tree) = data.get().with_source(data.py(), options.assign, |source, reentry| {
        let exec = source.exec;
        let mut callbacks = callbacks.bind(reentry);
        let tree =
            bisect(source, &options.fit, strategy, &mut callbacks.starts(exec), &mut callbacks, labels)?;
        let to_array = |centers| CenterArray::new(centers, source.stats.float32, exec);
        Ok((to_array(&tree.centers)?, to_array(&tree.sides)?, tree))
    })?;
    let children = PyArray1::from_vec(data.py(), tree.children);
    Ok(TreeReport { centers, sides, children, inertia: tree.inertia, occupied: tree.occupied })
}

/// A prepared tree of at least one split.
#[pyclass(frozen, module = "briskmeans._native")]
pub(super) struct Tree {
    sides: Codebook,
    children: Vec<i32>,
}

#[pymethods]
impl Tree {
    #[new]
    fn new(sides: FloatMatrix, children: PyReadonlyArray1<i32>, metric: &str) -> PyResult<Self> {
        let py = children.py();
        let children = collect(children.as_array().iter().copied())?;
        let (sides, metric) = (sides.matrix(), parse(metric)?);
        check_tree(&children, sides.shape().0)?;
        Ok(Self { sides: on_this_thread(py, |exec| Codebook::new(sides, metric, exec))?, children })
    }

    fn labels<'py>(
        &self,
        matrix: Bound<'py, PyAny>,
        threads: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyArray1<i32>>> {
        labels_of(matrix, threads, |rows, labels, exec| {
            descend(&self.sides, &self.children, rows, labels, exec)
        })
    }
}
