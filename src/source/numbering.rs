//! Maps the rows of a shard to their numbers among all rows of a distributed fit.
//!
//! Random draws and ties go by those numbers, so that no result depends on the partitioning.

use std::ops::Range;

use crate::base::Error;

#[derive(Clone, Copy)]
pub(crate) struct Partition {
    /// The index of the partition's first row within the shard.
    pub start: usize,
    /// The number of that row among all rows.
    pub first_row: u64,
}

/// Invariant: `start` and `first_row` both rise from one partition to the next, so numbers rise with the
/// rows.
#[derive(Clone, Copy)]
pub(crate) struct Numbering<'a>(pub &'a [Partition]);

impl Numbering<'_> {
    /// The identity, for rows that are not a shard of a larger set.
    pub const WHOLE: Self = Self(&[Partition { start: 0, first_row: 0 }]);

    #[inline]
    pub fn number(self, row: usize) -> u64 {
        let partition = self.0[self.0.partition_point(|partition| partition.start <= row) - 1];
        partition.first_row + (row - partition.start) as u64
    }

    /// The inverse of [`number`](Self::number).
    pub fn row(self, number: u64) -> usize {
        let partition = self.0[self.0.partition_point(|partition| partition.first_row <= number) - 1];
        partition.start + (number - partition.first_row) as usize
    }

    /// Replaces the row that an error names by its number among all rows.
    pub fn renumber(self, mut error: Error) -> Error {
        if let Error::NotFinite { row, .. } | Error::InvalidWeight { row, .. } = &mut error {
            *row = self.number(*row) as usize;
        }
        error
    }

    /// Each partition's `first_row`, and its range within a shard of `n_rows`.
    pub fn partitions(self, n_rows: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let ends = self.0[1..].iter().map(|next| next.start).chain([n_rows]);
        self.0.iter().zip(ends).map(|(partition, end)| (partition.first_row, partition.start..end))
    }
}
