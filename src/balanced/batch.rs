//! Lower bounds on the move costs of a batch of one cluster's rows, so that few exact costs are needed.
//!
//! A batch is scored many times, against one centre or all. So its rows are encoded once, into tiles of their
//! own. Each row also gets a linear function that turns its score for any centre into a lower bound on its
//! move cost to that centre. If the filter has no tiles, or is too coarse, the referee's estimates give the
//! bounds instead.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use super::costs::RowCosts;
use super::screen::Screen;
use crate::base::{Result, ensure_len, reserve, zeros};
use crate::exec::blocks;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::{set_bits, vectorized};
use crate::search::{CENTERS_PER_VISIT, EncodeScratch, ROUNDING, TileCenters, TileScan, Tiles};

/// A row with a lower bound on its move cost, in integer units.
#[derive(Clone, Copy)]
pub(super) struct BoundedRow {
    pub bound: f64,
    pub row: u32,
}

#[derive(Default)]
pub(super) struct RowBatch {
    /// Some of these rows may have left the cluster since the batch was made.
    pub rows: Vec<u32>,
    /// A lower bound on the rows' margins under the prices that labelled them, in integer units.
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
    pub fn forget_departed(&mut self, own: u32, labels: &[u32]) {
        if !self.is_encoded() {
            return self.rows.retain(|&row| labels[row as usize] == own);
        }
        for ([slope, base], rows) in self.linear_bounds.iter_mut().zip(self.rows.chunks(TILE)) {
            for lane in 0..TILE {
                if rows.get(lane).is_none_or(|&row| labels[row as usize] != own) {
                    (slope.0[lane], base.0[lane]) = (0.0, -f32::MAX);
                }
            }
        }
    }
}

/// Computes bounds on move costs. Each thread has one, for its scratch space.
pub(super) struct MoveBounder<'a> {
    pub screen: &'a Screen<'a>,
    pub costs: RowCosts<'a>,
    pub filter_distances: u64,
    encode: EncodeScratch,
    scan: TileScan,
    least: Vec<Line>,
}

impl<'a> MoveBounder<'a> {
    pub fn new(screen: &'a Screen<'a>, costs: RowCosts<'a>) -> Self {
        let (filter_distances, encode, scan, least) = Default::default();
        Self { screen, costs, filter_distances, encode, scan, least }
    }

    /// Makes a batch of `rows` from the cluster `own`.
    ///
    /// A move cost is the weighted cost for the other centre minus that for `own`. `tangent` bounds the first
    /// from below, as a linear function of the score. The score for `own` bounds the second from above.
    pub fn new_batch(&mut self, own: u32, rows: Vec<u32>, margin: f64) -> Result<RowBatch> {
        let mut batch = RowBatch { rows, margin, ..RowBatch::default() };
        let screen = self.screen;
        let needs_filter = !batch.rows.iter().all(|&row| self.costs.is_cached(row));
        let Some(centers) = screen.tile_centers().filter(|_| needs_filter) else { return Ok(batch) };
        batch.tiles = screen.search.context.encode_tiles(&batch.rows, &mut self.encode)?;
        let mut linear_bounds = zeros::<[Line; 2]>(batch.rows.len().div_ceil(TILE))?;
        let stride = screen.search.context.encoded_rows.stride;
        self.score(centers, &batch, own as usize..own as usize + 1, |first, scores| {
            vectorized!(screen.search.context.exec.cpu, |simd| {
                for (tile, scores) in (first..).zip(scores) {
                    let rows = batch.rows[tile * TILE..].iter().map(|&row| row as usize);
                    let [light, heavy] = screen.relative_weights(rows).map(|weights| weights.load(simd));
                    let bounds = centers.bounds(simd, &batch.tiles[tile * stride..][..stride]);
                    let upper = bounds.upper(scores.load(simd));
                    let (slope, offset) = bounds.tangent(upper);
                    linear_bounds[tile][0].store(slope * light * (1.0 - ROUNDING));
                    linear_bounds[tile][1]
                        .store((bounds.power(upper) + offset) * heavy * (1.0 + ROUNDING) + f32::MIN_POSITIVE);
                }
            });
        })?;
        batch.linear_bounds = linear_bounds;
        Ok(batch)
    }

