//! Size limits: the cheapest assignment of rows to centres in which each cluster's size stays within its
//! limits.
//!
//! This is the assignment step of Bradley, Bennett and Demiriz, "Constrained k-means clustering" (2000). They
//! hand it to a general solver. This module never stores the n x k cost matrix, and computes exact costs only
//! near the clusters' boundaries.
//!
//! # The problem
//!
//! Let `cost(i, j)` be row `i`'s weight times the referee's cost for centre `j`. In this folder *cost* means
//! that product, unless a comment says "the referee's cost". docs/contract.md calls it the charge.
//!
//! ```text
//! minimise the sum over i of cost(i, label[i]),    subject to min[j] <= size[j] <= max[j] for each cluster j
//! ```
//!
//! That is a transportation problem, or a min-cost flow: each row sends one unit to a cluster, and each
//! cluster `j` sends between `min[j]` and `max[j]` units on to one *sink* node. (This is the sink of a flow
//! network, not that of a search.)
//!
//! # The optimality condition
//!
//! Give each cluster a dual price. The labels are optimal if they meet the limits, and complementary
//! slackness holds:
//!
//! 1. Each row is in a cluster `j` that minimises `cost(i, j) + price[j]`.
//! 2. `price[j] > 0` only if `size[j] = max[j]`, and `price[j] < 0` only if `size[j] = min[j]`.
//!
//! So a positive price keeps rows out of a full cluster, and a negative one draws rows into a cluster that
//! needs them. Three terms recur, for a row `i` in cluster `a` and another cluster `b`:
//!
//! - The *move cost* is `cost(i, b) - cost(i, a)`. It does not depend on the prices.
//! - The *reduced cost* is the move cost plus `price[b] - price[a]`. Condition 1 says that none is negative.
//! - The row's *margin* is its least reduced cost over all `b`. The solver stores a lower bound on it.
//!
//! # The steps of one assignment
//!
//! 1. Start from the prices of the previous pass, since the centres have usually moved little.
//! 2. Label each row by condition 1. A filter decides most rows and bounds their margins, and the referee
//!    decides the rest: [`label`], [`screen`].
//! 3. If the sizes are far from the limits, solve the same problem on a quarter of the rows, recursively,
//!    take its prices, and label again: [`multiscale`], [`coarsen`].
//! 4. Use successive shortest paths to remove the remaining imbalance. Each augmenting path moves a chain of
//!    rows and raises prices, so that condition 1 stays true. The sink has a price too, which can also rise.
//!    `price[j]` is measured from it, and so can be negative: [`rebalance`], [`shortest_paths`]. The paths
//!    need the cheapest row to move between two clusters, which is found lazily, from lower bounds:
//!    [`lazy_edges`], [`edge`], [`batch`].
//! 5. Of the optimal assignments, pick the one in which each row in turn has the nearest centre that still
//!    allows an optimal assignment of the later rows. So the result does not depend on the start or on any
//!    filter: [`ties`].
//!
//! Costs and prices are integers, so that their sums are exact: [`integers`], [`costs`], [`prices`]. If step
//! 5 finds that truncating the costs to integers may have made a false tie, all steps are repeated with wider
//! integers.
//!
//! # Around the solver
//!
//! [`limits`] checks the user's limits, and [`source`] and [`fit`] put the solver into Lloyd's loop. After a
//! fit, [`model_prices`] chooses the prices that the model keeps, with [`min_mean_cycle`]. [`predict`] labels
//! new rows by them.

mod batch;
mod coarsen;
mod costs;
mod edge;
mod fit;
mod integers;
mod label;
mod lazy_edges;
pub(crate) mod limits;
mod min_mean_cycle;
mod model_prices;
mod multiscale;
mod predict;
mod prices;
mod rebalance;
mod screen;
mod shortest_paths;
mod source;
mod ties;

pub(crate) use self::fit::{assign_balanced, fit_balanced, predict_balanced};
pub(crate) use self::limits::{SizeLimit, SizeOptions};
pub(crate) use self::predict::ModelPrices;

use self::costs::{CostMatrix, CostScale, RowCosts, new_cache};
use self::integers::{IntCost, Wide, Widest};
use self::lazy_edges::RowByMargin;
use self::limits::SizeRange;
use self::multiscale::{LabelSummary, Level, RowState, TIED};
use self::prices::Prices;
use self::shortest_paths::target_size;
use crate::base::{Buffer, Result, WorkCounts, filled, zeros};
use crate::data::{RowSet, Stats, count_labels};
use crate::exec::{CheckMode, blocks};
use crate::search::{Search, SearchContext};

/// Solves the assignments of one run. It keeps the prices and its buffers from pass to pass.
pub(crate) struct Balancer<'a> {
    ranges: &'a [SizeRange],
    /// The dual prices of the last pass. They are scaled for costs below `2^cost_bits`: see [`CostScale`].
    prices: Vec<Widest>,
    cost_bits: i32,
    /// How many of the [`IntCost`] types have proved too narrow. Later passes start with the next one.
    n_too_narrow: usize,
    /// False once the costs have proved too close together for any filter. The referee then labels all rows.
    filters_help: bool,
    last: LabelSummary,
    /// This field and the next three are the storage of a [`RowState`].
    n_batches: Vec<usize>,
    pub labels: Buffer<u32>,
    margins: Buffer<f32>,
    by_cluster: Buffer<RowByMargin>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct BalancingWork {
    pub work: WorkCounts,
    /// The costs that the referee computed for rows that the filter left undecided. A more precise codec
    /// might save them.
    pub disputes: u64,
}

