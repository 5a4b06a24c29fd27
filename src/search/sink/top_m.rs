//! The `m` nearest centres of each row, in the referee's order.
//!
//! ```text
//! for each row:
//!     score every centre, and deal the centres into bins, each of which keeps its lowest score
//!     take the centres of the m lowest bins, and have the referee compute their costs
//!     the highest of those costs is an upper bound on the m-th nearest, as it would be for any m centres
//!     the referee also computes every other centre whose lower bound is within it, and sorts them all
//! ```
//!
//! The centres must be in the slots of their own numbers.

use std::ops::Range;

use fearless_simd::{f32x16, i32x16, prelude::*};

use crate::base::{ROUND_UP, Result, ensure_len, push, reserve};
use crate::exact::{CenterCost, Referee};
use crate::kernel::panel::{Scores, index_bits};
use crate::kernel::{set_bits, vectorized};
use crate::search::encoded_rows::EncodeScratch;
use crate::search::index::Search;
use crate::search::panels::block::PanelBlock;
use crate::search::panels::scan::{BATCH_ROWS, PanelScan};
use crate::search::scaling::Scaling;

/// With this many bins for each wanted centre, few of the nearest centres share a bin.
const BINS_PER_CENTER: usize = 4;
/// Up to this many rows are scored one by one, which saves a buffer with room for sixteen.
const FEW_ROWS: usize = 2;

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct TopMScratch {
    encode: EncodeScratch,
    scan: PanelScan,
    lists: Lists,
}

#[derive(Default)]
struct Lists {
    /// Each bin holds a score's bits above its centre's number.
    bins: Vec<i64>,
    ranked: Vec<CenterCost>,
}

impl Search<'_> {
    /// Reports the `count` nearest centres of each row in `list`, which counts from the start of `block`, with
    /// the referee's estimates of their costs. The referee has loaded the row when it is reported.
    pub fn top_m(
        &self,
        scratch: &mut TopMScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        count: usize,
        report: &mut impl FnMut(usize, &[CenterCost], &mut Referee) -> Result<()>,
    ) -> Result<()> {
        let (context, TopMScratch { encode, scan, lists }) = (&self.context, &mut *scratch);
        let Some(panels) = self.panels() else {
            return list.iter().map(|&row| row as usize).try_for_each(|row| {
                referee.load_by_values(block.start + row)?;
                let estimates = referee.estimate_all()?;
                lists.ranked.clear();
                reserve(&mut lists.ranked, estimates.len())?;
                lists
                    .ranked
                    .extend(estimates.iter().enumerate().map(|(center, &cost)| CenterCost { center, cost }));
                report(row, referee.sort_nearest(&mut lists.ranked, count)?, referee)
            });
        };
        // If quantised codes leave a row more candidates than this, it is less work to score the row again in
        // float32.
        let is_quantized = context.encoded_rows.encoding.is_quantized;
        let max_candidates = if is_quantized { 4 * count + self.centers.len() / 4 } else { usize::MAX };
        let mut unresolved = Vec::new();
        let encoded = &PanelBlock::new(context, panels, block.clone(), list, encode)?;
        let mut sink = |rows: &[u32], scores: &mut [Scores], stride: usize| {
            for (lane, &row) in rows.iter().enumerate() {
                let scores = &mut scores[lane..];
                let block = &encoded.for_row(row);
                let mut scored =
                    RowScores { block, scaling: context.scaling, row: row as usize, scores, stride };
                match scored.rank(count, max_candidates, lists, referee)? {
                    Some(ranked) => report(row as usize, ranked, referee)?,
                    None => push(&mut unresolved, row)?,
                }
            }
            Ok(())
        };
        let (all, poller) = (0..panels.n_panels(), &mut context.exec.poller());
        if list.len() <= FEW_ROWS {
            scan.run::<1>(encoded, list, all, poller, |rows, scores| {
                sink(rows, scores.as_flattened_mut(), 1)
            })?;
        } else {
            scan.run::<BATCH_ROWS>(encoded, list, all, poller, |rows, scores| {
                sink(rows, scores.as_flattened_mut(), BATCH_ROWS)
            })?;
        }
        if unresolved.is_empty() {
            return Ok(());
        }
        self.in_float32(|search| search.top_m(scratch, referee, block, &unresolved, count, report))
    }
}

