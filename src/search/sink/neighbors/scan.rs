//! Has rows meet panels of centres, and lists those that may be within their radii.

use std::ops::Range;

use fearless_simd::{f32x16, i32x16, prelude::*};

use super::lists::{Neighbor, NeighborLists, Neighborhood};
use super::{Listed, NeighborSearch, Pairs};
use crate::base::{ROUND_UP, Result, ensure_len, reserve};
use crate::exec::blocks;
use crate::kernel::panel::{Scores, index_bits};
use crate::kernel::{set_bits, vectorized};
use crate::search::panels::block::PanelBlock;
use crate::search::panels::pairs::PairCenters;
use crate::search::panels::scan::BATCH_ROWS;
use crate::search::scaling::Interval;

/// A row that has no `upper` yet gets it from the best projection among this many panels. The more they are,
/// the fewer centres are left to score in full.
const FIRST_PROJECTED_SPAN: usize = 64;
/// A first radius aims to hold this many times the centres that a list has room for. It is estimated from at
/// least `MIN_RANK` scores, so that it seldom holds less than half of that.
const FIRST_RADIUS_SURPLUS: f32 = 1.5;
const MIN_RANK: u32 = 6;

/// The scores of one row of a batch, for a span of panels.
#[derive(Clone, Copy)]
struct RowScores<'a> {
    block: &'a PanelBlock<'a>,
    row: u32,
    scores: &'a [[Scores; BATCH_ROWS]],
    lane: usize,
    first_panel: usize,
}

impl NeighborSearch<'_, '_> {
    /// Has `rows` meet the centres of a range of `panels`, none of which they may have listed.
    #[inline(never)]
    pub fn scan(
        &mut self,
        lists: &mut NeighborLists,
        rows: &[u32],
        panels: Range<usize>,
        listed: Listed,
    ) -> Result<()> {
        let Self { ref block, ref projected, ref mut scan, ref mut pairs, ref mut poller, .. } = *self;
        let scored = projected.as_ref().map_or(block, |(projections, _)| projections);
        let is_unbounded = |&row: &u32| lists.neighborhoods[row as usize].upper == f32::INFINITY;
        let first_span =
            if projected.is_some() && rows.iter().any(is_unbounded) { FIRST_PROJECTED_SPAN } else { 0 };
        let middle = panels.end.min(panels.start + first_span);
        let spans = blocks(panels.start..middle, FIRST_PROJECTED_SPAN)
            .chain(blocks(middle..panels.end, scored.panels.cached_span()));
        let mut n_pairs = 0;
        for span in spans {
            scan.run::<BATCH_ROWS>(scored, rows, span.clone(), poller, |rows, scores| {
                let of_row = |lane| RowScores {
                    block: scored,
                    row: rows[lane],
                    scores,
                    lane,
                    first_panel: span.start,
                };
                let Some((_, centers)) = projected else {
                    vectorized!(block.cpu, |simd| for (lane, &row) in rows.iter().enumerate() {
                        RowScores { block: &block.for_row(row), ..of_row(lane) }.list(simd, lists, listed);
                    });
                    return Ok(());
                };
                pairs.reserve(rows.len() * 16 * span.len())?;
                vectorized!(block.cpu, |simd| for lane in 0..rows.len() {
                    of_row(lane).list_projected(simd, lists, listed, (block, centers), pairs);
                });
                n_pairs += pairs.rows.len();
                pairs.score(block, centers, lists)
            })?;
        }
        scan.distances += n_pairs as u64;
        Ok(())
    }
}

