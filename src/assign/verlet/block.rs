//! One pass of `verlet` over a block of rows.

use std::ops::Range;

use crate::assign::pass::ThreadState;
use crate::base::{ROUND_DOWN, ROUND_UP, Result, ensure_len};
use crate::kernel::scan::IndexList;
use crate::search::{
    Listed, Neighbor, NeighborLists, NeighborSearch, Neighborhood, Panels, ProjectedRows, Search,
};
use crate::update::UNLABELLED;

/// A centre's close bounds take about as long as this many centres do in panels.
const COST_OF_CLOSE_BOUNDS: usize = 6;
/// The prefetch distance for encoded rows, in rows.
const PREFETCH_ROWS: usize = 2;

/// A place at which a row's scan of the panels may end.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    /// The number of panels before it.
    pub end: usize,
    /// The largest drift of any centre after it.
    pub skin: f32,
}

impl Stop {
    /// Whether no unlisted centre after this stop can be the row's nearest.
    fn suffices(self, near: &Neighborhood) -> bool {
        near.upper < (near.radius - self.skin) * ROUND_DOWN
    }
}

/// What the blocks of one pass share.
pub(super) struct VerletPass<'a> {
    pub search: Search<'a>,
    pub panels: &'a Panels,
    /// In rising order. The panels before the first hold the centres to renew.
    pub stops: &'a [Stop],
    /// Each centre's move. `None` if all centres are renewed.
    pub moves: Option<&'a [f32]>,
}

/// The algorithm's state for a block of rows.
pub(super) struct Bounds<'a> {
    pub labels: &'a mut [u32],
    pub lists: NeighborLists<'a>,
    pub projected_rows: Option<&'a mut ProjectedRows>,
}

#[derive(Default)]
pub(super) struct Scratch {
    /// The rows whose bounds do not decide them.
    visited: IndexList,
    /// Those of them whose scan has not ended yet.
    scanning: IndexList,
    /// The number of panels that each row scans.
    ends: Vec<usize>,
}

impl VerletPass<'_> {
    pub fn visit(
        &self,
        thread: &mut ThreadState,
        Scratch { visited, scanning, ends }: &mut Scratch,
        block: Range<usize>,
        Bounds { labels, mut lists, projected_rows }: Bounds,
    ) -> Result<()> {
        let ThreadState { referee, search_scratch, changes, list: undecided, rows_visited } = thread;
        match self.moves {
            Some(moves) => self.apply_moves(moves, labels, &mut lists, visited)?,
            None => visited.set(0..block.len())?,
        }
        let mut search =
            self.search.neighbors(search_scratch, referee, block.clone(), visited, projected_rows)?;
        let (ends, n_panels) = (ensure_len(ends, block.len())?, self.panels.n_panels());
        for (index, &row) in visited.iter().enumerate() {
            visited.get(index + PREFETCH_ROWS).inspect(|&&ahead| search.prefetch(ahead));
            let (near, list) = lists.of(row);
            let stop = self.tighten(&mut search, row, labels[row as usize], near, list)?;
            if stop.is_none() {
                *near = Neighborhood { upper: near.upper, ..Neighborhood::EMPTY };
            }
            ends[row as usize] = stop.map_or(n_panels, |stop| stop.end);
        }
        scanning.reset(visited.len())?;
        scanning.extend(visited);
        let mut start = 0;
        for end in self.stops.iter().map(|stop| stop.end).chain([n_panels]) {
            search.scan(&mut lists, scanning, start..end, Listed::Neighbors)?;
            scanning.retain(|row| ends[row] > end);
            start = end;
        }
        undecided.reset(visited.len())?;
        for &row in visited.iter() {
            let (near, list) = lists.of(row);
            match search.nearest(row, near, list)? {
                Some(label) => changes.relabel(block.start + row as usize, &mut labels[row as usize], label),
                None => undecided.push_if(row as usize, true),
            }
        }
        *rows_visited += (visited.len() - undecided.len()) as u64;
        // These rows had more candidates than their lists have room for.
        thread.search(&self.search, block, labels, |row, found| {
            lists.neighborhoods[row] = Neighborhood { upper: found.upper, radius: 0.0, len: 0 };
        })
    }

    /// Moves the bounds, drops the centres that are about to be renewed, and lists the rows to visit.
    #[inline(never)]
    fn apply_moves(
        &self,
        moves: &[f32],
        labels: &[u32],
        lists: &mut NeighborLists,
        visited: &mut IndexList,
    ) -> Result<()> {
        visited.reset(labels.len())?;
        let (slots, first) = (&self.panels.slots[..], self.stops[0]);
        let moves = &moves[..slots.len()];
        for row in 0..lists.neighborhoods.len() {
            let (near, list) = lists.of(row as u32);
            near.upper = (near.upper + moves[labels[row] as usize]) * ROUND_UP;
            near.retain(list, |Neighbor { center, lower }| {
                *lower = (*lower - moves[*center as usize]) * ROUND_DOWN;
                slots[*center as usize] as usize >= 16 * first.end
            });
            visited
                .push_if(row, first.end > 0 || !first.suffices(near) || near.candidates(list).count() != 1);
        }
        Ok(())
    }

    /// Renews the bounds that the moves have loosened, and returns the first stop that suffices for the row. The
    /// centres before it leave the list. `None` if the row must score all centres and get a new list, or if that
    /// is quicker. Its `upper` is valid either way.
    fn tighten(
        &self,
        search: &mut NeighborSearch,
        row: u32,
        label: u32,
        near: &mut Neighborhood,
        list: &mut [Neighbor],
    ) -> Result<Option<Stop>> {
        let Some(moves) = self.moves else {
            near.upper = f32::INFINITY;
            if label != UNLABELLED {
                search.load(row)?;
                near.upper = search.bound(label)?.upper;
            }
            return Ok(None);
        };
        let has_rival = near.candidates(list).any(|neighbor| neighbor.center != label);
        if !has_rival && moves[label as usize] == 0.0 && self.stops[0].suffices(near) {
            return Ok(Some(self.stops[0]));
        }
        search.load(row)?;
        let own = search.bound(label)?;
        near.upper = near.upper.min(own.upper);
        let Some(&stop) = self.stops.iter().find(|stop| stop.suffices(near)) else { return Ok(None) };
        if stop.end > self.stops[0].end {
            near.retain(list, |neighbor| {
                self.panels.slots[neighbor.center as usize] as usize >= 16 * stop.end
            });
        }
        let n_rivals = near.candidates(list).filter(|neighbor| neighbor.center != label).count();
        if n_rivals * COST_OF_CLOSE_BOUNDS > 16 * (self.panels.n_panels() - stop.end) {
            return Ok(None);
        }
        search.bound_candidates(near, list, Some((label, own)))?;
        Ok(Some(stop))
    }
}
