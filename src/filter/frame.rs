//! The float32 coordinates in which filters work: shifted to the middle of the data, and scaled by a
//! power of two so that squares neither overflow nor vanish.

use std::ops::{Mul, Sub};

use fearless_simd::{f32x16, prelude::*};

use crate::Metric;
use crate::buffer::{collect, reserve, zeros};
use crate::data::{Pick, Rows, Survey, magnitude_bits};
use crate::error::Result;
use crate::kernel::exact::padded;
use crate::kernel::lanes::Slack;
use crate::kernel::power_of_two;
use crate::team::Team;

/// The data's extent becomes about two to this power.
const EXTENT_BITS: i32 = 25;
/// Sums of 2^24 squares of coordinates this large are still finite.
const LARGEST: f32 = power_of_two(50) as f32;
/// Canberra divides by coordinates, so they must keep all their bits.
const LEAST_DIVISOR: f64 = power_of_two(-100);
/// Outweighs the rounding of the referee (2^-32), of its estimates (2^-24) and of the cast to float32.
const SPARE: f64 = power_of_two(-20);
const ORIGIN_SAMPLE: usize = 255;

pub(crate) struct Frame {
    pub metric: Metric,
    pub origin: Vec<f64>,
    /// Frame units per unit of a coordinate.
    pub scale: f64,
    /// Frame units per unit of distance.
    pub distance_scale: f64,
    /// Covers underflow, in float32 and in the referee's squares.
    floor: f64,
    /// The error of a float32 distance. A coordinate is off by 2^-24 of itself, and a centre's size is at
    /// most the row's plus the distance, so 2^-22 of the row's size covers both. Each column's term and
    /// addition round a few times more.
    pub slack: Slack,
}

impl Frame {
    pub fn new(rows: &Rows, survey: &Survey, team: &Team) -> Result<Self> {
        // A shift would fill in the zeros of sparse rows, and Canberra changes with the origin.
        if rows.is_sparse() || rows.metric == Metric::Canberra || !Self::bounds_errors(rows.n_features()) {
            Self::unshifted(rows.metric, survey)
        } else {
            Ok(Self::around(sample_medians(rows, team)?, rows.metric, survey))
        }
    }

    /// A frame that holds float32 data exactly.
    pub fn unshifted(metric: Metric, survey: &Survey) -> Result<Self> {
        Ok(Self::around(zeros(padded(survey.n_features()))?, metric, survey))
    }

    /// Whether float32 sums of so many terms prove anything: their relative error must be below an eighth.
    pub fn bounds_errors(n_features: usize) -> bool {
        relative_error(n_features) < 0.125
    }

    fn around(origin: Vec<f64>, metric: Metric, survey: &Survey) -> Self {
        let ends = survey.least.iter().zip(&*survey.most).zip(&origin);
        let extent =
            ends.fold(0.0, |extent, ((least, most), origin)| (origin - least).max(most - origin).max(extent));
        let extent = if extent > 0.0 { extent.min(f64::MAX) } else { survey.magnitude.max(1.0) };
        let scale = power_of_two((EXTENT_BITS - magnitude_bits(extent)).clamp(-1000, 1000));
        let n_features = survey.n_features() as f64;
        let (relative, mut trusted) =
            (relative_error(survey.n_features()), Self::bounds_errors(survey.n_features()));
        let (distance_scale, floor, per_size) = if metric == Metric::Canberra {
            // A term is at most one, and moves by 2^-22 at most when its coordinates are rounded.
            trusted &= power_of_two(survey.lowest_bit) * scale >= LEAST_DIVISOR;
            (1.0, n_features * power_of_two(-21), 0.0)
        } else {
            (scale, power_of_two(-48) + scale * n_features.sqrt() * power_of_two(-535), 2.0 * f32::EPSILON)
        };
        let absolute = if trusted { (2.0 * floor) as f32 } else { f32::INFINITY };
        let slack = Slack { relative: relative.min(0.125), per_size, absolute };
        Self { metric, origin, scale, distance_scale, floor: floor.min(1e30), slack }
    }

    /// Writes a point's coordinates, as far as both slices reach.
    #[inline(always)]
    pub fn place<T: Copy + Into<f64>>(&self, point: &[T], placed: &mut [f32]) {
        let scale = self.scale;
        for ((placed, &value), origin) in placed.iter_mut().zip(point).zip(&self.origin[..point.len()]) {
            *placed = coordinate(value.into(), *origin, scale);
        }
    }

    /// The same for a centre, which may lie anywhere. Returns whether the error bounds hold for it.
    #[inline(always)]
    pub fn place_center(&self, center: &[f64], placed: &mut [f32]) -> bool {
        self.place(center, placed);
        let mut fits = true;
        for value in placed.iter() {
            fits &= value.abs() <= LARGEST;
        }
        if !fits {
            placed.fill(0.0);
        }
        if self.metric == Metric::Canberra {
            fits &= center.iter().all(|&value| value == 0.0 || value.abs() * self.scale >= LEAST_DIVISOR);
        }
        fits
    }

    /// How far a placed point, padded to a multiple of sixteen, may lie from the real one.
    #[inline(always)]
    pub fn error<S: Simd>(&self, simd: S, placed: &[f32]) -> f32 {
        let mut size = f32x16::splat(simd, 0.0);
        for values in placed.as_chunks::<16>().0 {
            size += f32x16::load_array_ref(simd, values).abs();
        }
        self.slack.error(size.reduce_sum())
    }

    /// The distance for a cost, with no slack.
    #[inline]
    pub fn distance(&self, cost: f64) -> f64 {
        self.metric.bound_form(cost) * self.distance_scale
    }

    /// An upper bound on the distance for a referee's cost.
    #[inline]
    pub fn above(&self, cost: f64) -> f32 {
        (self.distance(cost) * (1.0 + SPARE) + self.floor) as f32
    }

    /// A lower bound on the distance for a referee's cost.
    #[inline]
    pub fn below(&self, cost: f64) -> f32 {
        (self.distance(cost).min(1e30) * (1.0 - SPARE) - self.floor) as f32
    }

    /// A lower bound on the distance whose upper bound came from [`above`](Self::above).
    #[inline(always)]
    pub fn below_same<T: Mul<f32, Output = T> + Sub<f32, Output = T>>(&self, above: T) -> T {
        above * (1.0 - 4.0 * SPARE) as f32 - (3.0 * self.floor) as f32
    }
}

fn relative_error(n_features: usize) -> f32 {
    (n_features as f32 + 16.0) * f32::EPSILON
}

#[inline(always)]
pub(super) fn coordinate(value: f64, origin: f64, scale: f64) -> f32 {
    ((value - origin) * scale) as f32
}

/// Medians, since an outlier would drag the mean away from every other row.
fn sample_medians(rows: &Rows, team: &Team) -> Result<Vec<f64>> {
    let stride = padded(rows.n_features());
    let count = ORIGIN_SAMPLE.min(rows.len().div_ceil(256)).min((1 << 20) / stride + 1) | 1;
    let sample = collect((0..count).map(|index| (index * rows.len() / count) as u32))?;
    let mut scratch = Vec::new();
    let values = rows.gather(team.cpu, Pick::List(&sample), &mut scratch)?;
    let mut column = Vec::new();
    reserve(&mut column, count)?;
    let median = |feature| {
        column.clear();
        column.extend(values.iter().skip(feature).step_by(stride));
        *column.select_nth_unstable_by(count / 2, f64::total_cmp).1
    };
    collect((0..stride).map(median))
}
