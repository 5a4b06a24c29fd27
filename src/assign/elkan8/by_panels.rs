//! Rows with many candidates: all centres are scored, a panel at a time.

use fearless_simd::{f32x16, i32x16, prelude::*};

use super::block::{BlockSearch, Bounds, Elkan8Pass};
use super::bound_scale::{BoundScale, FAR};
use crate::base::alloc::ensure_len;
use crate::base::error::Result;
use crate::kernel::panel::Scores;
use crate::kernel::panel::index_bits;
use crate::kernel::{precondition, set_bits, vectorized};
use crate::search::panels::{NO_CENTER, Panels};

impl BlockSearch<'_, '_> {
    /// Scores all centres for the rows of `full_search`, and gives them new scales and bounds.
    pub fn by_panels(&mut self) -> Result<()> {
        let Elkan8Pass { panels, context, stride, .. } = self.shared;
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
            vectorized!(panels.cpu, |simd| {
                for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                    let meta = &self.encoded.metas[row];
                    let upper_of =
                        |slot: usize| panels.padded_upper(slot, scores[slot / 16][lane].0[slot % 16], meta);
                    let (likely, typical) = bound_all(simd, panels, scores, lane, roots);
                    let limit = upper_of(likely);
                    // A longer range is coarser. A shorter one has far centres scored again sooner.
                    let scale = BoundScale::covering((1.75 * typical).max(1.25 * limit));
                    upper[row] = limit;
                    scales[row] = scale;
                    let bounds = lower[row * stride..][..*stride].as_chunks_mut().0;

                    // One branch on the candidates of four panels is mispredicted less often than four.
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
                            let slot = first + offset;
                            let padded = upper_of(slot);
                            self.shortlist.add(row, slot, roots.as_flattened()[offset], padded);
                            upper[row] = upper[row].min(padded);
                        }
                    }
                    // A lane without a centre must never be listed as a candidate, whatever the row holds.
                    bounds.as_flattened_mut()[count..].fill(FAR);
                }
            });
        }
        Ok(())
    }
}

/// Writes a row's lower bound for every centre. Returns two guesses, which change only the time.
///
/// ```text
/// for each centre j: lower[j] = lower_in_panel(scores[j])
/// return about argmin(lower), and about their geometric mean, which is the mean of their bits
/// ```
#[inline(always)]
fn bound_all<S: Simd>(
    simd: S,
    panels: &Panels,
    scores: &[[Scores; 16]],
    lane: usize,
    lower: &mut [[f32; 16]],
) -> (usize, f32) {
    precondition!(lane < 16 && lower.len() == scores.len());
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
