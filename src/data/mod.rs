//! The rows, however users hold them. Everything above this module reads float64.

mod copied;
mod extremes;
mod fold;
mod matrix;
mod order;
mod spatial;
mod survey;
mod tile;
mod weight_scale;

use std::ops::Range;

pub(crate) use copied::CopiedRows;
pub(crate) use fold::fold_duplicates;
pub(crate) use matrix::{Csr, Entry, Indices, Matrix, Values};
pub(crate) use order::Order;
pub(crate) use spatial::{MOST_SPATIAL_FEATURES, sort_in_space};
#[cfg(feature = "python")]
pub(crate) use survey::check_limits;
pub(crate) use survey::{Survey, magnitude_bits, measure_lengths};
pub(crate) use tile::Tile;
pub(crate) use weight_scale::WeightScale;

use crate::Metric;
use crate::buffer::{reserve, room};
use crate::error::Result;
use crate::kernel::exact::padded;
use crate::kernel::{Cpu, vectorized};
use crate::metric::cosine;

/// Some rows, by number.
#[derive(Clone)]
pub(crate) enum Pick<'a> {
    Range(Range<usize>),
    List(&'a [u32]),
}

impl Pick<'_> {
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

/// A matrix as a fit sees it: weighted, at unit length under cosine, and perhaps a selection of its rows.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub matrix: Matrix<'a>,
    pub metric: Metric,
    /// By row of the matrix.
    pub weights: Option<&'a [f64]>,
    pub weight_scale: WeightScale,
    /// By row of the matrix, under cosine only.
    pub lengths: Option<&'a [f64]>,
    /// The row of the matrix behind each row here.
    pub selection: Option<&'a [u32]>,
}

impl<'a> Rows<'a> {
    pub fn new(matrix: Matrix<'a>, metric: Metric, weights: Option<&'a [f64]>) -> Self {
        Self { matrix, metric, weights, weight_scale: WeightScale::ONE, lengths: None, selection: None }
    }

    /// The given rows of the matrix.
    pub fn select(self, selection: &'a [u32]) -> Self {
        Self { selection: Some(selection), ..self }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.selection.map_or(self.matrix.shape().0, <[u32]>::len)
    }

    #[inline]
    pub fn n_features(&self) -> usize {
        self.matrix.shape().1
    }

    /// Whether work on a row can be confined to its non-zeros.
    pub fn is_sparse(&self) -> bool {
        let (n_rows, n_features) = self.matrix.shape();
        self.metric.is_squared() && n_features > 16 && self.matrix.stored() <= n_rows * n_features / 8
    }

    /// The elements that reading every row touches.
    pub fn size(&self) -> usize {
        self.len() * self.row_size()
    }

    /// The elements that reading a row touches, on average.
    pub fn row_size(&self) -> usize {
        8 + if self.is_sparse() {
            8 * (self.matrix.stored() / self.matrix.shape().0.max(1))
        } else {
            self.n_features()
        }
    }

    /// The most values that any row stores.
    pub fn longest_row(&self) -> usize {
        (0..self.len()).map(|row| self.matrix.stored_in(self.source(row))).max().unwrap_or(0)
    }

    #[inline(always)]
    pub fn source(&self, row: usize) -> usize {
        self.selection.map_or(row, |selection| selection[row] as usize)
    }

    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[self.source(row)])
    }

    /// Whether this is a zero row under cosine.
    #[inline]
    pub fn lacks_direction(&self, row: usize) -> bool {
        self.lengths.is_some_and(|lengths| lengths[self.source(row)] == 0.0)
    }

    /// The row's weight in its centre.
    #[inline]
    pub fn pull(&self, row: usize) -> f64 {
        if self.lacks_direction(row) { 0.0 } else { self.weight(row) }
    }

    /// The row's weight in its centre, in the form that multiplies costs.
    #[inline]
    pub fn scaled_pull(&self, row: usize) -> f64 {
        self.weight_scale.apply(self.pull(row))
    }

    /// The picked rows, padded. `scratch` must have served no other purpose, so that its padding is zero.
    pub fn gather<'s>(&self, cpu: Cpu, pick: Pick, scratch: &'s mut Vec<f64>) -> Result<&'s [f64]> {
        let stride = padded(self.n_features());
        let values = room(scratch, pick.len() * stride)?;
        self.copy(cpu, &pick, stride, values);
        Ok(values)
    }

    /// The picked rows, with nothing between them.
    pub fn read<'s>(&self, cpu: Cpu, pick: Pick, scratch: &'s mut Vec<f64>) -> Result<&'s [f64]>
    where
        'a: 's,
    {
        let n_features = self.n_features();
        if let (Pick::Range(range), None, None) = (&pick, self.selection, self.lengths)
            && self.matrix.is_contiguous()
        {
            return self.matrix.read_contiguous(cpu, range.clone(), scratch);
        }
        let values = room(scratch, pick.len() * n_features)?;
        self.copy(cpu, &pick, n_features, values);
        Ok(values)
    }

    /// Whether [`read_floats`](Self::read_floats) lends a range of rows as float32.
    pub fn lends_float32(&self) -> bool {
        matches!(self.matrix, Matrix::F32(view) if view.is_standard_layout())
            && self.selection.is_none()
            && self.lengths.is_none()
            && !self.is_sparse()
    }

    /// As [`read`](Self::read), but float32 that can be lent is not widened.
    pub fn read_floats<'s>(&self, cpu: Cpu, pick: Pick, scratch: &'s mut Vec<f64>) -> Result<Values<'s>>
    where
        'a: 's,
    {
        Ok(match (&pick, self.matrix) {
            (Pick::Range(range), Matrix::F32(view)) if self.lends_float32() => Values::F32(
                &view.to_slice().unwrap_or_default()[range.start * view.ncols()..range.end * view.ncols()],
            ),
            _ => Values::F64(self.read(cpu, pick, scratch)?),
        })
    }

    /// Writes the picked rows to `values`, `stride` apart. What lies between them must be zero, and stays so.
    pub fn copy(&self, cpu: Cpu, pick: &Pick, stride: usize, values: &mut [f64]) {
        self.matrix.copy_rows(cpu, pick, self.selection, stride, values);
        if let Some(lengths) = self.lengths {
            vectorized!(cpu, _simd => for (index, row) in values.chunks_exact_mut(stride).enumerate() {
                cosine::shrink(row, lengths[self.source(pick.get(index))]);
            });
        }
    }

    /// Appends the row's non-zeros, in column order.
    pub fn push_entries(&self, row: usize, entries: &mut Vec<Entry>) -> Result<()> {
        let row = self.source(row);
        reserve(entries, self.matrix.stored_in(row))?;
        let length = self.lengths.map_or(1.0, |lengths| lengths[row]);
        if length != 0.0 {
            self.matrix.for_each_stored(row, |column, value| {
                let value = if length == 1.0 { value } else { value / length };
                if value != 0.0 {
                    entries.push(Entry { column, value });
                }
            });
        }
        Ok(())
    }

    /// Starts to fetch the batch of `list` that follows batch number `index`.
    pub fn prefetch_ahead(&self, list: &[u32], index: usize, batch_size: usize) {
        if self.n_features() > 4 {
            list.iter()
                .skip((index + 1) * batch_size)
                .take(batch_size)
                .for_each(|&row| self.prefetch(row as usize));
        }
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        self.matrix.prefetch(self.source(row));
    }
}
