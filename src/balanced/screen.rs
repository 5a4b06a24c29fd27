//! The solver's use of the filter. It decides most rows without the referee, and bounds their margins.
//!
//! The solver counts in integer cost units, and the [search](crate::search::sink::priced) in the float32
//! units of its scores. This converts weights and prices from the first to the second, and bounds back again.

use super::costs::CostScale;
use crate::base::{Result, collect, ensure_len, magnitude_bits, power_of_two};
use crate::data::RowSet;
use crate::kernel::tile::{Line, TILE};
use crate::search::{PricedScratch, PricedTile, Search, TileCenters};

/// A smaller relative weight would lose precision in float32, so such a row is left to the referee.
const MIN_WEIGHT: f64 = power_of_two(-100);

pub(super) struct Screen<'a> {
    pub search: Search<'a>,
    scale: CostScale,
    /// The prices less the lowest, in the units of scores.
    prices: Vec<f32>,
    /// The integer units in a score of 1. It is zero if float32 cannot span that ratio, and then nothing is
    /// decided.
    units_per_score: f64,
    /// What a bound allows, in integer units, for the truncation of two costs and for float32's underflow.
    slack: f64,
}

/// One thread's buffers.
#[derive(Default)]
pub(super) struct ScreenScratch {
    search: PricedScratch,
    tiles: Vec<PricedTile>,
}

impl<'a> Screen<'a> {
    /// The `prices` are in the integer units of the `scale`, less the lowest of them.
    pub fn new(
        search: Search<'a>,
        scale: CostScale,
        prices: impl ExactSizeIterator<Item = f64>,
    ) -> Result<Self> {
        let scaling = search.context.scaling;
        let exponent_of = |power_of_two: f64| magnitude_bits(power_of_two) - 1;
        let power = if scaling.metric.is_squared() { 2 } else { 1 };
        let exponent = scale.exponent() + exponent_of(scaling.metric.cost_factor())
            - power * exponent_of(scaling.distance_scale);
        let in_range = (-300..32).contains(&(exponent - scale.precision.max_exponent));
        let units_per_score = if in_range { power_of_two(exponent) } else { 0.0 };
        let prices = collect(prices.map(|price| (price / units_per_score) as f32))?;
        let slack = scale.truncation_error().max(units_per_score * f64::from(f32::MIN_POSITIVE));
        Ok(Self { search, scale, prices, units_per_score, slack })
    }

    /// Converts a lower bound on a margin or a move cost from the units of scores to integer units.
    #[inline(always)]
    pub fn bound_in_units(&self, bound: f32) -> f64 {
        f64::from(bound) * self.units_per_score - self.slack
    }

    /// The other way round: a bound above the result proves a value above `limit` integer units.
    pub fn scores_within(&self, limit: f64) -> f32 {
        (((limit + 2.0 * self.slack) / self.units_per_score) as f32).next_up()
    }

    /// The centres, if they are packed for tiles and their scores prove anything.
    pub fn tile_centers(&self) -> Option<&'a TileCenters> {
        self.search
            .tiles()
            .filter(|centers| centers.error_bound.absolute.is_finite() && self.units_per_score > 0.0)
    }

    /// A lower and an upper bound on the relative weights of up to sixteen rows, to within one rounding.
    /// Spare lanes repeat the last row. A zero row under cosine costs the same for every centre, so its
    /// weight counts as zero.
    #[inline(always)]
    pub fn relative_weights(&self, rows: impl Iterator<Item = usize>) -> [Line; 2] {
        let all = self.search.context.rows;
        let [mut low, mut high] = [Line([self.scale.relative_weight(1.0) as f32; TILE]); 2];
        if all.weights.is_some() || all.lengths.is_some() {
            let mut last = 0.0;
            let weights = rows.map(|row| Some(all.effective_weight(row))).chain(std::iter::repeat(None));
            for ((low, high), weight) in low.0.iter_mut().zip(&mut high.0).zip(weights) {
                last = weight.map_or(last, |weight| self.scale.relative_weight(weight));
                *low = if last < MIN_WEIGHT { 0.0 } else { last as f32 };
                *high = if last > 0.0 { last.max(MIN_WEIGHT) as f32 } else { 0.0 };
            }
        }
        [low, high]
    }

    /// The rows of one task, and the work of screening `n_rows` rows.
    pub fn block_size_and_work(&self, n_rows: usize) -> (usize, usize) {
        let row_work = self.search.context.rows.row_work() * self.prices.len();
        (TILE * ((1 << 18) / row_work).clamp(1, 256), n_rows.saturating_mul(row_work / 8))
    }

    /// Reports each row with the centre that seems cheapest, and a lower bound on its margin in the units of
    /// scores. The bound may be negative or NaN, and then the centre is only a guess.
    #[inline]
    pub fn for_each(
        &self,
        rows: RowSet,
        scratch: &mut ScreenScratch,
        mut report: impl FnMut(usize, u32, f32) -> Result<()>,
    ) -> Result<()> {
        let tiles = ensure_len(&mut scratch.tiles, rows.len().div_ceil(TILE))?;
        for (first, tile) in (0..).step_by(TILE).zip(tiles.iter_mut()) {
            [tile.weights, _] = self.relative_weights((first..rows.len()).map(|index| rows.get(index)));
        }
        self.search.cheapest(&self.prices, rows.clone(), tiles, &mut scratch.search)?;
        for (first, tile) in (0..).step_by(TILE).zip(&*tiles) {
            for (lane, index) in (0..TILE).zip(first..rows.len()) {
                report(rows.get(index), tile.labels[lane], tile.margins[lane])?;
            }
        }
        Ok(())
    }
}
