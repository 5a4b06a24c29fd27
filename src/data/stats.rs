//! The statistics of the rows: their bounding box, precision and weights.
//!
//! One read finds them and checks that all values are valid. The scales of the filters and of the exact sums,
//! and the checks against overflow, all derive from them.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::centers::Centers;
use super::checks::check_shape;
use super::extremes::{Extremes, Reader};
use super::rows::Rows;
use super::weight_scale::WeightScale;
use crate::base::{
    Buffer, Error, ExactSum, MIN_EXPONENT, Result, check_enough_rows, ensure_len, magnitude_bits,
    require_shape, split_float,
};
use crate::exec::{Executor, blocks};
use crate::metric::{Distance, Metric, with_distance};

/// The statistics of disjoint rows merge into those of their union, in any order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stats {
    pub n_rows: usize,
    pub metric: Metric,
    /// Whether centres are rounded to float32.
    pub float32: bool,
    /// The bounding box: each column's least and greatest value.
    #[serde(with = "crate::base::wire")]
    pub min: Buffer<f64>,
    #[serde(with = "crate::base::wire")]
    pub max: Buffer<f64>,
    /// The largest magnitude of any value.
    pub magnitude: f64,
    /// The largest range of a column.
    max_range: f64,
    /// The sum of the columns' squared ranges.
    pub squared_diagonal: f64,
    /// Every value is a multiple of `2^lowest_bit`.
    pub lowest_bit: i32,
    /// `(low, high)`, where every weight is a multiple of `2^low` and below `2^high`. `None` without weights.
    pub weight_bits: Option<(i32, i32)>,
    pub total_weight: ExactSum,
    /// Whether any row [counts towards a centre](Rows::is_active).
    pub any_active: bool,
    /// The mean of the columns' weighted variances. It takes another read, so it is found only
    /// if `tol` needs it.
    #[serde(skip)]
    pub mean_variance: OnceLock<f64>,
}

impl Stats {
    pub fn new(rows: &Rows, exec: &Executor) -> Result<Self> {
        check_shape(rows)?;
        Self::from_readers(rows, Extremes::read(rows, exec)?, exec)
    }

    /// The statistics of rows that the `readers` have read between them. The shape must already have been
    /// checked.
    pub fn from_readers(rows: &Rows, readers: Vec<Reader>, exec: &Executor) -> Result<Self> {
        let Extremes { min, max, min_magnitude } = Extremes::of(rows, readers, exec)?;
        let min_magnitude =
            min_magnitude.iter().copied().reduce(f64::min).filter(|min_magnitude| min_magnitude.is_finite());
        let precision = if rows.lengths.is_some() { f64::MANTISSA_DIGITS } else { rows.matrix.precision() };
        let weight = rows.weights.map(|_| |row| rows.weight(row));
        let (weight_bits, total_weight) = summarise_weights(rows.len(), weight, exec)?;
        let mut stats = Self {
            n_rows: rows.len(),
            metric: rows.metric,
            float32: rows.matrix.is_float32(),
            min,
            max,
            magnitude: 0.0,
            max_range: 0.0,
            squared_diagonal: 0.0,
            lowest_bit: min_magnitude.map_or(0, |min_magnitude| {
                (magnitude_bits(min_magnitude) - precision as i32).max(MIN_EXPONENT)
            }),
            weight_bits,
            total_weight,
            mean_variance: OnceLock::new(),
            any_active: (0..rows.len()).any(|row| rows.is_active(row)),
        };
        stats.summarise_box(exec)?;
        Ok(stats)
    }

    fn summarise_box(&mut self, exec: &Executor) -> Result<()> {
        let (mut magnitude, mut range, mut squares) = (0.0_f64, 0.0_f64, 0.0);
        exec.for_each(4, self.min.iter().zip(&*self.max), |(min, max)| {
            magnitude = magnitude.max(min.abs().max(max.abs()));
            range = range.max(max - min);
            squares += (max - min).powi(2);
        })?;
        (self.magnitude, self.max_range, self.squared_diagonal) = (magnitude, range, squares);
        Ok(())
    }

    pub fn merge(mut self, other: Self, exec: &Executor) -> Result<Self> {
        require_shape("features", other.n_features(), self.n_features())?;
        extend_box(&mut self.min, &mut self.max, &other.min, &other.max);
        self.summarise_box(exec)?;
        self.n_rows += other.n_rows;
        self.float32 &= other.float32;
        self.lowest_bit = self.lowest_bit.min(other.lowest_bit);
        self.weight_bits = self.weight_bits.zip(other.weight_bits).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        self.total_weight.merge(&other.total_weight);
        self.any_active |= other.any_active;
        Ok(self)
    }

    pub fn n_features(&self) -> usize {
        self.min.len()
    }

    /// Each column's maximum minus its minimum.
    pub fn ranges(&self) -> impl Iterator<Item = f64> {
        self.max.iter().zip(&*self.min).map(|(max, min)| max - min)
    }

    /// A bound on the cost between any two points in the data's box, under every metric.
    pub fn max_cost(&self) -> f64 {
        self.squared_diagonal + self.n_features() as f64
    }

