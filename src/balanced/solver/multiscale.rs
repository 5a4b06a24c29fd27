//! Solves a level from good prices, which keeps the number of augmenting paths small.
//!
//! A path removes about one row's worth of *imbalance*, which is the total absolute excess of
//! [`shortest_paths`](super::shortest_paths). So paths alone are slow from poor prices, and two cheaper
//! guesses come first:
//!
//! ```text
//! label the rows, and take Newton steps
//! if much imbalance is left: solve a sample, recursively, label the rows by its prices, and take Newton steps
//! remove the rest by paths
//! ```

use std::cmp::Ordering;

use super::flow::Share;
use super::level::{Hints, Level, rows_of};
use super::newton;
use super::prices::Prices;
use crate::balanced::integers::Integer;
use crate::balanced::limits::Limits;
use crate::balanced::screen::Screen;
use crate::base::{Result, WorkCounts, collect};

/// A level has this many times the rows of its sample, or the square of it if its clusters have `LARGE_SIZE`
/// rows.
const COARSENING: usize = 4;
const LARGE_SIZE: usize = 3000;
/// A level with fewer rows than this is solved directly.
const MIN_SAMPLED_ROWS: usize = 256;
/// So is a level with more clusters per row than this. A sample's paths would spend their time on empty
/// clusters.
const MAX_CLUSTERS_PER_ROW: usize = 4;
/// The imbalance per cluster that the prices of a sample typically leave.
const SAMPLE_NOISE: usize = 12;
/// The fixed work of scoring one row against one centre, expressed as a number of additional features.
const PAIR_OVERHEAD: usize = 8;
/// Removing an imbalance of 1 by paths takes about as long as labelling this many rows x centres x features.
const WORK_PER_IMBALANCE: usize = 400_000;
/// Or as labelling this many rows again after a small change of the prices, when the strips skip most
/// centres.
const ROWS_PER_IMBALANCE: usize = 1000;

/// A level with all that its solution needs.
pub(super) struct Problem<'a, I> {
    pub level: &'a mut Level<I>,
    pub limits: &'a [Limits<I>],
    pub screen: &'a Screen<'a>,
    pub prices: &'a mut Prices<I>,
    pub hints: &'a mut Hints,
}

