//! Picks the optimal assignment that the contract names, so that the labels do not depend on how the solver
//! got there.
//!
//! Given optimal prices, an assignment is optimal exactly if it meets the [optimality condition](super) under
//! them. So two optimal assignments differ only in *tied* rows, which have several cheapest clusters, and in
//! the sizes of clusters whose dual price is zero. The contract wants the lexicographically first: each row
//! in turn gets the nearest centre that still allows an optimal assignment of the later rows.
//!
//! Tied rows with the same set of cheapest clusters are interchangeable, and form a *class*. The state is a
//! flow that says how many of each class's unplaced rows each cluster holds. It starts as the solver's
//! assignment.
//!
//! ```text
//! for each tied row, in order:
//!     for each of its cheapest clusters, by the referee's cost and then by index:
//!         if its class has flow into that cluster, or can get some by a cycle in the residual graph:
//!             put the row there, and remove that unit of flow
//! ```
//!
//! A cycle moves only later rows, and uses only edges of reduced cost zero. Sending flow around a cycle or
//! removing flow never makes a node reachable that was not. So when a search fails, the nodes that it reached
//! can never again share a cycle with the others. They become a *component* of their own, and later searches
//! stay within one component.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::costs::RowCosts;
use super::integers::IntCost;
use super::limits::SizeRange;
use super::prices::Prices;
use crate::base::{Result, filled, out_of_memory, push, reserve, zeros};
use crate::exact::CenterCost;
use crate::exec::Poller;

/// The edge from a class to one of its cheapest clusters.
#[derive(Clone, Copy)]
struct ClassEdge {
    class: u32,
    cluster: u32,
    /// How many of the class's unplaced rows the cluster holds.
    flow: u32,
    /// Whether this edge is in [`TieBreaker::incoming`].
    listed: bool,
}

/// The tied rows, grouped into classes.
#[derive(Default)]
pub(super) struct Ties {
    /// Each `(row, class)`, in order of row.
    rows: Vec<(u32, u32)>,
    /// Sorted by class, and then by cluster.
    edges: Vec<ClassEdge>,
    /// Each class's range in `edges`.
    spans: Vec<std::ops::Range<usize>>,
    /// Finds a class by its clusters. An entry is their hash and the class's number.
    classes: HashTable<(u64, u32)>,
    /// Scratch space.
    clusters: Vec<u32>,
}

impl Ties {
    /// Adds a row that the solver put in the cluster `label`. It ignores a row with only one cheapest
    /// cluster.
    pub fn add(&mut self, row: u32, label: u32, cheapest: &[CenterCost]) -> Result<()> {
        let own = cheapest.iter().position(|choice| choice.center == label as usize);
        let Some(own) = own.filter(|_| cheapest.len() > 1) else { return Ok(()) };
        let Self { edges, spans, classes, clusters, .. } = self;
        clusters.clear();
        reserve(clusters, cheapest.len())?;
        clusters.extend(cheapest.iter().map(|choice| choice.center as u32));
        let hash = xxh3_64(bytemuck::cast_slice(clusters));
        let is_same = |&(_, class): &(u64, u32)| {
            edges[spans[class as usize].clone()].iter().map(|edge| &edge.cluster).eq(&*clusters)
        };
        let class = if let Some(&(_, class)) = classes.find(hash, is_same) {
            class
        } else {
            let class = spans.len() as u32;
            classes.try_reserve(1, |entry| entry.0).map_err(|_| out_of_memory::<(u64, u32)>(spans.len()))?;
            classes.insert_unique(hash, (hash, class), |entry| entry.0);
            push(spans, edges.len()..edges.len() + clusters.len())?;
            reserve(edges, clusters.len())?;
            edges.extend(clusters.iter().map(|&cluster| ClassEdge {
                class,
                cluster,
                flow: 0,
                listed: false,
            }));
            class
        };
        edges[spans[class as usize].start + own].flow += 1;
        push(&mut self.rows, (row, class))
    }
}

/// How the search reached a node. `reroute` is `None` on an edge to or from the sink, which changes a
/// cluster's size.
#[derive(Clone, Copy)]
struct Step {
    from: usize,
    reroute: Option<Reroute>,
}

/// One unit of a class's flow goes from one of its edges to another. Both fields are indices into
/// [`Ties::edges`].
#[derive(Clone, Copy)]
struct Reroute {
    leaves: usize,
    enters: usize,
}

pub(super) struct TieBreaker<'a, I> {
    ties: Ties,
    ranges: &'a [SizeRange],
    prices: &'a Prices<I>,
    sizes: &'a mut [usize],
    /// For each cluster, its edges that have flow. Those that have lost it are removed when a search meets
    /// them.
    incoming: Vec<Vec<usize>>,
    components: Vec<usize>,
    n_components: usize,
    steps: Vec<Option<Step>>,
    /// The queue of the breadth-first search. Afterwards it holds all nodes that the search reached.
    reached: Vec<usize>,
    poller: Poller<'a>,
}

impl<'a, I: IntCost> TieBreaker<'a, I> {
    pub fn new(
        ties: Ties,
        ranges: &'a [SizeRange],
        prices: &'a Prices<I>,
        sizes: &'a mut [usize],
        poller: Poller<'a>,
    ) -> Result<Self> {
        let n_nodes = ranges.len() + 1;
        let (incoming, components, steps) =
            (filled(n_nodes, Vec::new())?, zeros(n_nodes)?, filled(n_nodes, None)?);
        let mut breaker = Self {
            ties,
            ranges,
            prices,
            sizes,
            incoming,
            components,
            n_components: 1,
            steps,
            reached: Vec::new(),
            poller,
        };
        reserve(&mut breaker.reached, n_nodes)?;
        (0..breaker.ties.edges.len()).try_for_each(|edge| breaker.add_flow(edge, 0))?;
        Ok(breaker)
    }

