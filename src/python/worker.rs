//! What a Dask worker does with its shards. It borrows their arrays for one call, so Dask stays free to spill them.

use std::sync::Mutex;

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arrays::Stored;
use super::call::{Reentry, detached, detached_with};
use super::options::Options;
use super::remote::to_py_bytes;
use crate::assign::algorithm::AssignOptions;
use crate::base::alloc::{collect, push};
use crate::base::error::{Result, require_shape};
use crate::data::rows::Rows;
use crate::data::stack::Stack;
use crate::data::stats::Stats;
use crate::distributed::bytes::{from_bytes, to_bytes};
use crate::distributed::worker::{Visit, Worker, prepared_shard};
use crate::exact::costs::Labels;
use crate::exec::executor::{Executor, lock};
use crate::source::local::{LocalSource, Location};
use crate::source::numbering::{Numbering, Partition};
use crate::source::prepared::{PreparedData, missing_lengths};
use crate::source::protocol::Source;
use crate::source::scans::RowScans;

/// The Python package's `OpenShard`.
#[derive(FromPyObject)]
pub(super) struct OpenShard<'py> {
    matrices: Vec<Bound<'py, PyAny>>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    mapped: bool,
    spans: Vec<(u64, usize)>,
    options: Options,
    room: Option<usize>,
    threads: Bound<'py, PyAny>,
    /// Raises once the client has let go of the shard. No signal reaches a worker's threads.
    check_wanted: Py<PyAny>,
}

/// The same, for work without the GIL.
#[derive(Clone, Copy)]
struct Shard<'a> {
    rows: Rows<'a>,
    numbering: Numbering<'a>,
    location: Location,
    options: AssignOptions,
    exec: &'a Executor<'a>,
}

impl<'a> Shard<'a> {
    fn source(self, prepared: &'a mut PreparedData) -> LocalSource<'a> {
        prepared.source(self.rows, self.location, self.options, self.exec)
    }
}

impl OpenShard<'_> {
    fn with_rows<T: Send>(&self, work: impl FnOnce(Shard) -> Result<T> + Send) -> PyResult<T> {
        let stored = self.matrices.iter().map(Stored::borrow).collect::<PyResult<Vec<_>>>()?;
        let parts = stored.iter().map(Stored::matrix).collect::<PyResult<Vec<_>>>()?;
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
        let location = if self.mapped { Location::Mapped } else { Location::Memory };
        let options = AssignOptions { room: self.room, ..self.options.assign };
        let check_wanted = &self.check_wanted;
        let poll = |py: Python| py.check_signals().and_then(|()| check_wanted.call0(py).map(drop));
        poll(self.threads.py())?;
        detached_with(self.threads.py(), Some(self.threads.as_unbound()), poll, |exec, _| {
            work(Shard { rows, numbering, location, options, exec })
                .map_err(|error| numbering.renumber(error))
        })
    }
}

/// Checks a shard's rows, and that the algorithm can run on them.
#[pyfunction]
pub(super) fn shard_stats<'py>(py: Python<'py>, shard: OpenShard) -> PyResult<Bound<'py, PyBytes>> {
    let n_clusters = shard.options.fit.n_clusters;
    let stats = shard.with_rows(|shard| {
        let mut prepared = PreparedData::new(&shard.rows, None, shard.exec)?;
        shard.source(&mut prepared).check_algorithm(n_clusters)?;
        to_bytes(&prepared.stats)
    })?;
    to_py_bytes(py, &stats)
}

/// The shard's rows that a plan of `plan_sample` chooses.
#[pyfunction]
pub(super) fn sampled_rows<'py>(
    py: Python<'py>,
    shard: OpenShard,
    plan: &[u8],
) -> PyResult<Bound<'py, PyArray1<u32>>> {
    let chosen = shard.with_rows(|Shard { rows, numbering, exec, .. }| {
        let lengths = missing_lengths(&rows, exec)?;
        let scans = RowScans { rows: &Rows { lengths: lengths.as_deref(), ..rows }, exec, numbering };
        let mut chosen = Vec::new();
        scans.for_each_chosen(&from_bytes(plan)?, 1, Labels::default(), |row, _| {
            push(&mut chosen, row as u32)
        })?;
        Ok(chosen)
    })?;
    Ok(PyArray1::from_vec(py, chosen))
}

#[pyclass(frozen, name = "Worker", module = "briskmeans._native")]
pub(super) struct PyWorker {
    /// Those of all workers' rows. Each shard decodes a copy of its own.
    stats: Vec<u8>,
    decoded_stats: Stats,
    /// Locked only without the GIL.
    state: Mutex<(Worker, Vec<PreparedData>)>,
}

#[pymethods]
impl PyWorker {
    #[new]
    fn new(stats: &[u8]) -> PyResult<Self> {
        Ok(Self {
            stats: collect(stats.iter().copied())?,
            decoded_stats: from_bytes(stats)?,
            state: Mutex::default(),
        })
    }

    /// The reply to a message, and the bytes that the worker then keeps. `shards` open the same rows in every call.
    fn respond<'py>(
        &self,
        py: Python<'py>,
        message: &[u8],
        shards: Vec<Py<PyAny>>,
    ) -> PyResult<(Bound<'py, PyBytes>, usize)> {
        let (reply, bytes) = detached(py, None, |exec, reentry| {
            let (worker, prepared) = &mut *lock(&self.state);
            let visit_all = |visit: Visit| self.visit_shards(&shards, prepared, visit, reentry);
            let reply = worker.respond(message, &self.decoded_stats, visit_all, exec)?;
            Ok((reply, worker.bytes() + prepared.iter().map(PreparedData::bytes).sum::<usize>()))
        })?;
        Ok((to_py_bytes(py, &reply)?, bytes))
    }
}

impl PyWorker {
    fn visit_shards(
        &self,
        shards: &[Py<PyAny>],
        prepared: &mut Vec<PreparedData>,
        visit: Visit,
        reentry: &Reentry,
    ) -> Result<()> {
        shards.iter().enumerate().try_for_each(|(index, open)| {
            reentry.enter(|py| {
                open.bind(py).call0()?.extract::<OpenShard>()?.with_rows(|shard| {
                    let prepared = prepared_shard(prepared, index, &shard.rows, &self.stats, shard.exec)?;
                    visit(&mut shard.source(prepared), shard.numbering)
                })
            })
        })
    }
}
