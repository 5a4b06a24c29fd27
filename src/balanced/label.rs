//! Labels a level's rows under fixed prices, which establishes condition 1 of [the solver](super).
//!
//! The [`Screen`] decides a row if it can prove a positive margin. The referee decides the others, and finds
//! the ties.

use super::costs::RowCosts;
use super::integers::IntCost;
use super::multiscale::{Level, RowState, TIED};
use super::prices::Prices;
use super::screen::{Screen, ScreenScratch};
use super::shortest_paths::target_size;
use crate::base::{Result, ensure_len, zeros};
use crate::exact::CenterCost;
use crate::exec::blocks;

impl Level<'_> {
    /// Puts each row in a cluster that minimises its cost plus price, and stores its margin. Returns the
    /// cluster sizes.
    pub fn label_by_price<I: IntCost>(
        &mut self,
        prices: &Prices<I>,
        state: &mut RowState,
    ) -> Result<Vec<usize>> {
        #[derive(Default)]
        struct Tally {
            scratch: ScreenScratch,
            cheapest: Vec<CenterCost>,
            sizes: Vec<usize>,
            n_tied: usize,
        }
        let Self { matrix, step, ref rows, .. } = *self;
        let screen = Screen::new(self.search, matrix.scale, prices.above_lowest())?;
        let n_clusters = self.ranges.len();
        let (size, work) = screen.block_size_and_work(rows.len());
        let outputs = state.labels.chunks_mut(size * step).zip(state.margins.chunks_mut(size * step));
        let provably_positive = screen.scores_within(0.0)..f32::INFINITY;
        let threads = matrix.exec.par_fold(
            work,
            blocks(0..rows.len(), size).zip(outputs),
            || (RowCosts::new(matrix), Tally::default()),
            |(costs, tally), (block, (labels, margins))| {
                let (sizes, first) = (ensure_len(&mut tally.sizes, n_clusters)?, block.start * step);
                screen.for_each(rows.part(block), &mut tally.scratch, |row, mut label, mut margin| {
                    if !provably_positive.contains(&margin) {
                        costs.load(row as u32)?;
                        costs.find_cheapest(label, prices, &mut tally.cheapest)?;
                        label = tally.cheapest[0].center as u32;
                        margin = if tally.cheapest.len() > 1 { TIED } else { 0.0 };
                    }
                    (labels[row - first], margins[row - first]) = (label, margin);
                    *(if margin == TIED { &mut tally.n_tied } else { &mut sizes[label as usize] }) += 1;
                    Ok(())
                })
            },
        )?;
        self.done.work.filter_distances += (rows.len() * n_clusters) as u64;
        let mut sizes = zeros(n_clusters)?;
        for (costs, tally) in &threads {
            sizes.iter_mut().zip(&tally.sizes).for_each(|(size, part)| *size += part);
            self.done.disputes += costs.referee.evaluations;
        }
        if threads.iter().any(|(_, tally)| tally.n_tied > 0) {
            self.spread_ties(prices, state, &mut sizes)?;
        }
        Ok(sizes)
    }

    /// Puts each tied row in whichever of its cheapest clusters has the least excess, and adds it to `sizes`.
    ///
    /// Otherwise a large group of duplicates would all take one label, and need an augmenting path each.
    fn spread_ties<I: IntCost>(
        &mut self,
        prices: &Prices<I>,
        state: &mut RowState,
        sizes: &mut [usize],
    ) -> Result<()> {
        let (mut costs, mut cheapest) = (RowCosts::new(self.matrix), Vec::new());
        self.matrix.exec.try_for_each(2, (0..self.rows.len()).map(|index| self.rows.get(index)), |row| {
            if state.margins[row] != TIED {
                return Ok(());
            }
            costs.load(row as u32)?;
            costs.find_cheapest(state.labels[row], prices, &mut cheapest)?;
            let excess = |&cluster: &usize| {
                let (range, size) = (self.ranges[cluster], sizes[cluster]);
                (size + 1) as i64 - target_size(range, size + 1, prices.dual(cluster)) as i64
            };
            let label = cheapest.iter().map(|choice| choice.center).min_by_key(excess).unwrap_or(0);
            state.labels[row] = label as u32;
            sizes[label] += 1;
            Ok(())
        })?;
        self.done.work.referee_distances += costs.referee.evaluations;
        Ok(())
    }
}
