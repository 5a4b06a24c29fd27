//! The prices that a fitted model keeps, so that it labels new rows as the fit labelled its own.
//!
//! A row's *slack* for another cluster is its charge plus price there, less that in its own. The solver's prices leave
//! many rows with none, and rounding would then decide their labels. So this finds the least slack from each cluster to
//! each other, and has [`slack`](super::min_mean_cycle) widen them.
//!
//! The graph's nodes are the clusters, the pool, and one that stands for all far clusters. Each cluster keeps its
//! [`NEAREST`] edges out and as many in. Any other edge has at least the slack of the last of both lists, so a detour
//! through that one node, with half of each, is a stricter condition. That keeps the memory linear in k.

use std::collections::BinaryHeap;
use std::sync::Mutex;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128;

use super::costs::{Charges, Tariff, median};
use super::integers::{Units, Widest, from_float, to_float};
use super::limits::SizeRange;
use super::min_mean_cycle::{Edge, widen};
use crate::base::alloc::{collect, filled, out_of_memory, push, reserve, zeros};
use crate::base::error::{Error, Result};
use crate::base::float::{power_of_two, times_power_of_two, two_sum};
use crate::exec::executor::lock;
use crate::update::members::Members;

const NEAREST: usize = 32;

/// The row of the cluster `from` that is cheapest to move to the cluster `to`, as its charges for the two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    /// The bits of floats that are not negative, which are in their order.
    slack: u64,
    from: usize,
    to: usize,
    charges: [u64; 2],
}

/// `prices` are the solver's lowest for these `labels`, less the pool's. The result is in the user's units.
pub(super) fn choose(
    tariff: Tariff,
    ranges: &[SizeRange],
    labels: &[u32],
    prices: &[Widest],
) -> Result<Vec<f64>> {
    let Tariff { scale, exec, .. } = tariff;
    let n_clusters = ranges.len();
    // Rows without weight count towards the sizes too.
    let members = Members::sorted(labels, n_clusters, |_| true, exec)?;
    let Moves { moves, mut edges } = find_moves(tariff, &members, &ExactPrices::new(prices)?)?;
    let (pool, size) = (n_clusters, |cluster| members.of(cluster).len());
    // Limits that fix every size say nothing about the sign of a price.
    let has_pool = (0..n_clusters).any(|cluster| size(cluster) < ranges[cluster].max)
        && (0..n_clusters).any(|cluster| size(cluster) > ranges[cluster].min);
    for (cluster, range) in ranges.iter().enumerate().filter(|_| has_pool) {
        let slack = to_float(prices[cluster]).abs();
        if size(cluster) < range.max {
            push(&mut edges, Edge { from: cluster, to: pool, slack, wants_slack: false })?;
        }
        if size(cluster) > range.min {
            push(&mut edges, Edge { from: pool, to: cluster, slack, wants_slack: false })?;
        }
    }
    let mut prices =
        collect((0..n_clusters + 2).map(|node| prices.get(node).copied().unwrap_or(Widest::ZERO)))?;
    widen(edges, prices.len(), exec, |node, rise| prices[node] += from_float(rise))?;
    for (cluster, range) in ranges.iter().enumerate().filter(|_| has_pool) {
        // The rises are rounded, which must not give a price the wrong sign.
        let (price, zero) = (prices[cluster], prices[pool]);
        if (price > zero && size(cluster) < range.max) || (price < zero && size(cluster) > range.min) {
            prices[cluster] = zero;
        }
    }
    let mut rounded = round(&prices[..n_clusters], has_pool.then_some(prices[pool]), &moves, tariff)?;
    rounded.iter_mut().for_each(|price| *price = times_power_of_two(*price, -scale.weighted_exponent()));
    // The checks of a fit keep every price in range, unless the rows were written to after them.
    if rounded.iter().all(|price| price.is_finite()) { Ok(rounded) } else { Err(Error::Changed) }
}

/// Prices, with their distances from the median one as floats.
struct ExactPrices<'a> {
    exact: &'a [Widest],
    median: Widest,
    from_median: Vec<f64>,
}

