//! The rows as a fit sees them, however users hold them. Every later layer reads float64 through [`Rows`].
//!
//! A *matrix row* is a row of the user's array. A *row* is a row of a view of it, counted from 0.

use std::ops::Range;

use super::matrix::Matrix;
use super::weight_scale::WeightScale;
use crate::base::{Entry, Result, Values, ensure_len, reserve};
use crate::exec::Executor;
use crate::kernel::float64::padded;
use crate::kernel::{Cpu, Lookahead, vectorized};
use crate::metric::{Length, Metric};

/// A range or a list of row numbers.
#[derive(Clone)]
pub(crate) enum RowSet<'a> {
    Range(Range<usize>),
    List(&'a [u32]),
}

impl RowSet<'_> {
    /// The rows at a range of positions in this set.
    #[inline]
    pub fn part(&self, positions: Range<usize>) -> Self {
        match self {
            Self::Range(range) => Self::Range(range.start + positions.start..range.start + positions.end),
            Self::List(list) => Self::List(&list[positions]),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(list) => list.len(),
        }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::Range(range) => range.start + index,
            Self::List(list) => list[index] as usize,
        }
    }
}

/// A view of a matrix: weighted, at unit length under cosine, and perhaps of a
/// [selection](Self::select) of rows.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub matrix: Matrix<'a>,
    pub metric: Metric,
    pub weights: Option<Weights<'a>>,
    pub weight_scale: WeightScale,
    /// The length of each matrix row. It is `Some` only under cosine.
    pub lengths: Option<&'a [Length]>,
    /// The matrix row behind each row. `None` means all matrix rows, in order.
    pub selection: Option<&'a [u32]>,
    /// Identifies the selection, so that a cache can tell which rows it was made from. It is 0 without a
    /// selection.
    pub view_id: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Weights<'a> {
    ByMatrixRow(&'a [f64]),
    /// Weights that belong to a selection, indexed by its rows.
    ByRow(&'a [f64]),
}

impl<'a> Rows<'a> {
    pub fn new(matrix: Matrix<'a>, metric: Metric, weights: Option<&'a [f64]>) -> Self {
        let weights = weights.map(Weights::ByMatrixRow);
        Self {
            matrix,
            metric,
            weights,
            weight_scale: WeightScale::ONE,
            lengths: None,
            selection: None,
            view_id: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.selection.map_or(self.matrix.shape().0, <[u32]>::len)
    }

    #[inline]
    pub fn n_features(&self) -> usize {
        self.matrix.shape().1
    }

    /// Whether the sparse paths apply, which read only a row's non-zeros. Other CSR input is read as dense
    /// rows.
    pub fn is_sparse(&self) -> bool {
        let (n_rows, n_features) = self.matrix.shape();
        self.metric.is_squared() && n_features > 16 && self.matrix.stored() <= n_rows * n_features / 8
    }

    /// The work of reading all rows, in the units of [`Executor`].
    pub fn read_work(&self) -> usize {
        self.len() * self.row_work()
    }

    /// The matrix's bytes, scaled by the fraction of its rows in this view.
    pub fn bytes(&self) -> usize {
        (self.matrix.bytes() as u128 * self.len() as u128 / self.matrix.shape().0.max(1) as u128) as usize
    }

    /// The work of reading an average row.
    pub fn row_work(&self) -> usize {
        8 + if self.is_sparse() {
            8 * (self.matrix.stored() / self.matrix.shape().0.max(1))
        } else {
            self.n_features()
        }
    }

    #[inline(always)]
    pub fn matrix_row(&self, row: usize) -> usize {
        self.selection.map_or(row, |selection| selection[row] as usize)
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        match self.weights {
            None => 1.0,
            Some(Weights::ByMatrixRow(weights)) => weights[self.matrix_row(row)],
            Some(Weights::ByRow(weights)) => weights[row],
        }
    }

    /// Whether this is a zero row under cosine.
    #[inline(always)]
    pub fn is_zero_row(&self, row: usize) -> bool {
        self.lengths.is_some_and(|lengths| lengths[self.matrix_row(row)].is_zero())
    }

    /// The row's weight in its centre: zero for a zero row under cosine.
    #[inline(always)]
    pub fn effective_weight(&self, row: usize) -> f64 {
        if self.is_zero_row(row) { 0.0 } else { self.weight(row) }
    }

    /// Whether the row counts towards a centre. No other row is summed, picked as a start or relocated.
    #[inline]
    pub fn is_active(&self, row: usize) -> bool {
        self.effective_weight(row) > 0.0
    }

    /// The rows that pass a test, in order.
    pub fn filter(&self, keep: impl Fn(usize) -> bool, exec: &Executor) -> Result<Vec<u32>> {
        let mut kept = Vec::new();
        reserve(&mut kept, self.len())?;
        exec.for_each(2, 0..self.len(), |row| kept.extend(keep(row).then_some(row as u32)))?;
        Ok(kept)
    }

    /// The effective weight times the [`WeightScale`], which is what multiplies costs.
    #[inline(always)]
    pub fn scaled_weight(&self, row: usize) -> f64 {
        self.weight_scale.apply(self.effective_weight(row))
    }

    /// Copies the rows of `row_set`, each padded to a multiple of eight values. The padding is not written,
    /// so `scratch` must not have been used for anything else.
    pub fn gather<'s>(&self, cpu: Cpu, row_set: RowSet, scratch: &'s mut Vec<f64>) -> Result<&'s [f64]> {
        let stride = padded(self.n_features());
        let values = ensure_len(scratch, row_set.len() * stride)?;
        self.copy(cpu, &row_set, stride, values);
        Ok(values)
    }

    /// The rows of `row_set` without padding. Consecutive float64 rows in C order are borrowed, and others go
    /// to `scratch`.
    pub fn read<'s>(&self, cpu: Cpu, row_set: RowSet, scratch: &'s mut Vec<f64>) -> Result<&'s [f64]>
    where
        'a: 's,
    {
        let n_features = self.n_features();
        if let Some(Values::F64(values)) = self.in_place(&row_set) {
            return Ok(values);
        }
        let values = ensure_len(scratch, row_set.len() * n_features)?;
        self.copy(cpu, &row_set, n_features, values);
        Ok(values)
    }

    /// The values of `row_set`, if they can be read without a copy.
    fn in_place(&self, row_set: &RowSet) -> Option<Values<'a>> {
        let (RowSet::Range(range), None, None) = (row_set, self.selection, self.lengths) else { return None };
        self.matrix.floats_of(range)
    }

    /// Whether [`read_floats`](Self::read_floats) gives float32.
    pub fn reads_as_float32(&self) -> bool {
        !matches!(self.matrix.storage(), Matrix::F64(_) | Matrix::Sparse(_)) && self.lengths.is_none()
    }

    /// Like [`read`](Self::read), but gives float32 if that holds the values exactly.
    pub fn read_floats<'s>(&self, cpu: Cpu, row_set: RowSet, scratch: &'s mut Vec<f64>) -> Result<Values<'s>>
    where
        'a: 's,
    {
        if !self.reads_as_float32() {
            return self.read(cpu, row_set, scratch).map(Values::F64);
        }
        let n_features = self.n_features();
        if let Some(values @ Values::F32(_)) = self.in_place(&row_set) {
            return Ok(values);
        }
        let len = row_set.len() * n_features;
        let values = &mut bytemuck::cast_slice_mut(ensure_len(scratch, len.div_ceil(2))?)[..len];
        self.matrix.copy_rows::<f32>(cpu, &row_set, self.selection, n_features, values);
        Ok(Values::F32(values))
    }

    /// Prefetches the rows of `row_set`. Scattered rows are prefetched at once. For consecutive rows it
    /// returns a prefetcher that spreads the work over `steps` calls.
    pub fn look_ahead(&self, row_set: RowSet, steps: usize) -> Lookahead {
        match (&row_set, self.selection) {
            (RowSet::Range(range), None) => self.matrix.look_ahead(range.clone(), steps),
            _ => {
                (0..row_set.len()).for_each(|index| self.prefetch(row_set.get(index)));
                Lookahead::idle()
            }
        }
    }

    /// Writes the rows of `row_set` to `values`, `stride` apart. The padding between them must be zero, and
    /// stays zero.
    pub fn copy(&self, cpu: Cpu, row_set: &RowSet, stride: usize, values: &mut [f64]) {
        self.matrix.copy_rows(cpu, row_set, self.selection, stride, values);
        if let Some(lengths) = self.lengths {
            vectorized!(cpu, |_simd| {
                for (index, row) in values.chunks_exact_mut(stride).enumerate() {
                    lengths[self.matrix_row(row_set.get(index))].normalize(row);
                }
            });
        }
    }

    /// Appends the row's non-zeros, in column order.
    pub fn push_entries(&self, row: usize, entries: &mut Vec<Entry>) -> Result<()> {
        let row = self.matrix_row(row);
        reserve(entries, self.matrix.stored_in(row))?;
        let to_unit = self.lengths.map(|lengths| lengths[row].factor_and_divisor());
        self.matrix.for_each_stored(row, |column, value| {
            let value = to_unit.map_or(value, |(factor, divisor)| value * factor / divisor);
            if value != 0.0 {
                entries.push(Entry { column, value });
            }
        });
        Ok(())
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        self.matrix.prefetch(self.matrix_row(row));
    }
}
