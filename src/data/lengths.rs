//! Measures the rows' lengths once, so that cosine can scale rows as it reads them and never copies X.

use super::checks::{check_shape, first_non_finite};
use super::point_buffer::rows_per_buffer;
use super::row_reader::RowReader;
use super::rows::{RowSet, Rows};
use crate::base::{Entry, Result, ensure_len, zeros};
use crate::exec::{Executor, blocks};
use crate::kernel::float64::{costs_to_own, padded};
use crate::metric::{Length, Metric, euclidean};

/// The length of every matrix row, in the referee's arithmetic. All views of the matrix can share them.
pub(crate) fn measure_lengths(rows: &Rows, exec: &Executor) -> Result<Vec<Length>> {
    check_shape(rows)?;
    let rows = &Rows::new(rows.matrix, rows.metric, None);
    let mut lengths = zeros(rows.len())?;
    let size = 8 * rows_per_buffer(rows.row_work());
    let tasks = blocks(0..rows.len(), size).zip(lengths.chunks_mut(size));
    // A squared length is the cost from the origin. `labels` gives every row that one centre.
    let origin = zeros(if rows.is_sparse() { 0 } else { padded(rows.n_features()) })?;
    let labels = zeros(size)?;
    let new_state = <(RowReader, Vec<Entry>, Vec<f64>)>::default;
    exec.par_fold(rows.read_work(), tasks, new_state, |(reader, entries, squares), (block, lengths)| {
        let (squares, poller) = (ensure_len(squares, block.len())?, &mut exec.poller());
        if !rows.is_sparse() {
            reader.read(exec.cpu, rows, RowSet::Range(block.clone()), poller, |part, points| {
                costs_to_own(exec.cpu, Metric::Euclidean, points, &origin, &labels, &mut squares[part]);
                Ok(())
            })?;
        }
        let mut by_entries = |row: usize, factor: f64| -> Result<f64> {
            poller.tick(rows.row_work())?;
            entries.clear();
            rows.push_entries(row, entries)?;
            entries.iter_mut().for_each(|entry| entry.value *= factor);
            Ok(euclidean::sparse_squared(entries, &[]))
        };
        for ((row, length), &mut squared) in block.zip(lengths).zip(squares) {
            let squared = if rows.is_sparse() { by_entries(row, 1.0)? } else { squared };
            let factor = Length::factor_for(squared);
            *length = Length::new(if factor == 1.0 { squared } else { by_entries(row, factor)? }, factor);
        }
        Ok(())
    })?;
    match lengths.iter().position(|length: &Length| !length.is_finite()) {
        Some(row) => Err(first_non_finite(rows, row..row + 1, exec)),
        None => Ok(lengths),
    }
}
