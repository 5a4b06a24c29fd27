//! One edge of the residual graph: the rows that are cheapest to move from one cluster to one other.
//!
//! Augmenting paths over the edge take its cheapest row away, so the edge keeps a short priority queue
//! of the next ones, with a lower bound for all other rows. When the queue can no longer prove which row is
//! cheapest, it is refilled.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::batch::{BoundedRow, MoveBounder, lower};
use super::flow::Flow;
use crate::balanced::integers::Integer;
use crate::base::{Result, out_of_memory, reserve};

/// A move cost and its row, ordered for a min-heap.
type Queued<I> = Reverse<(I, u32)>;

pub(super) struct Edge<I> {
    pub to: u32,
    /// The row that is cheapest to move, or `None` if it takes a refill to know.
    pub row: Option<u32>,
    /// The move cost of `row`. Without a `row`, it is a lower bound on the least move cost.
    pub move_cost: I,
    /// A lower bound on the move cost of each batched row of the cluster that is not in `queue`.
    unqueued_bound: I,
    /// Rows that have left the cluster are dropped when they come to the top.
    queue: BinaryHeap<Queued<I>>,
    /// How many rows the next refill aims to queue. It doubles with each full refill, so only busy edges take
    /// much memory.
    capacity: usize,
}

impl<I: Integer> Edge<I> {
    pub fn new(to: u32, unqueued_bound: I, capacity: usize) -> Self {
        Self { to, row: None, move_cost: unqueued_bound, unqueued_bound, queue: BinaryHeap::new(), capacity }
    }

    /// Finds the cheapest row again, after the last one has left `cluster`.
    pub fn drop_departed(&mut self, cluster: u32, flow: &Flow<I>) {
        while self.queue.peek().is_some_and(|&Reverse((_, row))| !flow.is_member(row, cluster)) {
            self.queue.pop();
        }
        self.read_top();
    }

    fn read_top(&mut self) {
        (self.move_cost, self.row) = match self.queue.peek() {
            Some(&Reverse((move_cost, row))) if move_cost <= self.unqueued_bound => (move_cost, Some(row)),
            _ => (self.unqueued_bound, None),
        };
    }

    /// Accounts for newly batched rows, whose move costs are at least `bound`.
    pub fn lower_unqueued_bound(&mut self, bound: I) {
        self.unqueued_bound = self.unqueued_bound.min(bound);
        if self.unqueued_bound < self.move_cost {
            (self.move_cost, self.row) = (self.unqueued_bound, None);
        }
    }

    #[inline(always)]
    pub fn would_queue(&self, bound: I) -> bool {
        bound < self.unqueued_bound
    }

    /// Accounts for a row that has arrived in the cluster.
    pub fn offer(&mut self, row: u32, move_cost: I) -> Result<()> {
        if !self.would_queue(move_cost) {
            return Ok(());
        }
        // Arrivals must not grow the queue without limit. The least move cost so far bounds all the dropped
        // rows.
        if self.queue.len() >= 2 * self.capacity {
            self.queue.clear();
            (self.unqueued_bound, self.row) = (self.move_cost, None);
        }
        self.queue.try_reserve(1).map_err(|_| out_of_memory::<Queued<I>>(self.queue.len()))?;
        self.queue.push(Reverse((move_cost, row)));
        if move_cost <= self.move_cost {
            (self.move_cost, self.row) = (move_cost, Some(row));
        }
        Ok(())
    }

    pub fn begin_refill(&mut self) -> Refill<I> {
        let mut kept = std::mem::take(&mut self.queue).into_vec();
        kept.clear();
        Refill { kept, capacity: self.capacity, least: I::INFINITY, unqueued_bound: I::INFINITY }
    }

    pub fn end_refill(&mut self, refill: Refill<I>) {
        self.capacity *= 1 + usize::from(refill.kept.len() >= self.capacity);
        self.unqueued_bound = refill.unqueued_bound;
        self.queue = refill.kept.into();
        self.read_top();
    }
}

/// An edge's next queue, while the cluster's batches are read.
///
/// `least` is the least move cost found. Invariant: `least <= unqueued_bound`, and `unqueued_bound` is at
/// most the move cost of each row that was read or skipped and is not in `kept`.
pub(super) struct Refill<I> {
    kept: Vec<Queued<I>>,
    capacity: usize,
    least: I,
    unqueued_bound: I,
}

impl<I: Integer> Refill<I> {
    /// Whether the remaining rows, whose move costs are at least `bound`, can be skipped because none is
    /// cheaper than `least`.
    pub fn stops_at(&mut self, bound: I) -> bool {
        let stops = self.least <= bound;
        if stops {
            self.unqueued_bound = self.unqueued_bound.min(bound);
        }
        stops
    }

    /// A row whose lower bound is above this need not be offered.
    pub fn limit(&self) -> f64 {
        I::rounded_up(self.unqueued_bound)
    }

    /// Computes the exact move costs of the `capacity` rows with the lowest bounds, and of any other row that
    /// might be the cheapest.
    pub fn offer(
        &mut self,
        rows: &mut [BoundedRow],
        [from, to]: [u32; 2],
        bounder: &mut MoveBounder,
    ) -> Result<()> {
        if self.capacity < rows.len() {
            rows.select_nth_unstable_by(self.capacity, |a, b| a.bound.total_cmp(&b.bound));
        }
        rows.iter().take(self.capacity).for_each(|bounded| bounder.prefetch(bounded.row));
        let mut least_skipped = f64::INFINITY;
        let mut least = I::rounded_up(self.least);
        for (index, &BoundedRow { bound, row }) in rows.iter().enumerate() {
            if index >= self.capacity && bound > least {
                least_skipped = lower(least_skipped, bound);
                continue;
            }
            let costs = bounder.load(row)?;
            let move_cost = costs.int_cost::<I>(to)? - costs.int_cost(from)?;
            if move_cost < self.least {
                (self.least, least) = (move_cost, I::rounded_up(move_cost));
            }
            if move_cost < self.unqueued_bound {
                reserve(&mut self.kept, 1)?;
                self.kept.push(Reverse((move_cost, row)));
            }
            if self.kept.len() >= 2 * self.capacity {
                let Reverse((first_dropped, _)) =
                    *self.kept.select_nth_unstable_by(self.capacity, |a, b| a.0.cmp(&b.0)).1;
                self.kept.truncate(self.capacity);
                self.unqueued_bound = self.unqueued_bound.min(first_dropped);
            }
        }
        self.unqueued_bound = self.unqueued_bound.min(I::rounded_down(least_skipped).max(self.least));
        Ok(())
    }
}
