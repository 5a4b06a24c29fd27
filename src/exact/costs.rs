//! The referee's costs for many rows at once.

use std::ops::Range;

use super::referee::{Referee, is_mostly_zero};
use crate::base::alloc::{collect, ensure_len};
use crate::base::error::Result;
use crate::data::centers::{Centers, count_non_zeros};
use crate::data::point_buffer::{PointBuffer, rows_per_buffer};
use crate::data::rows::{RowSet, Rows};
use crate::exec::executor::{Executor, Poller, blocks};
use crate::kernel::float64::{self, Points, padded};
use crate::metric::cosine::ZERO_ROW_COST;

/// The referee's kernels write whole vectors of costs, and so up to this many past the last.
const SPARE_COSTS: usize = 7;

/// Each row's label, perhaps by way of its position in an `Order`. A row that was left out has label 0.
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

/// A block of rows, with their labels and the costs of those.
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
    buffer: PointBuffer,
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
    let threads = exec.par_fold(rows.size(), tasks, new_state, |thread, (block, output)| {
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
            buffer: PointBuffer::default(),
            costs: Vec::new(),
            poller: exec.poller(),
        }
    }

    /// The referee's costs of some rising rows for one centre.
    pub fn costs_to_center(&mut self, list: &[u32], center: usize) -> Result<&[f64]> {
        let rows = self.rows;
        let cpu = self.exec.cpu;
        let costs = ensure_len(&mut self.costs, list.len() + SPARE_COSTS)?;
        if rows.is_sparse() {
            for (&row, cost) in list.iter().zip(costs) {
                self.referee.load(row as usize)?;
                *cost = self.referee.cost(center)?;
            }
            return Ok(&self.costs[..list.len()]);
        }
        let size = rows_per_buffer(rows.n_features());
        for (index, part) in list.chunks(size).enumerate() {
            self.poller.tick(size * rows.n_features())?;
            let span = part[0] as usize..part[part.len() - 1] as usize + 1;
            let row_set = if span.len() == part.len() {
                RowSet::Range(span)
            } else {
                rows.prefetch_ahead(list, index, size);
                RowSet::List(part)
            };
            let points = self.buffer.load(cpu, rows, row_set)?;
            float64::costs_to(cpu, rows.metric, points, self.centers.get(center), &mut costs[index * size..]);
        }
        Ok(&self.costs[..list.len()])
    }

    fn costs_to_own(&mut self, block: Range<usize>, labels: &[u32]) -> Result<()> {
        let rows = self.rows;
        let cpu = self.exec.cpu;
        let costs = ensure_len(&mut self.costs, padded(block.len()))?;
        let n_features = rows.n_features();
        let size = rows_per_buffer(rows.n_features());
        for ((part, labels), costs) in
            blocks(block.clone(), size).zip(labels.chunks(size)).zip(costs.chunks_mut(size))
        {
            if rows.is_sparse() {
                for ((row, &label), cost) in part.zip(labels).zip(costs) {
                    self.referee.load(row)?;
                    *cost = self.referee.estimate(label as usize)?;
                }
                continue;
            }
            self.poller.tick(size * n_features)?;
            let points = self.buffer.load(cpu, rows, RowSet::Range(part.clone()))?;
            float64::costs_to_own(cpu, rows.metric, points, self.centers.values(), labels, costs);
            // A mostly zero row must cost the same bits however it is stored.
            if let Points::Padded { values, stride } = points
                && rows.metric.is_squared()
                && is_mostly_zero(0, n_features)
            {
                for (index, values) in values.chunks_exact(stride).enumerate() {
                    if is_mostly_zero(count_non_zeros(cpu, values), n_features) {
                        self.referee.load_entries(part.start + index)?;
                        costs[index] = self.referee.estimate(labels[index] as usize)?;
                    }
                }
            }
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
