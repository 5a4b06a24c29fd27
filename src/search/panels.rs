//! The encoded centres, sixteen to a panel, and what their scores prove.
//!
//! A score belongs to an encoded row X and an encoded centre C. With x and c the unencoded ones:
//!
//! ```text
//! lower_bound(score) <= d(X, C) <= root(max(score, 0) + meta.rounding_margin) * (1 + relative)
//! |d(X, c) - d(X, C)| <= errors[slot]
//! |d(x, c) - d(X, c)| <= meta.error
//! ```
//!
//! The last two are the triangle inequality. Bounds here are on `d(X, c)`, so the row's error is applied once
//! for all centres. A *slot* is a centre's position in the [`Grouping`]: `16 * panel + lane`.

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::{f32x4, f32x16, prelude::*};

use super::context::SearchContext;
use super::encoded_rows::EncodedBlock;
use super::encoding::Encoding;
use super::grouping::Grouping;
use super::packing::{PackScratch, Packer, Panel};
use super::scaling::Scaling;
use crate::base::alloc::{Buffer, collect, filled, zeros};
use crate::base::error::Result;
use crate::base::float::ROUND_UP;
use crate::data::centers::Centers;
use crate::kernel::int8::{self, Products};
use crate::kernel::panel::{self, PanelMeta, RowMeta, Scores, index_bits};
use crate::kernel::{Cpu, precondition, vectorized};
use crate::metric::distance::Distance;
use crate::metric::with_distance;

/// The least [lower bound](Panels::lower_in_panel) of a lane without a centre.
pub(crate) const NO_CENTER: f32 = 1e30;

pub(crate) struct Panels {
    pub scaling: Scaling,
    pub grouping: Grouping,
    pub cpu: Cpu,
    pub encoding: Encoding,
    /// The lines of a panel: one for each word of a centre.
    depth: usize,
    lines: Buffer<[f32; 16]>,
    pub metas: Vec<PanelMeta>,
    /// At least the distance from the encoded centre in each slot to the unencoded one.
    pub errors: Vec<[f32; 16]>,
    /// At least the length of the centre in each slot. Infinite unless the metric is a squared one.
    pub lengths: Vec<[f32; 16]>,
    /// The largest error in each group.
    pub group_errors: Vec<f32>,
    /// The bits of a key that hold its centre's index.
    pub index_mask: i32,
    pub(super) relative: f32,
    pub(super) squared: bool,
}

/// [`Panels::lower_bound`] as a plain value, which a loop can keep in registers.
#[derive(Clone, Copy)]
pub(crate) struct RootRule {
    squared: bool,
    factor: f32,
}

impl RootRule {
    #[inline(always)]
    pub fn lower_bound<S: Simd, V: SimdFloat<S, Element = f32>>(self, scores: V) -> V {
        (if self.squared { scores.max(0.0).sqrt() } else { scores }) * self.factor
    }
}

impl Panels {
    pub fn new(context: &SearchContext, centers: &Centers, grouping: &Grouping) -> Result<Self> {
        let SearchContext { scaling, encoded_rows, exec, .. } = *context;
        Self::pack(
            Packer { encoding: encoded_rows.encoding, scaling, centers, exec },
            encoded_rows.relative,
            grouping,
        )
    }

    /// `relative` is the relative error of the root of a score.
    pub(super) fn pack(packer: Packer, relative: f32, grouping: &Grouping) -> Result<Self> {
        let Packer { encoding, scaling, centers, exec } = packer;
        let cpu = exec.cpu;
        let count = centers.len().div_ceil(16);
        let depth = match encoding {
            Encoding::Int8 => {
                vectorized!(cpu, |simd| int8::center_words(simd, encoding.stride(centers.n_features())))
            }
            _ => centers.n_features(),
        };
        let (index_mask, index_error) = index_bits(16 * grouping.span.min(count));
        let mut lines = Buffer::zeroed(count * depth)?;
        let mut metas = zeros::<PanelMeta>(count)?;
        let mut errors = filled(count, [-NO_CENTER; 16])?;
        let parts = lines.chunks_exact_mut(depth).zip(metas.iter_mut().zip(&mut errors));
        let tasks = grouping.members.chunks(16).enumerate().zip(parts);
        exec.par_fold(4 * centers.values().len(), tasks, PackScratch::default, |scratch, task| {
            let ((panel, members), (lines, (metas, errors))) = task;
            packer.pack(scratch, members, panel % grouping.span * 16, Panel { lines, metas, errors })
        })?;
        let largest = |errors: &[[f32; 16]]| errors.as_flattened().iter().copied().fold(0.0, f32::max);
        let group_errors = collect(errors.chunks(grouping.span).map(largest))?;
        let relative = relative + index_error;
        let squared = scaling.metric.is_squared();
        let length = |squared_length: f32, error: f32| {
            if squared { (squared_length.sqrt() + error) * (1.0 + relative) } else { f32::INFINITY }
        };
        let lengths = metas.iter().zip(&errors).map(|(metas, errors)| {
            std::array::from_fn(|lane| length(metas.squared_length[lane], errors[lane]))
        });
        Ok(Self {
            lengths: collect(lengths)?,
            scaling: scaling.clone(),
            grouping: grouping.clone(),
            cpu,
            encoding,
            depth,
            lines,
            metas,
            errors,
            group_errors,
            index_mask,
            relative,
            squared,
        })
    }