impl<'a> Balancer<'a> {
    pub fn new(n_rows: usize, ranges: &'a [SizeRange]) -> Result<Self> {
        Ok(Self {
            ranges,
            prices: filled(ranges.len(), Widest::ZERO)?,
            cost_bits: 0,
            n_too_narrow: 0,
            filters_help: true,
            n_batches: zeros(ranges.len())?,
            last: LabelSummary::default(),
            labels: Buffer::zeroed(n_rows)?,
            margins: Buffer::zeroed(n_rows)?,
            by_cluster: Buffer::zeroed(n_rows)?,
        })
    }

    /// Drops the warm start, before a run whose centres are unrelated to the last ones.
    pub fn forget_prices(&mut self) {
        self.prices.fill(Widest::ZERO);
        self.last = LabelSummary::default();
    }

    /// Sets `labels` to the optimal assignment for `centers`.
    pub fn assign(&mut self, search: Search, stats: &Stats) -> Result<BalancingWork> {
        self.solve(search, stats, false)
    }

    /// Solves once more, and returns the prices that a model keeps: see [`model_prices`].
    ///
    /// They are in the user's units of weight times cost, and depend on no filter and no earlier pass.
    pub fn model_prices(&mut self, search: Search, stats: &Stats) -> Result<Vec<f64>> {
        self.solve(search, stats, true)?;
        let (SearchContext { rows, exec, .. }, centers) = (search.context, search.centers);
        let scale = CostScale::new(stats, centers, Widest::PRECISION, exec)?;
        let matrix = CostMatrix { rows, centers, scale, cache: &[], exec };
        model_prices::choose(matrix, self.ranges, &self.labels, &self.prices)
    }

    /// Tries integer types of rising width, until one is wide enough.
    fn solve(&mut self, search: Search, stats: &Stats, lowest_prices: bool) -> Result<BalancingWork> {
        let mut done = BalancingWork::default();
        done.work.rows_visited = search.context.rows.len() as u64;
        let attempts = [Self::solve_in::<i128>, Self::solve_in::<Wide>, Self::solve_in::<Widest>];
        loop {
            let search = if self.filters_help { search } else { search.without_filter() };
            if attempts[self.n_too_narrow](self, search, stats, lowest_prices, &mut done)? {
                break;
            }
            self.n_too_narrow += 1;
            // If half of the rows are tied even in 100 bits or more, then float32 scores, which have 24, will
            // decide little.
            self.filters_help &=
                self.margins.iter().filter(|&&margin| margin == TIED).count() < search.context.rows.len() / 2;
        }
        done.work.referee_distances += done.disputes;
        Ok(done)
    }

    /// Solves with costs of the type `I`. Returns whether that was wide enough, as [`Widest`] always is.
    fn solve_in<I: IntCost>(
        &mut self,
        search: Search,
        stats: &Stats,
        lowest_prices: bool,
        done: &mut BalancingWork,
    ) -> Result<bool> {
        let (SearchContext { rows, exec, .. }, centers) = (search.context, search.centers);
        let scale = CostScale::new(stats, centers, I::PRECISION, exec)?;
        // Convert the last prices to this pass's scale. They are only a warm start, so the shift can be
        // clamped to what the integer and its spare bits hold.
        let shift =
            (std::mem::replace(&mut self.cost_bits, scale.cost_bits) - scale.cost_bits).clamp(-2000, 16);
        self.prices.iter_mut().for_each(|price| *price = *price << shift.max(0) >> (-shift).max(0));
        let matrix = CostMatrix { rows, centers, scale, cache: &new_cache(rows, centers.len())?, exec };
        let state = &mut RowState {
            labels: &mut self.labels,
            margins: &mut self.margins,
            by_cluster: &mut self.by_cluster,
            n_batches: &mut self.n_batches,
        };
        let mut level = Level {
            matrix,
            rows: RowSet::Range(0..rows.len()),
            step: 1,
            ranges: self.ranges,
            lowest_prices,
            search,
            done: *done,
        };
        let mut prices = Prices::<I>::from_duals(&self.prices)?;
        let solved = level.solve(std::mem::take(&mut self.last), &mut prices, state)?;
        *done = level.done;
        for (cluster, price) in self.prices.iter_mut().enumerate() {
            *price = prices.dual(cluster).to_widest();
        }
        let Some(summary) = solved else { return Ok(false) };
        self.last = summary;
        if exec.check == CheckMode::Audit {
            let scale = CostScale::new(stats, centers, Widest::PRECISION, exec)?;
            audit(CostMatrix { scale, ..matrix }, self.ranges, &self.prices, &self.labels)?;
        }
        Ok(true)
    }
}

/// Checks the optimality condition at the top of this file, on exact costs and with no filter.
///
/// # Panics
/// If the condition fails, which is a fault in this crate.
fn audit(matrix: CostMatrix, ranges: &[SizeRange], prices: &[Widest], labels: &[u32]) -> Result<()> {
    let work = matrix.rows.read_work() * ranges.len();
    matrix.exec.par_fold(
        work,
        blocks(0..labels.len(), 64),
        || RowCosts::new(matrix),
        |costs, block| {
            for row in block {
                costs.load(row as u32)?;
                let own = costs.int_cost::<Widest>(labels[row])? + prices[labels[row] as usize];
                for (center, &price) in prices.iter().enumerate() {
                    let other = costs.int_cost::<Widest>(center as u32)? + price;
                    assert!(own <= other, "audit: row {row} is cheaper in cluster {center}");
                }
            }
            Ok(())
        },
    )?;
    let sizes = count_labels(labels.iter().copied(), ranges.len(), matrix.exec)?;
    for (cluster, (&size, &range)) in sizes.iter().zip(ranges).enumerate() {
        assert_eq!(size, target_size(range, size, prices[cluster]), "audit: the size of cluster {cluster}");
    }
    Ok(())
}
