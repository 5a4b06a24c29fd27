//! One pass over a block of strips: it lowers their margins, searches the strips that *fail* because some
//! margin is gone, and renews the margins of their candidates.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use fearless_simd::{f32x16, mask32x16, prelude::*};

use super::gaps::{Gaps, KnownGaps};
use crate::assign::pass::ThreadState;
use crate::base::{ROUND_DOWN, Result, ensure_len};
use crate::data::RowSet;
use crate::exec::Poller;
use crate::kernel::scan::IndexList;
use crate::kernel::tile::{Line, RunningMin, TILE};
use crate::kernel::vectorized;
use crate::search::{
    BATCH_SCORES, EncodeScratch, SearchContext, TileCenters, TileScan, TileSearch, Wanted, prefetch_distance,
};

/// About the most tiles that one search visits, so that their results stay in the L1 cache until the margins
/// are renewed.
const BATCH_VISITS: usize = 32;

/// What all threads share during a pass.
pub(super) struct TilesPass<'a> {
    pub context: SearchContext<'a>,
    pub centers: &'a TileCenters,
    pub n_clusters: usize,
    /// Each centre's move, rounded up so that the float32 sum of two moves is still an upper bound. `None` in
    /// a pass that starts without margins.
    pub moves: Option<&'a [Line]>,
    pub gaps: Option<&'a Gaps>,
    pub strip_size: usize,
}

/// The algorithm's state for a block of strips, or for one strip.
pub(super) struct Bounds<'a> {
    pub labels: &'a mut [u32],
    pub margins: &'a mut [Line],
    pub label_sets: &'a mut [u16],
}

#[derive(Default)]
pub(super) struct Scratch {
    /// For each strip of the block, a bit for each centre, which is set for its candidates.
    candidate_bits: Vec<u16>,
    /// The strips to search.
    failing: IndexList,
    /// For each candidate of the current search: the least by which its scores exceed the rows' thresholds,
    /// and its new margin.
    excess: Vec<f32>,
    renewed: Vec<f32>,
    gaps: GapScratch,
}

