//! A row's *charge* for a centre is the float64 product of its weight and the referee's cost.
//!
//! Both factors are first scaled by powers of two, which changes no bit of the product, so that the greatest charge
//! just fits the solver's [`Units`].

use std::sync::OnceLock;

use super::integers::{Precision, Units, Widest};
use crate::base::alloc::{collect, ensure_len, filled, get_or_make, reserve, zeros};
use crate::base::error::Result;
use crate::base::float::{magnitude_bits, power_of_two, power_of_two_factors};
use crate::data::centers::Centers;
use crate::data::rows::{RowSet, Rows};
use crate::data::stats::Stats;
use crate::exact::referee::{CLEAR_GAP, Referee};
use crate::exec::executor::Executor;
use crate::kernel::float64;
use crate::metric::Metric;
use crate::metric::cosine::ZERO_ROW_COST;

/// The scale of the charges. A row's *share* is its weight, scaled so that the heaviest is just below 1.
#[derive(Clone, Copy)]
pub(super) struct CostScale {
    pub precision: Precision,
    /// No cost is as large as `2^cost_bits`, and no weight as large as `2^weight_bits`.
    pub cost_bits: i32,
    weight_bits: i32,
    cost_factors: [f64; 2],
    weight_factors: [f64; 2],
    share_factors: [f64; 2],
}

impl CostScale {
    pub fn new(stats: &Stats, centers: &Centers, precision: Precision, exec: &Executor) -> Result<Self> {
        let cost_bits = magnitude_bits(greatest_cost(stats, centers, exec)?);
        let weight_bits = stats.weight_bits.map_or(1, |(_, top)| top.max(f64::MIN_EXP));
        // Costs are scaled down only as far as they must be, so that the small ones do not underflow.
        let scaled_cost_bits = cost_bits.clamp(0, precision.max_exponent);
        Ok(Self {
            precision,
            cost_bits,
            weight_bits,
            cost_factors: power_of_two_factors(scaled_cost_bits - cost_bits),
            weight_factors: power_of_two_factors(precision.max_exponent - scaled_cost_bits - weight_bits),
            share_factors: power_of_two_factors(-weight_bits),
        })
    }

    /// The charge for a cost of 1 at the share 1 is two to this power.
    pub fn exponent(&self) -> i32 {
        self.precision.max_exponent - self.cost_bits
    }

    /// The charge for a cost of 1 at the weight 1 is two to this power.
    pub fn weighted_exponent(&self) -> i32 {
        self.exponent() - self.weight_bits
    }

    /// What a bound on the difference of two charges leaves for their cut to whole units, and for underflow.
    #[inline(always)]
    pub fn truncation_error(&self) -> f64 {
        8.0 * power_of_two(self.precision.unit_exponent)
    }

    #[inline(always)]
    pub fn relative_weight(&self, weight: f64) -> f64 {
        weight * self.share_factors[0] * self.share_factors[1]
    }

    #[inline(always)]
    fn scaled_weight(&self, weight: f64) -> f64 {
        weight * self.weight_factors[0] * self.weight_factors[1]
    }

    #[inline(always)]
    fn charge(&self, scaled_weight: f64, cost: f64) -> f64 {
        cost * self.cost_factors[0] * self.cost_factors[1] * scaled_weight
    }

    /// At most a row's charge for one centre less that for its own, from the referee's estimates for the two.
    #[inline(always)]
    fn bound_extra(&self, scaled_weight: f64, own: f64, to: f64) -> f64 {
        // `CLEAR_GAP` covers the estimates and the rounding here.
        self.charge(scaled_weight, to) * (1.0 - CLEAR_GAP)
            - (self.charge(scaled_weight, own) * (1.0 + CLEAR_GAP) + self.truncation_error())
    }
}

/// At least the cost of any row for any centre.
fn greatest_cost(stats: &Stats, centers: &Centers, exec: &Executor) -> Result<f64> {
    if stats.metric.is_ratio() {
        return Ok(stats.n_features() as f64);
    }
    let (mut low, mut high) = (zeros(centers.stride())?, zeros(centers.stride())?);
    low[..stats.n_features()].copy_from_slice(&stats.min);
    high[..stats.n_features()].copy_from_slice(&stats.max);
    exec.for_each(centers.stride(), centers.iter(), |center| {
        for ((low, high), &value) in low.iter_mut().zip(&mut high).zip(center) {
            (*low, *high) = (value.min(*low), value.max(*high));
        }
        Ok(())
    })?;
    let diagonal = float64::cost(exec.cpu, stats.metric, &low, &high);
    Ok(if stats.metric == Metric::Cosine { diagonal.max(ZERO_ROW_COST) } else { diagonal })
}

/// The costs of one row for all centres, once they have been computed.
pub(super) type KeptCosts = OnceLock<Vec<f64>>;

