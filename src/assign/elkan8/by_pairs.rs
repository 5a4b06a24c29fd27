//! Rows with few candidates: each is scored as a single pair, four at a time.

use fearless_simd::{f32x4, i32x4, prelude::*, u32x4};

use super::block::{BlockSearch, Bounds, Elkan8Pass, Scratch};
use super::bound_scale::FAR;
use crate::base::alloc::ensure_len;
use crate::base::error::Result;
use crate::kernel::int8::Products;
use crate::kernel::pairs::Pairing;
use crate::kernel::{prefetch, set_bits, vectorized};
use crate::search::pairs::{PairCenters, with_pairing};
use crate::search::panels::{NO_CENTER, RootRule};

/// The candidates that are scored at once, which keeps their rows and lists in the first cache.
const BATCH: usize = 512;

/// How many rows ahead the encoded rows are fetched.
const LOOKAHEAD: usize = 8;

impl BlockSearch<'_, '_> {
    /// Scores each row's own centre, and then the centres that are still not ruled out.
    pub fn by_pairs(&mut self, pair_centers: &PairCenters, rows: &[u32]) -> Result<()> {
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
                vectorized!(panels.cpu, |simd| self.shortlist_close(simd, count));
            }
        }
        Ok(())
    }

    /// Scores each row's own centre: `upper = min(upper, its padded upper bound)`, and `own` is
    /// its lower bound.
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

    /// Takes rows until their candidates fill a batch. Returns the number of fours.
    #[inline(always)]
    fn list_candidates<S: Simd>(&mut self, simd: S, rows: &mut impl Iterator<Item = u32>) -> Result<usize> {
        let &Elkan8Pass { stride, max_pairs, .. } = self.shared;
        let Scratch { candidates, full_search, .. } = &mut *self.scratch;
        let scales = &*self.bounds.scales;
        let upper = &*self.bounds.upper;
        let lower = &*self.bounds.lower;
        let labels = &*self.bounds.labels;
        let mut builder = candidates.begin(BATCH, stride)?;
        for row in rows.map(|row| row as usize) {
            let limit = scales[row].limit(upper[row]);
            let bounds = &lower[row * stride..][..stride];
            if limit == FAR || !builder.add(simd, row as u32, labels[row], bounds, limit, max_pairs) {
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

    /// Writes the scored candidates' bytes, and lists as `close` the fours in which some `lower <= upper`.
    #[inline(always)]
    fn renew<S: Simd>(&mut self, simd: S, count: usize) {
        let &Elkan8Pass { panels, stride, .. } = self.shared;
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

    /// Adds to the shortlist the candidates with `lower <= upper`, and their rows' own centres.
    #[inline(always)]
    fn shortlist_close<S: Simd>(&mut self, simd: S, count: usize) {
        let &Elkan8Pass { panels, stride, context, .. } = self.shared;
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
                context.rows.prefetch(self.encoded.first + row);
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
}

/// The lower bounds of four scored candidates. The row's `own` centre, which only fills a four, is ruled out.
#[inline(always)]
fn candidate_bounds<S: Simd>(
    simd: S,
    root: RootRule,
    [scores, errors]: &[[f32; 4]; 2],
    slots: &[u32; 4],
    own: u32,
) -> f32x4<S> {
    let bounds = root.lower_bound(f32x4::load_array_ref(simd, scores)) - f32x4::load_array_ref(simd, errors);
    u32x4::load_array_ref(simd, slots).simd_eq(own).select(f32x4::splat(simd, NO_CENTER), bounds)
}
