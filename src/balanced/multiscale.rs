//! One transportation problem, or *level*: all rows, or a [`coarsen`] of another level.
//!
//! ```text
//! misfit = sum over j of |size[j] - quota[j]|  +  |rows - sum over j of quota[j]|
//! ```
//!
//! Each shortest path takes at least 2 off it.

use super::coarsen::{self, GROWTH};
use super::costs::{Charges, Prices, Tariff};
use super::integers::Units;
use super::lazy_edges::Sleeper;
use super::limits::SizeRange;
use super::shortest_paths::quota;
use super::ties::{TieBreaker, Ties};
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::rows::RowSet;
use crate::search::context::SearchContext;
use crate::search::search::PackedCenters;

/// A level with fewer rows has no sample.
const MIN_SAMPLED_ROWS: usize = 256;
/// Nor has one with so many clusters to a row. The sample's paths would spend their time on empty clusters.
const MAX_CLUSTERS_TO_A_ROW: usize = 4;
/// With so many rows to a cluster, a pass that follows one with a large misfit samples at once, without screening
/// all rows first.
const MIN_TRUSTED_SIZE: usize = 100;
/// A sample itself leaves a misfit of about so much for each cluster.
const SAMPLE_NOISE: usize = 6;
/// What a screening spends on a row and a centre beside their features, counted in features.
const PAIR_OVERHEAD: usize = 8;
/// The rows times centres times features that are screened in the time that it takes to mend a misfit of one.
const WORK_TO_MEND: usize = 400_000;

/// The margin of a row that may have several cheapest centres.
pub(super) const TIED: f32 = -1.0;

/// What the levels of a pass share.
pub(super) struct RowState<'a> {
    pub labels: &'a mut [u32],
    pub margins: &'a mut [f32],
    pub sleepers: &'a mut [Sleeper],
    /// For each cluster, the bands that the last level needed.
    pub n_bands: &'a mut [usize],
}

pub(super) struct Level<'a> {
    pub tariff: Tariff<'a>,
    pub rows: RowSet<'a>,
    /// Its row at position `p` lies in `p * step..(p + 1) * step`.
    pub step: usize,
    pub ranges: &'a [SizeRange],
    /// See [`Solver::solve`](super::shortest_paths::Solver::solve).
    pub lowest_prices: bool,
    pub context: SearchContext<'a>,
    pub packed: &'a PackedCenters,
    pub work: WorkCounts,
    /// The referee's costs for rows that the filter left in doubt.
    pub disputes: u64,
}

/// What is known of the labels that a [`RowState`] holds for a level.
#[derive(Default)]
pub(super) struct LabelSummary {
    sizes: Vec<usize>,
    /// Whether they follow this pass's centres and prices, and not the last one's.
    is_current: bool,
    /// Under the first prices of their pass. It may be an estimate from a sample.
    misfit: usize,
}

