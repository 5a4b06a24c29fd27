//! For size limits: each row's cheapest centre when every centre has a price, and lower bounds on how much
//! dearer the others are.
//!
//! A centre's *value* for a row is `weight * d^p + price`, where `p` is 2 under Euclidean and cosine, and
//! else
//! 1. Values and prices are in the units of scores. Callers get the scores tile by tile, whatever the codec.

use fearless_simd::{f32x16, prelude::*, u32x16};

use crate::base::{ROUNDOFF_32, Result, collect, ensure_len};
use crate::data::RowSet;
use crate::exact::Referee;
use crate::exec::blocks;
use crate::kernel::scan::IndexList;
use crate::kernel::tile::{Line, TILE};
use crate::search::encoded_rows::EncodeScratch;
use crate::search::index::{Packed, Search};
use crate::search::panels::block::PanelBlock;
use crate::search::panels::centers::Panels;
use crate::search::panels::scan::{BATCH_ROWS, PanelScan};
use crate::search::tiles::centers::{ScoreBounds, TileCenters};
use crate::search::tiles::scan::{TileScan, Tiles, prefetch_distance};

/// Covers the float32 rounding of weights, prices, values and their differences, as a share of each term.
pub(crate) const ROUNDING: f32 = 16.0 * ROUNDOFF_32;
/// A greater score could overflow in a sum.
const MAX_SCORE: f32 = 1e36;

/// The scores of up to sixteen rows. Spare lanes hold any values.
pub(crate) struct ScoredTile<'a> {
    /// The position of the tile's first row among the rows that were asked for.
    pub first: usize,
    /// A line for each candidate.
    pub scores: &'a [Line],
    errors: Errors<'a>,
}

/// The error bounds of a tile's scores, or what they are computed from if a caller needs them.
enum Errors<'a> {
    OfTile(&'a TileCenters, &'a [Line]),
    Known(&'a ScoreBounds<Line>),
}

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct PricedScratch {
    encode: EncodeScratch,
    tiles: TileScan,
    panels: PanelScan,
    list: IndexList,
    scores: Vec<Line>,
}

impl Search<'_> {
    /// Scores the `rows` against the `candidates`, and gives `sink` each tile in turn. A range of rows must
    /// start at a multiple of [`TILE`], and a list must be in ascending order.
    pub fn score_tiles(
        &self,
        rows: RowSet,
        candidates: &[u32],
        scratch: &mut PricedScratch,
        sink: &mut dyn FnMut(&ScoredTile) -> Result<()>,
    ) -> Result<()> {
        let Packed::Tiles(centers) = self.packed else {
            return blocks(0..rows.len(), TILE).try_for_each(|part| {
                let (first, tile) = (part.start, rows.part(part));
                let bounds = match self.packed {
                    Packed::Panels(panels) => self.score_by_panels(panels, tile, candidates, scratch)?,
                    _ => self.score_by_referee(tile, candidates, &mut scratch.scores)?,
                };
                sink(&ScoredTile {
                    first,
                    scores: &scratch.scores[..candidates.len()],
                    errors: Errors::Known(&bounds),
                })
            });
        };
        self.scan_tiles(centers, rows.len(), Tiles::OfRows(rows), candidates, scratch, sink)
    }

    /// The same for rows that [`copy_tiles`](crate::search::SearchContext::copy_tiles) has encoded.
    pub fn score_copied_tiles(
        &self,
        tiles: &[Line],
        candidates: &[u32],
        scratch: &mut PricedScratch,
        sink: &mut dyn FnMut(&ScoredTile) -> Result<()>,
    ) -> Result<()> {
        let n_rows = tiles.len() / self.context.encoded_rows.stride * TILE;
        let centers = self.tiles().expect("the codec has tiles");
        self.scan_tiles(centers, n_rows, Tiles::Encoded(tiles), candidates, scratch, sink)
    }

    fn scan_tiles(
        &self,
        centers: &TileCenters,
        n_rows: usize,
        tiles: Tiles,
        candidates: &[u32],
        PricedScratch { tiles: scan, .. }: &mut PricedScratch,
        sink: &mut dyn FnMut(&ScoredTile) -> Result<()>,
    ) -> Result<()> {
        let distance = prefetch_distance(self.context.encoded_rows.stride);
        scan.reset(candidates.len())?;
        scan.candidates.extend(candidates);
        (0..n_rows.div_ceil(TILE)).try_for_each(|tile| scan.add(tile, tile + distance, 0))?;
        scan.run(&self.context, centers, tiles, |scored| {
            scored.iter().enumerate().try_for_each(|(index, (visit, scores))| {
                sink(&ScoredTile {
                    first: visit.tile as usize * TILE,
                    scores,
                    errors: Errors::OfTile(centers, scored.tile(index)),
                })
            })
        })
    }

    /// Writes one tile's scores to `scratch.scores`. Every centre counts as having the candidates' largest
    /// error.
    fn score_by_panels(
        &self,
        panels: &Panels,
        rows: RowSet,
        candidates: &[u32],
        PricedScratch { encode, panels: scan, list, scores: lines, .. }: &mut PricedScratch,
    ) -> Result<ScoreBounds<Line>> {
        let lines = ensure_len(lines, candidates.len())?;
        let errors = panels.errors.as_flattened();
        let center_error = candidates.iter().map(|&center| errors[center as usize]).fold(0.0, f32::max);
        let mut bounds = ScoreBounds::without_error(self.context.scaling.metric.is_squared());
        // A block for panels is a range of rows, so listed rows go one by one.
        for part in blocks(0..rows.len(), if matches!(rows, RowSet::Range(_)) { TILE } else { 1 }) {
            list.set(0..part.len())?;
            let range = rows.get(part.start)..rows.get(part.end - 1) + 1;
            let block = &PanelBlock::new(&self.context, panels, range, list, encode)?;
            bounds.relative = bounds.relative.max(block.relative);
            let poller = &mut self.context.exec.poller();
            scan.run::<BATCH_ROWS>(block, list, 0..panels.n_panels(), poller, |_, scores| {
                for ((row, meta), lane) in block.rows.metas.iter().enumerate().zip(part.clone()) {
                    bounds.error.0[lane] = meta.error + center_error;
                    bounds.rounding_slack.0[lane] = meta.rounding_slack;
                    for (line, &center) in lines.iter_mut().zip(candidates) {
                        line.0[lane] = scores[center as usize / 16][row].0[center as usize % 16];
                    }
                }
                Ok(())
            })?;
        }
        Ok(bounds)
    }

    /// Without a codec, the referee's estimates serve as scores.
    fn score_by_referee(
        &self,
        rows: RowSet,
        candidates: &[u32],
        lines: &mut Vec<Line>,
    ) -> Result<ScoreBounds<Line>> {
        let (lines, scaling) = (ensure_len(lines, candidates.len())?, self.context.scaling);
        let mut referee = Referee::new(self.context.rows, self.centers, self.context.exec);
        let mut bounds = ScoreBounds::without_error(scaling.metric.is_squared());
        (bounds.relative, bounds.error) = (ROUNDING, Line([scaling.error_bound.absolute; TILE]));
        for lane in 0..rows.len() {
            referee.load(rows.get(lane))?;
            for (line, &center) in lines.iter_mut().zip(candidates) {
                let distance = scaling.distance(referee.estimate(center as usize)?);
                line.0[lane] = if bounds.squared { distance * distance } else { distance } as f32;
                if line.0[lane] > MAX_SCORE {
                    bounds.error.0[lane] = f32::INFINITY;
                }
            }
        }
        Ok(bounds)
    }
}

