//! Mends the sizes by successive shortest paths, with the prices as potentials.
//!
//! The nodes are the clusters and the pool. Each cluster has a *quota* within its limits, which the pool hands out.
//!
//! ```text
//! while some node has a surplus:
//!     find the shortest path from it to a node with a deficit, by Dijkstra's method
//!     raise the price of each node that was reached by the distance that was left
//!     move a row along each edge between clusters, and a unit of quota along each edge of the pool
//! ```
//!
//! Invariant: each row is in a cluster of the least charge plus price, a cluster that is dearer than the pool has
//! its most as its quota, and one that is cheaper its least. So no edge has a negative length.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use super::batch::Bounder;
use super::costs::Prices;
use super::integers::Units;
use super::lazy_edges::{Border, Floor};
use super::limits::SizeRange;
use crate::base::alloc::{collect, filled, out_of_memory, push};
use crate::base::error::{Error, Result};
use crate::exec::executor::Poller;

/// What a search does on reaching a distance. Of equal distances the first kind goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A node with a deficit.
    End(u32),
    Reach(u32),
    /// The others are lower bounds, at which a cluster's border must be looked at more closely.
    Refill {
        cluster: u32,
        to: u32,
    },
    OpenExits(u32),
    Lift {
        cluster: u32,
        floor: Floor,
    },
}

/// What the current search knows of a node.
#[derive(Clone, Copy)]
struct Mark<U> {
    distance: U,
    from: u32,
    /// The row that would move here. `None` on an edge of the pool.
    row: Option<u32>,
    reached: bool,
    /// A floor for those of its far clusters that have not been reached.
    far_floor: U,
}

impl<U: Units> Mark<U> {
    fn unseen() -> Self {
        Self { distance: U::NEVER, from: 0, row: None, reached: false, far_floor: -U::NEVER }
    }
}

/// The quota that suits a cluster's price.
pub(super) fn quota<U: Units>(range: SizeRange, size: usize, relative_price: U) -> usize {
    match relative_price.cmp(&U::ZERO) {
        Ordering::Less => range.min,
        Ordering::Equal => size.clamp(range.min, range.max),
        Ordering::Greater => range.max,
    }
}

pub(super) struct Solver<'a, 'b, 'c, U> {
    pub borders: &'a mut [Border<'b, U>],
    pub ranges: &'a [SizeRange],
    pub labels: &'a mut [u32],
    pub prices: &'a mut Prices<U>,
    pub bounder: &'a mut Bounder<'c>,
    pub poller: Poller<'a>,
}

struct Search<U> {
    quotas: Vec<usize>,
    /// A cluster's size less its quota, and last the quotas' sum less the number of rows.
    surpluses: Vec<i64>,
    marks: Vec<Mark<U>>,
    seen: Vec<u32>,
    events: BinaryHeap<Reverse<(U, Event)>>,
    /// The distance of the last event, and the least that is known of a deficit.
    now: U,
    end: U,
}

impl<U: Units> Search<U> {
    #[inline]
    fn schedule(&mut self, distance: U, event: Event) -> Result<()> {
        if distance < self.end {
            self.events.try_reserve(1).map_err(|_| out_of_memory::<(U, Event)>(self.events.len()))?;
            // A lower bound can be a little below zero.
            self.events.push(Reverse((distance.max(self.now), event)));
        }
        Ok(())
    }

    #[inline]
    fn relax(&mut self, from: usize, to: usize, row: Option<u32>, distance: U) -> Result<()> {
        let mark = &mut self.marks[to];
        if distance >= mark.distance.min(self.end) || mark.reached {
            return Ok(());
        }
        if mark.distance == U::NEVER {
            push(&mut self.seen, to as u32)?;
        }
        *mark = Mark { distance: distance.max(self.now), from: from as u32, row, ..Mark::unseen() };
        if self.surpluses[to] >= 0 {
            return self.schedule(distance, Event::Reach(to as u32));
        }
        self.schedule(distance, Event::End(to as u32))?;
        self.end = distance;
        Ok(())
    }
}

