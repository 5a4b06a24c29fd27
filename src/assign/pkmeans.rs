//! P-Kmeans' margin intervals (Poteras, Mihaescu and Mocanu).
//!
//! A row's *margin* is its second-nearest distance less its nearest, and a pass takes at most twice the
//! largest move from it. `drift` sums those losses. A row is filed under `floor((margin + drift) / width)`.
//!
//! Invariant: a row in the bucket `key` has a margin of at least `key * width - drift`. Only buckets in
//! which that is not positive are opened. Restoring a bucket's tag when it is refilled, as the papers
//! suggest, would break this.

use std::collections::BTreeMap;

use super::audit::runner_up;
use super::{Assigner, Pass};
use crate::error::Result;
use crate::filter::Search;
use crate::history::Work;
use crate::kernel::vectorized;

/// Outweighs the rounding of a sum and a quotient.
const ROUNDING: f64 = 4.0 * f64::EPSILON;

/// One block's rows by key. A map, since a narrow width gives far more intervals than rows.
type Buckets = BTreeMap<u64, Vec<u16>>;

pub(super) struct PKMeans {
    width: f64,
    drift: f64,
    block_size: usize,
    blocks: Vec<Buckets>,
}

impl PKMeans {
    /// With a bucket of its own for every row.
    pub const MOST_BYTES_PER_ROW: usize = 64;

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
            self.blocks = vec![Buckets::new(); pass.scene.rows.len().div_ceil(self.block_size)];
        }
        let (width, total, size) = (self.width, self.drift, self.block_size);
        let last_unsafe = (total / width * (1.0 + ROUNDING)) as u64;
        let grouping = Search::grouping(&pass.scene, pass.centers);
        let search = Search::new(pass.scene, pass.centers, &grouping)?;
        let shares = labels.chunks_mut(size).zip(&mut self.blocks);
        pass.run(size, shares, |worker, opened: &mut Vec<u16>, block, (labels, buckets)| {
            if drift.is_some() {
                opened.clear();
                opened.resize(block.len().div_ceil(16), 0);
                while let Some(bucket) = buckets.first_entry().filter(|bucket| *bucket.key() <= last_unsafe) {
                    bucket
                        .remove()
                        .into_iter()
                        .for_each(|row| opened[usize::from(row / 16)] |= 1 << (row % 16));
                }
                worker.list.reset(block.len());
                vectorized!(pass.scene.team.cpu, simd => for (index, &bits) in opened.iter().enumerate() {
                    worker.list.push_bits(simd, 16 * index, bits);
                });
            } else {
                worker.list.set(0..block.len());
            }
            worker.search(&search, block, labels, |row, found| {
                let margin = (f64::from(found.lower) - f64::from(found.upper)).max(0.0);
                let key = ((margin + total) / width * (1.0 - ROUNDING)) as u64;
                buckets.entry(key).or_default().push(row as u16);
            })
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let place = (row % self.block_size) as u16;
        let mut filed = self.blocks[row / self.block_size].iter().filter(|(_, rows)| rows.contains(&place));
        let margin = runner_up(label, distances) - distances[label];
        filed.next().is_some_and(|(&key, _)| key as f64 * self.width - self.drift <= margin)
            && filed.next().is_none()
    }
}
