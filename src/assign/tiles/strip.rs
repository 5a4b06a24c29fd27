//! One pass over a block of strips: lower their margins, and search those that fail.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use fearless_simd::{f32x16, mask32x16, prelude::*};

use super::gaps::{Gaps, KnownGaps};
use crate::assign::pass::ThreadState;
use crate::base::alloc::ensure_len;
use crate::base::error::Result;
use crate::base::float::ROUND_DOWN;
use crate::exec::executor::Poller;
use crate::kernel::scan::RowList;
use crate::kernel::tile::{Least, Line, TILE};
use crate::kernel::vectorized;
use crate::search::context::SearchContext;
use crate::search::encoded_rows::EncodeScratch;
use crate::search::tile_centers::TileCenters;
use crate::search::tile_search::{BATCH_SCORES, TileSearch, Wanted, fetch_distance};

/// The tiles of one search, whose results the first cache holds.
const BATCH_VISITS: usize = 32;

/// What all threads share during a pass.
pub(super) struct TilesPass<'a> {
    pub context: SearchContext<'a>,
    pub centers: &'a TileCenters,
    pub n_clusters: usize,
    /// Each centre's move, with room for the rounding of a sum of two. `None` if no margin is known.
    pub moves: Option<&'a [Line]>,
    pub gaps: Option<&'a Gaps>,
    pub strip_size: usize,
}

/// The state of a block, or of one strip.
pub(super) struct Bounds<'a> {
    pub labels: &'a mut [u32],
    pub margins: &'a mut [Line],
    pub owners: &'a mut [u16],
}

#[derive(Default)]
pub(super) struct Scratch {
    /// For each strip of the block, a bit for each candidate.
    candidate_bits: Vec<u16>,
    /// The strips to search.
    failing: RowList,
    /// For each candidate of a search.
    excess: Vec<f32>,
    renewed: Vec<f32>,
    gaps: GapScratch,
}

#[derive(Default)]
struct GapScratch {
    encode: EncodeScratch,
    candidates: RowList,
    scores: Vec<Line>,
    known_gaps: KnownGaps,
}

