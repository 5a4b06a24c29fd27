//! Puts all columns on one scale, and joins that scale with the cells into a [`Table`].
//!
//! A column's *variance* is the weighted mean of its unscaled term for the overall centre. Its *factor* is
//! `sqrt(column weight / variance)`, or zero for a constant column. Only a column with a positive factor
//! *counts*.

use std::sync::Arc;

use super::cells::{Cells, Columns, Extent, Layout, NOTHING_TO_CLUSTER, paired_vectors};
use super::costs::for_each_level_term;
use super::filter::standardise;
use super::sums::{CenterRule, Summand, lowest_bit, sum_rows};
use crate::base::{
    Buffer, Error, MIN_EXPONENT, Result, collect, magnitude_bits, power_of_two, push, require, require_shape,
    zeros,
};
use crate::data::{Centers, WeightScale, is_finite};
use crate::exec::Executor;
use crate::update::FixedPoint;

/// What a model keeps of the table that it was fitted on.
pub(crate) struct Scale {
    pub layout: Layout,
    /// The centre of all rows.
    pub overall: Vec<f64>,
    pub factors: Vec<f64>,
}

impl Scale {
    /// Checks the parts of a stored scale.
    pub fn new(layout: Layout, overall: Vec<f64>, factors: Vec<f64>) -> Result<Self> {
        require_shape("overall means and shares", overall.len(), layout.width)?;
        require_shape("factors", factors.len(), layout.features.len())?;
        let is_valid =
            is_finite(&overall) && factors.iter().all(|&factor| factor >= 0.0 && factor.is_finite());
        require(is_valid, "The scale of a column is not finite, or is negative.")?;
        require(factors.iter().any(|&factor| factor > 0.0), NOTHING_TO_CLUSTER)?;
        Ok(Self { layout, overall, factors })
    }

    fn measure(cells: &Cells, layout: Layout, column_weights: &[f64], exec: &Executor) -> Result<Self> {
        require_shape("column weights", column_weights.len(), layout.features.len())?;
        let rule = CenterRule::new(&layout)?;
        let mean_of = |format, summand: Summand| {
            let sums = sum_rows(cells, format, 1, |_| 0, summand, exec)?;
            let mut mean = zeros(layout.width)?;
            rule.write(&sums, 0, |_| 0.0, &mut mean, exec).map(|()| mean)
        };
        let overall = mean_of(cells.format(&layout), Summand::Row)?;
        // Each difference is multiplied by a power of two that makes it at most 1, so that no square
        // overflows.
        let exponents =
            collect(cells.extents.iter().map(|extent| -magnitude_bits(extent.range()).max(-1000)))?;
        let units = collect(exponents.iter().map(|&exponent| power_of_two(exponent)))?;
        // A difference is a multiple of its operands' lowest bit, and so its rounded square is of the square
        // of that.
        let lowest_bits =
            cells.extents.iter().zip(&overall).zip(&exponents).map(|((extent, mean), exponent)| {
                2 * (lowest_bit(extent.smallest).min(lowest_bit(mean.abs())) + exponent)
            });
        let lowest = lowest_bits.fold(0, i32::min).max(MIN_EXPONENT);
        let format = FixedPoint::for_values(cells.n_rows, layout.n_numbers, lowest, 1.0, cells.weight_bits);
        let squares = Summand::Squares(&paired_vectors(&overall[..layout.n_numbers], &units)?);
        let variances = mean_of(format.with_tallies(layout.n_tallies()), squares)?;
        let factor =
            |variance: f64, weight: f64| if variance > 0.0 { (weight / variance).sqrt() } else { 0.0 };
        let (mut factors, mut scratch) = (Vec::new(), Vec::new());
        for (column, (features, &weight)) in layout.features.iter().zip(column_weights).enumerate() {
            exec.checkpoint()?;
            let found = if cells.extents.get(column).is_some_and(Extent::is_constant) {
                0.0
            } else if column < layout.n_numbers {
                factor(variances[column], weight) * units[column]
            } else {
                let (shares, mut variance) = (&overall[features.clone()], 0.0);
                for_each_level_term(shares, &mut scratch, |level, term| variance += shares[level] * term)?;
                factor(variance, weight)
            };
            push(&mut factors, found)?;
        }
        if is_finite(&factors) { Self::new(layout, overall, factors) } else { Err(Error::TooLarge) }
    }

    /// Each feature of a column that counts, with the column's factor.
    pub fn scaled_features(&self) -> impl Iterator<Item = (usize, f64)> {
        let columns = self.layout.features.iter().zip(&self.factors).filter(|(_, factor)| **factor > 0.0);
        columns.flat_map(|(features, &factor)| features.clone().map(move |feature| (feature, factor)))
    }

    /// The squared distance between two centres, over all columns.
    pub fn squared_distance(&self, a: &[f64], b: &[f64]) -> f64 {
        self.scaled_features().map(|(feature, factor)| ((a[feature] - b[feature]) * factor).powi(2)).sum()
    }