impl<'a> ExactPrices<'a> {
    fn new(exact: &'a [Widest]) -> Result<Self> {
        let median = median(exact)?;
        Ok(Self { exact, median, from_median: collect(exact.iter().map(|&price| to_float(price - median)))? })
    }

    /// To within 2^-30 of itself. It is negative only if a row has been written to meanwhile, and then counts as zero.
    fn slack(&self, from: usize, to: usize, [own, other]: [f64; 2]) -> f64 {
        let [own_price, other_price] = [self.from_median[from], self.from_median[to]];
        let slack = (other + other_price) - (own + own_price);
        if slack > (own + other + own_price.abs() + other_price.abs()) * power_of_two(-20) {
            return slack;
        }
        to_float((from_float(other) + self.exact[to] - from_float(own) - self.exact[from]).max(Widest::ZERO))
    }
}

struct Moves {
    /// Those that the lists hold, by which a rounding of the prices is judged.
    moves: Vec<Move>,
    edges: Vec<Edge>,
}

/// What the threads have found so far.
#[derive(Default)]
struct Lists {
    /// For each cluster, the moves out of it and into it that have the least positive slack.
    nearest: Vec<[BinaryHeap<Move>; 2]>,
    /// The edges without slack.
    tight: Vec<Edge>,
    /// For each cluster, the first few moves out of it that have no slack.
    tight_moves: Vec<Move>,
    /// The hash of each set of a cluster and the clusters that its tight edges lead to, and the first cluster that had that set.
    tight_sets: HashTable<(u128, usize)>,
}

impl Lists {
    fn add(&mut self, found: Move) -> Result<()> {
        let (outward, inward) = (0, 1);
        for (cluster, side) in [(found.from, outward), (found.to, inward)] {
            let list = &mut self.nearest[cluster][side];
            if list.len() < NEAREST {
                list.try_reserve(1).map_err(|_| out_of_memory::<Move>(NEAREST))?;
                list.push(found);
            } else if let Some(mut last) = list.peek_mut().filter(|last| found < **last) {
                *last = found;
            }
        }
        Ok(())
    }

    /// Clusters with the same set reach each other, so they can share their edges. Equal centres would else take k².
    fn add_tight(&mut self, from: usize, set: &[usize]) -> Result<()> {
        let hash = xxh3_128(bytemuck::cast_slice(set));
        let edge = |from, to| Edge { from, to, slack: 0.0, wants_slack: true };
        reserve(&mut self.tight, set.len() + 1)?;
        if let Some(&(_, first)) = self.tight_sets.find(hash as u64, |entry| entry.0 == hash) {
            self.tight.push(edge(from, first));
            return Ok(());
        }
        let rehash = |entry: &(u128, usize)| entry.0 as u64;
        self.tight_sets.try_reserve(1, rehash).map_err(|_| out_of_memory::<(u128, usize)>(from))?;
        self.tight_sets.insert_unique(hash as u64, (hash, from), rehash);
        self.tight.extend(set.iter().map(|&to| edge(from, to)));
        Ok(())
    }
}