#[derive(Default)]
struct GapScratch {
    encode: EncodeScratch,
    /// The distinct labels of the strip.
    labels: IndexList,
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
            next = self.add_strips(&mut thread.search_scratch.tiles.scan, scratch, block.len(), next)?;
            thread.search_tiles(
                &self.context,
                self.centers,
                block.clone(),
                bounds.labels,
                Wanted::Margins,
            )?;
            self.renew_margins(&thread.search_scratch.tiles, scratch, bounds.margins)?;
            // `thread.list` holds the rows that changed label. Rebuild the label set of each strip that has
            // such a row.
            if self.moves.is_some() {
                let mut last = usize::MAX;
                let shift = self.strip_size.ilog2();
                thread.list.retain(|row| std::mem::replace(&mut last, row >> shift) != row >> shift);
                for strip in thread.list.iter().map(|&row| row as usize >> shift) {
                    let rows = strip << shift..block.len().min((strip + 1) << shift);
                    note_labels(&bounds.labels[rows], &mut bounds.label_sets[strip * stride..][..stride]);
                }
            }
        }
        // A pass without margins has no label sets either, so all are made here.
        if self.moves.is_none() {
            let strips = bounds.labels[..block.len()].chunks(self.strip_size);
            strips
                .zip(bounds.label_sets.chunks_exact_mut(stride))
                .for_each(|(labels, label_set)| note_labels(labels, label_set));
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
        let strips = bounds.margins.chunks_exact_mut(stride).zip(bounds.label_sets.chunks_exact_mut(stride));
        vectorized!(self.context.exec.cpu, |simd| {
            for (strip, ((margins, label_set), bits)) in
                strips.zip(candidate_bits.chunks_exact_mut(stride)).enumerate()
            {
                let mut fails = true;
                if let Some(moves) = self.moves {
                    fails = apply_drift(simd, moves, margins, label_set, bits);
                } else {
                    bits.fill(u16::MAX);
                    margins.fill(Line([f32::MAX; 16]));
                    if let Some(gaps) = self.gaps {
                        let rows = strip * self.strip_size..block.len().min((strip + 1) * self.strip_size);
                        let strip = Bounds {
                            labels: &mut bounds.labels[rows.clone()],
                            margins,
                            label_sets: label_set,
                        };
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

    /// Adds the tiles of some failing strips to the scan, starting at `failing[next]`. Returns where to go
    /// on. It stops only after an even number of tiles, since the kernel scores them in pairs.
    #[inline(never)]
    fn add_strips(
        &self,
        scan: &mut TileScan,
        scratch: &Scratch,
        n_rows: usize,
        mut next: usize,
    ) -> Result<usize> {
        let stride = self.stride();
        let tiles = self.strip_size / TILE;
        let distance = prefetch_distance(tiles * self.context.encoded_rows.stride);
        let failing = &scratch.failing[..];
        scan.reset(BATCH_SCORES + 2 * self.n_clusters)?;
        vectorized!(self.context.exec.cpu, |simd| {
            while next < failing.len()
                && (scan.visits.len() % 2 == 1
                    || (scan.candidates.len() < BATCH_SCORES && scan.visits.len() < BATCH_VISITS))
            {
                let strip = failing[next] as usize;
                let ahead = failing[(next + distance).min(failing.len() - 1)] as usize;
                let start = scan.candidates.len();
                for (line, &bits) in scratch.candidate_bits[strip * stride..][..stride].iter().enumerate() {
                    scan.candidates.push_bits(simd, 16 * line, bits);
                }
                for tile in 0..tiles.min(n_rows.div_ceil(TILE) - strip * tiles) {
                    scan.add(strip * tiles + tile, ahead * tiles + tile, start)?;
                }
                next += 1;
            }
            Ok(next)
        })
    }

    /// Gives each candidate of the strips just searched its new margin: the least over the rows that have
    /// another label.
    ///
    /// Where the candidate scored at or above a row's [threshold](crate::search::sink::tile_search),
    /// [`margins_for`](Self::margins_for) gives the margin, for all such rows at once. Where it scored below
    /// the threshold and still lost, the margin comes from settling that dispute.
    #[inline(never)]
    fn renew_margins(&self, search: &TileSearch, scratch: &mut Scratch, margins: &mut [Line]) -> Result<()> {
        let scan = &search.scan;
        let len = scan.candidates.len().next_multiple_of(4);
        let excess = ensure_len(&mut scratch.excess, len + 16)?;
        let renewed = ensure_len(&mut scratch.renewed, len + 16)?;
        let tiles = self.strip_size / TILE;
        let stride = self.stride();
        vectorized!(self.context.exec.cpu, |simd| {
            for (four, excess) in search.excess[..len].as_chunks().0.iter().zip(excess.as_chunks_mut().0) {
                RunningMin::reduce(simd, four).store_array(excess);
            }
            // A strip's last vector may reach into the next strip's entries, which are written after it.
            for (visits, results) in scan.visits.chunks(tiles).zip(search.results.chunks(tiles)) {
                let mut thresholds = f32x16::splat(simd, 0.0);
                for result in &results[..visits.len()] {
                    thresholds = thresholds.max(result.thresholds.load(simd));
                }
                let threshold = thresholds.reduce_max();
                for position in visits[0].span().step_by(16) {
                    let excess = f32x16::from_slice(simd, &excess[position..][..16]);
                    self.margins_for(excess, threshold).store_slice(&mut renewed[position..][..16]);
                }
            }
        });
        for (renewed, &close) in renewed.iter_mut().zip(&search.close_margins[..scan.candidates.len()]) {
            *renewed = if close < *renewed { close } else { *renewed };
        }
        for visit in scan.visits.iter().step_by(tiles) {
            let strip = visit.tile as usize >> tiles.ilog2();
            let margins: &mut [f32] = cast_slice_mut(&mut margins[strip * stride..][..stride]);
            for (&center, &margin) in scan.candidates[visit.span()].iter().zip(&renewed[visit.span()]) {
                margins[center as usize] = margin;
            }
        }
        Ok(())
    }

    /// A margin that holds for all rows of a strip, for a centre that scores at least `excess` above each
    /// row's threshold. `threshold` is the highest of those thresholds.
    ///
    /// With `r` for the relative error, one score proves the margin
    /// `(1 - r) (root(score) - root(its row's threshold))`. For a given excess, that difference of square
    /// roots falls as the threshold rises, so the highest one is the worst case. A second `r` covers the
    /// rounding here.
    #[inline(always)]
    fn margins_for<S: Simd>(&self, excess: f32x16<S>, threshold: f32) -> f32x16<S> {
        let roots = if self.centers.squared {
            excess / ((excess + threshold).sqrt() + threshold.sqrt())
        } else {
            excess
        };
        roots * (1.0 - 2.0 * self.centers.error_bound.relative)
    }

    /// Gives a strip the margins that [`gaps`](super::gaps) prove. Centres with a positive margin are cleared
    /// from the candidate `bits`.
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
        note_labels(strip.labels, strip.label_sets);
        let labels = &mut scratch.labels;
        labels.reset(self.n_clusters)?;
        vectorized!(self.context.exec.cpu, |simd| {
            for (line, &bits) in strip.label_sets.iter().enumerate() {
                labels.push_bits(simd, 16 * line, bits);
            }
            // With this many different labels, the gaps would rule out too little to pay.
            if 4 * labels.len() > rows.len() {
                return Ok(());
            }
            let scores = ensure_len(&mut scratch.scores, labels.len())?;
            let mut upper = f32x16::splat(simd, 0.0);
            for first in rows.clone().step_by(TILE) {
                let tile = self
                    .context
                    .tiles(RowSet::Range(first..rows.end.min(first + TILE)), &mut scratch.encode)?;
                let lowest = centers.score_tile(tile, labels, scores, poller)?;
                upper = upper.max(centers.bounds(simd, tile).upper(lowest.load(simd)));
            }
            let diameter = 2.0 * upper.reduce_max();
            for &label in labels.iter() {
                let lower = gaps.from(simd, centers, label, &mut scratch.known_gaps, poller)?;
                for (margins, lower) in strip.margins.iter_mut().zip(lower) {
                    margins.store(margins.load(simd).min((lower.load(simd) - diameter) * ROUND_DOWN));
                }
            }
            let margins: &mut [f32] = cast_slice_mut(strip.margins);
            margins[self.n_clusters..].fill(f32::MAX);
            for ((bits, margins), label_set) in bits.iter_mut().zip(&*strip.margins).zip(&*strip.label_sets) {
                *bits = !margins.load(simd).simd_gt(0.0).to_bitmask() as u16 | label_set;
            }
            Ok(())
        })
    }
}

/// Lowers a strip's margins by the centres' moves, and sets a bit for each candidate. Returns whether any
/// margin is gone.
#[inline(always)]
fn apply_drift<S: Simd>(
    simd: S,
    moves: &[Line],
    margins: &mut [Line],
    label_set: &[u16],
    bits: &mut [u16],
) -> bool {
    let zero = f32x16::splat(simd, 0.0);
    let mut own_moves = zero;
    for (moves, &label_set) in moves.iter().zip(label_set) {
        own_moves =
            own_moves.max(mask32x16::from_bitmask(simd, label_set.into()).select(moves.load(simd), zero));
    }
    let own_move = own_moves.reduce_max();
    let mut any_failing = 0;
    for ((margins, moves), (bits, label_set)) in
        margins.iter_mut().zip(moves).zip(bits.iter_mut().zip(label_set))
    {
        let lowered = (margins.load(simd) - (moves.load(simd) + own_move)) * ROUND_DOWN;
        margins.store(lowered);
        let failing = !lowered.simd_gt(0.0).to_bitmask() as u16;
        *bits = failing | label_set;
        any_failing |= failing;
    }
    any_failing != 0
}

/// Sets the bit of each label, and clears the others. With up to 64 centres, the set is built in a register.
#[inline(always)]
fn note_labels(labels: &[u32], label_set: &mut [u16]) {
    let mut low = 0_u64;
    if label_set.len() <= 4 {
        labels.iter().for_each(|&label| low |= 1 << (label % 64));
        label_set.iter_mut().enumerate().for_each(|(line, bits)| *bits = (low >> (16 * line)) as u16);
    } else {
        label_set.fill(0);
        labels.iter().for_each(|&label| label_set[label as usize / 16] |= 1 << (label % 16));
    }
}
