//! The calls on rows that Python reads from files, a batch at a time.

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::arrays::{NumPy, Stored, as_labels};
use super::call::{Reentry, detached};
use super::callbacks::PyCallbacks;
use super::codebook::PyCodebook;
use super::options::Options;
use super::report::Report;
use crate::base::{Result, collect, zeros};
use crate::driver::{Batches, StreamedRows, VisitBatch, fit_on_sample};
use crate::source::Location;

/// The Python package's `Streamed`.
#[derive(FromPyObject)]
pub(super) struct Streamed<'py> {
    read: Py<PyAny>,
    n_rows: usize,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    copy: Stored<'py>,
    copy_location: Location,
    threads: Bound<'py, PyAny>,
}

/// A Python function that takes the rows to copy, and yields each batch with the number of its first row.
pub(super) struct PyBatches<'a>(&'a Py<PyAny>, &'a Reentry);

impl Batches for PyBatches<'_> {
    fn read(&mut self, sample: &[u32], visit: VisitBatch) -> Result<()> {
        let sample = NumPy(collect(sample.iter().copied())?);
        self.1.enter(|py| {
            for batch in self.0.bind(py).call1((sample,))?.try_iter()? {
                let (first, stored): (usize, Stored) = batch?.extract()?;
                let matrix = stored.matrix()?;
                py.detach(|| visit(first, matrix))?;
            }
            Ok(())
        })
    }
}

impl Streamed<'_> {
    /// Calls `work` with the rows, without the GIL.
    pub fn with_rows<T: Send>(
        &self,
        Options { metric, assign: options, .. }: Options,
        work: impl FnOnce(&mut StreamedRows<PyBatches>, &Reentry) -> Result<T> + Send,
    ) -> PyResult<T> {
        let Self { ref read, n_rows, copy_location, .. } = *self;
        let weights = self.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        let copy = self.copy.matrix()?;
        detached(self.threads.py(), Some(self.threads.as_unbound()), |exec, reentry| {
            let (batches, is_zero, stats) = (PyBatches(read, reentry), Vec::new(), None);
            let mut rows = StreamedRows {
                batches,
                n_rows,
                weights,
                metric,
                copy,
                copy_location,
                options,
                exec,
                is_zero,
                stats,
            };
            work(&mut rows, reentry)
        })
    }
}

/// The fit with `max_samples`, or `None` if too few rows are active for a sample to be drawn.
#[pyfunction]
pub(super) fn fit_streamed(
    streamed: Streamed,
    options: Options,
    callbacks: PyCallbacks,
    mut labels: PyReadwriteArray1<i32>,
) -> PyResult<Option<Report>> {
    let labels = as_labels(&mut labels)?;
    streamed.with_rows(options, |rows, reentry| {
        let (mut callbacks, exec) = (callbacks.bind(reentry, rows.exec), rows.exec);
        let outcome =
            fit_on_sample(rows, &options.fit, &mut callbacks.starts(), &mut callbacks, labels, exec)?;
        let report = |(outcome, stats)| Report::new(outcome, stats, &options.assign, exec);
        outcome.zip(rows.stats.as_ref()).map(report).transpose()
    })
}

#[pyfunction]
pub(super) fn streamed_inertia(streamed: Streamed, options: Options, codebook: &PyCodebook) -> PyResult<f64> {
    streamed.with_rows(options, |rows, _| rows.label_and_score(&codebook.0, &mut zeros(rows.n_rows)?))
}
