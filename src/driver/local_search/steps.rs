//! What local search needs of the rows, beyond the steps of Lloyd's loop. Matrices have it here, and tables
//! in their own source.

use std::sync::Arc;

use crate::base::{ExactSum, Result, zeros};
use crate::data::{Centers, RowSet, round_to_dtype};
use crate::driver::steps::LloydSteps;
use crate::exact::{CenterCost, Referee};
use crate::exec::Executor;
use crate::kernel::float64;
use crate::metric::Metric;
use crate::query::Codebook;
use crate::source::{RandomAccess, RowScans};

/// Sets the cost of one row for each of the listed centres.
pub(crate) type RowCosts<'a> = &'a mut dyn FnMut(usize, &mut [CenterCost]) -> Result<()>;

pub(crate) trait SearchSteps: LloydSteps {
    fn n_rows(&self) -> usize;

    /// The work of one cost.
    fn cost_work(&self) -> usize;

    /// Each row's effective weight, times the `WeightScale`.
    fn scaled_weights(&self) -> impl Fn(usize) -> f64 + Sync;

    /// Writes the labels of the last assignment.
    fn write_labels(&self, labels: &mut [u32]) -> Result<()>;

    /// Labels the rows, writes each one's scaled weight times its cost to `terms`, and returns their sum.
    fn write_weighted_costs(&mut self, centers: &Arc<Centers>, terms: &mut [f64]) -> Result<ExactSum>;

    /// The centre of a cluster that has only this row.
    fn center_at(&self, row: u32) -> Result<Centers>;

    /// Makes a valid centre of a point between two centres.
    fn as_start(&self, point: Centers) -> Result<Centers>;

    /// Makes a valid centre of a point beyond a mean. It must stay where no cost can overflow.
    fn constrain(&self, center: &mut [f64]);

    /// A table of k rows, with the `count` nearest centres of each centre.
    fn neighbors(&self, centers: &Centers, count: usize) -> Result<Vec<u32>>;

    /// Runs the tasks on all threads. Each can ask for costs for `centers`, which are those of the last
    /// assignment.
    fn with_costs<Task>(
        &self,
        centers: &Centers,
        work: usize,
        tasks: impl Iterator<Item = Task> + Send,
        perform: impl Fn(RowCosts, Task) -> Result<()> + Sync,
    ) -> Result<()>;
}

impl SearchSteps for dyn RandomAccess + '_ {
    fn n_rows(&self) -> usize {
        self.rows().len()
    }

    fn cost_work(&self) -> usize {
        self.rows().row_work()
    }

    fn scaled_weights(&self) -> impl Fn(usize) -> f64 + Sync {
        let rows = self.rows();
        move |row| rows.scaled_weight(row)
    }

    fn write_labels(&self, labels: &mut [u32]) -> Result<()> {
        self.copy_labels(labels)
    }

    fn write_weighted_costs(&mut self, centers: &Arc<Centers>, terms: &mut [f64]) -> Result<ExactSum> {
        self.label_rows(centers)?;
        Ok(RowScans::new(&self.rows(), self.exec()).weighted_costs(centers, self.labels(), terms)?.sum)
    }

    fn center_at(&self, row: u32) -> Result<Centers> {
        Centers::from_rows(&self.rows(), RowSet::List(&[row]), self.exec())
    }

    fn as_start(&self, point: Centers) -> Result<Centers> {
        point.into_start(self.stats().metric, self.stats().float32, self.exec())
    }

    /// It stays in the bounding box of the rows, or under cosine on the unit sphere.
    fn constrain(&self, center: &mut [f64]) {
        let stats = self.stats();
        if stats.metric == Metric::Cosine {
            float64::normalize(self.exec().cpu, center);
        } else {
            clamp_to_box(center, &stats.min, &stats.max);
        }
        round_to_dtype(center, stats.float32);
    }

    fn neighbors(&self, centers: &Centers, count: usize) -> Result<Vec<u32>> {
        nearest_centers(centers, self.stats().metric, count, self.exec())
    }

    fn with_costs<Task>(
        &self,
        centers: &Centers,
        work: usize,
        tasks: impl Iterator<Item = Task> + Send,
        perform: impl Fn(RowCosts, Task) -> Result<()> + Sync,
    ) -> Result<()> {
        let (rows, exec) = (&self.rows(), self.exec());
        let perform = |referee: &mut Referee, task| {
            let costs: RowCosts = &mut |row, listed| {
                referee.load_by_values(row)?;
                referee.estimate_each(listed)
            };
            perform(costs, task)
        };
        exec.par_fold(work, tasks, || Referee::new(rows, centers, exec), perform).map(drop)
    }
}

pub(crate) fn clamp_to_box(center: &mut [f64], min: &[f64], max: &[f64]) {
    // A column's limit may be 0 or -0, depending on the order of reading. Adding zero makes both 0.
    for (value, (&min, &max)) in center.iter_mut().zip(min.iter().zip(max)) {
        *value = value.max(min).min(max) + 0.0;
    }
}

/// [`SearchSteps::neighbors`], for centres that are points under `metric`.
pub(crate) fn nearest_centers(
    centers: &Centers,
    metric: Metric,
    count: usize,
    exec: &Executor,
) -> Result<Vec<u32>> {
    let matrix = centers.as_rows().matrix;
    let mut nearest = zeros(centers.len() * count)?;
    let mut distances = zeros::<f64>(nearest.len())?;
    Codebook::new(matrix, metric, exec)?.nearest(matrix, count, &mut nearest, &mut distances, exec)?;
    Ok(nearest)
}
