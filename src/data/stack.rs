//! Presents several arrays as one matrix, without a copy: the files of a scan, or a Dask worker's partitions.

use std::mem::discriminant;

use super::float::Float;
use super::matrix::Matrix;
use super::rows::RowSet;
use crate::base::{Result, collect, require, require_shape};
use crate::kernel::Cpu;

/// The most scattered rows that are copied in one call.
const MAX_RUN: usize = 64;

pub(crate) struct Stack<'a> {
    pub(super) parts: &'a [Matrix<'a>],
    /// The first row of each part.
    starts: Vec<usize>,
    /// Entry `i` is the part that has row `i << shift`. It leaves few parts to search for any row.
    index: Vec<usize>,
    shift: u32,
    pub(super) shape: (usize, usize),
    pub(super) stored: usize,
    pub(super) bytes: usize,
}

impl<'a> Stack<'a> {
    /// No part may be itself a stack, or be empty beside others.
    pub fn new(parts: &'a [Matrix<'a>]) -> Result<Self> {
        // Python empties its list of mapped arrays at the end of a call, to free their scratch file.
        require(!parts.is_empty(), "The rows are no longer available.")?;
        let kind = |part: &Matrix<'a>| (discriminant(part), part.is_float32());
        let n_features = parts[0].shape().1;
        for part in parts {
            require(kind(part) == kind(&parts[0]), "The partitions have different types.")?;
            require_shape("features", part.shape().1, n_features)?;
        }
        let mut starts = collect(parts.iter().map(|part| part.shape().0))?;
        let n_rows = starts.iter_mut().fold(0, |start, len| start + std::mem::replace(len, start));
        let shift = (n_rows / (4 * parts.len())).max(1).ilog2();
        let part_of = |entry: usize| starts.partition_point(|&start| start <= entry << shift) - 1;
        let index = collect((0..(n_rows >> shift) + 2).map(part_of))?;
        let stored = parts.iter().map(Matrix::stored).sum();
        let bytes = parts.iter().map(Matrix::bytes).sum();
        Ok(Self { parts, starts, index, shift, shape: (n_rows, n_features), stored, bytes })
    }

    /// A single part is read as itself, which spares the search for each row's part.
    pub fn matrix(&'a self) -> Matrix<'a> {
        if let [part] = self.parts { *part } else { Matrix::Stacked(self) }
    }

    /// The part that holds a row, and the row's number in it.
    #[inline(never)]
    pub(super) fn locate(&self, row: usize) -> (&Matrix<'a>, usize) {
        let (first, last) = (self.index[row >> self.shift], self.index[(row >> self.shift) + 1]);
        let part = first + self.starts[first + 1..=last].partition_point(|&start| start <= row);
        (&self.parts[part], row - self.starts[part])
    }

    /// [`Matrix::copy_rows`] for the rows `source(0)`, `source(1)` and so on. Rows that follow one another
    /// within a part are copied in one call.
    pub(super) fn copy_rows<T: Float>(
        &self,
        cpu: Cpu,
        source: &dyn Fn(usize) -> usize,
        consecutive: bool,
        stride: usize,
        wide: &mut [T],
    ) {
        let count = wide.len() / stride;
        let (mut done, mut list) = (0, [0; MAX_RUN]);
        while done < count {
            let (part, row) = self.locate(source(done));
            let (start, len) = (source(done) - row, part.shape().0);
            let run = if consecutive {
                RowSet::Range(row..len.min(row + count - done))
            } else {
                let in_part =
                    (done..count).map(|next| source(next).wrapping_sub(start)).take_while(|&row| row < len);
                let n_listed = list.iter_mut().zip(in_part).map(|(slot, row)| *slot = row as u32).count();
                RowSet::List(&list[..n_listed])
            };
            part.copy_rows(cpu, &run, None, stride, &mut wide[done * stride..][..run.len() * stride]);
            done += run.len();
        }
    }
}
