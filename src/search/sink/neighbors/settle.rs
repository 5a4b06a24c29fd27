//! Gives single centres closer bounds than the panels can, and decides among a row's candidates. Close bounds
//! come from the row's low plane if it has one, and else from the referee.

use super::NeighborSearch;
use super::lists::{Neighbor, Neighborhood};
use crate::base::Result;
use crate::exact::CenterCost;
use crate::kernel::prefetch;
use crate::search::scaling::Interval;

impl NeighborSearch<'_, '_> {
    /// Prefetches what [`load`](Self::load) reads.
    #[inline]
    pub fn prefetch(&self, row: u32) {
        if self.block.has_low_plane() {
            prefetch(self.block.rows.row(row));
            prefetch(self.block.rows.low_plane(row));
        } else {
            self.referee.prefetch(self.block.rows.first + row as usize);
        }
    }

    /// Makes `row` the current row.
    pub fn load(&mut self, row: u32) -> Result<()> {
        self.poller.tick(self.block.row_work)?;
        if self.block.has_low_plane() {
            return self.rescorer.load(&self.block, row).map(drop);
        }
        self.referee.load(self.block.rows.first + row as usize)
    }

    /// Close bounds on the current row's distance to a centre.
    pub fn bound(&mut self, center: u32) -> Result<Interval> {
        if self.block.has_low_plane() {
            self.poller.tick(self.block.row_work)?;
            return Ok(self.rescorer.bound(&self.block, self.block.panels.slots[center as usize]));
        }
        Ok(self.scaling.interval(self.referee.estimate(center as usize)?))
    }

    /// Gives the current row's candidates close bounds. Those of one centre may be `known` already.
    pub fn bound_candidates(
        &mut self,
        near: &mut Neighborhood,
        list: &mut [Neighbor],
        known: Option<(u32, Interval)>,
    ) -> Result<()> {
        for neighbor in near.candidates(list) {
            let Interval { lower, upper } = match known {
                Some((center, interval)) if center == neighbor.center => interval,
                _ if neighbor.lower > near.upper => continue,
                _ => self.bound(neighbor.center)?,
            };
            (neighbor.lower, near.upper) = (neighbor.lower.max(lower), near.upper.min(upper));
        }
        Ok(())
    }

    /// A row's nearest centre, once it has met all that could be. `None` if its list has had no room for a
    /// candidate, or if another thread overwrote the row with NaN.
    pub fn nearest(
        &mut self,
        row: u32,
        near: &mut Neighborhood,
        list: &mut [Neighbor],
    ) -> Result<Option<u32>> {
        if near.upper >= near.radius {
            return Ok(None);
        }
        let mut only = only_candidate(near, list);
        if only.is_none() && self.block.has_low_plane() {
            self.load(row)?;
            self.bound_candidates(near, list, None)?;
            only = only_candidate(near, list);
        }
        if only.is_some() {
            return Ok(only);
        }
        self.referee.load(self.block.rows.first + row as usize)?;
        let mut best: Option<CenterCost> = None;
        for neighbor in near.candidates(list) {
            let found = self.referee.center_cost(neighbor.center as usize)?;
            let Interval { lower, upper } = self.scaling.interval(found.cost);
            (neighbor.lower, near.upper) = (lower, near.upper.min(upper));
            if best.map_or(Ok(true), |best| self.referee.prefers(found, best))? {
                best = Some(found);
            }
        }
        Ok(best.map(|best| best.center as u32))
    }
}

#[inline(always)]
fn only_candidate(near: &Neighborhood, list: &mut [Neighbor]) -> Option<u32> {
    let mut candidates = near.candidates(list);
    candidates.next().filter(|_| candidates.next().is_none()).map(|neighbor| neighbor.center)
}