impl TilesPass<'_> {
    fn stride(&self) -> usize {
        self.n_clusters.div_ceil(16)
    }

    pub fn visit_block(
        &self,
        thread: &mut ThreadState,
        scratch: &mut Scratch,
        block: Range<usize>,
        mut bounds: Bounds,
    ) -> Result<()> {
        self.list_failing(scratch, block.clone(), &mut bounds)?;
        let stride = self.stride();
        let mut next = 0;
        while next < scratch.failing.len() {
            next = self.add_strips(&mut thread.search_scratch.tiles, scratch, block.len(), next)?;
            thread.search_tiles(
                &self.context,
                self.centers,
                block.clone(),
                bounds.labels,
                Wanted::Margins,
            )?;
            self.renew_margins(&thread.search_scratch.tiles, scratch, bounds.margins)?;
            // Without moves, no owner is known yet.
            if self.moves.is_some() {
                let mut last = usize::MAX;
                let shift = self.strip_size.ilog2();
                thread.list.retain(|row| std::mem::replace(&mut last, row >> shift) != row >> shift);
                for strip in thread.list.iter().map(|&row| row as usize >> shift) {
                    let rows = strip << shift..block.len().min((strip + 1) << shift);
                    mark_owners(&bounds.labels[rows], &mut bounds.owners[strip * stride..][..stride]);
                }
            }
        }
        if self.moves.is_none() {
            let strips = bounds.labels[..block.len()].chunks(self.strip_size);
            strips
                .zip(bounds.owners.chunks_exact_mut(stride))
                .for_each(|(labels, owners)| mark_owners(labels, owners));
        }
        Ok(())
    }

    /// Lowers the block's margins, and finds the strips to search and their candidates.
    #[inline(never)]
    fn list_failing(&self, scratch: &mut Scratch, block: Range<usize>, bounds: &mut Bounds) -> Result<()> {
        let stride = self.stride();
        let candidate_bits = ensure_len(&mut scratch.candidate_bits, bounds.margins.len())?;
        let mut poller = self.context.exec.poller();
        scratch.failing.reset(bounds.margins.len() / stride)?;
        let strips = bounds.margins.chunks_exact_mut(stride).zip(bounds.owners.chunks_exact_mut(stride));
        vectorized!(self.context.exec.cpu, |simd| {
            for (strip, ((margins, owners), bits)) in
                strips.zip(candidate_bits.chunks_exact_mut(stride)).enumerate()
            {
                let mut fails = true;
                if let Some(moves) = self.moves {
                    fails = apply_drift(simd, moves, margins, owners, bits);
                } else {
                    bits.fill(u16::MAX);
                    margins.fill(Line([f32::MAX; 16]));
                    if let Some(gaps) = self.gaps {
                        let rows = strip * self.strip_size..block.len().min((strip + 1) * self.strip_size);
                        let strip = Bounds { labels: &mut bounds.labels[rows.clone()], margins, owners };
                        let rows = block.start + rows.start..block.start + rows.end;
                        self.bound_by_gaps(gaps, &mut scratch.gaps, rows, strip, bits, &mut poller)?;
                    }
                }
                bits[stride - 1] &= u16::MAX >> (16 * stride - self.n_clusters);
                scratch.failing.push_if(strip, fails);
            }
            Ok(())
        })
    }

    /// Sets up the search of a few failing strips, from number `next` on. Returns the number after them.
    #[inline(never)]
    fn add_strips(
        &self,
        search: &mut TileSearch,
        scratch: &Scratch,
        n_rows: usize,
        mut next: usize,
    ) -> Result<usize> {
        let stride = self.stride();
        let tiles = self.strip_size / TILE;
        let distance = fetch_distance(tiles * self.context.encoded_rows.stride);
        let failing = &scratch.failing[..];
        search.reset(BATCH_SCORES + 2 * self.n_clusters)?;
        vectorized!(self.context.exec.cpu, |simd| {
            while next < failing.len()
                && (search.visits.len() % 2 == 1
                    || (search.candidates.len() < BATCH_SCORES && search.visits.len() < BATCH_VISITS))
            {
                let strip = failing[next] as usize;
                let ahead = failing[(next + distance).min(failing.len() - 1)] as usize;
                let start = search.candidates.len();
                for (line, &bits) in scratch.candidate_bits[strip * stride..][..stride].iter().enumerate() {
                    search.candidates.push_bits(simd, 16 * line, bits);
                }
                for tile in 0..tiles.min(n_rows.div_ceil(TILE) - strip * tiles) {
                    search.add(strip * tiles + tile, ahead * tiles + tile, start)?;
                }
                next += 1;
            }
            Ok(next)
        })
    }

    /// Gives the candidates of the strips just searched the margins that their scores prove.
    #[inline(never)]
    fn renew_margins(&self, search: &TileSearch, scratch: &mut Scratch, margins: &mut [Line]) -> Result<()> {
        let len = search.candidates.len().next_multiple_of(4);
        let excess = ensure_len(&mut scratch.excess, len + 16)?;
        let renewed = ensure_len(&mut scratch.renewed, len + 16)?;
        let tiles = self.strip_size / TILE;
        let stride = self.stride();
        vectorized!(self.context.exec.cpu, |simd| {
            for (four, excess) in search.excess[..len].as_chunks().0.iter().zip(excess.as_chunks_mut().0) {
                Least::reduce(simd, four).store_array(excess);
            }
            // A strip's last vector reaches into the next strip, which writes over it.
            for (visits, found) in search.visits.chunks(tiles).zip(search.found.chunks(tiles)) {
                let mut limits = f32x16::splat(simd, 0.0);
                for found in &found[..visits.len()] {
                    limits = limits.max(found.limits.load(simd));
                }
                let limit = limits.reduce_max();
                for position in visits[0].span().step_by(16) {
                    let excess = f32x16::from_slice(simd, &excess[position..][..16]);
                    self.margins_for(excess, limit).store_slice(&mut renewed[position..][..16]);
                }
            }
        });
        for (renewed, &close) in renewed.iter_mut().zip(&search.close_margins[..search.candidates.len()]) {
            *renewed = if close < *renewed { close } else { *renewed };
        }
        for visit in search.visits.iter().step_by(tiles) {
            let strip = visit.tile as usize >> tiles.ilog2();
            let margins: &mut [f32] = cast_slice_mut(&mut margins[strip * stride..][..stride]);
            for (&center, &margin) in search.candidates[visit.span()].iter().zip(&renewed[visit.span()]) {
                margins[center as usize] = margin;
            }
        }
        Ok(())
    }

    /// The margins of centres whose scores exceed limits of at most `limit` by at least `excess`.
    ///
    /// A score proves the margin `(1 - r) (root(score) - root(its limit))`. For a given excess, that
    /// difference of square roots falls as the limit rises.
    #[inline(always)]
    fn margins_for<S: Simd>(&self, excess: f32x16<S>, limit: f32) -> f32x16<S> {
        let roots =
            if self.centers.squared { excess / ((excess + limit).sqrt() + limit.sqrt()) } else { excess };
        roots * (1.0 - 2.0 * self.centers.error_bound.relative)
    }

    /// Gives a strip the margins that [`gaps`](super::gaps) prove, and takes those centres out of `bits`.
    #[inline(never)]
    fn bound_by_gaps(
        &self,
        gaps: &Gaps,
        scratch: &mut GapScratch,
        rows: Range<usize>,
        strip: Bounds,
        bits: &mut [u16],
        poller: &mut Poller,
    ) -> Result<()> {
        let centers = self.centers;
        mark_owners(strip.labels, strip.owners);
        let owners = &mut scratch.candidates;
        owners.reset(self.n_clusters)?;
        vectorized!(self.context.exec.cpu, |simd| {
            for (line, &bits) in strip.owners.iter().enumerate() {
                owners.push_bits(simd, 16 * line, bits);
            }
            if 4 * owners.len() > rows.len() {
                return Ok(());
            }
            let scores = ensure_len(&mut scratch.scores, owners.len())?;
            let mut upper = f32x16::splat(simd, 0.0);
            for first in rows.clone().step_by(TILE) {
                let tile = self.context.tiles(first..rows.end.min(first + TILE), &mut scratch.encode)?;
                let lowest = centers.score_tile(tile, owners, scores, poller)?;
                upper = upper.max(centers.bounds(simd, tile).upper(lowest.load(simd)));
            }
            let diameter = 2.0 * upper.reduce_max();
            for &owner in owners.iter() {
                let lower = gaps.from(simd, centers, owner, &mut scratch.known_gaps, poller)?;
                for (margins, lower) in strip.margins.iter_mut().zip(lower) {
                    margins.store(margins.load(simd).min((lower.load(simd) - diameter) * ROUND_DOWN));
                }
            }
            let margins: &mut [f32] = cast_slice_mut(strip.margins);
            margins[self.n_clusters..].fill(f32::MAX);
            for ((bits, margins), owners) in bits.iter_mut().zip(&*strip.margins).zip(&*strip.owners) {
                *bits = !margins.load(simd).simd_gt(0.0).to_bitmask() as u16 | owners;
            }
            Ok(())
        })
    }
}