fn find_moves(tariff: Tariff, members: &Members, prices: &ExactPrices) -> Result<Moves> {
    let n_clusters = prices.exact.len();
    let lists = Mutex::new(Lists { nearest: filled(n_clusters, Default::default())?, ..Lists::default() });
    let clusters = (0..n_clusters).filter(|&cluster| !members.of(cluster).is_empty());
    let work = tariff.rows.size().saturating_mul(n_clusters);
    tariff.exec.par_fold(
        work,
        clusters,
        || Charges::new(tariff),
        |charges, from| {
            let cheapest = cheapest_moves(charges, from, members.of(from), n_clusters)?;
            let slacks =
                collect(cheapest.iter().enumerate().map(|(to, &charges)| prices.slack(from, to, charges)))?;
            let mut tight = collect(0..n_clusters)?;
            tight.retain(|&to| slacks[to] == 0.0);
            let lists = &mut lock(&lists);
            let move_to = |to: usize| Move {
                slack: slacks[to].to_bits(),
                from,
                to,
                charges: cheapest[to].map(f64::to_bits),
            };
            for to in (0..n_clusters).filter(|&to| slacks[to] > 0.0) {
                lists.add(move_to(to))?;
            }
            for &to in tight.iter().filter(|&&to| to != from).take(NEAREST) {
                push(&mut lists.tight_moves, move_to(to))?;
            }
            lists.add_tight(from, &tight)
        },
    )?;
    let Lists { nearest, tight: mut edges, tight_moves: mut moves, .. } = std::mem::take(&mut *lock(&lists));
    let far = n_clusters + 1;
    for (cluster, lists) in nearest.into_iter().enumerate() {
        tariff.exec.checkpoint()?;
        reserve(&mut edges, 2 * NEAREST + 2)?;
        reserve(&mut moves, 2 * NEAREST)?;
        for (list, (from, to)) in lists.into_iter().zip([(cluster, far), (far, cluster)]) {
            if let Some(last) = list.peek().filter(|_| list.len() == NEAREST) {
                edges.push(Edge {
                    from,
                    to,
                    slack: f64::from_bits(last.slack) / 2.0,
                    wants_slack: to == far,
                });
            }
            let as_edge = |&Move { slack, from, to, .. }| Edge {
                from,
                to,
                slack: f64::from_bits(slack),
                wants_slack: true,
            };
            edges.extend(list.iter().map(as_edge));
            moves.extend(list);
        }
    }
    Ok(Moves { moves, edges })
}

/// For each centre, the charges of the first of the `rows` that is cheapest to move there from the centre `own`.
fn cheapest_moves(
    charges: &mut Charges,
    own: usize,
    rows: &[u32],
    n_clusters: usize,
) -> Result<Vec<[f64; 2]>> {
    let difference = |[own, other]: [f64; 2]| two_sum(other, -own);
    let mut cheapest = zeros::<[f64; 2]>(n_clusters)?;
    let mut least = filled(n_clusters, f64::INFINITY)?;
    for &row in rows {
        charges.load(row)?;
        let bounds = charges.bound_extras(own as u32)?;
        // Hardly any row of a large cluster beats those before it, and this test is vectorised. The row's own centre
        // always counts, and its `least` is zero once a first row has been taken.
        let n_better = bounds.iter().zip(&least).filter(|(bound, least)| bound <= least).count();
        if n_better <= 1 && least[own] == 0.0 {
            continue;
        }
        let own_charge = charges.uncut(own as u32)?;
        for to in 0..n_clusters {
            if charges.bounds()[to] <= least[to] {
                let pair = [own_charge, charges.uncut(to as u32)?];
                if least[to] == f64::INFINITY || difference(pair) < difference(cheapest[to]) {
                    (cheapest[to], least[to]) = (pair, pair[1] - pair[0]);
                }
            }
        }
    }
    Ok(cheapest)
}

/// The prices as floats. Only their differences decide a label, so any price can be the zero.
///
/// That is the pool's, unless another zero keeps more rows in their clusters under float arithmetic. A cluster that
/// holds a far outlier has a price so large that it has no bits left for the costs of the other rows. Then the median
/// price is the zero, or a value beside it from which the largest price is exact.
fn round(prices: &[Widest], pool: Option<Widest>, moves: &[Move], tariff: Tariff) -> Result<Vec<f64>> {
    let exact = ExactPrices::new(prices)?;
    let farthest =
        prices.iter().copied().max_by_key(|&price| (price - exact.median).abs()).unwrap_or(exact.median);
    let beside_median = farthest - from_float(to_float(farthest - exact.median));
    let mut best = (usize::MAX, Vec::new());
    for zero in pool.into_iter().chain([exact.median, beside_median]) {
        let rounded = collect(prices.iter().map(|&price| to_float(price - zero)))?;
        let mut n_lost = 0;
        tariff.exec.for_each(64, moves, |&Move { from, to, charges, .. }| {
            let charges @ [own, other] = charges.map(f64::from_bits);
            // A row that ties to within the rounding of its own charges is lost under any zero.
            let is_lost = own + rounded[from] >= other + rounded[to]
                && exact.slack(from, to, charges) > own.min(other) * power_of_two(-40);
            n_lost += usize::from(is_lost);
            Ok(())
        })?;
        if n_lost < best.0 {
            best = (n_lost, rounded);
        }
    }
    Ok(best.1)
}
