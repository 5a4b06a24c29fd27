//! Some rows of one cluster, encoded side by side, so that a filter can bound their extras for any other centre.

use fearless_simd::{f32x16, prelude::*};

use super::costs::Charges;
use super::screen::{ROUNDING, Screen};
use crate::base::alloc::{ensure_len, reserve, zeros};
use crate::base::error::Result;
use crate::kernel::tile::{Batch, Line, TILE, Visit};
use crate::kernel::{set_bits, vectorized};
use crate::search::encoded_rows::EncodeScratch;
use crate::search::tile_centers::TileCenters;
use crate::search::tile_search::BATCH_LINES;

/// The tiles that are scored in one call, and the most scores of one.
const TILES_AT_ONCE: usize = 32;
const SCORES_AT_ONCE: usize = 256;

/// A row with a lower bound on its extra, in units.
#[derive(Clone, Copy)]
pub(super) struct Bounded {
    pub bound: f64,
    pub row: u32,
}

#[derive(Default)]
pub(super) struct Band {
    /// Some may have left the cluster since.
    pub rows: Vec<u32>,
    /// At most each row's margin at the prices of the screening, in units.
    pub margin: f64,
    /// Empty if the referee's estimates serve in their place.
    tiles: Vec<Line>,
    /// For each tile, a slope and a base: `extra >= slope * score - base`, in the units of scores.
    lines: Vec<[Line; 2]>,
}

impl Band {
    pub fn is_encoded(&self) -> bool {
        !self.tiles.is_empty()
    }

    /// Leaves the bounds to the referee, which is slower and far more precise.
    pub fn drop_tiles(&mut self) {
        (self.tiles, self.lines) = Default::default();
    }

    /// Drops the bounds of the rows that have left `own`. As its price rises, they would bring every centre near.
    pub fn forget_leavers(&mut self, own: u32, labels: &[u32]) {
        if !self.is_encoded() {
            return self.rows.retain(|&row| labels[row as usize] == own);
        }
        for ([slope, base], rows) in self.lines.iter_mut().zip(self.rows.chunks(TILE)) {
            for lane in 0..TILE {
                if rows.get(lane).is_none_or(|&row| labels[row as usize] != own) {
                    (slope.0[lane], base.0[lane]) = (0.0, -f32::MAX);
                }
            }
        }
    }
}

/// One thread's means of bounding extras.
pub(super) struct Bounder<'a> {
    pub screen: &'a Screen<'a>,
    pub charges: Charges<'a>,
    pub filter_distances: u64,
    encode: EncodeScratch,
    scores: Vec<Line>,
    least: Vec<Line>,
}

impl<'a> Bounder<'a> {
    pub fn new(screen: &'a Screen<'a>, charges: Charges<'a>) -> Self {
        let (filter_distances, encode, scores, least) = Default::default();
        Self { screen, charges, filter_distances, encode, scores, least }
    }

    pub fn band(&mut self, own: u32, rows: Vec<u32>, margin: f64) -> Result<Band> {
        let mut band = Band { rows, margin, ..Band::default() };
        let screen = self.screen;
        let needs_filter = !band.rows.iter().all(|&row| self.charges.keeps_costs_of(row));
        let Some(centers) = screen.tile_centers().filter(|_| needs_filter) else { return Ok(band) };
        band.tiles = screen.context.encode_tiles(&band.rows, &mut self.encode)?;
        let mut lines = zeros::<[Line; 2]>(band.rows.len().div_ceil(TILE))?;
        let stride = screen.context.encoded_rows.stride;
        self.score(centers, &band, &[own], |first, scores| {
            vectorized!(screen.context.exec.cpu, |simd| {
                for (tile, scores) in (first..).zip(scores) {
                    let rows = band.rows[tile * TILE..].iter().map(|&row| row as usize);
                    let [light, heavy] = screen.relative_weights(rows).map(|shares| shares.load(simd));
                    let bounds = centers.bounds(simd, &band.tiles[tile * stride..][..stride]);
                    let upper = bounds.upper(scores.load(simd));
                    let (slope, offset) = bounds.tangent(upper);
                    lines[tile][0].store(slope * light * (1.0 - ROUNDING));
                    lines[tile][1]
                        .store((bounds.power(upper) + offset) * heavy * (1.0 + ROUNDING) + f32::MIN_POSITIVE);
                }
            });
        })?;
        band.lines = lines;
        Ok(band)
    }

