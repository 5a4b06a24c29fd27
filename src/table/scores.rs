//! Scores of any labelling of a table's rows. Rows with the label `UNLABELLED` are in no group.

use super::costs::PackedCenters;
use super::scale::{Scale, Table};
use super::sums::{CenterRule, Summand, sum_rows};
use crate::analysis::silhouette::coefficient;
use crate::analysis::{Dispersion, Scores};
use crate::base::{Buffer, Error, Result, collect, ensure_len, require, require_shape, zeros};
use crate::data::Centers;
use crate::exec::{Executor, blocks};
use crate::kernel::vectorized;
use crate::update::{ClusterSums, FixedPoint, UNLABELLED};

/// The rows that one row meets at a time, for a silhouette.
const BLOCK: usize = 64;

impl Table {
    fn check_labels(&self, labels: &[u32], n_groups: usize) -> Result<()> {
        require_shape("labels", labels.len(), self.n_rows())?;
        let is_valid = |&label: &u32| label == UNLABELLED || (label as usize) < n_groups;
        require(n_groups > 0 && labels.iter().all(is_valid), "A label is past the last group.")
    }

    /// The centre of each group, which is the overall one for an empty group, and the groups' sums.
    pub fn group_centers(
        &self,
        labels: &[u32],
        n_groups: usize,
        exec: &Executor,
    ) -> Result<(Centers, ClusterSums)> {
        self.check_labels(labels, n_groups)?;
        let Scale { layout, overall, .. } = &*self.scale;
        let sums = sum_rows(
            &self.cells,
            self.cells.format(layout),
            n_groups,
            |row| labels[row],
            Summand::Row,
            exec,
        )?;
        let (rule, mut centers) = (CenterRule::new(layout)?, Centers::zeroed(n_groups, layout.width)?);
        exec.try_for_each(8 * layout.width, centers.iter_mut().enumerate(), |(group, center)| {
            rule.write(&sums, group, |feature| overall[feature], center, exec)
        })?;
        Ok((centers, sums))
    }

    /// The table must have been prepared for a fit. The sum of squares between the groups is that about the
    /// overall centre less that within the groups, which also holds with missing cells.
    pub fn scores(&self, labels: &[u32], n_groups: usize, exec: &Executor) -> Result<Scores> {
        let (centers, sums) = self.group_centers(labels, n_groups, exec)?;
        let mut costs = Buffer::zeroed(self.n_rows())?;
        let weighted_sum = |costs: &[f64]| {
            Ok(exec
                .exact_sum(costs.iter().enumerate().map(|(row, cost)| self.scaled_weight(row) * cost))?
                .to_f64())
        };
        self.overall_costs(&mut costs, exec)?;
        let total = weighted_sum(&costs)?;
        self.own_costs(&PackedCenters::new(&self.scale, &centers, exec)?, labels, &mut costs, exec)?;
        let within = weighted_sum(&costs)?;
        let mut distances = zeros::<f64>(n_groups)?;
        exec.for_each(8, labels.iter().zip(&*costs).enumerate(), |(row, (&label, cost))| {
            if let Some(sum) = distances.get_mut(label as usize) {
                *sum += self.scaled_weight(row) * cost.sqrt();
            }
        })?;
        let dispersion = Dispersion {
            n_rows: sums.iter().map(FixedPoint::size).sum::<i64>() as f64,
            means: &self.scale.points(&centers, exec)?,
            weights: &collect(
                sums.iter().map(|record| sums.format.scaled_weight(record, self.weight_scale)),
            )?,
            distances: &distances,
            within,
            between: (total - within).max(0.0),
        };
        dispersion.scores(exec)
    }

