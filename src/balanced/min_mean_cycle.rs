//! Changes node prices so that the least slack (reduced cost) of a graph's edges is as large as it can be.
//!
//! Raising each node's price by `rise[node]` changes an edge's slack by `rise[to] - rise[from]`, which keeps
//! the sum around any cycle. So the least slack can be made as large as the minimum cycle mean, and no
//! larger: Karp, "A characterization of the minimum cycle mean in a digraph" (1978).
//!
//! One such round may leave all edges as tight as those of the worst cycle, whose mean is zero if two rows
//! tie. So the tightest cycles are contracted into single nodes, whose prices then move together, and the
//! rest is solved again:
//!
//! ```text
//! mean = 0
//! loop:
//!     contract the cycles whose edges all have a slack of at most CONTRACTED_RANGE * mean
//!     stop if mean > 0 and nothing was contracted
//!     mean = the minimum cycle mean; stop if it is 0
//!     raise the prices so that each edge has at least that slack
//! ```

use crate::base::{Result, collect, filled, power_of_two, push, zeros};
use crate::exec::{Executor, Poller};

/// Cycles within this factor of the tightest are contracted with it. One cycle at a time would take a round
/// per node.
const CONTRACTED_RANGE: f64 = 8.0;
/// The relative precision of the minimum cycle mean. It is far above the rounding error of a path's sum.
const TOLERANCE: f64 = power_of_two(-20);
const NONE: usize = usize::MAX;

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub from: usize,
    pub to: usize,
    /// Never negative.
    pub slack: f64,
    /// If false, the slack only has to stay at least zero, and the edge does not count in the divisor of a
    /// cycle's mean.
    pub wants_slack: bool,
}

/// Calls `raise(node, rise)` for each node in each round. The result does not depend on the order of `edges`.
///
/// The caller adds up the rises, since those of different rounds may differ too much in size for a float to
/// hold their sum.
pub(super) fn maximize_slack(
    mut edges: Vec<Edge>,
    n_nodes: usize,
    exec: &Executor,
    mut raise: impl FnMut(usize, f64),
) -> Result<()> {
    let poller = &mut exec.poller();
    let mut merged_into = collect(0..n_nodes)?;
    let mut graph = Graph::new(&mut edges, n_nodes, poller)?;
    let mut mean = 0.0;
    loop {
        let components = graph.strong_components(CONTRACTED_RANGE * mean, poller)?;
        let n_components = components.iter().max().map_or(0, |last| last + 1);
        if mean > 0.0 && n_components == graph.n_nodes() {
            return Ok(());
        }
        merged_into.iter_mut().for_each(|node| *node = components[*node]);
        edges.retain_mut(|edge| {
            (edge.from, edge.to) = (components[edge.from], components[edge.to]);
            edge.from != edge.to
        });
        graph = Graph::new(&mut edges, n_components, poller)?;
        let rises;
        (mean, rises) = graph.min_cycle_mean(poller)?;
        if mean == 0.0 {
            return Ok(());
        }
        exec.for_each(256, merged_into.iter().enumerate(), |(node, &merged)| raise(node, rises[merged]))?;
        edges
            .iter_mut()
            .for_each(|edge| edge.slack = (edge.slack + (rises[edge.to] - rises[edge.from])).max(0.0));
        graph = Graph::new(&mut edges, n_components, poller)?;
    }
}

struct Graph<'a> {
    /// Sorted by `from`, and then by slack.
    edges: &'a [Edge],
    /// A node's edges are `edges[starts[node]..starts[node + 1]]`.
    starts: Vec<usize>,
}

impl<'a> Graph<'a> {
    fn new(edges: &'a mut [Edge], n_nodes: usize, poller: &mut Poller) -> Result<Self> {
        poller.tick(64 * edges.len())?;
        edges.sort_unstable_by_key(|edge| (edge.from, edge.slack.to_bits(), edge.to, edge.wants_slack));
        let starts = collect((0..n_nodes + 1).map(|node| edges.partition_point(|edge| edge.from < node)))?;
        Ok(Self { edges, starts })
    }

    fn n_nodes(&self) -> usize {
        self.starts.len() - 1
    }

    /// The minimum cycle mean, and rises that give each edge that slack.
    ///
    /// This is Dinkelbach's method: try a value, and if some cycle has a lower mean, try just below that mean
    /// next.
    fn min_cycle_mean(&self, poller: &mut Poller) -> Result<(f64, Vec<f64>)> {
        // Start at or above the mean of any cycle. A cycle has at most three edges that want no slack: into
        // and out of the sink, and out of the node that stands for far clusters.
        let mut mean = 4.0 * self.edges.iter().map(|edge| edge.slack).fold(0.0, f64::max);
        let mut rises = zeros(self.n_nodes())?;
        while let Some(lower) = self.find_rises(mean, &mut rises, poller)? {
            mean = (lower.min(mean) * (1.0 - TOLERANCE)).next_down().max(0.0);
        }
        Ok((mean, rises))
    }

