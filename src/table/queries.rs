//! The costs of all rows of a table for given centres. A row without an observed cell costs nothing for any.

use std::iter::repeat_with;

use super::costs::{Evaluator, PackedCenters};
use super::scale::Table;
use crate::base::{Error, Result, ensure_len, require, require_shape, zeros};
use crate::data::{Centers, is_finite};
use crate::exec::{Executor, blocks};
use crate::update::UNLABELLED;

impl Table {
    /// The work of `n_groups` groups of centres for all rows, and the rows that one task should take.
    fn plan(&self, centers: &PackedCenters, n_groups: usize, exec: &Executor) -> Result<(usize, usize)> {
        require(centers.scale.layout == self.scale.layout, "The centres are for other columns.")?;
        let work = self.n_rows() * self.cells.row_work() * n_groups;
        Ok((work, exec.task_size(self.n_rows(), work, 4096)))
    }

    /// Writes each row's `count` nearest centres, and their costs. A tie goes to the lowest index. A row
    /// without an observed cell gets `UNLABELLED`.
    pub fn nearest(
        &self,
        centers: &PackedCenters,
        count: usize,
        labels: &mut [u32],
        costs: &mut [f64],
        exec: &Executor,
    ) -> Result<()> {
        require((1..=centers.n_clusters).contains(&count), "n_nearest should be from 1 to n_clusters.")?;
        require_shape("labels", labels.len(), self.n_rows() * count)?;
        require_shape("costs", costs.len(), labels.len())?;
        let (work, size) = self.plan(centers, centers.n_groups(), exec)?;
        let tasks = blocks(0..self.n_rows(), size)
            .zip(labels.chunks_mut(size * count).zip(costs.chunks_mut(size * count)));
        let new_state = || (Evaluator::new(self, centers, exec), Vec::new());
        let parts = exec.par_fold(work, tasks, new_state, |(evaluator, ranked), (block, (labels, costs))| {
            if count == 1 {
                evaluator.nearest(block.clone(), |index, found| {
                    (labels[index], costs[index]) = (found.label, found.cost)
                })?;
            } else {
                let ranked = ensure_len::<[u64; 2]>(ranked, centers.n_clusters)?;
                evaluator.all_costs(block.clone(), |index, all| {
                    // Costs are not negative, so their bits have their order.
                    (0..)
                        .zip(all)
                        .zip(&mut *ranked)
                        .for_each(|((center, cost), entry)| *entry = [cost.to_bits(), center]);
                    ranked.select_nth_unstable(count - 1);
                    ranked[..count].sort_unstable();
                    for (place, &[cost, center]) in (index * count..).zip(&ranked[..count]) {
                        (labels[place], costs[place]) = (center as u32, f64::from_bits(cost));
                    }
                })?;
            }
            for (labels, _) in
                labels.chunks_exact_mut(count).zip(block).filter(|(_, row)| !self.is_observed[*row])
            {
                labels.fill(UNLABELLED);
            }
            require_finite(costs)
        });
        parts.map(drop)
    }

    /// Writes each row's cost for each centre.
    pub fn all_costs(&self, centers: &PackedCenters, costs: &mut [f64], exec: &Executor) -> Result<()> {
        let (k, (work, size)) = (centers.n_clusters, self.plan(centers, centers.n_groups(), exec)?);
        require_shape("costs", costs.len(), self.n_rows() * k)?;
        let tasks = blocks(0..self.n_rows(), size).zip(costs.chunks_mut(size * k));
        let parts = exec.par_fold(
            work,
            tasks,
            || Evaluator::new(self, centers, exec),
            |evaluator, (block, costs)| {
                let store = |index, found: &[f64]| costs[index * k..][..k].copy_from_slice(found);
                evaluator.all_costs(block, store)?;
                require_finite(costs)
            },
        );
        parts.map(drop)
    }

    /// Writes each row's cost for the centre of its label.
    pub fn own_costs(
        &self,
        centers: &PackedCenters,
        labels: &[u32],
        costs: &mut [f64],
        exec: &Executor,
    ) -> Result<()> {
        require_shape("costs", costs.len(), self.n_rows())?;
        self.fold_own_costs(centers, labels, costs, |(), _, cost| cost, exec).map(drop)
    }

    /// Writes each row's cost for the centre of all rows.
    pub(super) fn overall_costs(&self, costs: &mut [f64], exec: &Executor) -> Result<()> {
        let overall = &self.scale.overall;
        let mut center = Centers::zeroed(1, overall.len())?;
        center.values_mut()[..overall.len()].copy_from_slice(overall);
        // Zeros that are never written take no memory.
        self.own_costs(&PackedCenters::new(&self.scale, &center, exec)?, &zeros(self.n_rows())?, costs, exec)
    }

    /// Calls `visit(state, row, cost)` with each row's cost for the centre of its label, and returns the
    /// threads' states. Unless `results` is empty, it gets what `visit` returns.
    ///
    /// A label that is no centre's, such as `UNLABELLED`, is read as the last.
    pub(super) fn fold_own_costs<State: Default + Send>(
        &self,
        centers: &PackedCenters,
        labels: &[u32],
        results: &mut [f64],
        visit: impl Fn(&mut State, usize, f64) -> f64 + Sync,
        exec: &Executor,
    ) -> Result<Vec<State>> {
        require_shape("labels", labels.len(), self.n_rows())?;
        let (work, size) = self.plan(centers, 1, exec)?;
        let tasks =
            blocks(0..self.n_rows(), size).zip(results.chunks_mut(size).chain(repeat_with(Default::default)));
        exec.par_fold_and_finish(
            work,
            tasks,
            || (Evaluator::new(self, centers, exec), State::default()),
            |(evaluator, state), (block, results)| {
                let pairs =
                    block.clone().map(|row| (row, (labels[row] as usize).min(centers.n_clusters - 1)));
                evaluator.own_costs(pairs, |index, cost| {
                    let result = visit(state, block.start + index, cost);
                    if let Some(kept) = results.get_mut(index) {
                        *kept = result;
                    }
                })
            },
            |(_, state)| state,
        )
    }
}

fn require_finite(costs: &[f64]) -> Result<()> {
    if is_finite(costs) { Ok(()) } else { Err(Error::TooLarge) }
}
