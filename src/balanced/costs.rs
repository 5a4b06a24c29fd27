//! The cost matrix of the transportation problem. It is too large to store, so its entries are computed on
//! demand.
//!
//! An entry is the float64 product of a row's weight and the referee's cost, truncated to an [`IntCost`].
//! Both factors are first scaled by powers of two, which changes no bit of the product, so that the greatest
//! possible entry just fits.

use std::sync::OnceLock;

use super::integers::{IntCost, Precision};
use super::prices::Prices;
use crate::base::{
    PowerOfTwo, Result, collect, ensure_len, filled, get_or_make, magnitude_bits, power_of_two, reserve,
    zeros,
};
use crate::data::{Centers, RowSet, Rows, Stats, extend_box};
use crate::exact::{CLEAR_GAP, CenterCost, Referee};
use crate::exec::Executor;
use crate::kernel::float64;
use crate::metric::{Metric, ZERO_ROW_COST};

/// The powers of two that take weights and costs to the range of one integer type.
#[derive(Clone, Copy)]
pub(super) struct CostScale {
    pub precision: Precision,
    /// Every cost of the referee is below `2^cost_bits`, and every weight is below `2^weight_bits`.
    pub cost_bits: i32,
    weight_bits: i32,
    cost_factor: PowerOfTwo,
    weight_factor: PowerOfTwo,
    relative_weight_factor: PowerOfTwo,
}

impl CostScale {
    pub fn new(stats: &Stats, centers: &Centers, precision: Precision, exec: &Executor) -> Result<Self> {
        let cost_bits = magnitude_bits(cost_bound(stats, centers, exec)?);
        let weight_bits = stats.weight_bits.map_or(1, |(_, top)| top.max(f64::MIN_EXP));
        // Costs are scaled down only as far as they must be, so that the small ones do not underflow.
        let scaled_cost_bits = cost_bits.clamp(0, precision.max_exponent);
        Ok(Self {
            precision,
            cost_bits,
            weight_bits,
            cost_factor: PowerOfTwo::new(scaled_cost_bits - cost_bits),
            weight_factor: PowerOfTwo::new(precision.max_exponent - scaled_cost_bits - weight_bits),
            relative_weight_factor: PowerOfTwo::new(-weight_bits),
        })
    }

    /// A referee's cost of 1, at a [relative weight](Self::relative_weight) of 1, is scaled to
    /// `2^exponent()`.
    pub fn exponent(&self) -> i32 {
        self.precision.max_exponent - self.cost_bits
    }

    /// A referee's cost of 1, at a user's weight of 1, is scaled to `2^weighted_exponent()`.
    pub fn weighted_exponent(&self) -> i32 {
        self.exponent() - self.weight_bits
    }

    /// What a bound on the difference of two costs must allow for their truncation to integers, and for
    /// underflow.
    #[inline(always)]
    pub fn truncation_error(&self) -> f64 {
        8.0 * power_of_two(self.precision.unit_exponent)
    }

    /// The weight, scaled by a power of two so that all are below 1. Filters use it, since it suits float32.
    #[inline(always)]
    pub fn relative_weight(&self, weight: f64) -> f64 {
        self.relative_weight_factor.times(weight)
    }

    #[inline(always)]
    fn weigh(&self, scaled_weight: f64, cost: f64) -> f64 {
        self.cost_factor.times(cost) * scaled_weight
    }

    /// A lower bound on a move cost, from the referee's estimates for the row's `own` centre and for the
    /// centre `to`.
    #[inline(always)]
    fn bound_move_cost(&self, scaled_weight: f64, own: f64, to: f64) -> f64 {
        // `CLEAR_GAP` covers the error of the estimates and the rounding of this expression.
        self.weigh(scaled_weight, to) * (1.0 - CLEAR_GAP)
            - (self.weigh(scaled_weight, own) * (1.0 + CLEAR_GAP) + self.truncation_error())
    }
}

/// An upper bound on the referee's cost of any row for any centre: the cost across the box around them all.
fn cost_bound(stats: &Stats, centers: &Centers, exec: &Executor) -> Result<f64> {
    if stats.metric.is_ratio() {
        return Ok(stats.n_features() as f64);
    }
    let (mut low, mut high) = (zeros(centers.stride())?, zeros(centers.stride())?);
    low[..stats.n_features()].copy_from_slice(&stats.min);
    high[..stats.n_features()].copy_from_slice(&stats.max);
    exec.for_each(centers.stride(), centers.iter(), |center| {
        extend_box(&mut low, &mut high, center, center)
    })?;
    let diagonal = float64::cost(exec.cpu, stats.metric, &low, &high);
    Ok(if stats.metric == Metric::Cosine { diagonal.max(ZERO_ROW_COST) } else { diagonal })
}

