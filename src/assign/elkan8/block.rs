//! One block of rows in one pass. Each step runs over many rows, so that its branches are predictable.

use std::ops::Range;

use fearless_simd::{f32x4, f32x16, i32x4, i32x16, prelude::*, u8x32, u32x4};

use super::bound_scale::{BoundScale, FAR, TotalDrift};
use super::candidates::CandidateList;
use crate::assign::drift::Drift;
use crate::assign::pass::ThreadState;
use crate::base::alloc::{ensure_len, reserve};
use crate::base::error::Result;
use crate::base::float::ROUND_UP;
use crate::filter::context::SearchContext;
use crate::filter::encoded_rows::EncodedBlock;
use crate::filter::pairs::{PairCenters, with_pairing};
use crate::filter::panels::{NO_CENTER, Panels, Root};
use crate::filter::shortlist::Shortlist;
use crate::kernel::int8::Products;
use crate::kernel::pairs::Pairing;
use crate::kernel::panel::Scores;
use crate::kernel::scan::RowList;
use crate::kernel::tile::index_bits;
use crate::kernel::{prefetch, set_bits, vectorized};

/// The rivals that are scored at once, which keeps their rows and lists in the first cache.
const BATCH: usize = 512;
/// How many rows ahead the codes are fetched.
const LOOKAHEAD: usize = 8;

pub(super) struct Bounds<'a> {
    pub labels: &'a mut [u32],
    pub upper: &'a mut [f32],
    pub scales: &'a mut [BoundScale],
    pub lower: &'a mut [u8],
}

#[derive(Default)]
pub(super) struct Scratch {
    candidates: CandidateList,
    /// For each four of rivals: their scores and their errors.
    scores: Vec<[[f32; 4]; 2]>,
    roots: Vec<f32>,
    /// The fours of rivals of which one is still within reach.
    close: RowList,
    /// By row: the lower bound of its own centre.
    own: Vec<f32>,
    /// The rows that must score all centres.
    full_search: Vec<u32>,
    /// The rows that have contenders.
    shortlisted: Vec<u32>,
    panel_scores: Vec<[Scores; 16]>,
}

/// What the blocks of one pass share.
pub(super) struct PassContext<'a> {
    pub context: SearchContext<'a>,
    pub drift: Option<&'a Drift>,
    pub total_drift: &'a TotalDrift,
    pub panels: &'a Panels<'a>,
    pub pair_centers: Option<PairCenters>,
    pub max_pairs: usize,
    pub stride: usize,
}

impl PassContext<'_> {
    pub fn visit(
        &self,
        thread: &mut ThreadState,
        scratch: &mut Scratch,
        block: Range<usize>,
        mut bounds: Bounds,
    ) -> Result<()> {
        let ThreadState { referee, search_scratch, changes, list, rows_visited } = thread;
        match self.drift {
            Some(drift) => {
                vectorized!(self.panels.cpu, |simd| self.apply_drift(simd, drift, &mut bounds, list))?
            }
            None => list.set(0..block.len())?,
        }
        *rows_visited += list.len() as u64;
        let encoded = self.context.encoded_block(block.clone(), list, &mut search_scratch.encoded_rows)?;
        let shortlist = &mut search_scratch.shortlist;
        shortlist.begin(block.len())?;
        scratch.full_search.clear();
        scratch.shortlisted.clear();
        reserve(&mut scratch.full_search, block.len())?;
        reserve(&mut scratch.shortlisted, block.len())?;
        ensure_len(&mut scratch.own, block.len())?;
        let mut search =
            BlockSearch { shared: self, first: block.start, encoded, bounds, shortlist, scratch };
        match &self.pair_centers {
            Some(pair_centers) => search.by_pairs(pair_centers, list)?,
            None => search.scratch.full_search.extend_from_slice(list),
        }
        search.by_panels()?;
        let Bounds { labels, upper, lower, .. } = search.bounds;
        shortlist.rerank(
            referee,
            (self.panels, &encoded),
            block.start,
            &scratch.shortlisted,
            upper,
            |row, winner| {
                lower[row * self.stride + winner.slot as usize] = FAR;
                changes.relabel(block.start + row, &mut labels[row], winner.slot);
            },
        )
    }

    /// Moves the bounds by the drift, and lists the rows for which some centre is no longer ruled out.
    #[inline(always)]
    fn apply_drift<S: Simd>(
        &self,
        simd: S,
        drift: &Drift,
        bounds: &mut Bounds,
        failing: &mut RowList,
    ) -> Result<()> {
        failing.reset(bounds.upper.len())?;
        let rows = bounds.labels.iter().zip(bounds.upper.iter_mut()).zip(bounds.scales.iter());
        for (row, (((&own, upper), &scale), lower)) in
            rows.zip(bounds.lower.chunks_exact_mut(self.stride)).enumerate()
        {
            *upper = (*upper + drift.moves[own as usize]) * ROUND_UP;
            let mut least = u8x32::splat(simd, FAR);
            for (lowers, losses) in lower.as_chunks_mut().0.iter_mut().zip(self.total_drift.losses(scale)?) {
                let lower =
                    u8x32::load_array_ref(simd, lowers).saturating_sub(u8x32::load_array_ref(simd, losses));
                lower.store_array(lowers);
                least = least.min(lower);
            }
            lower[own as usize] = FAR;
            failing.push_if(row, least.simd_le(scale.limit(*upper)).any_true());
        }
        Ok(())
    }
}