    /// Looks for `rises` that give each edge the `wanted` slack, by the Bellman-Ford method. Returns `None`
    /// if it has found them, and else the mean of a cycle that rules them out.
    fn find_rises(&self, wanted: f64, rises: &mut [f64], poller: &mut Poller) -> Result<Option<f64>> {
        rises.fill(0.0);
        let mut last_edges = filled(self.n_nodes(), NONE)?;
        let mut has_risen = filled(self.n_nodes(), true)?;
        while has_risen.contains(&true) {
            for from in 0..self.n_nodes() {
                if !std::mem::take(&mut has_risen[from]) {
                    continue;
                }
                poller.tick(64)?;
                let reach = rises[from] + wanted;
                let own = self.starts[from]..self.starts[from + 1];
                for index in own.take_while(|&index| self.edges[index].slack < reach) {
                    let Edge { to, slack, wants_slack, .. } = self.edges[index];
                    let needed = if wants_slack { reach } else { rises[from] } - slack;
                    if needed > rises[to] {
                        (rises[to], last_edges[to], has_risen[to]) = (needed, index, true);
                    }
                }
            }
            poller.tick(8 * self.n_nodes())?;
            if let Some(mean) = self.least_cycle_among(&last_edges)? {
                return Ok(Some(mean));
            }
        }
        Ok(None)
    }

    /// The least mean of any cycle in the predecessor graph, in which `edges_into[node]` is the one edge into
    /// `node`, or `NONE`.
    fn least_cycle_among(&self, edges_into: &[usize]) -> Result<Option<f64>> {
        let mut first_walk = filled(self.n_nodes(), NONE)?;
        let mut least = None;
        for start in 0..self.n_nodes() {
            let mut node = start;
            while first_walk[node] == NONE && edges_into[node] != NONE {
                first_walk[node] = start;
                node = self.edges[edges_into[node]].from;
            }
            if first_walk[node] == start {
                let (mut sum, mut count, end) = (0.0, 0.0, node);
                loop {
                    let edge = self.edges[edges_into[node]];
                    (sum, count, node) = (sum + edge.slack, count + f64::from(edge.wants_slack), edge.from);
                    if node == end {
                        break;
                    }
                }
                least = Some((sum / count).min(least.unwrap_or(f64::INFINITY)));
            }
        }
        Ok(least)
    }

    /// Each node's strongly connected component among the edges of at most `max_slack`, by Gabow's path-based
    /// search. The components are numbered in the order of their first nodes.
    fn strong_components(&self, max_slack: f64, poller: &mut Poller) -> Result<Vec<usize>> {
        let mut next_edges = collect(self.starts.iter().copied())?;
        // A node's position in `open`, which holds the nodes that have been met and have no component yet.
        let mut positions = filled(self.n_nodes(), NONE)?;
        let mut roots = filled(self.n_nodes(), NONE)?;
        let (mut open, mut boundaries, mut path) = (Vec::new(), Vec::new(), Vec::new());
        for start in 0..self.n_nodes() {
            if positions[start] == NONE {
                push(&mut path, start)?;
            }
            while let Some(&node) = path.last() {
                poller.tick(8)?;
                if positions[node] == NONE {
                    positions[node] = open.len();
                    push(&mut boundaries, open.len())?;
                    push(&mut open, node)?;
                }
                let index = next_edges[node];
                if index < self.starts[node + 1] && self.edges[index].slack <= max_slack {
                    next_edges[node] += 1;
                    let to = self.edges[index].to;
                    if positions[to] == NONE {
                        push(&mut path, to)?;
                    } else if roots[to] == NONE {
                        while boundaries.pop_if(|boundary| *boundary > positions[to]).is_some() {}
                    }
                    continue;
                }
                path.pop();
                if boundaries.pop_if(|boundary| *boundary == positions[node]).is_some() {
                    open.drain(positions[node]..).for_each(|member| roots[member] = node);
                }
            }
        }
        let (mut numbers, mut count) = (filled(self.n_nodes(), NONE)?, 0);
        collect(roots.iter().map(|&root| {
            if numbers[root] == NONE {
                (numbers[root], count) = (count, count + 1);
            }
            numbers[root]
        }))
    }
}
