//! Hamerly's algorithm (2010).
//!
//! Invariant: `upper` is at least the distance from a row to its own centre, and `lower` is at most the
//! distance to any other. A row keeps its label if `upper` is below `lower`, or below half the gap from
//! its centre to the nearest other one.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::audit::runner_up;
use super::drift::for_each_center_costs;
use super::{Assigner, Drift, Pass, Worker};
use crate::buffer::{Buffer, zeros};
use crate::error::Result;
use crate::filter::{Form, Search};
use crate::history::Work;
use crate::kernel::scan::{GROW, RowList, SHRINK, lookup, table_len};
use crate::kernel::vectorized;

/// The gaps cost k^2 of the referee's distances, which pays only with this many rows to a centre.
const ROWS_FOR_GAPS: usize = 128;

pub(super) struct Hamerly {
    upper: Buffer<f32>,
    lower: Buffer<f32>,
}

struct Bounds<'a> {
    labels: &'a mut [u32],
    upper: &'a mut [f32],
    lower: &'a mut [f32],
}

impl Hamerly {
    pub const BYTES_PER_ROW: usize = 8;

    pub fn new(n_rows: usize) -> Result<Self> {
        let len = n_rows.next_multiple_of(32);
        Ok(Self { upper: Buffer::zeroed(len)?, lower: Buffer::zeroed(len)? })
    }
}

impl Assigner for Hamerly {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        let (scene, count, size) = (&pass.scene, pass.centers.len(), pass.block_size());
        let grouping = Search::grouping(scene, pass.centers)?;
        let search = Search::new(*scene, pass.centers, &grouping)?;
        let mut half_gaps = zeros(table_len(count))?;
        if pass.drift.is_some() && count * ROWS_FOR_GAPS <= scene.rows.len() && !scene.rows.is_sparse() {
            for_each_center_costs(scene, pass.centers, half_gaps.iter_mut(), |half_gap, costs| {
                *half_gap = scene.frame.below(costs.iter().copied().fold(f64::INFINITY, f64::min)) / 2.0;
            })?;
        }
        // One of the referee's distances costs as much as this many of the filter's.
        let tighten = match scene.sketch.form {
            Form::Referee => true,
            Form::Lanes => count >= 512,
            Form::Floats | Form::Bytes | Form::Entries => count >= 64,
        };
        let shares =
            labels.chunks_mut(size).zip(self.upper.chunks_mut(size).zip(self.lower.chunks_mut(size)));
        pass.run(size, shares, |worker, (), block, (labels, (upper, lower))| {
            let mut bounds = Bounds { labels, upper, lower };
            if let Some(drift) = pass.drift {
                worker.list.reset(bounds.labels.len())?;
                vectorized!(scene.team.cpu, simd => bounds.loosen(simd, drift, &half_gaps, &mut worker.list));
                worker.list.cut_at(block.len());
                if tighten {
                    bounds.tighten(pass, worker, block.clone(), &half_gaps)?;
                }
            } else {
                worker.list.set(0..block.len())?;
            }
            let Bounds { labels, upper, lower } = bounds;
            worker.search(
                &search,
                block,
                labels,
                #[inline(always)]
                move |row, found| {
                    (upper[row], lower[row]) = (found.upper, found.lower);
                },
            )
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        f64::from(self.upper[row]) >= distances[label]
            && f64::from(self.lower[row]) <= runner_up(label, distances)
    }
}

impl Bounds<'_> {
    /// Moves the bounds by the drift, and adds to `failing` the rows for which they no longer decide.
    #[inline(always)]
    fn loosen<S: Simd>(&mut self, simd: S, drift: &Drift, half_gaps: &[f32], failing: &mut RowList) {
        // A local list stays in registers.
        let mut listing = std::mem::take(failing);

        let (largest, (fastest, second), moves) =
            (f32x16::splat(simd, drift.largest), drift.fastest, &drift.moves[..]);
        let bounds = self.upper.as_chunks_mut().0.iter_mut().zip(self.lower.as_chunks_mut().0);
        for (index, (labels, (uppers, lowers))) in self.labels.as_chunks().0.iter().zip(bounds).enumerate() {
            let others = u32x16::load_array_ref(simd, labels)
                .simd_eq(fastest)
                .select(f32x16::splat(simd, second), largest);
            let upper = (f32x16::load_array_ref(simd, uppers) + lookup(simd, moves, labels)) * GROW;
            let lower = (f32x16::load_array_ref(simd, lowers) - others) * SHRINK;
            upper.store_array(uppers);
            lower.store_array(lowers);
            let fails = upper.simd_ge(lower.max(lookup(simd, half_gaps, labels)));
            listing.push_bits(simd, 16 * index, fails.to_bitmask() as u16);
        }
        *failing = listing;
    }

    /// Makes the listed rows' upper bounds exact, and drops the rows that this settles.
    fn tighten(
        &mut self,
        pass: &Pass,
        worker: &mut Worker,
        block: Range<usize>,
        half_gaps: &[f32],
    ) -> Result<()> {
        for (index, row) in worker.list.iter().map(|&row| row as usize).enumerate() {
            if let Some(&ahead) = worker.list.get(index + 4) {
                worker.referee.prefetch(block.start + ahead as usize);
            }
            worker.referee.load(block.start + row)?;
            self.upper[row] = pass.scene.frame.above(worker.referee.estimate(self.labels[row] as usize)?);
        }
        let listed = worker.list.len();
        worker
            .list
            .retain(|row| self.upper[row] >= self.lower[row].max(half_gaps[self.labels[row] as usize]));
        worker.rows_visited += (listed - worker.list.len()) as u64;
        Ok(())
    }
}
