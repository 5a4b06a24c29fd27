//! The assignment step for a table, with a bound that lets most rows keep their labels unread.
//!
//! For one row, the root of the cost is a Euclidean distance over its observed cells. A centre's move over
//! those cells is at most its move over all columns, its *drift*. So Hamerly's two bounds hold, and only
//! their difference is kept. Invariant, with `d` for the root of the cost in real arithmetic:
//!
//! ```text
//! margins[i] <= (1 - COST_ERROR) * d(i, j) - (1 + COST_ERROR) * d(i, labels[i])    for each other centre j
//! ```
//!
//! A row with a positive margin keeps its label. The gap between two centres proves nothing here, since they
//! may differ only where the row has no value.

use super::costs::{Evaluator, Nearest, PackedCenters};
use super::filter::{BATCH, FilterCenters};
use super::scale::Table;
use super::sums::{RowMover, Summand};
use crate::base::{Buffer, Result, WorkCounts, collect, ensure_len, filled, power_of_two, reserve};
use crate::data::Centers;
use crate::exec::{Executor, blocks};
use crate::kernel::prefetch;
use crate::update::{ClusterSums, LabelChanges, SharedSums, UNLABELLED};

/// A bound on the relative error of a cost or a squared drift. Each is a sum of terms that are not negative,
/// with fewer than `2 * MAX_FEATURES` roundings on the way of any of them, which makes 2^-28.
const COST_ERROR: f64 = power_of_two(-27);

pub(super) struct Assignment<'a> {
    table: &'a Table,
    exec: &'a Executor<'a>,
    /// A row without an observed cell stays `UNLABELLED`, with an infinite margin.
    pub labels: Buffer<u32>,
    margins: Buffer<f64>,
    pub sums: ClusterSums,
}

impl<'a> Assignment<'a> {
    /// [`forget_labels`](Self::forget_labels) must come before the first pass.
    pub fn new(table: &'a Table, n_clusters: usize, exec: &'a Executor<'a>) -> Result<Self> {
        let (labels, margins) = (Buffer::zeroed(table.n_rows())?, Buffer::zeroed(table.n_rows())?);
        let sums = ClusterSums::new(table.cells.format(&table.scale.layout), n_clusters)?;
        Ok(Self { table, exec, labels, margins, sums })
    }

    /// A bound on what underflow takes from a distance: the root of `2^-1074` for each feature, times its
    /// factor.
    fn underflow(&self) -> f64 {
        (f64::MIN_POSITIVE * self.table.max_cost).sqrt()
    }

    /// For each cluster, a bound on how far its rows' margins fall: its own drift, plus the largest other
    /// one.
    pub fn margin_losses(&self, old: &Centers, new: &Centers) -> Result<Vec<f64>> {
        let mut drifts = filled(new.len(), 0.0)?;
        self.exec.for_each(
            4 * new.stride(),
            drifts.iter_mut().zip(old.iter().zip(new.iter())),
            |(drift, (old, new))| {
                *drift = self.table.scale.squared_distance(old, new).sqrt() * (1.0 + 4.0 * COST_ERROR)
                    + self.underflow();
            },
        )?;
        let (largest, second) = drifts.iter().fold((0.0_f64, 0.0_f64), |(largest, second), &drift| {
            (largest.max(drift), second.max(largest.min(drift)))
        });
        collect(drifts.iter().map(|&drift| drift + if drift == largest { second } else { largest }))
    }

    pub fn forget_labels(&mut self) -> Result<()> {
        let (is_observed, exec) = (&self.table.is_observed, self.exec);
        exec.par_fill(&mut self.labels, |_| UNLABELLED)?;
        exec.par_fill(&mut self.margins, |row| if is_observed[row] { 0.0 } else { f64::INFINITY })?;
        exec.par_fill(&mut self.sums.records, |_| 0)
    }

