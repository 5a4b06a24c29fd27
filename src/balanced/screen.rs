//! The solver's use of the filter. It decides most rows without the referee, and bounds their margins.
//!
//! The solver counts in [scaled costs](super::costs), and the [search](crate::search::sink::priced) in the
//! float32 units of its scores. This converts between the two.

use super::costs::{CachedCosts, CostMatrix, CostScale};
use crate::base::{magnitude_bits, power_of_two};
use crate::data::RowSet;
use crate::kernel::tile::{Line, TILE};
use crate::search::{ScoredTile, Search, SearchContext};

/// A smaller relative weight would lose precision in float32, so such a row is left to the referee.
const MIN_WEIGHT: f64 = power_of_two(-100);

#[derive(Clone, Copy)]
pub(super) struct Screen<'a> {
    pub search: Search<'a>,
    scale: CostScale,
    pub cache: &'a [CachedCosts],
    /// A scaled cost of 1, in the units of scores. It is NaN if float32 cannot span the ratio of the two
    /// units, and then nothing is decided.
    pub scores_per_cost: f64,
    /// Its inverse, or zero in place of NaN.
    costs_per_score: f64,
    /// What a difference of scores allows for the truncation of two costs, and for float32's underflow.
    pub slack: f32,
}

impl<'a> Screen<'a> {
    pub fn new(search: Search<'a>, scale: CostScale) -> Self {
        let scaling = search.context.scaling;
        let exponent_of = |power_of_two: f64| magnitude_bits(power_of_two) - 1;
        let power = if scaling.metric.is_squared() { 2 } else { 1 };
        let exponent = scale.exponent() + exponent_of(scaling.metric.cost_factor())
            - power * exponent_of(scaling.distance_scale);
        let in_range = (-300..32).contains(&(exponent - scale.precision.max_exponent));
        let [scores_per_cost, costs_per_score] =
            if in_range { [-exponent, exponent].map(power_of_two) } else { [f64::NAN, 0.0] };
        let slack = (scale.truncation_error() * scores_per_cost) as f32 + f32::MIN_POSITIVE;
        Self { search, scale, cache: &[], scores_per_cost, costs_per_score, slack }
    }

    pub fn with_cache(self, cache: &'a [CachedCosts]) -> Self {
        Self { cache, ..self }
    }

    pub fn matrix(&self) -> CostMatrix<'a> {
        let SearchContext { rows, exec, .. } = self.search.context;
        CostMatrix { rows, centers: self.search.centers, scale: self.scale, cache: self.cache, exec }
    }

    /// A scaled cost in the units of scores, to within one rounding.
    #[inline(always)]
    pub fn to_score(self, cost: f64) -> f32 {
        (cost * self.scores_per_cost) as f32
    }

    /// The other way round, which is exact.
    #[inline(always)]
    pub fn to_cost(self, score: f32) -> f64 {
        f64::from(score) * self.costs_per_score
    }

    /// A lower and an upper bound on the relative weights of a tile of `rows`, to within one rounding. A zero
    /// row under cosine costs the same for every centre, so its weight counts as zero.
    #[inline(always)]
    pub fn weights(&self, rows: &RowSet, tile: &ScoredTile) -> [Line; 2] {
        let all = self.search.context.rows;
        let [mut low, mut high] = [Line([self.scale.relative_weight(1.0) as f32; TILE]); 2];
        if all.weights.is_some() || all.lengths.is_some() {
            for lane in 0..TILE {
                let row = rows.get((tile.first + lane).min(rows.len() - 1));
                let weight = self.scale.relative_weight(all.effective_weight(row));
                low.0[lane] = if weight < MIN_WEIGHT { 0.0 } else { weight as f32 };
                high.0[lane] = if all.is_active(row) { weight.max(MIN_WEIGHT) as f32 } else { 0.0 };
            }
        }
        [low, high]
    }

    /// The work of screening all rows against all centres.
    pub fn work(&self) -> usize {
        self.search.context.work(self.search.centers.len())
    }
}
