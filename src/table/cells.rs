//! A table's cells, copied row by row from the user's columns. A pass reads scattered rows, and each of those
//! is then a few cache lines, in place of one for each column.

use std::ops::Range;

use ndarray::{ArrayView1, s};

use crate::base::{
    Buffer, Error, ExactSum, Result, check_limits, collect, filled, push, require, require_shape, zeros,
};
use crate::data::summarise_weights;
use crate::exec::{Executor, blocks};

pub(super) const NOTHING_TO_CLUSTER: &str =
    "X has nothing to cluster: each of its columns is constant, is empty or has the weight 0.";

/// Where each column's features are in a centre.
///
/// A categorical cell is stored as its *slot*: its level's feature, or for a missing cell the width plus the
/// column's position among the categorical ones. Slots index the tabulated terms, and the tallies of the
/// sums.
#[derive(PartialEq)]
pub(crate) struct Layout {
    pub n_numbers: usize,
    /// The features of each column. The numeric columns come first, and have one each.
    pub features: Vec<Range<usize>>,
    pub width: usize,
}

impl Layout {
    pub fn new(n_numbers: usize, n_levels: &[usize]) -> Result<Self> {
        let (mut features, mut width) = (Vec::new(), 0_usize);
        for count in std::iter::repeat_n(1, n_numbers).chain(n_levels.iter().copied()) {
            let start = width;
            width = width.saturating_add(count);
            push(&mut features, start..width)?;
        }
        check_limits(0, width)?;
        require(width > 0, NOTHING_TO_CLUSTER)?;
        Ok(Self { n_numbers, features, width })
    }

    /// The features of each categorical column.
    pub fn categories(&self) -> &[Range<usize>] {
        &self.features[self.n_numbers..]
    }

    pub fn n_slots(&self) -> usize {
        self.width + self.categories().len()
    }

    pub fn n_tallies(&self) -> usize {
        self.n_slots() + self.n_numbers.next_multiple_of(8)
    }
}

/// The user's columns. NaN is a missing number, and a code that is no level's is a missing level.
pub(crate) struct Columns<'a> {
    pub n_rows: usize,
    pub numbers: Vec<ArrayView1<'a, f64>>,
    pub codes: Vec<ArrayView1<'a, i32>>,
    pub weights: Option<ArrayView1<'a, f64>>,
}

/// The range of a numeric column, over the rows of positive weight. With no value, `min > max`.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub min: f64,
    pub max: f64,
    /// The least magnitude that is not zero.
    pub smallest: f64,
}

impl Extent {
    const EMPTY: Self = Self { min: f64::INFINITY, max: f64::NEG_INFINITY, smallest: f64::INFINITY };

    /// Comparisons with NaN are false, so a missing value changes nothing.
    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.min = if other.min < self.min { other.min } else { self.min };
        self.max = if other.max > self.max { other.max } else { self.max };
        self.smallest = if other.smallest < self.smallest { other.smallest } else { self.smallest };
    }

    #[inline(always)]
    fn of(value: f64) -> Self {
        Self { min: value, max: value, smallest: if value == 0.0 { f64::INFINITY } else { value.abs() } }
    }

    pub fn magnitude(&self) -> f64 {
        self.max.max(-self.min).max(0.0)
    }

    /// Whether the values differ by no more than a few roundings, as 0.3 and 0.1 + 0.2 do.
    pub fn is_constant(&self) -> bool {
        self.range() <= 4.0 * f64::EPSILON * self.magnitude()
    }

    pub fn range(&self) -> f64 {
        (self.max - self.min).max(0.0)
    }
}

pub(crate) struct Cells {
    pub n_rows: usize,
    n_numbers: usize,
    n_categories: usize,
    /// Eight spare values follow the last row, so that any row can be read in whole vectors.
    numbers: Buffer<f64>,
    slots: Buffer<u32>,
    pub extents: Vec<Extent>,
    weights: Option<Vec<f64>>,
    /// As in [`Stats`](crate::data::Stats).
    pub weight_bits: Option<(i32, i32)>,
    pub total_weight: ExactSum,
}

impl Cells {
    pub fn new(columns: &Columns, layout: &Layout, exec: &Executor) -> Result<Self> {
        let (n_rows, n_numbers, n_categories) = (columns.n_rows, layout.n_numbers, layout.categories().len());
        check_limits(n_rows, layout.width)?;
        require_shape("numeric columns", columns.numbers.len(), n_numbers)?;
        require_shape("categorical columns", columns.codes.len(), n_categories)?;
        let lengths = columns.numbers.iter().chain(&columns.weights).map(|column| column.len());
        let mut lengths = lengths.chain(columns.codes.iter().map(|column| column.len()));
        lengths.try_for_each(|length| require_shape("rows in a column", length, n_rows))?;
        let weights = columns.weights.map(|weights| collect(weights.iter().copied())).transpose()?;
        let (weight_bits, total_weight) =
            summarise_weights(n_rows, weights.as_ref().map(|weights| |row| weights[row]), exec)?;
        let mut numbers = Buffer::zeroed(n_rows * n_numbers + 8)?;
        let extents = copy_numbers(&columns.numbers, weights.as_deref(), n_rows, &mut numbers, exec)?;
        if extents.iter().any(|extent| extent.magnitude() > f64::MAX / 8.0) {
            return Err(Error::TooLarge);
        }
        let mut slots = Buffer::zeroed(n_rows * n_categories)?;
        copy_codes(&columns.codes, layout, n_rows, &mut slots, exec)?;
        Ok(Self {
            n_rows,
            n_numbers,
            n_categories,
            numbers,
            slots,
            extents,
            weights,
            weight_bits,
            total_weight,
        })
    }

