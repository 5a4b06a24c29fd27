//! The `m` nearest centres of a few rows, in the referee's order.
//!
//! ```text
//! for each row:
//!     score every centre, and deal the centres into bins, each of which keeps its lowest score
//!     leaders = the centres of the m lowest bins
//!     upper = the highest of their costs, by the referee            any m centres would give a true bound
//!     the referee costs every other centre whose lower bound is at most upper, and sorts them all
//! ```
//!
//! The bounds are those of [`Panels`], whose slots here are the centres' own numbers.

use bytemuck::cast_slice_mut;
use fearless_simd::{f32x16, i32x16, prelude::*};

use super::encoded_rows::EncodedBlock;
use super::encoding::Encoding;
use super::error_bounds::{MAX_RELATIVE_ERROR, expansion_error};
use super::panels::Panels;
use crate::base::alloc::{ensure_len, reserve};
use crate::base::error::Result;
use crate::base::float::ROUND_UP;
use crate::exact::referee::{CenterCost, Referee};
use crate::exec::executor::{Executor, blocks};
use crate::kernel::panel::{Scores, index_bits};
use crate::kernel::{set_bits, vectorized};

/// The rows that share each read of a panel.
pub(crate) const RANKED_AT_ONCE: usize = 16;
/// With so many bins for each wanted centre, few of the nearest share one.
const BINS_PER_CENTER: usize = 4;
/// The referee costs up to so many candidates for a label in less time than it takes to list them again.
const FEW_CANDIDATES: usize = 4;

/// One thread's search: [`score`](Self::score) some rows, and then ask about each by its index among them.
#[derive(Default)]
pub(crate) struct Ranking {
    scores: Vec<Scores>,
    /// How far apart in `scores` a row's panels are, and two rows.
    strides: [usize; 2],
    /// Each holds a key above a centre's number.
    bins: Vec<i64>,
    ranked: Vec<CenterCost>,
}

/// A row among those that were scored last.
#[derive(Clone, Copy)]
pub(crate) struct ScoredRow<'a> {
    pub panels: &'a Panels,
    pub encoded: &'a EncodedBlock<'a>,
    /// Within the block.
    pub row: u32,
    pub index: usize,
}

impl Ranking {
    /// Scores up to sixteen `rows` against all centres.
    #[inline(never)]
    pub fn score(
        &mut self,
        panels: &Panels,
        encoded: &EncodedBlock,
        rows: &[u32],
        exec: &Executor,
    ) -> Result<()> {
        let n_panels = panels.errors.len();
        let one_by_one = rows.len() <= 2;
        self.strides = if one_by_one { [1, n_panels] } else { [RANKED_AT_ONCE, 1] };
        let scores =
            ensure_len(&mut self.scores, n_panels * if one_by_one { rows.len() } else { RANKED_AT_ONCE })?;
        let words = encoded.stride.max(16);
        let size = (1 << 14) / words + 1;
        exec.for_each(size.min(n_panels) * words * rows.len(), blocks(0..n_panels, size), |part| {
            if one_by_one {
                for (&row, scores) in rows.iter().zip(scores.chunks_exact_mut(n_panels)) {
                    panels.score_row(encoded, row, part.clone(), &mut scores[part.start..]);
                }
            } else {
                panels.score(
                    encoded,
                    rows,
                    part.clone(),
                    cast_slice_mut(&mut scores[RANKED_AT_ONCE * part.start..]),
                );
            }
            Ok(())
        })?;
        // The lanes without a centre get NaN, which is within no limit and makes the highest key.
        let used = panels.grouping.members.len() - 16 * (n_panels - 1);
        for index in 0..rows.len() {
            let last = (n_panels - 1) * self.strides[0] + index * self.strides[1];
            scores[last].0[used..].fill(f32::from_bits(i32::MAX as u32));
        }
        Ok(())
    }

    /// The row's nearest centre. The referee loads the row only if the scores leave a doubt.
    ///
    /// `None` if they leave more than `max_candidates`.
    pub fn label(
        &mut self,
        row: ScoredRow,
        max_candidates: usize,
        referee: &mut Referee,
    ) -> Result<Option<usize>> {
        let scores = RowScores::new(&self.scores, self.strides, row);
        let leader = scores.leaders(1, &mut self.bins, &mut self.ranked)?;
        scores.list(scores.padded_upper(leader), &mut self.ranked)?;
        if self.ranked.len() == 2 && self.ranked[1].center == leader {
            return Ok(Some(leader));
        }
        referee.load_by_values(row.encoded.first + row.row as usize)?;
        if !(2..=1 + FEW_CANDIDATES).contains(&self.ranked.len()) {
            return Ok(self.rank(row, 1, max_candidates, referee)?.map(|ranked| ranked[0].center));
        }
        referee.estimate_each(&mut self.ranked[1..])?;
        Ok(Some(referee.sort_nearest(&mut self.ranked[1..], 1)?[0].center))
    }

