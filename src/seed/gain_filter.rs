//! The filter of k-means++: which rows each candidate might take, and how much that might gain.
//!
//! A row of D² weight `w` whose distance falls by the ratio `r < 1` gains `w (1 - r)`, or `w (1 - r^2)` under
//! a squared metric. With bounds `lower..upper` on its distance to the candidate, and `low..high` on that to
//! its nearest pick,
//!
//! ```text
//! lower / high <= r <= upper / low
//! ```
//!
//! which bounds each row's gain, and so the candidate's.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use crate::base::error::Result;
use crate::base::float::{ROUND_DOWN, ROUND_UP};
use crate::filter::context::SearchContext;
use crate::filter::encoded_rows::{EncodeScratch, EncodedBlock};
use crate::filter::panels::Panels;
use crate::filter::scaling::Scaling;
use crate::filter::search::PackedCenters;
use crate::filter::tiles::{CenterColumns, RowTile};
use crate::kernel::panel::Scores;
use crate::kernel::scan::RowList;
use crate::kernel::tile::{self, Column, TILE};
use crate::kernel::{precondition, set_bits, vectorized};
use crate::metric::distance::{Distance, root};
use crate::metric::with_distance;

/// The `nearest_upper` of a row whose D² weight is zero, which no candidate can take.
pub(super) const ZERO_WEIGHT: f32 = -1.0;

/// Bounds on a candidate's gain, before the rounding of their sums.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub(super) struct Gain {
    pub low: f64,
    pub high: f64,
}

/// A block's rows as seeding knows them.
pub(super) struct BlockState<'a> {
    pub block: Range<usize>,
    pub d2_weights: &'a [f64],
    /// An upper bound on each row's distance to its nearest pick, padded to whole tiles.
    pub nearest_upper: &'a [f32],
    /// For each tile, for each candidate, a bit for each row that it might take.
    pub hits: &'a mut [u32],
}

#[derive(Default)]
pub(super) struct GainScratch {
    pub gains: Vec<Gain>,
    encode: EncodeScratch,
    tile: RowTile,
    list: RowList,
}

/// Adds a block's share to the bounds on each candidate's gain, and marks the rows that each might take.
pub(super) fn bound_block_gains(
    candidates: &PackedCenters,
    context: &SearchContext,
    scratch: &mut GainScratch,
    state: BlockState,
) -> Result<()> {
    let GainScratch { gains, encode, tile, list } = scratch;
    let BlockState { block, d2_weights, nearest_upper, hits } = state;
    let cpu = context.exec.cpu;
    let scaling = context.scaling;
    let count = gains.len();
    list.set(0..block.len())?;
    let tiles = list
        .chunks(TILE)
        .zip(hits.chunks_exact_mut(count))
        .zip(d2_weights.chunks(TILE).zip(nearest_upper.as_chunks().0));
    match candidates {
        PackedCenters::None => {
            gains.fill(Gain { low: 0.0, high: f64::INFINITY });
            tiles.for_each(|((rows, hits), _)| hits.fill(u32::MAX >> (TILE - rows.len())));
        }
        PackedCenters::Columns(candidates) => {
            let encoded = context.encoded_block(block, list, encode)?;
            tile.reserve(&encoded)?;
            with_distance!(scaling.metric, |D| {
                vectorized!(cpu, |simd| {
                    for ((rows, hits), (d2_weights, nearest_upper)) in tiles {
                        let columns = tile.load(cpu, &encoded, rows, context.rows.n_features());
                        GainSums { scaling, d2_weights, nearest_upper, gains, hits }
                            .by_tile::<_, D>(simd, columns, candidates);
                    }
                })
            });
        }
        PackedCenters::Panels(panels) => {
            let encoded = context.encoded_block(block, list, encode)?;
            let mut scores = [[Scores([0.0; 16]); 16]];
            vectorized!(cpu, |simd| {
                for ((rows, hits), (d2_weights, nearest_upper)) in tiles {
                    let mut sums = GainSums { scaling, d2_weights, nearest_upper, gains, hits };
                    sums.by_panels(simd, panels, &encoded, rows, &mut scores);
                }
            });
        }
    }
    Ok(())
}

/// One tile's rows, and the sums that they add to.
struct GainSums<'a> {
    scaling: &'a Scaling,
    d2_weights: &'a [f64],
    nearest_upper: &'a Column,
    gains: &'a mut [Gain],
    hits: &'a mut [u32],
}

