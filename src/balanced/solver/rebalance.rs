//! Brings a level's loads within its limits. This file has the parallel work before and after the serial
//! [`PathFinder`]: it sets up each cluster's [`LazyEdges`], and afterwards finds the rows that may be tied.

use std::sync::Mutex;

use super::batch::MoveBounder;
use super::lazy_edges::{LazyEdges, RowByMargin};
use super::level::{Hints, Level, TIED, rows_of};
use super::multiscale::Problem;
use super::shortest_paths::PathFinder;
use crate::balanced::integers::Integer;
use crate::base::{Result, collect, filled, push};
use crate::data::{sort_by_label, split_by_label};
use crate::exec::lock;

/// Smaller clusters have too few rows near their borders to measure densities by.
const MIN_SIZE_FOR_DENSITIES: usize = 150;

impl<I: Integer> Problem<'_, I> {
    /// Moves rows and raises prices until the loads fit. On the finest level it also marks the rows that may
    /// be [`TIED`]. The rows must have been labelled for these prices.
    ///
    /// Many prices prove the result, and which are found depends on the filters. With `lowest_prices` they
    /// depend on the costs alone: see [`PathFinder::lower_prices`].
    pub fn rebalance(&mut self, lowest_prices: bool) -> Result<()> {
        let Self { ref mut level, limits, screen, ref mut prices, ref mut hints } = *self;
        let (share, has_densities) =
            (level.total().shares(), level.len() >= MIN_SIZE_FOR_DENSITIES * limits.len());
        let (
            Level { drawn, flow, margins, by_cluster, strips, work, .. },
            Hints { n_batches, depths, densities, .. },
        ) = (&mut **level, &mut **hints);
        let (matrix, n_rows) = (screen.matrix(), margins.len());
        let member = |row: usize| {
            (flow.supply(row as u32) > I::ZERO)
                .then(|| (flow.labels[row], RowByMargin::new(row, margins[row].max(0.0))))
        };
        let ends = sort_by_label(member, limits.len(), by_cluster, matrix.exec)?;
        let members = split_by_label(by_cluster, &ends).enumerate();
        let mut out_edges =
            collect(members.map(|(cluster, rows)| LazyEdges::new(cluster as u32, rows, strips)))?;
        // A cluster will probably need as many batches as last time, and here they can be made on all
        // threads. Each gets at least one, unless costs are cached: the clusters are then tiny, and the paths
        // may reach few of them.
        let least_batches = usize::from(matrix.cache.is_empty());
        let batch_work = n_rows.isqrt().saturating_mul(matrix.rows.row_work() * limits.len()) + 4 * n_rows;
        let new_bounder = || MoveBounder::new(screen, rows_of(drawn, n_rows));
        *densities = filled(limits.len(), Vec::new())?;
        let tasks = out_edges.iter_mut().zip(&*n_batches).zip(densities.iter_mut());
        let mut bounders = matrix.exec.par_fold(
            batch_work,
            tasks,
            new_bounder,
            |bounder, ((out, &n_batches), densities)| {
                while out.n_batches() < n_batches.max(least_batches) && out.unbatched_bound < I::INFINITY {
                    out.add_batch(prices, flow, bounder)?;
                }
                if has_densities {
                    *densities = out.densities(share, flow, bounder)?;
                }
                Ok(())
            },
        )?;
        densities.retain(|_| has_densities);
        push(&mut bounders, new_bounder())?;
        let mut finder = PathFinder::new(&mut out_edges, limits, flow, prices, &mut bounders[0])?;
        finder.balance()?;
        if lowest_prices {
            finder.lower_prices()?;
        }
        let margins = Mutex::new(margins);
        let mark = |tied: &mut dyn Iterator<Item = u32>| {
            let margins = &mut lock(&margins);
            tied.for_each(|row| margins[row as usize] = TIED);
        };
        if drawn.is_none() {
            let list_ties = |bounder: &mut MoveBounder, out: &mut LazyEdges<I>| {
                out.list_ties(prices, flow, bounder, mark)
            };
            for lister in matrix.exec.par_fold(batch_work, out_edges.iter_mut(), new_bounder, list_ties)? {
                push(&mut bounders, lister)?;
            }
        }
        for (cluster, out) in out_edges.iter().enumerate() {
            (n_batches[cluster], depths[cluster]) =
                (out.batches_needed(prices), screen.to_score(out.depth_needed()));
        }
        for bounder in &bounders {
            work.referee_distances += bounder.costs.referee.evaluations;
            work.filter_distances += bounder.filter_distances;
        }
        prices.recenter()
    }
}
