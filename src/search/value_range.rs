//! The values that a model's scaling can take. A query checks each block of its rows against them as it goes,
//! and so needs no earlier read for the rows' statistics.

use std::ops::{Range, RangeInclusive};

use crate::base::{Result, Values};
use crate::data::{RowSet, Rows, Stats, rows_per_buffer};
use crate::exec::{Executor, blocks};
use crate::kernel::vectorized;
use crate::metric::{Distance, Metric, with_distance};

/// The values that are finite, for which the error bounds hold, and that cannot make a cost overflow.
pub(super) struct ValueRange {
    low: f64,
    high: f64,
    /// The least magnitude of a value that is not zero.
    min_magnitude: f64,
}

impl ValueRange {
    /// `centers` are the statistics of the centres. If a cost could overflow within `range`, the result is
    /// empty.
    pub fn new(range: RangeInclusive<f64>, min_magnitude: f64, centers: &Stats, metric: Metric) -> Self {
        let (low, high) = range.into_inner();
        let reach = centers.magnitude.max(low.abs()).max(high.abs());
        let max_cost = with_distance!(metric, |D| D::max_term(-reach, reach)) * centers.n_features() as f64;
        let high = if (2.0 * max_cost).is_finite() { high } else { f64::NAN };
        Self { low, high, min_magnitude }
    }

    pub fn contains_all(&self, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<bool> {
        // Under cosine, finite lengths prove that the values are finite, and unit rows have no value far
        // above 1.
        if rows.lengths.is_some() && self.contains(-2.0) && self.contains(2.0) {
            return Ok(true);
        }
        let mut all_inside = true;
        if rows.matrix.is_compressed() {
            let mut entries = Vec::new();
            exec.try_for_each(rows.row_work(), block, |row| {
                rows.push_entries(row, &mut entries)?;
                all_inside &= entries.drain(..).all(|entry| self.contains(entry.value));
                Ok(())
            })?;
            return Ok(all_inside && self.contains(0.0));
        }
        // Float32 rows are compared in float32, at twice the rate, with the limits rounded inwards.
        let (low, high) = ((self.low as f32).next_up(), (self.high as f32).next_down());
        let least = (self.min_magnitude as f32).next_up();
        let size = 8 * rows_per_buffer(rows.n_features());
        let mut scratch = Vec::new();
        exec.try_for_each(size * rows.n_features(), blocks(block, size), |part| {
            let values = rows.read_floats(exec.cpu, RowSet::Range(part), &mut scratch)?;
            all_inside &= vectorized!(exec.cpu, |_simd| match values {
                Values::F64(values) => all_within(values, self.low, self.high, self.min_magnitude),
                Values::F32(values) => all_within(values, low, high, least),
            });
            Ok(())
        })?;
        Ok(all_inside)
    }

    fn contains(&self, value: f64) -> bool {
        all_within(&[value], self.low, self.high, self.min_magnitude)
    }
}

#[inline(always)]
fn all_within<T: num_traits::Float>(values: &[T], low: T, high: T, min_magnitude: T) -> bool {
    let mut outside = 0_u32;
    for &value in values {
        let clear = (value.abs() >= min_magnitude) | (value == T::zero());
        outside |= u32::from(!((low <= value) & (value <= high) & clear));
    }
    outside == 0
}
