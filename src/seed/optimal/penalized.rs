//! The partition of the least cost plus a penalty for each segment, with any number of segments.
//!
//! ```text
//! best[end] = min over start < end of best[start] + cost(start..end) + penalty
//! ```
//!
//! By the quadrangle inequality, a later start that beats an earlier one for some end does so for all later ends.
//! So a queue holds the starts that can still win, each with the first end for which it does.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use super::segments::Segments;
use crate::base::alloc::{Buffer, out_of_memory, zeros};
use crate::base::error::Result;
use crate::exec::executor::Executor;

pub(super) struct Partition {
    /// Where each segment begins, and where the last ends.
    pub cuts: Vec<u32>,
    /// Without the penalties.
    pub cost: f64,
    /// One under which it is best.
    pub penalty: f64,
}

impl Partition {
    pub fn count(&self) -> usize {
        self.cuts.len() - 1
    }
}

/// The best partition of the points before some end. Its penalties are kept apart, since they can dwarf its cost.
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
    exec.for_each(128, 1..=len, |end| {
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
        Ok(())
    })?;
    Ok(Partition { cuts, cost: best[len].cost, penalty })
}

/// Drops the starts that `start` beats wherever they win, and adds it if it ever wins.
#[inline(always)]
fn enqueue(
    segments: &Segments,
    best: &[Best],
    penalty: f64,
    start: usize,
    queue: &mut VecDeque<Queued>,
) -> Result<()> {
    let never = segments.len() + 1;
    let gap = segments.gap(start);
    let mut first_end = never;
    while let Some(&rival) = queue.back() {
        // `start` wins once joining the rival's points to its own costs more than it is behind.
        let (own, other) = (best[start], best[rival.start as usize]);
        let between = segments.get(rival.start as usize..start);
        let behind = (own.cost - other.cost - between.cost)
            + penalty * (f64::from(own.count) - f64::from(other.count));
        let wins = |end: usize| behind <= between.join(gap, segments.get(start..end)).1;
        let contested = (rival.first_end as usize).max(start + 1);
        if !wins(contested) {
            first_end = first_true(contested, first_end, first_end == never, wins);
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

/// Where a test turns true, after `low` and at the latest at `high`. It gallops from the end that it is likely near.
#[inline(always)]
fn first_true(mut low: usize, mut high: usize, near_low: bool, test: impl Fn(usize) -> bool) -> usize {
    let mut step = 1;
    while low + 1 < high {
        let reach = step.min((high - low) / 2);
        let probe = if near_low { low + reach } else { high - reach };
        if test(probe) {
            high = probe
        } else {
            low = probe
        }
        step = 2 * reach;
    }
    high
}