    /// Writes each row's silhouette, which is NaN for a row without an observed cell or a group.
    ///
    /// The squared distance of two rows is the sum of the terms of the columns that both have, times the
    /// weight of all columns over the weight of those. Rows with no column in common have no distance, and a
    /// mean leaves them out.
    pub fn silhouettes(
        &self,
        labels: &[u32],
        n_groups: usize,
        column_weights: &[f64],
        silhouettes: &mut [f64],
        exec: &Executor,
    ) -> Result<()> {
        self.check_labels(labels, n_groups)?;
        require_shape("silhouettes", silhouettes.len(), self.n_rows())?;
        require_shape("column weights", column_weights.len(), self.scale.factors.len())?;
        let (n_rows, columns) = (self.n_rows(), &Coordinates::new(self, column_weights, exec)?);
        let row_work = n_rows * self.cells.row_work();
        let size = exec.task_size(n_rows, n_rows.saturating_mul(row_work), 16);
        let tasks = blocks(0..n_rows, size).zip(silhouettes.chunks_mut(size));
        let parts =
            exec.par_fold(n_rows.saturating_mul(row_work), tasks, Vec::new, |totals, (rows, silhouettes)| {
                // For each row and group, the sum and the number of the distances.
                let totals = ensure_len::<[f64; 2]>(totals, rows.len() * n_groups)?;
                totals.fill([0.0; 2]);
                exec.try_for_each(
                    rows.len() * BLOCK * self.cells.row_work(),
                    blocks(0..n_rows, BLOCK),
                    |others| {
                        for (row, totals) in rows.clone().zip(totals.chunks_exact_mut(n_groups)) {
                            let distances =
                                vectorized!(exec.cpu, |_simd| columns.distances(row, others.start / BLOCK));
                            for (other, distance) in others.clone().zip(distances) {
                                if distance == f64::INFINITY {
                                    return Err(Error::TooLarge);
                                }
                                if let Some([sum, count]) = totals.get_mut(labels[other] as usize)
                                    && other != row
                                    && !distance.is_nan()
                                {
                                    (*sum, *count) = (*sum + distance, *count + 1.0);
                                }
                            }
                        }
                        Ok(())
                    },
                )?;
                for ((row, totals), silhouette) in rows.zip(totals.chunks_exact(n_groups)).zip(silhouettes) {
                    let (own, mean) =
                        (labels[row] as usize, |group: usize| totals[group][0] / totals[group][1]);
                    let nearest =
                        (0..n_groups).filter(|&group| group != own).map(mean).fold(f64::NAN, f64::min);
                    *silhouette = if self.is_observed[row] && own < n_groups {
                        coefficient(mean(own), nearest)
                    } else {
                        f64::NAN
                    };
                }
                Ok(())
            });
        parts.map(drop)
    }
}

/// The columns that count, in blocks of rows, as numbers for which the term of two cells is
/// `min((a - b)^2, cap)`. Two different levels are at least `sqrt(cap)` apart, and a missing cell is NaN.
struct Coordinates {
    /// Each column's cap and weight.
    columns: Vec<(f64, f64)>,
    total_weight: f64,
    values: Buffer<[f64; BLOCK]>,
}

impl Coordinates {
    fn new(table: &Table, column_weights: &[f64], exec: &Executor) -> Result<Self> {
        let Scale { layout, overall, factors } = &*table.scale;
        let mut counting = collect(0..factors.len())?;
        counting.retain(|&column| factors[column] > 0.0);
        let cap = |column: usize| {
            if column < layout.n_numbers { f64::INFINITY } else { 2.0 * factors[column].powi(2) }
        };
        let columns = collect(counting.iter().map(|&column| (cap(column), column_weights[column])))?;
        let mut values = Buffer::<[f64; BLOCK]>::zeroed(table.n_rows().div_ceil(BLOCK) * counting.len())?;
        exec.for_each(table.cells.row_work(), 0..table.n_rows(), |row| {
            for (values, &column) in values[row / BLOCK * counting.len()..].iter_mut().zip(&counting) {
                let value = match column
                    .checked_sub(layout.n_numbers)
                    .map(|position| table.cells.rows().slots(row)[position])
                {
                    None => table.cells.rows().numbers(row)[column] - overall[column],
                    Some(slot) if (slot as usize) < layout.width => 2.0 * f64::from(slot),
                    Some(_) => f64::NAN,
                };
                values[row % BLOCK] = value * factors[column];
            }
        })?;
        Ok(Self { total_weight: columns.iter().map(|(_, weight)| weight).sum(), columns, values })
    }

    /// The distances from a row to those of a block. They are NaN where no column is common.
    #[inline(always)]
    fn distances(&self, row: usize, block: usize) -> [f64; BLOCK] {
        let values = |block: usize| &self.values[block * self.columns.len()..];
        let (mut sums, mut weights) = ([0.0; BLOCK], [0.0; BLOCK]);
        for ((own, others), &(cap, weight)) in
            values(row / BLOCK).iter().zip(values(block)).zip(&self.columns)
        {
            for lane in 0..BLOCK {
                let square = (own[row % BLOCK] - others[lane]).powi(2);
                sums[lane] += if square.is_nan() {
                    0.0
                } else if square < cap {
                    square
                } else {
                    cap
                };
                weights[lane] += if square.is_nan() { 0.0 } else { weight };
            }
        }
        for lane in 0..BLOCK {
            sums[lane] = (sums[lane] * (self.total_weight / weights[lane])).sqrt();
        }
        sums
    }
}
