//! The filter of k-means++: which rows each candidate might take, and how much that might gain.
//!
//! Let a row's distance to its nearest pick be from `low` to `high`, and that to a candidate from `lower` to
//! `upper`. With p = 2 under a squared metric, and else 1, the row gains its weight times
//!
//! ```text
//! at least low^p - upper^p        at most high^p - lower^p        and never less than 0
//! ```
//!
//! Gains are in the units of scores, times the heaviest weight.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use crate::base::alloc::{Buffer, ensure_len};
use crate::base::error::Result;
use crate::base::float::{ROUND_DOWN, ROUND_UP, U32, U64, power_of_two};
use crate::base::limits::MAX_ROWS;
use crate::data::rows::Rows;
use crate::exec::executor::{Executor, blocks};
use crate::kernel::panel::Scores;
use crate::kernel::scan::RowList;
use crate::kernel::tile::{Batch, Line, TILE, Visit};
use crate::kernel::{set_bits, vectorized};
use crate::search::context::SearchContext;
use crate::search::encoded_rows::EncodeScratch;
use crate::search::panels::Panels;
use crate::search::search::PackedCenters;
use crate::search::tile_centers::TileCenters;
use crate::search::tile_search::{BATCH_LINES, BATCH_SCORES, fetch_distance};

/// The `nearest_upper` of a row whose D² weight is zero, which no candidate can take.
pub(super) const ZERO_WEIGHT: f32 = -1.0;

/// The tiles whose gains are added in float32.
const SUMMED_TILES: usize = 64;

/// The relative error of a bound on a gain. A row's share rounds a few times, a lane adds [`SUMMED_TILES`]
/// of them, sixteen lanes are added, and then the sums in float64.
pub(super) const GAIN_MARGIN: f64 = 2.0 * (MAX_ROWS as f64 * U64 + (SUMMED_TILES + 24) as f64 * U32 as f64);

/// A lighter row's weight counts as this in an upper bound, and as zero in a lower one.
const LIGHT: f32 = power_of_two(-40) as f32;

/// Bounds on a candidate's gain, before the rounding of their sums.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub(super) struct Gain {
    pub low: f64,
    pub high: f64,
}

/// The rows' weights as shares of the heaviest.
pub(super) struct RoundedWeights {
    /// Padded to whole tiles, or empty if there are no weights.
    shares: Buffer<f32>,
    heaviest: f64,
}

impl RoundedWeights {
    pub fn new(rows: &Rows, exec: &Executor) -> Result<Self> {
        let n_weights = if rows.weights.is_some() { rows.len() } else { 0 };
        let mut heaviest = if n_weights == 0 { 1.0 } else { 0.0_f64 };
        exec.for_each(2, 0..n_weights, |row| {
            heaviest = heaviest.max(rows.scaled_weight(row));
            Ok(())
        })?;
        let mut shares = Buffer::zeroed(n_weights.next_multiple_of(TILE))?;
        exec.par_fill(&mut shares[..n_weights], |row| {
            ((rows.scaled_weight(row) / heaviest) as f32).max(LIGHT)
        })?;
        Ok(Self { shares, heaviest })
    }

    /// At least this much D² weight in the units of a [`Gain`], plus what the gains may lose to underflow.
    pub fn as_gain(&self, d2_weight: f64, context: &SearchContext) -> f64 {
        let distance = f64::from(context.scaling.upper_bound(d2_weight / self.heaviest));
        let gain = if context.scaling.metric.is_squared() { distance * distance } else { distance };
        gain + context.rows.len() as f64 * f64::from(f32::MIN_POSITIVE)
    }
}

/// A block, and what seeding knows of all rows.
pub(super) struct BlockState<'a> {
    pub block: Range<usize>,
    pub weights: &'a RoundedWeights,
    /// An upper bound on each row's distance to its nearest pick, padded to whole tiles.
    pub nearest_upper: &'a [f32],
    /// For each tile of the block, for each candidate, a bit for each row that it might take.
    pub hits: &'a mut [u16],
}

#[derive(Default)]
pub(super) struct GainScratch {
    pub gains: Vec<Gain>,
    encode: EncodeScratch,
    list: RowList,
    scores: Vec<Line>,
    lowest: Vec<[Line; 2]>,
    /// The low and the high sums of each candidate.
    sums: Vec<[Line; 2]>,
}

/// Adds a block's share to the bounds on each candidate's gain, and marks the rows that each might take.
pub(super) fn bound_block_gains(
    candidates: &PackedCenters,
    context: &SearchContext,
    scratch: &mut GainScratch,
    state: BlockState,
) -> Result<()> {
    match candidates {
        PackedCenters::None => {
            scratch.gains.fill(Gain { low: 0.0, high: f64::INFINITY });
            for (rows, hits) in
                blocks(state.block, TILE).zip(state.hits.chunks_exact_mut(scratch.gains.len()))
            {
                hits.fill(u16::MAX >> (TILE - rows.len()));
            }
            Ok(())
        }
        PackedCenters::Tiles(candidates) => {
            vectorized!(context.exec.cpu, |simd| by_tiles(simd, candidates, context, scratch, state))
        }
        PackedCenters::Panels(panels) => {
            vectorized!(context.exec.cpu, |simd| by_panels(simd, panels, context, scratch, state))
        }
    }
}

