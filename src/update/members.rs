//! The rows of each cluster.

use crate::base::alloc::{Buffer, zeros};
use crate::base::error::Result;
use crate::data::rows::Rows;
use crate::exec::executor::Executor;

pub(crate) struct Members {
    /// By cluster, and within a cluster in their given order.
    rows: Buffer<u32>,
    /// Where each cluster ends in `rows`.
    ends: Vec<u32>,
}

impl Members {
    /// The active rows.
    pub fn new(rows: &Rows, labels: &[u32], n_clusters: usize, exec: &Executor) -> Result<Self> {
        Self::sorted(labels, n_clusters, |row| rows.is_active(row), exec)
    }

    /// A counting sort by `labels` of the rows to `keep`.
    pub fn sorted(
        labels: &[u32],
        n_clusters: usize,
        keep: impl Fn(usize) -> bool,
        exec: &Executor,
    ) -> Result<Self> {
        let kept = || (0..).zip(labels).filter(|(row, _)| keep(*row as usize));
        let mut ends = zeros::<u32>(n_clusters)?;
        exec.for_each(2, kept(), |(_, &label)| {
            ends[label as usize] += 1;
            Ok(())
        })?;
        // Each cluster begins empty, where the one before it will end.
        let count = ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
        let mut sorted = Buffer::zeroed(count as usize)?;
        let slots: &mut [u32] = &mut sorted;
        exec.for_each(8, kept(), |(row, &label)| {
            slots[ends[label as usize] as usize] = row;
            ends[label as usize] += 1;
            Ok(())
        })?;
        Ok(Self { rows: sorted, ends })
    }

    pub fn of_one_cluster(rows: &Rows, exec: &Executor) -> Result<Self> {
        // Zeros that are never written take no memory.
        Self::new(rows, &zeros(rows.len())?, 1, exec)
    }

    #[cfg(any(test, feature = "python"))]
    pub fn all(&self) -> &[u32] {
        &self.rows
    }

    pub fn of(&self, cluster: usize) -> &[u32] {
        let start = cluster.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.rows[start as usize..self.ends[cluster] as usize]
    }
}