impl<U: Units> Solver<'_, '_, '_, U> {
    /// Brings `sizes` within the limits.
    ///
    /// Many prices prove the result, and which are found depends on the filters. With `lowest_prices`, each is as far
    /// below that of cluster 0 as it can be, so that they depend on the charges alone.
    pub fn solve(&mut self, sizes: &mut [usize], lowest_prices: bool) -> Result<()> {
        let pool = self.prices.pool();
        let quotas =
            collect((0..pool).map(|node| quota(self.ranges[node], sizes[node], self.prices.relative(node))))?;
        let mut surpluses =
            collect(sizes.iter().zip(&quotas).map(|(&size, &quota)| size as i64 - quota as i64))?;
        let pool_surplus = -surpluses.iter().sum::<i64>();
        push(&mut surpluses, pool_surplus)?;
        let (seen, events) = Default::default();
        let mut search = Search {
            quotas,
            surpluses,
            marks: filled(pool + 1, Mark::unseen())?,
            seen,
            events,
            now: U::ZERO,
            end: U::NEVER,
        };
        for source in (0..=pool).rev() {
            while search.surpluses[source] > 0 {
                let sink = self.find_path(source, usize::MAX, &mut search)?;
                self.follow_path(source, sink, &mut search)?;
            }
        }
        if lowest_prices {
            // No node has a deficit now, so the search reaches them all. Only a cluster with room leads to the pool.
            let has_room = search.quotas.iter().zip(self.ranges).any(|(&quota, range)| quota < range.max);
            self.find_path(0, pool + usize::from(has_room), &mut search)?;
        }
        sizes.copy_from_slice(&search.quotas);
        Ok(())
    }

    /// Returns the nearest node with a deficit, or the last of `most_nodes`, and raises the prices.
    fn find_path(&mut self, source: usize, mut most_nodes: usize, search: &mut Search<U>) -> Result<usize> {
        search.seen.drain(..).for_each(|node| search.marks[node as usize] = Mark::unseen());
        search.events.clear();
        (search.now, search.end) = (U::ZERO, U::NEVER);
        search.relax(source, source, None, U::ZERO)?;
        let sink = loop {
            // The limits can be met, so only a row that was written to meanwhile leaves no path.
            let Reverse((distance, event)) = search.events.pop().ok_or(Error::Changed)?;
            search.now = distance;
            self.poller.tick(256)?;
            match event {
                Event::End(node) => break node as usize,
                Event::Reach(node) if search.marks[node as usize].reached => (),
                Event::Reach(node) => {
                    search.marks[node as usize].reached = true;
                    most_nodes -= 1;
                    if most_nodes == 0 {
                        break node as usize;
                    }
                    self.leave(node as usize, search)?;
                }
                Event::Refill { cluster, to } => self.refill(cluster as usize, to, search)?,
                Event::OpenExits(cluster) => self.open_exits(cluster as usize, search)?,
                Event::Lift { cluster, floor } => self.lift(cluster as usize, floor, search)?,
            }
        };
        for &node in &search.seen {
            let mark = search.marks[node as usize];
            if mark.reached {
                self.prices.raise(node as usize, search.now - mark.distance);
            }
        }
        Ok(sink)
    }

    /// What turns an extra plus a price into the distance at an edge's end.
    fn offset(&self, node: usize, search: &Search<U>) -> U {
        search.marks[node].distance - self.prices.exact[node]
    }

    /// Follows all edges from a node that has been reached.
    fn leave(&mut self, node: usize, search: &mut Search<U>) -> Result<()> {
        let (pool, prices, offset) = (self.prices.pool(), &self.prices.exact, self.offset(node, search));
        if node == pool {
            self.poller.tick(8 * pool)?;
            for (cluster, range) in self.ranges.iter().enumerate() {
                if search.quotas[cluster] > range.min {
                    search.relax(pool, cluster, None, offset + prices[cluster])?;
                }
            }
            return Ok(());
        }
        if search.quotas[node] < self.ranges[node].max {
            search.relax(node, pool, None, offset + prices[pool])?;
        }
        let border = &self.borders[node];
        self.poller.tick(16 * border.exits.len())?;
        (0..border.exits.len()).try_for_each(|index| self.take_exit(node, index, offset, search))?;
        if border.neighbor_floor < U::NEVER {
            search.schedule(offset + border.neighbor_floor, Event::OpenExits(node as u32))?;
        }
        // The first floor to be reached schedules the next.
        let far = (border.floor(Floor::Far).max(search.marks[node].far_floor), Floor::Far);
        let (bound, floor) = far.min((border.floor(Floor::Asleep), Floor::Asleep));
        if bound < U::NEVER {
            search.schedule(offset + bound, Event::Lift { cluster: node as u32, floor })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn take_exit(&self, cluster: usize, index: usize, offset: U, search: &mut Search<U>) -> Result<()> {
        let exit = &self.borders[cluster].exits[index];
        let distance = offset + exit.extra + self.prices.exact[exit.to as usize];
        if exit.row.is_some() {
            search.relax(cluster, exit.to as usize, exit.row, distance)
        } else if exit.extra < U::NEVER && distance < search.marks[exit.to as usize].distance {
            search.schedule(distance, Event::Refill { cluster: cluster as u32, to: exit.to })
        } else {
            Ok(())
        }
    }

    fn refill(&mut self, cluster: usize, to: u32, search: &mut Search<U>) -> Result<()> {
        let border = &mut self.borders[cluster];
        let index = border.exits.iter().position(|exit| exit.to == to && exit.row.is_none());
        let Some(index) = index.filter(|_| !search.marks[to as usize].reached) else { return Ok(()) };
        border.refill(index, self.labels, self.bounder)?;
        self.take_exit(cluster, index, self.offset(cluster, search), search)
    }

    /// A cluster that has been reached needs no exit for this search, and most never get one.
    fn open_exits(&mut self, cluster: usize, search: &mut Search<U>) -> Result<()> {
        let offset = self.offset(cluster, search);
        let border = &mut self.borders[cluster];
        let first = border.exits.len();
        let next =
            border.open_exits(search.now - offset, self.prices, |to| !search.marks[to as usize].reached)?;
        self.poller.tick(border.n_neighbors())?;
        (first..border.exits.len()).try_for_each(|index| self.take_exit(cluster, index, offset, search))?;
        if next < U::NEVER {
            search.schedule(offset + next, Event::OpenExits(cluster as u32))
        } else {
            Ok(())
        }
    }

    fn lift(&mut self, cluster: usize, floor: Floor, search: &mut Search<U>) -> Result<()> {
        let needed = search.now - self.offset(cluster, search);
        let Self { prices, labels, bounder, .. } = self;
        let border = &mut self.borders[cluster];
        let wanted = |to: u32| !search.marks[to as usize].reached;
        search.marks[cluster].far_floor = match floor {
            Floor::Far => border.survey(needed, wanted, prices, labels, bounder)?,
            Floor::Asleep => border.wake(prices, labels, bounder).map(|()| -U::NEVER)?,
        };
        self.leave(cluster, search)
    }

    fn follow_path(&mut self, source: usize, sink: usize, search: &mut Search<U>) -> Result<()> {
        let pool = self.prices.pool();
        // A single edge of the pool moves no row, so it can carry any amount.
        let amount = match search.marks[sink] {
            Mark { from, row: None, .. } if from as usize == source => {
                let cluster = source.min(sink);
                let SizeRange { min, max } = self.ranges[cluster];
                let room =
                    if sink == pool { max - search.quotas[cluster] } else { search.quotas[cluster] - min };
                search.surpluses[source].min(-search.surpluses[sink]).min(room as i64)
            }
            _ => 1,
        };
        search.surpluses[source] -= amount;
        search.surpluses[sink] += amount;
        let mut node = sink;
        while node != source {
            let Mark { from, row, .. } = search.marks[node];
            match row {
                Some(row) => {
                    self.labels[row as usize] = node as u32;
                    self.borders[from as usize].dismiss(row, self.labels);
                    self.borders[node].admit(row, self.prices, self.bounder)?;
                }
                None if node == pool => search.quotas[from as usize] += amount as usize,
                None => search.quotas[node] -= amount as usize,
            }
            node = from as usize;
        }
        Ok(())
    }
}
