//! For k-means++: which rows each candidate might take from their nearest pick, and bounds on what that would
//! save.
//!
//! Let a row's distance to its nearest pick be from `low` to `high`, and its distance to a candidate from
//! `lower` to `upper`. With `p = 2` under Euclidean and cosine, and else 1, the row's *gain* is its weight
//! times
//!
//! ```text
//! at least low^p - upper^p        at most high^p - lower^p        and never less than 0
//! ```
//!
//! Gains are in the units of scores, and weights are relative to the heaviest.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use crate::base::{
    Buffer, MAX_ROWS, ROUND_DOWN, ROUND_UP, ROUNDOFF_32, ROUNDOFF_64, Result, ensure_len, power_of_two,
};
use crate::data::{RowSet, Rows};
use crate::exec::{Executor, blocks};
use crate::kernel::scan::IndexList;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::{set_bits, vectorized};
use crate::search::context::SearchContext;
use crate::search::encoded_rows::EncodeScratch;
use crate::search::index::{Packed, Search};
use crate::search::panels::block::PanelBlock;
use crate::search::panels::centers::Panels;
use crate::search::panels::scan::PanelScan;
use crate::search::tiles::centers::TileCenters;
use crate::search::tiles::scan::{MAX_BATCH_VISITS, TileScan, Tiles};

/// The `nearest_upper` of a row whose D² weight is zero, which no candidate can take.
pub(crate) const ZERO_WEIGHT: f32 = -1.0;

/// The relative error of a bound on a candidate's gain. A row's gain rounds a few times. A lane then adds
/// those of one batch, the sixteen lanes are added, and the batches are added in float64.
pub(crate) const GAIN_ERROR: f64 =
    2.0 * (MAX_ROWS as f64 * ROUNDOFF_64 + (MAX_BATCH_VISITS + 24) as f64 * ROUNDOFF_32 as f64);

/// A relative weight below this could underflow. It counts as this in an upper bound, and as zero in a lower
/// bound.
const LIGHT: f32 = power_of_two(-40) as f32;

/// Bounds on a candidate's gain over all rows, to within [`GAIN_ERROR`].
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub(crate) struct Gain {
    pub low: f64,
    pub high: f64,
}

/// The rows' weights in float32, as shares of the heaviest.
pub(crate) struct RoundedWeights {
    /// Padded to whole tiles, or empty if there are no weights.
    shares: Buffer<f32>,
    heaviest: f64,
}

impl RoundedWeights {
    pub fn new(rows: &Rows, exec: &Executor) -> Result<Self> {
        let n_weights = if rows.weights.is_some() { rows.len() } else { 0 };
        let mut heaviest = if n_weights == 0 { 1.0 } else { 0.0_f64 };
        exec.for_each(2, 0..n_weights, |row| heaviest = heaviest.max(rows.scaled_weight(row)))?;
        let mut shares = Buffer::zeroed(n_weights.next_multiple_of(TILE))?;
        exec.par_fill(&mut shares[..n_weights], |row| {
            ((rows.scaled_weight(row) / heaviest) as f32).max(LIGHT)
        })?;
        Ok(Self { shares, heaviest })
    }

    /// Converts a `d2_weight` to the units of a [`Gain`], rounding up, and adds what the gains may lose to
    /// underflow.
    pub fn as_gain(&self, d2_weight: f64, context: &SearchContext) -> f64 {
        let distance = f64::from(context.scaling.upper_bound(d2_weight / self.heaviest));
        let gain = if context.scaling.metric.is_squared() { distance * distance } else { distance };
        gain + context.rows.len() as f64 * f64::from(f32::MIN_POSITIVE)
    }
}

/// A block of rows, and what seeding knows about all rows.
pub(crate) struct BlockState<'a> {
    pub block: Range<usize>,
    pub weights: &'a RoundedWeights,
    /// An upper bound on each row's distance to its nearest pick, padded to whole tiles.
    pub nearest_upper: &'a [f32],
    /// For each tile of the block, for each candidate, a bit for each row that it might take.
    pub hits: &'a mut [u16],
}

/// One thread's buffers, and its part of each candidate's gain.
#[derive(Default)]
pub(crate) struct GainScratch {
    pub gains: Vec<Gain>,
    encode: EncodeScratch,
    tiles: TileScan,
    panels: PanelScan,
    list: IndexList,
    /// For each candidate, the low and the high sum of one batch.
    sums: Vec<[Line; 2]>,
}

impl Search<'_> {
    /// Adds a block's part to the bounds on each candidate's gain, and marks the rows that each might take.
    /// The candidates are the search's centres.
    pub fn bound_gains(&self, scratch: &mut GainScratch, state: BlockState) -> Result<()> {
        let gains = ensure_len(&mut scratch.gains, self.centers.len())?;
        match self.packed {
            Packed::None => {
                gains.fill(Gain { low: 0.0, high: f64::INFINITY });
                for (rows, hits) in blocks(state.block, TILE).zip(state.hits.chunks_exact_mut(gains.len())) {
                    hits.fill(u16::MAX >> (TILE - rows.len()));
                }
                Ok(())
            }
            Packed::Tiles(candidates) => by_tiles(candidates, &self.context, scratch, state),
            Packed::Panels(panels) => by_panels(panels, &self.context, scratch, state),
        }
    }
}

