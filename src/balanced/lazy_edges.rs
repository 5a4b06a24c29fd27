//! What is known of the rows that could leave one cluster.
//!
//! A row's *extra* for another centre is its charge there less its charge here. Rows *wake* in bands of rising
//! margin. Each other cluster is *far*, a *neighbour* or has an [`Exit`], and comes closer only when a search needs
//! it. Prices only rise, so these stay true for each row `i` of the cluster and each other centre `j`:
//!
//! ```text
//! extra(i, j) + price[j] >= floors[Asleep]        if i is asleep, and else:
//! extra(i, j) + price[j] >= floors[Far]           if j is far
//! extra(i, j) + price[j] >= neighbor_floor        if j is a neighbour, and then also extra(i, j) >= least[j]
//! extra(i, j) >= exit[j].horizon                  if j has an exit whose queue does not hold i
//! ```

use super::batch::{Band, Bounded, Bounder};
use super::costs::Prices;
use super::edge::Exit;
use super::integers::Units;
use super::screen::Screen;
use crate::base::alloc::{collect, filled, push};
use crate::base::error::Result;

/// A cluster's first limit on neighbours. It doubles whenever a survey cannot lift the far floor enough.
const FIRST_NEIGHBORS: usize = 128;
/// From this limit on, the clusters that the search has reached stay far.
const AMPLE_NEIGHBORS: usize = 512;

/// A row with its margin, in the order of the margins, which are not negative.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Sleeper(u64);

impl Sleeper {
    #[inline(always)]
    pub fn new(row: usize, margin: f32) -> Self {
        Self(u64::from(margin.to_bits()) << 32 | row as u64)
    }

    fn margin(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }
}

/// The lower bounds on the ways out that have no exit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Floor {
    Far,
    Asleep,
}

#[derive(Clone, Copy)]
struct Neighbor {
    center: u32,
    least: f64,
}

pub(super) struct Border<'a, U> {
    cluster: u32,
    /// The prices of the screening.
    first_prices: &'a [U],
    asleep: &'a mut [Sleeper],
    asleep_margin: f64,
    bands: Vec<Band>,
    next_band_len: usize,
    /// The rows that have come from other clusters.
    arrivals: Band,
    pub exits: Vec<Exit<U>>,
    /// The rows that a new exit queues. In a small cluster few will ever take the same one.
    first_capacity: usize,
    neighbors: Vec<Neighbor>,
    most_neighbors: usize,
    pub neighbor_floor: U,
    floors: [U; 2],
}

impl<'a, U: Units> Border<'a, U> {
    pub fn new(cluster: usize, rows: &'a mut [Sleeper], first_prices: &'a [U], screen: &Screen) -> Self {
        let least = rows.iter().min().map_or(0.0, |row| screen.bound_in_units(row.margin()).max(0.0));
        let (bands, arrivals, exits, neighbors) = Default::default();
        Self {
            cluster: cluster as u32,
            first_prices,
            neighbor_floor: U::NEVER,
            floors: [
                U::NEVER,
                if rows.is_empty() { U::NEVER } else { first_prices[cluster] + U::below(least) },
            ],
            first_capacity: (rows.len().isqrt() / 2).clamp(2, 16),
            asleep: rows,
            asleep_margin: least,
            bands,
            next_band_len: 0,
            arrivals,
            exits,
            neighbors,
            most_neighbors: FIRST_NEIGHBORS,
        }
    }

    #[inline(always)]
    pub fn floor(&self, floor: Floor) -> U {
        self.floors[floor as usize]
    }

    pub fn n_neighbors(&self) -> usize {
        self.neighbors.len()
    }

    pub fn n_bands(&self) -> usize {
        self.bands.len()
    }

    /// The bands that a rise of the cluster's price reaches.
    pub fn bands_within(&self, rise: U) -> usize {
        self.bands.iter().filter(|band| U::below(band.margin) <= rise).count()
    }