    pub fn lines(&self, panel: usize) -> &[[f32; 16]] {
        &self.lines[panel * self.depth..][..self.depth]
    }

    /// Scores up to sixteen rows against some panels. `scores[p][r]` is for the p-th panel and the r-th row.
    #[inline(never)]
    pub fn score(
        &self,
        encoded: &EncodedBlock,
        rows: &[u32],
        panels: Range<usize>,
        scores: &mut [[Scores; 16]],
    ) {
        precondition!((1..=16).contains(&rows.len()) && scores.len() >= panels.len());
        let lines = self.lines[panels.start * self.depth..panels.end * self.depth].chunks_exact(self.depth);
        let panels = lines.zip(&self.metas[panels]).zip(scores);
        match self.encoding {
            Encoding::Int8 => vectorized!(self.cpu, |simd| {
                for ((lines, metas), scores) in panels {
                    score_codes(simd, encoded, rows, lines, metas, scores);
                }
            }),
            Encoding::Sparse => vectorized!(self.cpu, |simd| {
                for ((lines, metas), scores) in panels {
                    for (&row, scores) in rows.iter().zip(scores) {
                        let meta = &encoded.metas[row as usize];
                        let entries = encoded.entries(row);
                        *scores = panel::score_entries(simd, entries, self.scaling.scale, meta, lines, metas);
                    }
                }
            }),
            _ => {
                with_distance!(self.scaling.metric, |D| {
                    vectorized!(self.cpu, |simd| {
                        for ((lines, _), scores) in panels {
                            score_floats::<_, D, false>(simd, encoded, rows, lines, scores);
                        }
                    })
                })
            }
        }
    }

    /// The same for one row. `scores[p]` is for the p-th panel.
    #[inline(never)]
    pub fn score_row(&self, encoded: &EncodedBlock, row: u32, panels: Range<usize>, scores: &mut [Scores]) {
        precondition!(scores.len() >= panels.len());
        let meta = &encoded.metas[row as usize];
        let lines = self.lines[panels.start * self.depth..panels.end * self.depth].chunks_exact(self.depth);
        let panels = lines.zip(&self.metas[panels]).zip(scores);
        match self.encoding {
            Encoding::Int8 => vectorized!(self.cpu, |simd| {
                for ((lines, metas), scores) in panels {
                    let [product] = simd.products([cast_slice(encoded.row(row))], cast_slice(lines));
                    panel::score_products(simd, product, meta, metas, scores);
                }
            }),
            Encoding::Sparse => vectorized!(self.cpu, |simd| {
                for ((lines, metas), scores) in panels {
                    *scores = panel::score_entries(
                        simd,
                        encoded.entries(row),
                        self.scaling.scale,
                        meta,
                        lines,
                        metas,
                    );
                }
            }),
            _ => with_distance!(self.scaling.metric, |D| vectorized!(self.cpu, |simd| {
                for ((lines, _), scores) in panels {
                    panel::score_floats::<_, D, 1>(
                        simd,
                        [encoded.row(row)],
                        lines,
                        std::array::from_mut(scores),
                    );
                }
            })),
        }
    }

    /// Scores up to sixteen rows of floats against all panels, to within the accuracy that
    /// users are promised.
    #[inline(never)]
    pub fn score_accurately(&self, encoded: &EncodedBlock, rows: &[u32], scores: &mut [[Scores; 16]]) {
        let panels = self.lines.chunks_exact(self.depth).zip(scores);
        with_distance!(self.scaling.metric, |D| {
            vectorized!(self.cpu, |simd| {
                for (lines, scores) in panels {
                    score_floats::<_, D, true>(simd, encoded, rows, lines, scores);
                }
            })
        });
    }

    /// Lower bounds on `d(X, C)`.
    #[inline(always)]
    pub fn lower_bound<S: Simd, V: SimdFloat<S, Element = f32>>(&self, scores: V) -> V {
        self.root().lower_bound(scores)
    }

