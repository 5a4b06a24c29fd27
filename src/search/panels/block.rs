//! A block of encoded rows with the panels that it is scored against, and the bounds that those scores prove.
//!
//! A score belongs to an encoded row `X` and an encoded centre `C`. With `x` and `c` for the true ones, a
//! codec guarantees:
//!
//! ```text
//! root(score) (1 - relative)  <=  d(X, C)  <=  root(score + meta.rounding_slack) (1 + relative)
//! |d(X, c) - d(X, C)|  <=  errors[slot]
//! |d(x, c) - d(X, c)|  <=  meta.error
//! ```
//!
//! `root` is the square root under Euclidean and cosine, where a negative score counts as zero. Under the
//! other metrics it does nothing. The last two lines are the triangle inequality.
//!
//! The bounds here are on `d(X, c)`. The row's own error is the same for all centres, so sinks apply it only
//! once.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use super::centers::Panels;
use super::encode::EncodedBlock;
use crate::base::{ROUND_DOWN, ROUND_UP, Result};
use crate::kernel::Cpu;
use crate::kernel::panel::{RowMeta, Scores};
use crate::metric::Metric;
use crate::search::context::SearchContext;
use crate::search::encoded_rows::EncodeScratch;
use crate::search::scaling::Interval;

/// It is made of plain values, so that a loop can keep those that it needs in registers.
#[derive(Clone, Copy)]
pub(crate) struct PanelBlock<'a> {
    pub panels: &'a Panels,
    pub rows: EncodedBlock<'a>,
    pub cpu: Cpu,
    pub metric: Metric,
    /// The scaling's factor for a coordinate.
    pub scale: f64,
    /// About the multiply-adds that one row and one centre take.
    pub row_work: usize,
    /// The part of a distance's error that depends neither on the distance nor on the row.
    pub(super) absolute_error: f32,
    squared: bool,
    dense_error: f32,
    pub(in crate::search) relative: f32,
}

impl<'a> PanelBlock<'a> {
    /// Encodes the `needed` rows of a `block`, unless they are cached. They are in ascending order, and count
    /// from the block's start.
    #[inline]
    pub fn new(
        context: &SearchContext<'a>,
        panels: &'a Panels,
        block: Range<usize>,
        needed: &[u32],
        scratch: &'a mut EncodeScratch,
    ) -> Result<Self> {
        let rows = context.encoded_block(block, needed, scratch)?;
        let (cpu, metric, scale) = (context.exec.cpu, context.scaling.metric, context.scaling.scale);
        let (row_work, dense_error) = (context.rows.row_work(), context.scaling.error_bound.relative);
        let relative = panels.codec.relative_error(dense_error, rows.non_zeros.longest) + panels.index_error;
        Ok(Self {
            panels,
            rows,
            cpu,
            metric,
            scale,
            row_work,
            absolute_error: context.scaling.error_bound.absolute,
            squared: metric.is_squared(),
            dense_error,
            relative,
        })
    }

    /// The same with the relative error of one `row` alone. A long sparse row then loosens no other row's
    /// bounds.
    #[inline]
    pub fn for_row(&self, row: u32) -> Self {
        if self.rows.non_zeros.longest == 0 {
            return *self;
        }
        let relative = self.panels.codec.relative_error(self.dense_error, self.rows.entries(row).len());
        Self { relative: relative + self.panels.index_error, ..*self }
    }

    /// A block of other points for the same rows, which have `stride` words each, against other `panels`.
    pub(in crate::search) fn with_points(
        &self,
        panels: &'a Panels,
        words: &'a [f32],
        stride: usize,
        metas: &'a [RowMeta],
    ) -> Self {
        let rows = EncodedBlock { words, stride, low_words: &[], metas, ..self.rows };
        Self { panels, rows, row_work: 4 * stride, ..*self }
    }

    /// Whether the rows can be [rescored](super::rescore).
    #[inline(always)]
    pub fn has_low_plane(&self) -> bool {
        !self.rows.low_words.is_empty()
    }

