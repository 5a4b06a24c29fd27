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
use crate::base::{Buffer, Result, collect, filled, out_of_memory, push, reserve, zeros};
use crate::exec::{Executor, blocks};
use crate::kernel::Cpu;

/// The size of the sample that decides whether deduplication is tried.
const SAMPLE: usize = 2048;
/// Blocks of rows are deduplicated in parallel. Their distinct rows are then merged in parallel too, in *shards*
/// by their hashes.
const MIN_BLOCK: usize = 1 << 15;
const MAX_BLOCK: usize = 1 << 17;

/// The most that [`deduplicate`] takes for each row.
pub(crate) fn dedup_bytes_per_row(n_features: usize) -> usize {
    32 + 8 * n_features
}

/// An order with one row for each distinct value, if `rows` have no weights and that at least halves their
/// number.
pub(crate) fn deduplicate(rows: &Rows, exec: &Executor) -> Result<Option<Order>> {
    if rows.len() < SAMPLE || rows.weights.is_some() || !sample_has_duplicates(rows, exec)? {
        return Ok(None);
    }
    let mut position = Buffer::<u32>::zeroed(rows.len())?;
    let (n_features, n_shards) = (rows.n_features(), exec.threads().count);
    // Equal rows in different blocks are inserted twice, so the blocks are as long as the threads allow.
    let size = rows.len().div_ceil(n_shards).clamp(MIN_BLOCK, MAX_BLOCK);
    let mut parts = collect(blocks(0..rows.len(), size).map(|_| (Distinct::new(n_features), Vec::new())))?;
    let tasks = blocks(0..rows.len(), size).zip(position.chunks_mut(size)).zip(&mut parts);
    exec.par_for_each(4 * rows.read_work(), tasks, |((range, position), (part, by_shard))| {
        part.reserve(SAMPLE)?;
        part.insert_rows(exec.cpu, rows, range, position)?;
        part.table = HashTable::new();
        *by_shard = filled(n_shards, Vec::new())?;
        let mut distinct = (0..).zip(part.values.chunks_exact(n_features));
        distinct.try_for_each(|(index, values)| push(&mut by_shard[shard_of(values, n_shards)], index))
    })?;
    let survivors: usize = parts.iter().map(|(part, _)| part.rows.len()).sum();
    // The merge holds each survivor's values twice, and about 40 bytes beside them. Each row has its position.
    if survivors * (16 * n_features + 40) > rows.len() * (dedup_bytes_per_row(n_features) - 4) {
        return Ok(None);
    }
    // Each shard has its distinct rows, and for each block the positions among them of that block's rows.
    let mut shards = collect((0..n_shards).map(|_| (Distinct::new(n_features), Vec::new())))?;
    exec.par_for_each(32 * survivors, shards.iter_mut().enumerate(), |(shard, (merged, positions))| {
        // Reserve everything now, because rehashing a growing table cannot be interrupted.
        merged.reserve(parts.iter().map(|(_, by_shard)| by_shard[shard].len()).sum())?;
        exec.try_for_each(size, &parts, |(part, by_shard)| {
            let insert = |&index: &usize| {
                merged.insert(
                    &part.values[index * n_features..][..n_features],
                    part.rows[index],
                    part.copies[index],
                )
            };
            push(positions, collect(by_shard[shard].iter().map(insert))?)
        })
    })?;
    let count: usize = shards.iter().map(|(merged, _)| merged.rows.len()).sum();
    if count > rows.len() / 2 {
        return Ok(None);
    }
    let tasks = position.chunks_mut(size).zip(parts).enumerate();
    exec.par_for_each(rows.len(), tasks, |(block, (position, (part, by_shard)))| {
        let (mut renumbering, mut first) = (zeros(part.rows.len())?, 0);
        for (indices, (merged, positions)) in by_shard.iter().zip(&shards) {
            indices
                .iter()
                .zip(&positions[block])
                .for_each(|(&index, position)| renumbering[index] = first + position);
            first += merged.rows.len() as u32;
        }
        position.iter_mut().for_each(|position| *position = renumbering[*position as usize]);
        Ok(())
    })?;
    let (mut list, mut copies) = (Vec::new(), Vec::new());
    reserve(&mut list, count)?;
    reserve(&mut copies, count)?;
    for (merged, _) in shards {
        list.extend(merged.rows);
        copies.extend(merged.copies);
    }
    Ok(Some(Order { selection: rows.select(list, exec)?, copies: Some(copies), positions: position }))
}

/// It goes by the middle bits of the hash, which the tables do not use.
fn shard_of(values: &[u64], n_shards: usize) -> usize {
    ((hash(values) >> 32) as u16 as usize * n_shards) >> 16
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
