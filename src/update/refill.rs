//! The empty-cluster rule.
//!
//! A refill lends a row for one update only. Labels and bounds never see it.

use super::{Grid, Totals};
use crate::buffer::{collect, push};
use crate::data::Pick;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::source::{Choice, Chosen};
use crate::team::Team;

#[derive(Default)]
pub(crate) struct Refills {
    costliest: Choice,
    /// A row's place in `costliest`, and the empty cluster that takes it.
    moves: Vec<(usize, usize)>,
}

impl Refills {
    /// In index order, each empty cluster takes the costliest row whose own cluster can spare it.
    ///
    /// `costliest` lists the rows of positive pull and cost. A cluster turns down at most its last row,
    /// so as many candidates as clusters are enough.
    pub fn choose(totals: &Totals, costliest: Choice) -> Result<Self> {
        let mut sizes = collect(totals.iter().map(Grid::size))?;
        let empty = totals.iter().enumerate().filter(|(_, record)| Grid::size(record) == 0);
        let spare = costliest.rows.iter().enumerate().filter(|(_, row)| {
            let size = &mut sizes[row.label as usize];
            *size -= 1;
            *size > 0
        });
        let mut moves = Vec::new();
        empty.zip(spare).try_for_each(|((to, _), (place, _))| push(&mut moves, (place, to)))?;
        Ok(Self { costliest, moves })
    }

    /// Each row that is lent, with the cluster that takes it.
    pub fn iter(&self) -> impl Iterator<Item = (&Chosen, usize)> {
        self.moves.iter().map(|&(place, to)| (&self.costliest.rows[place], to))
    }

    /// Moves the rows to their new clusters' totals with `times` = 1, and back with -1.
    pub fn lend(&self, totals: &mut Totals, times: i64, team: &Team) -> Result<()> {
        let (rows, mut values, mut entries) = (self.costliest.values.rows(), Vec::new(), Vec::new());
        for &(place, to) in &self.moves {
            let Chosen { label, pull, .. } = self.costliest.rows[place];
            for (cluster, times) in [(label as usize, -times), (to, times)] {
                team.checkpoint()?;
                let (grid, record) = totals.record_mut(cluster);
                if rows.is_sparse() {
                    rows.push_entries(place, &mut entries)?;
                    grid.add_entries(record, entries.drain(..), pull, times);
                } else {
                    let point = rows.gather(team.cpu, Pick::Range(place..place + 1), &mut values)?;
                    vectorized!(team.cpu, simd => grid.add_point(simd, record, point, pull, times));
                }
            }
        }
        Ok(())
    }
}