/// The referee's costs of one row for all centres, once they have been computed.
pub(super) type CachedCosts = OnceLock<Vec<f64>>;

/// Empty cache entries for as many of the first rows as fit in `MAX_BYTES`, or for none if a cache does not
/// pay.
///
/// With one or two rows per cluster, as in a matching of centres, each row moves many times, and each move
/// needs the row's costs for all centres. For wide rows that is nearly all of the work.
pub(super) fn new_cache(rows: &Rows, n_clusters: usize) -> Result<Vec<CachedCosts>> {
    const MIN_FEATURES: usize = 32;
    const MAX_BYTES: usize = 128 << 20;
    let pays = rows.len() <= 2 * n_clusters && rows.n_features() >= MIN_FEATURES && !rows.is_sparse();
    filled(if pays { rows.len().min(MAX_BYTES / 8 / n_clusters) } else { 0 }, OnceLock::new())
}

/// All that defines the entries of the matrix. Threads share it, and each reads entries through its own
/// [`RowCosts`].
#[derive(Clone, Copy)]
pub(super) struct CostMatrix<'a> {
    pub rows: &'a Rows<'a>,
    pub centers: &'a Centers,
    pub scale: CostScale,
    /// See [`new_cache`].
    pub cache: &'a [CachedCosts],
    pub exec: &'a Executor<'a>,
}

impl CostMatrix<'_> {
    /// Computes the missing cache entries in blocks of rows, which is far quicker than on demand, row by row.
    pub fn fill_cache(&self) -> Result<()> {
        let Self { rows, centers, cache, exec, .. } = *self;
        let mut missing = collect(0..cache.len() as u32)?;
        missing.retain(|&row| cache[row as usize].get().is_none());
        let work = missing.len().saturating_mul(centers.values().len());
        exec.par_fold(
            work,
            missing.chunks(centers.max_points_per_call().min(64)),
            Vec::new,
            |scratch, part| {
                let points = rows.gather(exec.cpu, RowSet::List(part), scratch)?;
                let mut table = zeros::<f64>(part.len() * centers.len())?;
                centers.costs_from_each(
                    exec.cpu,
                    rows.metric,
                    points,
                    &mut exec.poller(),
                    |index, some, costs| table[index * centers.len()..][some].copy_from_slice(costs),
                )?;
                for (&row, costs) in part.iter().zip(table.chunks_exact(centers.len())) {
                    get_or_make(&cache[row as usize], || collect(costs.iter().copied()))?;
                }
                Ok(())
            },
        )?;
        Ok(())
    }
}

/// Reads the matrix one row at a time: [`load`](Self::load) a row, and then ask about centres.
pub(super) struct RowCosts<'a> {
    matrix: CostMatrix<'a>,
    pub referee: Referee<'a>,
    weight: f64,
    scaled_weight: f64,
    is_zero_row: bool,
    /// Whether `referee.estimates()` holds this row's exact costs for all centres.
    has_all_costs: bool,
    cache: Option<&'a CachedCosts>,
    /// The last result of [`bound_move_costs`](Self::bound_move_costs).
    pub move_bounds: Vec<f64>,
}

impl<'a> RowCosts<'a> {
    pub fn new(matrix: CostMatrix<'a>) -> Self {
        let referee = Referee::new(matrix.rows, matrix.centers, matrix.exec);
        let (weight, scaled_weight, is_zero_row, has_all_costs, cache, move_bounds) = Default::default();
        Self { matrix, referee, weight, scaled_weight, is_zero_row, has_all_costs, cache, move_bounds }
    }

    #[inline]
    pub fn load(&mut self, row: u32) -> Result<()> {
        let CostMatrix { rows, scale, .. } = self.matrix;
        self.weight = rows.weight(row as usize);
        self.scaled_weight = scale.weight_factor.times(self.weight);
        self.is_zero_row = rows.is_zero_row(row as usize);
        self.has_all_costs = false;
        self.cache = self.matrix.cache.get(row as usize);
        self.referee.load(row as usize)
    }

    /// The referee's cost for a centre, without the weight and unscaled.
    #[inline]
    pub fn cost(&mut self, center: u32) -> Result<f64> {
        match self.cache.and_then(OnceLock::get) {
            _ if self.is_zero_row => Ok(ZERO_ROW_COST),
            Some(costs) => Ok(costs[center as usize]),
            _ if self.has_all_costs => Ok(self.referee.estimates()[center as usize]),
            _ => self.referee.cost(center as usize),
        }
    }