struct BlockSearch<'a, 'b> {
    shared: &'a PassContext<'a>,
    /// The block's first row.
    first: usize,
    encoded: EncodedBlock<'a>,
    bounds: Bounds<'b>,
    shortlist: &'a mut Shortlist,
    scratch: &'a mut Scratch,
}

impl BlockSearch<'_, '_> {
    /// Scores each row's own centre, and then the centres that are still within its reach.
    fn by_pairs(&mut self, pair_centers: &PairCenters, rows: &[u32]) -> Result<()> {
        let panels = self.shared.panels;
        let mut poller = self.shared.context.exec.poller();
        for rows in rows.chunks((1 << 12) / self.encoded.stride + 16) {
            with_pairing!(panels, |simd, P| self.tighten::<_, P>(simd, pair_centers, rows));
            let mut rows = rows.iter().copied();
            while rows.len() > 0 {
                let count = vectorized!(panels.cpu, |simd| self.list_candidates(simd, &mut rows))?;
                poller.tick(count * self.encoded.stride)?;
                ensure_len(&mut self.scratch.scores, count)?;
                self.scratch.close.reset(count)?;
                with_pairing!(panels, |simd, P| self.score_candidates::<_, P>(simd, pair_centers, count));
                vectorized!(panels.cpu, |simd| self.renew(simd, count));
                vectorized!(panels.cpu, |simd| self.enter_close(simd, count));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn tighten<S: Products, P: Pairing>(&mut self, simd: S, pair_centers: &PairCenters, rows: &[u32]) {
        let panels = self.shared.panels;
        let encoded = self.encoded;
        let pairs = pair_centers.with(self.encoded);
        let labels = &*self.bounds.labels;
        let upper = &mut *self.bounds.upper;
        let own = &mut self.scratch.own[..upper.len()];
        for first in (0..rows.len()).step_by(4) {
            if encoded.stride > 32 {
                rows.iter().skip(first + LOOKAHEAD).take(4).for_each(|&row| prefetch(encoded.row(row)));
            }
            let last = rows.len() - 1;
            let four = [
                rows[first],
                rows[last.min(first + 1)],
                rows[last.min(first + 2)],
                rows[last.min(first + 3)],
            ];
            let [a, b, c, d] = four.map(|row| row as usize);
            let (scores, errors) =
                pairs.score::<S, P>(simd, four, [labels[a], labels[b], labels[c], labels[d]]);
            let metas = [&encoded.metas[a], &encoded.metas[b], &encoded.metas[c], &encoded.metas[d]];
            let known = f32x4::load_array(simd, [upper[a], upper[b], upper[c], upper[d]]);
            let uppers = panels.padded_uppers(simd, scores, errors, metas).min(known).to_array();
            let lower = (panels.lower_bound(scores) - errors).to_array();
            for (lane, row) in [a, b, c, d].into_iter().enumerate() {
                upper[row] = uppers[lane];
                own[row] = lower[lane];
            }
        }
        self.shortlist.distances += rows.len() as u64;
    }

    /// Takes rows until their rivals fill a batch. Returns the number of fours.
    #[inline(always)]
    fn list_candidates<S: Simd>(&mut self, simd: S, rows: &mut impl Iterator<Item = u32>) -> Result<usize> {
        let &PassContext { stride, max_pairs, .. } = self.shared;
        let Scratch { candidates, full_search, .. } = &mut *self.scratch;
        let scales = &*self.bounds.scales;
        let upper = &*self.bounds.upper;
        let lower = &*self.bounds.lower;
        let labels = &*self.bounds.labels;
        let mut builder = candidates.begin(BATCH, stride)?;
        for row in rows.map(|row| row as usize) {
            let limit = scales[row].limit(upper[row]);
            let bounds = &lower[row * stride..][..stride];
            if limit == FAR || !builder.add(simd, (row as u32, labels[row]), bounds, limit, max_pairs) {
                full_search.push(row as u32);
            } else if builder.len >= BATCH {
                break;
            }
        }
        self.shortlist.distances += builder.len as u64;
        Ok(builder.finish())
    }

    #[inline(always)]
    fn score_candidates<S: Products, P: Pairing>(
        &mut self,
        simd: S,
        pair_centers: &PairCenters,
        count: usize,
    ) {
        let pairs = pair_centers.with(self.encoded);
        let (rows, slots) = self.scratch.candidates.fours(count);
        for ((&row, &slots), kept) in rows.iter().zip(slots).zip(&mut self.scratch.scores) {
            let (scores, errors) = pairs.score::<S, P>(simd, [row; 4], slots);
            *kept = [scores.to_array(), errors.to_array()];
        }
    }

    /// Renews the rivals' bounds, and lists the fours of which one is still within reach.
    #[inline(always)]
    fn renew<S: Simd>(&mut self, simd: S, count: usize) {
        let &PassContext { panels, stride, .. } = self.shared;
        let (rows, slots) = self.scratch.candidates.fours(count);
        let upper = &*self.bounds.upper;
        let lower = &mut *self.bounds.lower;
        let labels = &self.bounds.labels[..upper.len()];
        let scales = &self.bounds.scales[..upper.len()];
        let root = panels.root();
        let mut close = std::mem::take(&mut self.scratch.close);
        for (index, ((&row, slots), scored)) in rows.iter().zip(slots).zip(&self.scratch.scores).enumerate() {
            let row = row as usize;
            let bounds = candidate_bounds(simd, root, scored, slots, labels[row]);
            let units = scales[row].to_units(bounds).to_int::<i32x4<S>>();
            close.push_if(index, bounds.simd_le(upper[row]).any_true());
            for (&slot, units) in slots.iter().zip(units.to_array()) {
                lower[row * stride + slot as usize] = units as u8;
            }
        }
        self.scratch.close = close;
    }

    /// Enters the rivals that are still within reach, and their rows' own centres.
    #[inline(always)]
    fn enter_close<S: Simd>(&mut self, simd: S, count: usize) {
        let &PassContext { panels, stride, context, .. } = self.shared;
        let Bounds { labels, upper, scales, lower } = &mut self.bounds;
        let Scratch { candidates, scores, close, own, shortlisted, .. } = &mut *self.scratch;
        let (rows, slots) = candidates.fours(count);
        for index in close.iter().map(|&index| index as usize) {
            let row = rows[index] as usize;
            let slots = &slots[index];
            let scored = &scores[index];
            if shortlisted.last() != Some(&rows[index]) {
                shortlisted.push(rows[index]);
                // The referee or the sums will most likely want it.
                context.rows.prefetch(self.first + row);
                let label = labels[row] as usize;
                lower[row * stride + label] = scales[row].to_units(f32x4::splat(simd, own[row]))[0] as u8;
                self.shortlist.add(row, label, own[row], upper[row]);
            }
            let bounds = candidate_bounds(simd, panels.root(), scored, slots, labels[row]);
            let scores = f32x4::load_array(simd, scored[0]);
            let errors = f32x4::load_array(simd, scored[1]);
            let uppers = panels.padded_uppers(simd, scores, errors, [&self.encoded.metas[row]; 4]).to_array();
            for lane in set_bits(bounds.simd_le(upper[row]).to_bitmask()) {
                self.shortlist.add(row, slots[lane] as usize, bounds[lane], uppers[lane]);
                upper[row] = upper[row].min(uppers[lane]);
            }
        }
    }

    /// Scores all centres for the lost rows, and gives them new rulers and bounds.
    fn by_panels(&mut self) -> Result<()> {
        let PassContext { panels, context, stride, .. } = self.shared;
        let scratch = &mut *self.scratch;
        let count = panels.grouping.members.len();
        let Bounds { upper, scales, lower, .. } = &mut self.bounds;
        let scores = ensure_len(&mut scratch.panel_scores, count.div_ceil(16))?;
        let roots = ensure_len(&mut scratch.roots, 16 * scores.len())?.as_chunks_mut().0;
        self.shortlist.distances += (scratch.full_search.len() * count) as u64;
        scratch.shortlisted.extend_from_slice(&scratch.full_search);
        let mut poller = context.exec.poller();
        for rows in scratch.full_search.chunks(16) {
            poller.tick(count * context.rows.row_size())?;
            panels.score(&self.encoded, rows, 0..scores.len(), scores);
            vectorized!(
                panels.cpu,
                |simd| for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                    let upper_of = |slot: usize| {
                        panels.padded_upper(
                            slot,
                            scores[slot / 16][lane].0[slot % 16],
                            &self.encoded.metas[row],
                        )
                    };
                    let (likely, typical) = bound_all(simd, panels, scores, lane, roots);
                    let limit = upper_of(likely);
                    // A longer ruler is coarser. A shorter one has far centres scored again sooner.
                    let scale = BoundScale::covering((1.75 * typical).max(1.25 * limit));
                    upper[row] = limit;
                    scales[row] = scale;
                    let bounds = lower[row * stride..][..*stride].as_chunks_mut().0;

                    // One branch on the contenders of four panels is mispredicted less often than four.
                    for (first, (bounds, roots)) in
                        (0..).step_by(64).zip(bounds.chunks_mut(4).zip(roots.chunks(4)))
                    {
                        let mut within = 0;
                        for (panel, (bounds, roots)) in bounds.iter_mut().zip(roots).enumerate() {
                            let roots = f32x16::load_array_ref(simd, roots);
                            *bounds = scale.bounds(roots);
                            within |= roots.simd_le(limit.min(NO_CENTER / 2.0)).to_bitmask() << (16 * panel);
                        }
                        for offset in set_bits(within) {
                            let candidate_upper = upper_of(first + offset);
                            self.shortlist.add(
                                row,
                                first + offset,
                                roots.as_flattened()[offset],
                                candidate_upper,
                            );
                            upper[row] = upper[row].min(candidate_upper);
                        }
                    }
                    // A lane without a centre must never be listed as a rival, whatever the row holds.
                    bounds.as_flattened_mut()[count..].fill(FAR);
                }
            );
        }
        Ok(())
    }
}

/// The lower bounds of four scored rivals. The row's `own` centre, which only fills a four, is out of reach.
#[inline(always)]
fn candidate_bounds<S: Simd>(
    simd: S,
    root: Root,
    [scores, errors]: &[[f32; 4]; 2],
    slots: &[u32; 4],
    own: u32,
) -> f32x4<S> {
    let bounds = root.lower_bound(f32x4::load_array_ref(simd, scores)) - f32x4::load_array_ref(simd, errors);
    u32x4::load_array_ref(simd, slots).simd_eq(own).select(f32x4::splat(simd, NO_CENTER), bounds)
}

/// Writes a row's lower bound for every centre. Returns the centre with about the lowest, and about their
/// geometric mean, which is the mean of their bits.
#[inline(always)]
fn bound_all<S: Simd>(
    simd: S,
    panels: &Panels,
    scores: &[[Scores; 16]],
    lane: usize,
    lower: &mut [[f32; 16]],
) -> (usize, f32) {
    let count = panels.grouping.members.len();
    let mask = index_bits(count).0;
    let mut slots = i32x16::load_array(simd, std::array::from_fn(|slot| slot as i32));
    let mut lowest = i32x16::splat(simd, i32::MAX);
    let mut octaves = i32x16::splat(simd, 0);
    for (panel, (lower, scores)) in lower.iter_mut().zip(scores).enumerate() {
        let bounds = panels.lower_in_panel(simd, panel, &scores[lane]);
        bounds.store_array(lower);
        let bits = bounds.max(1e-15).bitcast::<i32x16<S>>();
        lowest = lowest.min((bits & !mask) | slots);
        octaves += bits >> 20;
        slots += 16;
    }
    let padding = (16 * scores.len() - count) as i32 * (NO_CENTER.to_bits() >> 20) as i32;
    let typical = octaves.reduce_sum().wrapping_sub(padding) as f32 / count as f32;
    (((lowest.reduce_min() & mask) as usize).min(count - 1), f32::from_bits((typical as u32) << 20))
}