impl<I: Integer> Problem<'_, I> {
    /// Finds an optimal flow for the integer costs, with ties broken arbitrarily. Returns the shares of the
    /// divided rows, and the imbalance under the first prices.
    ///
    /// `expected` is a guess at that imbalance, which spares a first labelling that would only show the need
    /// for a sample. Without a guess, large clusters start with a sample. For `lowest_prices`, see
    /// [`rebalance`](Self::rebalance).
    pub fn solve(&mut self, expected: Option<usize>, lowest_prices: bool) -> Result<(Vec<Share<I>>, usize)> {
        let (n_rows, n_clusters) = (self.level.len(), self.limits.len());
        let is_large = n_rows >= LARGE_SIZE * n_clusters;
        let starts_with_sample = expected.map_or(is_large, |expected| {
            self.sample_pays(expected) && (self.hints.densities.is_empty() || expected > n_rows / 5)
        });
        let first = (!starts_with_sample).then(|| self.label_from_best_start()).transpose()?;
        let known = first.map(|first| self.take_newton_steps(first)).transpose()?.or(expected);
        let mut imbalance = known.unwrap_or(0);
        if self.is_far_off(imbalance) {
            self.screen.matrix().fill_cache()?;
        }
        if starts_with_sample || self.sample_pays(imbalance) {
            let factor = if is_large { COARSENING * COARSENING } else { COARSENING };
            let level = &mut self.level.sample(n_rows / factor, self.screen.matrix().exec)?;
            let limits = &self.level.limits_of(level, self.limits)?;
            let mut sample =
                Problem { level, limits, screen: self.screen, prices: self.prices, hints: self.hints };
            imbalance = factor * sample.solve(known.map(|known| known / factor), false)?.1;
            self.level.work += WorkCounts { rows_visited: 0, ..level.work };
            self.level.disputes += level.disputes;
            let left = self.label(None)?;
            self.take_newton_steps(left)?;
        }
        let mut clusters = self.limits.iter().zip(&self.level.flow.loads).enumerate();
        if lowest_prices
            || clusters
                .any(|(cluster, (limits, &load))| limits.target(load, self.prices.dual(cluster)) != load)
        {
            self.rebalance(lowest_prices)?;
        }
        let (shares, Level { drawn, flow, .. }) = (self.level.flow.take_shares()?, &*self.level);
        let hint = |&Share { row, cluster, flow: amount }: &Share<I>| Share {
            row: rows_of(drawn, n_rows).get(row as usize) as u32,
            cluster,
            flow: flow.supply(row).shares()(amount),
        };
        self.hints.shares = collect(shares.iter().map(hint))?;
        Ok((shares, first.unwrap_or(imbalance)))
    }

    /// Takes [Newton steps](newton) while each removes two fifths of the imbalance. Returns the imbalance
    /// that is left.
    fn take_newton_steps(&mut self, mut imbalance: usize) -> Result<usize> {
        let enough = (self.level.len() / ROWS_PER_IMBALANCE).max(SAMPLE_NOISE / 3 * self.limits.len());
        let mut has_gained = !self.hints.densities.is_empty();
        while has_gained && imbalance > enough {
            let guess = newton::step(
                self.prices,
                &self.hints.densities,
                &self.surpluses()?,
                self.screen.matrix().exec,
            )?;
            let left = self.try_prices(guess, imbalance)?;
            has_gained = left < imbalance / 5 * 3;
            imbalance = left;
        }
        Ok(imbalance)
    }

    /// Whether a sample saves more than the labelling that must follow it, and removes more imbalance than it
    /// leaves.
    fn sample_pays(&self, imbalance: usize) -> bool {
        let (n_rows, n_clusters) = (self.level.len(), self.limits.len());
        let labelling_work =
            n_rows.saturating_mul(n_clusters * (PAIR_OVERHEAD + self.screen.matrix().rows.row_work()));
        let has_sample = n_rows >= (n_clusters / MAX_CLUSTERS_PER_ROW).max(MIN_SAMPLED_ROWS);
        has_sample
            && imbalance > labelling_work / WORK_PER_IMBALANCE
            && (imbalance > SAMPLE_NOISE * n_clusters || self.is_far_off(imbalance))
    }

    /// Whether over a fifth of the rows must move. Each such row counts twice in the imbalance.
    fn is_far_off(&self, imbalance: usize) -> bool {
        imbalance > self.level.len() / 5 * 2
    }

    /// Labels the rows under the last pass's prices. If those are far off, as after a long move of the
    /// centres, it tries zero prices too. Returns the imbalance.
    fn label_from_best_start(&mut self) -> Result<usize> {
        let imbalance = self.label(None)?;
        if self.is_far_off(imbalance) && self.prices.exact.iter().any(|&price| price != I::ZERO) {
            return self.try_prices(Prices::zero(self.limits.len())?, imbalance);
        }
        Ok(imbalance)
    }

    /// Takes on the prices of a `guess` if they leave less than the present `imbalance`. Returns what is
    /// left.
    fn try_prices(&mut self, guess: Prices<I>, imbalance: usize) -> Result<usize> {
        let left = self.label(Some(&guess))?;
        if left >= imbalance {
            return self.label(None);
        }
        *self.prices = guess;
        Ok(left)
    }

    /// Labels the rows under the prices, or under `others`. Returns the imbalance, in rows of the mean
    /// supply.
    fn label(&mut self, others: Option<&Prices<I>>) -> Result<usize> {
        let prices = others.unwrap_or(self.prices);
        self.level.label(self.screen, self.limits, prices, &self.hints.depths)?;
        let (mut absolute, mut of_sink) = (0.0, 0.0_f64);
        for (cluster, [above_min, above_max]) in self.surpluses()?.into_iter().enumerate() {
            let excess = match prices.dual(cluster).cmp(&I::ZERO) {
                Ordering::Less => above_min,
                Ordering::Equal => above_max.max(0.0).min(above_min),
                Ordering::Greater => above_max,
            };
            (absolute, of_sink) = (absolute + excess.abs(), of_sink + excess);
        }
        Ok(((absolute + of_sink.abs()) * self.level.len() as f64) as usize)
    }

    /// Each cluster's load less its `[min, max]`, as shares of the total supply.
    ///
    /// A row that the last paths divided counts as divided in the same way. Labelling puts even the heaviest
    /// in one cluster, but a few paths undo that, and no guess at the prices can.
    fn surpluses(&self) -> Result<Vec<[f64; 2]>> {
        let (Level { drawn, flow, .. }, share) = (&*self.level, self.level.total().shares());
        let mut loads = collect(flow.loads.iter().map(|&load| share(load)))?;
        for &Share { row, cluster, flow: fraction } in &self.hints.shares {
            if let Ok(row) = drawn.as_ref().map_or(Ok(row as usize), |drawn| drawn.binary_search(&row)) {
                let part = fraction * share(flow.supply(row as u32));
                loads[flow.labels[row] as usize] -= part;
                loads[cluster as usize] += part;
            }
        }
        collect(
            loads
                .iter()
                .zip(self.limits)
                .map(|(load, limits)| [limits.min, limits.max].map(|limit| load - share(limit))),
        )
    }
}