    /// Whether the cache has an entry for `row`, filled or not.
    pub fn is_cached(&self, row: u32) -> bool {
        (row as usize) < self.matrix.cache.len()
    }

    /// The scaled, weighted cost before its truncation. It is capped like [`to_int_cost`](Self::to_int_cost).
    #[inline]
    pub fn weighted_cost(&mut self, center: u32) -> Result<f64> {
        self.cost(center)
            .map(|cost| self.weigh(cost).min(power_of_two(self.matrix.scale.precision.max_exponent)))
    }

    #[inline]
    fn weigh(&self, cost: f64) -> f64 {
        self.matrix.scale.weigh(self.scaled_weight, cost)
    }

    /// The cap matters only if another thread writes to the row during the call.
    #[inline]
    fn to_int_cost<I: IntCost>(&self, cost: f64) -> I {
        I::truncate(self.weigh(cost)).min(I::MAX_COST)
    }

    #[inline]
    pub fn int_cost<I: IntCost>(&mut self, center: u32) -> Result<I> {
        self.cost(center).map(|cost| self.to_int_cost(cost))
    }

    /// Whether centres whose truncated costs are tied are provably tied in their exact costs too. They do if
    /// the truncation took nothing from any of the costs, or the same from all.
    pub fn tie_is_exact(&self, choices: &[CenterCost]) -> bool {
        // A product of zero from two positive factors has underflowed.
        let is_whole = |choice: &CenterCost| match self.weigh(choice.cost) {
            0.0 => choice.cost == 0.0 || self.weight == 0.0,
            weighted => weighted.fract() == 0.0,
        };
        self.matrix.scale.precision.is_exact()
            || choices.iter().all(is_whole)
            || choices.iter().all(|choice| choice.cost == choices[0].cost)
    }

    /// A lower bound on the move cost from `own` to each centre. That is quicker than computing the integer
    /// costs.
    pub fn bound_move_costs(&mut self, own: u32) -> Result<&mut [f64]> {
        let CostMatrix { centers, scale, .. } = self.matrix;
        let lower = ensure_len(&mut self.move_bounds, centers.len())?;
        if self.is_zero_row {
            lower.fill(0.0);
            return Ok(lower);
        }
        self.has_all_costs = !self.matrix.rows.is_sparse();
        let estimates = match self.cache {
            Some(kept) => get_or_make(kept, || collect(self.referee.estimate_all()?.iter().copied()))?,
            None => self.referee.estimate_all()?,
        };
        let (weight, own) = (self.scaled_weight, estimates[own as usize]);
        lower
            .iter_mut()
            .zip(estimates)
            .for_each(|(lower, &to)| *lower = scale.bound_move_cost(weight, own, to));
        Ok(lower)
    }

    /// A lower bound on the move cost from `own` to `to`.
    pub fn bound_move_cost(&mut self, own: u32, to: u32) -> Result<f64> {
        if self.is_zero_row {
            return Ok(0.0);
        }
        let [own, to] = match self.cache.and_then(OnceLock::get) {
            Some(costs) => [costs[own as usize], costs[to as usize]],
            None => [self.referee.estimate(own as usize)?, self.referee.estimate(to as usize)?],
        };
        Ok(self.matrix.scale.bound_move_cost(self.scaled_weight, own, to))
    }

    /// Loads `row`, and returns its exact move cost from `own` to `to`.
    pub fn move_cost<I: IntCost>(&mut self, row: u32, own: u32, to: u32) -> Result<I> {
        self.load(row)?;
        Ok(self.int_cost::<I>(to)? - self.int_cost(own)?)
    }

    /// Sets `cheapest` to all centres that minimise cost plus price, in order of index.
    ///
    /// Centres that are provably dearer than `guess` are skipped, so a good guess saves time.
    pub fn find_cheapest<I: IntCost>(
        &mut self,
        guess: u32,
        prices: &Prices<I>,
        cheapest: &mut Vec<CenterCost>,
    ) -> Result<()> {
        let limit = prices.upper(guess);
        self.bound_move_costs(guess)?;
        cheapest.clear();
        reserve(cheapest, self.move_bounds.len())?;
        let mut least = I::INFINITY;
        for center in 0..prices.n_clusters() {
            if self.move_bounds[center] + prices.lower[center] > limit && center != guess as usize {
                continue;
            }
            let choice = CenterCost { center, cost: self.cost(center as u32)? };
            let total = self.to_int_cost::<I>(choice.cost) + prices.exact[center];
            if total < least {
                cheapest.clear();
                least = total;
            }
            if total == least {
                cheapest.push(choice);
            }
        }
        Ok(())
    }
}
