//! The exact sums of every cluster. Totals of disjoint rows merge in any order.

use serde::{Deserialize, Serialize};

use super::{Grid, Refill};
use crate::buffer::zeros;
use crate::error::Result;
use crate::kernel::{Cpu, vectorized};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub grid: Grid,
    #[serde(with = "crate::wire")]
    pub records: Vec<i64>,
}

impl Totals {
    pub fn new(grid: Grid, n_clusters: usize) -> Result<Self> {
        Ok(Self { records: zeros(n_clusters.saturating_mul(grid.record_len()))?, grid })
    }

    pub fn iter(&self) -> std::slice::ChunksExact<'_, i64> {
        self.records.chunks_exact(self.grid.record_len())
    }

    pub fn record(&self, cluster: usize) -> &[i64] {
        &self.records[cluster * self.grid.record_len()..][..self.grid.record_len()]
    }

    /// Which clusters have rows, and have gained or lost one since this was last asked.
    pub fn take_stale(&mut self) -> Vec<bool> {
        let records = self.records.chunks_exact_mut(self.grid.record_len());
        records.map(|record| Grid::take_touched(record) && Grid::size(record) > 0).collect()
    }

    #[inline(always)]
    pub fn record_mut(&mut self, cluster: usize) -> (&Grid, &mut [i64]) {
        let len = self.grid.record_len();
        (&self.grid, &mut self.records[cluster * len..][..len])
    }

    pub fn merge(&mut self, other: &Self) {
        Grid::merge(&mut self.records, &other.records);
    }

    /// The record of all clusters together.
    pub fn overall(&self) -> Vec<i64> {
        let mut overall = vec![0; self.grid.record_len()];
        self.iter().for_each(|record| Grid::merge(&mut overall, record));
        overall
    }

    /// Moves the rows of `refills` to their new clusters with `times` = 1, and back with -1.
    pub fn lend(&mut self, cpu: Cpu, refills: &[Refill], times: i64) {
        for Refill { row, to } in refills {
            for (cluster, times) in [(row.label as usize, -times), (*to, times)] {
                let (grid, record) = self.record_mut(cluster);
                vectorized!(cpu, simd => grid.add_point(simd, record, &row.values, row.pull, times));
            }
        }
    }
}
