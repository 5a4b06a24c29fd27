//! Drake and Hamerly, "Accelerated k-means with adaptive distance bounds" (2012): a few sorted
//! bounds for each row.
//!
//! Invariant, in the [notation](super) of this folder, for the bounds `z = 0..=last`, each of
//! which names a centre:
//!
//! ```text
//! upper[i]       >= d(i, a)
//! lower[i][z]    <= d(i, center[i][z])
//! lower[i][z]    <= lower[i][z + 1]
//! lower[i][last] <= d(i, j)        for every j != a that no bound names
//! ```
//!
//! So if `upper[i] < lower[i][z]`, only the centres before `z` can be nearer than `a`. If that holds for no
//! `z`, all centres are searched.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::algorithm::{Assigner, FilterUse, Spec};
use super::drift::Drift;
use super::pass::{Pass, ThreadState};
use crate::base::{Buffer, ROUND_DOWN, ROUND_UP, Result, WorkCounts, reserve};
use crate::exact::{CenterCost, Referee};
use crate::search::Scaling;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bound {
    lower: f32,
    center: u32,
}

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::LowerBounds,
    bytes: |shape| Drake::bytes(shape.n_rows, shape.n_clusters),
    build: |setup| Ok(Box::new(Drake::new(setup.shape.n_rows, setup.shape.n_clusters)?)),
};

struct Drake {
    upper: Buffer<f32>,
    bounds: Buffer<Bound>,
    stride: usize,
    /// The number of bounds in use for each row. It shrinks to the most that any row needed in a pass, down
    /// to `min_count`.
    count: usize,
    min_count: usize,
}

impl Drake {
    /// The number of bounds for `1 / divisor` of the centres. It is at least 2, if a row has two other
    /// centres.
    fn fraction(n_clusters: usize, divisor: usize) -> usize {
        (n_clusters / divisor).max(2).min(n_clusters - 1).max(1)
    }

    fn bytes(n_rows: usize, n_clusters: usize) -> usize {
        n_rows.saturating_mul(size_of::<Bound>() * Self::fraction(n_clusters, 4) + 4)
    }

    fn new(n_rows: usize, n_clusters: usize) -> Result<Self> {
        let stride = Self::fraction(n_clusters, 4);
        let min_count = Self::fraction(n_clusters, 8);
        let bounds = Buffer::zeroed(n_rows.saturating_mul(stride))?;
        Ok(Self { upper: Buffer::zeroed(n_rows)?, bounds, stride, count: stride, min_count })
    }
}

impl Assigner for Drake {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let scaling = pass.context.scaling;
        let stride = self.stride;
        let count = self.count;
        let search = pass.search()?;
        let most_used = AtomicUsize::new(0);
        let size = pass.block_size().min(((1 << 18) / stride).next_multiple_of(32).max(32));
        let chunks = labels
            .chunks_mut(size)
            .zip(self.upper.chunks_mut(size).zip(self.bounds.chunks_mut(size * stride)));
        let work = pass.for_each_block(size, chunks, |thread, ranking: &mut Vec<Bound>, block, chunk| {
            let (labels, (upper, all_bounds)) = chunk;
            let first = block.start;
            let mut used = 0;
            thread.list.set(0..block.len())?;
            if let Some(drift) = pass.drift {
                thread.list.reset(block.len())?;
                for (row, bounds) in all_bounds.chunks_exact_mut(stride).enumerate() {
                    let bounds = &mut bounds[..count];
                    let own = labels[row] as usize;
                    upper[row] = (upper[row] + drift.moves[own]) * ROUND_UP;
                    apply_drift(bounds, drift);
                    if upper[row] < bounds[0].lower {
                        continue;
                    }
                    thread.referee.load(first + row)?;
                    let best = thread.referee.center_cost(own)?;
                    upper[row] = scaling.upper_bound(best.cost);
                    let Some(safe) = bounds.iter().position(|bound| upper[row] < bound.lower) else {
                        thread.list.push_if(row, true);
                        continue;
                    };
                    let nearest = rerank_prefix(&mut thread.referee, scaling, best, bounds, safe)?;
                    upper[row] = scaling.upper_bound(nearest.cost);
                    used = used.max(safe + 1);
                    thread.changes.relabel(first + row, &mut labels[row], nearest.center as u32);
                    thread.rows_visited += 1;
                }
            }
            most_used.fetch_max(used, Relaxed);
            thread.rows_visited += thread.list.len() as u64;
            let ThreadState { search_scratch, referee, list, changes, .. } = thread;
            search.lower_bounds(search_scratch, referee, block, list, |row, lower, referee| {
                let bounds = &mut all_bounds[row * stride..][..count];
                let nearest = search_all(referee, scaling, lower, ranking, bounds)?;
                upper[row] = scaling.upper_bound(nearest.cost);
                changes.relabel(first + row, &mut labels[row], nearest.center as u32);
                Ok(())
            })
        })?;
        // A pass in which no bound decided anything says nothing of how many are useful.
        if let used @ 1.. = most_used.into_inner() {
            self.count = used.max(self.min_count);
        }
        Ok(work)
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let bounds = &self.bounds[row * self.stride..][..self.count];
        let bound_of = |center| {
            bounds.iter().find(|bound| bound.center as usize == center).unwrap_or(&bounds[self.count - 1])
        };
        let mut others = (0..distances.len()).filter(|&center| center != label);
        f64::from(self.upper[row]) >= distances[label]
            && bounds.is_sorted_by_key(|bound| bound.lower)
            && others.all(|center| f64::from(bound_of(center).lower) <= distances[center])
    }

    /// The referee computes every distance that the bounds leave, whatever the codec.
    fn disputes(&self, _work: WorkCounts) -> Option<u64> {
        None
    }
}

