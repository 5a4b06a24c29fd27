//! Coarse-to-fine solving, which keeps the number of augmenting paths small.
//!
//! A path moves one row's worth of imbalance, so paths alone are slow from poor prices. The prices of a
//! sample are close to those of all rows, and cost a fraction to find. A *level* is one such problem: the
//! finest has all rows, and each other has a quarter of the rows of the one before ([`coarsen`]).
//!
//! The *imbalance* measures how far a level is from a solution. It is the total absolute excess of
//! [`shortest_paths`](super::shortest_paths), so each augmenting path lowers it by at least 2:
//!
//! ```text
//! imbalance = sum over j of |size[j] - target[j]|  +  |n_rows - sum over j of target[j]|
//! ```

use super::BalancingWork;
use super::coarsen::{self, COARSENING};
use super::costs::{CostMatrix, RowCosts};
use super::integers::IntCost;
use super::lazy_edges::RowByMargin;
use super::limits::SizeRange;
use super::prices::Prices;
use super::shortest_paths::target_size;
use super::ties::{TieBreaker, Ties};
use crate::base::Result;
use crate::data::{RowSet, count_labels};
use crate::search::Search;

/// A level with fewer rows than this is solved directly.
const MIN_SAMPLED_ROWS: usize = 256;
/// So is a level with more clusters per row than this. A sample's paths would spend their time on empty
/// clusters.
const MAX_CLUSTERS_PER_ROW: usize = 4;
/// From this mean cluster size on, the last pass's imbalance predicts the next one's. If that calls for a
/// sample, the pass goes straight to it, without labelling all rows first.
const MIN_TRUSTED_SIZE: usize = 100;
/// The imbalance per cluster that the prices of a sample typically leave.
const SAMPLE_NOISE: usize = 6;
/// The fixed work of scoring one row against one centre, expressed as a number of additional features.
const PAIR_OVERHEAD: usize = 8;
/// Removing an imbalance of 1 by paths takes about as long as labelling this many rows x centres x features.
const WORK_PER_IMBALANCE: usize = 400_000;

/// Stored in place of the margin of a row that may have several cheapest centres.
pub(super) const TIED: f32 = -1.0;

/// The buffers that all levels of a pass share. Labels and margins are indexed by a row's number among all
/// rows.
pub(super) struct RowState<'a> {
    pub labels: &'a mut [u32],
    /// A lower bound on each row's margin, in the units of the filter's scores, or [`TIED`].
    pub margins: &'a mut [f32],
    /// Room for a level's rows, sorted by cluster.
    pub by_cluster: &'a mut [RowByMargin],
    /// For each cluster, the batches of rows that the last solved level needed: see
    /// [`lazy_edges`](super::lazy_edges).
    pub n_batches: &'a mut [usize],
}

pub(super) struct Level<'a> {
    pub matrix: CostMatrix<'a>,
    pub rows: RowSet<'a>,
    /// 1 for the finest level, 4 for its sample, and so on. The level's `p`-th row lies in
    /// `p * step..(p + 1) * step`.
    pub step: usize,
    pub ranges: &'a [SizeRange],
    /// See [`Solver::solve`](super::shortest_paths::Solver::solve).
    pub lowest_prices: bool,
    pub search: Search<'a>,
    pub done: BalancingWork,
}

/// What is known of the labels that a [`RowState`] holds for a level.
#[derive(Default)]
pub(super) struct LabelSummary {
    sizes: Vec<usize>,
    /// Whether the labels are for this pass's centres and prices. If not, they are left over from the last
    /// pass.
    is_current: bool,
    /// The imbalance at the start of the labels' pass. It may be an estimate from a sample.
    imbalance: usize,
}

