//! The rows, however users hold them. Everything above this module reads float64.

mod extremes;
mod fold;
mod matrix;
mod order;
mod spatial;
mod survey;
mod tile;

use std::ops::Range;

pub(crate) use fold::fold_duplicates;
#[cfg(feature = "python")]
pub(crate) use matrix::{Csr, Indices};
pub(crate) use matrix::{Entry, Matrix, Values};
pub(crate) use order::Order;
pub(crate) use spatial::{MOST_SPATIAL_FEATURES, sort_in_space};
#[cfg(feature = "python")]
pub(crate) use survey::check_limits;
pub(crate) use survey::{Survey, magnitude_bits, measure_lengths};
pub(crate) use tile::Tile;

use crate::Metric;
use crate::buffer::room;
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
    /// By row of the matrix, under cosine only.
    pub lengths: Option<&'a [f64]>,
    /// The row of the matrix behind each row here.
    pub selection: Option<&'a [u32]>,
}

impl<'a> Rows<'a> {
    pub fn new(matrix: Matrix<'a>, metric: Metric, weights: Option<&'a [f64]>) -> Self {
        Self { matrix, metric, weights, lengths: None, selection: None }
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
        let per_row = self.matrix.stored() / self.matrix.shape().0.max(1);
        self.len() * (8 + if self.is_sparse() { 8 * per_row } else { self.n_features() })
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

    /// The picked rows, padded. `scratch` must have served no other purpose, so that its padding is zero.
    pub fn gather<'s>(&self, cpu: Cpu, pick: Pick, scratch: &'s mut Vec<f64>) -> &'s [f64] {
        let stride = padded(self.n_features());
        let values = room(scratch, pick.len() * stride);
        self.copy(cpu, &pick, stride, values);
        values
    }

    /// The picked rows, with nothing between them.
    pub fn read<'s>(&self, cpu: Cpu, pick: Pick, scratch: &'s mut Vec<f64>) -> &'s [f64]
    where
        'a: 's,
    {
        let n_features = self.n_features();
        if let (Pick::Range(range), None, None) = (&pick, self.selection, self.lengths)
            && self.matrix.is_contiguous()
        {
            return self.matrix.read_contiguous(cpu, range.clone(), scratch);
        }
        let values = room(scratch, pick.len() * n_features);
        self.copy(cpu, &pick, n_features, values);
        values
    }

    /// Whether [`read_floats`](Self::read_floats) lends a range of rows as float32.
    pub fn lends_float32(&self) -> bool {
        matches!(self.matrix, Matrix::F32(view) if view.is_standard_layout())
            && self.selection.is_none()
            && self.lengths.is_none()
            && !self.is_sparse()
    }

    /// As [`read`](Self::read), but float32 that can be lent is not widened.
    pub fn read_floats<'s>(&self, cpu: Cpu, pick: Pick, scratch: &'s mut Vec<f64>) -> Values<'s>
    where
        'a: 's,
    {
        match (&pick, self.matrix) {
            (Pick::Range(range), Matrix::F32(view)) if self.lends_float32() => Values::F32(
                &view.to_slice().unwrap_or_default()[range.start * view.ncols()..range.end * view.ncols()],
            ),
            _ => Values::F64(self.read(cpu, pick, scratch)),
        }
    }

    fn copy(&self, cpu: Cpu, pick: &Pick, stride: usize, values: &mut [f64]) {
        self.matrix.copy_rows(cpu, pick, self.selection, stride, values);
        if let Some(lengths) = self.lengths {
            vectorized!(cpu, _simd => for (index, row) in values.chunks_exact_mut(stride).enumerate() {
                cosine::shrink(row, lengths[self.source(pick.get(index))]);
            });
        }
    }

    /// Appends the row's non-zeros, in column order.
    pub fn push_entries(&self, row: usize, entries: &mut Vec<Entry>) {
        let row = self.source(row);
        let length = self.lengths.map_or(1.0, |lengths| lengths[row]);
        if length != 0.0 {
            self.matrix.for_each_stored(row, |column, value| {
                let value = if length == 1.0 { value } else { value / length };
                if value != 0.0 {
                    entries.push(Entry { column, value });
                }
            });
        }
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
