//! A worker's side of a Dask fit. It borrows a shard's arrays only during a call, so Dask stays free to spill
//! them.

use std::sync::{Arc, Mutex};

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arrays::{NumPy, Stored};
use super::call::{detached, detached_with};
use super::options::Options;
use super::remote::to_py_bytes;
use crate::assign::AssignOptions;
use crate::base::{Result, collect, require_shape};
use crate::data::{Rows, Stack, Stats};
use crate::distributed::{Shard, VisitShard, Worker, from_bytes, to_bytes};
use crate::exec::lock;
use crate::source::{Location, Numbering, Partition};

/// The Python package's `OpenShard`.
#[derive(FromPyObject)]
pub(super) struct OpenShard<'py> {
    matrices: Vec<Stored<'py>>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    location: Location,
    spans: Vec<(u64, usize)>,
    options: Options,
    cache_limit: Option<usize>,
    threads: Bound<'py, PyAny>,
    /// Raises once the client has released the shard. This is how Ctrl-C reaches a worker, which gets no
    /// signal.
    check_wanted: Py<PyAny>,
}

impl OpenShard<'_> {
    fn with_rows<T: Send>(&self, work: impl FnOnce(Shard) -> Result<T> + Send) -> PyResult<T> {
        let parts = self.matrices.iter().map(Stored::matrix).collect::<PyResult<Vec<_>>>()?;
        let stack = Stack::new(&parts)?;
        let weights = self.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        let rows = Rows::new(stack.matrix(), self.options.metric, weights);
        let mut end = 0;
        let partitions = collect(self.spans.iter().map(|&(first_row, size)| {
            end += size;
            Partition { start: end - size, first_row }
        }))?;
        require_shape("rows in partitions that Dask computed again", rows.len(), end)?;
        let numbering = Numbering(&partitions);
        let location = self.location;
        let options = AssignOptions { worker_limit: self.cache_limit, ..self.options.assign };
        let check_wanted = &self.check_wanted;
        let poll = |py: Python| py.check_signals().and_then(|()| check_wanted.call0(py).map(drop));
        poll(self.threads.py())?;
        detached_with(self.threads.py(), Some(self.threads.as_unbound()), poll, |exec, _| {
            work(Shard { rows, numbering, location, options, exec })
                .map_err(|error| numbering.renumber(error))
        })
    }
}

/// Checks a shard's rows, and that the algorithm can run on them. Returns their serialised statistics.
#[pyfunction]
pub(super) fn shard_stats<'py>(py: Python<'py>, shard: OpenShard) -> PyResult<Bound<'py, PyBytes>> {
    let n_clusters = shard.options.fit.n_clusters;
    to_py_bytes(py, &shard.with_rows(|shard| to_bytes(&shard.check(n_clusters)?))?)
}

/// The shard's rows in the sample that the client has planned.
#[pyfunction]
pub(super) fn sampled_rows(shard: OpenShard, plan: &[u8]) -> PyResult<NumPy<Vec<u32>>> {
    shard.with_rows(|shard| shard.sampled_rows(&from_bytes(plan)?).map(NumPy))
}

/// The mutex is never locked while the GIL is held, since the holder of the lock may be waiting for the GIL.
#[pyclass(frozen, name = "Worker", module = "briskmeans._native")]
pub(super) struct PyWorker(Mutex<Worker<Arc<Stats>>>);

#[pymethods]
impl PyWorker {
    #[new]
    fn new(stats: &[u8]) -> PyResult<Self> {
        Ok(Self(Mutex::new(Worker::new(Arc::new(from_bytes(stats)?)))))
    }

    /// The reply to a message, and the size of the worker's caches afterwards.
    ///
    /// Each of `shards` is a function that returns an `OpenShard`, with the same rows in every call.
    fn respond<'py>(
        &self,
        py: Python<'py>,
        message: &[u8],
        shards: Vec<Py<PyAny>>,
    ) -> PyResult<(Bound<'py, PyBytes>, usize)> {
        let (reply, bytes) = detached(py, None, |exec, reentry| {
            let for_each_shard = |visit: VisitShard| {
                shards.iter().try_for_each(|open| {
                    reentry.enter(|py| open.bind(py).call0()?.extract::<OpenShard>()?.with_rows(&mut *visit))
                })
            };
            let mut worker = lock(&self.0);
            Ok((worker.respond(message, for_each_shard, exec)?, worker.bytes()))
        })?;
        Ok((to_py_bytes(py, &reply)?, bytes))
    }
}
