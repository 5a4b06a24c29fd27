//! The referee's cost of each of many rows for one given centre, as inertia, seeding and relocation need it.
//!
//! Dense rows go through a kernel in bulk, which is quicker than asking a [`Referee`] row by row.

use std::ops::Range;

use super::mostly_zero::is_mostly_zero;
use super::referee::Referee;
use crate::base::{Result, collect, ensure_len};
use crate::data::{Centers, RowReader, RowSet, Rows, rows_per_buffer};
use crate::exec::{Executor, Poller, blocks};
use crate::kernel::float64;
use crate::metric::ZERO_ROW_COST;

/// Each row's label. With `positions`, those of an [`Order`](crate::data::Order), row `i` has the
/// label `labels[positions[i]]`, or 0 if the order left it out. With no `labels` at all, every row has the
/// label 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Labels<'a> {
    pub labels: &'a [u32],
    pub positions: Option<&'a [u32]>,
}

impl Labels<'_> {
    pub fn copy_to(&self, block: Range<usize>, labels: &mut [u32]) {
        match self.positions {
            Some(positions) => {
                let found = positions[block]
                    .iter()
                    .map(|&position| self.labels.get(position as usize).copied().unwrap_or(0));
                labels.iter_mut().zip(found).for_each(|(label, found)| *label = found);
            }
            None if self.labels.is_empty() => labels.fill(0),
            None => labels.copy_from_slice(&self.labels[block]),
        }
    }
}

/// A block of rows, with each row's label and its cost for that centre.
pub(crate) struct CostBlock<'a, 'r> {
    pub block: Range<usize>,
    pub labels: &'a [u32],
    /// The referee's [estimates](Referee::estimate).
    pub costs: &'a [f64],
    pub referee: &'a mut Referee<'r>,
}

/// One thread's buffers for the costs of many rows.
pub(crate) struct CostEvaluator<'a> {
    rows: &'a Rows<'a>,
    centers: &'a Centers,
    exec: &'a Executor<'a>,
    referee: Referee<'a>,
    reader: RowReader,
    /// The labels that give every row the same centre.
    zeros: Vec<u32>,
    costs: Vec<f64>,
    poller: Poller<'a>,
}

/// The rows in a block of [`for_each_cost_block`].
pub(crate) fn cost_block_size(rows: &Rows) -> usize {
    16 * rows_per_buffer(rows.n_features()).max(if rows.is_sparse() { 8 } else { 1 })
}

/// Computes every row's cost for the centre of its label, and gives `visit` each block with its
/// item of `outputs`.
pub(crate) fn for_each_cost_block<Output: Send, State: Default + Send>(
    rows: &Rows,
    centers: &Centers,
    labels: Labels,
    exec: &Executor,
    outputs: impl Iterator<Item = Output> + Send,
    visit: impl Fn(&mut State, Output, CostBlock) -> Result<()> + Sync,
) -> Result<Vec<State>> {
    let tasks = blocks(0..rows.len(), cost_block_size(rows)).zip(outputs);
    let new_state = || (CostEvaluator::new(rows, centers, exec), Vec::new(), State::default());
    let threads = exec.par_fold(rows.read_work(), tasks, new_state, |thread, (block, output)| {
        let (evaluator, own, state) = thread;
        let own = ensure_len(own, block.len())?;
        labels.copy_to(block.clone(), own);
        evaluator.costs_to_own(block.clone(), own)?;
        let costs = &evaluator.costs[..block.len()];
        visit(state, output, CostBlock { block, labels: own, costs, referee: &mut evaluator.referee })
    })?;
    collect(threads.into_iter().map(|(.., state)| state))
}

impl<'a> CostEvaluator<'a> {
    pub fn new(rows: &'a Rows<'a>, centers: &'a Centers, exec: &'a Executor<'a>) -> Self {
        Self {
            rows,
            centers,
            exec,
            referee: Referee::new(rows, centers, exec),
            reader: RowReader::default(),
            zeros: Vec::new(),
            costs: Vec::new(),
            poller: exec.poller(),
        }
    }

    /// The cost of each row in `list`, which is in rising order, for one centre.
    pub fn costs_to_center(&mut self, list: &[u32], center: usize) -> Result<&[f64]> {
        let rows = self.rows;
        let cpu = self.exec.cpu;
        let costs = ensure_len(&mut self.costs, list.len())?;
        if rows.is_sparse() {
            for (&row, cost) in list.iter().zip(costs) {
                self.referee.load(row as usize)?;
                *cost = self.referee.cost(center)?;
            }
            return Ok(&self.costs[..list.len()]);
        }
        let center = self.centers.get(center);
        let zeros = ensure_len(&mut self.zeros, rows_per_buffer(rows.n_features()))?;
        self.reader.read(cpu, rows, RowSet::List(list), &mut self.poller, |part, points| {
            float64::costs_to_own(cpu, rows.metric, points, center, zeros, &mut costs[part]);
            Ok(())
        })?;
        Ok(&self.costs[..list.len()])
    }

    fn costs_to_own(&mut self, block: Range<usize>, labels: &[u32]) -> Result<()> {
        let rows = self.rows;
        let cpu = self.exec.cpu;
        let costs = ensure_len(&mut self.costs, block.len())?;
        let n_features = rows.n_features();
        if rows.is_sparse() {
            for ((row, &label), cost) in block.clone().zip(labels).zip(&mut *costs) {
                self.referee.load(row)?;
                *cost = self.referee.estimate(label as usize)?;
            }
        } else {
            self.reader.read(cpu, rows, RowSet::Range(block.clone()), &mut self.poller, |part, points| {
                let (own, found) = (&labels[part.clone()], &mut costs[part.clone()]);
                float64::costs_to_own(cpu, rows.metric, points, self.centers.values(), own, found);
                // A mostly zero row must cost the same bits however it is stored.
                if rows.metric.is_squared() && is_mostly_zero(0, n_features) {
                    for (index, point) in part.zip(points.iter()) {
                        if is_mostly_zero(point.count_non_zeros(cpu), n_features) {
                            self.referee.load_entries(block.start + index)?;
                            costs[index] = self.referee.estimate(labels[index] as usize)?;
                        }
                    }
                }
                Ok(())
            })?;
        }
        if rows.lengths.is_some() {
            block
                .zip(costs)
                .filter(|(row, _)| rows.is_zero_row(*row))
                .for_each(|(_, cost)| *cost = ZERO_ROW_COST);
        }
        Ok(())
    }
}
