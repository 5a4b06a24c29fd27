//! Lower bounds on the move costs of a batch of one cluster's rows, so that few exact costs are needed.
//!
//! A batch is scored many times, against one centre or all. So its rows are encoded once, into tiles of their
//! own. Each row also gets a linear function that turns its score for any centre into a lower bound on its
//! move cost to that centre. If the filter has no tiles, or is too coarse, the referee's estimates give the
//! bounds instead.

use fearless_simd::{f32x16, mask32x16, prelude::*};

use super::flow::Flow;
use crate::balanced::costs::RowCosts;
use crate::balanced::integers::Integer;
use crate::balanced::screen::Screen;
use crate::base::{Result, collect, ensure_len, reserve, zeros};
use crate::data::RowSet;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::{set_bits, vectorized};
use crate::search::{EncodeScratch, PricedScratch};

/// A batch meets at most this many centres at a time, so that their scores stay in the L1 cache.
const CENTERS_PER_SCAN: usize = 128;

/// The minimum in one instruction, which `f64::min` is not, since that must skip a NaN on either side.
#[inline(always)]
pub(super) fn lower(least: f64, other: f64) -> f64 {
    if other < least { other } else { least }
}

/// A row with a lower bound on its move cost.
#[derive(Clone, Copy)]
pub(super) struct BoundedRow {
    pub bound: f64,
    pub row: u32,
}

#[derive(Default)]
pub(super) struct RowBatch {
    /// Some of these rows may have left the cluster since the batch was made.
    pub rows: Vec<u32>,
    /// A lower bound on the rows' margins under the prices that labelled them.
    pub margin: f64,
    /// The encoded rows. Empty if the referee gives the bounds.
    tiles: Vec<Line>,
    /// For each tile, its rows' `[slope, base]`, with `move cost >= slope * score - base` in the units of
    /// scores.
    linear_bounds: Vec<[Line; 2]>,
}

impl RowBatch {
    pub fn is_encoded(&self) -> bool {
        !self.tiles.is_empty()
    }

    /// Leaves the bounds to the referee, which is slower and far more precise.
    pub fn drop_tiles(&mut self) {
        (self.tiles, self.linear_bounds) = Default::default();
    }

    /// Stops bounding the rows that have left the cluster `own`. As its price rises, their reduced costs turn
    /// negative, and would make every other cluster seem near.
    pub fn forget_departed<I: Integer>(&mut self, own: u32, flow: &Flow<I>) {
        if !self.is_encoded() {
            return self.rows.retain(|&row| flow.is_member(row, own));
        }
        for (index, _) in self.rows.iter().enumerate().filter(|&(_, &row)| !flow.is_member(row, own)) {
            let [slope, base] = &mut self.linear_bounds[index / TILE];
            (slope.0[index % TILE], base.0[index % TILE]) = (0.0, -f32::MAX);
        }
    }
}

/// Computes bounds on move costs. Each thread has one, for its scratch space.
pub(super) struct MoveBounder<'a> {
    pub screen: &'a Screen<'a>,
    /// The level's rows among those of the screen.
    rows: RowSet<'a>,
    pub costs: RowCosts<'a>,
    pub filter_distances: u64,
    encode: EncodeScratch,
    scratch: PricedScratch,
    least: Vec<Line>,
}

impl<'a> MoveBounder<'a> {
    pub fn new(screen: &'a Screen<'a>, rows: RowSet<'a>) -> Self {
        let (filter_distances, encode, scratch, least) = Default::default();
        Self { screen, rows, costs: RowCosts::new(screen.matrix()), filter_distances, encode, scratch, least }
    }

