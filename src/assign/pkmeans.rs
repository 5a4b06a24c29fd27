//! P-Kmeans' margin intervals (Poteras, Mihaescu and Mocanu).
//!
//! A row's *margin* is its second-nearest distance less its nearest, and a pass takes at most twice the
//! largest move from it. `drift` sums those losses. A row is filed under `floor((margin + drift) / width)`.
//!
//! Invariant: a row in the bucket `key` has a margin of at least `key * width - drift`. Only buckets in
//! which that is not positive are opened. Restoring a bucket's tag when it is refilled, as the papers
//! suggest, would break this.

use super::audit::runner_up;
use super::{Assigner, Pass};
use crate::buffer::{filled, reserve, room};
use crate::error::Result;
use crate::filter::Search;
use crate::history::Work;
use crate::kernel::vectorized;

/// Outweighs the rounding of a sum and a quotient.
const ROUNDING: f64 = 4.0 * f64::EPSILON;

const END: u16 = u16::MAX;

/// One block's rows by key. Only buckets that hold a row exist, since a narrow width gives far more keys than rows.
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

    fn file(&mut self, row: usize, key: u64) -> Result<()> {
        match self.heads.binary_search_by_key(&key, |&(key, _)| key) {
            Ok(bucket) => self.next[row] = std::mem::replace(&mut self.heads[bucket].1, row as u16),
            Err(place) => {
                reserve(&mut self.heads, 1)?;
                self.heads.insert(place, (key, row as u16));
                self.next[row] = END;
            }
        }
        Ok(())
    }
}

pub(super) struct PKMeans {
    width: f64,
    drift: f64,
    block_size: usize,
    blocks: Vec<Buckets>,
}

impl PKMeans {
    /// With a bucket of its own for every row, in a vector that has just doubled.
    pub const MOST_BYTES_PER_ROW: usize = 34;

    pub fn new(width: f64) -> Self {
        Self {
            width: width.clamp(f64::MIN_POSITIVE, f64::MAX),
            drift: 0.0,
            block_size: 1,
            blocks: Vec::new(),
        }
    }
}

impl Assigner for PKMeans {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        // After a move too large for a float32, all rows start afresh.
        let drift = pass.drift.filter(|drift| drift.largest.is_finite());
        if let Some(drift) = drift {
            self.drift = (self.drift + 2.0 * f64::from(drift.largest)) * (1.0 + ROUNDING);
        } else {
            (self.drift, self.block_size) = (0.0, pass.block_size());
            self.blocks = filled(pass.scene.rows.len().div_ceil(self.block_size), Buckets::default())?;
        }
        let (width, total, size) = (self.width, self.drift, self.block_size);
        let last_unsafe = (total / width * (1.0 + ROUNDING)) as u64;
        let grouping = Search::grouping(&pass.scene, pass.centers)?;
        let search = Search::new(pass.scene, pass.centers, &grouping)?;
        let shares = labels.chunks_mut(size).zip(&mut self.blocks);
        pass.run(size, shares, |worker, opened: &mut Vec<u16>, block, (labels, buckets)| {
            if drift.is_some() {
                let opened = room(opened, block.len().div_ceil(16))?;
                opened.fill(0);
                let count = buckets.heads.partition_point(|&(key, _)| key <= last_unsafe);
                for &(_, first) in &buckets.heads[..count] {
                    buckets.rows(first).for_each(|row| opened[row / 16] |= 1 << (row % 16));
                }
                buckets.heads.drain(..count);
                worker.list.reset(block.len())?;
                vectorized!(pass.scene.team.cpu, simd => for (index, &bits) in opened.iter().enumerate() {
                    worker.list.push_bits(simd, 16 * index, bits);
                });
            } else {
                room(&mut buckets.next, block.len())?;
                worker.list.set(0..block.len())?;
            }
            let mut filed = Ok(());
            worker.search(&search, block, labels, |row, found| {
                let margin = (f64::from(found.lower) - f64::from(found.upper)).max(0.0);
                let key = ((margin + total) / width * (1.0 - ROUNDING)) as u64;
                if let Err(error) = buckets.file(row, key) {
                    filed = Err(error);
                }
            })?;
            filed
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let (buckets, place) = (&self.blocks[row / self.block_size], row % self.block_size);
        let mut filed =
            buckets.heads.iter().filter(|&&(_, first)| buckets.rows(first).any(|row| row == place));
        let margin = runner_up(label, distances) - distances[label];
        filed.next().is_some_and(|&(key, _)| key as f64 * self.width - self.drift <= margin)
            && filed.next().is_none()
    }
}