    /// Chooses the neighbours anew, and returns a floor for the far clusters that are `wanted`. After enough calls
    /// that is above `needed`. The stored floor holds for all far clusters, and may stay below.
    pub fn survey(
        &mut self,
        needed: U,
        wanted: impl Fn(u32) -> bool,
        prices: &Prices<U>,
        labels: &[u32],
        bounder: &mut Bounder,
    ) -> Result<U> {
        let mut least = filled(prices.pool(), f64::INFINITY)?;
        for band in self.bands.iter_mut().chain([&mut self.arrivals]) {
            band.forget_leavers(self.cluster, labels);
            bounder.lower(self.cluster, band, &mut least)?;
        }
        let mut others = collect((0..least.len()).map(|to| (least[to] + prices.below[to], to as u32)))?;
        self.exits.iter().for_each(|exit| others[exit.to as usize].1 = self.cluster);
        others.retain(|other| other.1 != self.cluster);
        let mut floor: U = split_nearest(&mut others, self.most_neighbors);
        // So many centres seem to tie if the filter is too coarse, as for far ones. Each would get an exit.
        if floor <= prices.exact[self.cluster as usize] && self.bands.iter().any(Band::is_encoded) {
            self.bands.iter_mut().for_each(Band::drop_tiles);
            return self.survey(needed, wanted, prices, labels, bounder);
        }
        self.floors[Floor::Far as usize] = floor;
        // Where a search crosses a gap in the data, all the clusters that it has reached are within `needed`. As
        // each other's neighbours they would take k² memory.
        if floor <= needed && self.most_neighbors >= AMPLE_NEIGHBORS {
            let passed_over = others.iter().filter(|other| !wanted(other.1)).map(|other| other.0);
            self.floors[Floor::Far as usize] = U::below(passed_over.fold(f64::INFINITY, f64::min));
            others.retain(|other| wanted(other.1));
            floor = split_nearest(&mut others, self.most_neighbors);
            self.floors[Floor::Far as usize] = self.floor(Floor::Far).min(floor);
        }
        others.truncate(self.most_neighbors);
        self.most_neighbors *= 1 + usize::from(floor <= needed);
        // The scans go from the end, and are quickest if they meet the nearest first.
        others.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        self.neighbor_floor = others.last().map_or(U::NEVER, |nearest| U::below(nearest.0));
        self.neighbors =
            collect(others.iter().map(|&(_, center)| Neighbor { center, least: least[center as usize] }))?;
        Ok(floor)
    }

    /// Makes a band of the least margins. The first has all rows without a margin, and a few times the root of the
    /// rows' number, which covers the noise of a sample.
    pub fn wake(&mut self, prices: &Prices<U>, labels: &[u32], bounder: &mut Bounder) -> Result<()> {
        if self.bands.is_empty() {
            let n_doubtful = self.asleep.iter().filter(|row| row.margin() == 0.0).count();
            self.next_band_len = 8 * self.asleep.len().isqrt() + n_doubtful;
        }
        let count = self.next_band_len.min(self.asleep.len());
        self.next_band_len = 4 * count;
        let margin = std::mem::replace(&mut self.asleep_margin, f64::INFINITY);
        self.floors[Floor::Asleep as usize] = U::NEVER;
        if count < self.asleep.len() {
            self.asleep_margin =
                bounder.screen.bound_in_units(self.asleep.select_nth_unstable(count).1.margin());
            self.floors[Floor::Asleep as usize] =
                self.first_prices[self.cluster as usize] + U::below(self.asleep_margin);
        }
        let woken = self.asleep.split_off_mut(..count).expect("there are so many");
        let band =
            bounder.band(self.cluster, collect(woken.iter().map(|sleeper| sleeper.0 as u32))?, margin)?;
        push(&mut self.bands, band)?;
        if self.bands.len() == 1 && self.exits.is_empty() {
            return self.survey(-U::NEVER, |_| true, prices, labels, bounder).map(drop);
        }
        let mut least = filled(prices.pool(), f64::INFINITY)?;
        bounder.lower(self.cluster, &self.bands[self.bands.len() - 1], &mut least)?;
        for exit in &mut self.exits {
            exit.lower_horizon(take_bound(&mut least, exit.to));
        }
        self.take_in(&mut least, prices);
        Ok(())
    }

    /// Lowers the neighbours and two floors for new rows with these `bounds`, which are infinite for the exits.
    fn take_in(&mut self, bounds: &mut [f64], prices: &Prices<U>) {
        let lower = |least: f64, other: f64| if other < least { other } else { least };
        let mut nearest = f64::INFINITY;
        for neighbor in &mut self.neighbors {
            let bound = std::mem::replace(&mut bounds[neighbor.center as usize], f64::INFINITY);
            neighbor.least = lower(neighbor.least, bound);
            nearest = lower(nearest, neighbor.total(prices));
        }
        self.neighbor_floor = U::below(nearest);
        if 1 + self.neighbors.len() + self.exits.len() < bounds.len() {
            bounds[self.cluster as usize] = f64::INFINITY;
            let far = bounds
                .iter()
                .zip(&prices.below)
                .map(|(bound, price)| bound + price)
                .fold(f64::INFINITY, lower);
            self.floors[Floor::Far as usize] = self.floor(Floor::Far).min(U::below(far));
        }
    }

    /// Gives an exit to each `wanted` neighbour that may be within `needed`. Returns a floor for the other wanted
    /// ones, which is above that.
    pub fn open_exits(&mut self, needed: U, prices: &Prices<U>, wanted: impl Fn(u32) -> bool) -> Result<U> {
        let limit = U::rounded_up(needed);
        let [mut nearest, mut nearest_wanted] = [f64::INFINITY; 2];
        for index in (0..self.neighbors.len()).rev() {
            let total = self.neighbors[index].total(prices);
            // Most are beyond both.
            if total >= nearest_wanted && total > limit {
                continue;
            }
            if wanted(self.neighbors[index].center) {
                if total <= limit {
                    let Neighbor { center, least } = self.neighbors.remove(index);
                    push(&mut self.exits, Exit::new(center, U::below(least), self.first_capacity))?;
                    continue;
                }
                nearest_wanted = total;
            }
            nearest = if total < nearest { total } else { nearest };
        }
        self.neighbor_floor = U::below(nearest);
        Ok(U::below(nearest_wanted).max(needed + U::ONE))
    }

