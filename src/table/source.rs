//! The steps of Lloyd's loop and of local search, for a table.

use std::sync::Arc;

use super::assignment::Assignment;
use super::costs::{Evaluator, PackedCenters};
use super::scale::Table;
use super::sums::{CenterRule, RowMover, Summand};
use crate::base::{Buffer, ExactSum, Result, WorkCounts, filled, require_shape};
use crate::data::{Centers, RankedRows, WeightScale};
use crate::driver::{LloydSteps, RefineOptions, RowCosts, SearchSteps, clamp_to_box, nearest_centers};
use crate::exact::Labels;
use crate::exec::Executor;
use crate::kernel::digits::Transfer;
use crate::kernel::vectorized;
use crate::metric::Metric;
use crate::source::{Numbering, Response, Scan, TopRows, fingerprints};
use crate::update::{Center, CenterUpdate, ClusterSums, Relocations, records_of_move};

pub(super) struct TableSource<'a> {
    table: &'a Table,
    exec: &'a Executor<'a>,
    rule: CenterRule,
    /// The range of each feature.
    min: Vec<f64>,
    max: Vec<f64>,
    assignment: Assignment<'a>,
    /// The centres that `assignment` is for.
    assigned: Option<(Arc<Centers>, PackedCenters)>,
}

impl<'a> TableSource<'a> {
    pub fn new(table: &'a Table, n_clusters: usize, exec: &'a Executor<'a>) -> Result<Self> {
        let (cells, layout) = (&table.cells, &table.scale.layout);
        let (mut min, mut max) = (filled(layout.width, 0.0)?, filled(layout.width, 1.0)?);
        for (feature, extent) in
            cells.extents.iter().enumerate().filter(|(_, extent)| extent.min <= extent.max)
        {
            (min[feature], max[feature]) = (extent.min, extent.max);
        }
        Ok(Self {
            table,
            exec,
            rule: CenterRule::new(layout)?,
            min,
            max,
            assignment: Assignment::new(table, n_clusters, exec)?,
            assigned: None,
        })
    }

    fn packed(&self) -> &PackedCenters {
        &self.assigned.as_ref().expect("the rows have been assigned").1
    }

    /// The sum of the rows' weighted costs. Unless `terms` is empty, it gets each of them.
    fn inertia(&self, terms: &mut [f64]) -> Result<ExactSum> {
        let table = self.table;
        let add = |sum: &mut ExactSum, row, cost: f64| {
            let term = table.scaled_weight(row) * cost;
            sum.add(term);
            term
        };
        let mut total = ExactSum::default();
        table
            .fold_own_costs(self.packed(), &self.assignment.labels, terms, add, self.exec)?
            .iter()
            .for_each(|part| total.merge(part));
        Ok(total)
    }

    /// As [`Scan::Costliest`], but without copies of the rows.
    fn costliest(&self) -> Result<RankedRows> {
        let (table, labels, wanted) = (self.table, &*self.assignment.labels, self.packed().n_clusters);
        let mut costs = Buffer::zeroed(table.n_rows())?;
        table.own_costs(self.packed(), labels, &mut costs, self.exec)?;
        let key = |row| (if table.cells.weight(row) > 0.0 { costs[row] } else { 0.0 }, labels[row]);
        let parts = TopRows::of(table.n_rows(), wanted, key, self.exec)?;
        let rows = TopRows::merge(parts, wanted, Numbering::WHOLE, |row| table.cells.weight(row))?;
        Ok(RankedRows { rows, wanted, ..RankedRows::default() })
    }
}