/// Room for the costs of the first rows, if keeping them pays.
///
/// With a row or two to a cluster, as in a matching of centres, each row moves many times, and each move takes all of
/// its costs. For wide rows that is nearly all of the work.
pub(super) fn room_for_costs(rows: &Rows, n_clusters: usize) -> Result<Vec<KeptCosts>> {
    const MIN_FEATURES: usize = 32;
    const MAX_BYTES: usize = 128 << 20;
    let pays = rows.len() <= 2 * n_clusters && rows.n_features() >= MIN_FEATURES && !rows.is_sparse();
    filled(if pays { rows.len().min(MAX_BYTES / 8 / n_clusters) } else { 0 }, OnceLock::new())
}

/// What it takes to find charges, on any thread.
#[derive(Clone, Copy)]
pub(super) struct Tariff<'a> {
    pub rows: &'a Rows<'a>,
    pub centers: &'a Centers,
    pub scale: CostScale,
    /// See [`room_for_costs`].
    pub kept_costs: &'a [KeptCosts],
    pub exec: &'a Executor<'a>,
}

impl Tariff<'_> {
    /// Computes all costs that have room and are not kept yet. By blocks, that is far quicker than row by row.
    pub fn keep_all_costs(&self) -> Result<()> {
        let Self { rows, centers, kept_costs, exec, .. } = *self;
        let mut missing = collect(0..kept_costs.len() as u32)?;
        missing.retain(|&row| kept_costs[row as usize].get().is_none());
        let work = missing.len().saturating_mul(centers.values().len());
        exec.par_fold(
            work,
            missing.chunks(centers.points_to_a_part().min(64)),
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
                    get_or_make(&kept_costs[row as usize], || collect(costs.iter().copied()))?;
                }
                Ok(())
            },
        )?;
        Ok(())
    }
}

/// The charges of one row at a time.
pub(super) struct Charges<'a> {
    tariff: Tariff<'a>,
    pub referee: Referee<'a>,
    weight: f64,
    scaled_weight: f64,
    is_zero_row: bool,
    /// Whether the referee's estimates are those of this row, and are its costs.
    has_all_costs: bool,
    kept_costs: Option<&'a KeptCosts>,
    lower: Vec<f64>,
}

/// A centre with a row's cost for it.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub center: u32,
    pub cost: f64,
}

impl<'a> Charges<'a> {
    pub fn new(tariff: Tariff<'a>) -> Self {
        let referee = Referee::new(tariff.rows, tariff.centers, tariff.exec);
        let (weight, scaled_weight, is_zero_row, has_all_costs, kept_costs, lower) = Default::default();
        Self { tariff, referee, weight, scaled_weight, is_zero_row, has_all_costs, kept_costs, lower }
    }

    #[inline]
    pub fn load(&mut self, row: u32) -> Result<()> {
        let Tariff { rows, scale, .. } = self.tariff;
        self.weight = rows.weight(row as usize);
        self.scaled_weight = scale.scaled_weight(self.weight);
        self.is_zero_row = rows.is_zero_row(row as usize);
        self.has_all_costs = false;
        self.kept_costs = self.tariff.kept_costs.get(row as usize);
        self.referee.load(row as usize)
    }

    #[inline]
    pub fn cost(&mut self, center: u32) -> Result<f64> {
        match self.kept_costs.and_then(OnceLock::get) {
            _ if self.is_zero_row => Ok(ZERO_ROW_COST),
            Some(costs) => Ok(costs[center as usize]),
            _ if self.has_all_costs => Ok(self.referee.estimates()[center as usize]),
            _ => self.referee.cost(center as usize),
        }
    }

    /// Whether all of a row's costs are kept once they have been computed.
    pub fn keeps_costs_of(&self, row: u32) -> bool {
        (row as usize) < self.tariff.kept_costs.len()
    }

    /// The charge for a centre, before it is cut to whole units. The cap is that of `charge_for`.
    #[inline]
    pub fn uncut(&mut self, center: u32) -> Result<f64> {
        self.cost(center)
            .map(|cost| self.uncut_for(cost).min(power_of_two(self.tariff.scale.precision.max_exponent)))
    }

    #[inline]
    fn uncut_for(&self, cost: f64) -> f64 {
        self.tariff.scale.charge(self.scaled_weight, cost)
    }

    /// The cap matters only if the row is written to meanwhile.
    #[inline]
    fn charge_for<U: Units>(&self, cost: f64) -> U {
        U::whole_part(self.uncut_for(cost)).min(U::GREATEST_CHARGE)
    }

    #[inline]
    pub fn charge<U: Units>(&mut self, center: u32) -> Result<U> {
        self.cost(center).map(|cost| self.charge_for(cost))
    }

    /// Whether the row's charges for these centres differ by exactly what their whole units differ by.
    pub fn differ_by_whole_units(&self, choices: &[Choice]) -> bool {
        // A charge of zero from two positive factors has underflowed.
        let is_whole = |choice: &Choice| match self.uncut_for(choice.cost) {
            0.0 => choice.cost == 0.0 || self.weight == 0.0,
            charge => charge.fract() == 0.0,
        };
        self.tariff.scale.precision.is_exact()
            || choices.iter().all(is_whole)
            || choices.iter().all(|choice| choice.cost == choices[0].cost)
    }

