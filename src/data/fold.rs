//! Duplicate rows, folded into one that counts several times. Only assignment and sums see the fold.

use std::ops::Range;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{Order, Pick, Rows, Tile};
use crate::buffer::{Buffer, collect, out_of_memory, reserve};
use crate::error::Result;
use crate::kernel::Cpu;
use crate::team::{Team, blocks};

const SAMPLE: usize = 2048;
/// Rows are folded in shards, on all threads, and then the shards' survivors are folded together.
const SHARD: usize = 1 << 17;

/// One row of each distinct value of unweighted `rows`, if that at least halves them.
pub(crate) fn fold_duplicates(rows: &Rows, team: &Team) -> Result<Option<Order>> {
    if rows.len() < SAMPLE || rows.weights.is_some() || !sample_repeats(rows, team.cpu)? {
        return Ok(None);
    }
    let mut place = Buffer::<u32>::zeroed(rows.len())?;
    let mut shards = collect(blocks(0..rows.len(), SHARD).map(|_| Distinct::new(rows.n_features())))?;
    let tasks = blocks(0..rows.len(), SHARD).zip(place.chunks_mut(SHARD)).zip(&mut shards);
    team.run(
        4 * rows.size(),
        tasks,
        || (),
        |(), ((range, place), shard)| {
            shard.reserve(SAMPLE)?;
            shard.take(team.cpu, rows, range, place)?;
            shard.table = HashTable::new();
            Ok(())
        },
    )?;
    let survivors = shards.iter().map(|shard| shard.rows.len()).sum();
    if survivors > rows.len() / 4 * 3 {
        return Ok(None);
    }
    let (mut all, mut renames) = (Distinct::new(rows.n_features()), Vec::new());
    // A table that grew on the way could not be interrupted while it moved its entries.
    all.reserve(survivors)?;
    reserve(&mut renames, shards.len())?;
    for shard in shards {
        team.checkpoint()?;
        let survivors =
            shard.values.chunks_exact(rows.n_features()).zip(shard.rows.iter().zip(&shard.copies));
        renames.push(collect(survivors.map(|(values, (&row, &copies))| all.insert(values, row, copies)))?);
    }
    if all.rows.len() > rows.len() / 2 {
        return Ok(None);
    }
    team.run(
        rows.len(),
        place.chunks_mut(SHARD).zip(renames),
        || (),
        |(), (place, rename)| {
            place.iter_mut().for_each(|place| *place = rename[*place as usize]);
            Ok(())
        },
    )?;
    Ok(Some(Order { rows: all.rows, copies: Some(all.copies), place }))
}

fn sample_repeats(rows: &Rows, cpu: Cpu) -> Result<bool> {
    let sample = collect((0..SAMPLE).map(|index| rows.source(index * rows.len() / SAMPLE) as u32))?;
    let mut distinct = Distinct::new(rows.n_features());
    distinct.reserve(SAMPLE)?;
    distinct.take(cpu, &rows.select(&sample), 0..SAMPLE, &mut [0; SAMPLE])?;
    Ok(distinct.rows.len() < SAMPLE - SAMPLE / 16)
}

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
        let stored = |place: &u32| &self.values[*place as usize * self.n_features..][..self.n_features];
        let len = self.rows.len() + count;
        self.table.try_reserve(count, |place| hash(stored(place))).map_err(|_| out_of_memory::<u32>(len))?;
        reserve(&mut self.values, count * self.n_features)?;
        reserve(&mut self.rows, count)?;
        reserve(&mut self.copies, count)
    }

    fn take(&mut self, cpu: Cpu, rows: &Rows, range: Range<usize>, places: &mut [u32]) -> Result<()> {
        let (size, mut scratch) = (Tile::capacity(self.n_features), Vec::new());
        for (block, places) in blocks(range, size).zip(places.chunks_mut(size)) {
            self.reserve(block.len())?;
            let values: &[u64] =
                bytemuck::cast_slice(rows.read(cpu, Pick::Range(block.clone()), &mut scratch)?);
            for ((row, values), place) in block.zip(values.chunks_exact(self.n_features)).zip(places) {
                *place = self.insert(values, row as u32, 1);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn insert(&mut self, values: &[u64], row: u32, copies: u32) -> u32 {
        let stored = |place: &u32| &self.values[*place as usize * self.n_features..][..self.n_features];
        let same = |place: &u32| stored(place).iter().zip(values).all(|(a, b)| a == b);
        match self.table.entry(hash(values), same, |place| hash(stored(place))) {
            Entry::Occupied(found) => {
                self.copies[*found.get() as usize] += copies;
                *found.get()
            }
            Entry::Vacant(vacant) => {
                let place = *vacant.insert(self.rows.len() as u32).get();
                self.values.extend_from_slice(values);
                self.rows.push(row);
                self.copies.push(copies);
                place
            }
        }
    }
}

#[inline(always)]
fn hash(values: &[u64]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(values))
}
