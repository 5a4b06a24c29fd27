//! The centres as tiles are scored against them, and the bounds on distances that those scores prove.

use fearless_simd::{f32x16, prelude::*};

use crate::base::{Buffer, Result, ensure_len, zeros};
use crate::data::Centers;
use crate::exec::{Executor, Poller};
use crate::kernel::tile::{self, Batch, CenterWords, Line, QUANT_STEP, SQUARED_LENGTH, Visit};
use crate::kernel::{Cpu, vectorized};
use crate::search::codec::TileCodec;
use crate::search::error_bounds::{CAST_ERROR, COST_SLACK, ErrorBound};
use crate::search::scaling::Scaling;
use crate::search::settle::squared_margin;

/// The most vector multiply-adds in one call of a codec, so that Ctrl-C is heard between calls.
const MAX_WORK_PER_CALL: usize = 1 << 21;

pub(crate) struct TileCenters {
    codec: &'static dyn TileCodec,
    pub scaling: Scaling,
    cpu: Cpu,
    /// The encoded centres, one after another.
    words: Buffer<f32>,
    stride: usize,
    /// Under a quantised codec, at least the distance from each encoded centre to the true one.
    errors: Vec<f32>,
    /// Whether a score is a squared distance.
    pub squared: bool,
    pub error_bound: ErrorBound,
    quantization: Option<Quantization>,
}

/// How a tile codec states its error. For a row `X` and any centre, the true distance `d` obeys
///
/// ```text
/// root(score) (1 - relative) - error  <=  d  <=  root(score + rounding_slack) (1 + relative) + error
///
/// without quantization:  error = per_norm |X|_1 + absolute,   rounding_slack = 0
/// with quantization:     error = (per_norm + CAST_ERROR) |X| + error_per_step quant_step(X) + absolute,
///                        rounding_slack = rounding_share |X|^2
/// ```
pub(in crate::search) struct TileErrorBound {
    pub common: ErrorBound,
    pub quantization: Option<Quantization>,
}

#[derive(Clone, Copy)]
pub(in crate::search) struct Quantization {
    pub error_per_step: f32,
    /// `8 g`, where `g` is the score's `expansion_error`.
    pub rounding_share: f32,
}

impl TileCenters {
    pub(in crate::search) fn new(
        codec: &'static dyn TileCodec,
        scaling: &Scaling,
        centers: &Centers,
        exec: &Executor,
    ) -> Result<Self> {
        let (n_features, cpu) = (centers.n_features(), exec.cpu);
        let stride = codec.center_stride(n_features);
        let mut words = Buffer::zeroed(centers.len() * stride)?;
        let mut errors = zeros(centers.len())?;
        let size = (1 << 13) / stride + 1;
        let outputs = words.chunks_mut(size * stride).zip(errors.chunks_mut(size));
        let tasks = centers.values().chunks(size * centers.stride()).zip(outputs);
        let work = 4 * centers.values().len();
        let threads = exec.par_fold(work, tasks, <(Vec<f32>, bool)>::default, |state, task| {
            let ((scaled, any_out_of_range), (values, (words, errors))) = (state, task);
            let scaled = ensure_len(scaled, n_features.next_multiple_of(16))?;
            let outputs = words.chunks_exact_mut(stride).zip(errors);
            for (center, (words, error)) in values.chunks_exact(centers.stride()).zip(outputs) {
                *any_out_of_range |= !vectorized!(cpu, |_simd| scaling.apply_to_center(center, scaled));
                *error = codec.pack(cpu, scaling, scaled, words);
            }
            Ok(())
        })?;
        let TileErrorBound { common: mut error_bound, quantization } =
            codec.error_bound(scaling, CenterWords { words: &words, stride }, &errors, n_features);
        if threads.iter().any(|&(_, any_out_of_range)| any_out_of_range) {
            error_bound.absolute = f32::INFINITY;
        }
        let (scaling, squared) = (scaling.clone(), scaling.metric.is_squared());
        Ok(Self { codec, scaling, cpu, words, stride, errors, squared, error_bound, quantization })
    }

    pub fn len(&self) -> usize {
        self.errors.len()
    }

