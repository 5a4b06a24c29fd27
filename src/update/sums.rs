//! The exact sums of all clusters, one [`FixedPoint`] record each. Sums over disjoint rows merge in any
//! order.

use serde::{Deserialize, Serialize};

use super::fixed_point::FixedPoint;
use crate::base::{Buffer, Result, collect};
use crate::exec::Executor;

#[derive(Serialize, Deserialize)]
pub(crate) struct ClusterSums {
    pub format: FixedPoint,
    #[serde(with = "crate::base::wire")]
    pub records: Buffer<i64>,
}

impl ClusterSums {
    pub fn new(format: FixedPoint, n_clusters: usize) -> Result<Self> {
        Ok(Self { records: Buffer::zeroed(n_clusters.saturating_mul(format.record_len()))?, format })
    }

    pub fn iter(&self) -> std::slice::ChunksExact<'_, i64> {
        self.records.chunks_exact(self.format.record_len())
    }

    pub fn record(&self, cluster: usize) -> &[i64] {
        &self.records[cluster * self.format.record_len()..][..self.format.record_len()]
    }

    /// The clusters without an active row, except the first `n_fixed`, whose centres need none.
    pub fn empty_clusters(&self, n_fixed: usize) -> impl Iterator<Item = usize> {
        let records = self.iter().enumerate().skip(n_fixed);
        records.filter(|(_, record)| FixedPoint::size(record) == 0).map(|(cluster, _)| cluster)
    }

    /// For each cluster, whether its centre needs recomputing: it has rows, and has gained or lost one since
    /// the last call.
    pub fn take_stale(&mut self) -> Result<Vec<bool>> {
        let records = self.records.chunks_exact_mut(self.format.record_len());
        collect(records.map(|record| FixedPoint::take_touched(record) && FixedPoint::size(record) > 0))
    }

    /// Counts a cluster as having gained or lost a row.
    pub fn make_stale(&mut self, cluster: usize) {
        FixedPoint::count(self.record_mut(cluster).1, 0);
    }

    #[inline(always)]
    pub fn record_mut(&mut self, cluster: usize) -> (&FixedPoint, &mut [i64]) {
        let len = self.format.record_len();
        (&self.format, &mut self.records[cluster * len..][..len])
    }

    pub fn merge(&mut self, other: &Self, exec: &Executor) -> Result<()> {
        merge_in_chunks(&mut self.records, &other.records, exec)
    }

    /// The record of all clusters together.
    pub fn overall(&self, exec: &Executor) -> Result<Buffer<i64>> {
        let mut overall = Buffer::zeroed(self.format.record_len())?;
        self.iter().try_for_each(|record| merge_in_chunks(&mut overall, record, exec))?;
        Ok(overall)
    }
}

fn merge_in_chunks(limbs: &mut [i64], others: &[i64], exec: &Executor) -> Result<()> {
    for (limbs, others) in limbs.chunks_mut(1 << 16).zip(others.chunks(1 << 16)) {
        exec.checkpoint()?;
        FixedPoint::merge(limbs, others);
    }
    Ok(())
}
