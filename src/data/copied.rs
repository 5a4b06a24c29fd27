//! An owned copy of a few rows, which can be sent between workers or outlive its matrix. Sparse rows stay
//! sparse.

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

use super::matrix::{Csr, Indices, Matrix};
use super::rows::{RowSet, Rows};
use crate::base::{Result, Values, push, reserve};
use crate::exec::Executor;
use crate::metric::Metric;

/// Under cosine the copies have unit length.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CopiedRows {
    len: usize,
    n_features: usize,
    #[serde(with = "crate::base::wire")]
    values: Vec<f64>,
    /// As in [`Csr`]. Both are empty if the rows are dense.
    #[serde(with = "crate::base::wire")]
    columns: Vec<i32>,
    #[serde(with = "crate::base::wire")]
    starts: Vec<i64>,
}

impl CopiedRows {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Appends the rows of `row_set`. The first rows decide whether all are kept dense or sparse.
    pub fn extend(&mut self, rows: &Rows, row_set: RowSet, exec: &Executor) -> Result<()> {
        if self.len == 0 {
            *self = Self { n_features: rows.n_features(), ..Self::default() };
            if rows.matrix.is_compressed() {
                self.starts.push(0);
            }
        }
        let n_features = self.n_features;
        let mut entries = Vec::new();
        if self.starts.is_empty() {
            reserve(&mut self.values, row_set.len().saturating_mul(n_features))?;
        }
        exec.try_for_each(rows.row_work(), (0..row_set.len()).map(|index| row_set.get(index)), |row| {
            self.len += 1;
            if self.starts.is_empty() {
                self.values.resize(self.len * n_features, 0.0);
                let values = &mut self.values[(self.len - 1) * n_features..];
                rows.copy(exec.cpu, &RowSet::Range(row..row + 1), n_features, values);
                return Ok(());
            }
            entries.clear();
            rows.push_entries(row, &mut entries)?;
            reserve(&mut self.values, entries.len())?;
            reserve(&mut self.columns, entries.len())?;
            self.values.extend(entries.iter().map(|entry| entry.value));
            self.columns.extend(entries.iter().map(|entry| entry.column as i32));
            push(&mut self.starts, self.values.len() as i64)
        })
    }

    pub fn rows(&self) -> Rows<'_> {
        let shape = (self.len, self.n_features);
        let matrix = if self.starts.is_empty() {
            Matrix::F64(ArrayView2::from_shape(shape, &self.values).expect("the shape is the length"))
        } else {
            let columns = Indices::I32(&self.columns);
            let starts = Indices::I64(&self.starts);
            Matrix::Sparse(Csr { values: Values::F64(&self.values), columns, starts, shape })
        };
        Rows::new(matrix, Metric::Euclidean, None)
    }
}
