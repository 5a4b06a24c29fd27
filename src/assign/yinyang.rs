//! Grouped bounds, after Yinyang k-means (Ding, Zhao, Shen, Musuvathi and Mytkowicz, 2015).
//!
//! Invariant: for each row and group, `lower - reach` is at most the distance to any of the group's centres
//! but the row's own, less the distance to the row's own. A group is skipped while that is positive.
//! For a block of rows, each group meets only the rows that need it.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::{Assigner, Drift, Pass, Worker};
use crate::buffer::{Buffer, collect, filled, push, room, zeros};
use crate::error::Result;
use crate::filter::{Grouping, Panels, Scene};
use crate::history::Work;
use crate::kernel::scan::{GROW, RowList, SHRINK, lookup};
use crate::kernel::vectorized;

pub(super) struct Yinyang {
    grouping: Grouping,
    group_of: Vec<u32>,
    block_size: usize,
    reach: Buffer<f32>,
    /// For each block, for each group, for each row.
    lower: Buffer<f32>,
}

struct Bounds<'a> {
    labels: &'a mut [u32],
    reach: &'a mut [f32],
    lower: &'a mut [f32],
}

#[derive(Default)]
struct Scratch {
    least: Vec<f32>,
    /// The group that each row has met already.
    met: Vec<u32>,
    by_own_group: Vec<Vec<u32>>,
    needy: RowList,
}

impl Yinyang {
    pub fn bytes(n_rows: usize, n_clusters: usize, span: usize) -> usize {
        n_rows.saturating_mul(4 * n_clusters.div_ceil(16 * span) + 4)
    }

    pub fn new(n_rows: usize, n_clusters: usize, span: usize) -> Result<Self> {
        let (len, mut grouping) = (n_rows.next_multiple_of(32), Grouping::by_index(n_clusters)?);
        grouping.span = span;
        let (reach, lower) = (Buffer::zeroed(len)?, Buffer::zeroed(len.saturating_mul(grouping.len()))?);
        Ok(Self { grouping, group_of: zeros(n_clusters)?, block_size: 0, reach, lower })
    }

    fn regroup(&mut self, pass: &Pass) -> Result<()> {
        // Sparse centres are all about as far from each other, and long.
        if !pass.scene.rows.is_sparse() {
            self.grouping = Grouping::by_place(pass.centers, self.grouping.span, pass.scene.team)?;
        }
        for (group, members) in (0..).zip(self.grouping.groups()) {
            members.iter().for_each(|&center| self.group_of[center as usize] = group);
        }
        self.block_size = pass.block_size();
        Ok(())
    }
}

impl Assigner for Yinyang {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        if pass.drift.is_none() {
            self.regroup(pass)?;
        }
        let (size, n_groups) = (self.block_size, self.grouping.len());
        let largest_move = |drift: &Drift, members: &[u32]| {
            members.iter().map(|&center| drift.moves[center as usize]).fold(0.0, f32::max)
        };
        let group_moves = match pass.drift {
            Some(drift) => collect(self.grouping.groups().map(|members| largest_move(drift, members)))?,
            None => Vec::new(),
        };
        let panels = Panels::new(&pass.scene, pass.centers, &self.grouping)?;
        let round =
            Round { scene: pass.scene, drift: pass.drift, panels, group_of: &self.group_of, group_moves };
        let shares = labels
            .chunks_mut(size)
            .zip(self.reach.chunks_mut(size).zip(self.lower.chunks_mut(size * n_groups)));
        pass.run(size, shares, |worker, scratch, block, (labels, (reach, lower))| {
            round.visit(worker, scratch, block, Bounds { labels, reach, lower })
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let first = row - row % self.block_size;
        let len = self.block_size.min(self.reach.len() - first);
        (0..distances.len()).filter(|&center| center != label).all(|center| {
            let lower =
                self.lower[first * self.grouping.len() + self.group_of[center] as usize * len + row - first];
            f64::from(lower) - f64::from(self.reach[row]) <= distances[center] - distances[label]
        })
    }
}

/// What the blocks of one pass share.
struct Round<'a> {
    scene: Scene<'a>,
    drift: Option<&'a Drift>,
    panels: Panels<'a>,
    group_of: &'a [u32],
    group_moves: Vec<f32>,
}

