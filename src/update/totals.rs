//! The exact sums of every cluster. Totals of disjoint rows merge in any order.

use serde::{Deserialize, Serialize};

use super::Grid;
use crate::buffer::{Buffer, collect};
use crate::error::Result;
use crate::team::Team;

#[derive(Serialize, Deserialize)]
pub(crate) struct Totals {
    pub grid: Grid,
    #[serde(with = "crate::wire")]
    pub records: Buffer<i64>,
}

impl Totals {
    pub fn new(grid: Grid, n_clusters: usize) -> Result<Self> {
        Ok(Self { records: Buffer::zeroed(n_clusters.saturating_mul(grid.record_len()))?, grid })
    }

    pub fn iter(&self) -> std::slice::ChunksExact<'_, i64> {
        self.records.chunks_exact(self.grid.record_len())
    }

    pub fn record(&self, cluster: usize) -> &[i64] {
        &self.records[cluster * self.grid.record_len()..][..self.grid.record_len()]
    }

    /// Which clusters have rows, and have gained or lost one since this was last asked.
    pub fn take_stale(&mut self) -> Result<Vec<bool>> {
        let records = self.records.chunks_exact_mut(self.grid.record_len());
        collect(records.map(|record| Grid::take_touched(record) && Grid::size(record) > 0))
    }

    #[inline(always)]
    pub fn record_mut(&mut self, cluster: usize) -> (&Grid, &mut [i64]) {
        let len = self.grid.record_len();
        (&self.grid, &mut self.records[cluster * len..][..len])
    }

    pub fn merge(&mut self, other: &Self, team: &Team) -> Result<()> {
        merge_in_bands(&mut self.records, &other.records, team)
    }

    /// The record of all clusters together.
    pub fn overall(&self, team: &Team) -> Result<Buffer<i64>> {
        let mut overall = Buffer::zeroed(self.grid.record_len())?;
        self.iter().try_for_each(|record| merge_in_bands(&mut overall, record, team))?;
        Ok(overall)
    }
}

fn merge_in_bands(limbs: &mut [i64], others: &[i64], team: &Team) -> Result<()> {
    for (limbs, others) in limbs.chunks_mut(1 << 16).zip(others.chunks(1 << 16)) {
        team.checkpoint()?;
        Grid::merge(limbs, others);
    }
    Ok(())
}