    /// Lowers the margins, and labels the rows whose margins have run out.
    pub fn pass(&mut self, centers: &PackedCenters, losses: &[f64]) -> Result<WorkCounts> {
        let (table, exec, underflow) = (self.table, self.exec, self.underflow());
        let (filter, shared) = (&FilterCenters::new(centers, exec)?, &SharedSums::new(&mut self.sums, None)?);
        let work = table.n_rows() * table.cells.row_work() * centers.n_groups();
        let size = exec.task_size(table.n_rows(), work, 2048);
        let tasks = (0..).step_by(size).zip(self.labels.chunks_mut(size).zip(self.margins.chunks_mut(size)));
        let parts = exec.par_fold_and_finish(
            work,
            tasks,
            || (Evaluator::new(table, centers, exec), PassScratch::default()),
            |(referee, scratch), (first, (labels, margins))| {
                let PassScratch { due, disputed, changes, mover, work } = scratch;
                let due = lower_margins(labels, margins, losses, due)?;
                changes.reserve(due.len())?;
                let mut settle = |offset: u32, label, margin| {
                    margins[offset as usize] = margin;
                    if label != labels[offset as usize] {
                        // The sums will read the row in float64, which the filter has not.
                        prefetch(table.cells.rows().numbers(first + offset as usize));
                    }
                    changes.relabel(first + offset as usize, &mut labels[offset as usize], label);
                };
                disputed.clear();
                reserve(disputed, due.len())?;
                exec.try_for_each(
                    BATCH * table.cells.row_work() * centers.n_groups(),
                    blocks(0..due.len(), BATCH),
                    |batch| {
                        // These rows and the next, which are prefetched. A short batch repeats the last row.
                        let row = |index: usize| first + due[index.min(due.len() - 1)] as usize;
                        let rows =
                            [0, BATCH].map(|skip| std::array::from_fn(|lane| row(batch.start + skip + lane)));
                        let (found, proven) = filter.margins(exec.cpu, table, &rows);
                        for ((&offset, label), margin) in due[batch].iter().zip(found).zip(proven) {
                            if margin > 0.0 {
                                settle(offset, label, margin.into())
                            } else {
                                disputed.push(offset)
                            }
                        }
                        Ok(())
                    },
                )?;
                referee.nearest(
                    disputed.iter().map(|&offset| first + offset as usize),
                    |index, nearest| {
                        let Nearest { label, cost, second_cost } = nearest;
                        let margin = second_cost.min(f64::MAX).sqrt() * (1.0 - 2.0 * COST_ERROR)
                            - cost.sqrt() * (1.0 + 2.0 * COST_ERROR);
                        settle(disputed[index], label, margin - 4.0 * underflow);
                    },
                )?;
                work.rows_visited += due.len() as u64;
                work.filter_distances += (due.len() * centers.n_clusters) as u64;
                work.referee_distances += (disputed.len() * centers.n_clusters) as u64;
                mover.apply(changes, &table.cells, Summand::Row, shared, exec)
            },
            |(_, scratch)| WorkCounts { labels_changed: scratch.changes.finish(shared), ..scratch.work },
        )?;
        Ok(parts.into_iter().sum())
    }
}

/// One thread's buffers in a pass. The lists have offsets within a task's rows.
#[derive(Default)]
struct PassScratch {
    due: Vec<u32>,
    disputed: Vec<u32>,
    changes: LabelChanges,
    mover: RowMover,
    work: WorkCounts,
}

/// Lowers each margin by its cluster's loss, and lists the rows that have none left.
fn lower_margins<'d>(
    labels: &[u32],
    margins: &mut [f64],
    losses: &[f64],
    due: &'d mut Vec<u32>,
) -> Result<&'d [u32]> {
    let (due, mut count) = (ensure_len(due, labels.len())?, 0);
    for (offset, (&label, margin)) in labels.iter().zip(margins).enumerate() {
        // The factor makes up for the rounding of the difference.
        *margin = (*margin - losses.get(label as usize).unwrap_or(&0.0)) * (1.0 - COST_ERROR);
        due[count] = offset as u32;
        count += usize::from(*margin <= 0.0);
    }
    Ok(&due[..count])
}