/// Lower bounds on `prices`, which allow for the rounding of the sums that they enter. One that overflows
/// becomes NaN.
pub(crate) fn lower_prices(prices: impl ExactSizeIterator<Item = f64>) -> Result<Vec<f32>> {
    collect(prices.map(|price| price as f32 - (price as f32).abs() * ROUNDING))
}

/// Bounds that compare any centre's value with that of one *own* centre of each row.
///
/// Any result may be NaN, which proves nothing.
#[derive(Clone, Copy)]
pub(crate) struct ValueBounds<S: Simd> {
    /// An upper bound on `weight * d^p` for the own centre.
    pub own_cost: f32x16<S>,
    /// See [`difference`](Self::difference).
    pub slope: f32x16<S>,
    pub base: f32x16<S>,
}

impl ScoredTile<'_> {
    /// `weights` holds a lower and an upper bound on each row's weight. `score` and `price` are those of its
    /// own centre, and the price is from [`lower_prices`]. `slack` is taken off every difference.
    #[inline(always)]
    pub fn compare_with<S: Simd>(
        &self,
        simd: S,
        weights: &[Line; 2],
        [score, price]: [f32x16<S>; 2],
        slack: f32,
    ) -> ValueBounds<S> {
        let bounds = match self.errors {
            Errors::OfTile(centers, tile) => centers.bounds(simd, tile),
            Errors::Known(bounds) => bounds.load(simd),
        };
        let (light, heavy) = (weights[0].load(simd), weights[1].load(simd));
        let upper = bounds.upper(score);
        let (slope, offset) = bounds.tangent(upper);
        let own_cost = bounds.power(upper) * heavy * (1.0 + ROUNDING);
        let own_price = price + price.abs() * (3.0 * ROUNDING);
        let base = own_cost + offset * heavy * (1.0 + ROUNDING) + slack + own_price;
        ValueBounds { own_cost, slope: slope * light * (1.0 - ROUNDING), base }
    }

    /// For each row, the position among the candidates of the centre that seems cheapest, and the bounds that
    /// compare others with it. `prices` has one for each candidate.
    #[inline(always)]
    pub fn cheapest<S: Simd>(
        &self,
        simd: S,
        weights: &[Line; 2],
        prices: &[f32],
        slack: f32,
    ) -> (u32x16<S>, ValueBounds<S>) {
        let (weight, mut least) = (weights[0].load(simd), f32x16::splat(simd, f32::INFINITY));
        let (mut positions, mut own) = (u32x16::splat(simd, 0), [least; 2]);
        for ((scores, &price), position) in self.scores.iter().zip(prices).zip(0..) {
            let (score, price) = (scores.load(simd), f32x16::splat(simd, price));
            let value = score.mul_add(weight, price);
            let is_less = value.simd_lt(least);
            least = is_less.select(value, least);
            positions = is_less.select(u32x16::splat(simd, position), positions);
            own = [is_less.select(score, own[0]), is_less.select(price, own[1])];
        }
        (positions, self.compare_with(simd, weights, own, slack))
    }
}

impl<S: Simd> ValueBounds<S> {
    /// A lower bound on the value of a centre with these scores and this price, less that of the own centre.
    #[inline(always)]
    pub fn difference(&self, scores: f32x16<S>, price: f32) -> f32x16<S> {
        scores.mul_add(self.slope, price) - self.base
    }
}
