//! The rows of positive pull, by cluster.

use crate::buffer::{Buffer, zeros};
use crate::data::Rows;
use crate::error::Result;
use crate::team::Team;

pub(crate) struct Members {
    /// By cluster, and within a cluster in their given order.
    rows: Buffer<u32>,
    /// Where each cluster ends in `rows`.
    ends: Vec<u32>,
}

impl Members {
    /// A counting sort by `labels`.
    pub fn new(rows: &Rows, labels: &[u32], n_clusters: usize, team: &Team) -> Result<Self> {
        let pulling = || (0..).zip(labels).filter(|(row, _)| rows.pull(*row as usize) > 0.0);
        let mut ends = zeros::<u32>(n_clusters)?;
        team.in_turn(2, pulling(), |(_, &label)| {
            ends[label as usize] += 1;
            Ok(())
        })?;
        // Each cluster begins empty, where the one before it will end.
        let count = ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
        let mut sorted = Buffer::zeroed(count as usize)?;
        let places: &mut [u32] = &mut sorted;
        team.in_turn(8, pulling(), |(row, &label)| {
            places[ends[label as usize] as usize] = row;
            ends[label as usize] += 1;
            Ok(())
        })?;
        Ok(Self { rows: sorted, ends })
    }

    pub fn of(&self, cluster: usize) -> &[u32] {
        let start = cluster.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.rows[start as usize..self.ends[cluster] as usize]
    }
}
