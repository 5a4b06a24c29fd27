//! The centres as [tiles](crate::kernel::tile) are scored against them, and the bounds that a score proves.

use fearless_simd::{f32x16, prelude::*};

use super::context::SearchContext;
use super::encoding::Encoding;
use super::error_bounds::{
    CAST_ERROR, COST_MARGIN, ErrorBound, MAX_RELATIVE_ERROR, int16_error, length_lowering,
};
use super::scaling::Scaling;
use crate::base::alloc::{Buffer, ensure_len, zeros};
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::exec::executor::Poller;
use crate::kernel::int16::{self, HEADER, MIN_QUANT_STEP, QUANT_STEP, SQUARED_LENGTH};
use crate::kernel::tile::{self, Batch, CenterWords, Line, Visit};
use crate::kernel::{Cpu, vectorized};
use crate::metric::with_distance;

/// The multiply-adds for each row between two ticks of a poller.
const SCORING_WORK: usize = 1 << 21;

pub(crate) struct TileCenters {
    pub scaling: Scaling,
    cpu: Cpu,
    words: Buffer<f32>,
    stride: usize,
    /// At least the distance from each centre's codes to the centre. Empty for float32.
    errors: Vec<f32>,
    pub squared: bool,
    /// For codes, `per_norm` is for each unit of a row's length, and the row's own error comes on top.
    pub error_bound: ErrorBound,
    /// The `rounding_margin` of a row of codes, for each unit of its squared length.
    rounding_share: f32,
    /// The most that rounding to codes moves a row, for each unit of its step.
    error_per_step: f32,
}

/// What the scores of one tile prove: `lower(score) <= d <= upper(score)`, for each row and any centre.
#[derive(Clone, Copy)]
pub(crate) struct ScoreBounds<S: Simd> {
    squared: bool,
    relative: f32,
    error: f32x16<S>,
    rounding_margin: f32x16<S>,
}

impl TileCenters {
    pub fn new(context: &SearchContext, centers: &Centers) -> Result<Self> {
        let SearchContext { scaling, exec, .. } = *context;
        let quantized = context.encoded_rows.encoding == Encoding::Int16Tiles;
        let n_features = centers.n_features();
        let padded = n_features.next_multiple_of(16);
        let stride = if quantized { HEADER + padded / 2 } else { n_features };
        let mut words = Buffer::zeroed(centers.len() * stride)?;
        let mut errors = zeros(if quantized { centers.len() } else { 0 })?;
        let size = (1 << 13) / stride + 1;
        let outputs = errors.chunks_mut(size).chain(std::iter::repeat_with(Default::default));
        let tasks = centers.values().chunks(size * centers.stride()).zip(words.chunks_mut(size * stride));
        let work = 4 * centers.values().len();
        let parts = exec.par_fold(work, tasks.zip(outputs), <(Vec<f32>, bool)>::default, |state, task| {
            let (scaled, any_unfit) = state;
            let ((values, words), errors) = task;
            let scaled = ensure_len(scaled, if quantized { padded } else { 0 })?;
            let points = values.chunks_exact(centers.stride()).zip(words.chunks_exact_mut(stride));
            vectorized!(exec.cpu, |simd| {
                for (index, (center, words)) in points.enumerate() {
                    if quantized {
                        *any_unfit |= !scaling.apply_to_center(center, scaled);
                        errors[index] = quantize(simd, scaling, scaled, words);
                    } else {
                        *any_unfit |= !scaling.apply_to_center(center, words);
                    }
                }
            });
            Ok(())
        })?;
        let mut error_bound = if quantized {
            code_bound(scaling, &errors, CenterWords { words: &words, stride }, n_features)
        } else {
            scaling.error_bound
        };
        if parts.iter().any(|&(_, any_unfit)| any_unfit) {
            error_bound.absolute = f32::INFINITY;
        }
        let squared = scaling.metric.is_squared();
        let rounding_share = 2.0 * length_lowering(n_features);
        // The factor covers the rounding of this and of the bounds that use it.
        let error_per_step = (n_features as f32).sqrt() / 2.0 * 1.001;
        let cpu = exec.cpu;
        let scaling = scaling.clone();
        Ok(Self { scaling, cpu, words, stride, errors, squared, error_bound, rounding_share, error_per_step })
    }

    pub fn len(&self) -> usize {
        self.words.len() / self.stride
    }

