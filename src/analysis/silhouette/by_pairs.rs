//! Mean distances to the groups from all pairs of rows.
//!
//! The rows are sorted by group and cut into blocks. Each block in turn meets itself and all later blocks,
//! and each table serves the rows of both, so a pair is computed once. Every row still meets the groups in
//! their order.

use std::ops::Range;

use super::Labelled;
use super::pair_tables::{MAX_BLOCK, PairTables};
use crate::base::{Result, collect, filled, push};
use crate::exec::blocks;
use crate::source::LocalSource;
use crate::update::Members;

/// What one row has gathered from the groups so far.
#[derive(Clone)]
struct Tally {
    /// The sum of its distances to the rows of the group that is under way.
    sum: f64,
    /// The mean distance to its own group, which includes the row itself, and the least to any other finished
    /// group.
    own: f64,
    nearest: f64,
}

/// The rows of one group within a block.
struct Run {
    group: u32,
    /// Their positions in the block.
    span: Range<usize>,
    /// The size of the group, if no later block has a row of it.
    final_size: Option<f64>,
}

impl Tally {
    #[inline]
    fn add(&mut self, sum: f64, run: &Run, own_group: u32) {
        self.sum += sum;
        if let Some(size) = run.final_size {
            let mean = std::mem::take(&mut self.sum) / size;
            if run.group == own_group {
                self.own = mean;
            } else if mean < self.nearest {
                self.nearest = mean;
            }
        }
    }
}

/// The sums of one row's distances to the groups of a later block. Only the first and the last group of that
/// block can have rows in other blocks, so the others are finished at once.
#[derive(Clone, Copy, Default)]
struct BlockSums {
    first: f64,
    last: f64,
    /// The least mean distance to the groups in between.
    nearest: f64,
}

impl Labelled<'_> {
    pub(super) fn by_pairs(&self, silhouettes: &mut [f64]) -> Result<()> {
        let LocalSource { rows, scaling, exec, .. } = *self.source;
        let members = Members::new(&rows, self.labels, self.sizes.len(), exec)?;
        let order = members.all();
        let selection = rows.select(collect(order.iter().copied())?, exec)?;
        let (sorted, groups) =
            (&rows.view(&selection), &collect(order.iter().map(|&row| self.labels[row as usize]))?);
        let mut tables = PairTables::new(sorted, scaling, exec)?;
        let (n_rows, size) = (rows.len(), tables.block_size);
        let mut tallies = filled(n_rows, Tally { sum: 0.0, own: 0.0, nearest: f64::INFINITY })?;
        let mut learned = filled(n_rows.next_multiple_of(size), BlockSums::default())?;
        let runs = &Runs::new(groups, self.sizes, size)?;
        for columns in blocks(0..n_rows, size) {
            let first = columns.start;
            let outputs = tallies[first..].chunks_mut(size).zip(learned.chunks_mut(size));
            let add_table =
                |block: Range<usize>, table: &[f64], (tallies, learned): (&mut [Tally], &mut [BlockSums])| {
                    for ((distances, tally), &group) in
                        table.chunks_exact(columns.len()).zip(tallies).zip(&groups[block.clone()])
                    {
                        runs.of(&columns)
                            .iter()
                            .for_each(|run| tally.add(sum(&distances[run.span.clone()]), run, group));
                    }
                    if block.start > first {
                        sum_columns(table, runs.of(&block), &mut learned[..columns.len()]);
                    }
                };
            tables.for_each(columns.clone(), blocks(first..n_rows, size).zip(outputs), &add_table)?;
            for (block, learned) in blocks(first..n_rows, size).zip(learned.chunks(size)).skip(1) {
                exec.checkpoint()?;
                let runs = runs.of(&block);
                for ((tally, sums), &group) in
                    tallies[columns.clone()].iter_mut().zip(learned).zip(&groups[first..])
                {
                    tally.add(sums.first, &runs[0], group);
                    tally.nearest = tally.nearest.min(sums.nearest);
                    runs[1..].last().inspect(|last| tally.add(sums.last, last, group));
                }
            }
        }
        exec.for_each(8, order.iter().zip(tallies), |(&row, tally)| {
            silhouettes[row as usize] = self.silhouette(row as usize, tally.own, tally.nearest)
        })
    }
}

/// The runs of all blocks.
struct Runs {
    runs: Vec<Run>,
    /// The position in `runs` at which each block begins, and at the end the total.
    starts: Vec<usize>,
    block_size: usize,
}

impl Runs {
    /// `groups` are those of the sorted rows.
    fn new(groups: &[u32], sizes: &[f64], block_size: usize) -> Result<Self> {
        let (mut runs, mut starts) = (Vec::new(), vec![0]);
        for block in blocks(0..groups.len(), block_size) {
            let mut end = 0;
            for run in groups[block.clone()].chunk_by(u32::eq) {
                let (group, span) = (run[0], end..end + run.len());
                end = span.end;
                let is_last = groups.get(block.start + end) != Some(&group);
                push(&mut runs, Run { group, span, final_size: is_last.then_some(sizes[group as usize]) })?;
            }
            push(&mut starts, runs.len())?;
        }
        Ok(Self { runs, starts, block_size })
    }

    fn of(&self, block: &Range<usize>) -> &[Run] {
        let index = block.start / self.block_size;
        &self.runs[self.starts[index]..self.starts[index + 1]]
    }
}

/// It adds in eight lanes, so that the additions overlap.
fn sum(values: &[f64]) -> f64 {
    let (eights, rest) = values.as_chunks::<8>();
    let lanes =
        eights.iter().fold([0.0; 8], |lanes, eight| std::array::from_fn(|lane| lanes[lane] + eight[lane]));
    rest.iter().sum::<f64>() + if eights.is_empty() { 0.0 } else { lanes.iter().sum() }
}

/// Sums each column of a `table` over each of the `runs` of its rows.
fn sum_columns(table: &[f64], runs: &[Run], learned: &mut [BlockSums]) {
    let width = learned.len();
    for (index, run) in runs.iter().enumerate() {
        let mut sums = [0.0; MAX_BLOCK];
        for distances in table[run.span.start * width..run.span.end * width].chunks_exact(width) {
            sums.iter_mut().zip(distances).for_each(|(sum, distance)| *sum += distance);
        }
        for (learned, sum) in learned.iter_mut().zip(sums) {
            if index == 0 {
                *learned = BlockSums { first: sum, last: 0.0, nearest: f64::INFINITY };
            } else if index + 1 == runs.len() {
                learned.last = sum;
            } else {
                learned.nearest = learned.nearest.min(sum / run.span.len() as f64);
            }
        }
    }
}