/// Lowers the last bound by the largest move, and each other bound by its own centre's move. Capping each
/// bound by the next keeps them sorted.
#[inline]
fn apply_drift(bounds: &mut [Bound], drift: &Drift) {
    let Some((last, named)) = bounds.split_last_mut() else { return };
    last.lower = (last.lower - drift.largest) * ROUND_DOWN;
    let mut ceiling = last.lower;
    for bound in named.iter_mut().rev() {
        let lower = (bound.lower - drift.moves[bound.center as usize]) * ROUND_DOWN;
        ceiling = if lower < ceiling { lower } else { ceiling };
        bound.lower = ceiling;
    }
}

/// The nearest of `best` and the centres of `bounds[..safe]`. Those bounds are renewed for the centres that
/// lose.
fn rerank_prefix(
    referee: &mut Referee,
    scaling: &Scaling,
    mut best: CenterCost,
    bounds: &mut [Bound],
    safe: usize,
) -> Result<CenterCost> {
    let ceiling = bounds[bounds.len() - 1].lower;
    for index in (0..safe).rev() {
        let mut loser = referee.center_cost(bounds[index].center as usize)?;
        if referee.prefers(loser, best)? {
            std::mem::swap(&mut loser, &mut best);
        }
        let bound =
            Bound { lower: scaling.lower_bound(loser.cost).min(ceiling), center: loser.center as u32 };
        let passed = bounds[index + 1..].iter().take_while(|later| later.lower < bound.lower).count();
        bounds.copy_within(index + 1..index + 1 + passed, index);
        bounds[index + passed] = bound;
    }
    Ok(best)
}

/// The nearest of all centres, given a `lower` bound for each. `bounds` is filled with the next nearest.
fn search_all(
    referee: &mut Referee,
    scaling: &Scaling,
    lower: &[f32],
    ranking: &mut Vec<Bound>,
    bounds: &mut [Bound],
) -> Result<CenterCost> {
    let by_lower = |a: &Bound, b: &Bound| a.lower.total_cmp(&b.lower);
    ranking.clear();
    reserve(ranking, lower.len())?;
    ranking.extend((0..).zip(lower).map(|(center, &lower)| Bound { lower, center }));
    let likely = ranking.iter().copied().min_by(by_lower).map_or(0, |bound| bound.center as usize);
    let mut best = referee.center_cost(likely)?;
    let upper = scaling.upper_bound(best.cost);
    for bound in ranking.iter_mut().filter(|bound| bound.lower <= upper) {
        let exact = if bound.center as usize == best.center {
            best
        } else {
            referee.center_cost(bound.center as usize)?
        };
        bound.lower = scaling.lower_bound(exact.cost);
        if exact.center != best.center && referee.prefers(exact, best)? {
            best = exact;
        }
    }
    // The row's own centre sorts last, and is a bound only where there is no other centre.
    ranking[best.center].lower = f32::MAX;
    ranking.select_nth_unstable_by(bounds.len() - 1, by_lower);
    bounds.copy_from_slice(&ranking[..bounds.len()]);
    bounds.sort_unstable_by(by_lower);
    Ok(best)
}
