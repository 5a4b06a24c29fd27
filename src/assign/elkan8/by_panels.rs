//! The search for rows with many candidates. They are scored against all centres, which renews all their
//! bytes.

use fearless_simd::{f32x16, i32x16, prelude::*};

use super::block::{BlockSearch, Bounds, Elkan8Pass};
use super::byte_bounds::{BoundScale, FAR};
use crate::base::{Result, ensure_len};
use crate::kernel::panel::{Scores, index_bits};
use crate::kernel::{precondition, set_bits, vectorized};
use crate::search::{BATCH_ROWS, NO_CENTER, PanelBlock};

impl BlockSearch<'_, '_> {
    /// Scores all centres for the rows of `full_search`, and gives them new scales and bounds.
    pub fn by_panels(&mut self) -> Result<()> {
        let (&Elkan8Pass { panels, context, stride, .. }, block) = (self.shared, &self.encoded);
        let scratch = &mut *self.scratch;
        let count = panels.n_centers();
        let Bounds { upper, scales, lower, .. } = &mut self.bounds;
        let all_lower = ensure_len(&mut scratch.all_lower, panels.n_panels())?;
        scratch.shortlisted.extend_from_slice(&scratch.full_search);
        let poller = &mut context.exec.poller();
        self.scan.run::<BATCH_ROWS>(
            block,
            &scratch.full_search,
            0..panels.n_panels(),
            poller,
            |rows, scores| {
                vectorized!(block.cpu, |simd| {
                    for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                        let meta = &block.rows.metas[row];
                        let cutoff_of =
                            |slot: usize| block.cutoff(slot, scores[slot / 16][lane].0[slot % 16], meta);
                        let (likely, typical) = bound_all(simd, block, scores, lane, all_lower);
                        let cutoff = cutoff_of(likely);
                        // If the bytes covered a longer range they would be coarser. With a shorter one, the
                        // bounds of far centres would be capped lower, and run out sooner.
                        let scale = BoundScale::covering((1.75 * typical).max(1.25 * cutoff));
                        upper[row] = cutoff;
                        scales[row] = scale;
                        let bytes = lower[row * stride..][..stride].as_chunks_mut().0;

                        // One branch on the candidates of four panels is mispredicted less often than four.
                        for (first, (bytes, lower)) in
                            (0..).step_by(64).zip(bytes.chunks_mut(4).zip(all_lower.chunks(4)))
                        {
                            let mut within = 0;
                            for (panel, (bytes, lower)) in bytes.iter_mut().zip(lower).enumerate() {
                                let lower = f32x16::load_array_ref(simd, lower);
                                *bytes = scale.bounds(lower);
                                within |=
                                    lower.simd_le(cutoff.min(NO_CENTER / 2.0)).to_bitmask() << (16 * panel);
                            }
                            for offset in set_bits(within) {
                                let slot = first + offset;
                                let own_cutoff = cutoff_of(slot);
                                self.shortlist.add(row, slot, lower.as_flattened()[offset], own_cutoff);
                                upper[row] = upper[row].min(own_cutoff);
                            }
                        }
                        // A lane without a centre must never be listed as a candidate, whatever the row
                        // holds.
                        bytes.as_flattened_mut()[count..].fill(FAR);
                    }
                });
                Ok(())
            },
        )
    }
}

/// Writes a row's lower bound for every centre. Returns the likely nearest centre and a typical distance.
/// Those are only guesses, on which no label depends.
///
/// ```text
/// for each centre j: lower[j] = lower_in_panel(scores[j])
/// return about argmin(lower), and about their geometric mean, which is the mean of their floats' bits
/// ```
#[inline(always)]
fn bound_all<S: Simd>(
    simd: S,
    block: &PanelBlock,
    scores: &[[Scores; 16]],
    lane: usize,
    lower: &mut [[f32; 16]],
) -> (usize, f32) {
    precondition!(lane < 16 && lower.len() == scores.len());
    let count = block.panels.n_centers();
    let mask = index_bits(count).0;
    let mut slots = i32x16::load_array(simd, std::array::from_fn(|slot| slot as i32));
    let mut lowest = i32x16::splat(simd, i32::MAX);
    let mut octaves = i32x16::splat(simd, 0);
    for (panel, (lower, scores)) in lower.iter_mut().zip(scores).enumerate() {
        let bounds = block.lower_in_panel(simd, panel, &scores[lane]);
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
