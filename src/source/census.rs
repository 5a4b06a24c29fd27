//! How rows that lie in many partitions are sampled as [`choose`](crate::seed::sample::choose) samples them.
//!
//! A selection goes through a group's active rows in order, and its state depends on their count alone. So the
//! workers count, the client finds the state at each partition's first row, and each partition goes on from there.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::protocol::Response;
use super::scans::RowScans;
use crate::base::alloc::{ensure_len, filled, push, zeros};
use crate::base::error::Result;
use crate::data::ranked::RankedRow;
use crate::data::rows::Rows;
use crate::exact::costs::Labels;
use crate::exec::executor::{Executor, blocks};
use crate::seed::sample::Chooser;

const BLOCK: usize = 1 << 12;

/// The active rows that one group has in one partition.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Count {
    pub first_row: u64,
    pub group: u64,
    pub rows: u64,
}

/// Where the selection from one group stands at one partition's first row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Resumed {
    first_row: u64,
    group: u64,
    chooser: Chooser,
}

/// In the order of the partitions, and only for those from which a row is taken.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChoicePlan(#[serde(with = "crate::base::wire")] Vec<Resumed>);

/// A partition's first row, the first row of its part of a sample, and the rows of that part.
pub(crate) type PartitionSample = (u64, u64, u64);

impl ChoicePlan {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a plan of one group.
    pub fn samples(&self) -> Result<Vec<PartitionSample>> {
        let wanted = |index: usize| self.0.get(index).map_or(0, |resumed| resumed.chooser.wanted);
        let sample = |index: usize| {
            (self.0[index].first_row, wanted(0) - wanted(index), wanted(index) - wanted(index + 1))
        };
        crate::base::alloc::collect((0..self.0.len()).map(sample))
    }
}

/// The counts of all partitions, in the order of their rows.
pub(crate) struct Census(Vec<Count>);

impl Census {
    pub fn new(mut counts: Vec<Count>) -> Self {
        counts.sort_unstable_by_key(|count| count.first_row);
        Self(counts)
    }

    pub fn sizes(&self, n_groups: usize) -> Result<Vec<usize>> {
        let mut sizes = zeros(n_groups)?;
        self.0.iter().for_each(|count| sizes[count.group as usize] += count.rows as usize);
        Ok(sizes)
    }

    /// Runs the `choosers` of the groups from `first_group` on.
    pub fn plan(&self, first_group: usize, choosers: &mut [Chooser], exec: &Executor) -> Result<ChoicePlan> {
        let mut plan = Vec::new();
        for &Count { first_row, group, rows } in &self.0 {
            let Some(chooser) = choosers.get_mut((group as usize).wrapping_sub(first_group)) else {
                continue;
            };
            let before = *chooser;
            exec.for_each(16, 0..rows, |_| {
                chooser.takes_next();
                Ok(())
            })?;
            if chooser.wanted < before.wanted {
                push(&mut plan, Resumed { first_row, group, chooser: before })?;
            }
        }
        Ok(ChoicePlan(plan))
    }

    /// The plan of [`sample_rows`](crate::seed::sample::sample_rows), for a census of one group.
    pub fn sample(
        &self,
        count: usize,
        random: &mut dyn crate::base::random::Random,
        exec: &Executor,
    ) -> Result<Option<ChoicePlan>> {
        let chooser = Chooser::for_sample(self.sizes(1)?[0], count, random)?;
        chooser.map(|chooser| self.plan(0, &mut [chooser], exec)).transpose()
    }
}

impl RowScans<'_> {
    pub fn census(&self, n_groups: usize, labels: Labels) -> Result<Vec<Count>> {
        let mut counts = Vec::new();
        let mut sizes = zeros::<u64>(n_groups)?;
        for (first_row, rows) in self.numbering.partitions(self.rows.len()) {
            for_each_active(self.rows, rows, labels, self.exec, |_, label| {
                sizes[label as usize] += 1;
                Ok(())
            })?;
            for (group, size) in (0..).zip(&mut sizes).filter(|(_, size)| **size > 0) {
                push(&mut counts, Count { first_row, group, rows: std::mem::take(size) })?;
            }
        }
        Ok(counts)
    }

    /// Shows `take` the rows that a plan chooses here, in order, with their labels.
    pub fn for_each_chosen(
        &self,
        ChoicePlan(plan): &ChoicePlan,
        n_groups: usize,
        labels: Labels,
        mut take: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<()> {
        let mut choosers = filled(n_groups, None)?;
        for (first_row, rows) in self.numbering.partitions(self.rows.len()) {
            choosers.fill(None);
            let own = &plan[plan.partition_point(|resumed| resumed.first_row < first_row)..];
            for resumed in own.iter().take_while(|resumed| resumed.first_row == first_row) {
                choosers[resumed.group as usize] = Some(resumed.chooser);
            }
            for_each_active(self.rows, rows, labels, self.exec, |row, label| {
                let taken = choosers[label as usize].as_mut().is_some_and(Chooser::takes_next);
                if taken { take(row, label) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    /// The same rows with their values as the user gave them: under cosine, not yet of unit length.
    pub fn chosen(&self, plan: &ChoicePlan, n_groups: usize, labels: Labels) -> Result<Response> {
        let mut chosen = Vec::new();
        self.for_each_chosen(plan, n_groups, labels, |row, label| {
            let effective_weight = self.rows.effective_weight(row);
            let row = self.numbering.number(row);
            push(&mut chosen, RankedRow { row, key: 1.0, label: label.into(), effective_weight })
        })?;
        RowScans { rows: &Rows { lengths: None, ..*self.rows }, ..*self }.with_values(chosen, usize::MAX)
    }
}

fn for_each_active(
    rows: &Rows,
    range: Range<usize>,
    labels: Labels,
    exec: &Executor,
    mut visit: impl FnMut(usize, u32) -> Result<()>,
) -> Result<()> {
    let mut scratch = Vec::new();
    exec.for_each(16 * BLOCK, blocks(range, BLOCK), |block| {
        let own = ensure_len(&mut scratch, block.len())?;
        labels.copy_to(block.clone(), own);
        block
            .zip(&*own)
            .filter(|(row, _)| rows.is_active(*row))
            .try_for_each(|(row, &label)| visit(row, label))
    })
}