/// This takes no square root for each candidate. Let `threshold` be the score at which `lower` reaches
/// `high`. Both `upper(s)^p - s` and `s - lower(s)^p` rise with the score `s`. So for a score below the
/// threshold, a row gains
///
/// ```text
/// at most threshold - s        at least threshold - s - slack,  where slack = upper(threshold)^p - low^p
/// ```
fn by_tiles(
    candidates: &TileCenters,
    context: &SearchContext,
    GainScratch { gains, tiles: scan, sums, .. }: &mut GainScratch,
    BlockState { block, weights, nearest_upper, hits }: BlockState,
) -> Result<()> {
    let count = gains.len();
    let sums = ensure_len(sums, count)?;
    scan.visit_all(context, block.len(), 0..count, count)?;
    scan.run(context, candidates, Tiles::OfRows(RowSet::Range(block.clone())), |scored| {
        vectorized!(context.exec.cpu, |simd| {
            let zero = f32x16::splat(simd, 0.0);
            let (batch, sums, all_shares) = (scored.batch, &mut *sums, &weights.shares[..]);
            let (hits, first_row) = (&mut hits[scored.first * count..], block.start + scored.first * TILE);
            for (index, &visit) in batch.visits.iter().enumerate() {
                let (scores, hits) =
                    (&scored.scores[index * count..][..count], &mut hits[index * count..][..count]);
                let first = first_row + index * TILE;
                let bounds = candidates.bounds(simd, batch.tile(visit));
                let high = f32x16::from_slice(simd, &nearest_upper[first..first + TILE]);
                let thresholds =
                    high.simd_eq(ZERO_WEIGHT).select(f32x16::splat(simd, f32::MIN), bounds.threshold(high));
                let mut any_hit = 0;
                for (hits, scores) in hits.iter_mut().zip(scores) {
                    *hits = scores.load(simd).simd_lt(thresholds).to_bitmask() as u16;
                    any_hit |= *hits;
                }
                if any_hit == 0 {
                    continue;
                }
                let low = context.scaling.lower_from_upper(high).max(0.0);
                let slack = bounds.power(bounds.upper(thresholds.max(zero))) * ROUND_UP
                    - bounds.power(low) * ROUND_DOWN;
                let shares = all_shares.get(first..first + TILE);
                let high_weight = shares.map_or(zero + 1.0, |shares| f32x16::from_slice(simd, shares));
                let low_weight = high_weight.simd_gt(LIGHT).select(high_weight, zero);
                for ([low_sum, high_sum], scores) in sums.iter_mut().zip(scores) {
                    let most = thresholds - scores.load(simd);
                    high_sum.store(most.max(zero).mul_add(high_weight, high_sum.load(simd)));
                    low_sum.store((most - slack).max_precise(zero).mul_add(low_weight, low_sum.load(simd)));
                }
            }
            for (gain, sums) in gains.iter_mut().zip(&mut *sums) {
                let [low, high] = std::mem::take(sums);
                gain.low += f64::from(low.load(simd).reduce_sum());
                gain.high += f64::from(high.load(simd).reduce_sum());
            }
        });
        Ok(())
    })
}

/// Bounds the gain of each pair of a row and a candidate, unless its score proves that the candidate is
/// farther.
fn by_panels(
    panels: &Panels,
    context: &SearchContext,
    GainScratch { gains, encode, panels: scan, list, .. }: &mut GainScratch,
    BlockState { block, weights, nearest_upper, hits }: BlockState,
) -> Result<()> {
    let count = gains.len();
    let squared = context.scaling.metric.is_squared();
    let power = |distance: f32| f64::from(distance.max(0.0)).powi(if squared { 2 } else { 1 });
    list.set(0..block.len())?;
    let block = &PanelBlock::new(context, panels, block, list, encode)?;
    hits.fill(0);
    scan.run::<TILE>(block, list, 0..panels.n_panels(), &mut context.exec.poller(), |rows, scores| {
        let hits = &mut hits[rows[0] as usize / TILE * count..][..count];
        vectorized!(block.cpu, |simd| {
            for (panel, (errors, scores)) in panels.errors.iter().zip(&*scores).enumerate() {
                let lanes_in_use = u64::MAX >> (64 - (count - 16 * panel).min(16));
                for (lane, (&row, scores)) in rows.iter().zip(scores).enumerate() {
                    let meta = &block.rows.metas[row as usize];
                    let row = block.rows.first + row as usize;
                    let high = nearest_upper[row];
                    let thresholds = block.thresholds(simd, errors, high + meta.error);
                    let close = f32x16::load_array_ref(simd, &scores.0).simd_le(thresholds).to_bitmask()
                        & lanes_in_use;
                    if close == 0 || high == ZERO_WEIGHT {
                        continue;
                    }
                    let low = context.scaling.lower_from_upper(high);
                    let share = weights.shares.get(row).copied().unwrap_or(1.0);
                    let lower = (block.lower_in_panel(simd, panel, scores) - meta.error).to_array();
                    for offset in set_bits(close).filter(|&offset| lower[offset] < high) {
                        let candidate = 16 * panel + offset;
                        let upper = block.upper_bound(candidate, scores.0[offset], meta) + meta.error;
                        hits[candidate] |= 1 << lane;
                        gains[candidate].high += f64::from(share) * (power(high) - power(lower[offset]));
                        if upper < low && share > LIGHT {
                            gains[candidate].low += f64::from(share) * (power(low) - power(upper));
                        }
                    }
                }
            }
        });
        Ok(())
    })
}