impl LloydSteps for TableSource<'_> {
    fn has_float32_centers(&self) -> bool {
        false
    }

    fn weight_scale(&self) -> WeightScale {
        self.table.weight_scale
    }

    fn check_run(&self, start: &Centers, _options: &RefineOptions, _exec: &Executor) -> Result<()> {
        require_shape("initial centers", start.len(), self.assignment.sums.iter().len())
    }

    fn assign_rows(&mut self, centers: &Arc<Centers>, new_run: bool) -> Result<WorkCounts> {
        self.assigned.take_if(|_| new_run);
        if let Some((old, _)) = &self.assigned
            && old.equals(centers, self.exec)?
        {
            return Ok(WorkCounts::default());
        }
        let losses = match self.assigned.take() {
            Some((old, _)) => self.assignment.margin_losses(&old, centers)?,
            None => self.assignment.forget_labels().map(|()| Vec::new())?,
        };
        let packed = PackedCenters::new(&self.table.scale, centers, self.exec)?;
        let work = self.assignment.pass(&packed, &losses)?;
        self.assigned = Some((centers.clone(), packed));
        Ok(work)
    }

    fn scan_rows(&mut self, centers: &Arc<Centers>, scan: Scan) -> Result<Response> {
        self.assign_rows(centers, false)?;
        match scan {
            Scan::Costliest => Ok(Response { ranked: self.costliest()?, ..Response::default() }),
            Scan::Inertia => Ok(Response { sum: self.inertia(&mut [])?, ..Response::default() }),
            Scan::Fingerprints => {
                let labels = Labels { labels: &self.assignment.labels, positions: None };
                fingerprints(self.table.n_rows(), centers.len(), labels, Numbering::WHOLE, self.exec)
            }
        }
    }

    fn cluster_sums(&mut self) -> &mut ClusterSums {
        &mut self.assignment.sums
    }

    fn relocate(&mut self, relocations: &Relocations, back: bool, exec: &Executor) -> Result<()> {
        let (cells, ClusterSums { format, records }) = (&self.table.cells, &mut self.assignment.sums);
        let mut mover = RowMover::default();
        mover.reserve(cells)?;
        exec.for_each(4 * cells.row_work(), relocations.moves(back), |(moved, from, to)| {
            let (from, to) = records_of_move(records, format.record_len(), from, to);
            let transfer = Transfer { from, to, weight: moved.effective_weight, copies: 1 };
            vectorized!(exec.cpu, |simd| mover.move_row(
                simd,
                format,
                (cells.rows(), moved.row as usize),
                Summand::Row,
                transfer
            ));
        })
    }

    fn new_centers(
        &mut self,
        old: &Centers,
        stale: &[bool],
        _: &Relocations,
        _: Center,
        exec: &Executor,
    ) -> Result<CenterUpdate> {
        let (scale, rule, sums) = (&*self.table.scale, &self.rule, &self.assignment.sums);
        let write_center = |cluster, center: &mut [f64]| {
            rule.write(sums, cluster, |feature| scale.overall[feature], center, exec).map(|()| true)
        };
        CenterUpdate::new(
            old,
            stale,
            32 * old.stride(),
            write_center,
            |new, old| scale.squared_distance(new, old),
            exec,
        )
    }

    /// After scaling, a column's variance is its weight.
    fn is_within_tol(&mut self, shift: f64, tol: f64, _exec: &Executor) -> Result<bool> {
        let (total, count) = self.table.column_weights;
        Ok(shift <= tol * (total / count as f64))
    }
}

impl SearchSteps for TableSource<'_> {
    fn n_rows(&self) -> usize {
        self.table.n_rows()
    }

    fn cost_work(&self) -> usize {
        self.table.cells.row_work()
    }

    fn scaled_weights(&self) -> impl Fn(usize) -> f64 + Sync {
        let table = self.table;
        |row| table.scaled_weight(row)
    }

    fn write_labels(&self, labels: &mut [u32]) -> Result<()> {
        let own = &*self.assignment.labels;
        self.exec.par_fill(labels, |row| own[row])
    }

    fn write_weighted_costs(&mut self, centers: &Arc<Centers>, terms: &mut [f64]) -> Result<ExactSum> {
        self.assign_rows(centers, false)?;
        self.inertia(terms)
    }

    fn center_at(&self, row: u32) -> Result<Centers> {
        let mut center = Centers::zeroed(1, self.table.scale.layout.width)?;
        self.table.write_center_at(row as usize, center.values_mut());
        Ok(center)
    }

    fn as_start(&self, point: Centers) -> Result<Centers> {
        Ok(point)
    }

    /// Shares that no longer add up to 1 do no harm, since a cost is a squared distance for any vector.
    fn constrain(&self, center: &mut [f64]) {
        clamp_to_box(center, &self.min, &self.max);
    }

    fn neighbors(&self, centers: &Centers, count: usize) -> Result<Vec<u32>> {
        nearest_centers(&self.table.scale.points(centers, self.exec)?, Metric::Euclidean, count, self.exec)
    }

    fn with_costs<Task>(
        &self,
        _centers: &Centers,
        work: usize,
        tasks: impl Iterator<Item = Task> + Send,
        perform: impl Fn(RowCosts, Task) -> Result<()> + Sync,
    ) -> Result<()> {
        let (table, packed, exec) = (self.table, self.packed(), self.exec);
        let perform = |evaluator: &mut Evaluator, task| {
            let costs: RowCosts = &mut |row, listed| {
                evaluator.all_costs(row..row + 1, |_, costs| {
                    listed.iter_mut().for_each(|listed| listed.cost = costs[listed.center])
                })
            };
            perform(costs, task)
        };
        exec.par_fold(work, tasks, || Evaluator::new(table, packed, exec), perform).map(drop)
    }
}
