//! The rows' lengths, by which cosine divides them.

use super::checks::{check_shape, first_non_finite};
use super::point_buffer::rows_per_buffer;
use super::row_reader::RowReader;
use super::rows::{RowSet, Rows};
use crate::base::alloc::zeros;
use crate::base::error::{Error, Result};
use crate::exec::executor::{Executor, blocks};
use crate::kernel::float64::{costs_to_own, padded};
use crate::metric::{Metric, euclidean};

/// The length of every matrix row, in the referee's arithmetic. All views of the matrix can share them.
pub(crate) fn measure_lengths(rows: &Rows, exec: &Executor) -> Result<Vec<f64>> {
    check_shape(rows)?;
    let rows = &Rows::new(rows.matrix, rows.metric, None);
    let mut lengths = zeros(rows.len())?;
    let size = 8 * rows_per_buffer(rows.row_size());
    let tasks = blocks(0..rows.len(), size).zip(lengths.chunks_mut(size));
    let origin = zeros(if rows.is_sparse() { 0 } else { padded(rows.n_features()) })?;
    let labels = zeros(size)?;
    exec.par_fold(
        rows.size(),
        tasks,
        <(RowReader, Vec<_>)>::default,
        |(reader, entries), (block, lengths)| {
            if rows.is_sparse() {
                exec.for_each(rows.row_size(), block.zip(&mut *lengths), |(row, squared)| {
                    entries.clear();
                    rows.push_entries(row, entries)?;
                    *squared = euclidean::sparse_squared(entries, &[]);
                    Ok(())
                })?;
            } else {
                reader.read(exec.cpu, rows, RowSet::Range(block), &mut exec.poller(), |part, points| {
                    costs_to_own(exec.cpu, Metric::Euclidean, points, &origin, &labels, &mut lengths[part]);
                    Ok(())
                })?;
            }
            lengths.iter_mut().for_each(|length| *length = f64::sqrt(*length));
            Ok(())
        },
    )?;
    match lengths.iter().position(|length: &f64| !length.is_finite()) {
        // If all of its values are finite, their squares overflowed.
        Some(row) => Err(first_non_finite(rows, row..row + 1, exec).unwrap_or(Error::TooLarge)),
        None => Ok(lengths),
    }
}
