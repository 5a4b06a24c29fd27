//! Of all cheapest assignments, finds the one that the contract names, whatever prices led to it.
//!
//! An assignment is cheapest exactly when each row is in a cluster of its least charge plus price, and only
//! clusters at the pool's price have another size. So only *tied* rows can differ. Those with the same cheapest
//! clusters are of one *kind*, and hold places that any of them could take.
//!
//! ```text
//! for each tied row, in order:
//!     for each of its cheapest clusters, by cost and then by index:
//!         if its kind holds a place there, or later rows can shift to give it one: take that place
//! ```
//!
//! Shifts run in cycles, and rows that have their place leave the graph. So clusters that once had no cycle
//! between them never get one, and each failed search splits a *component* for good.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::costs::{Charges, Choice, Prices};
use super::integers::Units;
use super::limits::SizeRange;
use crate::base::alloc::{filled, out_of_memory, push, reserve, zeros};
use crate::base::error::Result;
use crate::exec::executor::Poller;

/// The places of one kind in one cluster.
#[derive(Clone, Copy)]
struct Holding {
    kind: u32,
    cluster: u32,
    count: u32,
    /// Whether it is in its cluster's list.
    listed: bool,
}

/// The tied rows, by kind.
#[derive(Default)]
pub(super) struct Ties {
    /// Each row with its kind, in order.
    rows: Vec<(u32, u32)>,
    /// Kind after kind, and within one by cluster.
    holdings: Vec<Holding>,
    spans: Vec<std::ops::Range<usize>>,
    /// The hash of each kind's clusters, and its number.
    kinds: HashTable<(u64, u32)>,
    clusters: Vec<u32>,
}

impl Ties {
    /// Notes a row that is in the cluster `label`, if it has several `cheapest`.
    pub fn add(&mut self, row: u32, label: u32, cheapest: &[Choice]) -> Result<()> {
        let own = cheapest.iter().position(|choice| choice.center == label);
        let Some(own) = own.filter(|_| cheapest.len() > 1) else { return Ok(()) };
        let Self { holdings, spans, kinds, clusters, .. } = self;
        clusters.clear();
        reserve(clusters, cheapest.len())?;
        clusters.extend(cheapest.iter().map(|choice| choice.center));
        let hash = xxh3_64(bytemuck::cast_slice(clusters));
        let is_same = |&(_, kind): &(u64, u32)| {
            holdings[spans[kind as usize].clone()].iter().map(|holding| &holding.cluster).eq(&*clusters)
        };
        let kind = if let Some(&(_, kind)) = kinds.find(hash, is_same) {
            kind
        } else {
            let kind = spans.len() as u32;
            kinds.try_reserve(1, |entry| entry.0).map_err(|_| out_of_memory::<(u64, u32)>(spans.len()))?;
            kinds.insert_unique(hash, (hash, kind), |entry| entry.0);
            push(spans, holdings.len()..holdings.len() + clusters.len())?;
            reserve(holdings, clusters.len())?;
            holdings.extend(clusters.iter().map(|&cluster| Holding {
                kind,
                cluster,
                count: 0,
                listed: false,
            }));
            kind
        };
        holdings[spans[kind as usize].start + own].count += 1;
        push(&mut self.rows, (row, kind))
    }
}

/// How a search came to a node: a row goes from the holding `leaves` to the holding `enters`, or else the pool
/// changes a size.
#[derive(Clone, Copy)]
struct Step {
    from: usize,
    shift: Option<Shift>,
}

#[derive(Clone, Copy)]
struct Shift {
    leaves: usize,
    enters: usize,
}

pub(super) struct TieBreaker<'a, U> {
    ties: Ties,
    ranges: &'a [SizeRange],
    prices: &'a Prices<U>,
    sizes: &'a mut [usize],
    /// For each cluster, its holdings with a place, and some that have lost theirs.
    lists: Vec<Vec<usize>>,
    components: Vec<usize>,
    n_components: usize,
    steps: Vec<Option<Step>>,
    /// The nodes of the last search, in the order in which it came to them.
    reached: Vec<usize>,
    poller: Poller<'a>,
}

impl<'a, U: Units> TieBreaker<'a, U> {
    pub fn new(
        ties: Ties,
        ranges: &'a [SizeRange],
        prices: &'a Prices<U>,
        sizes: &'a mut [usize],
        poller: Poller<'a>,
    ) -> Result<Self> {
        let n_nodes = ranges.len() + 1;
        let (lists, components, steps) =
            (filled(n_nodes, Vec::new())?, zeros(n_nodes)?, filled(n_nodes, None)?);
        let mut breaker = Self {
            ties,
            ranges,
            prices,
            sizes,
            lists,
            components,
            n_components: 1,
            steps,
            reached: Vec::new(),
            poller,
        };
        reserve(&mut breaker.reached, n_nodes)?;
        (0..breaker.ties.holdings.len()).try_for_each(|holding| breaker.gain(holding, 0))?;
        Ok(breaker)
    }

