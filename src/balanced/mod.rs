//! The cheapest assignment within limits on the clusters' sizes: a transportation problem.
//!
//! As in Bradley, Bennett and Demiriz, "Constrained k-means clustering" (2000). Here each cluster has a price,
//! and each row goes to a cluster of the least charge plus price. That is the cheapest assignment if
//!
//! ```text
//! min[j] <= size[j] <= max[j],    price[j] > 0 only if size[j] = max[j],    price[j] < 0 only if size[j] = min[j]
//! ```
//!
//! [`shortest_paths`] finds such prices from any others, in a time that grows with how far the sizes are off. So a pass starts
//! from the last one's prices, and where those are far off a [`coarsen`] corrects them. [`ties`] makes the result
//! independent of any start. [`integers`] makes it exact for values of any range.
//!
//! The prices that a model keeps come from [`model_prices`], and [`predict`] labels new rows by them.

mod batch;
mod coarsen;
mod costs;
mod edge;
pub(crate) mod fit;
mod integers;
mod label;
mod lazy_edges;
pub(crate) mod limits;
mod min_mean_cycle;
mod model_prices;
mod multiscale;
pub(crate) mod predict;
mod rebalance;
mod screen;
mod shortest_paths;
mod source;
mod ties;

use self::costs::{Charges, CostScale, Prices, Tariff, room_for_costs};
use self::integers::{Units, Wide, Widest};
use self::lazy_edges::Sleeper;
use self::limits::SizeRange;
use self::multiscale::{LabelSummary, Level, RowState, TIED};
use self::shortest_paths::quota;
use crate::base::alloc::{Buffer, filled, zeros};
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::centers::Centers;
use crate::data::rows::RowSet;
use crate::data::stats::Stats;
use crate::exec::config::CheckMode;
use crate::exec::executor::blocks;
use crate::search::context::SearchContext;
use crate::search::grouping::Grouping;
use crate::search::search::PackedCenters;

pub(crate) struct Balancer<'a> {
    ranges: &'a [SizeRange],
    /// The last pass's prices less the pool's, for costs below `2^cost_bits`.
    prices: Vec<Widest>,
    cost_bits: i32,
    /// How many types of [`Units`] have proved too narrow. Later passes do not try those again.
    n_too_narrow: usize,
    filters_help: bool,
    last: LabelSummary,
    /// This and the rest are the parts of a [`RowState`].
    n_bands: Vec<usize>,
    pub labels: Buffer<u32>,
    margins: Buffer<f32>,
    sleepers: Buffer<Sleeper>,
}

#[derive(Default)]
pub(crate) struct BalancingWork {
    pub work: WorkCounts,
    /// The referee's costs that a finer encoding might have spared.
    pub disputes: u64,
}

/// What one assignment is for.
#[derive(Clone, Copy)]
struct Problem<'a> {
    context: SearchContext<'a>,
    stats: &'a Stats,
    centers: &'a Centers,
    packed: &'a PackedCenters,
    lowest_prices: bool,
}

impl<'a> Balancer<'a> {
    pub fn new(n_rows: usize, ranges: &'a [SizeRange]) -> Result<Self> {
        Ok(Self {
            ranges,
            prices: filled(ranges.len(), Widest::ZERO)?,
            cost_bits: 0,
            n_too_narrow: 0,
            filters_help: true,
            n_bands: zeros(ranges.len())?,
            last: LabelSummary::default(),
            labels: Buffer::zeroed(n_rows)?,
            margins: Buffer::zeroed(n_rows)?,
            sleepers: Buffer::zeroed(n_rows)?,
        })
    }

    /// For centres that have nothing to do with the last.
    pub fn forget_prices(&mut self) {
        self.prices.fill(Widest::ZERO);
        self.last = LabelSummary::default();
    }

    /// Sets the labels to the cheapest.
    pub fn assign(
        &mut self,
        context: SearchContext,
        stats: &Stats,
        centers: &Centers,
    ) -> Result<BalancingWork> {
        self.solve(context, stats, centers, false)
    }

    /// The prices for a model: under them, each row that does not tie has its cheapest label with room to spare.
    ///
    /// They are in the units of a weight times a cost, and depend on no filter and no earlier pass.
    pub fn model_prices(
        &mut self,
        context: SearchContext,
        stats: &Stats,
        centers: &Centers,
    ) -> Result<Vec<f64>> {
        self.solve(context, stats, centers, true)?;
        let SearchContext { rows, exec, .. } = context;
        let scale = CostScale::new(stats, centers, Widest::PRECISION, exec)?;
        let tariff = Tariff { rows, centers, scale, kept_costs: &[], exec };
        model_prices::choose(tariff, self.ranges, &self.labels, &self.prices)
    }

