//! Labels a level's rows under given prices: by the [`Screen`], and by the referee where that leaves a doubt.

use super::costs::{Charges, Choice, Prices};
use super::integers::Units;
use super::multiscale::{Level, RowState, TIED};
use super::screen::{Screen, ScreenScratch};
use super::shortest_paths::quota;
use crate::base::alloc::{ensure_len, zeros};
use crate::base::error::Result;
use crate::exec::executor::blocks;
use crate::kernel::tile::TILE;

impl Level<'_> {
    /// Gives each row a cluster of its least charge plus price. Returns the sizes.
    pub fn label_by_price<U: Units>(
        &mut self,
        prices: &Prices<U>,
        state: &mut RowState,
    ) -> Result<Vec<usize>> {
        #[derive(Default)]
        struct Tally {
            scratch: ScreenScratch,
            cheapest: Vec<Choice>,
            sizes: Vec<usize>,
            n_tied: usize,
        }
        let Self { tariff, step, ref rows, .. } = *self;
        let screen = Screen::new(self.context, self.packed, tariff.scale, prices.above_lowest())?;
        let n_clusters = self.ranges.len();
        let row_work = tariff.rows.row_size() * n_clusters;
        let size = TILE * ((1 << 18) / row_work).clamp(1, 256);
        let outputs = state.labels.chunks_mut(size * step).zip(state.margins.chunks_mut(size * step));
        let sure = screen.scores_within(0.0)..f32::INFINITY;
        let threads = tariff.exec.par_fold(
            rows.len().saturating_mul(row_work / 8),
            blocks(0..rows.len(), size).zip(outputs),
            || (Charges::new(tariff), Tally::default()),
            |(charges, tally), (block, (labels, margins))| {
                let (sizes, first) = (ensure_len(&mut tally.sizes, n_clusters)?, block.start * step);
                let (mut found, mut bounds) = ([0; TILE], [0.0; TILE]);
                for tile in blocks(block, TILE).map(|tile| rows.part(tile)) {
                    screen.screen(&tile, &mut found, &mut bounds, &mut tally.scratch)?;
                    for lane in 0..tile.len() {
                        let (row, mut label, mut margin) = (tile.get(lane), found[lane], bounds[lane]);
                        if !sure.contains(&margin) {
                            charges.load(row as u32)?;
                            charges.find_cheapest(label, prices, &mut tally.cheapest)?;
                            label = tally.cheapest[0].center;
                            margin = if tally.cheapest.len() > 1 { TIED } else { 0.0 };
                        }
                        (labels[row - first], margins[row - first]) = (label, margin);
                        *(if margin == TIED { &mut tally.n_tied } else { &mut sizes[label as usize] }) += 1;
                    }
                }
                Ok(())
            },
        )?;
        self.work.filter_distances += (rows.len() * n_clusters) as u64;
        let mut sizes = zeros(n_clusters)?;
        for (charges, tally) in &threads {
            sizes.iter_mut().zip(&tally.sizes).for_each(|(size, part)| *size += part);
            self.disputes += charges.referee.evaluations;
        }
        if threads.iter().any(|(_, tally)| tally.n_tied > 0) {
            self.spread_ties(prices, state, &mut sizes)?;
        }
        Ok(sizes)
    }

    /// Sends each tied row where there is the most need. Ties in bulk would else take a path each.
    fn spread_ties<U: Units>(
        &mut self,
        prices: &Prices<U>,
        state: &mut RowState,
        sizes: &mut [usize],
    ) -> Result<()> {
        let (mut charges, mut cheapest) = (Charges::new(self.tariff), Vec::new());
        self.tariff.exec.for_each(2, (0..self.rows.len()).map(|index| self.rows.get(index)), |row| {
            if state.margins[row] != TIED {
                return Ok(());
            }
            charges.load(row as u32)?;
            charges.find_cheapest(state.labels[row], prices, &mut cheapest)?;
            let surplus = |&cluster: &usize| {
                let (range, size) = (self.ranges[cluster], sizes[cluster]);
                (size + 1) as i64 - quota(range, size + 1, prices.relative(cluster)) as i64
            };
            let label = cheapest.iter().map(|choice| choice.center as usize).min_by_key(surplus).unwrap_or(0);
            state.labels[row] = label as u32;
            sizes[label] += 1;
            Ok(())
        })?;
        self.work.referee_distances += charges.referee.evaluations;
        Ok(())
    }
}
