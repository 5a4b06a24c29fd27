//! The list of each cluster's rows, for the code that works cluster by cluster.

use crate::base::{Buffer, Result, zeros};
use crate::data::{Rows, sort_by_label};
use crate::exec::Executor;

pub(crate) struct Members {
    /// Sorted by cluster, and within a cluster by row.
    rows: Buffer<u32>,
    /// Where each cluster ends in `rows`.
    ends: Vec<usize>,
}

impl Members {
    /// Groups the [active](Rows::is_active) rows by label.
    pub fn new(rows: &Rows, labels: &[u32], n_clusters: usize, exec: &Executor) -> Result<Self> {
        Self::sorted(labels, n_clusters, |row| rows.is_active(row), exec)
    }

    /// Groups by label the rows for which `keep` holds.
    pub fn sorted(
        labels: &[u32],
        n_clusters: usize,
        keep: impl Fn(usize) -> bool + Sync,
        exec: &Executor,
    ) -> Result<Self> {
        let mut rows = Buffer::zeroed(labels.len())?;
        let ends =
            sort_by_label(|row| keep(row).then(|| (labels[row], row as u32)), n_clusters, &mut rows, exec)?;
        Ok(Self { rows, ends })
    }

    pub fn of_one_cluster(rows: &Rows, exec: &Executor) -> Result<Self> {
        // Zeros that are never written take no memory.
        Self::new(rows, &zeros(rows.len())?, 1, exec)
    }

    pub fn all(&self) -> &[u32] {
        &self.rows[..self.ends.last().copied().unwrap_or(0)]
    }

    pub fn of(&self, cluster: usize) -> &[u32] {
        let start = cluster.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.rows[start..self.ends[cluster]]
    }
}
