//! The partition of the least cost plus a penalty for each segment, with any number of segments.
//!
//! ```text
//! best[end] = min over start < end of best[start] + cost(start..end) + penalty
//! ```
//!
//! By the quadrangle inequality, a later start that beats an earlier one for some end does so for all later
//! ends. So a queue holds the starts that can still win, each with the first end for which it does.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use super::segments::{Segment, Segments};
use crate::base::{Buffer, Result, out_of_memory, zeros};
use crate::exec::Executor;

pub(super) struct Partition {
    /// Where each segment begins, and where the last ends.
    pub cuts: Vec<u32>,
    /// The sum of squares, without the penalties.
    pub cost: f64,
    /// A penalty under which this partition is best.
    pub penalty: f64,
}

impl Partition {
    pub fn count(&self) -> usize {
        self.cuts.len() - 1
    }
}

/// The best partition of the points before some end. Its penalties are kept apart, since they can dwarf its
/// cost.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Best {
    cost: f64,
    count: u32,
    last_start: u32,
}

#[derive(Clone, Copy)]
struct Queued {
    start: u32,
    first_end: u32,
}

pub(super) fn best_partition(segments: &Segments, penalty: f64, exec: &Executor) -> Result<Partition> {
    let len = segments.len();
    let mut best = Buffer::<Best>::zeroed(len + 1)?;
    let best = &mut best[..];
    let mut queue = VecDeque::from([Queued { start: 0, first_end: 1 }]);
    exec.try_for_each(128, 1..=len, |end| {
        while queue.get(1).is_some_and(|next| next.first_end as usize <= end) {
            queue.pop_front();
        }
        let start = queue[0].start as usize;
        let cost = best[start].cost + segments.get(start..end).cost;
        best[end] = Best { cost, count: best[start].count + 1, last_start: start as u32 };
        if end < len { enqueue(segments, best, penalty, end, &mut queue) } else { Ok(()) }
    })?;
    let mut cuts = zeros(best[len].count as usize + 1)?;
    let mut end = len as u32;
    exec.for_each(8, cuts.iter_mut().rev(), |cut| {
        *cut = end;
        end = best[end as usize].last_start;
    })?;
    Ok(Partition { cuts, cost: best[len].cost, penalty })
}

/// Removes the queued starts that `start` beats for every end at which they would win. Then queues `start`,
/// if there is an end at which it wins.
#[inline(always)]
fn enqueue(
    segments: &Segments,
    best: &[Best],
    penalty: f64,
    start: usize,
    queue: &mut VecDeque<Queued>,
) -> Result<()> {
    let never = segments.len() + 1;
    let mut first_end = never;
    while let Some(&rival) = queue.back() {
        let (own, other) = (best[start], best[rival.start as usize]);
        let between = segments.get(rival.start as usize..start);
        let behind = (own.cost - other.cost - between.cost)
            + penalty * (f64::from(own.count) - f64::from(other.count));
        let contest = Contest { segments, start, between, behind };
        let contested = (rival.first_end as usize).max(start + 1);
        if !contest.is_won_at(contested) {
            first_end = contest.first_win(contested, first_end, first_end == never);
            break;
        }
        first_end = contested;
        queue.pop_back();
    }
    if first_end < never {
        queue.try_reserve(1).map_err(|_| out_of_memory::<Queued>(queue.len()))?;
        queue.push_back(Queued { start: start as u32, first_end: first_end as u32 });
    }
    Ok(())
}

/// Compares `start` with an earlier start. The earlier one's last segment also holds the points `between`
/// them, which raises its cost more as the end moves on. `start` wins once that rise is at least the amount
/// by which it is `behind`.
struct Contest<'a> {
    segments: &'a Segments<'a>,
    start: usize,
    between: Segment,
    behind: f64,
}

impl Contest<'_> {
    #[inline(always)]
    fn is_won_at(&self, end: usize) -> bool {
        self.behind <= self.between.join(self.segments.gap(self.start), self.segments.get(self.start..end)).1
    }

    /// The first end in `low + 1..=high` at which `start` wins, by exponential search from `low` or from
    /// `high`.
    #[inline(always)]
    fn first_win(&self, mut low: usize, mut high: usize, near_low: bool) -> usize {
        let mut step = 1;
        while low + 1 < high {
            let reach = step.min((high - low) / 2);
            let probe = if near_low { low + reach } else { high - reach };
            if self.is_won_at(probe) {
                high = probe
            } else {
                low = probe
            }
            step = 2 * reach;
        }
        high
    }
}
