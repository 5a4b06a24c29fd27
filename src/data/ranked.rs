//! The top-m rows by some key, with their values, in a form that merges across workers.
//!
//! The key is a cost for relocation, and a random draw for sampling.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::copied::CopiedRows;
use super::rows::RowSet;
use crate::base::{Result, reserve};
use crate::exec::Executor;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RankedRow {
    /// The row's number among the rows of all workers.
    pub row: u64,
    pub key: f64,
    pub label: u64,
    pub effective_weight: f64,
}

impl RankedRow {
    /// Higher keys come first, and then lower rows.
    pub fn order(&self, other: &Self) -> Ordering {
        other.key.total_cmp(&self.key).then(self.row.cmp(&other.row))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RankedRows {
    /// Sorted by [`RankedRow::order`].
    #[serde(with = "crate::base::wire")]
    pub rows: Vec<RankedRow>,
    /// The values of each of `rows`.
    pub values: CopiedRows,
    /// The most rows that a merge keeps.
    pub wanted: usize,
}

impl RankedRows {
    pub fn merge(self, other: Self, exec: &Executor) -> Result<Self> {
        if self.rows.is_empty() || other.rows.is_empty() {
            return Ok(if self.rows.is_empty() { other } else { self });
        }
        let count = self.wanted.min(self.rows.len() + other.rows.len());
        let mut merged = Self { wanted: self.wanted, ..Self::default() };
        let sides = [self, other];
        let mut taken = [0, 0];
        reserve(&mut merged.rows, count)?;
        exec.try_for_each(sides[0].values.rows().row_work(), 0..count, |_| {
            let side = match (sides[0].rows.get(taken[0]), sides[1].rows.get(taken[1])) {
                (Some(first), Some(second)) => usize::from(first.order(second).is_gt()),
                (first, _) => usize::from(first.is_none()),
            };
            let rank = taken[side];
            taken[side] += 1;
            merged.rows.push(sides[side].rows[rank]);
            merged.values.extend(&sides[side].values.rows(), RowSet::Range(rank..rank + 1), exec)
        })?;
        Ok(merged)
    }
}
