//! The rows that travel to the loop: those of the highest keys, among the rows of any number of workers.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::buffer::reserve;
use crate::data::{CopiedRows, Pick};
use crate::error::Result;
use crate::team::Team;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Chosen {
    /// Among all rows, not only one worker's.
    pub row: u64,
    pub key: f64,
    pub label: u64,
    pub pull: f64,
}

impl Chosen {
    /// Higher keys come first, and then lower rows.
    pub fn order(&self, other: &Self) -> Ordering {
        other.key.total_cmp(&self.key).then(self.row.cmp(&other.row))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Choice {
    /// In their [order](Chosen::order).
    #[serde(with = "crate::wire")]
    pub rows: Vec<Chosen>,
    /// The values of each of `rows`.
    pub values: CopiedRows,
    /// The most rows that a merge keeps.
    pub wanted: usize,
}

impl Choice {
    pub fn merge(self, other: Self, team: &Team) -> Result<Self> {
        if self.rows.is_empty() || other.rows.is_empty() {
            return Ok(if self.rows.is_empty() { other } else { self });
        }
        let count = self.wanted.min(self.rows.len() + other.rows.len());
        let (mut merged, sides, mut taken) =
            (Self { wanted: self.wanted, ..Self::default() }, [self, other], [0, 0]);
        reserve(&mut merged.rows, count)?;
        team.in_turn(sides[0].values.rows().row_size(), 0..count, |_| {
            let side = match (sides[0].rows.get(taken[0]), sides[1].rows.get(taken[1])) {
                (Some(first), Some(second)) => usize::from(first.order(second).is_gt()),
                (first, _) => usize::from(first.is_none()),
            };
            let place = taken[side];
            taken[side] += 1;
            merged.rows.push(sides[side].rows[place]);
            merged.values.extend(&sides[side].values.rows(), Pick::Range(place..place + 1), team)
        })?;
        Ok(merged)
    }
}
