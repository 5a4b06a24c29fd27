//! Successive shortest paths: moves flow between clusters until the loads fit, and keeps the flow optimal for
//! its loads.
//!
//! Each cluster has a *target* load within its limits, which is the flow on its edge to the sink. A cluster's
//! *excess* is `load - target`, and the sink's is the sum of the targets minus the total supply. The excesses
//! add up to zero, and the problem is solved when each is zero.
//!
//! The rows are not nodes. The residual graph has only the clusters and the sink, with reduced costs as
//! lengths:
//!
//! | Edge | Length | Capacity |
//! |---|---|---|
//! | `a -> b` | the least move cost of a row of `a` to `b`, `+ price[b] - price[a]` | that row's flow to `a` |
//! | `a -> sink` | `price[sink] - price[a]` | `max[a] - target[a]` |
//! | `sink -> b` | `price[b] - price[sink]` | `target[b] - min[b]` |
//!
//! Invariant: no length is negative. That is the [optimality condition](super), with the targets in place of
//! the loads.
//!
//! ```text
//! while some node has a positive excess:
//!     run Dijkstra's method from it, until it meets a node of negative excess, at some distance D
//!     raise the price of each settled node by D - its distance     (the path's edges now have length 0)
//!     send as much flow along the path as it has room for
//! ```
//!
//! Most edges between clusters are known only by a lower bound ([`LazyEdges`]). So Dijkstra's queue holds
//! such bounds beside the nodes. When a bound comes up, it is tightened and queued again. A bound beyond `D`
//! never comes up, and so most edges are never computed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::batch::MoveBounder;
use super::flow::Flow;
use super::lazy_edges::{LazyEdges, MAX_EDGES};
use super::prices::Prices;
use crate::balanced::integers::{Integer, sum};
use crate::balanced::limits::Limits;
use crate::base::{Error, Result, collect, filled, out_of_memory, push, reserve};
use crate::exec::Poller;

/// An entry of Dijkstra's queue. At equal distances the variants come up in this order. All but the first are
/// lower bounds on edges out of a settled cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Settle(u32),
    /// The bound of the edge between these clusters, whose cheapest row is not known.
    Refill(u32, u32),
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
    /// Its parent in the tree of shortest paths, or itself if it is the start.
    from: u32,
    /// The row that would move here from the node `from`. It is `None` on an edge to or from the sink.
    row: Option<u32>,
    settled: bool,
    /// Like those of [`LazyEdges`], but only for the clusters that this search has not settled.
    far_bound: I,
    unbatched_bound: I,
}

impl<I: Integer> NodeState<I> {
    fn unseen() -> Self {
        Self {
            distance: I::INFINITY,
            from: 0,
            row: None,
            settled: false,
            far_bound: -I::INFINITY,
            unbatched_bound: -I::INFINITY,
        }
    }
}

/// The state of Dijkstra's method.
struct Search<I> {
    /// The excess of each cluster and, last, of the sink.
    excesses: Vec<I>,
    nodes: Vec<NodeState<I>>,
    /// The nodes whose state the next search must reset.
    seen: Vec<u32>,
    /// The settled nodes. They are scanned in this order, and each one's edges of length 0 are all found
    /// before the next is scanned. So a path of length 0 has the fewest edges, as in the method of Edmonds
    /// and Karp. Otherwise a tiny share of a row could be the bottleneck of any number of paths.
    settled: Vec<u32>,
    /// The divided rows whose pairs have all been relaxed, in order.
    divided_rows: Vec<u32>,
    /// The node of negative excess that is nearest so far, and its distance. Nothing at or beyond that is
    /// queued.
    end: (I, usize),
    events: BinaryHeap<Reverse<(I, Event)>>,
    /// The distance of the last event.
    now: I,
}