impl Round<'_> {
    fn visit(
        &self,
        worker: &mut Worker,
        scratch: &mut Scratch,
        block: Range<usize>,
        mut bounds: Bounds,
    ) -> Result<()> {
        let (cpu, grouping, len) = (self.panels.cpu, self.panels.grouping, bounds.reach.len());
        if let Some(drift) = self.drift {
            let least = room(&mut scratch.least, len)?;
            worker.list.reset(len)?;
            vectorized!(cpu, simd => bounds.loosen(simd, drift, &self.group_moves, least, &mut worker.list));
            worker.list.cut_at(block.len());
        } else {
            bounds.reach.fill(f32::INFINITY);
            worker.list.set(0..block.len())?;
        }
        if worker.list.is_empty() {
            return Ok(());
        }
        worker.rows_visited += worker.list.len() as u64;
        let coded = self.scene.coded(block.clone(), &worker.list, &mut worker.searcher.sketch)?;
        let (sweep, operands) = (&mut worker.searcher.sweep, (&self.panels, &coded));
        sweep.begin(len)?;
        let (met, mut pace) = (room(&mut scratch.met, len)?, self.scene.team.pace());
        let work_per_row = grouping.span * self.scene.rows.row_size();
        if self.drift.is_some() {
            // A row's own group comes first, since that shortens its reach most.
            if scratch.by_own_group.is_empty() {
                scratch.by_own_group = filled(grouping.len(), Vec::new())?;
            }
            for &row in worker.list.iter() {
                met[row as usize] = self.group_of[bounds.labels[row as usize] as usize];
                push(&mut scratch.by_own_group[met[row as usize] as usize], row)?;
            }
            for (group, (rows, lower)) in
                scratch.by_own_group.iter_mut().zip(bounds.lower.chunks_exact_mut(len)).enumerate()
            {
                pace.spend(rows.len() * work_per_row)?;
                sweep.meet(operands, group, rows, bounds.reach, lower)?;
                rows.clear();
            }
        }
        for (group, lower) in bounds.lower.chunks_exact_mut(len).enumerate() {
            if self.drift.is_some() {
                scratch.needy.reset(len)?;
                vectorized!(cpu, simd => list_needy(simd, group as u32, met, bounds.reach, lower, &mut scratch.needy));
                scratch.needy.cut_at(block.len());
            } else {
                scratch.needy.set(0..block.len())?;
            }
            pace.spend(scratch.needy.len() * work_per_row)?;
            sweep.meet(operands, group, &scratch.needy, bounds.reach, lower)?;
        }
        sweep.settle(&mut worker.referee, operands, block.start, &worker.list, bounds.reach, |row, winner| {
            let center = grouping.members[winner.slot as usize];
            bounds.lower[self.group_of[center as usize] as usize * len + row] = winner.rest;
            worker.ledger.relabel(block.start + row, &mut bounds.labels[row], center);
        })
    }
}

impl Bounds<'_> {
    /// Moves the bounds by the drift, and adds to `failing` the rows for which some group is no longer ruled out.
    #[inline(always)]
    fn loosen<S: Simd>(
        &mut self,
        simd: S,
        drift: &Drift,
        group_moves: &[f32],
        least: &mut [f32],
        failing: &mut RowList,
    ) {
        least.fill(f32::MAX);
        for (lower, &step) in self.lower.chunks_exact_mut(least.len()).zip(group_moves) {
            for (lowers, least) in lower.as_chunks_mut().0.iter_mut().zip(least.as_chunks_mut().0) {
                let lower = (f32x16::load_array_ref(simd, lowers) - step) * SHRINK;
                lower.store_array(lowers);
                lower.min(f32x16::load_array_ref(simd, least)).store_array(least);
            }
        }

        let rows =
            self.labels.as_chunks().0.iter().zip(self.reach.as_chunks_mut().0).zip(least.as_chunks().0);
        for (index, ((labels, reaches), least)) in rows.enumerate() {
            let reach = (f32x16::load_array_ref(simd, reaches) + lookup(simd, &drift.moves, labels)) * GROW;
            reach.store_array(reaches);
            failing.push_bits(
                simd,
                16 * index,
                f32x16::load_array_ref(simd, least).simd_le(reach).to_bitmask() as u16,
            );
        }
    }
}

/// Adds to `needy` the rows that have not met `group` and cannot rule it out.
#[inline(always)]
fn list_needy<S: Simd>(simd: S, group: u32, met: &[u32], reach: &[f32], lower: &[f32], needy: &mut RowList) {
    let rows = met.as_chunks().0.iter().zip(reach.as_chunks().0).zip(lower.as_chunks().0);
    for (index, ((met, reach), lower)) in rows.enumerate() {
        let within = f32x16::load_array_ref(simd, lower).simd_le(f32x16::load_array_ref(simd, reach));
        let fresh = !u32x16::load_array_ref(simd, met).simd_eq(group);
        needy.push_bits(simd, 16 * index, (within & fresh).to_bitmask() as u16);
    }
}