    #[inline(always)]
    pub fn words(&self) -> CenterWords<'_> {
        CenterWords { words: &self.words, stride: self.stride }
    }

    /// [`score_batch`](tile::score_batch) in the rows' encoding, with checkpoints.
    #[inline(never)]
    pub fn score(
        &self,
        batch: Batch,
        scores: &mut [Line],
        lowest: &mut [[Line; 2]],
        poller: &mut Poller,
    ) -> Result<()> {
        if scores.len() * batch.stride <= SCORING_WORK {
            self.score_at_once(batch, scores, lowest);
            return poller.tick(scores.len() * batch.stride);
        }
        let size = (SCORING_WORK / batch.stride + 1).next_multiple_of(8);
        let mut rest = scores;
        for (&visit, lowest) in batch.visits.iter().zip(lowest) {
            let scores;
            (scores, rest) = rest.split_at_mut(visit.span().len());
            for (candidates, scores) in
                batch.candidates[visit.span()].chunks(size).zip(scores.chunks_mut(size))
            {
                let visits = &[Visit { start: 0, end: candidates.len() as u32, ..visit }];
                self.score_at_once(
                    Batch { visits, candidates, ..batch },
                    scores,
                    std::slice::from_mut(lowest),
                );
                poller.tick(scores.len() * batch.stride)?;
            }
            vectorized!(self.cpu, |simd| {
                let [first, second] = tile::two_lowest(simd, scores);
                *lowest = [Line(first.to_array()), Line(second.to_array())];
            });
        }
        Ok(())
    }

    /// The same for one tile and every centre in `list`. Returns each row's lowest score.
    pub fn score_tile(
        &self,
        tile: &[Line],
        list: &[u32],
        scores: &mut [Line],
        poller: &mut Poller,
    ) -> Result<Line> {
        let visits = &[Visit { tile: 0, ahead: 1, start: 0, end: list.len() as u32 }];
        let mut lowest = [[Line::default(); 2]];
        self.score(
            Batch { tiles: tile, stride: tile.len(), visits, candidates: list },
            scores,
            &mut lowest,
            poller,
        )?;
        Ok(lowest[0][0])
    }

    #[inline(never)]
    fn score_at_once(&self, batch: Batch, scores: &mut [Line], lowest: &mut [[Line; 2]]) {
        let centers = self.words();
        if self.errors.is_empty() {
            with_distance!(self.scaling.metric, |D| vectorized!(self.cpu, |simd| {
                tile::score_floats::<_, D>(simd, batch, centers, scores, lowest)
            }));
        } else {
            int16::score(self.cpu, batch, centers, scores, lowest);
        }
    }

    #[inline(always)]
    pub fn bounds<S: Simd>(&self, simd: S, tile: &[Line]) -> ScoreBounds<S> {
        let ErrorBound { relative, per_norm, absolute } = self.error_bound;
        let squared = self.squared;
        if self.errors.is_empty() {
            let error = tile::l1_norms(simd, tile) * per_norm + absolute;
            return ScoreBounds { squared, relative, error, rounding_margin: f32x16::splat(simd, 0.0) };
        }
        let squared_length = tile[SQUARED_LENGTH].load(simd);
        let coding_error = tile[QUANT_STEP].load(simd) * self.error_per_step;
        let error = squared_length.sqrt() * (per_norm + CAST_ERROR) + (coding_error + absolute);
        ScoreBounds { squared, relative, error, rounding_margin: squared_length * self.rounding_share }
    }

    /// At most `d(x, b) - d(x, a)`, or else zero, for the row in `lane` and two centres with their scores.
    ///
    /// `|x - b|^2 - |x - a|^2` is linear in `x`, so the row's error `q` changes it by at most `2 q |a - b|`.
    /// That is far less than `4 q d` where the centres are near the origin and the row is not.
    pub fn margin_by_difference(&self, tile: &[Line], lane: usize, scored: [(u32, f32); 2]) -> f32 {
        let absolute = f64::from(self.error_bound.absolute);
        if self.errors.is_empty() || absolute.is_infinite() {
            return 0.0;
        }
        let relative = f64::from(self.rounding_share / 4.0);
        let squared_length = tile[SQUARED_LENGTH].0[lane];
        let rounding_margin = f64::from(squared_length * self.rounding_share);
        let row_error =
            f64::from(tile[QUANT_STEP].0[lane] * self.error_per_step + squared_length.sqrt() * CAST_ERROR)
                + absolute;
        let [a, b] = scored.map(|(center, score)| {
            let score = f64::from(score);
            let error = f64::from(self.errors[center as usize]);
            let lower = (score.max(0.0).sqrt() * (1.0 - relative) - error).max(0.0);
            let upper = (score + rounding_margin).max(0.0).sqrt() * (1.0 + relative) + error;
            let length = f64::from(self.words().get(center)[SQUARED_LENGTH]).sqrt();
            CenterBounds { lower, upper, length: length * (1.0 + relative) + error }
        });
        let squares = b.lower * b.lower - a.upper * a.upper - 2.0 * row_error * (a.length + b.length);
        let sum = a.upper + b.upper + 2.0 * row_error;
        ((squares / sum - COST_MARGIN * sum - absolute) as f32).max(0.0)
    }
}

