//! For size limits: each row's cheapest centre when every centre has a price, and a lower bound on its lead.
//!
//! A centre's value is `weight * d^p + price`, where `p` is 2 under Euclidean and cosine, and else 1. Prices
//! are in the units of scores, and none is negative. A row's *margin* is its second lowest value less its
//! lowest.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use crate::base::{ROUNDOFF_32, Result, ensure_len};
use crate::data::RowSet;
use crate::exec::blocks;
use crate::kernel::scan::IndexList;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::vectorized;
use crate::search::encoded_rows::EncodeScratch;
use crate::search::index::{Packed, Search};
use crate::search::panels::block::PanelBlock;
use crate::search::panels::centers::Panels;
use crate::search::panels::scan::{BATCH_ROWS, PanelScan};
use crate::search::tiles::centers::TileCenters;
use crate::search::tiles::scan::{TileScan, Tiles};

/// Covers the float32 rounding of weights, prices, values and the margin itself, as a share of the largest of
/// them.
pub(crate) const ROUNDING: f32 = 16.0 * ROUNDOFF_32;
/// A tile meets at most this many centres at a time, so that their scores stay in the L1 cache.
pub(crate) const CENTERS_PER_VISIT: usize = 256;

/// The rows of one tile.
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub(crate) struct PricedTile {
    /// The caller sets these. A row with a weight of zero gets no positive margin.
    pub weights: Line,
    /// The centre of the lowest approximate value.
    pub labels: [u32; TILE],
    /// If this is positive and finite, the label is right and the true margin is at least as large. It may be
    /// NaN.
    pub margins: [f32; TILE],
}

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct PricedScratch {
    encode: EncodeScratch,
    tiles: TileScan,
    panels: PanelScan,
    list: IndexList,
    /// For each tile, the lowest and the second lowest value so far.
    lowest: Vec<[Line; 2]>,
}

impl Search<'_> {
    /// Fills in a tile of `results` for each sixteen `rows`. A range of rows must start at a multiple of
    /// [`TILE`].
    pub fn cheapest(
        &self,
        prices: &[f32],
        rows: RowSet,
        results: &mut [PricedTile],
        scratch: &mut PricedScratch,
    ) -> Result<()> {
        results.iter_mut().for_each(|tile| (tile.labels, tile.margins) = ([0; TILE], [0.0; TILE]));
        match self.packed {
            Packed::None => Ok(()),
            Packed::Tiles(centers) => self.cheapest_by_tiles(centers, prices, rows, results, scratch),
            Packed::Panels(panels) => {
                // A block for panels is a range of rows, so listed rows go one by one.
                let size = if matches!(rows, RowSet::Range(_)) { TILE } else { 1 };
                blocks(0..rows.len(), size).try_for_each(|Range { start, end }| {
                    let block = rows.get(start)..rows.get(end - 1) + 1;
                    self.cheapest_by_panels(
                        panels,
                        prices,
                        block,
                        &mut results[start / TILE],
                        start % TILE,
                        scratch,
                    )
                })
            }
        }
    }

    /// The values are made from the scores, with no square root for each centre. Since no price is negative,
    /// a centre whose value is at most the `second` lowest has a score of at most `reach = second / weight`.
    /// A score's error rises with the score, so the true margin is at least
    ///
    /// ```text
    /// second - best - weight * (upper(reach)^p - lower(reach)^p)
    /// ```
    fn cheapest_by_tiles(
        &self,
        centers: &TileCenters,
        prices: &[f32],
        rows: RowSet,
        results: &mut [PricedTile],
        PricedScratch { encode, tiles: scan, lowest, .. }: &mut PricedScratch,
    ) -> Result<()> {
        let lowest = ensure_len(lowest, results.len())?;
        lowest.fill([Line([f32::MAX; TILE]); 2]);
        scan.visit_all(&self.context, rows.len(), 0..prices.len(), CENTERS_PER_VISIT)?;
        scan.run(&self.context, centers, Tiles::Encoded(self.context.tiles(rows, encode)?), |scored| {
            vectorized!(self.context.exec.cpu, |simd| {
                for (index, (visit, scores)) in scored.iter().enumerate() {
                    let (result, lowest) =
                        (&mut results[visit.tile as usize], &mut lowest[visit.tile as usize]);
                    let (weights, mut best, mut second) =
                        (result.weights.load(simd), lowest[0].load(simd), lowest[1].load(simd));
                    let mut labels = u32x16::load_array_ref(simd, &result.labels);
                    for ((scores, &price), center) in
                        scores.iter().zip(&prices[visit.span()]).zip(visit.start..)
                    {
                        let values = scores.load(simd).mul_add(weights, price);
                        labels = values.simd_lt(best).select(u32x16::splat(simd, center), labels);
                        second = second.min(best.max(values));
                        best = best.min(values);
                    }
                    labels.store_array(&mut result.labels);
                    if visit.span().end < prices.len() {
                        *lowest = [Line(best.to_array()), Line(second.to_array())];
                        continue;
                    }
                    let bounds = centers.bounds(simd, scored.tile(index));
                    let reach: f32x16<_> = (second / weights).max(0.0);
                    let upper = bounds.power(bounds.upper(reach)) * (1.0 + ROUNDING);
                    let error = (upper - bounds.power(bounds.lower(reach).max(0.0))) * weights;
                    (second - best - error - (second.abs() + best.abs()) * ROUNDING)
                        .store_array(&mut result.margins);
                }
            });
            Ok(())
        })
    }

    /// Here each centre has an error of its own. So the values are made from lower bounds, and the margin is
    /// the second lowest of them less an upper bound on the winner's value. The rows go to the lanes from
    /// `first_lane` on.
    fn cheapest_by_panels(
        &self,
        panels: &Panels,
        prices: &[f32],
        block: Range<usize>,
        result: &mut PricedTile,
        first_lane: usize,
        PricedScratch { encode, panels: scan, list, .. }: &mut PricedScratch,
    ) -> Result<()> {
        let squared = self.context.scaling.metric.is_squared();
        let power = |distance: f32| if squared { distance * distance } else { distance };
        list.set(0..block.len())?;
        let block = &PanelBlock::new(&self.context, panels, block, list, encode)?;
        scan.run::<BATCH_ROWS>(
            block,
            list,
            0..panels.n_panels(),
            &mut self.context.exec.poller(),
            |rows, scores| {
                vectorized!(block.cpu, |simd| {
                    for (row, meta) in block.rows.metas[..rows.len()].iter().enumerate() {
                        let weight = result.weights.0[first_lane + row];
                        let (mut label, mut best, mut second) = (0, f32::MAX, f32::MAX);
                        for (panel, prices) in prices.chunks(16).enumerate() {
                            let lower = (block.lower_in_panel(simd, panel, &scores[panel][row]) - meta.error)
                                .max(0.0);
                            for (lane, (lower, price)) in lower.to_array().into_iter().zip(prices).enumerate()
                            {
                                let value = weight * power(lower) + price;
                                label = if value < best { 16 * panel + lane } else { label };
                                (best, second) = (best.min(value), second.min(best.max(value)));
                            }
                        }
                        let upper = block.upper_bound(label, scores[label / 16][row].0[label % 16], meta)
                            + meta.error;
                        let margin = second * (1.0 - ROUNDING)
                            - (weight * power(upper) + prices[label]) * (1.0 + ROUNDING);
                        result.labels[first_lane + row] = label as u32;
                        result.margins[first_lane + row] = if weight > 0.0 { margin } else { 0.0 };
                    }
                });
                Ok(())
            },
        )
    }
}
