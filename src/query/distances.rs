//! The distances that users see, from the referee's costs: to within 1e-12 in float64, and 2e-6 in float32.

use super::codebook::Query;
use crate::base::{Error, Result, get_or_make, power_of_two, zeros};
use crate::data::Float;
use crate::exact::{CenterCost, Labels, Referee, cost_block_size, for_each_cost_block};
use crate::exec::Executor;
use crate::kernel::accurate::{self, MAX_PLAIN_FEATURES};
use crate::kernel::vectorized;
use crate::metric::Metric;

/// Turns costs into distances.
///
/// Cosine's cost is half the squared distance between a row and a centre whose lengths, `a` and `b`, are 1
/// but for rounding: `cost = a b (1 - cos) + (a - b)^2 / 2`. In a float32 centre or a very wide row, that
/// rounding is large enough to show in a float64 distance. There the formula is solved for `1 - cos`.
pub(super) struct DistanceConverter<'a> {
    metric: Metric,
    /// Whether rows are so wide that the referee's own sum misses the promised accuracy.
    pub wide: bool,
    /// Each centre's length `b`. It is empty if no correction is needed.
    lengths: &'a [f64],
}

impl<'a> DistanceConverter<'a> {
    pub fn new<T: Float>(Query { codebook, exec, .. }: Query<'a>) -> Result<Self> {
        let centers = &codebook.centers;
        let measure = || {
            let mut lengths = zeros(centers.len())?;
            exec.for_each(centers.stride(), lengths.iter_mut().zip(centers.iter()), |(length, center)| {
                *length = rounded_unit(accurate::squared_length(exec.cpu, center).sqrt())
            })?;
            Ok(lengths)
        };
        let shows_rounding = codebook.metric == Metric::Cosine && !T::IS_F32;
        let lengths = if shows_rounding { &get_or_make(&codebook.lengths, measure)?[..] } else { &[] };
        Ok(Self { metric: codebook.metric, wide: centers.n_features() > MAX_PLAIN_FEATURES, lengths })
    }

    /// The distance for a centre and the referee's estimate of its cost. If rows are `wide`, the cost is
    /// computed again more accurately, for which the referee must have loaded the row by its values.
    #[inline]
    pub fn of_estimate(&self, CenterCost { center, cost }: CenterCost, referee: &mut Referee) -> Result<f64> {
        let cost = if self.wide { referee.accurate_cost(center)? } else { cost };
        Ok(self.distance(cost, self.row_length(referee), center))
    }

    /// The length `a` of the row that the referee has loaded.
    pub fn row_length(&self, referee: &Referee) -> f64 {
        if self.wide && !self.lengths.is_empty() { rounded_unit(referee.accurate_length()) } else { 1.0 }
    }

    #[inline(always)]
    pub fn distance(&self, cost: f64, row_length: f64, center: usize) -> f64 {
        match (row_length, self.lengths.get(center)) {
            (_, None) | (1.0, Some(1.0)) => self.metric.reported(cost),
            (a, Some(b)) => ((cost - (a - b) * (a - b) / 2.0) / (a * b)).max(0.0),
        }
    }
}

/// The `length`, if it differs from 1 by a rounding error that is large enough to matter. Otherwise 1.
fn rounded_unit(length: f64) -> f64 {
    if (power_of_two(-44)..power_of_two(-20)).contains(&(length - 1.0).abs()) { length } else { 1.0 }
}

/// Refuses distances that overflowed when they were rounded to float32. The earlier checks cover only
/// float64's range.
pub(super) fn check_finite<T: Float>(distances: &[T], exec: &Executor) -> Result<()> {
    const CHUNK: usize = 1 << 16;
    exec.try_for_each(CHUNK, distances.chunks(CHUNK).filter(|_| T::IS_F32), |distances| {
        let is_infinite = |&distance: &T| distance.into() as f32 == f32::INFINITY;
        match vectorized!(exec.cpu, |_simd| distances
            .iter()
            .fold(false, |any, distance| any | is_infinite(distance)))
        {
            true => Err(Error::TooLargeForFloat32),
            false => Ok(()),
        }
    })
}

/// Writes each row's distance to the centre of its label.
pub(super) fn label_distances<T: Float>(query: Query, labels: &[u32], distances: &mut [T]) -> Result<()> {
    let Query { rows, codebook, exec, .. } = query;
    let converter = DistanceConverter::new::<T>(query)?;
    let labels = Labels { labels, positions: None };
    let outputs = distances.chunks_mut(cost_block_size(rows));
    for_each_cost_block(rows, &codebook.centers, labels, exec, outputs, |(), distances, costed| {
        for (index, (row, distance)) in costed.block.zip(distances).enumerate() {
            let center = costed.labels[index] as usize;
            let cost = costed.costs[index];
            if rows.is_zero_row(row) {
                *distance = T::narrow(cost);
                continue;
            }
            if converter.wide {
                costed.referee.load_by_values(row)?;
            }
            *distance = T::narrow(converter.of_estimate(CenterCost { center, cost }, costed.referee)?);
        }
        Ok(())
    })?;
    Ok(())
}
