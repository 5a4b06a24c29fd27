//! One block of rows in one pass. Each step runs over many rows, so that its branches are predictable.

use std::ops::Range;

use fearless_simd::{f32x4, f32x16, i32x4, i32x16, prelude::*, u8x32, u32x4};

use super::rivals::Rivals;
use super::ruler::{FAR, Paths, Ruler};
use crate::assign::{Drift, Worker};
use crate::buffer::{reserve, room};
use crate::error::Result;
use crate::filter::{Coded, NO_CENTER, Panels, Root, Scene, Singles, Sweep, with_pairing};
use crate::kernel::bytes::Products;
use crate::kernel::lanes::index_bits;
use crate::kernel::pairs::Pairing;
use crate::kernel::panel::Scores;
use crate::kernel::scan::{GROW, RowList};
use crate::kernel::{prefetch, set_bits, vectorized};

/// The rivals that are scored at once, which keeps their rows and lists in the first cache.
const BATCH: usize = 512;
/// How many rows ahead the codes are fetched.
const LOOKAHEAD: usize = 8;

pub(super) struct Bounds<'a> {
    pub labels: &'a mut [u32],
    pub reach: &'a mut [f32],
    pub rulers: &'a mut [Ruler],
    pub lower: &'a mut [u8],
}

#[derive(Default)]
pub(super) struct Scratch {
    rivals: Rivals,
    /// For each four of rivals: their scores and their errors.
    scores: Vec<[[f32; 4]; 2]>,
    roots: Vec<f32>,
    /// The fours of rivals of which one is still within reach.
    close: RowList,
    /// By row: the lower bound of its own centre.
    own: Vec<f32>,
    /// The rows that must score all centres.
    lost: Vec<u32>,
    /// The rows that have contenders.
    contested: Vec<u32>,
    panel_scores: Vec<[Scores; 16]>,
}

/// What the blocks of one pass share.
pub(super) struct Round<'a> {
    pub scene: Scene<'a>,
    pub drift: Option<&'a Drift>,
    pub paths: &'a Paths,
    pub panels: &'a Panels<'a>,
    pub singles: Option<Singles>,
    pub most_singles: usize,
    pub stride: usize,
}

impl Round<'_> {
    pub fn visit(
        &self,
        worker: &mut Worker,
        scratch: &mut Scratch,
        block: Range<usize>,
        mut bounds: Bounds,
    ) -> Result<()> {
        let Worker { referee, searcher, ledger, list, rows_visited } = worker;
        match self.drift {
            Some(drift) => vectorized!(self.panels.cpu, simd => self.loosen(simd, drift, &mut bounds, list))?,
            None => list.set(0..block.len())?,
        }
        *rows_visited += list.len() as u64;
        let (coded, sweep) =
            (self.scene.coded(block.clone(), list, &mut searcher.sketch)?, &mut searcher.sweep);
        sweep.begin(block.len())?;
        scratch.lost.clear();
        scratch.contested.clear();
        reserve(&mut scratch.lost, block.len())?;
        reserve(&mut scratch.contested, block.len())?;
        room(&mut scratch.own, block.len())?;
        let mut visit = Visit { round: self, first: block.start, coded, bounds, sweep, scratch };
        match &self.singles {
            Some(singles) => visit.by_pairs(singles, list)?,
            None => visit.scratch.lost.extend_from_slice(list),
        }
        visit.by_panels()?;
        let Bounds { labels, reach, lower, .. } = visit.bounds;
        sweep.settle(referee, (self.panels, &coded), block.start, &scratch.contested, reach, |row, winner| {
            lower[row * self.stride + winner.slot as usize] = FAR;
            ledger.relabel(block.start + row, &mut labels[row], winner.slot);
        })
    }

    /// Moves the bounds by the drift, and lists the rows for which some centre is no longer ruled out.
    #[inline(always)]
    fn loosen<S: Simd>(
        &self,
        simd: S,
        drift: &Drift,
        bounds: &mut Bounds,
        failing: &mut RowList,
    ) -> Result<()> {
        failing.reset(bounds.reach.len())?;
        let rows = bounds.labels.iter().zip(bounds.reach.iter_mut()).zip(bounds.rulers.iter());
        for (row, (((&own, reach), &ruler), lower)) in
            rows.zip(bounds.lower.chunks_exact_mut(self.stride)).enumerate()
        {
            *reach = (*reach + drift.moves[own as usize]) * GROW;
            let mut least = u8x32::splat(simd, FAR);
            for (lowers, losses) in lower.as_chunks_mut().0.iter_mut().zip(self.paths.losses(ruler)?) {
                let lower =
                    u8x32::load_array_ref(simd, lowers).saturating_sub(u8x32::load_array_ref(simd, losses));
                lower.store_array(lowers);
                least = least.min(lower);
            }
            lower[own as usize] = FAR;
            failing.push_if(row, least.simd_le(ruler.limit(*reach)).any_true());
        }
        Ok(())
    }
}

