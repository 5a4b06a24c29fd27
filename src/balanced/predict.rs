//! Labels new rows under a model's prices. No limits apply, so each row is decided on its own.
//!
//! A row goes to the centre with the least `weight * cost + price` in float64. Ties go to the lower cost, and
//! then to the lower index. The [`Screen`] decides most rows, and the referee the rest.

use fearless_simd::{f32x16, prelude::*};

use super::costs::{CostScale, cost_bits};
use super::integers::Integer;
use super::screen::Screen;
use crate::base::{Error, Result, collect, require, require_shape, times_power_of_two};
use crate::data::{RowSet, Rows, Stats};
use crate::exact::{CLEAR_GAP, Referee};
use crate::exec::blocks;
use crate::kernel::tile::TILE;
use crate::kernel::{set_bits, vectorized};
use crate::metric::ZERO_ROW_COST;
use crate::search::{PricedScratch, Search, SearchContext, lower_prices};

/// What a balanced model has beside its centres.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ModelPrices {
    /// One for each cluster, in the units of a weight times a cost.
    pub prices: Vec<f64>,
    /// The mean weight of the fit's rows. A row that is given no weight has this one. It is `None` if the
    /// limits counted weight. The prices are then those of one unit of weight, and a row's own plays no part.
    pub mean_weight: Option<f64>,
}

impl ModelPrices {
    pub fn check(&self, n_clusters: usize) -> Result<()> {
        require_shape("prices", self.prices.len(), n_clusters)?;
        require(self.prices.iter().all(|price| price.is_finite()), "The prices must be finite.")?;
        require(
            self.mean_weight.is_none_or(|weight| weight > 0.0 && weight.is_finite()),
            "The mean weight must be positive and finite.",
        )
    }

    pub fn label(&self, search: Search, stats: &Stats, labels: &mut [u32]) -> Result<()> {
        let (SearchContext { rows, exec, .. }, centers) = (search.context, search.centers);
        let scale = CostScale::new(rows, stats, cost_bits(stats, centers, exec)?, i128::PRECISION);
        let screen = &Screen::new(search, scale);
        // Rows without weights count as having `mean_weight`. The screen gives them 1, so divide the prices
        // instead.
        let default_weight = self.mean_weight.filter(|_| rows.weights.is_none()).unwrap_or(1.0);
        let in_scores = |price: f64| {
            times_power_of_two(price / default_weight, scale.weighted_exponent()) * screen.scores_per_cost
        };
        // The screen's allowance for rounding far exceeds that of a sum in float64. The slack covers its
        // underflow.
        let prices = &lower_prices(self.prices.iter().map(|&price| in_scores(price)))?;
        let slack = screen.slack + in_scores(f64::MIN_POSITIVE) as f32;
        let (all, size) = (
            &collect(0..centers.len() as u32)?,
            search.context.block_size(centers.len()).next_multiple_of(TILE),
        );
        let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size));
        let new_state = || (Referee::new(rows, centers, exec), PricedScratch::default());
        exec.par_fold(screen.work(), tasks, new_state, |(referee, scratch), (block, labels)| {
            search.score_tiles(RowSet::Range(block.clone()), all, scratch, &mut |tile| {
                let (cheapest, undecided) = vectorized!(exec.cpu, |simd| {
                    let weights = screen.weights(&RowSet::Range(block.clone()), tile);
                    let (cheapest, bounds) = tile.cheapest(simd, &weights, prices, slack);
                    let mut is_decided = f32x16::splat(simd, 0.0).simd_eq(0.0);
                    for ((scores, &price), center) in tile.scores.iter().zip(prices).zip(0..) {
                        is_decided &= bounds.difference(scores.load(simd), price).simd_gt(0.0)
                            | cheapest.simd_eq(center);
                    }
                    (cheapest.to_array(), !is_decided.to_bitmask())
                });
                let labels = &mut labels[tile.first..block.len().min(tile.first + TILE)];
                labels.copy_from_slice(&cheapest[..labels.len()]);
                for lane in set_bits(undecided & ((1 << labels.len()) - 1)) {
                    let row = block.start + tile.first + lane;
                    labels[lane] = self.by_referee(referee, rows, row, rows.weight(row) * default_weight)?;
                }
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
