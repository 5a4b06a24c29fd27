//! Merges rows that have the same costs into one row of the solver, whose supply is that of all. A path then
//! moves any number of copies at once.
//!
//! [`deduplicate`](crate::data::deduplicate) compares copies of narrow rows without weights. Here rows may be
//! wide, sparse or weighted, so they are told apart by a 128-bit hash.

use xxhash_rust::xxh3::xxh3_128;

use crate::base::{Result, collect, filled, push, reserve, zeros};
use crate::data::{RowSet, Rows, sort_by_label, split_by_label};
use crate::exec::{Executor, blocks};

/// The rows are sorted in this many parts, by their hashes.
const N_PARTS: usize = 1024;

pub(super) struct Groups {
    /// The first row of each group, in order.
    pub first_rows: Vec<u32>,
    /// Each row's group.
    pub groups: Vec<u32>,
}

/// Groups the equal rows, if a sample shows any that could fill a good part of a cluster.
pub(super) fn find_duplicates(rows: &Rows, n_clusters: usize, exec: &Executor) -> Result<Option<Groups>> {
    let count = (8 * n_clusters).max(2048).min(rows.len());
    let sample = collect((0..count).map(|index| (index * rows.len() / count) as u32))?;
    let mut hashes = hash_rows(rows, RowSet::List(&sample), exec)?;
    hashes.sort_unstable();
    hashes.dedup();
    if hashes.len() + count / 256 >= count {
        return Ok(None);
    }
    let hashes = hash_rows(rows, RowSet::Range(0..rows.len()), exec)?;
    let mut sorted = zeros::<u32>(rows.len())?;
    let part_of = |row: usize| Some(((hashes[row] as usize % N_PARTS) as u32, row as u32));
    let ends = sort_by_label(part_of, N_PARTS, &mut sorted, exec)?;
    exec.par_for_each(64 * rows.len(), split_by_label(&mut sorted, &ends), |part| {
        part.sort_unstable_by_key(|&row| (hashes[row as usize], row));
        Ok(())
    })?;
    let mut groups = filled(rows.len(), 0)?;
    let same = sorted.chunk_by(|&a, &b| hashes[a as usize] == hashes[b as usize]);
    exec.for_each(16, same.flat_map(|same| same.iter().map(|&row| (row, same[0]))), |(row, first)| {
        groups[row as usize] = first
    })?;
    let mut first_rows = Vec::new();
    exec.try_for_each(4, 0..rows.len(), |row| {
        if groups[row] as usize != row {
            groups[row] = groups[groups[row] as usize];
            return Ok(());
        }
        groups[row] = first_rows.len() as u32;
        push(&mut first_rows, row as u32)
    })?;
    Ok(Some(Groups { first_rows, groups }))
}

/// A row that counts towards no centre costs the same for all of them, so all such rows get one hash.
fn hash_rows(rows: &Rows, row_set: RowSet, exec: &Executor) -> Result<Vec<u128>> {
    let mut hashes = zeros(row_set.len())?;
    let size = (1 << 16) / rows.row_work() + 1;
    let tasks = blocks(0..row_set.len(), size).zip(hashes.chunks_mut(size));
    let new_state = || (Vec::new(), Vec::new());
    exec.par_fold(
        4 * row_set.len() * rows.row_work(),
        tasks,
        new_state,
        |(entries, words), (block, hashes)| {
            for (row, hash) in
                block.map(|index| row_set.get(index)).zip(hashes).filter(|(row, _)| rows.is_active(*row))
            {
                entries.clear();
                rows.push_entries(row, entries)?;
                words.clear();
                reserve(words, entries.len() + 1)?;
                words.extend(entries.iter().map(|entry| [entry.column.into(), entry.value.to_bits()]));
                words.push([u64::MAX, rows.weight(row).to_bits()]);
                *hash = xxh3_128(bytemuck::cast_slice::<[u64; 2], u8>(words));
            }
            Ok(())
        },
    )?;
    Ok(hashes)
}