    /// Lower bounds on `d(X, C)`.
    #[inline(always)]
    pub fn lower_bound<S: Simd, V: SimdFloat<S, Element = f32>>(&self, scores: V) -> V {
        (if self.squared { scores.max(0.0).sqrt() } else { scores }) * (1.0 - self.relative)
    }

    /// Lower bounds on `d(X, c)`, for the centres of one panel.
    #[inline(always)]
    pub fn lower_in_panel<S: Simd>(&self, simd: S, panel: usize, scores: &Scores) -> f32x16<S> {
        self.lower_bound(f32x16::load_array_ref(simd, &scores.0))
            - f32x16::load_array_ref(simd, &self.panels.errors[panel])
    }

    /// A lower bound on `d(X, c)`, for the centre in `slot`.
    #[inline(always)]
    pub fn lower_bound_of(&self, slot: usize, score: f32) -> f32 {
        let root = if self.squared { (if score > 0.0 { score } else { 0.0 }).sqrt() } else { score };
        root * (1.0 - self.relative) - self.panels.errors.as_flattened()[slot]
    }

    /// An upper bound on `d(X, c)`, for the centre in `slot`.
    #[inline(always)]
    pub fn upper_bound(&self, slot: usize, score: f32, meta: &RowMeta) -> f32 {
        let root = if self.squared {
            (if score > 0.0 { score + meta.rounding_slack } else { meta.rounding_slack }).sqrt()
        } else {
            score
        };
        root * (1.0 + self.relative) + self.panels.errors.as_flattened()[slot]
    }

    /// Bounds on `d(x, c)` itself, for the centre in `slot`.
    #[inline(always)]
    pub fn interval(&self, slot: usize, score: f32, meta: &RowMeta) -> Interval {
        let lower = (self.lower_bound_of(slot, score) - meta.error) * ROUND_DOWN;
        let upper = (self.upper_bound(slot, score, meta) + meta.error) * ROUND_UP;
        Interval { lower: if lower > 0.0 { lower } else { 0.0 }, upper }
    }

    /// The distance beyond which the centre `c` in `slot` rules other centres out: its upper bound plus twice
    /// the row's error. If `d(X, b)` is above the cutoff, then `b` is farther than `c` from the true row:
    ///
    /// `d(x, b) >= d(X, b) - error > d(X, c) + error >= d(x, c)`.
    #[inline(always)]
    pub fn cutoff(&self, slot: usize, score: f32, meta: &RowMeta) -> f32 {
        (self.upper_bound(slot, score, meta) + 2.0 * meta.error) * ROUND_UP
    }

    /// For each centre of a panel, a score above which `d(X, c) > distance`, since `1 + 2 r >= 1 / (1 - r)`.
    /// Comparing scores with a threshold saves their square roots.
    #[inline(always)]
    pub fn thresholds<S: Simd>(&self, simd: S, errors: &[f32; 16], distance: f32) -> f32x16<S> {
        let factor = 1.0 + 2.0 * self.relative;
        let root = f32x16::load_array_ref(simd, errors).mul_add(factor, distance * factor);
        if self.squared { root * root } else { root }
    }

    /// A bit for each centre of up to four panels that may have `d(X, c) <= distance`. One branch on the
    /// result is mispredicted less often than one for each panel.
    #[inline(always)]
    pub fn within<'s, S: Simd>(
        &self,
        simd: S,
        errors: &[[f32; 16]],
        scores_of_panel: impl Fn(usize) -> &'s Scores,
        distance: f32,
    ) -> u64 {
        let mut within = 0;
        for (panel, errors) in errors.iter().enumerate() {
            let scores = f32x16::load_array_ref(simd, &scores_of_panel(panel).0);
            within |= scores.simd_le(self.thresholds(simd, errors, distance)).to_bitmask() << (16 * panel);
        }
        within
    }
}
