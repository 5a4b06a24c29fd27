//! P-Kmeans' margin intervals (Poteras, Mihaescu and Mocanu), with the width of Accelerated
//! K-means (MECS, 2016).
//!
//! A row's *margin* is `min over j != a of d(i, j) - d(i, a)`, in the [notation](super) of this folder. A
//! pass takes at most twice the largest move from it, and `lost` sums those losses. A searched row goes into
//! the bucket `key = floor((margin + lost) / width)`. Invariant, for every row in the bucket `key`:
//!
//! ```text
//! margin(i) >= key * width - lost
//! ```
//!
//! Only buckets for which that is not positive are searched. Restoring a bucket's tag when rows come back to
//! it, as the papers suggest, would break the invariant.

use super::algorithm::{AssignOptions, Assigner, FilterUse, Spec};
use super::audit::runner_up;
use super::pass::Pass;
use crate::base::{ROUNDOFF_64, Result, WorkCounts, ensure_len, filled, reserve};
use crate::data::Stats;
use crate::kernel::vectorized;

/// Twice the relative error of computing a key, which takes a difference, a sum, a quotient and a product.
const ROUNDING: f64 = 8.0 * ROUNDOFF_64;

const END: u16 = u16::MAX;

/// One block's rows by key. Only buckets that hold a row exist, since a narrow width gives far
/// more keys than rows.
#[derive(Clone, Default)]
struct Buckets {
    /// Each bucket's key and first row, by rising key.
    heads: Vec<(u64, u16)>,
    /// By row: the next row of its bucket.
    next: Vec<u16>,
}

impl Buckets {
    fn rows(&self, first: u16) -> impl Iterator<Item = usize> {
        let after = |&row: &u16| Some(self.next[usize::from(row)]).filter(|&next| next != END);
        std::iter::successors(Some(first), after).map(usize::from)
    }

    fn insert(&mut self, row: usize, key: u64) -> Result<()> {
        match self.heads.binary_search_by_key(&key, |&(key, _)| key) {
            Ok(bucket) => self.next[row] = std::mem::replace(&mut self.heads[bucket].1, row as u16),
            Err(position) => {
                reserve(&mut self.heads, 1)?;
                self.heads.insert(position, (key, row as u16));
                self.next[row] = END;
            }
        }
        Ok(())
    }
}

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::Nearest,
    bytes: |shape| shape.n_rows * PKMeans::MAX_BYTES_PER_ROW,
    build: |setup| {
        let width = interval_width(setup.options, setup.stats) * setup.scaling.distance_scale;
        Ok(Box::new(PKMeans::new(width)))
    },
};

/// The given width, or the rule of Accelerated K-means: a tenth of the smallest positive range of a column.
pub(crate) fn interval_width(options: &AssignOptions, stats: &Stats) -> f64 {
    let smallest = || stats.ranges().map(|range| 0.1 * range).filter(|&width| width > 0.0).reduce(f64::min);
    options.interval_width.or_else(smallest).unwrap_or(0.1)
}

struct PKMeans {
    width: f64,
    /// The most that any margin has lost since the buckets were last emptied.
    lost: f64,
    block_size: usize,
    blocks: Vec<Buckets>,
}

impl PKMeans {
    /// With a bucket of its own for every row, in a vector that has just doubled.
    const MAX_BYTES_PER_ROW: usize = 34;

    fn new(width: f64) -> Self {
        Self { width: width.clamp(f64::MIN_POSITIVE, f64::MAX), lost: 0.0, block_size: 1, blocks: Vec::new() }
    }
}

impl Assigner for PKMeans {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        // After a move that overflows float32, no margin is known, and all rows are searched.
        let drift = pass.drift.filter(|drift| drift.largest.is_finite());
        if let Some(drift) = drift {
            self.lost = (self.lost + 2.0 * f64::from(drift.largest)) * (1.0 + ROUNDING);
        } else {
            self.lost = 0.0;
            self.block_size = pass.block_size();
            self.blocks = filled(pass.context.rows.len().div_ceil(self.block_size), Buckets::default())?;
        }
        let width = self.width;
        let total = self.lost;
        let size = self.block_size;
        let last_unsafe = (total / width * (1.0 + ROUNDING)) as u64;
        let search = pass.search()?;
        let chunks = labels.chunks_mut(size).zip(&mut self.blocks);
        pass.for_each_block(size, chunks, |thread, opened: &mut Vec<u16>, block, (labels, buckets)| {
            if drift.is_some() {
                let opened = ensure_len(opened, block.len().div_ceil(16))?;
                opened.fill(0);
                let count = buckets.heads.partition_point(|&(key, _)| key <= last_unsafe);
                for &(_, first) in &buckets.heads[..count] {
                    buckets.rows(first).for_each(|row| opened[row / 16] |= 1 << (row % 16));
                }
                buckets.heads.drain(..count);
                thread.list.reset(block.len())?;
                vectorized!(pass.context.exec.cpu, |simd| {
                    for (index, &bits) in opened.iter().enumerate() {
                        thread.list.push_bits(simd, 16 * index, bits);
                    }
                });
            } else {
                ensure_len(&mut buckets.next, block.len())?;
                thread.list.set(0..block.len())?;
            }
            let mut inserted = Ok(());
            thread.search(&search, block, labels, |row, found| {
                let margin = (f64::from(found.lower) - f64::from(found.upper)).max(0.0);
                let key = ((margin + total) / width * (1.0 - ROUNDING)) as u64;
                if let Err(error) = buckets.insert(row, key) {
                    inserted = Err(error);
                }
            })?;
            inserted
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let buckets = &self.blocks[row / self.block_size];
        let position = row % self.block_size;
        let mut holding =
            buckets.heads.iter().filter(|&&(_, first)| buckets.rows(first).any(|row| row == position));
        let margin = runner_up(label, distances) - distances[label];
        holding.next().is_some_and(|&(key, _)| key as f64 * self.width - self.lost <= margin)
            && holding.next().is_none()
    }
}
