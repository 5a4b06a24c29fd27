//! The rows that are cheapest to move from one cluster to one other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::batch::Bounded;
use super::integers::Units;
use crate::base::alloc::{out_of_memory, reserve};
use crate::base::error::Result;

/// A row's extra, and the row.
type Queued<U> = Reverse<(U, u32)>;

pub(super) struct Exit<U> {
    pub to: u32,
    /// The row that is cheapest to move, or `None` if it takes a refill to know.
    pub row: Option<u32>,
    /// That row's extra, or else a lower bound on it.
    pub extra: U,
    /// At most the extra of each row that is awake and not queued.
    horizon: U,
    /// Rows that have left are dropped when they come to the top.
    queue: BinaryHeap<Queued<U>>,
    /// The rows of the next refill. It doubles, so the queue's memory follows the rows that have gone through it.
    capacity: usize,
}

impl<U: Units> Exit<U> {
    pub fn new(to: u32, horizon: U, capacity: usize) -> Self {
        Self { to, row: None, extra: horizon, horizon, queue: BinaryHeap::new(), capacity }
    }

    pub fn renew_top(&mut self, cluster: u32, labels: &[u32]) {
        while self.queue.peek().is_some_and(|&Reverse((_, row))| labels[row as usize] != cluster) {
            self.queue.pop();
        }
        self.read_top();
    }

    fn read_top(&mut self) {
        (self.extra, self.row) = match self.queue.peek() {
            Some(&Reverse((extra, row))) if extra <= self.horizon => (extra, Some(row)),
            _ => (self.horizon, None),
        };
    }

    pub fn lower_horizon(&mut self, bound: U) {
        self.horizon = self.horizon.min(bound);
        if self.horizon < self.extra {
            (self.extra, self.row) = (self.horizon, None);
        }
    }

    #[inline(always)]
    pub fn is_within_horizon(&self, bound: U) -> bool {
        bound < self.horizon
    }

    pub fn offer(&mut self, row: u32, extra: U) -> Result<()> {
        if !self.is_within_horizon(extra) {
            return Ok(());
        }
        if self.queue.len() >= 2 * self.capacity {
            self.queue.clear();
            (self.horizon, self.row) = (self.extra, None);
        }
        self.queue.try_reserve(1).map_err(|_| out_of_memory::<Queued<U>>(self.queue.len()))?;
        self.queue.push(Reverse((extra, row)));
        if extra <= self.extra {
            (self.extra, self.row) = (extra, Some(row));
        }
        Ok(())
    }

    pub fn begin_refill(&mut self) -> Refill<U> {
        let mut kept = std::mem::take(&mut self.queue).into_vec();
        kept.clear();
        Refill { kept, capacity: self.capacity, least: U::NEVER, horizon: U::NEVER }
    }

    pub fn end_refill(&mut self, refill: Refill<U>) {
        self.capacity *= 1 + usize::from(refill.kept.len() >= self.capacity);
        self.horizon = refill.horizon;
        self.queue = refill.kept.into();
        self.read_top();
    }
}

/// A new queue on its way. Invariant: `least <= horizon`, and `horizon` is at most the extra of each row that was
/// passed over.
pub(super) struct Refill<U> {
    kept: Vec<Queued<U>>,
    capacity: usize,
    least: U,
    horizon: U,
}

impl<U: Units> Refill<U> {
    /// Passes over all rows from this `bound` on, if none of them can be the cheapest.
    pub fn stops_at(&mut self, bound: U) -> bool {
        let stops = self.least <= bound;
        if stops {
            self.horizon = self.horizon.min(bound);
        }
        stops
    }

    /// A row whose bound is above this need not be offered.
    pub fn limit(&self) -> f64 {
        U::rounded_up(self.horizon)
    }

    /// Finds the extras of the rows with the lowest bounds, and of any other that might be the cheapest.
    pub fn offer(
        &mut self,
        rows: &mut [Bounded],
        mut extra_of: impl FnMut(u32) -> Result<U>,
        fetch: impl Fn(u32),
    ) -> Result<()> {
        if self.capacity < rows.len() {
            rows.select_nth_unstable_by(self.capacity, |a, b| a.bound.total_cmp(&b.bound));
        }
        rows.iter().take(self.capacity).for_each(|bounded| fetch(bounded.row));
        let mut passed_over = f64::INFINITY;
        let mut least = U::rounded_up(self.least);
        for (index, &Bounded { bound, row }) in rows.iter().enumerate() {
            if index >= self.capacity && bound > least {
                passed_over = if bound < passed_over { bound } else { passed_over };
                continue;
            }
            let extra = extra_of(row)?;
            if extra < self.least {
                (self.least, least) = (extra, U::rounded_up(extra));
            }
            if extra < self.horizon {
                reserve(&mut self.kept, 1)?;
                self.kept.push(Reverse((extra, row)));
            }
            if self.kept.len() >= 2 * self.capacity {
                let Reverse((first_dropped, _)) =
                    *self.kept.select_nth_unstable_by(self.capacity, |a, b| a.0.cmp(&b.0)).1;
                self.kept.truncate(self.capacity);
                self.horizon = self.horizon.min(first_dropped);
            }
        }
        self.horizon = self.horizon.min(U::below(passed_over).max(self.least));
        Ok(())
    }
}