    /// Lowers each centre's `least` to the least of the band's bounds for it.
    pub fn lower(&mut self, own: u32, band: &Band, least: &mut [f64]) -> Result<()> {
        let screen = self.screen;
        let Some(centers) = screen.tile_centers().filter(|_| band.is_encoded()) else {
            for &row in &band.rows {
                self.charges.load(row)?;
                for (least, &mut extra) in least.iter_mut().zip(self.charges.bound_extras(own)?) {
                    *least = if extra < *least { extra } else { *least };
                }
            }
            return Ok(());
        };
        let mut lanes = std::mem::take(&mut self.least);
        for (list, least) in screen.all_centers.chunks(SCORES_AT_ONCE).zip(least.chunks_mut(SCORES_AT_ONCE)) {
            let lanes = ensure_len(&mut lanes, list.len())?;
            lanes.fill(Line([f32::MAX; TILE]));
            self.score(centers, band, list, |first, scores| {
                vectorized!(screen.context.exec.cpu, |simd| {
                    for (scores, [slope, base]) in scores.chunks_exact(list.len()).zip(&band.lines[first..]) {
                        let (slope, base) = (slope.load(simd), base.load(simd));
                        for (lanes, scores) in lanes.iter_mut().zip(scores) {
                            lanes.store(scores.load(simd).mul_sub(slope, base).min(lanes.load(simd)));
                        }
                    }
                });
            })?;
            vectorized!(screen.context.exec.cpu, |simd| {
                for (least, lanes) in least.iter_mut().zip(&*lanes) {
                    let bound = screen.bound_in_units(lanes.load(simd).reduce_min());
                    *least = if bound < *least { bound } else { *least };
                }
            });
        }
        self.least = lanes;
        Ok(())
    }

    /// Appends the band's rows whose bound for the centre `to` is at most `limit`.
    pub fn list(
        &mut self,
        own: u32,
        to: u32,
        band: &Band,
        limit: f64,
        list: &mut Vec<Bounded>,
    ) -> Result<()> {
        let screen = self.screen;
        reserve(list, band.rows.len())?;
        let Some(centers) = screen.tile_centers().filter(|_| band.is_encoded()) else {
            for &row in &band.rows {
                self.charges.load(row)?;
                let bound = self.charges.bound_extra(own, to)?;
                list.extend((bound <= limit).then_some(Bounded { bound, row }));
            }
            return Ok(());
        };
        let most = screen.scores_within(limit);
        self.score(centers, band, &[to], |first, scores| {
            vectorized!(screen.context.exec.cpu, |simd| {
                for ((scores, [slope, base]), rows) in
                    scores.iter().zip(&band.lines[first..]).zip(band.rows[first * TILE..].chunks(TILE))
                {
                    let bounds: f32x16<_> = scores.load(simd).mul_sub(slope.load(simd), base.load(simd));
                    let within = !bounds.simd_gt(most).to_bitmask() & ((1 << rows.len()) - 1);
                    let bounds = bounds.to_array();
                    let bounded =
                        |lane: usize| Bounded { bound: screen.bound_in_units(bounds[lane]), row: rows[lane] };
                    list.extend(set_bits(within).map(bounded));
                }
            });
        })
    }

    /// Gives `take` the scores of a few tiles at a time, tile after tile, with the number of the first.
    fn score(
        &mut self,
        centers: &TileCenters,
        band: &Band,
        list: &[u32],
        mut take: impl FnMut(usize, &[Line]),
    ) -> Result<()> {
        let context = self.screen.context;
        let stride = context.encoded_rows.stride;
        let size = (SCORES_AT_ONCE / list.len()).min(BATCH_LINES / stride).clamp(1, TILES_AT_ONCE);
        let end = list.len() as u32;
        let visits: [Visit; TILES_AT_ONCE] =
            std::array::from_fn(|tile| Visit { tile: tile as u32, ahead: tile as u32 + 2, start: 0, end });
        let mut lowest = [[Line::default(); 2]; TILES_AT_ONCE];
        let mut poller = context.exec.poller();
        self.filter_distances += (band.rows.len() * list.len()) as u64;
        for (first, tiles) in (0..).step_by(size).zip(band.tiles.chunks(size * stride)) {
            let visits = &visits[..tiles.len() / stride];
            let scores = ensure_len(&mut self.scores, visits.len() * list.len())?;
            centers.score(
                Batch { tiles, stride, visits, candidates: list },
                scores,
                &mut lowest,
                &mut poller,
            )?;
            take(first, scores);
        }
        Ok(())
    }
}
