//! Deduplication, which saves passes the work on repeated rows: equal rows become one row with a count of
//! copies.
//!
//! Only assignment and the cluster sums see the result.

use std::ops::Range;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::order::Order;
use super::point_buffer::rows_per_buffer;
use super::rows::{RowSet, Rows};
use crate::base::{Buffer, Result, collect, out_of_memory, reserve};
use crate::exec::{Executor, blocks};
use crate::kernel::Cpu;

/// The size of the sample that decides whether deduplication is tried.
const SAMPLE: usize = 2048;
/// Blocks of this many rows are deduplicated in parallel. Their distinct rows are then merged on one thread.
const BLOCK: usize = 1 << 17;

/// An order with one row for each distinct value, if `rows` have no weights and that at least halves their
/// number.
pub(crate) fn deduplicate(rows: &Rows, exec: &Executor) -> Result<Option<Order>> {
    if rows.len() < SAMPLE || rows.weights.is_some() || !sample_has_duplicates(rows, exec)? {
        return Ok(None);
    }
    let mut position = Buffer::<u32>::zeroed(rows.len())?;
    let mut parts = collect(blocks(0..rows.len(), BLOCK).map(|_| Distinct::new(rows.n_features())))?;
    let tasks = blocks(0..rows.len(), BLOCK).zip(position.chunks_mut(BLOCK)).zip(&mut parts);
    exec.par_for_each(4 * rows.read_work(), tasks, |((range, position), part)| {
        part.reserve(SAMPLE)?;
        part.insert_rows(exec.cpu, rows, range, position)?;
        part.table = HashTable::new();
        Ok(())
    })?;
    let survivors = parts.iter().map(|part| part.rows.len()).sum();
    if survivors > rows.len() / 4 * 3 {
        return Ok(None);
    }
    let mut all = Distinct::new(rows.n_features());
    let mut renumberings = Vec::new();
    // Reserve everything now, because rehashing a growing table cannot be interrupted.
    all.reserve(survivors)?;
    reserve(&mut renumberings, parts.len())?;
    for part in parts {
        exec.checkpoint()?;
        let survivors = part.values.chunks_exact(rows.n_features()).zip(part.rows.iter().zip(&part.copies));
        renumberings
            .push(collect(survivors.map(|(values, (&row, &copies))| all.insert(values, row, copies)))?);
    }
    if all.rows.len() > rows.len() / 2 {
        return Ok(None);
    }
    exec.par_for_each(
        rows.len(),
        position.chunks_mut(BLOCK).zip(renumberings),
        |(position, renumbering)| {
            position.iter_mut().for_each(|position| *position = renumbering[*position as usize]);
            Ok(())
        },
    )?;
    Ok(Some(Order { selection: rows.select(all.rows, exec)?, copies: Some(all.copies), positions: position }))
}

fn sample_has_duplicates(rows: &Rows, exec: &Executor) -> Result<bool> {
    let sample =
        rows.select(collect((0..SAMPLE).map(|index| (index * rows.len() / SAMPLE) as u32))?, exec)?;
    let mut distinct = Distinct::new(rows.n_features());
    distinct.reserve(SAMPLE)?;
    distinct.insert_rows(exec.cpu, &rows.view(&sample), 0..SAMPLE, &mut [0; SAMPLE])?;
    Ok(distinct.rows.len() < SAMPLE - SAMPLE / 16)
}

/// A hash set of rows. `table` holds positions in the other fields, which have each distinct row's bits, the
/// number of its first occurrence, and its count of copies.
struct Distinct {
    n_features: usize,
    table: HashTable<u32>,
    values: Vec<u64>,
    rows: Vec<u32>,
    copies: Vec<u32>,
}

impl Distinct {
    fn new(n_features: usize) -> Self {
        Self { n_features, table: HashTable::new(), values: Vec::new(), rows: Vec::new(), copies: Vec::new() }
    }

    /// Makes room for `count` more calls of [`insert`](Self::insert).
    fn reserve(&mut self, count: usize) -> Result<()> {
        let stored = |position: &u32| &self.values[*position as usize * self.n_features..][..self.n_features];
        let len = self.rows.len() + count;
        self.table
            .try_reserve(count, |position| hash(stored(position)))
            .map_err(|_| out_of_memory::<u32>(len))?;
        reserve(&mut self.values, count * self.n_features)?;
        reserve(&mut self.rows, count)?;
        reserve(&mut self.copies, count)
    }

    fn insert_rows(
        &mut self,
        cpu: Cpu,
        rows: &Rows,
        range: Range<usize>,
        positions: &mut [u32],
    ) -> Result<()> {
        let size = rows_per_buffer(self.n_features);
        let mut scratch = Vec::new();
        for (block, positions) in blocks(range, size).zip(positions.chunks_mut(size)) {
            self.reserve(block.len())?;
            let values: &[u64] =
                bytemuck::cast_slice(rows.read(cpu, RowSet::Range(block.clone()), &mut scratch)?);
            for ((row, values), position) in block.zip(values.chunks_exact(self.n_features)).zip(positions) {
                *position = self.insert(values, row as u32, 1);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn insert(&mut self, values: &[u64], row: u32, copies: u32) -> u32 {
        let stored = |position: &u32| &self.values[*position as usize * self.n_features..][..self.n_features];
        let same = |position: &u32| stored(position).iter().zip(values).all(|(a, b)| a == b);
        match self.table.entry(hash(values), same, |position| hash(stored(position))) {
            Entry::Occupied(found) => {
                self.copies[*found.get() as usize] += copies;
                *found.get()
            }
            Entry::Vacant(vacant) => {
                let position = *vacant.insert(self.rows.len() as u32).get();
                self.values.extend_from_slice(values);
                self.rows.push(row);
                self.copies.push(copies);
                position
            }
        }
    }
}

#[inline(always)]
fn hash(values: &[u64]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(values))
}
