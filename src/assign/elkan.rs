//! Elkan, "Using the triangle inequality to accelerate k-means" (2003): a bound for each row and centre.
//!
//! Invariant, in the [notation](super) of this folder:
//!
//! ```text
//! upper[i]    >= d(i, a)
//! lower[i][j] <= d(i, j)        for every j
//! ```
//!
//! A pass adds `move[a]` to the first, and takes `move[j]` from the second. Centre `j` is skipped if
//! `upper[i] < lower[i][j]`, or if `upper[i] < gap(a, j) / 2`, since then
//! `d(i, j) >= gap(a, j) - d(i, a) > d(i, a)`. The referee computes the rest, which renews their bounds.

use fearless_simd::{f32x16, prelude::*};

use super::algorithm::{Assigner, FilterUse, Spec};
use super::drift::for_each_center_costs;
use super::pass::{Pass, ThreadState};
use crate::base::{Buffer, ROUND_DOWN, ROUND_UP, Result, WorkCounts};
use crate::exact::Referee;
use crate::kernel::scan::IndexList;
use crate::kernel::{precondition, vectorized};
use crate::search::Scaling;

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::LowerBounds,
    bytes: |shape| Elkan::bytes(shape.n_rows, shape.n_clusters),
    build: |setup| Ok(Box::new(Elkan::new(setup.shape.n_rows, setup.shape.n_clusters)?)),
};

struct Elkan {
    upper: Buffer<f32>,
    lower: Buffer<f32>,
    half_gaps: Buffer<f32>,
    /// The number of centres, padded to whole vectors.
    stride: usize,
}

impl Elkan {
    fn bytes(n_rows: usize, n_clusters: usize) -> usize {
        (n_rows + n_clusters).saturating_mul(4 * n_clusters.next_multiple_of(16) + 4)
    }

    fn new(n_rows: usize, n_clusters: usize) -> Result<Self> {
        let stride = n_clusters.next_multiple_of(16);
        let lower = Buffer::zeroed(n_rows.saturating_mul(stride))?;
        let half_gaps = Buffer::zeroed(n_clusters * stride)?;
        Ok(Self { upper: Buffer::zeroed(n_rows)?, lower, half_gaps, stride })
    }
}