/// The scores of one row for all centres. Those for panel `p` are at `p * stride`.
struct RowScores<'a> {
    block: &'a PanelBlock<'a>,
    scaling: &'a Scaling,
    row: usize,
    scores: &'a mut [Scores],
    stride: usize,
}

impl RowScores<'_> {
    /// The row's nearest centres, or `None` if the scores leave more than `max_candidates`.
    fn rank<'l>(
        &mut self,
        count: usize,
        max_candidates: usize,
        Lists { bins, ranked }: &'l mut Lists,
        referee: &mut Referee,
    ) -> Result<Option<&'l [CenterCost]>> {
        let block = self.block;
        let meta = &block.rows.metas[self.row];
        // This NaN is below no threshold, and its bits are the highest. So a lane without a centre is never
        // listed.
        let last = block.panels.n_panels() - 1;
        self.scores[last * self.stride].0[block.panels.n_centers() - 16 * last..]
            .fill(f32::from_bits(i32::MAX as u32));
        self.list_best_of_bins(count, bins, ranked)?;
        referee.load_by_values(block.rows.first + self.row)?;
        referee.estimate_each(ranked)?;
        let highest = ranked.iter().fold(0.0, |highest, listed| listed.cost.max(highest));
        // NaN keeps these centres from being listed twice.
        ranked.iter().for_each(|listed| *self.score(listed.center) = f32::NAN);
        self.list_within((self.scaling.upper_bound(highest) + meta.error) * ROUND_UP, ranked)?;
        if ranked.len() > max_candidates {
            return Ok(None);
        }
        referee.estimate_each(&mut ranked[count..])?;
        referee.drop_beyond(highest, ranked, count);
        referee.sort_nearest(ranked, count).map(Some)
    }

    fn score(&mut self, center: usize) -> &mut f32 {
        &mut self.scores[center / 16 * self.stride].0[center % 16]
    }

    /// Sets `list` to `count` distinct centres with low scores. A bin is one lane of every `step`-th panel.
    fn list_best_of_bins(&self, count: usize, bins: &mut Vec<i64>, list: &mut Vec<CenterCost>) -> Result<()> {
        let n_panels = self.block.panels.n_panels();
        let step = (BINS_PER_CENTER * count).div_ceil(16).min(n_panels);
        let bins = ensure_len(bins, 16 * step)?;
        let (mask, _) = index_bits(n_panels);
        vectorized!(self.block.cpu, |simd| {
            for (first, bins) in bins.as_chunks_mut::<16>().0.iter_mut().enumerate() {
                let mut lowest = i32x16::splat(simd, i32::MAX);
                for panel in (first..n_panels).step_by(step) {
                    let bits = f32x16::load_array_ref(simd, &self.scores[panel * self.stride].0)
                        .bitcast::<i32x16<_>>();
                    lowest = lowest.min((bits & !mask) | panel as i32);
                }
                for ((bin, key), lane) in bins.iter_mut().zip(lowest.to_array()).zip(0..) {
                    *bin = i64::from(key) << 32 | (16 * i64::from(key & mask) + lane);
                }
            }
        });
        bins.select_nth_unstable(count - 1);
        list.clear();
        reserve(list, count)?;
        // If another thread overwrote the row with NaN, a lane without a centre can be among the lowest.
        let center = |bin: i64| (bin as u32 as usize).min(self.block.panels.n_centers() - 1);
        list.extend(bins[..count].iter().map(|&bin| CenterCost { center: center(bin), cost: 0.0 }));
        Ok(())
    }

    /// Appends the centres that may be within `distance` of the encoded row.
    fn list_within(&self, distance: f32, list: &mut Vec<CenterCost>) -> Result<()> {
        let (block, scores, stride) = (*self.block, &*self.scores, self.stride);
        vectorized!(block.cpu, |simd| {
            for (first, errors) in (0..).step_by(4).zip(block.panels.errors.chunks(4)) {
                let within = block.within(simd, errors, |panel| &scores[(first + panel) * stride], distance);
                if within != 0 {
                    reserve(list, 64)?;
                    list.extend(
                        set_bits(within).map(|bit| CenterCost { center: 16 * first + bit, cost: 0.0 }),
                    );
                }
            }
            Ok(())
        })
    }
}