    /// The scale of the weights in a fit.
    pub fn weight_scale(&self) -> WeightScale {
        self.weight_scale_for(self.max_cost())
    }

    pub fn weight_scale_for(&self, max_cost: f64) -> WeightScale {
        self.weight_bits.map_or(WeightScale::ONE, |(_, top)| WeightScale::new(self.n_rows, top, max_cost))
    }

    /// Turns off [`check_range`](Self::check_range), for a subset of rows that have passed it as a whole.
    pub fn accept_any_range(&mut self) {
        self.max_range = 0.0;
    }

    /// Refuses data that cannot be split into `n_clusters`.
    pub fn check_fit(&self, n_clusters: usize) -> Result<()> {
        check_enough_rows(self.n_rows, n_clusters)?;
        if self.total_weight.is_zero() {
            Err(Error::ZeroWeights)
        } else if !self.any_active {
            Err(Error::ZeroRows)
        } else {
            self.check_range().and(self.check_sum(self.max_cost(), n_clusters))
        }
    }

    /// Refuses rows that differ, but so little that every squared difference underflows.
    pub fn check_range(&self) -> Result<()> {
        let range = self.max_range;
        if range > 0.0 && range * range < f64::MIN_POSITIVE { Err(Error::TooSmall { range }) } else { Ok(()) }
    }

    /// Refuses centres of another width, or so far away that their costs or their shift could overflow.
    pub fn check_start(&self, start: &Centers, exec: &Executor) -> Result<()> {
        // The shift is Euclidean under every metric.
        self.check_sum(self.max_cost_with(start, Metric::Euclidean, exec)?, start.len())
    }

    /// Refuses data on which a sum of costs up to `max_cost` could overflow: either the weighted sum over all
    /// rows, or a plain sum of `count` costs.
    pub fn check_sum(&self, max_cost: f64, count: usize) -> Result<()> {
        let total = max_cost * self.total_weight.to_f64().max(count as f64);
        if (total * 2.0).is_finite() && (self.magnitude * 4.0).is_finite() {
            Ok(())
        } else {
            Err(Error::TooLarge)
        }
    }

    /// A bound, of at least 1, on the cost between any two points in the box around the rows and `centers`.
    ///
    /// Refuses centres of another width, and a box in which a cost could overflow.
    pub fn max_cost_with(&self, centers: &Centers, metric: Metric, exec: &Executor) -> Result<f64> {
        require_shape("features", self.n_features(), centers.n_features())?;
        let mut cost = 0.0;
        let mut scratch = Vec::new();
        let mut poller = exec.poller();
        for columns in blocks(0..self.n_features(), 1 << 10) {
            let (min, max) = ensure_len(&mut scratch, 2 * columns.len())?.split_at_mut(columns.len());
            min.copy_from_slice(&self.min[columns.clone()]);
            max.copy_from_slice(&self.max[columns.clone()]);
            for center in centers.iter() {
                poller.tick(columns.len())?;
                extend_box(min, max, &center[columns.clone()], &center[columns.clone()]);
            }
            let ranges = min.iter().zip(&*max);
            cost = with_distance!(metric, |D| {
                ranges.fold(cost, |cost, (&min, &max)| cost + D::max_term(min, max))
            });
        }
        // The factor far exceeds the rounding of this sum and of the referee's, which adds in another order.
        if (cost * (1.0 + 1e-6)).is_finite() { Ok(cost) } else { Err(Error::TooLarge) }
    }
}

/// Checks the rows' weights, if they have any. Returns [`Stats::weight_bits`] and their total.
pub(crate) fn summarise_weights(
    n_rows: usize,
    weight: Option<impl Fn(usize) -> f64>,
    exec: &Executor,
) -> Result<(Option<(i32, i32)>, ExactSum)> {
    let mut total = ExactSum::default();
    let Some(weight) = weight else {
        total.add(n_rows as f64);
        return Ok((None, total));
    };
    // These start as the identities of `Stats::merge`, so a partition whose weights are all zero changes
    // nothing there.
    let mut lowest = f64::MAX_EXP;
    let mut heaviest = 0.0_f64;
    exec.try_for_each(4, 0..n_rows, |row| {
        let weight = weight(row);
        if !(weight >= 0.0 && weight.is_finite()) {
            return Err(Error::InvalidWeight { row, weight });
        }
        if weight > 0.0 {
            let (digits, exponent) = split_float(weight);
            lowest = lowest.min(exponent + digits.trailing_zeros() as i32);
            heaviest = heaviest.max(weight);
            total.add(weight);
        }
        Ok(())
    })?;
    Ok((Some((lowest, magnitude_bits(heaviest))), total))
}

/// Extends the box `min..=max` to contain the box `lows..=highs`.
pub(crate) fn extend_box(min: &mut [f64], max: &mut [f64], lows: &[f64], highs: &[f64]) {
    for ((min, max), (&low, &high)) in min.iter_mut().zip(max).zip(lows.iter().zip(highs)) {
        *min = if low < *min { low } else { *min };
        *max = if high > *max { high } else { *max };
    }
}
