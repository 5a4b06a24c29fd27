//! The empty-cluster rule: an empty cluster takes the costliest row that its own cluster can spare.
//!
//! A relocation moves a row between cluster sums for one update only. Labels and bounds never see it.

use super::fixed_point::{FixedPoint, records_of_move};
use super::sums::ClusterSums;
use crate::base::{Result, collect, push};
use crate::data::{RankedRow, RankedRows, RowSet};
use crate::exec::Executor;
use crate::kernel::digits::Transfer;
use crate::kernel::scattered::Point;
use crate::kernel::vectorized;

#[derive(Default)]
pub(crate) struct Relocations {
    costliest: RankedRows,
    /// A row's rank in `costliest`, and the empty cluster that takes it.
    moves: Vec<(usize, usize)>,
}

impl Relocations {
    /// In index order, each empty cluster takes the costliest row whose own cluster can spare it.
    ///
    /// `costliest` lists the active rows of positive cost. A cluster withholds only its last row, so k
    /// candidates are always enough.
    pub fn choose(sums: &ClusterSums, n_fixed: usize, costliest: RankedRows) -> Result<Self> {
        let mut sizes = collect(sums.iter().map(FixedPoint::size))?;
        let spare = costliest.rows.iter().enumerate().filter(|(_, row)| {
            let size = &mut sizes[row.label as usize];
            *size -= 1;
            *size > 0
        });
        let mut moves = Vec::new();
        sums.empty_clusters(n_fixed)
            .zip(spare)
            .try_for_each(|(to, (rank, _))| push(&mut moves, (rank, to)))?;
        Ok(Self { costliest, moves })
    }

    /// Each row that is relocated, with the clusters that it moves from and to. `back` swaps those.
    pub fn moves(&self, back: bool) -> impl Iterator<Item = (&RankedRow, u32, u32)> {
        self.moves.iter().map(move |&(rank, to)| {
            let (row, to) = (&self.costliest.rows[rank], to as u32);
            if back { (row, to, row.label as u32) } else { (row, row.label as u32, to) }
        })
    }

    /// Makes the [`moves`](Self::moves) in `sums`, with the copies of the rows that came with their ranking.
    pub fn move_copies(&self, sums: &mut ClusterSums, back: bool, exec: &Executor) -> Result<()> {
        let rows = self.costliest.values.rows();
        let ClusterSums { format, records } = sums;
        let mut values = Vec::new();
        let mut entries = Vec::new();
        for (&(rank, _), (row, from, to)) in self.moves.iter().zip(self.moves(back)) {
            exec.checkpoint()?;
            let (from, to) = records_of_move(records, format.record_len(), from, to);
            let transfer = Transfer { from, to, weight: row.effective_weight, copies: 1 };
            if rows.is_sparse() || !format.has_vector_path() {
                entries.clear();
                rows.push_entries(rank, &mut entries)?;
                format.move_entries(&entries, transfer);
            } else {
                let point = rows.gather(exec.cpu, RowSet::Range(rank..rank + 1), &mut values)?;
                vectorized!(exec.cpu, |simd| format.move_point(simd, Point::new(point), transfer));
            }
        }
        Ok(())
    }
}
