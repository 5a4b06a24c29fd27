//! The nearest centre of each row in a block, by panels. The rows meet one group of centres at a time, and
//! each row collects a shortlist of the centres that no bound rules out. At the end the shortlists are
//! settled.
//!
//! The bounds are on distances from the *encoded* row `X`. Each row has a
//! [cutoff](crate::search::panels::block::PanelBlock::cutoff), which is the lowest that any of its candidates
//! has given. A centre whose lower bound is above the cutoff cannot be the nearest.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use crate::base::{Result, ensure_len, reserve};
use crate::exact::Referee;
use crate::exec::Poller;
use crate::kernel::panel::two_lowest;
use crate::kernel::{prefetch, set_bits, vectorized};
use crate::search::panels::block::PanelBlock;
use crate::search::panels::rescore::Rescorer;
use crate::search::panels::scan::{BATCH_ROWS, PanelScan};
use crate::search::settle::{drop_beaten, pick, rescore};

/// The end of a linked list.
const END: u32 = u32::MAX;
/// The prefetch distance for the low planes and the rows that settling reads, in disputed rows.
const PREFETCH_ROWS: usize = 3;
/// The most candidates of one block, which take about 5 MB. Without a limit, equal centres would give every
/// row k of them.
const MAX_CANDIDATES: usize = 1 << 18;

/// A centre that may be a row's nearest.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub slot: u32,
    pub lower: f32,
    /// The row's cutoff if this centre wins.
    pub cutoff: f32,
    /// A lower bound for the other centres of its group.
    pub rest_of_group: f32,
}

/// The candidates of a block, as a linked list for each row.
#[derive(Default)]
struct Lists {
    /// Each candidate, with the position of the one that its row got before it.
    nodes: Vec<(Candidate, u32)>,
    /// For each row, the position of its latest candidate.
    heads: Vec<u32>,
    /// Whether a candidate has found no room. No later one is taken, so a row's list is either whole or
    /// empty.
    is_full: bool,
}

impl Lists {
    /// If there is no room, the row's list is emptied, which leaves the row to the referee.
    #[inline(always)]
    fn push(&mut self, row: usize, candidate: Candidate) {
        if self.nodes.len() == self.nodes.capacity() && !self.grow() {
            self.heads[row] = END;
            return;
        }
        let next = std::mem::replace(&mut self.heads[row], self.nodes.len() as u32);
        self.nodes.push((candidate, next));
    }

    #[cold]
    fn grow(&mut self) -> bool {
        self.is_full =
            self.is_full || self.nodes.len() >= MAX_CANDIDATES || self.nodes.try_reserve(256).is_err();
        !self.is_full
    }
}

/// One thread's shortlists: [`begin`](Self::begin) a block, add candidates, and [`settle`](Self::settle) its
/// rows.
#[derive(Default)]
pub(crate) struct Shortlist {
    lists: Lists,
    /// The rows that have several candidates left, each with its part of `finalists`.
    disputed: Vec<(usize, Range<usize>)>,
    finalists: Vec<Candidate>,
    pub rescorer: Rescorer,
}

impl Shortlist {
    pub fn begin(&mut self, block_len: usize) -> Result<()> {
        self.lists.nodes.clear();
        self.lists.is_full = false;
        ensure_len(&mut self.lists.heads, block_len)?.fill(END);
        Ok(())
    }

    /// Adds a candidate that the caller has scored itself, and that belongs to no group.
    #[inline(always)]
    pub fn add(&mut self, row: usize, slot: usize, lower: f32, cutoff: f32) {
        self.lists.push(row, Candidate { slot: slot as u32, lower, cutoff, rest_of_group: 0.0 });
    }