    /// The centres as points whose Euclidean distances are those of
    /// [`squared_distance`](Self::squared_distance).
    pub fn points(&self, centers: &Centers, exec: &Executor) -> Result<Centers> {
        require_shape("features", centers.n_features(), self.layout.width)?;
        let mut points = Centers::zeroed(centers.len(), self.scaled_features().count())?;
        exec.for_each(centers.stride(), points.iter_mut().zip(centers.iter()), |(point, center)| {
            for (value, (feature, factor)) in point.iter_mut().zip(self.scaled_features()) {
                *value = (center[feature] - self.overall[feature]) * factor;
            }
        })?;
        Ok(points)
    }
}

/// Rows under a scale, which is their own in a fit, and a model's in a query.
pub(crate) struct Table {
    pub(super) cells: Cells,
    pub scale: Arc<Scale>,
    /// Whether each row has a value in a column that counts.
    pub is_observed: Vec<bool>,
    pub(super) n_observed: usize,
    /// What the filter reads. It is empty in a query.
    pub(super) standardised: Buffer<f32>,
    /// The total and the number of the weights of the columns that count. Both are zero in a query.
    pub(super) column_weights: (f64, usize),
    /// In a fit, a bound of at least 1 on the cost of a row of positive weight, for a centre within the rows'
    /// range.
    pub(super) max_cost: f64,
    pub(super) weight_scale: WeightScale,
}

impl Table {
    pub fn for_fit(
        columns: &Columns,
        layout: Layout,
        column_weights: &[f64],
        exec: &Executor,
    ) -> Result<Self> {
        let cells = Cells::new(columns, &layout, exec)?;
        if cells.total_weight.is_zero() {
            return Err(Error::ZeroWeights);
        }
        let scale = Scale::measure(&cells, layout, column_weights, exec)?;
        let range = |feature: usize| cells.extents.get(feature).map_or(1.0, |extent| extent.range());
        let max_cost = 1.0
            + scale.scaled_features().map(|(feature, factor)| (range(feature) * factor).powi(2)).sum::<f64>();
        if !(2.0 * max_cost * cells.total_weight.to_f64().max(cells.n_rows as f64)).is_finite() {
            return Err(Error::TooLarge);
        }
        let counting = column_weights.iter().zip(&scale.factors).filter(|(_, factor)| **factor > 0.0);
        let column_weights =
            counting.fold((0.0, 0), |(total, count), (weight, _)| (total + weight, count + 1));
        let weight_scale = cells
            .weight_bits
            .map_or(WeightScale::ONE, |(_, top)| WeightScale::new(cells.n_rows, top, max_cost));
        let standardised = standardise(&cells, &scale, exec)?;
        Ok(Self {
            standardised,
            column_weights,
            max_cost,
            weight_scale,
            ..Self::new(cells, Arc::new(scale), exec)?
        })
    }

    pub fn for_query(columns: &Columns, scale: Arc<Scale>, exec: &Executor) -> Result<Self> {
        Self::new(Cells::new(columns, &scale.layout, exec)?, scale, exec)
    }

    fn new(cells: Cells, scale: Arc<Scale>, exec: &Executor) -> Result<Self> {
        let (of_numbers, of_categories) = scale.factors.split_at(scale.layout.n_numbers);
        let mut is_observed = zeros(cells.n_rows)?;
        exec.par_fill(&mut is_observed, |row| {
            let has_level =
                |(&slot, &factor): (&u32, &f64)| (slot as usize) < scale.layout.width && factor > 0.0;
            let has_number = |(value, &factor): (&f64, &f64)| !value.is_nan() && factor > 0.0;
            cells.rows().slots(row).iter().zip(of_categories).any(has_level)
                || cells.rows().numbers(row).iter().zip(of_numbers).any(has_number)
        })?;
        let n_observed = is_observed.iter().filter(|&&is_observed| is_observed).count();
        let weight_scale = WeightScale::ONE;
        Ok(Self {
            cells,
            scale,
            is_observed,
            n_observed,
            standardised: Buffer::zeroed(0)?,
            column_weights: (0.0, 0),
            max_cost: 1.0,
            weight_scale,
        })
    }

    pub fn n_rows(&self) -> usize {
        self.cells.n_rows
    }

    /// The weight by which a row's cost is multiplied. It is zero for a row without an observed cell.
    #[inline(always)]
    pub(super) fn scaled_weight(&self, row: usize) -> f64 {
        if self.is_observed[row] { self.weight_scale.apply(self.cells.weight(row)) } else { 0.0 }
    }

    /// Writes the centre of a cluster that has only this row. `center` must be zero.
    pub(super) fn write_center_at(&self, row: usize, center: &mut [f64]) {
        let Scale { layout, overall, .. } = &*self.scale;
        for ((mean, &value), &overall) in center.iter_mut().zip(self.cells.rows().numbers(row)).zip(overall) {
            // Adding zero turns -0 into 0, as a mean would.
            *mean = if value.is_nan() { overall } else { value + 0.0 };
        }
        for (&slot, levels) in self.cells.rows().slots(row).iter().zip(layout.categories()) {
            if (slot as usize) < layout.width {
                center[slot as usize] = 1.0;
            } else {
                center[levels.clone()].copy_from_slice(&overall[levels.clone()]);
            }
        }
    }
}