impl Level<'_> {
    /// Finds the optimal labels, with the contract's choice among ties, and prices that prove them optimal.
    ///
    /// Returns `None` if `I` is too narrow to be sure of them.
    pub fn solve<I: IntCost>(
        &mut self,
        last: LabelSummary,
        prices: &mut Prices<I>,
        state: &mut RowState,
    ) -> Result<Option<LabelSummary>> {
        let mut summary = self.fit_sizes(last, prices, state)?;
        Ok(self.break_ties(state, prices, &mut summary.sizes)?.then_some(summary))
    }

    /// Finds optimal labels for the integer costs, with ties broken arbitrarily. It recurses on a sample if
    /// that pays.
    fn fit_sizes<I: IntCost>(
        &mut self,
        mut known: LabelSummary,
        prices: &mut Prices<I>,
        state: &mut RowState,
    ) -> Result<LabelSummary> {
        let trusts_last =
            self.rows.len() / self.ranges.len() >= MIN_TRUSTED_SIZE && self.sample_pays(known.imbalance);
        if !known.is_current && !trusts_last {
            known = self.label_from_best_start(prices, state)?;
        }
        let LabelSummary { mut sizes, is_current, mut imbalance } = known;
        if self.is_far_off(imbalance) {
            self.matrix.fill_cache()?;
        }
        if self.sample_pays(imbalance) {
            let drawn = coarsen::draw(&self.rows, self.matrix.exec)?;
            let labels = drawn.iter().map(|&row| state.labels[row as usize]);
            let sampled = count_labels(labels, sizes.len(), self.matrix.exec)?;
            let ranges = &coarsen::ranges(self.ranges, &sizes, &sampled)?;
            let mut sample = Level {
                rows: RowSet::List(&drawn),
                step: self.step * COARSENING,
                ranges,
                lowest_prices: false,
                ..*self
            };
            let known = LabelSummary { sizes: sampled, is_current, imbalance: imbalance / COARSENING };
            imbalance = COARSENING * sample.fit_sizes(known, prices, state)?.imbalance;
            self.done = sample.done;
            sizes = self.label_by_price(prices, state)?;
        }
        if self.imbalance(&sizes, prices) > 0 || self.lowest_prices {
            self.rebalance(prices, &mut sizes, state)?;
        }
        // The next pass reads this summary, and by then the centres have moved.
        Ok(LabelSummary { sizes, is_current: false, imbalance })
    }

    /// Whether a sample saves more than the labelling that must follow it, and removes more imbalance than it
    /// leaves.
    fn sample_pays(&self, imbalance: usize) -> bool {
        let (n_rows, n_clusters) = (self.rows.len(), self.ranges.len());
        let labelling_work =
            n_rows.saturating_mul(n_clusters * (PAIR_OVERHEAD + self.matrix.rows.row_work()));
        let has_sample = n_rows >= (n_clusters / MAX_CLUSTERS_PER_ROW).max(MIN_SAMPLED_ROWS);
        has_sample
            && imbalance > labelling_work / WORK_PER_IMBALANCE
            && (imbalance > SAMPLE_NOISE * n_clusters || self.is_far_off(imbalance))
    }

    /// Whether over a fifth of the rows must move. Each such row counts twice in the imbalance.
    fn is_far_off(&self, imbalance: usize) -> bool {
        imbalance > self.rows.len() / 5 * 2
    }

    /// Labels the rows under the last pass's prices. If those are far off, as after a long move of the
    /// centres, it tries zero prices too, and keeps whichever leave less imbalance.
    fn label_from_best_start<I: IntCost>(
        &mut self,
        prices: &mut Prices<I>,
        state: &mut RowState,
    ) -> Result<LabelSummary> {
        let mut sizes = self.label_by_price(prices, state)?;
        let imbalance = self.imbalance(&sizes, prices);
        if self.is_far_off(imbalance) && prices.exact.iter().any(|&price| price != I::ZERO) {
            let zero = Prices::zero(sizes.len())?;
            sizes = self.label_by_price(&zero, state)?;
            if self.imbalance(&sizes, &zero) < imbalance {
                *prices = zero;
            } else {
                sizes = self.label_by_price(prices, state)?;
            }
        }
        Ok(LabelSummary { imbalance: self.imbalance(&sizes, prices), sizes, is_current: true })
    }

    fn imbalance<I: IntCost>(&self, sizes: &[usize], prices: &Prices<I>) -> usize {
        let targets = (0..sizes.len())
            .map(|cluster| target_size(self.ranges[cluster], sizes[cluster], prices.dual(cluster)));
        let of_clusters: usize =
            targets.clone().zip(sizes).map(|(target, &size)| target.abs_diff(size)).sum();
        of_clusters + targets.sum::<usize>().abs_diff(self.rows.len())
    }

    /// Applies the contract's choice among ties. If some tie may be due to truncation, it changes nothing and
    /// returns false.
    ///
    /// Truncation takes less than one unit off a cost. A row that is not tied has a margin of at least one
    /// unit, so its centre is the cheapest under the exact costs too. If every tie is also an exact tie, the
    /// prices prove the labels optimal for the exact costs.
    fn break_ties<I: IntCost>(
        &mut self,
        state: &mut RowState,
        prices: &Prices<I>,
        sizes: &mut [usize],
    ) -> Result<bool> {
        let RowState { labels, margins, .. } = state;
        let CostMatrix { rows, exec, .. } = self.matrix;
        let (mut ties, mut costs, mut cheapest) = (Ties::default(), RowCosts::new(self.matrix), Vec::new());
        let mut poller = exec.poller();
        for row in (0..rows.len()).filter(|&row| margins[row] == TIED) {
            poller.tick(8 * sizes.len())?;
            costs.load(row as u32)?;
            costs.find_cheapest(labels[row], prices, &mut cheapest)?;
            if !costs.tie_is_exact(&cheapest) {
                return Ok(false);
            }
            ties.add(row as u32, labels[row], &cheapest)?;
        }
        TieBreaker::new(ties, self.ranges, prices, sizes, poller)?.place_rows(labels, &mut costs)?;
        self.done.work.referee_distances += costs.referee.evaluations;
        Ok(true)
    }
}