impl<I: Integer> Search<I> {
    #[inline]
    fn schedule(&mut self, distance: I, event: Event) -> Result<()> {
        if distance >= self.end.0 {
            return Ok(());
        }
        self.events.try_reserve(1).map_err(|_| out_of_memory::<(I, Event)>(self.events.len()))?;
        // A lower bound on an edge's length can be negative, although the length is not.
        self.events.push(Reverse((distance.max(self.now), event)));
        Ok(())
    }

    #[inline]
    fn relax(&mut self, from: usize, to: usize, row: Option<u32>, distance: I) -> Result<()> {
        let state = &mut self.nodes[to];
        if distance >= state.distance.min(self.end.0) || state.settled {
            return Ok(());
        }
        if state.distance == I::INFINITY {
            push(&mut self.seen, to as u32)?;
        }
        (state.distance, state.from, state.row) = (distance.max(self.now), from as u32, row);
        if self.excesses[to] < I::ZERO {
            self.end = (state.distance, to);
            Ok(())
        } else if distance <= self.now {
            self.settle(to as u32)
        } else {
            self.schedule(distance, Event::Settle(to as u32))
        }
    }

    fn settle(&mut self, node: u32) -> Result<()> {
        if std::mem::replace(&mut self.nodes[node as usize].settled, true) {
            return Ok(());
        }
        push(&mut self.settled, node)
    }

    /// Adds a row to `divided_rows`, unless it is there.
    fn is_new_divided_row(&mut self, row: u32) -> Result<bool> {
        let Err(position) = self.divided_rows.binary_search(&row) else { return Ok(false) };
        reserve(&mut self.divided_rows, 1)?;
        self.divided_rows.insert(position, row);
        Ok(true)
    }

    /// Whether an edge to this cluster could still shorten a path.
    fn wants(&self, cluster: u32) -> bool {
        !self.nodes[cluster as usize].settled
    }
}

pub(super) struct PathFinder<'a, 'b, 'c, I> {
    out_edges: &'a mut [LazyEdges<'b, I>],
    limits: &'a [Limits<I>],
    flow: &'a mut Flow<I>,
    prices: &'a mut Prices<I>,
    bounder: &'a mut MoveBounder<'c>,
    poller: Poller<'c>,
    targets: Vec<I>,
    search: Search<I>,
}

