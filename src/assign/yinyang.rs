//! Ding, Zhao, Shen, Musuvathi and Mytkowicz, "Yinyang k-means" (2015): a bound for each row and
//! group of centres.
//!
//! Invariant, in the [notation](super) of this folder, for every centre `j != a` in group `g`:
//!
//! ```text
//! lower[g][i] - upper[i] <= d(i, j) - d(i, a)
//! ```
//!
//! The bounds come from a `Shortlist`, so they are on distances from the encoded row, and `upper` is the
//! row's cutoff. With `err` for the row's encoding error, a cutoff is an upper bound plus `2 err`. So
//! `lower <= d(i, j) + err` and `upper >= d(i, a) + err`, and in their difference `err` cancels.
//!
//! A pass adds `move[a]` to `upper`, and takes the group's largest move from `lower`.
//!
//! A group is skipped while `lower[g][i] > upper[i]`. In a block of rows, each group is scored against only
//! the rows that need it.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::algorithm::{Assigner, FilterUse, Spec};
use super::drift::Drift;
use super::pass::{Pass, ThreadState};
use super::plan::Shape;
use crate::base::{
    Buffer, ROUND_DOWN, ROUND_UP, Result, WorkCounts, collect, ensure_len, filled, push, zeros,
};
use crate::kernel::scan::{IndexList, lookup};
use crate::kernel::{precondition, vectorized};
use crate::search::{Grouping, Index, PanelBlock, Panels, SearchContext, SearchScratch, SlotOrder};

/// With more groups than this, scanning their bounds costs more than the finer bounds save.
const MAX_GROUPS: usize = 128;

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::Panels,
    bytes: Yinyang::bytes,
    build: |setup| Ok(Box::new(Yinyang::new(&setup.shape)?)),
};

struct Yinyang {
    grouping: Grouping,
    group_of: Vec<u32>,
    block_size: usize,
    upper: Buffer<f32>,
    /// Block after block. Within a block, `lower[group * rows_in_block + row]`.
    lower: Buffer<f32>,
}

struct Bounds<'a> {
    labels: &'a mut [u32],
    upper: &'a mut [f32],
    lower: &'a mut [f32],
}

#[derive(Default)]
struct Scratch {
    min_lower: Vec<f32>,
    /// The group that each row has been scored against already.
    scored_group: Vec<u32>,
    by_own_group: Vec<Vec<u32>>,
    unpruned: IndexList,
}

impl Yinyang {
    /// The panels in each group: as few as let the bounds fit in the budget beside the encoded rows.
    fn span(shape: &Shape) -> usize {
        let groups = (shape.bytes_beside(shape.panel_encoding) / (4 * shape.n_rows.max(1)))
            .saturating_sub(1)
            .clamp(1, MAX_GROUPS);
        shape.n_clusters.div_ceil(16 * groups).min(Grouping::MAX_SPAN)
    }

    fn bytes(shape: &Shape) -> usize {
        shape.n_rows.saturating_mul(4 * shape.n_clusters.div_ceil(16 * Self::span(shape)) + 4)
    }

    fn new(shape: &Shape) -> Result<Self> {
        let Shape { n_rows, n_clusters, .. } = *shape;
        let len = n_rows.next_multiple_of(32);
        let mut grouping = Grouping::by_number(n_clusters)?;
        grouping.span = Self::span(shape);
        let upper = Buffer::zeroed(len)?;
        let lower = Buffer::zeroed(len.saturating_mul(grouping.len()))?;
        Ok(Self { grouping, group_of: zeros(n_clusters)?, block_size: 0, upper, lower })
    }

    fn regroup(&mut self, pass: &Pass) -> Result<()> {
        // The centres of sparse rows are all about equally far apart, and so wide that grouping them would
        // take long.
        if !pass.context.rows.is_sparse() {
            self.grouping = Grouping::by_proximity(pass.centers, self.grouping.span, pass.context.exec)?;
        }
        for (group, members) in (0..).zip(self.grouping.groups()) {
            members.iter().for_each(|&center| self.group_of[center as usize] = group);
        }
        self.block_size = pass.block_size();
        Ok(())
    }
}

