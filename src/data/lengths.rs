//! The rows' lengths, by which cosine divides them.

use super::checks::{check_shape, first_non_finite};
use super::point_buffer::rows_per_buffer;
use super::rows::{RowSet, Rows};
use crate::base::alloc::zeros;
use crate::base::error::{Error, Result};
use crate::exec::executor::{Executor, blocks};
use crate::kernel::float64;
use crate::metric::euclidean;

/// The length of every matrix row, in the referee's arithmetic. All views of the matrix can share them.
pub(crate) fn measure_lengths(rows: &Rows, exec: &Executor) -> Result<Vec<f64>> {
    check_shape(rows)?;
    let rows = &Rows::new(rows.matrix, rows.metric, None);
    let mut lengths = zeros(rows.len())?;
    let size = 8 * rows_per_buffer(rows.row_size());
    let tasks = blocks(0..rows.len(), size).zip(lengths.chunks_mut(size));
    exec.par_fold(rows.size(), tasks, <(Vec<_>, Vec<_>)>::default, |(values, entries), (block, lengths)| {
        exec.for_each(rows.row_size(), block.zip(lengths), |(row, length)| {
            let squared = if rows.is_sparse() {
                entries.clear();
                rows.push_entries(row, entries)?;
                euclidean::sparse_squared(entries, &[])
            } else {
                float64::squared_length(exec.cpu, rows.gather(exec.cpu, RowSet::Range(row..row + 1), values)?)
            };
            *length = squared.sqrt();
            Ok(())
        })
    })?;
    match lengths.iter().position(|length: &f64| !length.is_finite()) {
        // If all of its values are finite, their squares overflowed.
        Some(row) => Err(first_non_finite(rows, row..row + 1, exec).unwrap_or(Error::TooLarge)),
        None => Ok(lengths),
    }
}
