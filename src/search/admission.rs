//! The check of a query's rows, block by block, which takes the place of their statistics.

use std::ops::{Range, RangeInclusive};

use crate::base::error::{Error, Result};
use crate::base::float::Values;
use crate::data::point_buffer::rows_per_buffer;
use crate::data::rows::{RowSet, Rows};
use crate::data::stats::Stats;
use crate::exec::executor::{Executor, blocks};
use crate::kernel::vectorized;
use crate::metric::distance::Distance;
use crate::metric::{Metric, with_distance};

/// The values that are finite, fit a scaling, and cannot make a cost overflow.
pub(crate) struct Admission {
    low: f64,
    high: f64,
    /// Of a value that is not zero.
    min_magnitude: f64,
}

impl Admission {
    /// `centers` are the statistics of the centres. If a cost could overflow within `range`, nothing is admitted.
    pub fn new(range: RangeInclusive<f64>, min_magnitude: f64, centers: &Stats, metric: Metric) -> Self {
        let (low, high) = range.into_inner();
        let reach = centers.magnitude.max(low.abs()).max(high.abs());
        let max_cost = with_distance!(metric, |D| D::max_term(-reach, reach)) * centers.n_features() as f64;
        let high = if (2.0 * max_cost).is_finite() { high } else { f64::NAN };
        Self { low, high, min_magnitude }
    }

    /// Fails with [`Error::TooLarge`] for any other value. Rows without an `admission` have been checked.
    #[inline]
    pub fn admit(admission: Option<&Self>, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<()> {
        match admission {
            Some(admission) if !admission.covers(rows, block, exec)? => Err(Error::TooLarge),
            _ => Ok(()),
        }
    }

    fn covers(&self, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<bool> {
        // Finite lengths prove that the values are finite, and bring them within 1 but for rounding.
        if rows.lengths.is_some() && self.holds(-2.0) && self.holds(2.0) {
            return Ok(true);
        }
        let mut covered = true;
        if rows.matrix.is_compressed() {
            let mut entries = Vec::new();
            exec.for_each(rows.row_size(), block, |row| {
                rows.push_entries(row, &mut entries)?;
                covered &= entries.drain(..).all(|entry| self.holds(entry.value));
                Ok(())
            })?;
            return Ok(covered && self.holds(0.0));
        }
        // Float32 ends that lie within the true ones, so that float32 rows are compared at twice the rate.
        let (low, high) = ((self.low as f32).next_up(), (self.high as f32).next_down());
        let least = (self.min_magnitude as f32).next_up();
        let size = 8 * rows_per_buffer(rows.n_features());
        let mut scratch = Vec::new();
        exec.for_each(size * rows.n_features(), blocks(block, size), |part| {
            let values = rows.read_floats(exec.cpu, RowSet::Range(part), &mut scratch)?;
            covered &= vectorized!(exec.cpu, |_simd| match values {
                Values::F64(values) => all_within(values, self.low, self.high, self.min_magnitude),
                Values::F32(values) => all_within(values, low, high, least),
            });
            Ok(())
        })?;
        Ok(covered)
    }

    fn holds(&self, value: f64) -> bool {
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