/// Lowers a strip's margins, and sets a bit for each candidate. Returns whether any margin is gone.
#[inline(always)]
fn apply_drift<S: Simd>(
    simd: S,
    moves: &[Line],
    margins: &mut [Line],
    owners: &[u16],
    bits: &mut [u16],
) -> bool {
    let zero = f32x16::splat(simd, 0.0);
    let mut own_moves = zero;
    for (moves, &owners) in moves.iter().zip(owners) {
        own_moves =
            own_moves.max(mask32x16::from_bitmask(simd, owners.into()).select(moves.load(simd), zero));
    }
    let own_move = own_moves.reduce_max();
    let mut any_failing = 0;
    for ((margins, moves), (bits, owners)) in margins.iter_mut().zip(moves).zip(bits.iter_mut().zip(owners)) {
        let lowered = (margins.load(simd) - (moves.load(simd) + own_move)) * ROUND_DOWN;
        margins.store(lowered);
        let failing = !lowered.simd_gt(0.0).to_bitmask() as u16;
        *bits = failing | owners;
        any_failing |= failing;
    }
    any_failing != 0
}

#[inline(always)]
fn mark_owners(labels: &[u32], owners: &mut [u16]) {
    let mut low = 0_u64;
    if owners.len() <= 4 {
        labels.iter().for_each(|&label| low |= 1 << (label % 64));
        owners.iter_mut().enumerate().for_each(|(line, bits)| *bits = (low >> (16 * line)) as u16);
    } else {
        owners.fill(0);
        labels.iter().for_each(|&label| owners[label as usize / 16] |= 1 << (label % 16));
    }
}