    #[inline(always)]
    pub fn root(&self) -> RootRule {
        RootRule { squared: self.squared, factor: 1.0 - self.relative }
    }

    /// Lower bounds on `d(X, c)`, for the centres of a panel.
    #[inline(always)]
    pub fn lower_in_panel<S: Simd>(&self, simd: S, panel: usize, scores: &Scores) -> f32x16<S> {
        self.lower_bound(f32x16::load_array_ref(simd, &scores.0))
            - f32x16::load_array_ref(simd, &self.errors[panel])
    }

    /// An upper bound on `d(X, c)`, for the centre in `slot`.
    #[inline(always)]
    pub fn upper_bound(&self, slot: usize, score: f32, meta: &RowMeta) -> f32 {
        let root = if self.squared {
            (if score > 0.0 { score + meta.rounding_margin } else { meta.rounding_margin }).sqrt()
        } else {
            score
        };
        root * (1.0 + self.relative) + self.errors.as_flattened()[slot]
    }

    /// That bound plus twice the row's error. A centre `b` with `d(X, b)` above it is farther
    /// from the true row:
    ///
    /// `d(x, b) >= d(X, b) - error > d(X, c) + error >= d(x, c)`.
    #[inline(always)]
    pub fn padded_upper(&self, slot: usize, score: f32, meta: &RowMeta) -> f32 {
        (self.upper_bound(slot, score, meta) + 2.0 * meta.error) * ROUND_UP
    }

    /// [`padded_upper`](Self::padded_upper) for four pairs, given the errors of their centres.
    #[inline(always)]
    pub fn padded_uppers<S: Simd>(
        &self,
        simd: S,
        scores: f32x4<S>,
        errors: f32x4<S>,
        [a, b, c, d]: [&RowMeta; 4],
    ) -> f32x4<S> {
        let rounding_margin = f32x4::load_array(
            simd,
            [a.rounding_margin, b.rounding_margin, c.rounding_margin, d.rounding_margin],
        );
        let roots = if self.squared { (scores.max(0.0) + rounding_margin).sqrt() } else { scores };
        let row_errors = f32x4::load_array(simd, [a.error, b.error, c.error, d.error]);
        (roots * (1.0 + self.relative) + errors + row_errors * 2.0) * ROUND_UP
    }

    /// A score above this has a [`lower_bound`](Self::lower_bound) above `distances`:
    /// `1 + 2 r >= 1 / (1 - r)`.
    #[inline(always)]
    pub fn score_limit<S: Simd>(&self, distances: f32x16<S>) -> f32x16<S> {
        let root = distances * (1.0 + 2.0 * self.relative);
        if self.squared { root * root } else { root }
    }
}

#[inline(always)]
fn score_codes<S: Products>(
    simd: S,
    encoded: &EncodedBlock,
    rows: &[u32],
    lines: &[[f32; 16]],
    metas: &PanelMeta,
    scores: &mut [Scores; 16],
) {
    macro_rules! by {
        ($count:literal) => {
            for (rows, scores) in rows.chunks($count).zip(scores.as_chunks_mut::<$count>().0) {
                let mut codes = [&[][..]; $count];
                for (lane, codes) in codes.iter_mut().enumerate() {
                    *codes = cast_slice(encoded.row(rows[lane.min(rows.len() - 1)]));
                }
                let products = simd.products(codes, cast_slice(lines));
                for ((scores, product), &row) in scores.iter_mut().zip(products).zip(rows) {
                    panel::score_products(simd, product, &encoded.metas[row as usize], metas, scores);
                }
            }
        };
    }
    if const { S::ROWS == 8 } {
        by!(8)
    } else if const { S::ROWS == 4 } {
        by!(4)
    } else {
        by!(1)
    }
}

#[inline(always)]
fn score_floats<S: Simd, D: Distance, const ACCURATE: bool>(
    simd: S,
    encoded: &EncodedBlock,
    rows: &[u32],
    lines: &[[f32; 16]],
    scores: &mut [Scores; 16],
) {
    macro_rules! by {
        ($count:literal) => {
            for (rows, scores) in rows.chunks($count).zip(scores.as_chunks_mut().0) {
                let mut values = [&[][..]; $count];
                for (lane, values) in values.iter_mut().enumerate() {
                    *values = encoded.row(rows[lane.min(rows.len() - 1)]);
                }
                if ACCURATE {
                    panel::score_floats_accurately::<S, D, $count>(simd, values, lines, scores);
                } else {
                    panel::score_floats::<S, D, $count>(simd, values, lines, scores);
                }
            }
        };
    }
    if S::f32s::LEN == 16 { by!(8) } else { by!(4) }
}
