//! Labels new rows under a model's prices. No limits apply, so each row is decided on its own.
//!
//! A row goes to the centre with the least `weight * cost + price` in float64. Ties go to the lower cost, and
//! then to the lower index. The [`Screen`] decides most rows, and the referee the rest.

use super::costs::CostScale;
use super::integers::IntCost;
use super::screen::{Screen, ScreenScratch};
use crate::base::{Error, Result, power_of_two, require, require_shape, times_power_of_two};
use crate::data::{RowSet, Rows, Stats};
use crate::exact::{CLEAR_GAP, Referee};
use crate::exec::blocks;
use crate::metric::ZERO_ROW_COST;
use crate::search::{Search, SearchContext};

/// What a balanced model has beside its centres.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ModelPrices {
    /// One for each cluster, in the units of a weight times a cost.
    pub prices: Vec<f64>,
    /// The mean weight of the fit's rows. A row that is given no weight has this one.
    pub mean_weight: f64,
}

impl ModelPrices {
    pub fn check(&self, n_clusters: usize) -> Result<()> {
        require_shape("prices", self.prices.len(), n_clusters)?;
        require(self.prices.iter().all(|price| price.is_finite()), "The prices must be finite.")?;
        require(
            self.mean_weight > 0.0 && self.mean_weight.is_finite(),
            "The mean weight must be positive and finite.",
        )
    }

    pub fn label(&self, search: Search, stats: &Stats, labels: &mut [u32]) -> Result<()> {
        let (SearchContext { rows, exec, .. }, centers) = (search.context, search.centers);
        let scale = CostScale::new(stats, centers, i128::PRECISION, exec)?;
        // Rows without weights count as having `mean_weight`. The screen gives them 1, so divide the prices
        // instead.
        let default_weight = if rows.weights.is_some() { 1.0 } else { self.mean_weight };
        let in_units = |price: f64| times_power_of_two(price / default_weight, scale.weighted_exponent());
        let lowest = self.prices.iter().copied().fold(f64::INFINITY, f64::min);
        let largest = self.prices.iter().fold(0.0, |largest, price| price.abs().max(largest));
        let screen = Screen::new(search, scale, self.prices.iter().map(|price| in_units(price - lowest)))?;
        // To decide a row, a margin must also exceed the rounding of a sum with the largest price, and any
        // underflow.
        let decisive =
            screen.scores_within(in_units(largest * power_of_two(-50) + f64::MIN_POSITIVE))..f32::INFINITY;
        let (size, work) = screen.block_size_and_work(rows.len());
        let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size));
        let new_state = || (Referee::new(rows, centers, exec), ScreenScratch::default());
        exec.par_fold(work, tasks, new_state, |(referee, scratch), (block, labels)| {
            screen.for_each(RowSet::Range(block.clone()), scratch, |row, label, margin| {
                let weight = rows.weight(row) * default_weight;
                labels[row - block.start] = if decisive.contains(&margin) {
                    label
                } else {
                    self.by_referee(referee, rows, row, weight)?
                };
                Ok(())
            })
        })?;
        Ok(())
    }

    fn by_referee(&self, referee: &mut Referee, rows: &Rows, row: usize, weight: f64) -> Result<u32> {
        if rows.is_zero_row(row) {
            return self.cheapest(weight, (0..self.prices.len()).map(|center| Ok((center, ZERO_ROW_COST))));
        }
        referee.load(row)?;
        // Rounding is monotonic, so bounds on a cost give bounds on `weight * cost + price`.
        let value = |estimate: f64, factor: f64, price: f64| weight * (estimate * factor) + price;
        let estimates = referee.estimate_all()?.iter().zip(&self.prices);
        let upper = estimates
            .map(|(&cost, &price)| value(cost, 1.0 + CLEAR_GAP, price))
            .fold(f64::INFINITY, f64::min);
        let candidates = self.prices.iter().enumerate().filter_map(|(center, &price)| {
            let may_win = value(referee.estimates()[center], 1.0 - CLEAR_GAP, price) <= upper;
            may_win.then(|| referee.cost(center).map(|cost| (center, cost)))
        });
        self.cheapest(weight, candidates)
    }

    /// Applies the rule at the top of this file to `(centre, cost)` pairs, which must come in order of index.
    fn cheapest(&self, weight: f64, candidates: impl Iterator<Item = Result<(usize, f64)>>) -> Result<u32> {
        let (mut best, mut least) = (0, (f64::INFINITY, f64::INFINITY));
        for candidate in candidates {
            let (center, cost) = candidate?;
            let key = (weight * cost + self.prices[center], cost);
            if key < least {
                (best, least) = (center, key);
            }
        }
        if least.0.is_finite() { Ok(best as u32) } else { Err(Error::TooLarge) }
    }
}
