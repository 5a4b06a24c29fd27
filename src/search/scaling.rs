//! The coordinates in which the search works: `(x - origin) * scale`, cast to float32.
//!
//! The origin is near the middle of the data, since the cast's error grows with a row's length. The scale is
//! a power of two that keeps float32 squares from overflowing or vanishing.

use std::ops::{Mul, RangeInclusive, Sub};
use std::sync::Arc;

use fearless_simd::{f32x16, prelude::*};

use super::error_bounds::{
    CAST_ERROR, COST_SLACK, ErrorBound, MAX_RELATIVE_ERROR, RATIO_TERM_ERROR, relative_error, underflow_error,
};
use crate::base::{MAX_FEATURES, Result, collect, magnitude_bits, power_of_two, reserve, zeros};
use crate::data::{RowSet, Rows, Stats};
use crate::exec::Executor;
use crate::kernel::float64::padded;
use crate::metric::Metric;

/// The *extent* is the farthest that any value lies from the origin. Once scaled, it is at most two to this
/// power.
const EXTENT_BITS: i32 = 25;
/// Up to this coordinate, float32 sums of squares are finite. A centre with a larger one is left to the
/// referee.
const MAX_COORDINATE: f32 = power_of_two(50) as f32;
const _: () = assert!((MAX_FEATURES as f32 * 4.0 * MAX_COORDINATE * MAX_COORDINATE).is_finite());
/// A ratio metric, such as Canberra, divides by coordinates, so they must stay clear of the subnormals.
const MIN_DIVISOR: f64 = power_of_two(-100);
/// A scaling that is made from a sample leaves room for data whose extent is two to this power times the
/// sample's.
const GUESS_ROOM_BITS: i32 = 20;
/// The most rows whose medians give the origin.
const ORIGIN_SAMPLE: usize = 255;
/// The same for a model's centres. The sampling noise of their medians adds about 1% to the centres' lengths.
const CENTER_SAMPLE: usize = 63;

/// Bounds on the scaled distance from a row to a centre.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub lower: f32,
    pub upper: f32,
}

#[derive(Clone)]
pub(crate) struct Scaling {
    pub metric: Metric,
    pub origin: Arc<Vec<f64>>,
    /// Scaled units per unit of a coordinate.
    pub scale: f64,
    /// Scaled units per unit of distance.
    pub distance_scale: f64,
    /// The part of a distance's error that depends neither on the distance nor on the row.
    absolute_error: f64,
    /// The error of a float32 distance.
    pub error_bound: ErrorBound,
}

impl Scaling {
    pub fn new(rows: &Rows, stats: &Stats, exec: &Executor) -> Result<Self> {
        // A shift would fill in the zeros of sparse rows, and a ratio changes with the origin.
        if rows.is_sparse() || rows.metric.is_ratio() || !Self::supports_width(rows.n_features()) {
            Self::unshifted(rows.metric, stats)
        } else {
            Ok(Self::around(Sample::of(rows, rows.len().div_ceil(256), exec)?.medians, rows.metric, stats))
        }
    }

    /// A scaling whose origin is zero, so that it holds float32 data exactly.
    pub fn unshifted(metric: Metric, stats: &Stats) -> Result<Self> {
        Ok(Self::around(zeros(padded(stats.n_features()))?, metric, stats))
    }

    /// Whether a float32 sum over `n_features` is accurate enough to prove anything. If not, dense rows get
    /// no filter.
    pub fn supports_width(n_features: usize) -> bool {
        relative_error(n_features) < MAX_RELATIVE_ERROR
    }

    /// A scaling from a sample alone, for dense rows under Euclidean or cosine that have not been checked
    /// yet. It may be used only if it later [`covers`](Self::covers) their statistics.
    pub fn guess(rows: &Rows, exec: &Executor) -> Result<Self> {
        let Sample { medians, extent } = Sample::of(rows, rows.len().div_ceil(256), exec)?;
        let extent = if extent > 0.0 { extent * power_of_two(GUESS_ROOM_BITS) } else { 1.0 };
        Ok(Self::with_extent(medians, extent, rows.metric, rows.n_features(), 0))
    }

