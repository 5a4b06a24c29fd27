//! The filter: each row's cheapest centre under given prices, and by how much at least.
//!
//! With `value(j) = share * score(j) + price(j)` and prices that are not negative, a centre whose value is at most
//! the second lowest has a score of at most `reach = second / share`. A score's error rises with it, so
//!
//! ```text
//! margin = second - best - share * (upper(reach)^p - lower(reach)^p)
//! ```
//!
//! is at most the true margin, with p = 2 under a squared metric, and else 1.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::costs::CostScale;
use crate::base::alloc::{collect, ensure_len};
use crate::base::error::Result;
use crate::base::float::{U32, magnitude_bits, power_of_two};
use crate::data::rows::RowSet;
use crate::exec::executor::blocks;
use crate::kernel::panel::Scores;
use crate::kernel::scan::RowList;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::vectorized;
use crate::search::context::SearchContext;
use crate::search::encoded_rows::EncodeScratch;
use crate::search::panels::Panels;
use crate::search::search::PackedCenters;
use crate::search::tile_centers::TileCenters;

/// Covers the rounding of shares, prices, values and the margin itself, as a share of the largest of them.
pub(super) const ROUNDING: f32 = 16.0 * U32;
/// A lighter row's share would lose bits, so it goes to the referee.
const MIN_SHARE: f64 = power_of_two(-100);
/// The centres whose scores for a tile stay in the first-level cache.
const SCORED_AT_ONCE: usize = 256;

pub(super) struct Screen<'a> {
    pub context: SearchContext<'a>,
    pub all_centers: Vec<u32>,
    centers: &'a PackedCenters,
    scale: CostScale,
    /// In the units of scores, and less the lowest.
    prices: Vec<f32>,
    /// Zero if it is out of range, and then no margin is positive.
    units_per_score: f64,
    /// In units, what a bound leaves for the cut of two charges and for float32's underflow.
    slack: f64,
}

#[derive(Default)]
pub(super) struct ScreenScratch {
    encode: EncodeScratch,
    list: RowList,
    scores: Vec<Line>,
}

impl<'a> Screen<'a> {
    /// The `prices` are in the units of the `scale`, and less the lowest.
    pub fn new(
        context: SearchContext<'a>,
        centers: &'a PackedCenters,
        scale: CostScale,
        prices: impl ExactSizeIterator<Item = f64>,
    ) -> Result<Self> {
        let scaling = context.scaling;
        let exponent_of = |power_of_two: f64| magnitude_bits(power_of_two) - 1;
        let power = if scaling.metric.is_squared() { 2 } else { 1 };
        let exponent = scale.exponent() + exponent_of(scaling.metric.cost_factor())
            - power * exponent_of(scaling.distance_scale);
        let in_range = (-300..32).contains(&(exponent - scale.precision.max_exponent));
        let units_per_score = if in_range { power_of_two(exponent) } else { 0.0 };
        let prices = collect(prices.map(|price| (price / units_per_score) as f32))?;
        Ok(Self {
            context,
            all_centers: collect(0..prices.len() as u32)?,
            centers,
            scale,
            prices,
            units_per_score,
            slack: scale.truncation_error().max(units_per_score * f64::from(f32::MIN_POSITIVE)),
        })
    }

    /// A lower bound on a margin or an extra, from the units of scores to those of charges.
    #[inline(always)]
    pub fn bound_in_units(&self, bound: f32) -> f64 {
        f64::from(bound) * self.units_per_score - self.slack
    }

    /// A bound above this is above `limit` in units.
    pub fn scores_within(&self, limit: f64) -> f32 {
        (((limit + 2.0 * self.slack) / self.units_per_score) as f32).next_up()
    }

