//! Mean distances to the groups from all pairs of rows.

use std::ops::Range;

use super::Labelled;
use crate::base::alloc::{ensure_len, filled, push};
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::data::rows::RowSet;
use crate::driver::codebook::{Codebook, Query};
use crate::driver::transform::Tabulator;
use crate::exec::executor::blocks;
use crate::filter::prepared_centers::PreparedCenters;
use crate::source::local::LocalSource;
use crate::update::members::Members;

/// The rows that take a turn as centres are at most so many, and as dense float64 at most so many values.
const TURN_ROWS: usize = 512;
const TURN_VALUES: usize = 1 << 20;

/// What one row has gathered from the groups so far.
#[derive(Clone)]
struct Tally {
    /// The sum of its distances to the rows of the group that is under way.
    sum: f64,
    /// Mean distances to all rows of a group. Its own has the row itself among them.
    own: f64,
    nearest: f64,
}

impl Labelled<'_> {
    /// The rows take turns as centres, group by group.
    pub(super) fn by_pairs(&self, silhouettes: &mut [f64]) -> Result<()> {
        let LocalSource { rows, exec, .. } = *self.source;
        let members = Members::new(&rows, self.labels, self.sizes.len(), exec)?;
        let label = |row: &u32| self.labels[*row as usize] as usize;
        let mut tallies = filled(rows.len(), Tally { sum: 0.0, own: 0.0, nearest: f64::INFINITY })?;
        for turn in members.all().chunks((TURN_VALUES / rows.n_features()).clamp(1, TURN_ROWS)) {
            // Each run of one group's rows: its group, its length, and whether it is the group's last.
            let mut runs = Vec::new();
            for run in turn.chunk_by(|a, b| label(a) == label(b)) {
                let group = label(&run[0]);
                push(&mut runs, (group, run.len(), members.of(group).last() == run.last()))?;
            }
            let centers = Centers::from_rows(&rows, RowSet::List(turn), exec)?;
            self.for_each_block(centers, &mut tallies, |block, table, tallies| {
                for ((row, mut distances), tally) in block.zip(table.chunks_exact(turn.len())).zip(tallies) {
                    for &(group, len, is_last) in &runs {
                        tally.sum += distances[..len].iter().sum::<f64>();
                        distances = &distances[len..];
                        if is_last {
                            let mean = std::mem::take(&mut tally.sum) / self.sizes[group];
                            if group == self.labels[row] as usize {
                                tally.own = mean;
                            } else {
                                tally.nearest = tally.nearest.min(mean);
                            }
                        }
                    }
                }
            })?;
        }
        exec.par_fill(silhouettes, |row| self.silhouette(row, tallies[row].own, tallies[row].nearest))
    }

    /// Gives `visit` each block of rows, with its table of distances to `centers` and its tallies.
    fn for_each_block(
        &self,
        centers: Centers,
        tallies: &mut [Tally],
        visit: impl Fn(Range<usize>, &[f64], &mut [Tally]) + Sync,
    ) -> Result<()> {
        let LocalSource { ref rows, scaling, exec, .. } = *self.source;
        let count = centers.len();
        let codebook = &Codebook::of(centers, rows.metric);
        let prepared = &PreparedCenters::in_scaling(scaling.clone(), exec.cpu);
        let tabulator = Tabulator::<f64>::new(Query { rows, codebook, prepared, exec })?;
        let size = tabulator.block_size();
        let tasks = blocks(0..rows.len(), size).zip(tallies.chunks_mut(size));
        let new_state = || (tabulator.new_thread(), Vec::new());
        exec.par_fold(tabulator.work(), tasks, new_state, |(thread, table), (block, tallies)| {
            let table = ensure_len(table, block.len() * count)?;
            tabulator.fill(thread, block.clone(), table)?;
            visit(block, table, tallies);
            Ok(())
        })?;
        Ok(())
    }
}
