//! The answers that take one read of the rows, in their given order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::repeat;

use super::{Choice, Chosen, Oversample, Reply};
use crate::Metric;
use crate::buffer::{collect, out_of_memory, reserve, room};
use crate::centers::Centers;
use crate::data::{CopiedRows, Pick, Rows, Survey};
use crate::error::Result;
use crate::price::{Labels, price_rows};
use crate::referee::CLEAR_GAP;
use crate::seed::{Nearest, mix, uniform};
use crate::team::{Team, blocks};
use crate::update::{Grid, Totals};

const BLOCK: usize = 1 << 14;

pub(crate) struct Queries<'a> {
    pub rows: &'a Rows<'a>,
    pub team: &'a Team<'a>,
    pub first_row: u64,
}

/// The rows of the highest keys so far, as (key's bits, row, label), with the first to go on top.
#[derive(Default)]
struct Highest(BinaryHeap<(Reverse<u64>, usize, u32)>);

impl Highest {
    /// The key that a later row must beat to be among `count`.
    fn threshold(&self, count: usize) -> f64 {
        self.0
            .peek()
            .filter(|_| self.0.len() >= count)
            .map_or(0.0, |(Reverse(bits), ..)| f64::from_bits(*bits))
    }

    /// Rows come in rising order, and keys that are not positive never count.
    fn offer(&mut self, count: usize, key: f64, row: usize, label: u32) -> Result<()> {
        if key > self.threshold(count) {
            self.0.try_reserve(1).map_err(|_| out_of_memory::<Chosen>(self.0.len()))?;
            self.0.push((Reverse(key.to_bits()), row, label));
            if self.0.len() > count {
                self.0.pop();
            }
        }
        Ok(())
    }
}

impl Queries<'_> {
    pub fn costliest(&self, centers: &Centers, labels: Labels) -> Result<Reply> {
        let count = centers.len();
        let parts = price_rows(
            (self.rows, centers, self.team),
            labels,
            repeat(()),
            |highest: &mut Highest, (), priced| {
                for ((row, &label), &estimate) in priced.block.zip(priced.labels).zip(priced.costs) {
                    if estimate * (1.0 + CLEAR_GAP) > highest.threshold(count) && self.rows.pull(row) > 0.0 {
                        priced.referee.load(row)?;
                        highest.offer(count, priced.referee.cost(label as usize)?, row, label)?;
                    }
                }
                Ok(())
            },
        )?;
        self.choose(parts, count)
    }

    pub fn score(&self, centers: &Centers, labels: Labels, fingerprints: bool) -> Result<Reply> {
        let parts = price_rows(
            (self.rows, centers, self.team),
            labels,
            repeat(()),
            |reply: &mut Reply, (), priced| {
                match self.rows.weights {
                    None => reply.sum.add_all(priced.costs),
                    Some(_) => priced.block.clone().zip(priced.costs).for_each(|(row, cost)| {
                        reply.sum.add(self.rows.weight_scale.apply(self.rows.weight(row)) * cost)
                    }),
                }
                if fingerprints {
                    let fingerprints = room(&mut reply.fingerprints, centers.len())?;
                    for (row, &label) in priced.block.zip(priced.labels) {
                        let sum = &mut fingerprints[label as usize];
                        *sum = sum.wrapping_add(mix(0, self.first_row + row as u64));
                    }
                }
                Ok(())
            },
        )?;
        Reply::merge_all(parts, self.team)
    }

    pub fn spread(&self, mean: &Centers) -> Result<Reply> {
        let rows = Rows { metric: Metric::Euclidean, ..*self.rows };
        let parts = price_rows(
            (&rows, mean, self.team),
            Labels::default(),
            repeat(()),
            |reply: &mut Reply, (), priced| {
                match (rows.weights, rows.lengths) {
                    (None, None) => reply.sum.add_all(priced.costs),
                    _ => priced
                        .block
                        .zip(priced.costs)
                        .for_each(|(row, cost)| reply.sum.add(rows.scaled_pull(row) * cost)),
                }
                Ok(())
            },
        )?;
        Reply::merge_all(parts, self.team)
    }

    /// Each row waits an exponential time at the rate of its pull, and the first to arrive are taken.
    pub fn sample(&self, seed: u64, count: usize) -> Result<Reply> {
        self.highest(count, |row| {
            let wait = -(1.0 - uniform(seed, self.first_row + row as u64)).ln();
            if self.rows.pull(row) > 0.0 {
                (self.rows.scaled_pull(row) / wait.abs()).max(f64::MIN_POSITIVE)
            } else {
                0.0
            }
        })
    }

    pub fn oversample(&self, nearest: &Nearest, step: Oversample, survey: &Survey) -> Result<Reply> {
        let rows = self.rows;
        let mass = |row: usize| rows.scaled_pull(row) * nearest.costs[row];
        match step {
            Oversample::Potential => {
                let parts = self.team.run(
                    4 * rows.len(),
                    blocks(0..rows.len(), BLOCK),
                    Reply::default,
                    |reply, block| {
                        block.for_each(|row| reply.sum.add(mass(row)));
                        Ok(())
                    },
                )?;
                Reply::merge_all(parts, self.team)
            }
            Oversample::Draw { expected, potential } => {
                let seed = mix(nearest.seed, nearest.rounds as u64);
                let drawn = |row: usize| {
                    uniform(seed, self.first_row + row as u64) < mass(row) / potential * expected
                };
                self.highest(usize::MAX, |row| f64::from(drawn(row)))
            }
            Oversample::Weigh => {
                let mut totals = Totals::new(Grid::new(survey).without_columns(), nearest.candidates)?;
                for block in blocks(0..rows.len(), BLOCK) {
                    self.team.checkpoint()?;
                    for row in block.filter(|&row| rows.pull(row) > 0.0) {
                        let (grid, record) = totals.record_mut(nearest.labels[row] as usize);
                        grid.add_entries(record, std::iter::empty(), rows.pull(row), 1);
                    }
                }
                Ok(Reply { totals: Some(totals), ..Reply::default() })
            }
        }
    }

    fn highest(&self, count: usize, key: impl Fn(usize) -> f64 + Sync) -> Result<Reply> {
        let parts = self.team.run(
            8 * self.rows.len(),
            blocks(0..self.rows.len(), BLOCK),
            Highest::default,
            |highest, mut block| block.try_for_each(|row| highest.offer(count, key(row), row, 0)),
        )?;
        self.choose(parts, count)
    }

    fn choose(&self, parts: Vec<Highest>, wanted: usize) -> Result<Reply> {
        let mut rows = Vec::new();
        reserve(&mut rows, parts.iter().map(|part| part.0.len()).sum())?;
        rows.extend(parts.into_iter().flat_map(|part| part.0).map(|(Reverse(bits), row, label)| Chosen {
            row: self.first_row + row as u64,
            key: f64::from_bits(bits),
            label: label.into(),
            pull: self.rows.pull(row),
        }));
        rows.sort_unstable_by(Chosen::order);
        rows.truncate(wanted);
        let (list, mut values) =
            (collect(rows.iter().map(|row| (row.row - self.first_row) as u32))?, CopiedRows::default());
        values.extend(self.rows, Pick::List(&list), self.team)?;
        Ok(Reply { chosen: Choice { rows, values, wanted }, ..Reply::default() })
    }
}