    /// Writes the final label of each tied row.
    pub fn place_rows(mut self, labels: &mut [u32], costs: &mut RowCosts) -> Result<()> {
        let rows = std::mem::take(&mut self.ties.rows);
        let mut options: Vec<(f64, usize)> = Vec::new();
        for (row, class) in rows {
            let span = self.ties.spans[class as usize].clone();
            self.poller.tick(32 * span.len())?;
            let with_flow = self.ties.edges[span.clone()].iter().find(|edge| edge.flow > 0);
            let component =
                self.components[with_flow.expect("each unplaced row has a unit of flow").cluster as usize];
            costs.load(row)?;
            if 8 * span.len() > self.ranges.len() {
                // This computes the costs for all centres at once, which is quicker than many single costs.
                costs.bound_move_costs(0)?;
            }
            options.clear();
            reserve(&mut options, span.len())?;
            for edge in span {
                let cluster = self.ties.edges[edge].cluster;
                if self.components[cluster as usize] == component {
                    options.push((costs.cost(cluster)?, edge));
                }
            }
            let taken = loop {
                let first = (0..options.len()).min_by(|&a, &b| options[a].0.total_cmp(&options[b].0));
                let (_, edge) = options.remove(first.expect("an edge with flow is among the options"));
                let ClassEdge { cluster, flow, .. } = self.ties.edges[edge];
                if flow > 0 || (self.components[cluster as usize] == component && self.reroute_to(edge)?) {
                    break edge;
                }
            };
            self.ties.edges[taken].flow -= 1;
            labels[row as usize] = self.ties.edges[taken].cluster;
        }
        Ok(())
    }

    fn add_flow(&mut self, edge: usize, amount: u32) -> Result<()> {
        let entry = &mut self.ties.edges[edge];
        entry.flow += amount;
        if entry.flow > 0 && !std::mem::replace(&mut entry.listed, true) {
            push(&mut self.incoming[entry.cluster as usize], edge)?;
        }
        Ok(())
    }

    /// Tries to move a unit of a class's flow to its edge `wanted`, around a cycle. Returns whether there was
    /// one.
    fn reroute_to(&mut self, wanted: usize) -> Result<bool> {
        let ClassEdge { class, cluster, .. } = self.ties.edges[wanted];
        let (start, sink) = (cluster as usize, self.prices.sink());
        let Some(donor) = self.search(start, class)? else {
            self.reached.iter().for_each(|&node| self.components[node] = self.n_components);
            self.n_components += 1;
            return Ok(false);
        };
        let mut node = self.ties.edges[donor].cluster as usize;
        self.reroute(Reroute { leaves: donor, enters: wanted })?;
        while node != start {
            let Step { from, reroute } = self.steps[node].expect("the search came here");
            match reroute {
                Some(reroute) => self.reroute(reroute)?,
                None if node == sink => self.sizes[from] += 1,
                None => self.sizes[node] -= 1,
            }
            node = from;
        }
        Ok(true)
    }

    fn reroute(&mut self, Reroute { leaves, enters }: Reroute) -> Result<()> {
        self.ties.edges[leaves].flow -= 1;
        self.add_flow(enters, 1)
    }

    /// Searches breadth first for a way to pass one row on from the cluster `start` to a cluster into which
    /// `class` has flow. Returns the class's edge into that cluster.
    fn search(&mut self, start: usize, class: u32) -> Result<Option<usize>> {
        let Self { ties: Ties { edges, spans, .. }, steps, reached, components, prices, .. } = self;
        let (sink, own) = (prices.sink(), spans[class as usize].clone());
        reached.drain(..).for_each(|node| steps[node] = None);
        steps[start] = Some(Step { from: start, reroute: None });
        reached.push(start);
        let mut next = 0;
        while let Some(&from) = reached.get(next) {
            next += 1;
            let mut reach = |node: usize, reroute: Option<Reroute>, edges: &[ClassEdge]| {
                if steps[node].is_some() || components[node] != components[start] {
                    return None;
                }
                steps[node] = Some(Step { from, reroute });
                reached.push(node);
                let found = edges[own.clone()].binary_search_by_key(&node, |edge| edge.cluster as usize);
                found.ok().map(|index| own.start + index).filter(|&edge| edges[edge].flow > 0)
            };
            if from == sink {
                self.poller.tick(8 * sink)?;
                let mut can_shrink = (0..sink)
                    .filter(|&node| prices.dual(node) == I::ZERO && self.sizes[node] > self.ranges[node].min);
                if let found @ Some(_) = can_shrink.find_map(|node| reach(node, None, edges)) {
                    return Ok(found);
                }
                continue;
            }
            if prices.dual(from) == I::ZERO && self.sizes[from] < self.ranges[from].max {
                reach(sink, None, edges);
            }
            let list = &mut self.incoming[from];
            for position in (0..list.len()).rev() {
                let leaves = list[position];
                if edges[leaves].flow == 0 {
                    edges[list.swap_remove(position)].listed = false;
                    continue;
                }
                let span = spans[edges[leaves].class as usize].clone();
                self.poller.tick(8 * span.len())?;
                for enters in span {
                    if let found @ Some(_) =
                        reach(edges[enters].cluster as usize, Some(Reroute { leaves, enters }), edges)
                    {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(None)
    }
}
