//! Finds the rows of the highest keys. Each thread keeps a heap, and the heaps are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::numbering::Numbering;
use super::scans::BLOCK;
use crate::base::{Result, out_of_memory, reserve};
use crate::data::RankedRow;
use crate::exec::{Executor, blocks};

/// A heap of the rows with the highest keys so far, as (bits of the key, row, label). The next to be evicted
/// is on top.
#[derive(Default)]
pub(crate) struct TopRows(BinaryHeap<(Reverse<u64>, usize, u32)>);

impl TopRows {
    /// The key that a later row must exceed to be among the top `count`.
    pub fn threshold(&self, count: usize) -> f64 {
        self.0
            .peek()
            .filter(|_| self.0.len() >= count)
            .map_or(0.0, |(Reverse(bits), ..)| f64::from_bits(*bits))
    }

    /// Rows must come in rising order, so that the first of equal keys is kept. Only positive keys are
    /// inserted.
    pub fn insert(&mut self, count: usize, key: f64, row: usize, label: u32) -> Result<()> {
        if key > self.threshold(count) {
            self.0.try_reserve(1).map_err(|_| out_of_memory::<RankedRow>(self.0.len()))?;
            self.0.push((Reverse(key.to_bits()), row, label));
            if self.0.len() > count {
                self.0.pop();
            }
        }
        Ok(())
    }

    /// The threads' heaps of the `count` rows with the highest positive key.
    pub fn of(
        n_rows: usize,
        count: usize,
        key_and_label: impl Fn(usize) -> (f64, u32) + Sync,
        exec: &Executor,
    ) -> Result<Vec<Self>> {
        exec.par_fold(8 * n_rows, blocks(0..n_rows, BLOCK), Self::default, |highest, mut block| {
            block.try_for_each(|row| {
                let (key, label) = key_and_label(row);
                highest.insert(count, key, row, label)
            })
        })
    }

    /// The top `wanted` rows of all heaps, in order.
    pub fn merge(
        parts: Vec<Self>,
        wanted: usize,
        numbering: Numbering,
        effective_weight: impl Fn(usize) -> f64,
    ) -> Result<Vec<RankedRow>> {
        let mut rows = Vec::new();
        reserve(&mut rows, parts.iter().map(|part| part.0.len()).sum())?;
        rows.extend(parts.into_iter().flat_map(|part| part.0).map(|(Reverse(bits), row, label)| RankedRow {
            row: numbering.number(row),
            key: f64::from_bits(bits),
            label: label.into(),
            effective_weight: effective_weight(row),
        }));
        rows.sort_unstable_by(RankedRow::order);
        rows.truncate(wanted);
        Ok(rows)
    }
}