    /// The centres, if they are packed for tiles and their scores prove anything.
    pub fn tile_centers(&self) -> Option<&'a TileCenters> {
        let PackedCenters::Tiles(centers) = self.centers else { return None };
        (centers.error_bound.absolute.is_finite() && self.units_per_score > 0.0).then_some(centers)
    }

    /// At most and at least the shares of a tile's rows, but for one rounding. A zero row has no extras, so none.
    #[inline(always)]
    pub fn relative_weights(&self, rows: impl Iterator<Item = usize>) -> [Line; 2] {
        let all = self.context.rows;
        let [mut light, mut heavy] = [Line([self.scale.relative_weight(1.0) as f32; TILE]); 2];
        if all.weights.is_some() || all.lengths.is_some() {
            let mut last = 0.0;
            let weights = rows.map(|row| Some(all.effective_weight(row))).chain(std::iter::repeat(None));
            for ((light, heavy), weight) in light.0.iter_mut().zip(&mut heavy.0).zip(weights) {
                last = weight.map_or(last, |weight| self.scale.relative_weight(weight));
                *light = if last < MIN_SHARE { 0.0 } else { last as f32 };
                *heavy = if last > 0.0 { last.max(MIN_SHARE) as f32 } else { 0.0 };
            }
        }
        [light, heavy]
    }

    /// Writes the labels and margins of one tile's `rows`. A margin may be negative or NaN.
    pub fn screen(
        &self,
        rows: &RowSet,
        labels: &mut [u32; TILE],
        margins: &mut [f32; TILE],
        scratch: &mut ScreenScratch,
    ) -> Result<()> {
        let [Line(shares), _] = self.relative_weights((0..rows.len()).map(|lane| rows.get(lane)));
        match self.centers {
            PackedCenters::None => {
                (*labels, *margins) = ([0; TILE], [0.0; TILE]);
                Ok(())
            }
            PackedCenters::Tiles(centers) => self.by_tiles(centers, rows, &shares, labels, margins, scratch),
            PackedCenters::Panels(panels) => {
                // Panels take consecutive rows.
                let run = if matches!(rows, RowSet::Range(_)) { TILE } else { 1 };
                blocks(0..rows.len(), run).try_for_each(|Range { start, end }| {
                    let rows = rows.get(start)..rows.get(end - 1) + 1;
                    self.by_panels(
                        panels,
                        rows,
                        &shares[start..],
                        &mut labels[start..end],
                        &mut margins[start..],
                        scratch,
                    )
                })
            }
        }
    }

    fn by_tiles(
        &self,
        centers: &TileCenters,
        rows: &RowSet,
        shares: &[f32; TILE],
        labels: &mut [u32; TILE],
        margins: &mut [f32; TILE],
        scratch: &mut ScreenScratch,
    ) -> Result<()> {
        let tile = self.context.tiles_of(rows.clone(), &mut scratch.encode)?;
        let mut poller = self.context.exec.poller();
        vectorized!(self.context.exec.cpu, |simd| {
            let shares = f32x16::load_array_ref(simd, shares);
            let [mut best, mut second] = [f32x16::splat(simd, f32::MAX); 2];
            let mut found = u32x16::splat(simd, 0);
            for (list, prices) in
                self.all_centers.chunks(SCORED_AT_ONCE).zip(self.prices.chunks(SCORED_AT_ONCE))
            {
                let scores = ensure_len(&mut scratch.scores, list.len())?;
                centers.score_tile(tile, list, scores, &mut poller)?;
                for ((scores, &price), &center) in scores.iter().zip(prices).zip(list) {
                    let values = scores.load(simd).mul_add(shares, price);
                    found = values.simd_lt(best).select(u32x16::splat(simd, center), found);
                    second = second.min(best.max(values));
                    best = best.min(values);
                }
            }
            let bounds = centers.bounds(simd, tile);
            let reach = (second / shares).max(0.0);
            let upper = bounds.power(bounds.upper(reach)) * (1.0 + ROUNDING);
            let error = (upper - bounds.power(bounds.lower(reach).max(0.0))) * shares;
            (second - best - error - (second.abs() + best.abs()) * ROUNDING).store_array(margins);
            found.store_array(labels);
            Ok(())
        })
    }

    /// Here each centre has an error of its own, so each value is a lower bound.
    fn by_panels(
        &self,
        panels: &Panels,
        rows: Range<usize>,
        shares: &[f32],
        labels: &mut [u32],
        margins: &mut [f32],
        scratch: &mut ScreenScratch,
    ) -> Result<()> {
        let squared = self.context.scaling.metric.is_squared();
        let power = |distance: f32| if squared { distance * distance } else { distance };
        scratch.list.set(0..rows.len())?;
        let encoded = self.context.encoded_block(rows, &scratch.list, &mut scratch.encode)?;
        let mut scores = [[Scores([0.0; 16]); 16]];
        let mut lowest = [[f32::MAX; 2]; TILE];
        let mut best_scores = [0.0; TILE];
        labels.fill(0);
        vectorized!(self.context.exec.cpu, |simd| {
            for (panel, prices) in self.prices.chunks(16).enumerate() {
                self.context.exec.checkpoint()?;
                panels.score(&encoded, &scratch.list, panel..panel + 1, &mut scores);
                for (row, scores) in scores[0].iter().enumerate().take(scratch.list.len()) {
                    let lower =
                        (panels.lower_in_panel(simd, panel, scores) - encoded.metas[row].error).max(0.0);
                    let [best, second] = &mut lowest[row];
                    for (lane, (lower, price)) in lower.to_array().into_iter().zip(prices).enumerate() {
                        let value = shares[row] * power(lower) + price;
                        if value < *best {
                            (labels[row], best_scores[row]) = ((16 * panel + lane) as u32, scores.0[lane]);
                        }
                        (*best, *second) = (best.min(value), second.min(best.max(value)));
                    }
                }
            }
            Result::Ok(())
        })?;
        for (row, meta) in encoded.metas.iter().enumerate().take(scratch.list.len()) {
            let label = labels[row] as usize;
            let upper = panels.upper_bound(label, best_scores[row], meta) + meta.error;
            let own = shares[row] * power(upper) + self.prices[label];
            margins[row] = if shares[row] > 0.0 {
                lowest[row][1] * (1.0 - ROUNDING) - own * (1.0 + ROUNDING)
            } else {
                0.0
            };
        }
        Ok(())
    }
}
