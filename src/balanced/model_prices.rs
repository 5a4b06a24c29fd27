//! Chooses the prices that a fitted model keeps, so that `predict` gives the fit's rows the fit's labels.
//!
//! The solver's prices leave many rows with a reduced cost of exactly zero, and float rounding would decide
//! their labels. Other prices are optimal too, and this module finds those that keep the reduced costs
//! farthest from zero:
//!
//! 1. For each pair of clusters, find the least reduced cost of a move from one to the other. That is the
//!    *slack* of their edge.
//! 2. Change the prices to maximise the least slack, with [`min_mean_cycle`](super::min_mean_cycle).
//! 3. Round them to floats.
//!
//! All k² edges would take too much memory. So each cluster keeps only its [`NEAREST`] outgoing and incoming
//! edges of least positive slack, and one extra *far* node stands for the others. An omitted edge `a -> b`
//! has at least the slack of the last edge in `a`'s outgoing list, and of the last in `b`'s incoming list. So
//! the detour `a -> far -> b`, with half of each of those slacks, is a stricter constraint than the edge that
//! it replaces.
//!
//! The nodes are numbered: the k clusters, then the sink, then the far node.

use std::collections::BinaryHeap;
use std::sync::Mutex;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128;

use fearless_simd::{f32x16, prelude::*};

use super::balancer::{Balancer, Solved};
use super::costs::{CostMatrix, CostScale, RowCosts};
use super::integers::{Integer, Widest, median};
use super::min_mean_cycle::{Edge, maximize_slack};
use super::screen::Screen;
use super::solver::Optimum;
use crate::base::{
    Error, Result, collect, filled, out_of_memory, power_of_two, push, reserve, times_power_of_two, two_sum,
    zeros,
};
use crate::data::{Centers, RowSet};
use crate::exec::lock;
use crate::kernel::tile::TILE;
use crate::kernel::{set_bits, vectorized};
use crate::query::Labelling;
use crate::search::{EncodedRows, Index, PricedScratch, SearchContext, SlotOrder, Use};
use crate::source::LocalSource;
use crate::update::Members;

const NEAREST: usize = 32;

/// The cheapest move of a row from the cluster `from` to the cluster `to`.
///
/// Its floats are not negative, and are stored as bits, which have the same order and implement `Ord`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    slack: u64,
    from: usize,
    to: usize,
    /// The row's weighted costs for `from` and for `to`.
    costs: [u64; 2],
}

/// Solves once more, and returns the prices that a model keeps. They are in the user's units, and depend on
/// no filter and no earlier pass.
pub(super) fn model_prices(
    source: &mut LocalSource,
    balancer: &mut Balancer,
    centers: &Centers,
) -> Result<Vec<f64>> {
    let LocalSource { rows: given, stats, scaling, exec, .. } = *source;
    let (solved, supplies) = (&balancer.solve_and_round(source, centers, true)?.0, balancer.supplies);
    let labels = &*balancer.labels;
    let nearest = Labelling::new(source, centers)?.labels(&mut source.caches.chooser)?;
    let is_closed = |cluster: usize| solved.limits[cluster].max == Widest::ZERO;
    if (0..labels.len()).all(|row| nearest[row] == labels[row] || !supplies.has(&given, row))
        && !(0..centers.len()).any(is_closed)
    {
        return zeros(centers.len());
    }
    let (rows, index) = (&supplies.cost_rows(given), &Index::new(scaling, SlotOrder::ByNumber));
    let encoded_rows = &EncodedRows::uncached(source.caches.chooser.choose(Use::AllRows, rows, exec), rows)?;
    let search = index.search(SearchContext { rows, scaling, encoded_rows, exec }, centers)?;
    let screen =
        &Screen::new(search, CostScale::new(rows, stats, solved.optimum.cost_bits, Widest::PRECISION));
    // A divided row counts only for the cluster that the rounding gave it, so that it too gets some slack.
    choose(screen, solved, &Members::sorted(labels, centers.len(), |row| supplies.has(&given, row), exec)?)
}

