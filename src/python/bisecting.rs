//! The calls behind `BisectingKMeans`. Python keeps the tree as plain arrays, so that it can be pickled.

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, NumPy, Stored, as_labels};
use super::call::on_this_thread;
use super::callbacks::PyCallbacks;
use super::codebook::labels_of;
use super::data::{Data, with_callbacks};
use super::options::Options;
use crate::base::collect;
use crate::driver::{Bisected, BisectingStrategy, bisect};
use crate::metric::Metric;
use crate::query::{Codebook, check_tree, descend};

#[derive(IntoPyObject)]
pub(super) struct TreeReport {
    centers: CenterArray,
    sides: CenterArray,
    children: NumPy<Vec<i32>>,
    inertia: f64,
    occupied: usize,
}

#[pyfunction]
pub(super) fn bisecting_fit(
    data: &Bound<Data>,
    options: Options,
    strategy: BisectingStrategy,
    callbacks: PyCallbacks,
    mut labels: PyReadwriteArray1<i32>,
) -> PyResult<TreeReport> {
    let labels = as_labels(&mut labels)?;
    with_callbacks(data, options.assign, callbacks, |source, starts, callbacks| {
        let Bisected { centers, sides, children, inertia, occupied } =
            bisect(source, &options.fit, strategy, starts, callbacks, labels)?;
        let [centers, sides] =
            [centers, sides].map(|own| CenterArray::new(&own, source.stats.float32, source.exec));
        Ok(TreeReport { centers: centers?, sides: sides?, children: NumPy(children), inertia, occupied })
    })
}

/// A tree of at least one split, prepared for queries.
#[pyclass(frozen, module = "briskmeans._native")]
pub(super) struct Tree {
    sides: Codebook,
    children: Vec<i32>,
}

#[pymethods]
impl Tree {
    #[new]
    fn new(sides: FloatMatrix, children: PyReadonlyArray1<i32>, metric: Metric) -> PyResult<Self> {
        let py = children.py();
        let children = collect(children.as_array().iter().copied())?;
        let sides = sides.matrix();
        check_tree(&children, sides.shape().0)?;
        Ok(Self { sides: on_this_thread(py, |exec| Codebook::new(sides, metric, exec))?, children })
    }

    fn labels(&self, matrix: Stored, threads: Bound<PyAny>) -> PyResult<NumPy<Vec<i32>>> {
        labels_of(matrix, threads, |rows, labels, exec| {
            descend(&self.sides, &self.children, rows, labels, exec)
        })
    }
}