    /// Lowers each `least[j]`, where necessary, until it is a lower bound on the batch's move costs to centre
    /// `j`.
    pub fn bound_all_centers(&mut self, own: u32, batch: &RowBatch, least: &mut [f64]) -> Result<()> {
        let screen = self.screen;
        let Some(centers) = screen.tile_centers().filter(|_| batch.is_encoded()) else {
            for &row in &batch.rows {
                self.costs.load(row)?;
                for (least, &mut bound) in least.iter_mut().zip(self.costs.bound_move_costs(own)?) {
                    *least = if bound < *least { bound } else { *least };
                }
            }
            return Ok(());
        };
        let mut lanes = std::mem::take(&mut self.least);
        for (list, least) in
            blocks(0..least.len(), CENTERS_PER_VISIT).zip(least.chunks_mut(CENTERS_PER_VISIT))
        {
            let lanes = ensure_len(&mut lanes, list.len())?;
            lanes.fill(Line([f32::MAX; TILE]));
            self.score(centers, batch, list.clone(), |first, scores| {
                vectorized!(screen.search.context.exec.cpu, |simd| {
                    for (scores, [slope, base]) in
                        scores.chunks_exact(list.len()).zip(&batch.linear_bounds[first..])
                    {
                        let (slope, base) = (slope.load(simd), base.load(simd));
                        for (lanes, scores) in lanes.iter_mut().zip(scores) {
                            lanes.store(scores.load(simd).mul_sub(slope, base).min(lanes.load(simd)));
                        }
                    }
                });
            })?;
            vectorized!(screen.search.context.exec.cpu, |simd| {
                for (least, lanes) in least.iter_mut().zip(&*lanes) {
                    let bound = screen.bound_in_units(lanes.load(simd).reduce_min());
                    *least = if bound < *least { bound } else { *least };
                }
            });
        }
        self.least = lanes;
        Ok(())
    }

    /// Appends to `list` the batch's rows whose lower bound on the move cost to `to` is at most `limit`.
    pub fn list_rows(
        &mut self,
        own: u32,
        to: u32,
        batch: &RowBatch,
        limit: f64,
        list: &mut Vec<BoundedRow>,
    ) -> Result<()> {
        let screen = self.screen;
        reserve(list, batch.rows.len())?;
        let Some(centers) = screen.tile_centers().filter(|_| batch.is_encoded()) else {
            for &row in &batch.rows {
                self.costs.load(row)?;
                let bound = self.costs.bound_move_cost(own, to)?;
                list.extend((bound <= limit).then_some(BoundedRow { bound, row }));
            }
            return Ok(());
        };
        let max_bound = screen.scores_within(limit);
        self.score(centers, batch, to as usize..to as usize + 1, |first, scores| {
            vectorized!(screen.search.context.exec.cpu, |simd| {
                for ((scores, [slope, base]), rows) in scores
                    .iter()
                    .zip(&batch.linear_bounds[first..])
                    .zip(batch.rows[first * TILE..].chunks(TILE))
                {
                    let bounds: f32x16<_> = scores.load(simd).mul_sub(slope.load(simd), base.load(simd));
                    let within = !bounds.simd_gt(max_bound).to_bitmask() & ((1 << rows.len()) - 1);
                    let bounds = bounds.to_array();
                    let bounded = |lane: usize| BoundedRow {
                        bound: screen.bound_in_units(bounds[lane]),
                        row: rows[lane],
                    };
                    list.extend(set_bits(within).map(bounded));
                }
            });
        })
    }

    /// Scores the batch against the centres in `list`, a few tiles at a time. `take` gets the index of the
    /// first of those tiles, and `list.len()` lines of scores for each.
    fn score(
        &mut self,
        centers: &TileCenters,
        batch: &RowBatch,
        list: Range<usize>,
        mut take: impl FnMut(usize, &[Line]),
    ) -> Result<()> {
        let context = &self.screen.search.context;
        self.filter_distances += (batch.rows.len() * list.len()) as u64;
        self.scan.visit_all(context, batch.rows.len(), list.clone(), list.len())?;
        self.scan.run(context, centers, Tiles::Encoded(&batch.tiles), |scored| {
            take(scored.first, scored.scores);
            Ok(())
        })
    }
}
