//! Elkan's bound for each row and centre ("Using the triangle inequality to accelerate k-means", 2003), in
//! one byte each, and with the filter's distances in place of the referee's.
//!
//! Invariant, in the [notation](super) of this folder, for every centre `j != a`:
//!
//! ```text
//! scales[i].lower(lower[i][j]) - upper[i] <= d(i, j) - d(i, a)
//! ```
//!
//! [`BoundScale::lower`] is the distance that a byte proves. The row's own centre has the byte `FAR`.
//!
//! The bounds are on distances from the encoded row, and `upper` is the row's cutoff, as in a `Shortlist`.
//! With `err` for the row's encoding error, a cutoff is an upper bound plus `2 err`. So
//! `lower <= d(i, j) + err` and `upper >= d(i, a) + err`, and in their difference `err` cancels.
//!
//! The centres that the invariant does not rule out are a row's candidates. If a row has few, they are scored
//! one by one ([`by_pairs`]). Otherwise the row is scored against all centres, which renews all its bounds
//! ([`by_panels`]).

mod block;
mod by_pairs;
mod by_panels;
mod byte_bounds;
mod candidates;

use self::block::{Bounds, Elkan8Pass};
use self::byte_bounds::{BoundScale, TotalDrift};
use super::algorithm::{Assigner, FilterUse, Spec};
use super::pass::Pass;
use crate::base::{Buffer, Result, WorkCounts};
use crate::search::PairCenters;

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::Panels,
    bytes: |shape| Elkan8::bytes(shape.n_rows, shape.n_clusters),
    build: |setup| Ok(Box::new(Elkan8::new(setup.shape.n_rows, setup.shape.n_clusters)?)),
};

struct Elkan8 {
    /// The number of centres, padded to whole vectors.
    stride: usize,
    upper: Buffer<f32>,
    scales: Buffer<BoundScale>,
    lower: Buffer<u8>,
    total_drift: TotalDrift,
}

impl Elkan8 {
    fn bytes(n_rows: usize, n_clusters: usize) -> usize {
        n_rows.saturating_mul(n_clusters.next_multiple_of(32) + 8)
    }

    fn new(n_rows: usize, n_clusters: usize) -> Result<Self> {
        let stride = n_clusters.next_multiple_of(32);
        let upper = Buffer::zeroed(n_rows)?;
        let scales = Buffer::zeroed(n_rows)?;
        let lower = Buffer::zeroed(n_rows.saturating_mul(stride))?;
        Ok(Self { stride, upper, scales, lower, total_drift: TotalDrift::new(stride)? })
    }
}

/// The most candidates that are worth scoring one by one. It is the measured cycles for all centres by
/// panels, over those for one pair. The factor of a half favours the panels, because renewing all bounds also
/// saves work in later passes.
fn max_pairs(n_clusters: usize, words: usize) -> usize {
    let words = words as f64;
    let n_clusters = n_clusters as f64;
    (0.5 * (80.0 + n_clusters * (1.3 + words / 13.0)) / (10.0 + words / 6.0)) as usize
}

impl Assigner for Elkan8 {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let context = pass.context;
        let stride = self.stride;
        let count = pass.centers.len();
        let drift = pass.drift.filter(|drift| TotalDrift::can_follow(drift));
        match drift {
            Some(drift) => self.total_drift.extend(drift)?,
            None => self.total_drift = TotalDrift::new(stride)?,
        }
        let panels = pass.search()?.panels().expect("the plan gives this algorithm panels");
        let pair_centers = if drift.is_some() { PairCenters::new(&context, panels)? } else { None };
        let max_pairs = max_pairs(count, context.encoded_rows.stride);
        let shared = Elkan8Pass {
            context,
            drift,
            total_drift: &self.total_drift,
            panels,
            pair_centers,
            max_pairs,
            stride,
        };
        let size = pass.block_size().min(((1 << 17) / stride).next_multiple_of(32).max(32));
        let rows = self.upper.chunks_mut(size).zip(self.scales.chunks_mut(size));
        let chunks = labels.chunks_mut(size).zip(rows).zip(self.lower.chunks_mut(size * stride));
        pass.for_each_block(size, chunks, |thread, scratch, block, ((labels, (upper, scales)), lower)| {
            shared.visit(thread, scratch, block, Bounds { labels, upper, scales, lower })
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        (0..distances.len()).filter(|&center| center != label).all(|center| {
            let lower = self.scales[row].lower(self.lower[row * self.stride + center]);
            lower - f64::from(self.upper[row]) <= distances[center] - distances[label]
        })
    }
}
