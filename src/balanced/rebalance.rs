//! Brings a level's sizes within its limits: sets up each cluster's border, and runs the [`Solver`] on them.

use std::sync::Mutex;

use super::batch::{Bounded, Bounder};
use super::costs::{Charges, Prices};
use super::integers::Units;
use super::lazy_edges::{Border, Floor, Sleeper};
use super::multiscale::{Level, RowState, TIED};
use super::screen::Screen;
use super::shortest_paths::Solver;
use crate::base::alloc::{collect, push};
use crate::base::error::Result;
use crate::data::counting_sort::sort_by_label;
use crate::exec::executor::lock;

impl Level<'_> {
    /// Moves rows and raises prices until the sizes fit. On the level of all rows, it marks those that may be tied.
    pub fn mend_sizes<U: Units>(
        &mut self,
        prices: &mut Prices<U>,
        sizes: &mut [usize],
        state: &mut RowState,
    ) -> Result<()> {
        let exec = self.tariff.exec;
        let screen = &Screen::new(self.context, self.packed, self.tariff.scale, prices.above_lowest())?;
        let RowState { labels, margins, sleepers, n_bands } = state;
        let first_prices = collect(prices.exact.iter().copied())?;
        let mut borders = self.find_borders(&first_prices, sizes, labels, margins, sleepers, screen)?;
        let tariff = self.tariff;
        let new_bounder = || Bounder::new(screen, Charges::new(tariff));
        // A cluster that needed many bands last time will again, and here all threads help to make them.
        // Where costs are kept, the clusters are tiny, and most of them may never be reached.
        let least_bands = usize::from(tariff.kept_costs.is_empty());
        let tasks = borders.iter_mut().zip(&**n_bands);
        let mut bounders =
            exec.par_fold(self.border_work(), tasks, new_bounder, |bounder, (border, &n_bands)| {
                while border.n_bands() < n_bands.max(least_bands) && border.floor(Floor::Asleep) < U::NEVER {
                    border.wake(prices, labels, bounder)?;
                }
                Ok(())
            })?;
        push(&mut bounders, new_bounder())?;
        let (bounder, poller) = (&mut bounders[0], exec.poller());
        let mut solver =
            Solver { borders: &mut borders, ranges: self.ranges, labels, prices, bounder, poller };
        solver.solve(sizes, self.lowest_prices)?;
        for ((n_bands, border), (&price, &first)) in
            n_bands.iter_mut().zip(&borders).zip(prices.exact.iter().zip(&first_prices))
        {
            *n_bands = border.bands_within(price - first);
        }
        let margins = Mutex::new(margins);
        let mark = |tied: &[Bounded]| {
            let margins = &mut lock(&margins);
            tied.iter().for_each(|tied| margins[tied.row as usize] = TIED);
        };
        let list_ties =
            |bounder: &mut Bounder, border: &mut Border<U>| border.list_ties(prices, labels, bounder, mark);
        let listers = match self.step {
            1 => exec.par_fold(self.border_work(), borders.iter_mut(), new_bounder, list_ties)?,
            _ => Vec::new(),
        };
        for bounder in bounders.iter().chain(&listers) {
            self.work.referee_distances += bounder.charges.referee.evaluations;
            self.work.filter_distances += bounder.filter_distances;
        }
        prices.recenter()
    }

    fn border_work(&self) -> usize {
        let rows = self.tariff.rows;
        self.rows.len().isqrt().saturating_mul(rows.row_size() * self.ranges.len())
    }

    /// A counting sort of the rows by label.
    fn find_borders<'s, U: Units>(
        &self,
        prices: &'s [U],
        sizes: &[usize],
        labels: &[u32],
        margins: &[f32],
        mut sleepers: &'s mut [Sleeper],
        screen: &Screen,
    ) -> Result<Vec<Border<'s, U>>> {
        let rows = (0..self.rows.len()).map(|index| self.rows.get(index));
        let pairs = rows.map(|row| (labels[row], Sleeper::new(row, margins[row].max(0.0))));
        sort_by_label(pairs, collect(sizes.iter().copied())?, sleepers, self.tariff.exec)?;
        collect(sizes.iter().enumerate().map(|(cluster, &size)| {
            Border::new(
                cluster,
                sleepers.split_off_mut(..size).expect("there is room for all rows"),
                prices,
                screen,
            )
        }))
    }
}