    #[inline(always)]
    pub fn words(&self) -> CenterWords<'_> {
        CenterWords { words: &self.words, stride: self.stride }
    }

    /// Writes the scores of a batch, and the two lowest of each row.
    #[inline(never)]
    pub(super) fn score(
        &self,
        batch: Batch,
        scores: &mut [Line],
        lowest: &mut [[Line; 2]],
        poller: &mut Poller,
    ) -> Result<()> {
        let mut score = |batch: Batch, scores: &mut [Line], lowest: &mut [[Line; 2]]| {
            self.codec.score(self.cpu, self.scaling.metric, batch, self.words(), scores, lowest);
            poller.tick(scores.len() * batch.stride)
        };
        if scores.len() * batch.stride <= MAX_WORK_PER_CALL {
            return score(batch, scores, lowest);
        }
        let size = (MAX_WORK_PER_CALL / batch.stride + 1).next_multiple_of(8);
        let mut rest = scores;
        for (&visit, lowest) in batch.visits.iter().zip(lowest) {
            let scores;
            (scores, rest) = rest.split_at_mut(visit.span().len());
            for (candidates, scores) in
                batch.candidates[visit.span()].chunks(size).zip(scores.chunks_mut(size))
            {
                let visits = &[Visit { start: 0, end: candidates.len() as u32, ..visit }];
                score(Batch { visits, candidates, ..batch }, scores, std::slice::from_mut(lowest))?;
            }
            vectorized!(self.cpu, |simd| {
                let [first, second] = tile::two_lowest(simd, scores);
                *lowest = [Line(first.to_array()), Line(second.to_array())];
            });
        }
        Ok(())
    }

    /// Writes the scores of one tile against the centres in `list`, and returns each row's lowest.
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

    /// The [`TileErrorBound`], evaluated for the rows of one tile.
    #[inline(always)]
    pub fn bounds<S: Simd>(&self, simd: S, tile: &[Line]) -> ScoreBounds<f32x16<S>> {
        let ErrorBound { relative, per_norm, absolute } = self.error_bound;
        let squared = self.squared;
        let Some(Quantization { error_per_step, rounding_share }) = self.quantization else {
            let error = tile::l1_norms(simd, tile) * per_norm + absolute;
            return ScoreBounds { squared, relative, error, rounding_slack: f32x16::splat(simd, 0.0) };
        };
        let squared_length = tile[SQUARED_LENGTH].load(simd);
        let coding_error = tile[QUANT_STEP].load(simd) * error_per_step;
        let error = squared_length.sqrt() * (per_norm + CAST_ERROR) + (coding_error + absolute);
        ScoreBounds { squared, relative, error, rounding_slack: squared_length * rounding_share }
    }

    /// A lower bound on `d(x, b) - d(x, a)` by the [sharper bound](squared_margin), or zero if that proves
    /// nothing. `x` is the row in `lane`, and `scored` holds the centres `a` and `b` with their scores. It is
    /// always zero for a codec that is not quantised.
    pub fn margin_by_difference(&self, tile: &[Line], lane: usize, scored: [(u32, f32); 2]) -> f32 {
        let absolute = f64::from(self.error_bound.absolute);
        let quantization = self.quantization.filter(|_| absolute.is_finite());
        let Some(Quantization { error_per_step, rounding_share }) = quantization else { return 0.0 };
        // Each centre's own error is used here, so only the rounding of the score is relative: `2 g`.
        let relative = f64::from(rounding_share / 4.0);
        let squared_length = tile[SQUARED_LENGTH].0[lane];
        let rounding_slack = f64::from(squared_length * rounding_share);
        let row_error =
            f64::from(tile[QUANT_STEP].0[lane] * error_per_step + squared_length.sqrt() * CAST_ERROR)
                + absolute;
        let [(_, a_upper, a_length), (b_lower, b_upper, b_length)] = scored.map(|(center, score)| {
            let score = f64::from(score);
            let error = f64::from(self.errors[center as usize]);
            let lower = score.max(0.0).sqrt() * (1.0 - relative) - error;
            let upper = (score + rounding_slack).max(0.0).sqrt() * (1.0 + relative) + error;
            let length = f64::from(self.words().get(center)[SQUARED_LENGTH]).sqrt();
            (lower, upper, length * (1.0 + relative) + error)
        });
        // A difference of distances is the difference of their squares over their sum.
        let squares = squared_margin(a_upper, b_lower, a_length + b_length, row_error);
        let sum = a_upper + b_upper + 2.0 * row_error;
        ((squares / sum - COST_SLACK * sum - absolute) as f32).max(0.0)
    }
}

/// What the scores of one tile prove: `lower(score) <= d <= upper(score)`, for each row and any centre.
///
/// Below, `p` is 2 if a score is a squared distance, and else 1.
#[derive(Clone, Copy)]
pub(crate) struct ScoreBounds<Lanes> {
    pub(in crate::search) squared: bool,
    pub(in crate::search) relative: f32,
    pub(in crate::search) error: Lanes,
    pub(in crate::search) rounding_slack: Lanes,
}

/// The form in which the bounds pass between functions that are compiled for any back end.
impl ScoreBounds<Line> {
    pub fn without_error(squared: bool) -> Self {
        Self { squared, relative: 0.0, error: Line::default(), rounding_slack: Line::default() }
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> ScoreBounds<f32x16<S>> {
        let Self { squared, relative, ref error, ref rounding_slack } = *self;
        ScoreBounds { squared, relative, error: error.load(simd), rounding_slack: rounding_slack.load(simd) }
    }
}

impl<S: Simd> ScoreBounds<f32x16<S>> {
    #[inline(always)]
    fn root(&self, scores: f32x16<S>) -> f32x16<S> {
        if self.squared { scores.max(0.0).sqrt() } else { scores }
    }

    /// `distances^p`, which is in the units of scores.
    #[inline(always)]
    pub fn power(&self, distances: f32x16<S>) -> f32x16<S> {
        if self.squared { distances * distances } else { distances }
    }

    #[inline(always)]
    pub fn upper(&self, scores: f32x16<S>) -> f32x16<S> {
        self.root(scores + self.rounding_slack) * (1.0 + self.relative) + self.error
    }

    #[inline(always)]
    pub fn lower(&self, scores: f32x16<S>) -> f32x16<S> {
        self.root(scores) * (1.0 - self.relative) - self.error
    }

    /// A slope and an offset such that `d^p >= slope * score - offset` for any score. The bound is tightest
    /// where the distance is about `near`.
    ///
    /// With `a = root(score) (1 - relative)`, `(a - error)^2 >= (1 - t) a^2 - error^2 / t` for any `t` in
    /// `0..=1`.
    #[inline(always)]
    pub fn tangent(&self, near: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
        let keep = 1.0 - self.relative;
        if !self.squared {
            return (near * 0.0 + keep, self.error);
        }
        let near = near.max(self.error * 64.0);
        ((1.0 - self.error / near) * (keep * keep), self.error * near)
    }

    /// A score at or above this threshold has `lower(score) > distances`, since `(1 + 2 r) (1 - r) > 1`.
    /// Comparing scores with a threshold saves a square root for each centre.
    #[inline(always)]
    pub fn threshold(&self, distances: f32x16<S>) -> f32x16<S> {
        self.power((distances + self.error) * (1.0 + 2.0 * self.relative))
    }
}