    pub(super) fn rows(&self) -> CellRows<'_> {
        CellRows {
            n_numbers: self.n_numbers,
            n_categories: self.n_categories,
            numbers: &self.numbers,
            slots: &self.slots,
        }
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// The work of reading one row.
    pub fn row_work(&self) -> usize {
        8 + self.n_numbers + self.n_categories
    }
}

/// The cells as plain slices, which an inner loop reads with fewer instructions than a [`Buffer`].
#[derive(Clone, Copy)]
pub(super) struct CellRows<'a> {
    pub n_numbers: usize,
    n_categories: usize,
    numbers: &'a [f64],
    slots: &'a [u32],
}

impl<'a> CellRows<'a> {
    #[inline(always)]
    pub fn numbers(self, row: usize) -> &'a [f64] {
        &self.numbers[row * self.n_numbers..][..self.n_numbers]
    }

    /// The row's numbers in whole vectors. The values past its own mean nothing.
    #[inline(always)]
    pub fn number_vectors(self, row: usize) -> &'a [[f64; 8]] {
        &self.numbers[row * self.n_numbers..].as_chunks().0[..self.n_numbers.div_ceil(8)]
    }

    #[inline(always)]
    pub fn slots(self, row: usize) -> &'a [u32] {
        &self.slots[row * self.n_categories..][..self.n_categories]
    }
}

/// The rows that are copied at a time. They stay in the cache while each of their columns is written.
fn block_size(n_columns: usize) -> usize {
    ((1 << 14) / n_columns).max(32)
}

fn copy_numbers(
    columns: &[ArrayView1<f64>],
    weights: Option<&[f64]>,
    n_rows: usize,
    numbers: &mut [f64],
    exec: &Executor,
) -> Result<Vec<Extent>> {
    let width = columns.len().max(1);
    let tasks = blocks(0..n_rows, block_size(width)).zip(numbers.chunks_mut(block_size(width) * width));
    let parts = exec.par_fold(n_rows * columns.len(), tasks, Vec::new, |extents, (block, numbers)| {
        if extents.is_empty() {
            *extents = filled(columns.len(), Extent::EMPTY)?;
        }
        for (position, column) in columns.iter().enumerate() {
            let cells = numbers[position..].iter_mut().step_by(width);
            cells.zip(column.slice(s![block.clone()])).for_each(|(cell, &value)| *cell = value);
        }
        for (row, values) in block.zip(numbers.chunks_exact(width)) {
            if weights.is_none_or(|weights| weights[row] > 0.0) {
                extents.iter_mut().zip(values).for_each(|(extent, &value)| extent.merge(Extent::of(value)));
            }
        }
        Ok(())
    })?;
    let mut extents = filled(columns.len(), Extent::EMPTY)?;
    for part in parts {
        extents.iter_mut().zip(part).for_each(|(extent, other)| extent.merge(other));
    }
    Ok(extents)
}

fn copy_codes(
    columns: &[ArrayView1<i32>],
    layout: &Layout,
    n_rows: usize,
    slots: &mut [u32],
    exec: &Executor,
) -> Result<()> {
    let width = columns.len().max(1);
    let tasks = blocks(0..n_rows, block_size(width)).zip(slots.chunks_mut(block_size(width) * width));
    exec.par_for_each(n_rows * columns.len(), tasks, |(block, slots)| {
        for (position, (column, levels)) in columns.iter().zip(layout.categories()).enumerate() {
            let (first, count, missing) =
                (levels.start as u32, levels.len() as u32, (layout.width + position) as u32);
            for (slot, &code) in
                slots[position..].iter_mut().step_by(width).zip(column.slice(s![block.clone()]))
            {
                *slot = std::hint::select_unpredictable(
                    (code as u32) < count,
                    first.wrapping_add(code as u32),
                    missing,
                );
            }
        }
        Ok(())
    })
}

/// A value of `first` and one of `second` for each numeric column, in the whole vectors of
/// [`CellRows::number_vectors`]. `second` may be longer.
pub(super) fn paired_vectors(first: &[f64], second: &[f64]) -> Result<Vec<[[f64; 8]; 2]>> {
    let mut vectors = zeros::<[[f64; 8]; 2]>(first.len().div_ceil(8))?;
    for (column, (&first, &second)) in first.iter().zip(second).enumerate() {
        (vectors[column / 8][0][column % 8], vectors[column / 8][1][column % 8]) = (first, second);
    }
    Ok(vectors)
}
