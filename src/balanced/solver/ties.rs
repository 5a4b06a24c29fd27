//! Picks the optimal flow that the contract names, so that the labels do not depend on how the solver got
//! there.
//!
//! Given optimal prices, a flow is optimal exactly if it meets the [optimality condition](super) under them.
//! So two optimal flows differ only in *tied* rows, which have several cheapest clusters, and in the loads of
//! clusters whose price is zero. The contract wants the lexicographically first: each row in turn sends as
//! much as it can to its nearest centre, then to the next, and so on. That is a vertex, so it divides at most
//! k - 1 rows.
//!
//! Tied rows with the same set of cheapest clusters are interchangeable, and form a *class*. The state is the
//! flow from each class's unplaced rows to each cluster. It starts as the solver's.
//!
//! ```text
//! for each tied row, in order:
//!     for each of its cheapest clusters, by the referee's cost and then by index:
//!         take what the row still needs from its class's flow into that cluster
//!         if that is too little, get more by cycles in the residual graph
//! ```
//!
//! A cycle moves only later rows, and uses only arcs of reduced cost zero. Sending flow around a cycle or
//! removing flow never makes a node reachable that was not. So when a search fails, the nodes that it reached
//! can never again share a cycle with the others. They become a *component* of their own, and later searches
//! stay within one.

use std::ops::Range;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128;

use super::flow::Share;
use super::prices::Prices;
use crate::balanced::costs::RowCosts;
use crate::balanced::integers::Integer;
use crate::balanced::limits::Limits;
use crate::base::{Error, Result, filled, mix, out_of_memory, push, reserve, zeros};
use crate::exec::Poller;

struct Class {
    /// One of its rows in the level, with one of its clusters.
    row: u32,
    label: u32,
    /// Its clusters in [`CheapestSets::stored`]. The range is empty if there was no room for them.
    stored: Range<usize>,
    /// The last search that went through it.
    last_search: usize,
}

/// Finds the cheapest clusters of a level's rows. It stores those of the classes while they take little
/// memory, and finds the others again when they are needed.
struct CheapestSets<'a, I> {
    prices: &'a Prices<I>,
    costs: RowCosts<'a>,
    stored: Vec<u32>,
    /// The limit on the length of `stored`.
    room: usize,
}

impl<I: Integer> CheapestSets<'_, I> {
    fn find(&mut self, row: u32, label: u32, set: &mut Vec<u32>) -> Result<()> {
        self.costs.load(row)?;
        self.prices.find_cheapest(&mut self.costs, label, set)
    }

    fn of(&mut self, class: &Class, set: &mut Vec<u32>) -> Result<()> {
        if class.stored.is_empty() {
            return self.find(class.row, class.label, set);
        }
        set.clear();
        reserve(set, class.stored.len())?;
        set.extend_from_slice(&self.stored[class.stored.clone()]);
        Ok(())
    }
}

pub(super) struct TieBreaker<'a, I> {
    sets: CheapestSets<'a, I>,
    limits: &'a [Limits<I>],
    pub loads: Vec<I>,
    classes: Vec<Class>,
    /// Finds a class by the hash of its clusters.
    numbers: HashTable<(u128, u32)>,
    /// For each cluster, each `(class, flow)` whose flow is positive.
    flows: Vec<HashTable<(u32, I)>>,
    /// The rest is indexed by node. The sink comes after the clusters.
    components: Vec<usize>,
    n_searches: usize,
    /// How the search reached each node: from which node, and by which class. An arc of the sink has no
    /// class.
    steps: Vec<Option<(usize, Option<u32>)>>,
    /// The queue of the breadth-first search. Afterwards it holds all nodes that the search reached.
    reached: Vec<usize>,
    set: Vec<u32>,
    options: Vec<(f64, u32)>,
    poller: Poller<'a>,
}