impl Assigner for Yinyang {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        if pass.drift.is_none() {
            self.regroup(pass)?;
        }
        let size = self.block_size;
        let n_groups = self.grouping.len();
        let largest_move = |drift: &Drift, members: &[u32]| {
            members.iter().map(|&center| drift.moves[center as usize]).fold(0.0, f32::max)
        };
        let group_moves = match pass.drift {
            Some(drift) => collect(self.grouping.groups().map(|members| largest_move(drift, members)))?,
            None => Vec::new(),
        };
        let index = Index::new(pass.context.scaling, SlotOrder::Given(self.grouping.clone()));
        let panels =
            index.search(pass.context, pass.centers)?.panels().expect("the plan gives this algorithm panels");
        let shared = YinyangPass {
            context: pass.context,
            drift: pass.drift,
            panels,
            group_of: &self.group_of,
            group_moves,
        };
        let chunks = labels
            .chunks_mut(size)
            .zip(self.upper.chunks_mut(size).zip(self.lower.chunks_mut(size * n_groups)));
        pass.for_each_block(size, chunks, |thread, scratch, block, (labels, (upper, lower))| {
            shared.visit(thread, scratch, block, Bounds { labels, upper, lower })
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let first = row - row % self.block_size;
        let len = self.block_size.min(self.upper.len() - first);
        (0..distances.len()).filter(|&center| center != label).all(|center| {
            let lower =
                self.lower[first * self.grouping.len() + self.group_of[center] as usize * len + row - first];
            f64::from(lower) - f64::from(self.upper[row]) <= distances[center] - distances[label]
        })
    }
}

/// What the blocks of one pass share.
struct YinyangPass<'a> {
    context: SearchContext<'a>,
    drift: Option<&'a Drift>,
    panels: &'a Panels,
    group_of: &'a [u32],
    group_moves: Vec<f32>,
}

impl YinyangPass<'_> {
    fn visit(
        &self,
        thread: &mut ThreadState,
        scratch: &mut Scratch,
        block: Range<usize>,
        mut bounds: Bounds,
    ) -> Result<()> {
        let cpu = self.context.exec.cpu;
        let grouping = &self.panels.grouping;
        let len = bounds.upper.len();
        if let Some(drift) = self.drift {
            let min_lower = ensure_len(&mut scratch.min_lower, len)?;
            thread.list.reset(len)?;
            vectorized!(cpu, |simd| {
                bounds.apply_drift(simd, drift, &self.group_moves, min_lower, &mut thread.list)
            });
            thread.list.cut_at(block.len());
        } else {
            bounds.upper.fill(f32::INFINITY);
            thread.list.set(0..block.len())?;
        }
        if thread.list.is_empty() {
            return Ok(());
        }
        thread.rows_visited += thread.list.len() as u64;
        let ThreadState { referee, search_scratch, list, changes, .. } = thread;
        let SearchScratch { encode, panels: scan, shortlist, .. } = search_scratch;
        let encoded = &PanelBlock::new(&self.context, self.panels, block.clone(), list, encode)?;
        shortlist.begin(len)?;
        let scored_group = ensure_len(&mut scratch.scored_group, len)?;
        let poller = &mut self.context.exec.poller();
        if self.drift.is_some() {
            // A row's own group comes first, since that lowers its `upper` most.
            if scratch.by_own_group.is_empty() {
                scratch.by_own_group = filled(grouping.len(), Vec::new())?;
            }
            for &row in list.iter() {
                scored_group[row as usize] = self.group_of[bounds.labels[row as usize] as usize];
                push(&mut scratch.by_own_group[scored_group[row as usize] as usize], row)?;
            }
            for (group, (rows, lower)) in
                scratch.by_own_group.iter_mut().zip(bounds.lower.chunks_exact_mut(len)).enumerate()
            {
                shortlist.score_group(scan, encoded, group, rows, (bounds.upper, lower), poller)?;
                rows.clear();
            }
        }
        let unpruned = &mut scratch.unpruned;
        for (group, lower) in bounds.lower.chunks_exact_mut(len).enumerate() {
            if self.drift.is_some() {
                unpruned.reset(len)?;
                vectorized!(cpu, |simd| list_unpruned(
                    simd,
                    group as u32,
                    scored_group,
                    bounds.upper,
                    lower,
                    unpruned
                ));
                unpruned.cut_at(block.len());
            } else {
                unpruned.set(0..block.len())?;
            }
            shortlist.score_group(scan, encoded, group, unpruned, (bounds.upper, lower), poller)?;
        }
        shortlist.settle(referee, encoded, list, bounds.upper, poller, |row, winner| {
            let center = grouping.members[winner.slot as usize];
            bounds.lower[self.group_of[center as usize] as usize * len + row] = winner.rest_of_group;
            changes.relabel(block.start + row, &mut bounds.labels[row], center);
        })
    }
}

