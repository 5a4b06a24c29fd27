//! Successive shortest paths: moves rows between clusters until the sizes fit, and keeps the assignment
//! optimal for its sizes.
//!
//! Each cluster has a *target* size within its limits, which is the flow on its edge to the sink. A cluster's
//! *excess* is `size - target`, and the sink's is the sum of the targets minus the number of rows. The
//! excesses add up to zero, and the problem is solved when each is zero.
//!
//! The rows are not nodes. The residual graph has only the clusters and the sink, with reduced costs as
//! lengths:
//!
//! | Edge | Exists if | Length | One unit of flow |
//! |---|---|---|---|
//! | `a -> b` | `a` has a row | the least move cost of a row of `a` to `b`, `+ price[b] - price[a]` | moves that row |
//! | `a -> sink` | `target[a] < max[a]` | `price[sink] - price[a]` | raises `target[a]` |
//! | `sink -> b` | `target[b] > min[b]` | `price[b] - price[sink]` | lowers `target[b]` |
//!
//! Invariant: no length is negative. That is the [optimality condition](super), with the targets in place of
//! the sizes.
//!
//! ```text
//! while some node has a positive excess:
//!     run Dijkstra's method from it, until it meets a node of negative excess, at some distance D
//!     raise the price of each settled node by D - its distance     (the path's edges now have length 0)
//!     send one unit of flow along the path
//! ```
//!
//! Most edges between clusters are known only by a lower bound ([`LazyEdges`]). So Dijkstra's queue holds
//! such bounds beside the nodes. When a bound comes up, it is tightened and queued again. A bound beyond `D`
//! never comes up, and so most edges are never computed.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use super::batch::MoveBounder;
use super::integers::IntCost;
use super::lazy_edges::LazyEdges;
use super::limits::SizeRange;
use super::prices::Prices;
use crate::base::{Error, Result, collect, filled, out_of_memory, push};
use crate::exec::Poller;

/// An entry of Dijkstra's queue. At equal distances the variants come up in this order, so the search ends as
/// early as it can. The last four are lower bounds on edges out of a settled cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A node of negative excess, which ends the search.
    End(u32),
    Settle(u32),
    /// The bound of one edge whose cheapest row is not known.
    Refill {
        cluster: u32,
        to: u32,
    },
    /// The bound for a cluster's near clusters. [`lazy_edges`](super::lazy_edges) defines near, far and
    /// unbatched.
    OpenEdges(u32),
    /// The bound for a cluster's far clusters.
    ChooseNear(u32),
    /// The bound for a cluster's unbatched rows.
    NextBatch(u32),
}

/// What the current search knows of a node.
#[derive(Clone, Copy)]
struct NodeState<I> {
    distance: I,
    from: u32,
    /// The row that would move here from the node `from`. It is `None` on an edge to or from the sink.
    row: Option<u32>,
    settled: bool,
    /// Like [`LazyEdges::far_bound`], but only for the far clusters that this search has not settled.
    far_bound: I,
}

impl<I: IntCost> NodeState<I> {
    fn unseen() -> Self {
        Self { distance: I::INFINITY, from: 0, row: None, settled: false, far_bound: -I::INFINITY }
    }
}

/// The size nearest to `size` that the optimality condition allows at this price.
pub(super) fn target_size<I: IntCost>(range: SizeRange, size: usize, dual_price: I) -> usize {
    match dual_price.cmp(&I::ZERO) {
        Ordering::Less => range.min,
        Ordering::Equal => size.clamp(range.min, range.max),
        Ordering::Greater => range.max,
    }
}

pub(super) struct Solver<'a, 'b, 'c, I> {
    pub out_edges: &'a mut [LazyEdges<'b, I>],
    pub ranges: &'a [SizeRange],
    pub labels: &'a mut [u32],
    pub prices: &'a mut Prices<I>,
    pub bounder: &'a mut MoveBounder<'c>,
    pub poller: Poller<'a>,
}

/// The flow to the sink, which lasts from path to path, and the state of Dijkstra's method.
struct Search<I> {
    targets: Vec<usize>,
    /// The excess of each cluster and, last, of the sink.
    excesses: Vec<i64>,
    nodes: Vec<NodeState<I>>,
    /// The nodes whose state the next search must reset.
    seen: Vec<u32>,
    events: BinaryHeap<Reverse<(I, Event)>>,
    /// The distance of the last event.
    now: I,
    /// The least distance yet found to a node of negative excess. Nothing at or beyond it is queued.
    end: I,
}

impl<I: IntCost> Search<I> {
    #[inline]
    fn schedule(&mut self, distance: I, event: Event) -> Result<()> {
        if distance < self.end {
            self.events.try_reserve(1).map_err(|_| out_of_memory::<(I, Event)>(self.events.len()))?;
            // A lower bound on an edge's length can be negative, although the length is not.
            self.events.push(Reverse((distance.max(self.now), event)));
        }
        Ok(())
    }