    /// A scaling from a model's `centers` alone, and the values for which its error bounds hold.
    ///
    /// One range serves all columns, so it must be within the extent of every column's origin. Under a ratio
    /// metric, a value must also be [clear of underflow](Self::min_magnitude).
    pub fn for_queries(
        centers: &Rows,
        stats: &Stats,
        metric: Metric,
        shifted: bool,
        exec: &Executor,
    ) -> Result<(Self, RangeInclusive<f64>)> {
        let n_features = centers.n_features();
        let origin = if shifted && !metric.is_ratio() && Self::supports_width(n_features) {
            Sample::of(centers, CENTER_SAMPLE.min(centers.len()), exec)?.medians
        } else {
            zeros(padded(n_features))?
        };
        let lowest = origin[..n_features].iter().copied().fold(f64::INFINITY, f64::min);
        let highest = origin[..n_features].iter().copied().fold(f64::NEG_INFINITY, f64::max);
        // Leave room for rows far beyond the centres. If the columns' origins lie farther apart than that,
        // widen the extent to span them, but only by as much again, so that precision is kept.
        let extent = nonzero_extent(&origin, stats) * power_of_two(GUESS_ROOM_BITS);
        let extent = (4.0 * (highest - lowest)).clamp(extent, extent * power_of_two(GUESS_ROOM_BITS));
        // Only half of the extent is used, which leaves room for the rounding of the two ends.
        let range = highest - extent / 2.0..=lowest + extent / 2.0;
        Ok((Self::with_extent(origin, extent, metric, n_features, f64::MAX_EXP - 1), range))
    }

    /// The error bounds hold for zero, and for values of at least this magnitude.
    pub fn min_magnitude(&self) -> f64 {
        if self.metric.is_ratio() { MIN_DIVISOR / self.scale } else { 0.0 }
    }

    /// Whether the scaled extent of the data is within the limit, and not so far below it that precision is
    /// lost.
    pub fn covers(&self, stats: &Stats) -> bool {
        let allowed = power_of_two(EXTENT_BITS - GUESS_ROOM_BITS - 2)..power_of_two(EXTENT_BITS);
        self.origin.iter().all(|origin| origin.is_finite())
            && allowed.contains(&(extent(&self.origin, stats) * self.scale))
    }

    fn around(origin: Vec<f64>, metric: Metric, stats: &Stats) -> Self {
        let extent = nonzero_extent(&origin, stats);
        Self::with_extent(origin, extent, metric, stats.n_features(), stats.lowest_bit)
    }

    fn with_extent(
        origin: Vec<f64>,
        extent: f64,
        metric: Metric,
        n_features: usize,
        lowest_bit: i32,
    ) -> Self {
        let scale = power_of_two((EXTENT_BITS - magnitude_bits(extent.min(f64::MAX))).clamp(-1000, 1000));
        let relative = relative_error(n_features);
        let (distance_scale, absolute_error, per_norm) = if metric.is_ratio() {
            (1.0, n_features as f64 * RATIO_TERM_ERROR, 0.0)
        } else {
            (scale, underflow_error(n_features, scale), CAST_ERROR)
        };
        // The error counts once for the row and once for the centre. An infinite one leaves every row to the
        // referee.
        let is_bounded = !metric.is_ratio() || power_of_two(lowest_bit) * scale >= MIN_DIVISOR;
        let absolute = if is_bounded { (2.0 * absolute_error) as f32 } else { f32::INFINITY };
        let error_bound = ErrorBound { relative: relative.min(MAX_RELATIVE_ERROR), per_norm, absolute };
        let origin = Arc::new(origin);
        Self { metric, origin, scale, distance_scale, absolute_error: absolute_error.min(1e30), error_bound }
    }

    /// Writes a point's scaled coordinates, as many as the shorter slice has.
    #[inline(always)]
    pub fn apply<T: Copy + Into<f64>>(&self, point: &[T], scaled: &mut [f32]) {
        let scale = self.scale;
        for ((scaled, &value), origin) in scaled.iter_mut().zip(point).zip(&self.origin[..point.len()]) {
            *scaled = coordinate(value.into(), *origin, scale);
        }
    }