impl Bounds<'_> {
    /// Moves the bounds by the drift, sixteen rows at a time.
    ///
    /// ```text
    /// for each row i:
    ///     for each group g: lower[g][i] -= group_moves[g]
    ///     upper[i] += move[a]
    ///     if min over g of lower[g][i] <= upper[i]: failing.push(i)
    /// ```
    #[inline(always)]
    fn apply_drift<S: Simd>(
        &mut self,
        simd: S,
        drift: &Drift,
        group_moves: &[f32],
        min_lower: &mut [f32],
        failing: &mut IndexList,
    ) {
        precondition!(self.upper.len().is_multiple_of(16) && min_lower.len() == self.upper.len());
        precondition!(self.lower.len() == group_moves.len() * self.upper.len());
        min_lower.fill(f32::MAX);
        for (lower, &moved) in self.lower.chunks_exact_mut(min_lower.len()).zip(group_moves) {
            for (lowers, min_lower) in lower.as_chunks_mut().0.iter_mut().zip(min_lower.as_chunks_mut().0) {
                let lower = (f32x16::load_array_ref(simd, lowers) - moved) * ROUND_DOWN;
                lower.store_array(lowers);
                lower.min(f32x16::load_array_ref(simd, min_lower)).store_array(min_lower);
            }
        }

        let rows =
            self.labels.as_chunks().0.iter().zip(self.upper.as_chunks_mut().0).zip(min_lower.as_chunks().0);
        for (index, ((labels, uppers), min_lower)) in rows.enumerate() {
            let upper =
                (f32x16::load_array_ref(simd, uppers) + lookup(simd, &drift.moves, labels)) * ROUND_UP;
            upper.store_array(uppers);
            failing.push_bits(
                simd,
                16 * index,
                f32x16::load_array_ref(simd, min_lower).simd_le(upper).to_bitmask() as u16,
            );
        }
    }
}

/// `for each row i: if scored_group[i] != group and lower[i] <= upper[i]: unpruned.push(i)`
#[inline(always)]
fn list_unpruned<S: Simd>(
    simd: S,
    group: u32,
    scored_group: &[u32],
    upper: &[f32],
    lower: &[f32],
    unpruned: &mut IndexList,
) {
    precondition!(
        upper.len().is_multiple_of(16) && lower.len() == upper.len() && scored_group.len() == upper.len()
    );
    let rows = scored_group.as_chunks().0.iter().zip(upper.as_chunks().0).zip(lower.as_chunks().0);
    for (index, ((scored_group, upper), lower)) in rows.enumerate() {
        let within = f32x16::load_array_ref(simd, lower).simd_le(f32x16::load_array_ref(simd, upper));
        let fresh = !u32x16::load_array_ref(simd, scored_group).simd_eq(group);
        unpruned.push_bits(simd, 16 * index, (within & fresh).to_bitmask() as u16);
    }
}
