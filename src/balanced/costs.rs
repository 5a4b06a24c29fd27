//! The cost matrix of the transportation problem. It is too large to store, so its entries are computed on
//! demand.
//!
//! An entry is the float64 product of a row's weight and the referee's cost, truncated to an [`Integer`].
//! Both factors are first scaled by powers of two, which changes no bit of the product, so that the greatest
//! possible entry just fits. Where limits count weight, the rows here have no weights: an entry is then the
//! cost of one unit of weight.

use std::sync::OnceLock;

use super::integers::{FLOAT_ROUNDING, Integer, Precision};
use crate::base::{
    PowerOfTwo, Result, collect, ensure_len, filled, get_or_make, magnitude_bits, power_of_two, zeros,
};
use crate::data::{Centers, RowSet, Rows, Stats, extend_box};
use crate::exact::{CLEAR_GAP, Referee};
use crate::exec::Executor;
use crate::kernel::{float64, vectorized};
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
    pub fn new(rows: &Rows, stats: &Stats, cost_bits: i32, precision: Precision) -> Self {
        let weight_bits = rows.weights.and(stats.weight_bits).map_or(1, |(_, top)| top.max(f64::MIN_EXP));
        // Costs are scaled down only as far as they must be, so that the small ones do not underflow.
        let scaled_cost_bits = cost_bits.clamp(0, precision.max_exponent);
        Self {
            precision,
            cost_bits,
            weight_bits,
            cost_factor: PowerOfTwo::new(scaled_cost_bits - cost_bits),
            weight_factor: PowerOfTwo::new(precision.max_exponent - scaled_cost_bits - weight_bits),
            relative_weight_factor: PowerOfTwo::new(-weight_bits),
        }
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

    /// The scaled, weighted cost. The cap matters only if another thread writes to the row during the call.
    #[inline(always)]
    fn weigh(&self, scaled_weight: f64, cost: f64) -> f64 {
        let (weighted, cap) =
            (self.cost_factor.times(cost) * scaled_weight, power_of_two(self.precision.max_exponent));
        if weighted < cap { weighted } else { cap }
    }

    /// The weight, scaled by a power of two so that all are below 1. Filters use it, since it suits float32.
    #[inline(always)]
    pub fn relative_weight(&self, weight: f64) -> f64 {
        self.relative_weight_factor.times(weight)
    }
}

/// Every row's cost for every centre, by the referee, is below two to this power. The bound is the cost
/// across the box around them all.
pub(super) fn cost_bits(stats: &Stats, centers: &Centers, exec: &Executor) -> Result<i32> {
    if stats.metric.is_ratio() {
        return Ok(magnitude_bits(stats.n_features() as f64));
    }
    let (mut low, mut high) = (zeros(centers.stride())?, zeros(centers.stride())?);
    low[..stats.n_features()].copy_from_slice(&stats.min);
    high[..stats.n_features()].copy_from_slice(&stats.max);
    exec.for_each(centers.stride(), centers.iter(), |center| {
        extend_box(&mut low, &mut high, center, center)
    })?;
    let diagonal = float64::cost(exec.cpu, stats.metric, &low, &high);
    Ok(magnitude_bits(if stats.metric == Metric::Cosine { diagonal.max(ZERO_ROW_COST) } else { diagonal }))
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
    /// See [`new_cache`]. It may be empty.
    pub cache: &'a [CachedCosts],
    pub exec: &'a Executor<'a>,
}

impl CostMatrix<'_> {
    /// Computes the missing cache entries in blocks of rows, which is far quicker than on demand, row by row.
    pub fn fill_cache(&self) -> Result<()> {
        let Self { rows, centers, cache, exec, .. } = *self;
        let mut missing = collect(0..cache.len() as u32)?;
        missing.retain(|&row| cache[row as usize].get().is_none());
        let (work, parts) = (
            missing.len().saturating_mul(centers.values().len()),
            missing.chunks(centers.max_points_per_call().min(64)),
        );
        exec.par_fold(work, parts, Vec::new, |scratch, part| {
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
        })?;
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

    pub fn n_rows(&self) -> usize {
        self.matrix.rows.len()
    }

    #[inline]
    pub fn load(&mut self, row: u32) -> Result<()> {
        let CostMatrix { rows, scale, cache, .. } = self.matrix;
        self.weight = rows.weight(row as usize);
        self.scaled_weight = scale.weight_factor.times(self.weight);
        self.is_zero_row = rows.is_zero_row(row as usize);
        (self.has_all_costs, self.cache) = (false, cache.get(row as usize));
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

    /// The scaled, weighted cost before its truncation.
    #[inline]
    pub fn weighted_cost(&mut self, center: u32) -> Result<f64> {
        self.cost(center).map(|cost| self.matrix.scale.weigh(self.scaled_weight, cost))
    }

    #[inline]
    pub fn int_cost<I: Integer>(&mut self, center: u32) -> Result<I> {
        self.weighted_cost(center).map(I::from_cost)
    }

    /// Whether centres whose truncated costs are tied are provably tied in their exact costs too. They are if
    /// the truncation took nothing from any of the costs, or the same from all.
    pub fn tie_is_exact(&mut self, centers: &[u32]) -> Result<bool> {
        let (first, mut all_whole, mut all_equal) = (self.cost(centers[0])?, true, true);
        for &center in centers {
            let cost = self.cost(center)?;
            all_equal &= cost == first;
            // A product of zero from two positive factors has underflowed.
            all_whole &= match self.matrix.scale.weigh(self.scaled_weight, cost) {
                0.0 => cost == 0.0 || self.weight == 0.0,
                weighted => weighted.fract() == 0.0,
            };
        }
        Ok(self.matrix.scale.precision.is_exact() || all_whole || all_equal)
    }

    /// A lower bound on the move cost from `own` to each centre. That is quicker than computing the integer
    /// costs.
    pub fn bound_move_costs(&mut self, own: u32) -> Result<&mut [f64]> {
        let bound = self.move_bound();
        let lower = ensure_len(&mut self.move_bounds, self.matrix.centers.len())?;
        self.has_all_costs = !self.matrix.rows.is_sparse();
        let estimates = match self.cache {
            Some(kept) => get_or_make(kept, || collect(self.referee.estimate_all()?.iter().copied()))?,
            None => self.referee.estimate_all()?,
        };
        let own = estimates[own as usize];
        vectorized!(self.matrix.exec.cpu, |_simd| lower
            .iter_mut()
            .zip(estimates)
            .for_each(|(lower, &to)| *lower = bound(own, to)));
        Ok(lower)
    }

    /// The same for one centre.
    pub fn bound_move_cost(&mut self, own: u32, to: u32) -> Result<f64> {
        let [own, to] = match self.cache.and_then(OnceLock::get) {
            Some(costs) => [costs[own as usize], costs[to as usize]],
            None => [self.referee.estimate(own as usize)?, self.referee.estimate(to as usize)?],
        };
        Ok(self.move_bound()(own, to))
    }

    /// Gives a lower bound on a move cost from the referee's two estimates. Those of a dense row are its
    /// costs.
    #[inline(always)]
    fn move_bound(&self) -> impl Fn(f64, f64) -> f64 + use<> {
        let (scale, weight) = (self.matrix.scale, if self.is_zero_row { 0.0 } else { self.scaled_weight });
        let error = if self.matrix.rows.is_sparse() { CLEAR_GAP } else { FLOAT_ROUNDING };
        #[inline(always)]
        move |own, to| {
            scale.weigh(weight, to) * (1.0 - error)
                - (scale.weigh(weight, own) * (1.0 + error) + scale.truncation_error())
        }
    }
}