impl GainSums<'_> {
    /// ```text
    /// if lower < high:  mark the hit, and gain.high += w * (1 - (lower / high)^p)
    /// if upper < low:   gain.low += w * (1 - (upper / low)^p)
    /// ```
    ///
    /// where p is 2 under a squared metric, and else 1.
    #[inline(always)]
    fn count(&mut self, lane: usize, candidate: usize, lower: f32, upper: f32) {
        let low = f64::from(self.scaling.lower_from_upper(self.nearest_upper[lane]));
        let high = f64::from(self.nearest_upper[lane]);
        let squared = self.scaling.metric.is_squared();
        let gain = |ratio: f64| self.d2_weights[lane] * (1.0 - if squared { ratio * ratio } else { ratio });
        let lower = f64::from(lower).max(0.0);
        let upper = f64::from(upper);
        if lower < high {
            self.hits[candidate] |= 1 << lane;
            self.gains[candidate].high += gain(lower / high);
            self.gains[candidate].low += if upper < low { gain(upper / low) } else { 0.0 };
        }
    }

    /// Counts each pair of a tile's row and a candidate whose score does not prove
    /// `distance > nearest_upper`.
    #[inline(always)]
    fn by_panels<S: Simd>(
        &mut self,
        simd: S,
        panels: &Panels,
        encoded: &EncodedBlock,
        rows: &[u32],
        scores: &mut [[Scores; 16]; 1],
    ) {
        precondition!(rows.len() <= TILE && self.hits.len() == self.gains.len());
        let nearest_upper = self.nearest_upper;
        let count = self.gains.len();
        self.hits.fill(0);
        for (panel, errors) in panels.errors.iter().enumerate() {
            let real = u64::MAX >> (64 - (count - 16 * panel).min(16));
            for rows in rows.chunks(16) {
                panels.score(encoded, rows, panel..panel + 1, scores);
                for (&row, scores) in rows.iter().zip(&scores[0]) {
                    let lane = row as usize % TILE;
                    let meta = &encoded.metas[row as usize];
                    let limits = panels.score_limit(
                        f32x16::load_array_ref(simd, errors) + (nearest_upper[lane] + meta.error),
                    );
                    let close = f32x16::load_array_ref(simd, &scores.0).simd_le(limits).to_bitmask() & real;
                    if close != 0 && nearest_upper[lane] != ZERO_WEIGHT {
                        let lower = (panels.lower_in_panel(simd, panel, scores) - meta.error).to_array();
                        for offset in set_bits(close) {
                            let upper =
                                panels.upper_bound(16 * panel + offset, scores.0[offset], meta) + meta.error;
                            self.count(lane, 16 * panel + offset, lower[offset], upper);
                        }
                    }
                }
            }
        }
    }

    /// The same for float32 tiles, sixteen rows at a time.
    #[inline(always)]
    fn by_tile<S: Simd, D: Distance>(&mut self, simd: S, columns: &[Column], candidates: &CenterColumns) {
        precondition!(self.hits.len() == candidates.view().count && self.gains.len() == self.hits.len());
        let error_bound = candidates.error_bound;
        let candidates = candidates.view();
        self.hits.fill(0);
        for first in [0, 16] {
            let half = |column: &Column| f32x16::from_slice(simd, &column[first..first + 16]);
            let error = tile::row_errors::<S, f32x16<S>>(simd, columns, first, error_bound);
            let nearest_upper = (half(self.nearest_upper) + error) * (1.0 + 2.0 * error_bound.relative);
            let limit = half(self.nearest_upper).simd_eq(ZERO_WEIGHT).select(
                half(self.nearest_upper),
                if D::SQUARED { nearest_upper * nearest_upper } else { nearest_upper },
            );
            for candidate in 0..candidates.count {
                let mut total = f32x16::splat(simd, 0.0);
                for (feature, column) in columns.iter().enumerate() {
                    total = D::accumulate(
                        total,
                        half(column),
                        f32x16::splat(simd, candidates.values[feature * candidates.stride + candidate]),
                    );
                }
                let close = total.simd_le(limit).to_bitmask();
                if close != 0 {
                    let distance = root::<D, _, _>(total);
                    let lower = distance * (1.0 - error_bound.relative) - error;
                    let upper = distance * (1.0 + error_bound.relative) + error;
                    self.count_lanes::<S, D>(simd, first, candidate, lower, upper);
                }
            }
        }
    }

    /// [`count`](Self::count) for sixteen rows from `first` on. The factors outweigh the ratios' rounding.
    #[inline(always)]
    fn count_lanes<S: Simd, D: Distance>(
        &mut self,
        simd: S,
        first: usize,
        candidate: usize,
        lower: f32x16<S>,
        upper: f32x16<S>,
    ) {
        let high = f32x16::from_slice(simd, &self.nearest_upper[first..first + 16]);
        let low = self.scaling.lower_from_upper(high);
        let lower = lower.max(0.0);
        let hit = lower.simd_lt(high);
        let sure = upper.simd_lt(low);
        self.hits[candidate] |= (hit.to_bitmask() as u32) << first;
        let mut d2_weights = [0.0; 16];
        match self.d2_weights.get(first..first + 16) {
            Some(whole) => d2_weights.copy_from_slice(whole),
            None => d2_weights
                .iter_mut()
                .zip(self.d2_weights.iter().skip(first))
                .for_each(|(d2_weight, &known)| *d2_weight = known),
        }
        let Gain { low: lower_gain, high: upper_gain } = &mut self.gains[candidate];
        for (gain, counts, ratio) in
            [(upper_gain, hit, lower / high * ROUND_DOWN), (lower_gain, sure, upper / low * ROUND_UP)]
        {
            let left = if D::SQUARED { ratio * ratio } else { ratio };
            let fractions =
                counts.select(f32x16::splat(simd, 1.0) - left, f32x16::splat(simd, 0.0)).max(0.0).to_array();
            let mut sums = [0.0; 4];
            for (d2_weights, fractions) in
                d2_weights.as_chunks::<4>().0.iter().zip(fractions.as_chunks::<4>().0)
            {
                for lane in 0..4 {
                    sums[lane] += d2_weights[lane] * f64::from(fractions[lane]);
                }
            }
            *gain += (sums[0] + sums[2]) + (sums[1] + sums[3]);
        }
    }
}
