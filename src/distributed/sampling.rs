//! Draws the same sample from partitioned rows that [`choose`](crate::seed::sample::choose) draws in one
//! process.
//!
//! Selection sampling goes through the active rows of a group in order, and its state depends only on how
//! many it has seen. So it takes three steps:
//!
//! 1. The workers count the active rows of each group in each partition.
//! 2. The client runs the selection over those counts, and notes its state at the start of each partition.
//! 3. The workers resume from those states, and so find the sampled rows of their partitions.
//!
//! For `max_samples` all rows are one group. The hierarchical start has one group for each coarse centre.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::base::{Result, collect, ensure_len, filled, push, zeros};
use crate::data::{RankedRow, Rows};
use crate::exact::Labels;
use crate::exec::{Executor, blocks};
use crate::seed::Chooser;
use crate::source::{Response, RowScans};

const BLOCK: usize = 1 << 12;

/// The number of active rows that `group` has in the partition that begins at `first_row`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RowCount {
    first_row: u64,
    group: u64,
    rows: u64,
}

/// The state of the selection from `group` at the start of the partition that begins at `first_row`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Checkpoint {
    first_row: u64,
    group: u64,
    chooser: Chooser,
}

/// The checkpoints from which at least one row is taken, in the order of their partitions.
#[derive(Serialize, Deserialize)]
pub(crate) struct SamplePlan(#[serde(with = "crate::base::wire")] Vec<Checkpoint>);

/// A partition's first row among all rows, the position of its first sampled row in the sample, and the
/// number of its sampled rows.
pub(crate) type PartitionSample = (u64, u64, u64);

impl SamplePlan {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What each partition contributes to the sample. The plan must be for a single group.
    pub fn partitions(&self) -> Result<Vec<PartitionSample>> {
        let wanted = |index: usize| self.0.get(index).map_or(0, |checkpoint| checkpoint.chooser.wanted);
        let sample = |index: usize| {
            (self.0[index].first_row, wanted(0) - wanted(index), wanted(index) - wanted(index + 1))
        };
        collect((0..self.0.len()).map(sample))
    }
}

/// The result of step 1, for all partitions.
pub(super) struct GroupCounts {
    /// In the order of the partitions.
    counts: Vec<RowCount>,
    /// The number of active rows in each group.
    pub sizes: Vec<usize>,
}

impl GroupCounts {
    pub fn new(mut counts: Vec<RowCount>, n_groups: usize) -> Result<Self> {
        counts.sort_unstable_by_key(|count| count.first_row);
        let mut sizes = zeros(n_groups)?;
        counts.iter().for_each(|count| sizes[count.group as usize] += count.rows as usize);
        Ok(Self { counts, sizes })
    }

    /// Step 2, for the consecutive groups from `first_group` on, which have one of the `choosers` each.
    pub fn plan(&self, first_group: usize, choosers: &mut [Chooser], exec: &Executor) -> Result<SamplePlan> {
        let mut plan = Vec::new();
        for &RowCount { first_row, group, rows } in &self.counts {
            let Some(chooser) = choosers.get_mut((group as usize).wrapping_sub(first_group)) else {
                continue;
            };
            let before = *chooser;
            exec.for_each(16, 0..rows, |_| _ = chooser.takes_next())?;
            if chooser.wanted < before.wanted {
                push(&mut plan, Checkpoint { first_row, group, chooser: before })?;
            }
        }
        Ok(SamplePlan(plan))
    }
}

/// A worker's side of the sampling: one shard, whose `labels` give each row's group.
pub(super) struct GroupedRows<'a> {
    pub scans: RowScans<'a>,
    pub labels: Labels<'a>,
    pub n_groups: usize,
}

impl GroupedRows<'_> {
    /// Step 1. Appends to `counts`.
    pub fn count(&self, counts: &mut Vec<RowCount>) -> Result<()> {
        let mut sizes = zeros::<u64>(self.n_groups)?;
        for (first_row, rows) in self.scans.numbering.partitions(self.scans.rows.len()) {
            self.for_each_active(rows, |_, group| {
                sizes[group as usize] += 1;
                Ok(())
            })?;
            for (group, size) in (0..).zip(&mut sizes).filter(|(_, size)| **size > 0) {
                push(counts, RowCount { first_row, group, rows: std::mem::take(size) })?;
            }
        }
        Ok(())
    }

    /// Step 3. Returns `describe(row, group)` for each sampled row, in order.
    pub fn sampled<T>(
        &self,
        SamplePlan(plan): &SamplePlan,
        describe: impl Fn(usize, u32) -> T,
    ) -> Result<Vec<T>> {
        let mut sampled = Vec::new();
        let mut choosers = filled(self.n_groups, None)?;
        for (first_row, rows) in self.scans.numbering.partitions(self.scans.rows.len()) {
            choosers.fill(None);
            let own = &plan[plan.partition_point(|checkpoint| checkpoint.first_row < first_row)..];
            for checkpoint in own.iter().take_while(|checkpoint| checkpoint.first_row == first_row) {
                choosers[checkpoint.group as usize] = Some(checkpoint.chooser);
            }
            self.for_each_active(rows, |row, group| {
                let taken = choosers[group as usize].as_mut().is_some_and(Chooser::takes_next);
                if taken { push(&mut sampled, describe(row, group)) } else { Ok(()) }
            })?;
        }
        Ok(sampled)
    }

    /// The sampled rows with the values that the user gave. Under cosine they are not normalised.
    pub fn fetch(&self, plan: &SamplePlan) -> Result<Response> {
        let RowScans { rows, numbering, .. } = self.scans;
        let sampled = self.sampled(plan, |row, group| RankedRow {
            row: numbering.number(row),
            key: 1.0,
            label: group.into(),
            effective_weight: rows.effective_weight(row),
        })?;
        RowScans { rows: &Rows { lengths: None, ..*rows }, ..self.scans }.with_values(sampled, usize::MAX)
    }

    fn for_each_active(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<()> {
        let mut scratch = Vec::new();
        self.scans.exec.try_for_each(16 * BLOCK, blocks(range, BLOCK), |block| {
            let groups = ensure_len(&mut scratch, block.len())?;
            self.labels.copy_to(block.clone(), groups);
            let mut active = block.zip(&*groups).filter(|(row, _)| self.scans.rows.is_active(*row));
            active.try_for_each(|(row, &group)| visit(row, group))
        })
    }
}