struct Visit<'a, 'b> {
    round: &'a Round<'a>,
    /// The block's first row.
    first: usize,
    coded: Coded<'a>,
    bounds: Bounds<'b>,
    sweep: &'a mut Sweep,
    scratch: &'a mut Scratch,
}

impl Visit<'_, '_> {
    /// Scores each row's own centre, and then the centres that are still within its reach.
    fn by_pairs(&mut self, singles: &Singles, rows: &[u32]) -> Result<()> {
        let (panels, mut pace) = (self.round.panels, self.round.scene.team.pace());
        for rows in rows.chunks((1 << 12) / self.coded.stride + 16) {
            with_pairing!(panels, simd, P => self.tighten::<_, P>(simd, singles, rows));
            let mut rows = rows.iter().copied();
            while rows.len() > 0 {
                let count = vectorized!(panels.cpu, simd => self.list_rivals(simd, &mut rows))?;
                pace.spend(count * self.coded.stride)?;
                room(&mut self.scratch.scores, count)?;
                self.scratch.close.reset(count)?;
                with_pairing!(panels, simd, P => self.score_rivals::<_, P>(simd, singles, count));
                vectorized!(panels.cpu, simd => self.renew(simd, count));
                vectorized!(panels.cpu, simd => self.enter_close(simd, count));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn tighten<S: Products, P: Pairing>(&mut self, simd: S, singles: &Singles, rows: &[u32]) {
        let (panels, coded, pairs) = (self.round.panels, self.coded, singles.with(self.coded));
        let (labels, reach) = (&*self.bounds.labels, &mut *self.bounds.reach);
        let own = &mut self.scratch.own[..reach.len()];
        for first in (0..rows.len()).step_by(4) {
            if coded.stride > 32 {
                rows.iter().skip(first + LOOKAHEAD).take(4).for_each(|&row| prefetch(coded.row(row)));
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
            let notes = [&coded.notes[a], &coded.notes[b], &coded.notes[c], &coded.notes[d]];
            let known = f32x4::load_array(simd, [reach[a], reach[b], reach[c], reach[d]]);
            let reaches = panels.reaches(simd, scores, errors, notes).min(known).to_array();
            let lower = (panels.lower(scores) - errors).to_array();
            for (lane, row) in [a, b, c, d].into_iter().enumerate() {
                (reach[row], own[row]) = (reaches[lane], lower[lane]);
            }
        }
        self.sweep.distances += rows.len() as u64;
    }

    /// Takes rows until their rivals fill a batch. Returns the number of fours.
    #[inline(always)]
    fn list_rivals<S: Simd>(&mut self, simd: S, rows: &mut impl Iterator<Item = u32>) -> Result<usize> {
        let (&Round { stride, most_singles, .. }, Scratch { rivals, lost, .. }) =
            (self.round, &mut *self.scratch);
        let (rulers, reach, lower) = (&*self.bounds.rulers, &*self.bounds.reach, &*self.bounds.lower);
        let (labels, mut listing) = (&*self.bounds.labels, rivals.begin(BATCH, stride)?);
        for row in rows.map(|row| row as usize) {
            let (limit, bounds) = (rulers[row].limit(reach[row]), &lower[row * stride..][..stride]);
            if limit == FAR || !listing.add(simd, (row as u32, labels[row]), bounds, limit, most_singles) {
                lost.push(row as u32);
            } else if listing.len >= BATCH {
                break;
            }
        }
        self.sweep.distances += listing.len as u64;
        Ok(listing.finish())
    }

    #[inline(always)]
    fn score_rivals<S: Products, P: Pairing>(&mut self, simd: S, singles: &Singles, count: usize) {
        let (pairs, (rows, slots)) = (singles.with(self.coded), self.scratch.rivals.fours(count));
        for ((&row, &slots), kept) in rows.iter().zip(slots).zip(&mut self.scratch.scores) {
            let (scores, errors) = pairs.score::<S, P>(simd, [row; 4], slots);
            *kept = [scores.to_array(), errors.to_array()];
        }
    }

    /// Renews the rivals' bounds, and lists the fours of which one is still within reach.
    #[inline(always)]
    fn renew<S: Simd>(&mut self, simd: S, count: usize) {
        let (&Round { panels, stride, .. }, (rows, slots)) = (self.round, self.scratch.rivals.fours(count));
        let (reach, lower) = (&*self.bounds.reach, &mut *self.bounds.lower);
        let (labels, rulers) = (&self.bounds.labels[..reach.len()], &self.bounds.rulers[..reach.len()]);
        let (root, mut close) = (panels.root(), std::mem::take(&mut self.scratch.close));
        for (index, ((&row, slots), scored)) in rows.iter().zip(slots).zip(&self.scratch.scores).enumerate() {
            let row = row as usize;
            let bounds = rival_bounds(simd, root, scored, slots, labels[row]);
            let steps = rulers[row].steps(bounds).to_int::<i32x4<S>>();
            close.push_if(index, bounds.simd_le(reach[row]).any_true());
            for (&slot, steps) in slots.iter().zip(steps.to_array()) {
                lower[row * stride + slot as usize] = steps as u8;
            }
        }
        self.scratch.close = close;
    }

    /// Enters the rivals that are still within reach, and their rows' own centres.
    #[inline(always)]
    fn enter_close<S: Simd>(&mut self, simd: S, count: usize) {
        let (&Round { panels, stride, scene, .. }, Bounds { labels, reach, rulers, lower }) =
            (self.round, &mut self.bounds);
        let Scratch { rivals, scores, close, own, contested, .. } = &mut *self.scratch;
        let (rows, slots) = rivals.fours(count);
        for index in close.iter().map(|&index| index as usize) {
            let (row, slots, scored) = (rows[index] as usize, &slots[index], &scores[index]);
            if contested.last() != Some(&rows[index]) {
                contested.push(rows[index]);
                // The referee or the sums will most likely want it.
                scene.rows.prefetch(self.first + row);
                let label = labels[row] as usize;
                lower[row * stride + label] = rulers[row].steps(f32x4::splat(simd, own[row]))[0] as u8;
                self.sweep.enter(row, label, own[row], reach[row]);
            }
            let bounds = rival_bounds(simd, panels.root(), scored, slots, labels[row]);
            let (scores, errors) = (f32x4::load_array(simd, scored[0]), f32x4::load_array(simd, scored[1]));
            let offers = panels.reaches(simd, scores, errors, [&self.coded.notes[row]; 4]).to_array();
            for lane in set_bits(bounds.simd_le(reach[row]).to_bitmask()) {
                self.sweep.enter(row, slots[lane] as usize, bounds[lane], offers[lane]);
                reach[row] = reach[row].min(offers[lane]);
            }
        }
    }

    /// Scores all centres for the lost rows, and gives them new rulers and bounds.
    fn by_panels(&mut self) -> Result<()> {
        let (Round { panels, scene, stride, .. }, scratch) = (self.round, &mut *self.scratch);
        let (count, Bounds { reach, rulers, lower, .. }) = (panels.grouping.members.len(), &mut self.bounds);
        let scores = room(&mut scratch.panel_scores, count.div_ceil(16))?;
        let roots = room(&mut scratch.roots, 16 * scores.len())?.as_chunks_mut().0;
        self.sweep.distances += (scratch.lost.len() * count) as u64;
        scratch.contested.extend_from_slice(&scratch.lost);
        let mut pace = scene.team.pace();
        for rows in scratch.lost.chunks(16) {
            pace.spend(count * scene.rows.row_size())?;
            panels.score(&self.coded, rows, 0..scores.len(), scores);
            vectorized!(panels.cpu, simd => for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                let offer = |slot: usize| panels.reach(slot, scores[slot / 16][lane].0[slot % 16], &self.coded.notes[row]);
                let (likely, typical) = bound_all(simd, panels, scores, lane, roots);
                let limit = offer(likely);
                // A longer ruler is coarser. A shorter one has far centres scored again sooner.
                let ruler = Ruler::covering((1.75 * typical).max(1.25 * limit));
                (reach[row], rulers[row]) = (limit, ruler);
                let bounds = lower[row * stride..][..*stride].as_chunks_mut().0;

                // One branch on the contenders of four panels is mispredicted less often than four.
                for (first, (bounds, roots)) in (0..).step_by(64).zip(bounds.chunks_mut(4).zip(roots.chunks(4))) {
                    let mut within = 0;
                    for (panel, (bounds, roots)) in bounds.iter_mut().zip(roots).enumerate() {
                        let roots = f32x16::load_array_ref(simd, roots);
                        *bounds = ruler.bounds(roots);
                        within |= roots.simd_le(limit.min(NO_CENTER / 2.0)).to_bitmask() << (16 * panel);
                    }
                    for offset in set_bits(within) {
                        let offered = offer(first + offset);
                        self.sweep.enter(row, first + offset, roots.as_flattened()[offset], offered);
                        reach[row] = reach[row].min(offered);
                    }
                }
                // A lane without a centre must never be listed as a rival, whatever the row holds.
                bounds.as_flattened_mut()[count..].fill(FAR);
            });
        }
        Ok(())
    }
}

/// The lower bounds of four scored rivals. The row's `own` centre, which only fills a four, is out of reach.
#[inline(always)]
fn rival_bounds<S: Simd>(
    simd: S,
    root: Root,
    [scores, errors]: &[[f32; 4]; 2],
    slots: &[u32; 4],
    own: u32,
) -> f32x4<S> {
    let bounds = root.lower(f32x4::load_array_ref(simd, scores)) - f32x4::load_array_ref(simd, errors);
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
    let (mask, mut slots) =
        (index_bits(count).0, i32x16::load_array(simd, std::array::from_fn(|slot| slot as i32)));
    let (mut lowest, mut octaves) = (i32x16::splat(simd, i32::MAX), i32x16::splat(simd, 0));
    for (panel, (lower, scores)) in lower.iter_mut().zip(scores).enumerate() {
        let bounds = panels.lower_in_panel(simd, panel, &scores[lane]);
        bounds.store_array(lower);
        let bits = bounds.max(1e-15).bitcast::<i32x16<S>>();
        lowest = lowest.min((bits & !mask) | slots);
        octaves += bits >> 20;
        slots += 16;
    }
    let vacant = (16 * scores.len() - count) as i32 * (NO_CENTER.to_bits() >> 20) as i32;
    let typical = octaves.reduce_sum().wrapping_sub(vacant) as f32 / count as f32;
    (((lowest.reduce_min() & mask) as usize).min(count - 1), f32::from_bits((typical as u32) << 20))
}