impl Level<'_> {
    /// Labels all rows at the least charge within the limits, and sets the prices that prove it.
    ///
    /// There is no result if `U` is too narrow to tell.
    pub fn solve<U: Units>(
        &mut self,
        last: LabelSummary,
        prices: &mut Prices<U>,
        state: &mut RowState,
    ) -> Result<Option<LabelSummary>> {
        let mut summary = self.fit_sizes(last, prices, state)?;
        Ok(self.break_ties(state, prices, &mut summary.sizes)?.then_some(summary))
    }

    /// The same, with ties left as they fall. Where the prices are far off, a sample corrects them first.
    fn fit_sizes<U: Units>(
        &mut self,
        mut known: LabelSummary,
        prices: &mut Prices<U>,
        state: &mut RowState,
    ) -> Result<LabelSummary> {
        let trusts_last =
            self.rows.len() / self.ranges.len() >= MIN_TRUSTED_SIZE && self.sample_pays(known.misfit);
        if !known.is_current && !trusts_last {
            known = self.label_first(prices, state)?;
        }
        let LabelSummary { mut sizes, is_current, mut misfit } = known;
        if self.is_far_off(misfit) {
            self.tariff.keep_all_costs()?;
        }
        if self.sample_pays(misfit) {
            let drawn = coarsen::draw(&self.rows, self.tariff.exec)?;
            let sampled = coarsen::sizes(&drawn, state.labels, sizes.len(), self.tariff.exec)?;
            let ranges = &coarsen::ranges(self.ranges, &sizes, &sampled)?;
            let mut sample = Level {
                rows: RowSet::List(&drawn),
                step: self.step * GROWTH,
                ranges,
                lowest_prices: false,
                ..*self
            };
            let known = LabelSummary { sizes: sampled, is_current, misfit: misfit / GROWTH };
            misfit = GROWTH * sample.fit_sizes(known, prices, state)?.misfit;
            (self.work, self.disputes) = (sample.work, sample.disputes);
            sizes = self.label_by_price(prices, state)?;
        }
        if self.misfit(&sizes, prices) > 0 || self.lowest_prices {
            self.mend_sizes(prices, &mut sizes, state)?;
        }
        Ok(LabelSummary { sizes, is_current: false, misfit })
    }

    /// A sample must save more than the screening that follows it, and more than its own noise.
    fn sample_pays(&self, misfit: usize) -> bool {
        let (n_rows, n_clusters) = (self.rows.len(), self.ranges.len());
        let screening = n_rows.saturating_mul(n_clusters * (PAIR_OVERHEAD + self.tariff.rows.row_size()));
        let has_sample = n_rows >= (n_clusters / MAX_CLUSTERS_TO_A_ROW).max(MIN_SAMPLED_ROWS);
        has_sample
            && misfit > screening / WORK_TO_MEND
            && (misfit > SAMPLE_NOISE * n_clusters || self.is_far_off(misfit))
    }

    /// Whether over a fifth of the rows must move. Each counts twice in a misfit.
    fn is_far_off(&self, misfit: usize) -> bool {
        misfit > self.rows.len() / 5 * 2
    }

    /// Labels the rows by the last pass's prices, or by zero prices if that is better, as it is after a long move.
    fn label_first<U: Units>(
        &mut self,
        prices: &mut Prices<U>,
        state: &mut RowState,
    ) -> Result<LabelSummary> {
        let mut sizes = self.label_by_price(prices, state)?;
        let misfit = self.misfit(&sizes, prices);
        if self.is_far_off(misfit) && prices.exact.iter().any(|&price| price != U::ZERO) {
            let none = Prices::zero(sizes.len())?;
            sizes = self.label_by_price(&none, state)?;
            if self.misfit(&sizes, &none) < misfit {
                *prices = none;
            } else {
                sizes = self.label_by_price(prices, state)?;
            }
        }
        Ok(LabelSummary { misfit: self.misfit(&sizes, prices), sizes, is_current: true })
    }

    fn misfit<U: Units>(&self, sizes: &[usize], prices: &Prices<U>) -> usize {
        let quotas = (0..sizes.len())
            .map(|cluster| quota(self.ranges[cluster], sizes[cluster], prices.relative(cluster)));
        let of_clusters: usize = quotas.clone().zip(sizes).map(|(quota, &size)| quota.abs_diff(size)).sum();
        of_clusters + quotas.sum::<usize>().abs_diff(self.rows.len())
    }

    /// Returns whether the labels are also the cheapest for the charges before their cut to whole units.
    ///
    /// The cut takes less than a unit off a charge, so a row that is not tied keeps its one cheapest centre. If each
    /// tie is a true one too, the same prices prove the same labels.
    fn break_ties<U: Units>(
        &mut self,
        state: &mut RowState,
        prices: &Prices<U>,
        sizes: &mut [usize],
    ) -> Result<bool> {
        let RowState { labels, margins, .. } = state;
        let Tariff { rows, exec, .. } = self.tariff;
        let (mut ties, mut charges, mut cheapest) = (Ties::default(), Charges::new(self.tariff), Vec::new());
        let mut poller = exec.poller();
        for row in (0..rows.len()).filter(|&row| margins[row] == TIED) {
            poller.tick(8 * sizes.len())?;
            charges.load(row as u32)?;
            charges.find_cheapest(labels[row], prices, &mut cheapest)?;
            if !charges.differ_by_whole_units(&cheapest) {
                return Ok(false);
            }
            ties.add(row as u32, labels[row], &cheapest)?;
        }
        TieBreaker::new(ties, self.ranges, prices, sizes, poller)?.place_rows(labels, &mut charges)?;
        self.work.referee_distances += charges.referee.evaluations;
        Ok(true)
    }
}
