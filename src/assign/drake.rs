//! Drake and Hamerly's adaptive bounds (2012).
//!
//! Invariant: `upper` is at least the distance from a row to its own centre. Its `count` lower bounds
//! rise, each is at most the distance to the centre that it names, and the last is also at most the
//! distance to every centre not named. So all centres from the first bound above `upper` are skipped.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::{Assigner, Drift, Pass};
use crate::buffer::{Buffer, reserve};
use crate::error::Result;
use crate::filter::{Frame, Grouping, Search};
use crate::history::Work;
use crate::kernel::scan::{GROW, SHRINK};
use crate::referee::{Offer, Referee};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bound {
    lower: f32,
    center: u32,
}

pub(super) struct Drake {
    upper: Buffer<f32>,
    bounds: Buffer<Bound>,
    stride: usize,
    /// The bounds in use. It shrinks to the most that a pass needed, but not below `least`.
    count: usize,
    least: usize,
}

impl Drake {
    /// A share of the centres, but at least two, where there are so many besides a row's own.
    fn share(n_clusters: usize, divisor: usize) -> usize {
        (n_clusters / divisor).max(2).min(n_clusters - 1).max(1)
    }

    pub fn bytes(n_rows: usize, n_clusters: usize) -> usize {
        n_rows.saturating_mul(size_of::<Bound>() * Self::share(n_clusters, 4) + 4)
    }

    pub fn new(n_rows: usize, n_clusters: usize) -> Result<Self> {
        let (stride, least) = (Self::share(n_clusters, 4), Self::share(n_clusters, 8));
        let bounds = Buffer::zeroed(n_rows.saturating_mul(stride))?;
        Ok(Self { upper: Buffer::zeroed(n_rows)?, bounds, stride, count: stride, least })
    }
}

impl Assigner for Drake {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        let (frame, stride, count) = (pass.scene.frame, self.stride, self.count);
        let grouping = Grouping::by_index(pass.centers.len())?;
        let search = Search::new(pass.scene, pass.centers, &grouping)?;
        let most_used = AtomicUsize::new(0);
        let size = pass.block_size().min(((1 << 18) / stride).next_multiple_of(32).max(32));
        let shares = labels
            .chunks_mut(size)
            .zip(self.upper.chunks_mut(size).zip(self.bounds.chunks_mut(size * stride)));
        let work = pass.run(
            size,
            shares,
            |worker, ranking: &mut Vec<Bound>, block, (labels, (upper, all_bounds))| {
                let (first, mut used) = (block.start, 0);
                worker.list.set(0..block.len())?;
                if let Some(drift) = pass.drift {
                    worker.list.reset(block.len())?;
                    for (row, bounds) in all_bounds.chunks_exact_mut(stride).enumerate() {
                        let (bounds, own) = (&mut bounds[..count], labels[row] as usize);
                        upper[row] = (upper[row] + drift.moves[own]) * GROW;
                        loosen(bounds, drift);
                        if upper[row] < bounds[0].lower {
                            continue;
                        }
                        worker.referee.load(first + row)?;
                        let holder = worker.referee.offer(own)?;
                        upper[row] = frame.above(holder.cost);
                        let Some(safe) = bounds.iter().position(|bound| upper[row] < bound.lower) else {
                            worker.list.push_if(row, true);
                            continue;
                        };
                        let nearest = contest(&mut worker.referee, frame, holder, bounds, safe)?;
                        (upper[row], used) = (frame.above(nearest.cost), used.max(safe + 1));
                        worker.ledger.relabel(first + row, &mut labels[row], nearest.center as u32);
                        worker.rows_visited += 1;
                    }
                }
                most_used.fetch_max(used, Relaxed);
                worker.rows_visited += worker.list.len() as u64;
                search.bound_all(
                    (&mut worker.searcher, &mut worker.referee),
                    block,
                    &worker.list,
                    |row, lower, referee| {
                        let nearest =
                            rank(referee, frame, lower, ranking, &mut all_bounds[row * stride..][..count])?;
                        upper[row] = frame.above(nearest.cost);
                        worker.ledger.relabel(first + row, &mut labels[row], nearest.center as u32);
                        Ok(())
                    },
                )
            },
        )?;
        // A pass in which no bound settled anything says nothing of how many are useful.
        if let used @ 1.. = most_used.into_inner() {
            self.count = used.max(self.least);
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
}

#[inline]
fn loosen(bounds: &mut [Bound], drift: &Drift) {
    let Some((last, named)) = bounds.split_last_mut() else { return };
    last.lower = (last.lower - drift.largest) * SHRINK;
    let mut ceiling = last.lower;
    for bound in named.iter_mut().rev() {
        let lower = (bound.lower - drift.moves[bound.center as usize]) * SHRINK;
        ceiling = if lower < ceiling { lower } else { ceiling };
        bound.lower = ceiling;
    }
}

/// The nearest of `holder` and the centres of the bounds before `safe`. The losers take those bounds.
fn contest(
    referee: &mut Referee,
    frame: &Frame,
    mut holder: Offer,
    bounds: &mut [Bound],
    safe: usize,
) -> Result<Offer> {
    let ceiling = bounds[bounds.len() - 1].lower;
    for index in (0..safe).rev() {
        let mut loser = referee.offer(bounds[index].center as usize)?;
        if referee.prefers(loser, holder)? {
            std::mem::swap(&mut loser, &mut holder);
        }
        let bound = Bound { lower: frame.below(loser.cost).min(ceiling), center: loser.center as u32 };
        let passed = bounds[index + 1..].iter().take_while(|later| later.lower < bound.lower).count();
        bounds.copy_within(index + 1..index + 1 + passed, index);
        bounds[index + passed] = bound;
    }
    Ok(holder)
}

/// The nearest of all centres, given a `lower` bound for each. The next nearest take the `bounds`.
fn rank(
    referee: &mut Referee,
    frame: &Frame,
    lower: &[f32],
    ranking: &mut Vec<Bound>,
    bounds: &mut [Bound],
) -> Result<Offer> {
    let by_lower = |a: &Bound, b: &Bound| a.lower.total_cmp(&b.lower);
    ranking.clear();
    reserve(ranking, lower.len())?;
    ranking.extend((0..).zip(lower).map(|(center, &lower)| Bound { lower, center }));
    let likely = ranking.iter().copied().min_by(by_lower).map_or(0, |bound| bound.center as usize);
    let mut holder = referee.offer(likely)?;
    let upper = frame.above(holder.cost);
    for bound in ranking.iter_mut().filter(|bound| bound.lower <= upper) {
        let offer = if bound.center as usize == holder.center {
            holder
        } else {
            referee.offer(bound.center as usize)?
        };
        bound.lower = frame.below(offer.cost);
        if offer.center != holder.center && referee.prefers(offer, holder)? {
            holder = offer;
        }
    }
    // The row's own centre sorts last, and is a bound only where there is no other centre.
    ranking[holder.center].lower = f32::MAX;
    ranking.select_nth_unstable_by(bounds.len() - 1, by_lower);
    bounds.copy_from_slice(&ranking[..bounds.len()]);
    bounds.sort_unstable_by(by_lower);
    Ok(holder)
}
