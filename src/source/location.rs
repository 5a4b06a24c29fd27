//! Where a matrix is stored, and how to read scattered rows of one that is on disk.
//!
//! A page fault makes the system read up to megabytes around the page. That suits a pass. But a sparse sample
//! would read the whole file that way, one fault at a time, and evict its own pages while it did.

use crate::base::Result;
use crate::data::{Matrix, Rows};
use crate::exec::{Executor, blocks};
use crate::kernel::pages::Advice;

/// The usual size of a page. Only an estimate depends on it.
const PAGE_BYTES: usize = 4096;
/// A request is a system call, which takes about as long as this much work.
const REQUEST_WORK: usize = 1 << 14;
const REQUESTS_PER_TASK: usize = 64;

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Location {
    Memory,
    /// In a mapped file, which is best read in order.
    Mapped,
    /// In mapped files that are known to be too large for the page cache.
    Disk,
}

impl Location {
    /// If the view is a sparse sample, has the system read just its pages, and many at once.
    pub fn request_rows(self, view: &Rows, exec: &Executor) -> Result<()> {
        if !self.is_sparse_on_disk(&view.matrix, view.len()) {
            return Ok(());
        }
        exec.par_for_each(REQUEST_WORK * view.len(), blocks(0..view.len(), REQUESTS_PER_TASK), |rows| {
            rows.for_each(|row| view.matrix.request_row(view.matrix_row(row)));
            Ok(())
        })
    }

    /// Runs `work`, which reads only samples of up to `n_rows` rows. If those are sparse, a page fault reads
    /// no other pages until `work` ends. Such faults do occur, since a requested page may be evicted again.
    pub fn with_samples<R>(self, matrix: &Matrix, n_rows: usize, work: impl FnOnce() -> R) -> R {
        if !self.is_sparse_on_disk(matrix, n_rows) {
            return work();
        }
        matrix.advise(Advice::Random);
        let result = work();
        matrix.advise(Advice::Normal);
        result
    }

    /// Whether the pages of `n_rows` scattered rows are under a quarter of a matrix that is on disk.
    fn is_sparse_on_disk(self, matrix: &Matrix, n_rows: usize) -> bool {
        self == Self::Disk && n_rows * (PAGE_BYTES + matrix.bytes() / matrix.shape().0) < matrix.bytes() / 4
    }
}