/// Bounds on a centre's distance from an encoded row, and an upper bound on its length.
struct CenterBounds {
    lower: f64,
    upper: f64,
    length: f64,
}

impl<S: Simd> ScoreBounds<S> {
    #[inline(always)]
    fn root(&self, scores: f32x16<S>) -> f32x16<S> {
        if self.squared { scores.max(0.0).sqrt() } else { scores }
    }

    /// The inverse of the root.
    #[inline(always)]
    pub fn power(&self, distances: f32x16<S>) -> f32x16<S> {
        if self.squared { distances * distances } else { distances }
    }

    #[inline(always)]
    pub fn upper(&self, scores: f32x16<S>) -> f32x16<S> {
        self.root(scores + self.rounding_margin) * (1.0 + self.relative) + self.error
    }

    #[inline(always)]
    pub fn lower(&self, scores: f32x16<S>) -> f32x16<S> {
        self.root(scores) * (1.0 - self.relative) - self.error
    }

    /// A slope and an offset with `d^p >= slope * score - offset` for any score. It is closest at about `near`.
    ///
    /// With `a = root(score) (1 - r)`, `(a - error)^2 >= (1 - t) a^2 - error^2 / t` for any `t` in `0..=1`.
    #[inline(always)]
    pub fn tangent(&self, near: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
        let keep = 1.0 - self.relative;
        if !self.squared {
            return (near * 0.0 + keep, self.error);
        }
        let near = near.max(self.error * 64.0);
        ((1.0 - self.error / near) * (keep * keep), self.error * near)
    }

    /// A score from which on `lower(score) > distances`, since `(1 + 2 r) (1 - r) > 1`.
    #[inline(always)]
    pub fn limit(&self, distances: f32x16<S>) -> f32x16<S> {
        self.power((distances + self.error) * (1.0 + 2.0 * self.relative))
    }
}

/// Quantises a centre, and returns its error.
#[inline(always)]
fn quantize<S: Simd>(simd: S, scaling: &Scaling, scaled: &[f32], words: &mut [f32]) -> f32 {
    let coding_error =
        int16::quantize_center(simd, scaled, words).sqrt() * (1.0 + scaling.error_bound.relative);
    coding_error + (words[SQUARED_LENGTH].sqrt() + coding_error) * CAST_ERROR + scaling.error_bound.absolute
}

/// Puts the centres' errors in terms of the row, so that a far centre's large error harms no other.
///
/// Each is at most `share * |C| + absolute`, and `|C| <= |X| + D`.
fn code_bound(scaling: &Scaling, errors: &[f32], centers: CenterWords, n_features: usize) -> ErrorBound {
    let absolute = 2.0 * scaling.error_bound.absolute + MIN_QUANT_STEP * (n_features as f32).sqrt();
    let shares = (0..)
        .zip(errors)
        .map(|(center, error)| (error - absolute) / centers.get(center)[SQUARED_LENGTH].sqrt());
    // The factor covers the rounding here, and the lowering of a row's stored length.
    let share = shares.fold(0.0, f32::max) * 1.001;
    let relative = 2.0 * int16_error(n_features) + share;
    let absolute = if relative < MAX_RELATIVE_ERROR { absolute } else { f32::INFINITY };
    ErrorBound { relative: relative.min(MAX_RELATIVE_ERROR), per_norm: share.min(1.0), absolute }
}