fn choose(screen: &Screen, solved: &Solved, members: &Members) -> Result<Vec<f64>> {
    let (
        matrix @ CostMatrix { scale, exec, .. },
        Solved { optimum: Optimum { loads, prices, .. }, limits, .. },
    ) = (screen.matrix(), solved);
    let (n_clusters, sink) = (limits.len(), limits.len());
    let can_grow = |cluster: usize| loads[cluster] < limits[cluster].max;
    let can_shrink = |cluster: usize| loads[cluster] > limits[cluster].min;
    // A closed cluster may have any price that is high enough.
    let highest = (0..n_clusters)
        .filter(|&cluster| limits[cluster].max > Widest::ZERO)
        .map(|cluster| prices[cluster])
        .max();
    let closed = highest.unwrap_or(Widest::ZERO) + Widest::MAX_COST + Widest::MAX_COST;
    let prices = &collect(
        (0..n_clusters)
            .map(|cluster| if limits[cluster].max == Widest::ZERO { closed } else { prices[cluster] }),
    )?;
    let (moves, mut edges) = find_moves(screen, members, &ExactPrices::new(prices)?)?;
    // The edges to and from the sink keep each price's sign right. If the limits fix every size, any sign
    // will do.
    let has_sink = (0..n_clusters).any(can_grow) && (0..n_clusters).any(can_shrink);
    for cluster in (0..n_clusters).filter(|_| has_sink) {
        let slack = Widest::to_cost(prices[cluster]).abs();
        if can_grow(cluster) {
            push(&mut edges, Edge { from: cluster, to: sink, slack, wants_slack: false })?;
        }
        if can_shrink(cluster) {
            push(&mut edges, Edge { from: sink, to: cluster, slack, wants_slack: false })?;
        }
    }
    let mut prices =
        collect((0..n_clusters + 2).map(|node| prices.get(node).copied().unwrap_or(Widest::ZERO)))?;
    maximize_slack(edges, prices.len(), exec, |node, rise| prices[node] += Widest::from_cost(rise))?;
    for cluster in (0..n_clusters).filter(|_| has_sink) {
        // The rises are rounded, which must not give a price the wrong sign.
        let (price, zero) = (prices[cluster], prices[sink]);
        if (price > zero && can_grow(cluster)) || (price < zero && can_shrink(cluster)) {
            prices[cluster] = zero;
        }
    }
    let mut rounded = round(&prices[..n_clusters], has_sink.then_some(prices[sink]), &moves, matrix)?;
    rounded.iter_mut().for_each(|price| *price = times_power_of_two(*price, -scale.weighted_exponent()));
    // The checks of a fit keep every price in range, unless another thread has written to the rows since.
    if rounded.iter().all(|price| price.is_finite()) { Ok(rounded) } else { Err(Error::Changed) }
}

/// Exact prices, and their differences from the median price as floats, which suffice for most slacks.
struct ExactPrices<'a> {
    exact: &'a [Widest],
    median: Widest,
    from_median: Vec<f64>,
}

impl<'a> ExactPrices<'a> {
    fn new(exact: &'a [Widest]) -> Result<Self> {
        let median = median(exact)?;
        Ok(Self {
            exact,
            median,
            from_median: collect(exact.iter().map(|&price| Widest::to_cost(price - median)))?,
        })
    }

    /// The reduced cost of a move with these weighted costs, to a relative error of 2^-30.
    ///
    /// It uses floats unless they cancel. A negative result, which only a write to the rows can cause, counts
    /// as zero.
    fn slack(&self, from: usize, to: usize, [own, other]: [f64; 2]) -> f64 {
        let [own_price, other_price] = [self.from_median[from], self.from_median[to]];
        let slack = (other + other_price) - (own + own_price);
        if slack > (own + other + own_price.abs() + other_price.abs()) * power_of_two(-20) {
            return slack;
        }
        Widest::to_cost(
            (Widest::from_cost(other) + self.exact[to] - Widest::from_cost(own) - self.exact[from])
                .max(Widest::ZERO),
        )
    }
}

/// The edges that the threads have found so far. An edge is *tight* if its slack is zero.
#[derive(Default)]
struct EdgeLists {
    /// For each cluster, the [`NEAREST`] outgoing and incoming moves of least positive slack, in max-heaps.
    nearest: Vec<[BinaryHeap<Move>; 2]>,
    tight: Vec<Edge>,
    /// For each cluster, up to [`NEAREST`] of its tight outgoing moves.
    tight_moves: Vec<Move>,
    /// The hash of each distinct `set` that [`add_tight`](Self::add_tight) has seen, with the first cluster
    /// that had it.
    tight_sets: HashTable<(u128, usize)>,
}

impl EdgeLists {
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