impl<'a, 'b, 'c, I: Integer> PathFinder<'a, 'b, 'c, I> {
    pub fn new(
        out_edges: &'a mut [LazyEdges<'b, I>],
        limits: &'a [Limits<I>],
        flow: &'a mut Flow<I>,
        prices: &'a mut Prices<I>,
        bounder: &'a mut MoveBounder<'c>,
    ) -> Result<Self> {
        let targets =
            collect((0..limits.len()).map(|node| limits[node].target(flow.loads[node], prices.dual(node))))?;
        let mut excesses = collect(flow.loads.iter().zip(&targets).map(|(&load, &target)| load - target))?;
        let of_sink = -sum(excesses.iter().copied());
        push(&mut excesses, of_sink)?;
        let (nodes, (seen, settled, events)) =
            (filled(excesses.len(), NodeState::unseen())?, Default::default());
        let search = Search {
            excesses,
            nodes,
            seen,
            settled,
            divided_rows: Vec::new(),
            end: (I::INFINITY, 0),
            events,
            now: I::ZERO,
        };
        let poller = bounder.screen.matrix().exec.poller();
        Ok(Self { out_edges, limits, flow, prices, bounder, poller, targets, search })
    }

    /// Brings the loads within the limits.
    pub fn balance(&mut self) -> Result<()> {
        for start in (0..self.search.nodes.len()).rev() {
            while self.search.excesses[start] > I::ZERO {
                self.find_path(start, usize::MAX)?;
                self.augment(start)?;
            }
        }
        Ok(())
    }

    /// Makes each `price[j] - price[start]` as low as it can be, where `start` depends on the limits alone.
    /// Those prices are unique. The loads must fit.
    pub fn lower_prices(&mut self) -> Result<()> {
        // All nodes can be reached from a cluster that has a load. If no cluster needs one, they can be
        // reached from one with room, through the sink. The sink can be reached only through a cluster with
        // room.
        let first = |has: fn(&Limits<I>) -> bool| self.limits.iter().position(has);
        let start =
            first(|limits| limits.min > I::ZERO).or(first(|limits| limits.max > I::ZERO)).unwrap_or(0);
        let has_room = self.targets.iter().zip(self.limits).any(|(&target, limits)| target < limits.max);
        self.find_path(start, self.targets.len() + usize::from(has_room))
    }

    /// Runs Dijkstra's method from `start`, and raises the prices. It stops at the nearest node of negative
    /// excess, or once it has settled `max_settled` nodes.
    fn find_path(&mut self, start: usize, max_settled: usize) -> Result<()> {
        let search = &mut self.search;
        search.seen.drain(..).for_each(|node| search.nodes[node as usize] = NodeState::unseen());
        search.settled.clear();
        search.divided_rows.clear();
        search.events.clear();
        (search.now, search.end) = (I::ZERO, (I::INFINITY, start));
        search.relax(start, start, None, I::ZERO)?;
        let mut n_scanned = 0;
        while self.search.now < self.search.end.0 && self.search.settled.len() < max_settled {
            self.poller.tick(256)?;
            let has_bound_due = self.search.events.peek().is_some_and(|next| next.0.0 <= self.search.now);
            if let Some(&node) = self.search.settled.get(n_scanned).filter(|_| !has_bound_due) {
                n_scanned += 1;
                self.scan(node as usize)?;
                continue;
            }
            let next = self.search.events.pop().filter(|next| next.0.0 < self.search.end.0);
            let Some(Reverse((distance, event))) = next else {
                // The limits can be met, so there is a path unless another thread has written to the rows.
                self.search.now =
                    Some(self.search.end.0).filter(|&end| end < I::INFINITY).ok_or(Error::Changed)?;
                break;
            };
            self.search.now = distance;
            match event {
                Event::Settle(node) => self.search.settle(node)?,
                Event::Refill(cluster, to) => self.refill(cluster as usize, to)?,
                Event::OpenEdges(cluster) => self.open_edges(cluster as usize)?,
                Event::ChooseNear(cluster) => self.choose_near(cluster as usize)?,
                Event::NextBatch(cluster) => self.add_batch(cluster as usize)?,
            }
        }
        let Search { settled, nodes, now, .. } = &self.search;
        settled
            .iter()
            .for_each(|&node| self.prices.raise(node as usize, *now - nodes[node as usize].distance));
        let has_moved_most = 2 * settled.len() > nodes.len();
        if has_moved_most { self.prices.rebase() } else { Ok(()) }
    }

    /// For an edge from `node` to `b`, the distance at `b` is `offset + move cost + price[b]`.
    fn offset(&self, node: usize) -> I {
        self.search.nodes[node].distance - self.prices.exact[node]
    }

    /// Relaxes the known edges out of a settled node, and queues the lower bounds for its other edges.
    fn scan(&mut self, node: usize) -> Result<()> {
        let (sink, offset) = (self.prices.sink(), self.offset(node));
        if node == sink {
            self.poller.tick(8 * sink)?;
            let mut can_shrink =
                (0..sink).filter(|&cluster| self.targets[cluster] > self.limits[cluster].min);
            return can_shrink
                .try_for_each(|to| self.search.relax(sink, to, None, offset + self.prices.exact[to]));
        }
        if self.targets[node] < self.limits[node].max {
            self.search.relax(node, sink, None, offset + self.prices.exact[sink])?;
        }
        for index in 0..self.out_edges[node].heavy_rows.len() {
            self.relax_row(node, self.out_edges[node].heavy_rows[index])?;
        }
        if self.out_edges[node].has_many_ties {
            self.relax_all_pairs(node)?;
        } else {
            self.relax_edges(node, 0, self.out_edges[node].near_bound)?;
        }
        self.schedule_rest(node)
    }

    /// Queues the lower of the bounds for the far clusters and the unbatched rows. Its event queues the next.
    fn schedule_rest(&mut self, cluster: usize) -> Result<()> {
        let (out, state) = (&self.out_edges[cluster], &self.search.nodes[cluster]);
        let far = (out.far_bound.max(state.far_bound), Event::ChooseNear(cluster as u32));
        let (bound, event) =
            far.min((out.unbatched_bound.max(state.unbatched_bound), Event::NextBatch(cluster as u32)));
        if bound < I::INFINITY { self.search.schedule(self.offset(cluster) + bound, event) } else { Ok(()) }
    }

    /// Relaxes a cluster's edges from `first` on, and queues the `near_bound` for those that are not open
    /// yet.
    fn relax_edges(&mut self, cluster: usize, first: usize, near_bound: I) -> Result<()> {
        let (n_edges, offset) = (self.out_edges[cluster].edges.len(), self.offset(cluster));
        self.poller.tick(16 * (n_edges - first))?;
        (first..n_edges).try_for_each(|index| self.relax_edge(cluster, index, offset))?;
        if near_bound < I::INFINITY {
            self.search.schedule(offset + near_bound, Event::OpenEdges(cluster as u32))
        } else {
            Ok(())
        }
    }

    /// Relaxes an edge if its cheapest row is known, and else queues its lower bound.
    #[inline(always)]
    fn relax_edge(&mut self, cluster: usize, index: usize, offset: I) -> Result<()> {
        let edge = &self.out_edges[cluster].edges[index];
        let (to, distance) = (
            &self.search.nodes[edge.to as usize],
            offset + edge.move_cost + self.prices.exact[edge.to as usize],
        );
        if to.settled || distance >= to.distance || edge.move_cost >= I::INFINITY {
            Ok(())
        } else if edge.row.is_some() {
            self.search.relax(cluster, edge.to as usize, edge.row, distance)
        } else {
            self.search.schedule(distance, Event::Refill(cluster as u32, edge.to))
        }
    }

    fn refill(&mut self, cluster: usize, to: u32) -> Result<()> {
        let out = &mut self.out_edges[cluster];
        let index = out.edges.iter().position(|edge| edge.to == to && edge.row.is_none());
        let Some(index) = index.filter(|_| self.search.wants(to)) else { return Ok(()) };
        out.refill(index, self.flow, self.bounder)?;
        self.relax_edge(cluster, index, self.offset(cluster))
    }

    fn open_edges(&mut self, cluster: usize) -> Result<()> {
        let (needed, out) = (self.search.now - self.offset(cluster), &mut self.out_edges[cluster]);
        let first = out.edges.len();
        let near_bound = out.open_edges(needed, self.prices, |to| self.search.wants(to))?;
        self.poller.tick(out.n_near())?;
        if out.edges.len() < MAX_EDGES {
            self.relax_edges(cluster, first, near_bound)
        } else {
            self.relax_all_pairs(cluster)
        }
    }

    /// Relaxes each pair of a batched row and another cluster, and stores nothing. That serves where very
    /// many clusters are about equally near, as when centres are equal or all of them are far away.
    fn relax_all_pairs(&mut self, cluster: usize) -> Result<()> {
        self.out_edges[cluster].drop_edges();
        self.search.nodes[cluster].far_bound = I::INFINITY;
        let mut rows = Vec::new();
        self.out_edges[cluster].batched_rows(self.flow).try_for_each(|row| push(&mut rows, row))?;
        rows.into_iter().try_for_each(|row| self.relax_row(cluster, row))
    }

    /// Relaxes the moves of one of a cluster's rows to all other clusters.
    fn relax_row(&mut self, cluster: usize, row: u32) -> Result<()> {
        let offset = self.offset(cluster);
        let Self { search, prices, flow, .. } = self;
        // A divided row offers the same paths from each of its clusters.
        if search.end.0 == search.now || (flow.is_divided(row) && !search.is_new_divided_row(row)?) {
            return Ok(());
        }
        let costs = self.bounder.load(row)?;
        costs.bound_move_costs(cluster as u32)?;
        self.poller.tick(32 * prices.sink())?;
        let (limit, own_cost) =
            (prices.to_limit(search.end.0 - offset), costs.int_cost::<I>(cluster as u32)?);
        for (to, &price) in prices.of_clusters().iter().enumerate() {
            if search.wants(to as u32) && costs.move_bounds[to] + prices.lower[to] <= limit {
                let distance = offset + costs.int_cost::<I>(to as u32)? - own_cost + price;
                search.relax(cluster, to, Some(row), distance)?;
            }
        }
        Ok(())
    }

    fn choose_near(&mut self, cluster: usize) -> Result<()> {
        // The event is out of date if all pairs have been relaxed since.
        if self.search.nodes[cluster].far_bound < I::INFINITY {
            let (needed, out) = (self.search.now - self.offset(cluster), &mut self.out_edges[cluster]);
            let bound =
                out.choose_near(needed, |to| self.search.wants(to), self.prices, self.flow, self.bounder)?;
            self.search.nodes[cluster].far_bound = bound;
            self.open_edges(cluster)?;
        }
        self.schedule_rest(cluster)
    }

    fn add_batch(&mut self, cluster: usize) -> Result<()> {
        let (needed, out) = (self.search.now - self.offset(cluster), &mut self.out_edges[cluster]);
        let bound = out.bound_unbatched(|to| self.search.wants(to), self.prices, self.bounder)?;
        self.poller.tick(64 * self.targets.len())?;
        self.search.nodes[cluster].unbatched_bound = bound;
        if bound > needed {
            return self.schedule_rest(cluster);
        }
        out.add_batch(self.prices, self.flow, self.bounder)?;
        // This search's bound for the far clusters did not cover the new rows.
        self.search.nodes[cluster].far_bound = -I::INFINITY;
        self.scan(cluster)
    }

    /// Sends as much flow as fits along the path that [`find_path`](Self::find_path) has found.
    fn augment(&mut self, start: usize) -> Result<()> {
        let Search { nodes, excesses, end: (_, end), .. } = &mut self.search;
        let sink = self.prices.sink();
        let path = || {
            std::iter::successors(Some(*end), |&node| Some(nodes[node].from as usize))
                .take_while(|&node| node != start)
        };
        let capacity = |node: usize| match nodes[node] {
            NodeState { from, row: Some(row), .. } => self.flow.between(row, from),
            NodeState { from, .. } if node == sink => {
                self.limits[from as usize].max - self.targets[from as usize]
            }
            _ => self.targets[node] - self.limits[node].min,
        };
        let amount = path().map(capacity).fold(excesses[start].min(-excesses[*end]), I::min);
        excesses[start] -= amount;
        excesses[*end] += amount;
        for node in path() {
            let NodeState { from, row, .. } = nodes[node];
            self.poller.tick(8 * sink)?;
            match row {
                Some(row) => {
                    let was_member = self.flow.is_member(row, node as u32);
                    self.flow.redirect(row, [from, node as u32], amount)?;
                    if !self.flow.is_member(row, from) {
                        self.out_edges[from as usize].remove_row(row, self.flow);
                    }
                    if !was_member && self.flow.supply(row) > self.limits[node].max << 3 {
                        push(&mut self.out_edges[node].heavy_rows, row)?;
                    } else if !was_member {
                        self.out_edges[node].add_row(row, self.prices, self.bounder)?;
                    }
                }
                None if node == sink => self.targets[from as usize] += amount,
                None => self.targets[node] -= amount,
            }
        }
        Ok(())
    }
}
