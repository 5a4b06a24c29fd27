//! Views of a subset of the rows, so that samples, batches and the clusters of bisecting need no copy of X.
//!
//! Invariant: `rows.view(&rows.select(list)?)` behaves as a copy of those rows would, with their
//! weights. `rows` may itself be a view, and `list` may repeat rows and be in any order. Nothing of the
//! matrix is copied.
//!
//! Views of views work because a selection always stores matrix rows, and not rows of the view that it was
//! made from.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::rows::{Rows, Weights};
use crate::base::{Result, zeros};
use crate::exec::Executor;

static NEXT_VIEW_ID: AtomicU64 = AtomicU64::new(1);

/// The row numbers and weights that a view borrows. It does not borrow the matrix, so it can be kept between
/// calls.
pub(crate) struct Selection {
    view_id: u64,
    matrix_rows: Vec<u32>,
    weights: SelectedWeights,
}

enum SelectedWeights {
    None,
    OfMatrix,
    Own(Vec<f64>),
}

impl Selection {
    pub fn matrix_rows(&self) -> &[u32] {
        &self.matrix_rows
    }

    /// The same rows with no weights, or with these: one for each selected row.
    pub fn with_weights(self, weights: Option<Vec<f64>>) -> Self {
        Self::new(self.matrix_rows, weights.map_or(SelectedWeights::None, SelectedWeights::Own))
    }

    fn new(matrix_rows: Vec<u32>, weights: SelectedWeights) -> Self {
        Self { view_id: NEXT_VIEW_ID.fetch_add(1, Relaxed), matrix_rows, weights }
    }
}

impl<'a> Rows<'a> {
    /// Selects the rows in `list`, which are numbered within this view.
    pub fn select(&self, mut list: Vec<u32>, exec: &Executor) -> Result<Selection> {
        let weights = match self.weights {
            None => SelectedWeights::None,
            Some(Weights::ByMatrixRow(_)) => SelectedWeights::OfMatrix,
            Some(Weights::ByRow(weights)) => {
                let mut own = zeros(list.len())?;
                exec.fill(&mut own, |index| weights[list[index] as usize])?;
                SelectedWeights::Own(own)
            }
        };
        if let Some(matrix_rows) = self.selection {
            let mut mapped = zeros(list.len())?;
            exec.par_fill(&mut mapped, |index| matrix_rows[list[index] as usize])?;
            list = mapped;
        }
        Ok(Selection::new(list, weights))
    }

    /// The view of a selection that was made from these rows, or from a view of them.
    pub fn view(self, selection: &'a Selection) -> Self {
        let weights = match &selection.weights {
            SelectedWeights::None => None,
            SelectedWeights::OfMatrix => {
                assert!(
                    matches!(self.weights, Some(Weights::ByMatrixRow(_))),
                    "the selection is of other rows"
                );
                self.weights
            }
            SelectedWeights::Own(weights) => Some(Weights::ByRow(weights)),
        };
        Self { weights, selection: Some(&selection.matrix_rows), view_id: selection.view_id, ..self }
    }
}
