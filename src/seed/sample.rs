//! A uniform sample of rows without replacement, by Knuth's selection sampling. It keeps the rows' order, so
//! a sample is read from front to back.

use bytemuck::{Pod, Zeroable};

use crate::base::{Random, Result, reserve, uniform_at};
use crate::data::Rows;
use crate::exec::Executor;

/// Samples `count` of the rows that have a positive weight. If there are no more than `count` of those, it
/// returns `None` and uses no random number.
pub(crate) fn sample_rows(
    rows: &Rows,
    count: usize,
    random: &mut dyn Random,
    exec: &Executor,
) -> Result<Option<Vec<u32>>> {
    sample_where(rows.len(), |row| rows.is_active(row), count, random, exec)
}

/// [`sample_rows`] for rows of which only `is_active` is known.
pub(crate) fn sample_where(
    n_rows: usize,
    is_active: impl Fn(usize) -> bool,
    count: usize,
    random: &mut dyn Random,
    exec: &Executor,
) -> Result<Option<Vec<u32>>> {
    let active = || (0..n_rows as u32).filter(|&row| is_active(row as usize));
    let mut n_active = 0;
    exec.for_each(4, active(), |_| n_active += 1)?;
    let chooser = Chooser::for_sample(n_active, count, random)?;
    chooser.map(|chooser| choose(active(), chooser, exec)).transpose()
}

/// Takes each item with the probability `wanted / left`. The random number for an item depends only on the
/// seed and the item's position, so the sampling can be resumed on another machine.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Chooser {
    seed: u64,
    len: u64,
    position: u64,
    /// The number of items that are still to be taken.
    pub wanted: u64,
}

impl Chooser {
    /// For `count` of `len` items, or all if there are fewer.
    pub fn new(len: usize, count: usize, seed: u64) -> Self {
        Self { seed, len: len as u64, position: 0, wanted: count.min(len) as u64 }
    }

    /// The one that [`sample_rows`] uses.
    pub fn for_sample(n_active: usize, count: usize, random: &mut dyn Random) -> Result<Option<Self>> {
        (n_active > count)
            .then(|| Ok(Self::new(n_active, count, random.uniforms(1)?[0].to_bits())))
            .transpose()
    }

    #[inline]
    pub fn takes_next(&mut self) -> bool {
        let left = self.len.saturating_sub(self.position);
        let takes = uniform_at(self.seed, self.position) * (left as f64) < self.wanted as f64;
        self.position += 1;
        self.wanted -= u64::from(takes);
        takes
    }
}

pub(crate) fn choose(
    items: impl Iterator<Item = u32>,
    mut chooser: Chooser,
    exec: &Executor,
) -> Result<Vec<u32>> {
    let mut chosen = Vec::new();
    reserve(&mut chosen, chooser.wanted as usize)?;
    exec.for_each(16, items, |item| chosen.extend(chooser.takes_next().then_some(item)))?;
    Ok(chosen)
}
