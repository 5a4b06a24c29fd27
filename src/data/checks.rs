//! Checks of the input's shape, and the search for the value to name when the input is not finite.

use std::ops::Range;

use super::rows::{Rows, Weights};
use crate::base::{Error, Result, check_limits, require_shape};
use crate::exec::Executor;

pub(crate) fn check_shape(rows: &Rows) -> Result<()> {
    let n_samples = rows.len();
    let n_features = rows.n_features();
    check_limits(n_samples, n_features)?;
    if n_samples == 0 || n_features == 0 {
        return Err(Error::Empty { n_samples, n_features });
    }
    match rows.weights {
        None => Ok(()),
        Some(Weights::ByMatrixRow(weights)) => require_shape("weights", weights.len(), rows.matrix.shape().0),
        Some(Weights::ByRow(weights)) => require_shape("weights", weights.len(), n_samples),
    }
}

/// The error for a block in which a value was found not to be finite. It names the first such value, or is
/// [`Error::Changed`] if there is none any more.
pub(super) fn first_non_finite(rows: &Rows, block: Range<usize>, exec: &Executor) -> Error {
    let checked = exec.try_for_each(rows.row_work(), block, |row| {
        let mut fault = None;
        rows.matrix.for_each_stored(rows.matrix_row(row), |column, value| {
            if !value.is_finite() {
                fault.get_or_insert(Error::NotFinite { row, column: column as usize, value });
            }
        });
        fault.map_or(Ok(()), Err)
    });
    checked.err().unwrap_or(Error::Changed)
}
