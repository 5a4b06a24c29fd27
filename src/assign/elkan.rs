//! Elkan's algorithm (2003).
//!
//! Invariant: `upper` is at least the distance from a row to its own centre, and `lower[c]` is at most
//! the distance to centre `c`. A centre is skipped if `upper` is below its bound, or below half its gap
//! to the row's centre.

use fearless_simd::{f32x16, prelude::*};

use super::drift::for_each_center_costs;
use super::{Assigner, Pass};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::filter::{Frame, Grouping, Search};
use crate::history::Work;
use crate::kernel::scan::{GROW, RowList, SHRINK};
use crate::kernel::vectorized;
use crate::referee::Referee;

pub(super) struct Elkan {
    upper: Buffer<f32>,
    lower: Buffer<f32>,
    half_gaps: Buffer<f32>,
    /// The number of centres, padded to whole vectors.
    stride: usize,
}

impl Elkan {
    pub fn bytes(n_rows: usize, n_clusters: usize) -> usize {
        (n_rows + n_clusters).saturating_mul(4 * n_clusters.next_multiple_of(16) + 4)
    }

    pub fn new(n_rows: usize, n_clusters: usize) -> Result<Self> {
        let stride = n_clusters.next_multiple_of(16);
        let (lower, half_gaps) =
            (Buffer::zeroed(n_rows.saturating_mul(stride))?, Buffer::zeroed(n_clusters * stride)?);
        Ok(Self { upper: Buffer::zeroed(n_rows)?, lower, half_gaps, stride })
    }
}

impl Assigner for Elkan {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        let (scene, count, stride) = (&pass.scene, pass.centers.len(), self.stride);
        for_each_center_costs(scene, pass.centers, self.half_gaps.chunks_mut(stride), |half_gaps, costs| {
            half_gaps.fill(f32::MAX);
            half_gaps
                .iter_mut()
                .zip(costs)
                .for_each(|(half_gap, &cost)| *half_gap = scene.frame.below(cost) / 2.0);
        })?;
        let rules = Rules { frame: scene.frame, half_gaps: &self.half_gaps, stride };
        let size = pass.block_size().min(((1 << 20) / stride).next_multiple_of(32).max(32));
        let shares = labels
            .chunks_mut(size)
            .zip(self.upper.chunks_mut(size).zip(self.lower.chunks_mut(size * stride)));
        let Some(drift) = pass.drift else {
            let grouping = Grouping::by_index(count)?;
            let search = Search::new(*scene, pass.centers, &grouping)?;
            return pass.run(size, shares, |worker, (), block, (labels, (upper, lower))| {
                let first = block.start;
                worker.list.set(0..block.len())?;
                worker.rows_visited += block.len() as u64;
                search.bound_all(
                    (&mut worker.searcher, &mut worker.referee),
                    block,
                    &worker.list,
                    |row, bounds, referee| {
                        let likely = (0..count).min_by(|&a, &b| bounds[a].total_cmp(&bounds[b])).unwrap_or(0);
                        let label;
                        (label, upper[row]) = rules.settle(referee, likely, 0..count, bounds)?;
                        lower[row * stride..][..count].copy_from_slice(bounds);
                        worker.ledger.relabel(first + row, &mut labels[row], label);
                        Ok(())
                    },
                )
            });
        };
        pass.run(size, shares, |worker, rivals: &mut RowList, block, (labels, (upper, lower))| {
            for (((row, label), upper), lower) in block.zip(labels).zip(upper).zip(lower.chunks_exact_mut(stride)) {
                let own = *label as usize;
                *upper = (*upper + drift.moves[own]) * GROW;
                rivals.reset(stride)?;
                vectorized!(scene.team.cpu, simd => loosen(simd, *upper, lower, &drift.moves, rules.half_gaps(own), rivals));
                rivals.cut_at(count);
                if !rivals.is_empty() {
                    worker.rows_visited += 1;
                    worker.referee.load(row)?;
                    let nearest;
                    (nearest, *upper) = rules.settle(&mut worker.referee, own, rivals.iter().map(|&rival| rival as usize), lower)?;
                    worker.ledger.relabel(row, label, nearest);
                }
            }
            Ok(())
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let mut pairs = self.lower[row * self.stride..].iter().zip(distances);
        f64::from(self.upper[row]) >= distances[label]
            && pairs.all(|(&lower, &distance)| f64::from(lower) <= distance)
    }
}

/// Moves a row's lower bounds by the drift, and adds to `rivals` the centres that are no longer ruled out.
#[inline(always)]
fn loosen<S: Simd>(
    simd: S,
    upper: f32,
    lower: &mut [f32],
    moves: &[f32],
    half_gaps: &[f32],
    rivals: &mut RowList,
) {
    let tables = moves.as_chunks().0.iter().zip(half_gaps.as_chunks().0);
    for (index, (lowers, (moves, half_gaps))) in lower.as_chunks_mut().0.iter_mut().zip(tables).enumerate() {
        let lower = (f32x16::load_array_ref(simd, lowers) - f32x16::load_array_ref(simd, moves)) * SHRINK;
        lower.store_array(lowers);
        let fails = lower.max(f32x16::load_array_ref(simd, half_gaps)).simd_le(upper).to_bitmask();
        if fails != 0 {
            rivals.push_bits(simd, 16 * index, fails as u16);
        }
    }
}

struct Rules<'a> {
    frame: &'a Frame,
    half_gaps: &'a [f32],
    stride: usize,
}

impl Rules<'_> {
    #[inline]
    fn half_gaps(&self, center: usize) -> &[f32] {
        &self.half_gaps[center * self.stride..][..self.stride]
    }

    /// The nearest of `own` and `rivals` to the referee's row, and an upper bound on its distance.
    #[inline]
    fn settle(
        &self,
        referee: &mut Referee,
        own: usize,
        rivals: impl Iterator<Item = usize>,
        lower: &mut [f32],
    ) -> Result<(u32, f32)> {
        let mut holder = referee.offer(own)?;
        let mut upper = self.frame.above(holder.cost);
        lower[own] = self.frame.below(holder.cost);
        for rival in rivals.filter(|&rival| rival != own) {
            if upper >= lower[rival].max(self.half_gaps(holder.center)[rival]) {
                let offer = referee.offer(rival)?;
                lower[rival] = self.frame.below(offer.cost);
                if referee.prefers(offer, holder)? {
                    (holder, upper) = (offer, self.frame.above(offer.cost));
                }
            }
        }
        Ok((holder.center as u32, upper))
    }
}
