//! The search for rows with few candidates. Each candidate is scored by itself, in *fours* that belong to one
//! row.

use fearless_simd::{f32x4, i32x4, prelude::*, u32x4};

use super::block::{BlockSearch, Bounds, Elkan8Pass, Scratch};
use super::byte_bounds::FAR;
use crate::base::{Result, ensure_len};
use crate::kernel::{set_bits, vectorized};
use crate::search::{NO_CENTER, PairCenters, PanelBlock};

/// The number of candidates that are scored at once, which keeps their rows and lists in the L1 cache.
const BATCH: usize = 512;

impl BlockSearch<'_, '_> {
    /// Tightens each row's upper bound by scoring its own centre, and then scores the centres that are still
    /// not ruled out. A row that has too many of those is left for the search of all centres.
    pub fn by_pairs(&mut self, pair_centers: &PairCenters, rows: &[u32]) -> Result<()> {
        let (cpu, stride) = (self.encoded.cpu, self.encoded.rows.stride);
        let mut poller = self.shared.context.exec.poller();
        self.scan.distances += rows.len() as u64;
        for rows in rows.chunks((1 << 12) / stride + 16) {
            self.bound_own(pair_centers, rows)?;
            let mut rows = rows.iter().copied();
            while rows.len() > 0 {
                let count = vectorized!(cpu, |simd| self.list_candidates(simd, &mut rows))?;
                poller.tick(count * stride)?;
                let scores = ensure_len(&mut self.scratch.scores, count)?;
                let (rows, slots) = self.scratch.candidates.fours(count);
                pair_centers.score(
                    &self.encoded,
                    rows.as_flattened(),
                    slots.as_flattened(),
                    scores.as_flattened_mut(),
                );
                self.scratch.close.reset(count)?;
                vectorized!(cpu, |simd| self.renew(simd, count));
                vectorized!(cpu, |simd| self.shortlist_close(simd, count));
            }
        }
        Ok(())
    }

    /// Scores each of `rows` against its own centre. The row's cutoff falls to that centre's, if that is
    /// lower, and `own` becomes the centre's lower bound.
    fn bound_own(&mut self, pair_centers: &PairCenters, rows: &[u32]) -> Result<()> {
        let (block, Scratch { scores, own_slots, own, .. }) = (self.encoded, &mut *self.scratch);
        let slots = ensure_len(own_slots, rows.len())?;
        slots.iter_mut().zip(rows).for_each(|(slot, &row)| *slot = self.bounds.labels[row as usize]);
        let scores = &mut ensure_len(scores, rows.len().div_ceil(4))?.as_flattened_mut()[..rows.len()];
        pair_centers.score(&block, rows, slots, scores);
        for ((&row, &slot), &score) in rows.iter().zip(&*slots).zip(&*scores) {
            let (row, slot) = (row as usize, slot as usize);
            let upper = &mut self.bounds.upper[row];
            *upper = upper.min(block.cutoff(slot, score, &block.rows.metas[row]));
            own[row] = block.lower_bound_of(slot, score);
        }
        Ok(())
    }

    /// Lists the candidates of the next `rows`, until they fill a batch. Returns the number of fours.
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
        self.scan.distances += builder.len as u64;
        Ok(builder.finish())
    }

    /// Renews the byte of each scored candidate, and lists in `close` the fours in which some
    /// `lower <= upper`.
    #[inline(always)]
    fn renew<S: Simd>(&mut self, simd: S, count: usize) {
        let (stride, encoded) = (self.shared.stride, self.encoded);
        let (rows, slots) = self.scratch.candidates.fours(count);
        let upper = &*self.bounds.upper;
        let lower = &mut *self.bounds.lower;
        let labels = &self.bounds.labels[..upper.len()];
        let scales = &self.bounds.scales[..upper.len()];
        let mut close = std::mem::take(&mut self.scratch.close);
        for (index, ((&[row, ..], slots), scored)) in
            rows.iter().zip(slots).zip(&self.scratch.scores).enumerate()
        {
            let row = row as usize;
            let bounds = candidate_bounds(simd, &encoded, scored, slots, labels[row]);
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
        let &Elkan8Pass { stride, .. } = self.shared;
        let Bounds { labels, upper, scales, lower } = &mut self.bounds;
        let Scratch { candidates, scores, close, own, shortlisted, .. } = &mut *self.scratch;
        let (rows, slots) = candidates.fours(count);
        for index in close.iter().map(|&index| index as usize) {
            let row = rows[index][0] as usize;
            let slots = &slots[index];
            let scored = &scores[index];
            if shortlisted.last() != Some(&(row as u32)) {
                shortlisted.push(row as u32);
                let label = labels[row] as usize;
                lower[row * stride + label] = scales[row].to_units(f32x4::splat(simd, own[row]))[0] as u8;
                self.shortlist.add(row, label, own[row], upper[row]);
            }
            let bounds = candidate_bounds(simd, &self.encoded, scored, slots, labels[row]);
            for lane in set_bits(bounds.simd_le(upper[row]).to_bitmask()) {
                let cutoff =
                    self.encoded.cutoff(slots[lane] as usize, scored[lane], &self.encoded.rows.metas[row]);
                self.shortlist.add(row, slots[lane] as usize, bounds[lane], cutoff);
                upper[row] = upper[row].min(cutoff);
            }
        }
    }
}

/// The lower bounds of four scored candidates. The row's `own` centre is only padding there, and is ruled
/// out.
#[inline(always)]
fn candidate_bounds<S: Simd>(
    simd: S,
    block: &PanelBlock,
    scores: &[f32; 4],
    slots: &[u32; 4],
    own: u32,
) -> f32x4<S> {
    let errors = slots.map(|slot| block.panels.errors.as_flattened()[slot as usize]);
    let bounds = block.lower_bound(f32x4::load_array_ref(simd, scores)) - f32x4::load_array(simd, errors);
    u32x4::load_array_ref(simd, slots).simd_eq(own).select(f32x4::splat(simd, NO_CENTER), bounds)
}