impl Assigner for Elkan {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let context = &pass.context;
        let count = pass.centers.len();
        let stride = self.stride;
        for_each_center_costs(context, pass.centers, self.half_gaps.chunks_mut(stride), |halves, costs| {
            halves.fill(f32::MAX);
            for (half, &cost) in halves.iter_mut().zip(costs) {
                *half = context.scaling.lower_bound(cost) / 2.0;
            }
        })?;
        let pruning = Pruning { scaling: context.scaling, half_gaps: &self.half_gaps, stride };
        let size = pass.block_size().min(((1 << 20) / stride).next_multiple_of(32).max(32));
        let chunks = labels
            .chunks_mut(size)
            .zip(self.upper.chunks_mut(size).zip(self.lower.chunks_mut(size * stride)));
        let Some(drift) = pass.drift else {
            let search = pass.search()?;
            return pass.for_each_block(size, chunks, |thread, (), block, (labels, (upper, lower))| {
                let first = block.start;
                thread.list.set(0..block.len())?;
                thread.rows_visited += block.len() as u64;
                let ThreadState { search_scratch, referee, list, changes, .. } = thread;
                search.lower_bounds(search_scratch, referee, block, list, |row, bounds, referee| {
                    let likely = (0..count).min_by(|&a, &b| bounds[a].total_cmp(&bounds[b])).unwrap_or(0);
                    let label;
                    (label, upper[row]) = pruning.rerank(referee, likely, 0..count, bounds)?;
                    lower[row * stride..][..count].copy_from_slice(bounds);
                    changes.relabel(first + row, &mut labels[row], label);
                    Ok(())
                })
            });
        };
        pass.for_each_block(size, chunks, |thread, candidates: &mut IndexList, block, chunk| {
            let (labels, (upper, lower)) = chunk;
            for (((row, label), upper), lower) in
                block.zip(labels).zip(upper).zip(lower.chunks_exact_mut(stride))
            {
                let own = *label as usize;
                *upper = (*upper + drift.moves[own]) * ROUND_UP;
                candidates.reset(stride)?;
                vectorized!(context.exec.cpu, |simd| {
                    apply_drift(simd, *upper, lower, &drift.moves, pruning.half_gaps(own), candidates)
                });
                candidates.cut_at(count);
                if !candidates.is_empty() {
                    thread.rows_visited += 1;
                    thread.referee.load(row)?;
                    let nearest;
                    let listed = candidates.iter().map(|&center| center as usize);
                    (nearest, *upper) = pruning.rerank(&mut thread.referee, own, listed, lower)?;
                    thread.changes.relabel(row, label, nearest);
                }
            }
            Ok(())
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let mut pairs = self.lower[row * self.stride..].iter().zip(distances);
        f64::from(self.upper[row]) >= distances[label]
            && pairs.all(|(&lower, &distance)| f64::from(lower) <= distance)
    }

    /// The referee computes every distance that the bounds leave, whatever the codec.
    fn disputes(&self, _work: WorkCounts) -> Option<u64> {
        None
    }
}

/// Moves a row's lower bounds by the drift, sixteen centres at a time.
///
/// ```text
/// for each centre j:
///     lower[j] -= moves[j]
///     if max(lower[j], half_gaps[j]) <= upper: candidates.push(j)
/// ```
#[inline(always)]
fn apply_drift<S: Simd>(
    simd: S,
    upper: f32,
    lower: &mut [f32],
    moves: &[f32],
    half_gaps: &[f32],
    candidates: &mut IndexList,
) {
    precondition!(
        lower.len().is_multiple_of(16) && moves.len() == lower.len() && half_gaps.len() == lower.len()
    );
    let tables = moves.as_chunks().0.iter().zip(half_gaps.as_chunks().0);
    for (index, (lowers, (moves, half_gaps))) in lower.as_chunks_mut().0.iter_mut().zip(tables).enumerate() {
        let lower = (f32x16::load_array_ref(simd, lowers) - f32x16::load_array_ref(simd, moves)) * ROUND_DOWN;
        lower.store_array(lowers);
        let fails = lower.max(f32x16::load_array_ref(simd, half_gaps)).simd_le(upper).to_bitmask();
        if fails != 0 {
            candidates.push_bits(simd, 16 * index, fails as u16);
        }
    }
}

struct Pruning<'a> {
    scaling: &'a Scaling,
    half_gaps: &'a [f32],
    stride: usize,
}

impl Pruning<'_> {
    #[inline]
    fn half_gaps(&self, center: usize) -> &[f32] {
        &self.half_gaps[center * self.stride..][..self.stride]
    }

    /// The nearest of `own` and the `candidates` to the row that the referee has loaded, and an upper bound
    /// on its distance. Each centre that the referee computes gets a new `lower` bound.
    #[inline]
    fn rerank(
        &self,
        referee: &mut Referee,
        own: usize,
        candidates: impl Iterator<Item = usize>,
        lower: &mut [f32],
    ) -> Result<(u32, f32)> {
        let mut best = referee.center_cost(own)?;
        let mut upper = self.scaling.upper_bound(best.cost);
        lower[own] = self.scaling.lower_bound(best.cost);
        for center in candidates.filter(|&center| center != own) {
            if upper >= lower[center].max(self.half_gaps(best.center)[center]) {
                let exact = referee.center_cost(center)?;
                lower[center] = self.scaling.lower_bound(exact.cost);
                if referee.prefers(exact, best)? {
                    best = exact;
                    upper = self.scaling.upper_bound(exact.cost);
                }
            }
        }
        Ok((best.center as u32, upper))
    }
}