    #[inline]
    fn relax(&mut self, from: usize, to: usize, row: Option<u32>, distance: I) -> Result<()> {
        let state = &mut self.nodes[to];
        if distance >= state.distance.min(self.end) || state.settled {
            return Ok(());
        }
        if state.distance == I::INFINITY {
            push(&mut self.seen, to as u32)?;
        }
        *state =
            NodeState { distance: distance.max(self.now), from: from as u32, row, ..NodeState::unseen() };
        if self.excesses[to] >= 0 {
            return self.schedule(distance, Event::Settle(to as u32));
        }
        self.schedule(distance, Event::End(to as u32))?;
        self.end = distance;
        Ok(())
    }
}

impl<I: IntCost> Solver<'_, '_, '_, I> {
    /// Brings `sizes` within the limits.
    ///
    /// Many sets of prices prove the result, and which one is found depends on the filters. With
    /// `lowest_prices`, each `price[j] - price[0]` is then made as low as it can be. Those prices are unique,
    /// and depend on the costs alone.
    pub fn solve(&mut self, sizes: &mut [usize], lowest_prices: bool) -> Result<()> {
        let sink = self.prices.sink();
        let targets = collect(
            (0..sink).map(|node| target_size(self.ranges[node], sizes[node], self.prices.dual(node))),
        )?;
        let mut excesses =
            collect(sizes.iter().zip(&targets).map(|(&size, &target)| size as i64 - target as i64))?;
        let sink_excess = -excesses.iter().sum::<i64>();
        push(&mut excesses, sink_excess)?;
        let (seen, events) = Default::default();
        let mut search = Search {
            targets,
            excesses,
            nodes: filled(sink + 1, NodeState::unseen())?,
            seen,
            events,
            now: I::ZERO,
            end: I::INFINITY,
        };
        for start in (0..=sink).rev() {
            while search.excesses[start] > 0 {
                let end = self.find_path(start, usize::MAX, &mut search)?;
                self.augment(start, end, &mut search)?;
            }
        }
        if lowest_prices {
            // No excess is negative any more, so this search settles every node that it can reach, and lowers
            // each `price[j] - price[0]` by the distance to `j`. It can reach the sink only through a cluster
            // with room.
            let has_room = search.targets.iter().zip(self.ranges).any(|(&target, range)| target < range.max);
            self.find_path(0, sink + usize::from(has_room), &mut search)?;
        }
        sizes.copy_from_slice(&search.targets);
        Ok(())
    }

    /// Runs Dijkstra's method from `start`, and raises the prices. Returns the node at which it stopped: the
    /// nearest of negative excess, or the last of `max_settled` nodes.
    fn find_path(&mut self, start: usize, mut max_settled: usize, search: &mut Search<I>) -> Result<usize> {
        search.seen.drain(..).for_each(|node| search.nodes[node as usize] = NodeState::unseen());
        search.events.clear();
        (search.now, search.end) = (I::ZERO, I::INFINITY);
        search.relax(start, start, None, I::ZERO)?;
        let end = loop {
            // The limits can be met, so there is a path unless another thread has written to the rows.
            let Reverse((distance, event)) = search.events.pop().ok_or(Error::Changed)?;
            search.now = distance;
            self.poller.tick(256)?;
            match event {
                Event::End(node) => break node as usize,
                Event::Settle(node) if search.nodes[node as usize].settled => (),
                Event::Settle(node) => {
                    search.nodes[node as usize].settled = true;
                    max_settled -= 1;
                    if max_settled == 0 {
                        break node as usize;
                    }
                    self.scan(node as usize, search)?;
                }
                Event::Refill { cluster, to } => self.refill(cluster as usize, to, search)?,
                Event::OpenEdges(cluster) => self.open_edges(cluster as usize, search)?,
                Event::ChooseNear(cluster) => self.choose_near(cluster as usize, search)?,
                Event::NextBatch(cluster) => self.add_batch(cluster as usize, search)?,
            }
        };
        for &node in &search.seen {
            let state = search.nodes[node as usize];
            if state.settled {
                self.prices.raise(node as usize, search.now - state.distance);
            }
        }
        Ok(end)
    }

    /// For an edge from `node` to `b`, the distance at `b` is `offset + move cost + price[b]`.
    fn offset(&self, node: usize, search: &Search<I>) -> I {
        search.nodes[node].distance - self.prices.exact[node]
    }

    /// Relaxes the known edges out of a settled node, and queues the lower bounds for its other edges.
    fn scan(&mut self, node: usize, search: &mut Search<I>) -> Result<()> {
        let (sink, prices, offset) = (self.prices.sink(), &self.prices.exact, self.offset(node, search));
        if node == sink {
            self.poller.tick(8 * sink)?;
            for (cluster, range) in self.ranges.iter().enumerate() {
                if search.targets[cluster] > range.min {
                    search.relax(sink, cluster, None, offset + prices[cluster])?;
                }
            }
            return Ok(());
        }
        if search.targets[node] < self.ranges[node].max {
            search.relax(node, sink, None, offset + prices[sink])?;
        }
        let out = &self.out_edges[node];
        self.poller.tick(16 * out.edges.len())?;
        (0..out.edges.len()).try_for_each(|index| self.relax_edge(node, index, offset, search))?;
        if out.near_bound < I::INFINITY {
            search.schedule(offset + out.near_bound, Event::OpenEdges(node as u32))?;
        }
        // Only the lower of these two bounds is queued. Its event scans the node again, which queues the
        // next.
        let far = (out.far_bound.max(search.nodes[node].far_bound), Event::ChooseNear(node as u32));
        let (bound, event) = far.min((out.unbatched_bound, Event::NextBatch(node as u32)));
        if bound < I::INFINITY {
            search.schedule(offset + bound, event)?;
        }
        Ok(())
    }

    /// Relaxes an edge if its cheapest row is known, and else queues its lower bound.
    #[inline(always)]
    fn relax_edge(&self, cluster: usize, index: usize, offset: I, search: &mut Search<I>) -> Result<()> {
        let edge = &self.out_edges[cluster].edges[index];
        let distance = offset + edge.move_cost + self.prices.exact[edge.to as usize];
        if edge.row.is_some() {
            search.relax(cluster, edge.to as usize, edge.row, distance)
        } else if edge.move_cost < I::INFINITY && distance < search.nodes[edge.to as usize].distance {
            search.schedule(distance, Event::Refill { cluster: cluster as u32, to: edge.to })
        } else {
            Ok(())
        }
    }

    fn refill(&mut self, cluster: usize, to: u32, search: &mut Search<I>) -> Result<()> {
        let out = &mut self.out_edges[cluster];
        let index = out.edges.iter().position(|edge| edge.to == to && edge.row.is_none());
        let Some(index) = index.filter(|_| !search.nodes[to as usize].settled) else { return Ok(()) };
        out.refill(index, self.labels, self.bounder)?;
        self.relax_edge(cluster, index, self.offset(cluster, search), search)
    }

    /// Opens only edges to clusters that are not settled, since no other edge can shorten a path of this
    /// search.
    fn open_edges(&mut self, cluster: usize, search: &mut Search<I>) -> Result<()> {
        let offset = self.offset(cluster, search);
        let out = &mut self.out_edges[cluster];
        let first = out.edges.len();
        let next =
            out.open_edges(search.now - offset, self.prices, |to| !search.nodes[to as usize].settled)?;
        self.poller.tick(out.n_near())?;
        (first..out.edges.len()).try_for_each(|index| self.relax_edge(cluster, index, offset, search))?;
        if next < I::INFINITY {
            search.schedule(offset + next, Event::OpenEdges(cluster as u32))?;
        }
        Ok(())
    }

    fn choose_near(&mut self, cluster: usize, search: &mut Search<I>) -> Result<()> {
        let needed = search.now - self.offset(cluster, search);
        let unsettled = |to: u32| !search.nodes[to as usize].settled;
        search.nodes[cluster].far_bound =
            self.out_edges[cluster].choose_near(needed, unsettled, self.prices, self.labels, self.bounder)?;
        self.scan(cluster, search)
    }

    fn add_batch(&mut self, cluster: usize, search: &mut Search<I>) -> Result<()> {
        self.out_edges[cluster].add_batch(self.prices, self.labels, self.bounder)?;
        // This search's bound for the far clusters did not cover the new rows.
        search.nodes[cluster].far_bound = -I::INFINITY;
        self.scan(cluster, search)
    }

    /// Sends flow along the path that [`find_path`](Self::find_path) has found.
    fn augment(&mut self, start: usize, end: usize, search: &mut Search<I>) -> Result<()> {
        let sink = self.prices.sink();
        // A path that is one edge to or from the sink moves no row, so it can carry many units at once.
        let amount = match search.nodes[end] {
            NodeState { from, row: None, .. } if from as usize == start => {
                let cluster = start.min(end);
                let SizeRange { min, max } = self.ranges[cluster];
                let room =
                    if end == sink { max - search.targets[cluster] } else { search.targets[cluster] - min };
                search.excesses[start].min(-search.excesses[end]).min(room as i64)
            }
            _ => 1,
        };
        search.excesses[start] -= amount;
        search.excesses[end] += amount;
        let mut node = end;
        while node != start {
            let NodeState { from, row, .. } = search.nodes[node];
            match row {
                Some(row) => {
                    self.labels[row as usize] = node as u32;
                    self.out_edges[from as usize].remove_row(row, self.labels);
                    self.out_edges[node].add_row(row, self.prices, self.bounder)?;
                }
                None if node == sink => search.targets[from as usize] += amount as usize,
                None => search.targets[node] -= amount as usize,
            }
            node = from as usize;
        }
        Ok(())
    }
}
