//! Hamerly, "Making k-means even faster" (2010): two bounds for each row.
//!
//! Invariant, in the [notation](super) of this folder:
//!
//! ```text
//! upper[i] >= d(i, a)
//! lower[i] <= d(i, j)        for every j != a
//! ```
//!
//! A search of all centres sets both. A distance changes by at most its centre's move, so they
//! still hold after
//!
//! ```text
//! upper[i] += move[a]
//! lower[i] -= max of move[j] over j != a
//! ```
//!
//! which [`ROUND_UP`] and [`ROUND_DOWN`] round to the safe side. With `half_gap[a] <= gap(a, j) / 2` for
//! every `j != a`, a row keeps its label, and is not read, if `upper[i] < max(lower[i], half_gap[a])`. Proof,
//! for any `j != a`:
//!
//! ```text
//! upper[i] < lower[i]:       d(i, a) <= upper[i] < lower[i] <= d(i, j)
//! upper[i] < half_gap[a]:    d(i, j) >= gap(a, j) - d(i, a) > 2 upper[i] - d(i, a) >= d(i, a)
//! ```
//!
//! Any other row is searched. Where a search is expensive, its `upper[i]` is first tightened by the referee's
//! cost for `a`, and the test is tried again. `half_gap` is left at 0 for sparse rows, and where a centre has
//! fewer than [`ROWS_FOR_GAPS`] rows.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::algorithm::{Assigner, FilterUse, Spec};
use super::audit::runner_up;
use super::drift::{Drift, for_each_center_costs};
use super::pass::{Pass, ThreadState};
use crate::base::{Buffer, ROUND_DOWN, ROUND_UP, Result, WorkCounts, zeros};
use crate::kernel::scan::{IndexList, lookup, table_len};
use crate::kernel::{precondition, vectorized};
use crate::search::Encoding;

/// The gaps cost k^2 of the referee's distances, which pays only with at least this many rows for each
/// centre.
const ROWS_FOR_GAPS: usize = 128;

/// Tightening an upper bound costs one of the referee's distances. It pays from this number of centres on,
/// where a search costs as much.
fn centers_for_tightening(encoding: Encoding) -> usize {
    match (encoding.is_tiled(), encoding.has_panels()) {
        (true, _) => 512,
        (_, true) => 64,
        _ => 0,
    }
}

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::Nearest,
    bytes: |shape| shape.n_rows * 2 * size_of::<f32>(),
    build: |setup| Ok(Box::new(Hamerly::new(setup.shape.n_rows)?)),
};

struct Hamerly {
    upper: Buffer<f32>,
    lower: Buffer<f32>,
    /// Whether the last pass spent one of the referee's distances on each row that it visited.
    tightened: bool,
}

struct Bounds<'a> {
    labels: &'a mut [u32],
    upper: &'a mut [f32],
    lower: &'a mut [f32],
}

impl Hamerly {
    fn new(n_rows: usize) -> Result<Self> {
        let len = n_rows.next_multiple_of(32);
        Ok(Self { upper: Buffer::zeroed(len)?, lower: Buffer::zeroed(len)?, tightened: false })
    }
}