    /// Scores `rows` against one group of centres.
    ///
    /// ```text
    /// for row in rows:
    ///     lower[row] = the least lower bound in the group
    ///     if lower[row] <= cutoffs[row]:
    ///         add the centre of the lowest score, and reduce cutoffs[row] to that centre's cutoff
    ///         add every other centre of the group whose lower bound is at most cutoffs[row]
    /// ```
    #[inline(never)]
    pub fn score_group(
        &mut self,
        scan: &mut PanelScan,
        block: &PanelBlock,
        group: usize,
        rows: &[u32],
        (cutoffs, lower): (&mut [f32], &mut [f32]),
        poller: &mut Poller,
    ) -> Result<()> {
        let panels = block.panels;
        let span = panels.grouping.panels(group);
        let slots = 16 * span.start..panels.n_centers().min(16 * span.end);
        let (metas, group_error) = (&panels.metas[span.clone()], panels.group_errors[group]);
        vectorized!(block.cpu, |simd| scan.run::<BATCH_ROWS>(
            block,
            rows,
            span.clone(),
            poller,
            #[inline(always)]
            |rows, scores| {
                // A key is a score with the centre's index in its low bits. From here on, each row has a
                // lane.
                let keys = two_lowest(simd, scores, metas, panels.index_mask);
                let roots = block.lower_bound(keys.first.bitcast::<f32x16<_>>());
                let group_lower = (roots - group_error).to_array();
                let mut within_cutoff = 0;
                for (lane, (&row, &group_lower)) in rows.iter().zip(&group_lower).enumerate() {
                    lower[row as usize] = group_lower;
                    within_cutoff |= u64::from(group_lower <= cutoffs[row as usize]) << lane;
                }
                if within_cutoff == 0 {
                    return Ok(());
                }
                let second = keys.second.min(f32::MAX.to_bits() as i32).bitcast::<f32x16<_>>();
                let second_lower = (block.lower_bound(second) - group_error).to_array();
                let (keys, roots) = (keys.first.to_array(), roots.to_array());
                for lane in set_bits(within_cutoff) {
                    let row = rows[lane] as usize;
                    let (meta, cutoff) = (&block.rows.metas[row], &mut cutoffs[row]);
                    let mut add = |slot: usize, score: f32, lower: f32, rest_of_group: f32| {
                        let cutoff = block.cutoff(slot, score, meta);
                        self.lists.push(row, Candidate { slot: slot as u32, lower, cutoff, rest_of_group });
                        cutoff
                    };
                    // If another thread overwrote the row with NaN, its lowest key can be that of a lane
                    // without a centre.
                    let best = (slots.start + (keys[lane] & panels.index_mask) as usize).min(slots.end - 1);
                    let best_lower = roots[lane] - panels.errors.as_flattened()[best];
                    *cutoff = cutoff.min(add(
                        best,
                        f32::from_bits(keys[lane] as u32),
                        best_lower,
                        second_lower[lane],
                    ));
                    if second_lower[lane] > *cutoff {
                        continue;
                    }
                    for (panel, scores) in span.clone().zip(scores.iter()) {
                        let bounds = block.lower_in_panel(simd, panel, &scores[lane]);
                        let (close, bounds) = (bounds.simd_le(*cutoff).to_bitmask(), bounds.to_array());
                        for offset in set_bits(close) {
                            let slot = 16 * panel + offset;
                            if slot != best && slot < slots.end {
                                add(slot, scores[lane].0[offset], bounds[offset], group_lower[lane]);
                            }
                        }
                    }
                }
                Ok(())
            }
        ))
    }

    /// Reports the nearest centre of each of `rows`, and gives the row that centre's cutoff. A row is rescored,
    /// and then the referee is asked, only while several candidates are left.
    #[inline]
    pub fn settle(
        &mut self,
        referee: &mut Referee,
        block: &PanelBlock,
        rows: &[u32],
        cutoffs: &mut [f32],
        poller: &mut Poller,
        mut report: impl FnMut(usize, &Candidate),
    ) -> Result<()> {
        let (nodes, heads, first) = (&self.lists.nodes[..], &self.lists.heads[..], block.rows.first);
        self.disputed.clear();
        self.finalists.clear();
        reserve(&mut self.disputed, rows.len())?;
        reserve(&mut self.finalists, nodes.len())?;
        for row in rows.iter().map(|&row| row as usize) {
            // The cutoff may have fallen since a candidate was added.
            let cutoff = cutoffs[row];
            let all =
                std::iter::successors(nodes.get(heads[row] as usize), |(_, next)| nodes.get(*next as usize));
            let mut left = all.map(|(candidate, _)| candidate).filter(|candidate| candidate.lower <= cutoff);
            let start = self.finalists.len();
            let winner = match (left.next(), left.next()) {
                (Some(one), Some(other)) => {
                    self.finalists.extend([one, other].into_iter().chain(left));
                    drop_beaten(
                        block.panels.lengths.as_flattened(),
                        block.rows.metas[row].error,
                        &mut self.finalists,
                        start,
                    );
                    self.finalists.last().filter(|_| self.finalists.len() == start + 1)
                }
                (only, _) => only,
            };
            if let Some(winner) = winner {
                cutoffs[row] = winner.cutoff;
                report(row, winner);
                continue;
            }
            self.disputed.push((row, start..self.finalists.len()));
        }
        let mut report = |row: usize, winner: &Candidate| {
            cutoffs[row] = winner.cutoff;
            report(row, winner);
        };
        if block.has_low_plane() {
            let mut n_left = 0;
            for index in 0..self.disputed.len() {
                if let Some(&(ahead, _)) = self.disputed.get(index + PREFETCH_ROWS) {
                    prefetch(block.rows.low_plane(ahead as u32));
                }
                let (row, finalists) = self.disputed[index].clone();
                let start = finalists.start;
                poller.tick(finalists.len() * block.row_work)?;
                match rescore(&mut self.rescorer, block, row as u32, &mut self.finalists[finalists])? {
                    1 => report(row, &self.finalists[start]),
                    kept => {
                        self.disputed[n_left] = (row, start..start + kept);
                        n_left += 1;
                    }
                }
            }
            self.disputed.truncate(n_left);
        }
        self.disputed.iter().take(PREFETCH_ROWS).for_each(|(row, _)| referee.prefetch(first + row));
        for (index, (row, finalists)) in self.disputed.iter().cloned().enumerate() {
            if let Some((ahead, _)) = self.disputed.get(index + PREFETCH_ROWS) {
                referee.prefetch(first + ahead);
            }
            referee.load(first + row)?;
            report(row, &pick(block.panels, &self.finalists[finalists], referee)?);
        }
        Ok(())
    }
}