    /// For each centre, at most its charge less that of `own`. That is quicker than the charges themselves.
    pub fn bound_extras(&mut self, own: u32) -> Result<&mut [f64]> {
        let Tariff { centers, scale, .. } = self.tariff;
        let lower = ensure_len(&mut self.lower, centers.len())?;
        if self.is_zero_row {
            lower.fill(0.0);
            return Ok(lower);
        }
        self.has_all_costs = !self.tariff.rows.is_sparse();
        let estimates = match self.kept_costs {
            Some(kept) => get_or_make(kept, || collect(self.referee.estimate_all()?.iter().copied()))?,
            None => self.referee.estimate_all()?,
        };
        let (weight, own) = (self.scaled_weight, estimates[own as usize]);
        lower.iter_mut().zip(estimates).for_each(|(lower, &to)| *lower = scale.bound_extra(weight, own, to));
        Ok(lower)
    }

    /// The same for one centre.
    pub fn bound_extra(&mut self, own: u32, to: u32) -> Result<f64> {
        if self.is_zero_row {
            return Ok(0.0);
        }
        let [own, to] = match self.kept_costs.and_then(OnceLock::get) {
            Some(costs) => [costs[own as usize], costs[to as usize]],
            None => [self.referee.estimate(own as usize)?, self.referee.estimate(to as usize)?],
        };
        Ok(self.tariff.scale.bound_extra(self.scaled_weight, own, to))
    }

    /// Loads a row, and gives its charge for `to` less that for `own`.
    pub fn extra<U: Units>(&mut self, row: u32, own: u32, to: u32) -> Result<U> {
        self.load(row)?;
        Ok(self.charge::<U>(to)? - self.charge(own)?)
    }

    /// What [`bound_extras`](Self::bound_extras) last gave.
    pub fn bounds(&mut self) -> &mut [f64] {
        &mut self.lower
    }

    /// Sets `cheapest` to the centres of the least charge plus price, in rising order. `guess` should be one.
    pub fn find_cheapest<U: Units>(
        &mut self,
        guess: u32,
        prices: &Prices<U>,
        cheapest: &mut Vec<Choice>,
    ) -> Result<()> {
        let limit = prices.above(guess);
        self.bound_extras(guess)?;
        cheapest.clear();
        reserve(cheapest, self.lower.len())?;
        let mut least = U::NEVER;
        for center in 0..prices.exact.len() - 1 {
            if self.lower[center] + prices.below[center] > limit && center != guess as usize {
                continue;
            }
            let choice = Choice { center: center as u32, cost: self.cost(center as u32)? };
            let total = self.charge_for::<U>(choice.cost) + prices.exact[center];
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

/// Each cluster's price, and last that of the *pool*, which stands for a price of zero.
pub(super) struct Prices<U> {
    pub exact: Vec<U>,
    /// At most each price, with room for the rounding of one sum.
    pub below: Vec<f64>,
}

impl<U: Units> Prices<U> {
    pub fn zero(n_clusters: usize) -> Result<Self> {
        Ok(Self { exact: filled(n_clusters + 1, U::ZERO)?, below: zeros(n_clusters + 1)? })
    }

    /// Near some prices that count from the pool's.
    pub fn near(relative: &[Widest]) -> Result<Self> {
        let limit = Widest::GREATEST_CHARGE + Widest::GREATEST_CHARGE;
        let mut prices = Self::zero(relative.len())?;
        for (price, &given) in prices.exact.iter_mut().zip(relative) {
            *price = U::from_widest(given.clamp(-limit, limit));
        }
        prices.recenter()?;
        Ok(prices)
    }

    /// Shifts all prices so that the median is zero. Their floats then stay sharp even if a few prices are far off.
    pub fn recenter(&mut self) -> Result<()> {
        let median = median(&self.exact)?;
        (0..self.exact.len()).for_each(|node| self.raise(node, -median));
        Ok(())
    }

    /// Each cluster's price less the lowest, to within `CLEAR_GAP`.
    pub fn above_lowest(&self) -> impl ExactSizeIterator<Item = f64> {
        let clusters = &self.exact[..self.pool()];
        let lowest = clusters.iter().copied().min().unwrap_or(U::ZERO);
        clusters.iter().map(move |&price| (price - lowest).rounded_up())
    }

    pub fn pool(&self) -> usize {
        self.exact.len() - 1
    }

    pub fn relative(&self, cluster: usize) -> U {
        self.exact[cluster] - self.exact[self.pool()]
    }

    #[inline]
    pub fn raise(&mut self, node: usize, rise: U) {
        let price = self.exact[node] + rise;
        self.exact[node] = price;
        self.below[node] = if price < U::ZERO {
            -(-price).rounded_up()
        } else {
            price.rounded_up() * (1.0 - 2.0 * CLEAR_GAP)
        };
    }

    fn above(&self, cluster: u32) -> f64 {
        let below = self.below[cluster as usize];
        below + below.abs() * (4.0 * CLEAR_GAP)
    }
}

/// Of two middle prices it is the higher.
pub(super) fn median<U: Units>(prices: &[U]) -> Result<U> {
    Ok(**collect(prices.iter())?.select_nth_unstable(prices.len() / 2).1)
}