impl Assigner for Hamerly {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let context = &pass.context;
        let count = pass.centers.len();
        let size = pass.block_size();
        let search = pass.search()?;
        let mut half_gaps = zeros(table_len(count))?;
        if pass.drift.is_some() && count * ROWS_FOR_GAPS <= context.rows.len() && !context.rows.is_sparse() {
            for_each_center_costs(context, pass.centers, half_gaps.iter_mut(), |half_gap, costs| {
                *half_gap =
                    context.scaling.lower_bound(costs.iter().copied().fold(f64::INFINITY, f64::min)) / 2.0;
            })?;
        }
        let tighten = pass.drift.is_some() && count >= centers_for_tightening(context.encoded_rows.encoding);
        self.tightened = tighten;
        let chunks =
            labels.chunks_mut(size).zip(self.upper.chunks_mut(size).zip(self.lower.chunks_mut(size)));
        pass.for_each_block(size, chunks, |thread, (), block, (labels, (upper, lower))| {
            let mut bounds = Bounds { labels, upper, lower };
            if let Some(drift) = pass.drift {
                thread.list.reset(bounds.labels.len())?;
                vectorized!(context.exec.cpu, |simd| {
                    bounds.apply_drift(simd, drift, &half_gaps, &mut thread.list)
                });
                thread.list.cut_at(block.len());
                if tighten {
                    bounds.tighten(pass, thread, block.clone(), &half_gaps)?;
                }
            } else {
                thread.list.set(0..block.len())?;
            }
            let Bounds { labels, upper, lower } = bounds;
            thread.search(
                &search,
                block,
                labels,
                #[inline(always)]
                move |row, found| {
                    upper[row] = found.upper;
                    lower[row] = found.lower;
                },
            )
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        f64::from(self.upper[row]) >= distances[label]
            && f64::from(self.lower[row]) <= runner_up(label, distances)
    }

    /// The distances that tightened upper bounds would be needed with any codec.
    fn disputes(&self, work: WorkCounts) -> Option<u64> {
        Some(work.referee_distances.saturating_sub(if self.tightened { work.rows_visited } else { 0 }))
    }
}

impl Bounds<'_> {
    /// Moves the bounds by the drift, sixteen rows at a time.
    ///
    /// ```text
    /// for each row i:
    ///     upper[i] += move[a]
    ///     lower[i] -= if a moved most { the second-largest move } else { the largest }
    ///     if upper[i] >= max(lower[i], half_gaps[a]): failing.push(i)
    /// ```
    #[inline(always)]
    fn apply_drift<S: Simd>(&mut self, simd: S, drift: &Drift, half_gaps: &[f32], failing: &mut IndexList) {
        precondition!(self.labels.len().is_multiple_of(16));
        precondition!(self.upper.len() == self.labels.len() && self.lower.len() == self.labels.len());
        // A local list stays in registers.
        let mut list = std::mem::take(failing);

        let largest = f32x16::splat(simd, drift.largest);
        let Drift { fastest, second_largest, .. } = *drift;
        let moves = &drift.moves[..];
        let bounds = self.upper.as_chunks_mut().0.iter_mut().zip(self.lower.as_chunks_mut().0);
        for (index, (labels, (uppers, lowers))) in self.labels.as_chunks().0.iter().zip(bounds).enumerate() {
            let others = u32x16::load_array_ref(simd, labels)
                .simd_eq(fastest)
                .select(f32x16::splat(simd, second_largest), largest);
            let upper = (f32x16::load_array_ref(simd, uppers) + lookup(simd, moves, labels)) * ROUND_UP;
            let lower = (f32x16::load_array_ref(simd, lowers) - others) * ROUND_DOWN;
            upper.store_array(uppers);
            lower.store_array(lowers);
            let fails = upper.simd_ge(lower.max(lookup(simd, half_gaps, labels)));
            list.push_bits(simd, 16 * index, fails.to_bitmask() as u16);
        }
        *failing = list;
    }

    /// Renews the listed rows' upper bounds by the referee, and drops the rows that then pass the test.
    fn tighten(
        &mut self,
        pass: &Pass,
        thread: &mut ThreadState,
        block: Range<usize>,
        half_gaps: &[f32],
    ) -> Result<()> {
        for (index, row) in thread.list.iter().map(|&row| row as usize).enumerate() {
            if let Some(&ahead) = thread.list.get(index + 4) {
                thread.referee.prefetch(block.start + ahead as usize);
            }
            thread.referee.load(block.start + row)?;
            self.upper[row] =
                pass.context.scaling.upper_bound(thread.referee.estimate(self.labels[row] as usize)?);
        }
        let listed = thread.list.len();
        thread
            .list
            .retain(|row| self.upper[row] >= self.lower[row].max(half_gaps[self.labels[row] as usize]));
        thread.rows_visited += (listed - thread.list.len()) as u64;
        Ok(())
    }
}