    /// Adds the tight edges out of `from`. `set` holds their ends and `from` itself.
    ///
    /// Two clusters with the same set have tight edges to each other, so the second needs only its edge to
    /// the first. Otherwise k equal centres would take k² edges.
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

/// Returns the moves by which [`round`] judges a rounding of the prices, and the graph's edges, except those
/// of the sink.
fn find_moves(screen: &Screen, members: &Members, prices: &ExactPrices) -> Result<(Vec<Move>, Vec<Edge>)> {
    let (matrix, n_clusters) = (screen.matrix(), prices.exact.len());
    let lists =
        Mutex::new(EdgeLists { nearest: filled(n_clusters, Default::default())?, ..EdgeLists::default() });
    let clusters = (0..n_clusters).filter(|&cluster| !members.of(cluster).is_empty());
    let work = matrix.rows.read_work().saturating_mul(n_clusters);
    matrix.exec.par_fold(
        work,
        clusters,
        || (RowCosts::new(matrix), PricedScratch::default()),
        |(costs, scratch), from| {
            let cheapest = cheapest_moves(screen, from, members.of(from), costs, scratch)?;
            let slacks =
                collect(cheapest.iter().enumerate().map(|(to, &costs)| prices.slack(from, to, costs)))?;
            let mut tight = collect(0..n_clusters)?;
            tight.retain(|&to| slacks[to] == 0.0);
            let lists = &mut lock(&lists);
            let move_to = |to: usize| Move {
                slack: slacks[to].to_bits(),
                from,
                to,
                costs: cheapest[to].map(f64::to_bits),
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
    let EdgeLists { nearest, tight: mut edges, tight_moves: mut moves, .. } =
        std::mem::take(&mut *lock(&lists));
    let far = n_clusters + 1;
    for (cluster, lists) in nearest.into_iter().enumerate() {
        matrix.exec.checkpoint()?;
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
    Ok((moves, edges))
}

/// For each centre `to`, the weighted costs for `own` and `to` of the row with the least move cost. Of equal
/// rows it takes the first.
fn cheapest_moves(
    screen: &Screen,
    own: usize,
    members: &[u32],
    costs: &mut RowCosts,
    scratch: &mut PricedScratch,
) -> Result<Vec<[f64; 2]>> {
    let all = &collect(0..screen.search.centers.len() as u32)?;
    let difference = |[own, other]: [f64; 2]| two_sum(other, -own);
    let mut cheapest = zeros::<[f64; 2]>(all.len())?;
    // Each centre's least move cost so far, and an upper bound on that in the units of scores.
    let (mut least, mut least_scores) =
        (filled(all.len(), f64::INFINITY)?, filled(all.len(), f32::INFINITY)?);
    let rows = RowSet::List(members);
    screen.search.score_tiles(rows.clone(), all, scratch, &mut |tile| {
        // In a large cluster few rows lower any minimum.
        let may_lower = vectorized!(screen.search.context.exec.cpu, |simd| {
            let (weights, zero) = (screen.weights(&rows, tile), f32x16::splat(simd, 0.0));
            let moves = tile.compare_with(simd, &weights, [tile.scores[own].load(simd), zero], screen.slack);
            let mut is_dearer = zero.simd_eq(0.0);
            for (scores, &least) in tile.scores.iter().zip(&least_scores) {
                is_dearer &= moves.difference(scores.load(simd), 0.0).simd_gt(least);
            }
            !is_dearer.to_bitmask()
        });
        for lane in set_bits(may_lower & ((1 << TILE.min(rows.len() - tile.first)) - 1)) {
            costs.load(rows.get(tile.first + lane) as u32)?;
            costs.bound_move_costs(own as u32)?;
            let own_cost = costs.weighted_cost(own as u32)?;
            for to in 0..all.len() {
                if costs.move_bounds[to] > least[to] {
                    continue;
                }
                let pair = [own_cost, costs.weighted_cost(to as u32)?];
                if least[to] == f64::INFINITY || difference(pair) < difference(cheapest[to]) {
                    (cheapest[to], least[to]) = (pair, pair[1] - pair[0]);
                    least_scores[to] = screen.to_score(least[to]).next_up();
                }
            }
            least_scores[own] = f32::NEG_INFINITY;
        }
        Ok(())
    })?;
    Ok(cheapest)
}

/// Rounds the prices to floats. Only their differences decide a label, so any value can be subtracted from
/// all first.
///
/// Three values are tried: the sink's price, the median price, and a value near the median from which the
/// farthest price is exactly a float. The first that keeps the most of the `moves` unprofitable in float
/// arithmetic wins. The last two serve when a cluster holds a far outlier: its price is then so large that
/// adding it wipes out the costs of other rows.
fn round(prices: &[Widest], sink: Option<Widest>, moves: &[Move], matrix: CostMatrix) -> Result<Vec<f64>> {
    let exact = ExactPrices::new(prices)?;
    let farthest =
        prices.iter().copied().max_by_key(|&price| (price - exact.median).abs()).unwrap_or(exact.median);
    let beside_median = farthest - Widest::from_cost(Widest::to_cost(farthest - exact.median));
    let mut best = (usize::MAX, Vec::new());
    for zero in sink.into_iter().chain([exact.median, beside_median]) {
        let rounded = collect(prices.iter().map(|&price| Widest::to_cost(price - zero)))?;
        let mut n_lost = 0;
        matrix.exec.for_each(64, moves, |&Move { from, to, costs, .. }| {
            let costs @ [own, other] = costs.map(f64::from_bits);
            // A row that ties to within the rounding of its own costs does not count, since no choice would
            // save it.
            let is_lost = own + rounded[from] >= other + rounded[to]
                && exact.slack(from, to, costs) > own.min(other) * power_of_two(-40);
            n_lost += usize::from(is_lost);
        })?;
        if n_lost < best.0 {
            best = (n_lost, rounded);
        }
    }
    Ok(best.1)
}
