//! Brings a level's sizes within its limits. This file has the parallel work before and after the serial
//! [`Solver`]: it sets up each cluster's [`LazyEdges`], and afterwards finds the rows that may be tied.

use std::sync::Mutex;

use super::batch::{BoundedRow, MoveBounder};
use super::costs::RowCosts;
use super::integers::IntCost;
use super::lazy_edges::{LazyEdges, RowByMargin};
use super::multiscale::{Level, RowState, TIED};
use super::prices::Prices;
use super::screen::Screen;
use super::shortest_paths::Solver;
use crate::base::{Result, collect, push};
use crate::data::sort_by_label;
use crate::exec::lock;

impl Level<'_> {
    /// Moves rows and raises prices until the sizes fit. On the finest level it also marks the rows that may
    /// be [`TIED`].
    pub fn rebalance<I: IntCost>(
        &mut self,
        prices: &mut Prices<I>,
        sizes: &mut [usize],
        state: &mut RowState,
    ) -> Result<()> {
        let exec = self.matrix.exec;
        let screen = &Screen::new(self.search, self.matrix.scale, prices.above_lowest())?;
        let RowState { labels, margins, by_cluster, n_batches } = state;
        let initial_prices = collect(prices.exact.iter().copied())?;
        let mut out_edges =
            self.new_out_edges(&initial_prices, sizes, labels, margins, by_cluster, screen)?;
        let matrix = self.matrix;
        let new_bounder = || MoveBounder::new(screen, RowCosts::new(matrix));
        // A cluster will probably need as many batches as last time, and here they can be made on all
        // threads. Each gets at least one, unless costs are cached: the clusters are then tiny, and the paths
        // may reach few of them.
        let least_batches = usize::from(matrix.cache.is_empty());
        let tasks = out_edges.iter_mut().zip(&**n_batches);
        let mut bounders =
            exec.par_fold(self.batch_work(), tasks, new_bounder, |bounder, (out, &n_batches)| {
                while out.n_batches() < n_batches.max(least_batches) && out.unbatched_bound < I::INFINITY {
                    out.add_batch(prices, labels, bounder)?;
                }
                Ok(())
            })?;
        push(&mut bounders, new_bounder())?;
        let (bounder, poller) = (&mut bounders[0], exec.poller());
        let mut solver =
            Solver { out_edges: &mut out_edges, ranges: self.ranges, labels, prices, bounder, poller };
        solver.solve(sizes, self.lowest_prices)?;
        for ((n_batches, out), (&price, &first)) in
            n_batches.iter_mut().zip(&out_edges).zip(prices.exact.iter().zip(&initial_prices))
        {
            *n_batches = out.batches_within(price - first);
        }
        let margins = Mutex::new(margins);
        let mark = |tied: &[BoundedRow]| {
            let margins = &mut lock(&margins);
            tied.iter().for_each(|tied| margins[tied.row as usize] = TIED);
        };
        let list_ties =
            |bounder: &mut MoveBounder, out: &mut LazyEdges<I>| out.list_ties(prices, labels, bounder, mark);
        let listers = match self.step {
            1 => exec.par_fold(self.batch_work(), out_edges.iter_mut(), new_bounder, list_ties)?,
            _ => Vec::new(),
        };
        for bounder in bounders.iter().chain(&listers) {
            self.done.work.referee_distances += bounder.costs.referee.evaluations;
            self.done.work.filter_distances += bounder.filter_distances;
        }
        prices.recenter()
    }

    /// Roughly the element operations that one batch for each cluster takes.
    fn batch_work(&self) -> usize {
        let rows = self.matrix.rows;
        self.rows.len().isqrt().saturating_mul(rows.row_work() * self.ranges.len())
    }

    /// Sorts the rows by cluster, and gives each cluster's rows to its [`LazyEdges`].
    fn new_out_edges<'s, I: IntCost>(
        &self,
        prices: &'s [I],
        sizes: &[usize],
        labels: &[u32],
        margins: &[f32],
        mut by_cluster: &'s mut [RowByMargin],
        screen: &Screen,
    ) -> Result<Vec<LazyEdges<'s, I>>> {
        let rows = &self.rows;
        let pair = |index| {
            Some(rows.get(index)).map(|row| (labels[row], RowByMargin::new(row, margins[row].max(0.0))))
        };
        sort_by_label(pair, sizes.len(), &mut by_cluster[..rows.len()], self.matrix.exec)?;
        collect(sizes.iter().enumerate().map(|(cluster, &size)| {
            LazyEdges::new(
                cluster,
                by_cluster.split_off_mut(..size).expect("there is room for all rows"),
                prices,
                screen,
            )
        }))
    }
}