    /// The same for a centre, which may lie far outside the data. Returns whether the error bounds hold for
    /// it.
    #[inline(always)]
    pub fn apply_to_center(&self, center: &[f64], scaled: &mut [f32]) -> bool {
        self.apply(center, scaled);
        let mut fits = true;
        for value in scaled.iter() {
            fits &= value.abs() <= MAX_COORDINATE;
        }
        if !fits {
            scaled.fill(0.0);
        }
        if self.metric.is_ratio() {
            fits &= center.iter().all(|&value| value == 0.0 || value.abs() * self.scale >= MIN_DIVISOR);
        }
        fits
    }

    /// At least the distance by which the cast to float32 moved a point. `scaled` is padded to a multiple of
    /// sixteen.
    #[inline(always)]
    pub fn cast_error<S: Simd>(&self, simd: S, scaled: &[f32]) -> f32 {
        let mut l1_norm = f32x16::splat(simd, 0.0);
        for values in scaled.as_chunks::<16>().0 {
            l1_norm += f32x16::load_array_ref(simd, values).abs();
        }
        self.error_bound.error(l1_norm.reduce_sum())
    }

    /// The scaled distance for one of the referee's costs, with no allowance for rounding.
    #[inline]
    pub fn distance(&self, cost: f64) -> f64 {
        self.metric.triangle_distance(cost) * self.distance_scale
    }

    /// An upper bound on the distance for a referee's cost.
    #[inline]
    pub fn upper_bound(&self, cost: f64) -> f32 {
        (self.distance(cost) * (1.0 + COST_SLACK) + self.absolute_error) as f32
    }

    /// A lower bound on the distance for a referee's cost.
    #[inline]
    pub fn lower_bound(&self, cost: f64) -> f32 {
        (self.distance(cost).min(1e30) * (1.0 - COST_SLACK) - self.absolute_error) as f32
    }

    #[inline]
    pub fn interval(&self, cost: f64) -> Interval {
        Interval { lower: self.lower_bound(cost), upper: self.upper_bound(cost) }
    }

    /// A lower bound on the distance whose upper bound came from [`upper_bound`](Self::upper_bound).
    ///
    /// It takes off what the upper bound added, then what a lower bound takes off, and more for its own
    /// rounding.
    #[inline(always)]
    pub fn lower_from_upper<T: Mul<f32, Output = T> + Sub<f32, Output = T>>(&self, upper_bound: T) -> T {
        upper_bound * (1.0 - 4.0 * COST_SLACK) as f32 - (3.0 * self.absolute_error) as f32
    }
}

#[inline(always)]
pub(super) fn coordinate(value: f64, origin: f64, scale: f64) -> f32 {
    ((value - origin) * scale) as f32
}

/// The farthest that a value lies from the origin.
fn extent(origin: &[f64], stats: &Stats) -> f64 {
    let ends = stats.min.iter().zip(&*stats.max).zip(origin);
    ends.fold(0.0, |extent, ((min, max), origin)| (origin - min).max(max - origin).max(extent))
}

fn nonzero_extent(origin: &[f64], stats: &Stats) -> f64 {
    let extent = extent(origin, stats);
    if extent > 0.0 { extent } else { stats.magnitude.max(1.0) }
}

/// The middle and the extent of some evenly spaced rows.
struct Sample {
    /// Medians, since an outlier would drag the mean away from every other row.
    medians: Vec<f64>,
    /// The farthest that one of their values lies from its median.
    extent: f64,
}

impl Sample {
    /// It takes about `count` rows, or fewer if they are very wide.
    fn of(rows: &Rows, count: usize, exec: &Executor) -> Result<Self> {
        let stride = padded(rows.n_features());
        let count = ORIGIN_SAMPLE.min(count).min((1 << 20) / stride + 1) | 1;
        let sample = collect((0..count).map(|index| (index * rows.len() / count) as u32))?;
        let mut scratch = Vec::new();
        let values = rows.gather(exec.cpu, RowSet::List(&sample), &mut scratch)?;
        let mut column = Vec::new();
        reserve(&mut column, count)?;
        let mut extent = 0.0_f64;
        let median = |feature| {
            column.clear();
            column.extend(values.iter().skip(feature).step_by(stride));
            let median = *column.select_nth_unstable_by(count / 2, f64::total_cmp).1;
            extent = column.iter().fold(extent, |extent, value| extent.max((value - median).abs()));
            median
        };
        Ok(Self { medians: collect((0..stride).map(median))?, extent })
    }
}
