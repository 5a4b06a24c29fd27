//! The filter of a k-means++ step: which rows each candidate might take, and how much that might gain.
//!
//! A row of mass `m` whose distance falls by the ratio `r` gains `m (1 - r)`, or `m (1 - r^2)` under a
//! squared metric. Bounds on the distances so give bounds on each candidate's gain.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use crate::base::error::Result;
use crate::base::float::{ROUND_DOWN, ROUND_UP};
use crate::data::centers::Centers;
use crate::filter::context::SearchContext;
use crate::filter::encoded_rows::EncodeScratch;
use crate::filter::encoding::Encoding;
use crate::filter::grouping::Grouping;
use crate::filter::panels::Panels;
use crate::filter::scaling::Scaling;
use crate::filter::tiles::{CenterColumns, RowTile};
use crate::kernel::panel::Scores;
use crate::kernel::scan::RowList;
use crate::kernel::tile::{self, Column, TILE};
use crate::kernel::{set_bits, vectorized};
use crate::metric::distance::Distance;
use crate::metric::with_distance;

/// The reach of a row without mass, which no candidate can take.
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

pub(super) enum GainFilter<'a> {
    None,
    CenterColumns(CenterColumns),
    Panels(Panels<'a>),
}

#[derive(Default)]
pub(super) struct GainScratch {
    pub gains: Vec<Gain>,
    encoded_rows: EncodeScratch,
    tile: RowTile,
    list: RowList,
}

impl<'a> GainFilter<'a> {
    pub fn new(context: &SearchContext<'a>, candidates: &Centers, grouping: &'a Grouping) -> Result<Self> {
        Ok(match context.encoded_rows.encoding {
            Encoding::None => Self::None,
            Encoding::F32Tiles => {
                Self::CenterColumns(CenterColumns::new(candidates, context.scaling, context.exec)?)
            }
            _ => Self::Panels(Panels::new(context, candidates, grouping)?),
        })
    }

    pub fn apply(&self, context: &SearchContext, scratch: &mut GainScratch, state: BlockState) -> Result<()> {
        let GainScratch { gains, encoded_rows, tile, list } = scratch;
        let BlockState { block, d2_weights, nearest_upper, hits } = state;
        let cpu = context.exec.cpu;
        let scaling = context.scaling;
        let count = gains.len();
        list.set(0..block.len())?;
        let tiles = list
            .chunks(TILE)
            .zip(hits.chunks_exact_mut(count))
            .zip(d2_weights.chunks(TILE).zip(nearest_upper.as_chunks().0));
        match self {
            Self::None => {
                gains.fill(Gain { low: 0.0, high: f64::INFINITY });
                tiles.for_each(|((rows, hits), _)| hits.fill(u32::MAX >> (TILE - rows.len())));
            }
            Self::CenterColumns(candidates) => {
                let encoded = context.encoded_block(block, list, encoded_rows)?;
                tile.reserve(&encoded)?;
                with_distance!(scaling.metric, |D| vectorized!(cpu, |simd| for (
                    (rows, hits),
                    (d2_weights, nearest_upper),
                ) in tiles
                {
                    let columns = tile.load(cpu, &encoded, rows, context.rows.n_features());
                    GainSums { scaling, d2_weights, nearest_upper, gains, hits }
                        .by_lanes::<_, D>(simd, columns, candidates);
                }));
            }
            Self::Panels(panels) => {
                let encoded = context.encoded_block(block, list, encoded_rows)?;
                let mut scores = [[Scores([0.0; 16]); 16]];
                vectorized!(cpu, |simd| for ((rows, hits), (d2_weights, nearest_upper)) in tiles {
                    hits.fill(0);
                    let mut sums = GainSums { scaling, d2_weights, nearest_upper, gains, hits };
                    for (panel, errors) in panels.errors.iter().enumerate() {
                        let real = u64::MAX >> (64 - (count - 16 * panel).min(16));
                        for rows in rows.chunks(16) {
                            panels.score(&encoded, rows, panel..panel + 1, &mut scores);
                            for (&row, scores) in rows.iter().zip(&scores[0]) {
                                let lane = row as usize % TILE;
                                let meta = &encoded.metas[row as usize];
                                let limits = panels.score_limit(
                                    f32x16::load_array_ref(simd, errors) + (nearest_upper[lane] + meta.error),
                                );
                                let close =
                                    f32x16::load_array_ref(simd, &scores.0).simd_le(limits).to_bitmask()
                                        & real;
                                if close != 0 && nearest_upper[lane] != ZERO_WEIGHT {
                                    let lower =
                                        (panels.lower_in_panel(simd, panel, scores) - meta.error).to_array();
                                    for offset in set_bits(close) {
                                        let upper =
                                            panels.upper_bound(16 * panel + offset, scores.0[offset], meta)
                                                + meta.error;
                                        sums.count(lane, 16 * panel + offset, lower[offset], upper);
                                    }
                                }
                            }
                        }
                    }
                });
            }
        }
        Ok(())
    }
}

struct GainSums<'a> {
    scaling: &'a Scaling,
    d2_weights: &'a [f64],
    nearest_upper: &'a Column,
    gains: &'a mut [Gain],
    hits: &'a mut [u32],
}

impl GainSums<'_> {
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

    #[inline(always)]
    fn by_lanes<S: Simd, D: Distance>(&mut self, simd: S, columns: &[Column], candidates: &CenterColumns) {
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
                    let root = D::root(total);
                    let lower = root * (1.0 - error_bound.relative) - error;
                    let upper = root * (1.0 + error_bound.relative) + error;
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