impl<'a, I: Integer> TieBreaker<'a, I> {
    /// `costs` are those of the level's rows.
    pub fn new(
        prices: &'a Prices<I>,
        costs: RowCosts<'a>,
        limits: &'a [Limits<I>],
        loads: Vec<I>,
        poller: Poller<'a>,
    ) -> Result<Self> {
        let (n_nodes, (classes, numbers, mut reached, set, options)) = (limits.len() + 1, Default::default());
        reserve(&mut reached, n_nodes)?;
        let (flows, components, steps) =
            (filled(n_nodes, HashTable::new())?, zeros(n_nodes)?, filled(n_nodes, None)?);
        let sets =
            CheapestSets { prices, room: 4 * costs.n_rows() + 256 * limits.len(), costs, stored: Vec::new() };
        Ok(Self {
            sets,
            limits,
            loads,
            classes,
            numbers,
            flows,
            components,
            n_searches: 0,
            steps,
            reached,
            set,
            options,
            poller,
        })
    }

    /// Adds one row of the level, from its shares. Returns its class, or `None` if truncation may have
    /// made its tie.
    pub fn add(&mut self, shares: &[Share<I>]) -> Result<Option<u32>> {
        let Self { sets, set, classes, numbers, .. } = self;
        let Share { row, cluster: label, .. } = shares[0];
        sets.find(row, label, set)?;
        self.poller.tick(self.limits.len() + 32 * set.len())?;
        if !sets.costs.tie_is_exact(set)? {
            return Ok(None);
        }
        let hash = xxh3_128(bytemuck::cast_slice(set));
        numbers
            .try_reserve(1, |entry| entry.0 as u64)
            .map_err(|_| out_of_memory::<(u128, u32)>(classes.len()))?;
        let entry = numbers.entry(hash as u64, |entry| entry.0 == hash, |entry| entry.0 as u64);
        let class = entry.or_insert((hash, classes.len() as u32)).get().1;
        if class as usize == classes.len() {
            let start = sets.stored.len();
            if start + set.len() <= sets.room {
                reserve(&mut sets.stored, set.len())?;
                sets.stored.extend_from_slice(set);
            }
            push(classes, Class { row, label, stored: start..sets.stored.len(), last_search: 0 })?;
        }
        shares.iter().try_for_each(|share| self.add_flow(class, share.cluster as usize, share.flow))?;
        Ok(Some(class))
    }

    /// Places one row of X, and gives `take` each of its clusters with its flow.
    ///
    /// `hint` is the last cluster of an earlier copy of the row. The nearer ones were closed to that copy,
    /// and so are closed to this one.
    pub fn place(
        &mut self,
        class: u32,
        mut supply: I,
        hint: Option<u32>,
        (row, costs): (u32, &mut RowCosts),
        mut take: impl FnMut(u32, I) -> Result<()>,
    ) -> Result<()> {
        self.poller.tick(64)?;
        if let Some(cluster) = hint.filter(|&cluster| self.flow(class, cluster as usize) >= supply) {
            self.add_flow(class, cluster as usize, -supply)?;
            return take(cluster, supply);
        }
        self.sets.of(&self.classes[class as usize], &mut self.set)?;
        self.poller.tick(32 * self.set.len())?;
        let with_flow = self.set.iter().find(|&&cluster| self.flow(class, cluster as usize) > I::ZERO);
        let component = self.components[*with_flow.ok_or(Error::Changed)? as usize];
        costs.load(row)?;
        self.options.clear();
        for &cluster in self.set.iter().filter(|&&cluster| self.components[cluster as usize] == component) {
            push(&mut self.options, (costs.cost(cluster)?, cluster))?;
        }
        while supply > I::ZERO {
            let nearest =
                (0..self.options.len()).min_by(|&a, &b| self.options[a].0.total_cmp(&self.options[b].0));
            let (cluster, wanted) = (self.options.remove(nearest.ok_or(Error::Changed)?).1 as usize, supply);
            while self.components[cluster] == component {
                let flow = self.flow(class, cluster).min(supply);
                self.add_flow(class, cluster, -flow)?;
                supply -= flow;
                if supply == I::ZERO {
                    break;
                }
                self.reroute(class, cluster, supply)?;
            }
            if supply < wanted {
                take(cluster as u32, wanted - supply)?;
            }
        }
        Ok(())
    }