/// Takes no root for a pair. Both `upper(s)^p - s` and `s - lower(s)^p` rise with the score `s`, so below the
/// `limit` at which `lower` reaches `high`, a row gains
///
/// ```text
/// at most limit - s        at least (limit - s) - slack,  with slack = upper(limit)^p - low^p
/// ```
#[inline(always)]
fn by_tiles<S: Simd>(
    simd: S,
    candidates: &TileCenters,
    context: &SearchContext,
    scratch: &mut GainScratch,
    BlockState { block, weights, nearest_upper, hits }: BlockState,
) -> Result<()> {
    let count = scratch.gains.len();
    let zero = f32x16::splat(simd, 0.0);
    let sums = ensure_len(&mut scratch.sums, count)?;
    let stride = context.encoded_rows.stride;
    let distance = fetch_distance(stride) as u32;
    let n_tiles = (BATCH_SCORES / count).min(BATCH_LINES / stride).clamp(1, SUMMED_TILES);
    let visits: [Visit; SUMMED_TILES] = std::array::from_fn(|tile| Visit {
        tile: tile as u32,
        ahead: tile as u32 + distance,
        start: 0,
        end: count as u32,
    });
    let mut poller = context.exec.poller();
    scratch.list.set(0..count)?;
    for (part, hits) in blocks(block, n_tiles * TILE).zip(hits.chunks_mut(n_tiles * count)) {
        let tiles = context.tiles(part.clone(), &mut scratch.encode)?;
        let visits = &visits[..tiles.len() / stride];
        let scores = ensure_len(&mut scratch.scores, visits.len() * count)?;
        let lowest = ensure_len(&mut scratch.lowest, visits.len())?;
        candidates.score(
            Batch { tiles, stride, visits, candidates: &scratch.list },
            scores,
            lowest,
            &mut poller,
        )?;
        let scored = tiles.chunks_exact(stride).zip(scores.chunks_exact(count));
        for ((first, hits), (tile, scores)) in
            part.step_by(TILE).zip(hits.chunks_exact_mut(count)).zip(scored)
        {
            let bounds = candidates.bounds(simd, tile);
            let high = f32x16::from_slice(simd, &nearest_upper[first..first + TILE]);
            let limits = high.simd_eq(ZERO_WEIGHT).select(f32x16::splat(simd, f32::MIN), bounds.limit(high));
            let mut any_hit = 0;
            for (hits, scores) in hits.iter_mut().zip(scores) {
                *hits = scores.load(simd).simd_lt(limits).to_bitmask() as u16;
                any_hit |= *hits;
            }
            if any_hit == 0 {
                continue;
            }
            let low = context.scaling.lower_from_upper(high).max(0.0);
            let slack =
                bounds.power(bounds.upper(limits.max(zero))) * ROUND_UP - bounds.power(low) * ROUND_DOWN;
            let heavy = weights
                .shares
                .get(first..first + TILE)
                .map_or(zero + 1.0, |shares| f32x16::from_slice(simd, shares));
            let light = heavy.simd_gt(LIGHT).select(heavy, zero);
            for ([low_sum, high_sum], scores) in sums.iter_mut().zip(scores) {
                let most = limits - scores.load(simd);
                high_sum.store(most.max(zero).mul_add(heavy, high_sum.load(simd)));
                low_sum.store((most - slack).max_precise(zero).mul_add(light, low_sum.load(simd)));
            }
        }
        for (gain, sums) in scratch.gains.iter_mut().zip(&mut *sums) {
            let [low, high] = std::mem::take(sums);
            gain.low += f64::from(low.load(simd).reduce_sum());
            gain.high += f64::from(high.load(simd).reduce_sum());
        }
    }
    Ok(())
}

/// Counts each pair of a row and a candidate whose score does not prove `distance > nearest_upper`.
#[inline(always)]
fn by_panels<S: Simd>(
    simd: S,
    panels: &Panels,
    context: &SearchContext,
    scratch: &mut GainScratch,
    BlockState { block, weights, nearest_upper, hits }: BlockState,
) -> Result<()> {
    let count = scratch.gains.len();
    let squared = context.scaling.metric.is_squared();
    let power = |distance: f32| f64::from(distance.max(0.0)).powi(if squared { 2 } else { 1 });
    scratch.list.set(0..block.len())?;
    let encoded = context.encoded_block(block, &scratch.list, &mut scratch.encode)?;
    let mut scores = [[Scores([0.0; 16]); 16]];
    hits.fill(0);
    for (rows, hits) in scratch.list.chunks(TILE).zip(hits.chunks_exact_mut(count)) {
        for (panel, errors) in panels.errors.iter().enumerate() {
            let real = u64::MAX >> (64 - (count - 16 * panel).min(16));
            panels.score(&encoded, rows, panel..panel + 1, &mut scores);
            for (lane, (&row, scores)) in rows.iter().zip(&scores[0]).enumerate() {
                let meta = &encoded.metas[row as usize];
                let row = encoded.first + row as usize;
                let high = nearest_upper[row];
                let limits = panels.score_limit(f32x16::load_array_ref(simd, errors) + (high + meta.error));
                let close = f32x16::load_array_ref(simd, &scores.0).simd_le(limits).to_bitmask() & real;
                if close == 0 || high == ZERO_WEIGHT {
                    continue;
                }
                let low = context.scaling.lower_from_upper(high);
                let share = weights.shares.get(row).copied().unwrap_or(1.0);
                let lower = (panels.lower_in_panel(simd, panel, scores) - meta.error).to_array();
                for offset in set_bits(close).filter(|&offset| lower[offset] < high) {
                    let candidate = 16 * panel + offset;
                    let upper = panels.upper_bound(candidate, scores.0[offset], meta) + meta.error;
                    let gain = &mut scratch.gains[candidate];
                    hits[candidate] |= 1 << lane;
                    gain.high += f64::from(share) * (power(high) - power(lower[offset]));
                    if upper < low && share > LIGHT {
                        gain.low += f64::from(share) * (power(low) - power(upper));
                    }
                }
            }
        }
    }
    Ok(())
}