    /// At most the extra of any row of a band for the centre `to`.
    fn band_bound(&self, band: &Band, to: u32) -> U {
        U::below(band.margin) + self.first_prices[self.cluster as usize] - self.first_prices[to as usize]
    }

    /// Queues the cheapest rows for one of the exits. It reads no more bands than it takes to be sure of the first.
    pub fn refill(&mut self, index: usize, labels: &[u32], bounder: &mut Bounder) -> Result<()> {
        let (own, to) = (self.cluster, self.exits[index].to);
        let mut refill = self.exits[index].begin_refill();
        let mut listed: Vec<Bounded> = Vec::new();
        let bands = self.bands.iter().map(|band| (band, self.band_bound(band, to)));
        for (band, bound) in bands.clone().take(1).chain([(&self.arrivals, -U::NEVER)]).chain(bands.skip(1)) {
            if refill.stops_at(bound) {
                break;
            }
            listed.clear();
            bounder.list(own, to, band, refill.limit(), &mut listed)?;
            listed.retain(|listed| labels[listed.row as usize] == own);
            refill.offer(
                &mut listed,
                |row| bounder.charges.extra(row, own, to),
                |row| bounder.screen.context.rows.prefetch(row as usize),
            )?;
        }
        self.exits[index].end_refill(refill);
        Ok(())
    }

    /// Takes in a row that has come from another cluster.
    pub fn admit(&mut self, row: u32, prices: &Prices<U>, bounder: &mut Bounder) -> Result<()> {
        let charges = &mut bounder.charges;
        push(&mut self.arrivals.rows, row)?;
        charges.load(row)?;
        let own_charge: U = charges.charge(self.cluster)?;
        charges.bound_extras(self.cluster)?;
        for exit in &mut self.exits {
            if exit.is_within_horizon(take_bound(charges.bounds(), exit.to)) {
                exit.offer(row, charges.charge::<U>(exit.to)? - own_charge)?;
            }
        }
        self.take_in(charges.bounds(), prices);
        Ok(())
    }

    /// Notes that a row has another label.
    pub fn dismiss(&mut self, row: u32, labels: &[u32]) {
        if let Some(position) = self.arrivals.rows.iter().rposition(|&arrival| arrival == row) {
            self.arrivals.rows.swap_remove(position);
        }
        for exit in self.exits.iter_mut().filter(|exit| exit.row == Some(row)) {
            exit.renew_top(self.cluster, labels);
        }
    }

    /// Gives `take` each row that may be as cheap in another cluster, and some that have left this one. It is the
    /// last use of a border.
    pub fn list_ties(
        &mut self,
        prices: &Prices<U>,
        labels: &[u32],
        bounder: &mut Bounder,
        take: impl Fn(&[Bounded]),
    ) -> Result<()> {
        let (own, price) = (self.cluster, prices.exact[self.cluster as usize]);
        while self.floor(Floor::Asleep) <= price {
            self.wake(prices, labels, bounder)?;
        }
        while self.floor(Floor::Far) <= price {
            self.survey(price, |_| true, prices, labels, bounder)?;
        }
        self.open_exits(price, prices, |_| true)?;
        let mut listed = Vec::new();
        for exit in self.exits.iter().filter(|exit| exit.extra + prices.exact[exit.to as usize] <= price) {
            let tight = price - prices.exact[exit.to as usize];
            let bands = self.bands.iter().filter(|band| self.band_bound(band, exit.to) <= tight);
            for band in bands.chain([&self.arrivals]) {
                listed.clear();
                bounder.list(own, exit.to, band, U::rounded_up(tight), &mut listed)?;
                take(&listed);
            }
        }
        // With ties in bulk, all clusters together would hold k² of them.
        (self.exits, self.neighbors) = Default::default();
        Ok(())
    }
}

/// Puts the `count` lowest totals first, and returns a floor for the rest.
fn split_nearest<U: Units>(totals: &mut [(f64, u32)], count: usize) -> U {
    if totals.len() <= count {
        return U::NEVER;
    }
    U::below(totals.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0)).1.0)
}

/// Leaves infinity in its place, so that the bounds that remain are those of the other centres.
fn take_bound<U: Units>(bounds: &mut [f64], center: u32) -> U {
    U::below(std::mem::replace(&mut bounds[center as usize], f64::INFINITY))
}

impl Neighbor {
    #[inline(always)]
    fn total<U>(&self, prices: &Prices<U>) -> f64 {
        self.least + prices.below[self.center as usize]
    }
}
