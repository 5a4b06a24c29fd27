//! The numbers that one worker's rows have among all rows. Random draws and ties go by these.

use std::ops::Range;

use crate::base::error::Error;

#[derive(Clone, Copy)]
pub(crate) struct Partition {
    /// Its first row here.
    pub start: usize,
    /// That row's number.
    pub first_row: u64,
}

/// Invariant: both fields of the partitions rise, so rows have the order of their numbers.
#[derive(Clone, Copy)]
pub(crate) struct Numbering<'a>(pub &'a [Partition]);

impl Numbering<'_> {
    /// That of rows which are all there are.
    pub const WHOLE: Self = Self(&[Partition { start: 0, first_row: 0 }]);

    #[inline]
    pub fn number(self, row: usize) -> u64 {
        let partition = self.0[self.0.partition_point(|partition| partition.start <= row) - 1];
        partition.first_row + (row - partition.start) as u64
    }

    /// The row that has a number.
    pub fn row(self, number: u64) -> usize {
        let partition = self.0[self.0.partition_point(|partition| partition.first_row <= number) - 1];
        partition.start + (number - partition.first_row) as usize
    }

    /// The error with its row's number, if it names a row.
    pub fn renumber(self, mut error: Error) -> Error {
        if let Error::NotFinite { row, .. } | Error::InvalidWeight { row, .. } = &mut error {
            *row = self.number(*row) as usize;
        }
        error
    }

    /// The number of each partition's first row, with its rows, of which there are `n_rows` in all.
    pub fn partitions(self, n_rows: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let ends = self.0[1..].iter().map(|next| next.start).chain([n_rows]);
        self.0.iter().zip(ends).map(|(partition, end)| (partition.first_row, partition.start..end))
    }
}