    pub fn place_rows(mut self, labels: &mut [u32], charges: &mut Charges) -> Result<()> {
        let rows = std::mem::take(&mut self.ties.rows);
        let mut wishes: Vec<(f64, usize)> = Vec::new();
        for (row, kind) in rows {
            let span = self.ties.spans[kind as usize].clone();
            self.poller.tick(32 * span.len())?;
            let holder = self.ties.holdings[span.clone()].iter().find(|holding| holding.count > 0);
            let component = self.components[holder.expect("each row left has a place").cluster as usize];
            charges.load(row)?;
            if 8 * span.len() > self.ranges.len() {
                // Many costs are quicker all at once.
                charges.bound_extras(0)?;
            }
            wishes.clear();
            reserve(&mut wishes, span.len())?;
            for holding in span {
                let cluster = self.ties.holdings[holding].cluster;
                if self.components[cluster as usize] == component {
                    wishes.push((charges.cost(cluster)?, holding));
                }
            }
            let taken = loop {
                let first = (0..wishes.len()).min_by(|&a, &b| wishes[a].0.total_cmp(&wishes[b].0));
                let (_, holding) = wishes.remove(first.expect("a holder grants the wish"));
                let Holding { cluster, count, .. } = self.ties.holdings[holding];
                if count > 0 || (self.components[cluster as usize] == component && self.make_room(holding)?) {
                    break holding;
                }
            };
            self.ties.holdings[taken].count -= 1;
            labels[row as usize] = self.ties.holdings[taken].cluster;
        }
        Ok(())
    }

    fn gain(&mut self, holding: usize, places: u32) -> Result<()> {
        let entry = &mut self.ties.holdings[holding];
        entry.count += places;
        if entry.count > 0 && !std::mem::replace(&mut entry.listed, true) {
            push(&mut self.lists[entry.cluster as usize], holding)?;
        }
        Ok(())
    }

    /// Tries to move one of a kind's places to the `wanted` holding.
    fn make_room(&mut self, wanted: usize) -> Result<bool> {
        let Holding { kind, cluster, .. } = self.ties.holdings[wanted];
        let (start, pool) = (cluster as usize, self.prices.pool());
        let Some(given_up) = self.search(start, kind)? else {
            self.reached.iter().for_each(|&node| self.components[node] = self.n_components);
            self.n_components += 1;
            return Ok(false);
        };
        let mut node = self.ties.holdings[given_up].cluster as usize;
        self.shift(Shift { leaves: given_up, enters: wanted })?;
        while node != start {
            let Step { from, shift } = self.steps[node].expect("the search came here");
            match shift {
                Some(shift) => self.shift(shift)?,
                None if node == pool => self.sizes[from] += 1,
                None => self.sizes[node] -= 1,
            }
            node = from;
        }
        Ok(true)
    }

    fn shift(&mut self, Shift { leaves, enters }: Shift) -> Result<()> {
        self.ties.holdings[leaves].count -= 1;
        self.gain(enters, 1)
    }

    /// Passes a surplus on from `start`, breadth first, to a holding of `kind` that has a place.
    fn search(&mut self, start: usize, kind: u32) -> Result<Option<usize>> {
        let Self { ties: Ties { holdings, spans, .. }, steps, reached, components, prices, .. } = self;
        let (pool, own) = (prices.pool(), spans[kind as usize].clone());
        reached.drain(..).for_each(|node| steps[node] = None);
        steps[start] = Some(Step { from: start, shift: None });
        reached.push(start);
        let mut next = 0;
        while let Some(&from) = reached.get(next) {
            next += 1;
            let mut reach = |node: usize, shift: Option<Shift>, holdings: &[Holding]| {
                if steps[node].is_some() || components[node] != components[start] {
                    return None;
                }
                steps[node] = Some(Step { from, shift });
                reached.push(node);
                let found =
                    holdings[own.clone()].binary_search_by_key(&node, |holding| holding.cluster as usize);
                found.ok().map(|index| own.start + index).filter(|&holding| holdings[holding].count > 0)
            };
            if from == pool {
                self.poller.tick(8 * pool)?;
                let spare = (0..pool).filter(|&node| {
                    prices.relative(node) == U::ZERO && self.sizes[node] > self.ranges[node].min
                });
                if let found @ Some(_) = spare.into_iter().find_map(|node| reach(node, None, holdings)) {
                    return Ok(found);
                }
                continue;
            }
            if prices.relative(from) == U::ZERO && self.sizes[from] < self.ranges[from].max {
                reach(pool, None, holdings);
            }
            let list = &mut self.lists[from];
            for position in (0..list.len()).rev() {
                let leaves = list[position];
                if holdings[leaves].count == 0 {
                    holdings[list.swap_remove(position)].listed = false;
                    continue;
                }
                let span = spans[holdings[leaves].kind as usize].clone();
                self.poller.tick(8 * span.len())?;
                for enters in span {
                    if let found @ Some(_) =
                        reach(holdings[enters].cluster as usize, Some(Shift { leaves, enters }), holdings)
                    {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(None)
    }
}