    /// Makes a row of the level the current one of `costs`.
    #[inline]
    pub fn load(&mut self, row: u32) -> Result<&mut RowCosts<'a>> {
        self.costs.load(self.rows.get(row as usize) as u32)?;
        Ok(&mut self.costs)
    }

    #[inline]
    pub fn prefetch(&self, row: u32) {
        self.costs.referee.prefetch(self.rows.get(row as usize));
    }

    /// Makes a batch of `rows` from the cluster `own`.
    pub fn new_batch(
        &mut self,
        own: u32,
        mut rows: Vec<u32>,
        margin: f64,
        uses_filter: bool,
    ) -> Result<RowBatch> {
        let (screen, search) = (self.screen, self.screen.search);
        rows.sort_unstable();
        rows.dedup();
        let listed = collect(rows.iter().map(|&row| self.rows.get(row as usize) as u32))?;
        let has_filter = search.tiles().is_some_and(|centers| centers.error_bound.absolute.is_finite());
        let is_cached = listed.last().is_none_or(|&row| (row as usize) < screen.cache.len());
        if !(uses_filter && has_filter) || screen.scores_per_cost.is_nan() || is_cached {
            return Ok(RowBatch { rows, margin, ..RowBatch::default() });
        }
        let tiles = search.context.copy_tiles(&listed, &mut self.encode)?;
        let mut linear_bounds = zeros::<[Line; 2]>(rows.len().div_ceil(TILE))?;
        search.score_copied_tiles(&tiles, &[own], &mut self.scratch, &mut |tile| {
            vectorized!(search.context.exec.cpu, |simd| {
                let (weights, zero) =
                    (screen.weights(&RowSet::List(&listed), tile), f32x16::splat(simd, 0.0));
                let bounds =
                    tile.compare_with(simd, &weights, [tile.scores[0].load(simd), zero], screen.slack);
                let is_valid = mask32x16::from_bitmask(simd, (1 << TILE.min(rows.len() - tile.first)) - 1);
                let [slope, base] = &mut linear_bounds[tile.first / TILE];
                slope.store(is_valid.select(bounds.slope, zero));
                base.store(is_valid.select(bounds.base, zero - f32::MAX));
            });
            Ok(())
        })?;
        Ok(RowBatch { rows, margin, tiles, linear_bounds })
    }

    /// Lowers each `least[j]`, where necessary, until it is a lower bound on the batch's move costs to centre
    /// `j`.
    pub fn bound_all_centers(&mut self, own: u32, batch: &RowBatch, least: &mut [f64]) -> Result<()> {
        let screen = self.screen;
        if !batch.is_encoded() {
            for &row in &batch.rows {
                let bounds = self.load(row)?.bound_move_costs(own)?;
                least.iter_mut().zip(bounds).for_each(|(least, bound)| *least = lower(*least, *bound));
            }
            return Ok(());
        }
        self.filter_distances += (batch.rows.len() * least.len()) as u64;
        for (first, least) in (0..).step_by(CENTERS_PER_SCAN).zip(least.chunks_mut(CENTERS_PER_SCAN)) {
            let centers =
                &std::array::from_fn::<_, CENTERS_PER_SCAN, _>(|index| first + index as u32)[..least.len()];
            let lanes = ensure_len(&mut self.least, least.len())?;
            lanes.fill(Line([f32::MAX; TILE]));
            screen.search.score_copied_tiles(&batch.tiles, centers, &mut self.scratch, &mut |tile| {
                vectorized!(screen.search.context.exec.cpu, |simd| {
                    let [slope, base] = &batch.linear_bounds[tile.first / TILE];
                    let (slope, base) = (slope.load(simd), base.load(simd));
                    for (lanes, scores) in lanes.iter_mut().zip(tile.scores) {
                        lanes.store(scores.load(simd).mul_sub(slope, base).min(lanes.load(simd)));
                    }
                });
                Ok(())
            })?;
            vectorized!(screen.search.context.exec.cpu, |simd| {
                for (least, lanes) in least.iter_mut().zip(&*lanes) {
                    *least = lower(*least, screen.to_cost(lanes.load(simd).reduce_min()));
                }
            });
        }
        Ok(())
    }

    /// Sets `list` to the batch's rows whose lower bound on the move cost from `own` to `to` is at most
    /// `limit`.
    pub fn list_rows(
        &mut self,
        [own, to]: [u32; 2],
        batch: &RowBatch,
        limit: f64,
        list: &mut Vec<BoundedRow>,
    ) -> Result<()> {
        list.clear();
        reserve(list, batch.rows.len())?;
        if !batch.is_encoded() {
            for &row in &batch.rows {
                let bound = self.load(row)?.bound_move_cost(own, to)?;
                list.extend((bound <= limit).then_some(BoundedRow { bound, row }));
            }
            return Ok(());
        }
        self.filter_distances += batch.rows.len() as u64;
        let (screen, limit) = (self.screen, self.screen.to_score(limit).next_up());
        screen.search.score_copied_tiles(&batch.tiles, &[to], &mut self.scratch, &mut |tile| {
            let ([slope, base], rows) = (&batch.linear_bounds[tile.first / TILE], &batch.rows[tile.first..]);
            vectorized!(screen.search.context.exec.cpu, |simd| {
                let bounds = tile.scores[0].load(simd).mul_sub(slope.load(simd), base.load(simd));
                let (within, bounds) = (
                    !bounds.simd_gt(limit).to_bitmask() & ((1 << TILE.min(rows.len())) - 1),
                    bounds.to_array(),
                );
                list.extend(
                    set_bits(within)
                        .map(|lane| BoundedRow { bound: screen.to_cost(bounds[lane]), row: rows[lane] }),
                );
            });
            Ok(())
        })
    }
}