    fn flow(&self, class: u32, cluster: usize) -> I {
        self.flows[cluster]
            .find(mix(0, class.into()), |entry| entry.0 == class)
            .map_or(I::ZERO, |entry| entry.1)
    }

    fn add_flow(&mut self, class: u32, cluster: usize, amount: I) -> Result<()> {
        let (flows, hash) = (&mut self.flows[cluster], |entry: &(u32, I)| mix(0, entry.0.into()));
        flows.try_reserve(1, hash).map_err(|_| out_of_memory::<(u32, I)>(flows.len()))?;
        let mut entry =
            flows.entry(mix(0, class.into()), |entry| entry.0 == class, hash).or_insert((class, I::ZERO));
        entry.get_mut().1 += amount;
        if entry.get().1 == I::ZERO {
            entry.remove();
        }
        Ok(())
    }

    /// Moves up to `amount` of a class's flow into the cluster `start`, around a cycle. If there is none, it
    /// splits the component.
    fn reroute(&mut self, class: u32, start: usize, mut amount: I) -> Result<()> {
        let Some(donor) = self.search(class, start)? else {
            self.reached.iter().for_each(|&node| self.components[node] = self.n_searches);
            return Ok(());
        };
        let sink = self.limits.len();
        self.steps[start] = Some((donor, Some(class)));
        let mut to = start;
        let mut cycle = Vec::new();
        while cycle.is_empty() || to != start {
            let (from, class) = self.steps[to].expect("the search came here");
            push(&mut cycle, (from, to, class))?;
            amount = amount.min(match class {
                Some(class) => self.flow(class, from),
                None if to == sink => self.limits[from].max - self.loads[from],
                None => self.loads[to] - self.limits[to].min,
            });
            to = from;
        }
        for (from, to, class) in cycle {
            match class {
                Some(class) => {
                    self.add_flow(class, from, -amount).and_then(|()| self.add_flow(class, to, amount))?
                }
                None if to == sink => self.loads[from] += amount,
                None => self.loads[to] -= amount,
            }
        }
        Ok(())
    }

    /// Searches breadth first for a way to pass flow on from `start` to a cluster into which `class` has
    /// flow. Returns that cluster.
    fn search(&mut self, class: u32, start: usize) -> Result<Option<usize>> {
        let Self { sets, limits, loads, classes, flows, components, steps, reached, set, poller, .. } = self;
        let (sink, prices) = (limits.len(), sets.prices);
        self.n_searches += 1;
        reached.drain(..).for_each(|node| steps[node] = None);
        steps[start] = Some((start, None));
        reached.push(start);
        let mut next = 0;
        while let Some(&from) = reached.get(next) {
            next += 1;
            let mut is_donor = |node: usize, by: Option<u32>| {
                let is_new = steps[node].is_none() && components[node] == components[start];
                if is_new {
                    steps[node] = Some((from, by));
                    reached.push(node);
                }
                is_new && flows[node].find(mix(0, class.into()), |entry| entry.0 == class).is_some()
            };
            if from == sink {
                poller.tick(8 * sink)?;
                let mut can_shrink =
                    (0..sink).filter(|&node| prices.dual(node) == I::ZERO && loads[node] > limits[node].min);
                if let found @ Some(_) = can_shrink.find(|&node| is_donor(node, None)) {
                    return Ok(found);
                }
            } else if prices.dual(from) == I::ZERO && loads[from] < limits[from].max {
                is_donor(sink, None);
            }
            for &(other, _) in &flows[from] {
                if std::mem::replace(&mut classes[other as usize].last_search, self.n_searches)
                    != self.n_searches
                {
                    sets.of(&classes[other as usize], set)?;
                    poller.tick(8 * set.len())?;
                    if let Some(&found) = set.iter().find(|&&node| is_donor(node as usize, Some(other))) {
                        return Ok(Some(found as usize));
                    }
                }
            }
        }
        Ok(None)
    }
}