    /// The `count` nearest centres of the row, which the referee has loaded.
    ///
    /// `None` if the scores leave more than `max_candidates`.
    pub fn rank(
        &mut self,
        row: ScoredRow,
        count: usize,
        max_candidates: usize,
        referee: &mut Referee,
    ) -> Result<Option<&[CenterCost]>> {
        let scores = RowScores::new(&self.scores, self.strides, row);
        scores.leaders(count, &mut self.bins, &mut self.ranked)?;
        referee.estimate_each(&mut self.ranked)?;
        let highest = self.ranked.iter().fold(0.0, |highest, leader| leader.cost.max(highest));
        let upper = (row.panels.scaling.upper_bound(highest) + scores.error) * ROUND_UP;
        // They are listed already.
        for leader in &self.ranked {
            let position = leader.center / 16 * self.strides[0] + row.index * self.strides[1];
            self.scores[position].0[leader.center % 16] = f32::NAN;
        }
        RowScores::new(&self.scores, self.strides, row).list(upper, &mut self.ranked)?;
        if self.ranked.len() > max_candidates {
            return Ok(None);
        }
        referee.estimate_each(&mut self.ranked[count..])?;
        referee.drop_beyond(highest, &mut self.ranked, count);
        referee.sort_nearest(&mut self.ranked, count).map(Some)
    }

    /// The `count` nearest centres of the referee's row, with no filter.
    pub fn rank_all(&mut self, count: usize, referee: &mut Referee) -> Result<&[CenterCost]> {
        let estimates = referee.estimate_all()?;
        self.ranked.clear();
        reserve(&mut self.ranked, estimates.len())?;
        self.ranked.extend(estimates.iter().enumerate().map(|(center, &cost)| CenterCost { center, cost }));
        referee.sort_nearest(&mut self.ranked, count)
    }
}

/// The scores of one row, and what they prove.
struct RowScores<'a> {
    panels: &'a Panels,
    scores: &'a [Scores],
    stride: usize,
    relative: f32,
    rounding_margin: f32,
    /// At least the distance from the encoded row to the unencoded one.
    error: f32,
}

impl<'a> RowScores<'a> {
    fn new(
        scores: &'a [Scores],
        strides: [usize; 2],
        ScoredRow { panels, encoded, row, index }: ScoredRow<'a>,
    ) -> Self {
        let meta = &encoded.metas[row as usize];
        let sparse = panels.encoding == Encoding::Sparse;
        let relative =
            panels.relative + if sparse { 2.0 * expansion_error(encoded.entries(row).len()) } else { 0.0 };
        // For a row of about a million non-zeros, the scores prove nothing.
        let error = if relative < 2.0 * MAX_RELATIVE_ERROR { meta.error } else { f32::INFINITY };
        let scores = &scores[index * strides[1]..];
        Self { panels, scores, stride: strides[0], relative, rounding_margin: meta.rounding_margin, error }
    }

    /// Sets `list` to `count` distinct centres of low scores, and returns the last.
    fn leaders(&self, count: usize, bins: &mut Vec<i64>, list: &mut Vec<CenterCost>) -> Result<usize> {
        let n_panels = self.panels.errors.len();
        let n_clusters = self.panels.grouping.members.len();
        let step = (BINS_PER_CENTER * count).div_ceil(16).min(n_panels);
        let bins = ensure_len(bins, 16 * step)?;
        let (mask, _) = index_bits(n_panels);
        vectorized!(self.panels.cpu, |simd| {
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
        if count == 1 {
            bins[0] = bins.iter().copied().fold(i64::MAX, i64::min);
        } else {
            bins.select_nth_unstable(count - 1);
        }
        list.clear();
        reserve(list, count)?;
        // A row that was overwritten with NaN can lead with a lane that has no centre.
        let center = |bin: i64| (bin as u32 as usize).min(n_clusters - 1);
        list.extend(bins[..count].iter().map(|&bin| CenterCost { center: center(bin), cost: 0.0 }));
        Ok(center(bins[count - 1]))
    }

    /// As [`Panels::padded_upper`], under this row's own relative error.
    fn padded_upper(&self, center: usize) -> f32 {
        let score = self.scores[center / 16 * self.stride].0[center % 16];
        let root = if self.panels.squared { (score.max(0.0) + self.rounding_margin).sqrt() } else { score };
        (root * (1.0 + self.relative) + self.panels.errors.as_flattened()[center] + 2.0 * self.error)
            * ROUND_UP
    }

    /// Appends the centres whose lower bound may be at most `upper`. It takes no root: `1 + 2 r >= 1 / (1 - r)`.
    fn list(&self, upper: f32, list: &mut Vec<CenterCost>) -> Result<()> {
        let Self { scores, stride, .. } = *self;
        let factor = 1.0 + 2.0 * self.relative;
        let squared = self.panels.squared;
        vectorized!(self.panels.cpu, |simd| {
            for (first, errors) in (0..).step_by(4).zip(self.panels.errors.chunks(4)) {
                let mut within = 0;
                for (offset, errors) in errors.iter().enumerate() {
                    let root = f32x16::load_array_ref(simd, errors).mul_add(factor, upper * factor);
                    let limit = if squared { root * root } else { root };
                    let scores = f32x16::load_array_ref(simd, &scores[(first + offset) * stride].0);
                    within |= scores.simd_le(limit).to_bitmask() << (16 * offset);
                }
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