impl RowScores<'_> {
    #[inline(always)]
    fn list<S: Simd>(self, simd: S, lists: &mut NeighborLists, listed: Listed) {
        let (near, list) = lists.of(self.row);
        if near.upper == f32::INFINITY {
            let (slot, score) = self.lowest(simd);
            near.upper = interval(self.block, self.row, slot, score).upper;
        }
        self.estimate_radius(simd, near, list.len(), listed);
        self.for_each_within(
            simd,
            near,
            listed,
            #[inline(always)]
            |near, slot, score| insert(self.block, self.row, near, list, slot, score),
        );
    }

    /// The same for the scores of projections. Candidates are not listed, but added to the `pairs`.
    #[inline(always)]
    fn list_projected<S: Simd>(
        self,
        simd: S,
        lists: &mut NeighborLists,
        listed: Listed,
        (block, centers): (&PanelBlock, &PairCenters),
        pairs: &mut Pairs,
    ) {
        let (near, list) = lists.of(self.row);
        if near.upper == f32::INFINITY {
            let (slot, mut score) = (self.lowest(simd).0, [0.0]);
            centers.score(block, &[self.row], &[slot as u32], &mut score);
            near.upper = interval(block, self.row, slot, score[0]).upper;
        }
        self.estimate_radius(simd, near, list.len(), listed);
        self.for_each_within(
            simd,
            near,
            listed,
            #[inline(always)]
            |near, slot, score| {
                let lower = if listed == Listed::Neighbors {
                    interval(self.block, self.row, slot, score).lower
                } else {
                    0.0
                };
                if lower > near.upper {
                    near.insert(list, Neighbor { center: block.panels.grouping.members[slot], lower });
                } else {
                    pairs.rows.push(self.row);
                    pairs.slots.push(slot as u32);
                }
            },
        );
    }

    /// Gives a row that has no radius yet one that will about fill its list, if these centres are a fair sample
    /// of all. Any radius is valid. Without one, most of the centres that the row lists would be dropped again.
    #[inline(always)]
    fn estimate_radius<S: Simd>(self, simd: S, near: &mut Neighborhood, capacity: usize, listed: Listed) {
        let n_centers = self.block.panels.n_centers();
        if listed == Listed::Candidates
            || near.radius < f32::MAX
            || n_centers < 4 * capacity
            || self.scores.len() < 4
        {
            return;
        }
        let mut minima = f32x16::splat(simd, f32::MAX);
        for scores in self.scores {
            minima = minima.min(f32x16::load_array_ref(simd, &scores[self.lane].0));
        }
        // A lane has `per_lane` centres within that radius on average, so `1 - exp(-per_lane)` of the lanes have
        // any. The fraction approximates that.
        let per_lane = FIRST_RADIUS_SURPLUS * (capacity * self.scores.len()) as f32 / n_centers as f32;
        let rank = ((16.0 * per_lane / (1.0 + 0.6 * per_lane)) as u32).max(MIN_RANK);
        let mut score = 0.0_f32;
        for minimum in minima.to_array() {
            let is_within = minima.simd_lt(minimum).to_bitmask().count_ones() < rank;
            score = if is_within && minimum > score { minimum } else { score };
        }
        let radius = interval(self.block, self.row, 16 * self.first_panel, score).lower;
        if radius > near.upper {
            near.radius = radius;
        }
    }

    /// The slot and the score of a centre whose score is about the lowest.
    #[inline(always)]
    fn lowest<S: Simd>(self, simd: S) -> (usize, f32) {
        let mask = index_bits(16 * self.scores.len()).0;
        let mut offsets = i32x16::load_array(simd, std::array::from_fn(|offset| offset as i32));
        let mut lowest = i32x16::splat(simd, i32::MAX);
        let n_slots = self.block.panels.n_centers() - 16 * self.first_panel;
        for scores in self.scores {
            let bits = f32x16::load_array_ref(simd, &scores[self.lane].0).bitcast::<i32x16<S>>();
            lowest = offsets.simd_lt(n_slots as i32).select(lowest.min((bits & !mask) | offsets), lowest);
            offsets += 16;
        }
        // Only a row that another thread overwrote with NaN can have a key that names no centre.
        let offset = ((lowest.reduce_min() & mask) as usize).min(n_slots.min(16 * self.scores.len()) - 1);
        (16 * self.first_panel + offset, self.scores[offset / 16][self.lane].0[offset % 16])
    }

    /// Visits the slot and the score of each centre that may have to be listed.
    #[inline(always)]
    fn for_each_within<S: Simd>(
        self,
        simd: S,
        near: &mut Neighborhood,
        listed: Listed,
        mut visit: impl FnMut(&mut Neighborhood, usize, f32),
    ) {
        let (block, lane) = (*self.block, self.lane);
        let (errors, row_error) =
            (&block.panels.errors[self.first_panel..], block.rows.metas[self.row as usize].error);
        let fours = self.scores.chunks(4).zip(errors.chunks(4));
        for (first, (scores, errors)) in (16 * self.first_panel..).step_by(64).zip(fours) {
            let reach = if listed == Listed::Candidates { near.upper } else { near.radius };
            let reach = (reach.max(0.0) + row_error) * ROUND_UP;
            let within = block.within(simd, &errors[..scores.len()], |panel| &scores[panel][lane], reach);
            for offset in set_bits(within).take_while(|offset| first + offset < block.panels.n_centers()) {
                visit(near, first + offset, scores[offset / 16][lane].0[offset % 16]);
            }
        }
    }
}

impl Pairs {
    fn reserve(&mut self, count: usize) -> Result<()> {
        self.rows.clear();
        self.slots.clear();
        reserve(&mut self.rows, count)?;
        reserve(&mut self.slots, count)
    }

    /// Scores the pairs in full, and lists their centres.
    fn score(&mut self, block: &PanelBlock, centers: &PairCenters, lists: &mut NeighborLists) -> Result<()> {
        let scores =
            &mut ensure_len(&mut self.scores, self.rows.len().next_power_of_two())?[..self.rows.len()];
        centers.score(block, &self.rows, &self.slots, scores);
        for ((&row, &slot), &score) in self.rows.iter().zip(&self.slots).zip(&*scores) {
            let (near, list) = lists.of(row);
            insert(block, row, near, list, slot as usize, score);
        }
        Ok(())
    }
}

#[inline(always)]
fn interval(block: &PanelBlock, row: u32, slot: usize, score: f32) -> Interval {
    block.interval(slot, score, &block.rows.metas[row as usize])
}

/// Takes in the full score of the centre in `slot`.
#[inline(always)]
fn insert(
    block: &PanelBlock,
    row: u32,
    near: &mut Neighborhood,
    list: &mut [Neighbor],
    slot: usize,
    score: f32,
) {
    let Interval { lower, upper } = interval(block, row, slot, score);
    if lower < near.upper {
        near.upper = near.upper.min(upper);
    }
    near.insert(list, Neighbor { center: block.panels.grouping.members[slot], lower });
}