    fn solve(
        &mut self,
        context: SearchContext,
        stats: &Stats,
        centers: &Centers,
        lowest_prices: bool,
    ) -> Result<BalancingWork> {
        let mut done = BalancingWork::default();
        done.work.rows_visited = context.rows.len() as u64;
        let attempts = [Self::solve_in::<i128>, Self::solve_in::<Wide>, Self::solve_in::<Widest>];
        loop {
            let packed = &match self.filters_help {
                true => PackedCenters::new(&context, centers, &Grouping::by_index(centers.len())?)?,
                false => PackedCenters::None,
            };
            let problem = Problem { context, stats, centers, packed, lowest_prices };
            if attempts[self.n_too_narrow](self, problem, &mut done)? {
                break;
            }
            self.n_too_narrow += 1;
            // Where 100 bits cannot tell most rows' charges apart, a filter's 24 tell nothing.
            self.filters_help &=
                self.margins.iter().filter(|&&margin| margin == TIED).count() < context.rows.len() / 2;
        }
        done.work.referee_distances += done.disputes;
        Ok(done)
    }

    /// Returns whether `U` was wide enough, as [`Widest`] always is.
    fn solve_in<U: Units>(&mut self, problem: Problem, done: &mut BalancingWork) -> Result<bool> {
        let Problem { context, stats, centers, packed, lowest_prices } = problem;
        let SearchContext { rows, exec, .. } = context;
        let scale = CostScale::new(stats, centers, U::PRECISION, exec)?;
        // The last prices are only a start, so any shift will do that stays within the integer and its spare bits.
        let finer =
            (std::mem::replace(&mut self.cost_bits, scale.cost_bits) - scale.cost_bits).clamp(-2000, 16);
        self.prices.iter_mut().for_each(|price| *price = *price << finer.max(0) >> (-finer).max(0));
        let tariff = Tariff { rows, centers, scale, kept_costs: &room_for_costs(rows, centers.len())?, exec };
        let state = &mut RowState {
            labels: &mut self.labels,
            margins: &mut self.margins,
            sleepers: &mut self.sleepers,
            n_bands: &mut self.n_bands,
        };
        let mut level = Level {
            tariff,
            rows: RowSet::Range(0..rows.len()),
            step: 1,
            ranges: self.ranges,
            lowest_prices,
            context,
            packed,
            work: done.work,
            disputes: done.disputes,
        };
        let mut prices = Prices::<U>::near(&self.prices)?;
        let solved = level.solve(std::mem::take(&mut self.last), &mut prices, state)?;
        *done = BalancingWork { work: level.work, disputes: level.disputes };
        for (cluster, price) in self.prices.iter_mut().enumerate() {
            *price = prices.relative(cluster).to_widest();
        }
        let Some(summary) = solved else { return Ok(false) };
        self.last = summary;
        if exec.check == CheckMode::Audit {
            let scale = CostScale::new(stats, centers, Widest::PRECISION, exec)?;
            audit(Tariff { scale, ..tariff }, self.ranges, &self.prices, &self.labels)?;
        }
        Ok(true)
    }
}

/// Checks the certificate at the top of this file, with no filter and no cut of the charges.
///
/// # Panics
/// If it fails, which is a fault in this crate.
fn audit(tariff: Tariff, ranges: &[SizeRange], prices: &[Widest], labels: &[u32]) -> Result<()> {
    let work = tariff.rows.size() * ranges.len();
    tariff.exec.par_fold(
        work,
        blocks(0..labels.len(), 64),
        || Charges::new(tariff),
        |charges, block| {
            for row in block {
                charges.load(row as u32)?;
                let own = charges.charge::<Widest>(labels[row])? + prices[labels[row] as usize];
                for (center, &price) in prices.iter().enumerate() {
                    let other = charges.charge::<Widest>(center as u32)? + price;
                    assert!(own <= other, "audit: row {row} is cheaper in cluster {center}");
                }
            }
            Ok(())
        },
    )?;
    let mut sizes = zeros::<usize>(ranges.len())?;
    labels.iter().for_each(|&label| sizes[label as usize] += 1);
    for (cluster, (&size, &range)) in sizes.iter().zip(ranges).enumerate() {
        assert_eq!(size, quota(range, size, prices[cluster]), "audit: the size of cluster {cluster}");
    }
    Ok(())
}
