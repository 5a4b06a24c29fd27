//! The edges out of one cluster, computed only as far as the shortest paths need them.
//!
//! The edge to cluster `j` needs the least move cost to `j` over this cluster's rows. Computing all edges
//! would take the whole cost matrix, but a path uses only rows near a boundary, and only edges to adjacent
//! clusters. So there are two kinds of laziness:
//!
//! - Rows start *unbatched*, and are covered by their margins alone. They join batches, smallest
//!   margin first.
//! - Other clusters start *far*, and share one bound. The closest become *near*, with a bound each. A near
//!   cluster gets an [`Edge`], with exact move costs, when a search reaches its bound.
//!
//! Invariant, for each row `i` of this cluster and each other cluster `j`:
//!
//! ```text
//! i is unbatched:                  move_cost(i, j) + price[j] >= unbatched_bound
//! i is batched, j is far:          move_cost(i, j) + price[j] >= far_bound
//! i is batched, j is near:         move_cost(i, j) + price[j] >= near_bound,  and move_cost(i, j) >= near[j].least
//! i is batched, j has an edge:     move_cost(i, j) >= edges[j].unqueued_bound,  or i is in the edge's queue
//! ```
//!
//! Prices only rise while the paths run, so a change of prices never breaks a bound.

use super::batch::{BoundedRow, MoveBounder, RowBatch};
use super::edge::Edge;
use super::integers::IntCost;
use super::prices::Prices;
use super::screen::Screen;
use crate::base::{Result, collect, filled, push};

/// The first value of `max_near`.
const INITIAL_MAX_NEAR: usize = 128;
/// Once `max_near` has grown to this, clusters that the search has settled are no longer chosen as near.
const MANY_NEAR: usize = 512;

/// A margin in the high 32 bits and its row in the low 32. Margins are not negative, so these sort by margin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct RowByMargin(u64);

impl RowByMargin {
    #[inline(always)]
    pub fn new(row: usize, margin: f32) -> Self {
        Self(u64::from(margin.to_bits()) << 32 | row as u64)
    }

    fn margin(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }
}

#[derive(Clone, Copy)]
struct NearCluster {
    center: u32,
    /// A lower bound on the move cost of any batched row to `center`.
    least: f64,
}

pub(super) struct LazyEdges<'a, I> {
    cluster: u32,
    /// The prices under which the rows were labelled, and to which their margins refer.
    initial_prices: &'a [I],
    unbatched: &'a mut [RowByMargin],
    /// A lower bound on the margins of the unbatched rows, in integer units.
    unbatched_margin: f64,
    batches: Vec<RowBatch>,
    next_batch_len: usize,
    /// The rows that paths have brought from other clusters. They count as batched.
    arrivals: RowBatch,
    pub edges: Vec<Edge<I>>,
    /// The queue capacity of a new edge. It is low in a small cluster, where few rows will ever take the same
    /// edge.
    initial_capacity: usize,
    near: Vec<NearCluster>,
    /// The limit on `near.len()`. It doubles whenever it keeps `far_bound` too low for a search to go on.
    max_near: usize,
    /// These three are the bounds of the invariant at the top of this file.
    pub near_bound: I,
    pub far_bound: I,
    pub unbatched_bound: I,
}

impl<'a, I: IntCost> LazyEdges<'a, I> {
    pub fn new(
        cluster: usize,
        rows: &'a mut [RowByMargin],
        initial_prices: &'a [I],
        screen: &Screen,
    ) -> Self {
        let least = rows.iter().min().map_or(0.0, |row| screen.bound_in_units(row.margin()).max(0.0));
        let (batches, arrivals, edges, near) = Default::default();
        Self {
            cluster: cluster as u32,
            initial_prices,
            near_bound: I::INFINITY,
            far_bound: I::INFINITY,
            unbatched_bound: if rows.is_empty() {
                I::INFINITY
            } else {
                initial_prices[cluster] + I::rounded_down(least)
            },
            initial_capacity: (rows.len().isqrt() / 2).clamp(2, 16),
            unbatched: rows,
            unbatched_margin: least,
            batches,
            next_batch_len: 0,
            arrivals,
            edges,
            near,
            max_near: INITIAL_MAX_NEAR,
        }
    }

    pub fn n_near(&self) -> usize {
        self.near.len()
    }

    pub fn n_batches(&self) -> usize {
        self.batches.len()
    }

    /// How many batches a rise of this cluster's price by `rise` makes necessary.
    pub fn batches_within(&self, rise: I) -> usize {
        self.batches.iter().filter(|batch| I::rounded_down(batch.margin) <= rise).count()
    }

    /// Recomputes the bounds for all clusters without an edge, and makes the `max_near` closest ones near.
    ///
    /// Returns a bound like `far_bound` that covers only the far clusters that are `wanted`. Repeated calls
    /// raise it above `needed`, since `max_near` grows. `far_bound` itself covers all far clusters, and may
    /// stay lower.
    pub fn choose_near(
        &mut self,
        needed: I,
        wanted: impl Fn(u32) -> bool,
        prices: &Prices<I>,
        labels: &[u32],
        bounder: &mut MoveBounder,
    ) -> Result<I> {
        let mut least = filled(prices.n_clusters(), f64::INFINITY)?;
        for batch in self.batches.iter_mut().chain([&mut self.arrivals]) {
            batch.forget_departed(self.cluster, labels);
            bounder.bound_all_centers(self.cluster, batch, &mut least)?;
        }
        let mut others = collect((0..least.len()).map(|to| (least[to] + prices.lower[to], to as u32)))?;
        // Remove this cluster, and those that have an edge.
        self.edges.iter().for_each(|edge| others[edge.to as usize].1 = self.cluster);
        others.retain(|other| other.1 != self.cluster);
        let mut bound: I = split_nearest(&mut others, self.max_near);
        // More than `max_near` clusters seem to have a reduced cost of zero, and each would get an edge. The
        // likely cause is a filter too coarse for this data, as when the centres are very distant. So let the
        // referee give the bounds.
        if bound <= prices.exact[self.cluster as usize] && self.batches.iter().any(RowBatch::is_encoded) {
            self.batches.iter_mut().for_each(RowBatch::drop_tiles);
            return self.choose_near(needed, wanted, prices, labels, bounder);
        }
        self.far_bound = bound;
        // When a search must cross a gap in the data, all the clusters that it has settled are within
        // `needed` of each other. Making them all near would take k² memory.
        if bound <= needed && self.max_near >= MANY_NEAR {
            let unwanted = others.iter().filter(|other| !wanted(other.1)).map(|other| other.0);
            self.far_bound = I::rounded_down(unwanted.fold(f64::INFINITY, f64::min));
            others.retain(|other| wanted(other.1));
            bound = split_nearest(&mut others, self.max_near);
            self.far_bound = self.far_bound.min(bound);
        }
        others.truncate(self.max_near);
        self.max_near *= 1 + usize::from(bound <= needed);
        // `open_edges` scans from the end, and is quickest if it meets the nearest first.
        others.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        self.near_bound = others.last().map_or(I::INFINITY, |nearest| I::rounded_down(nearest.0));
        self.near =
            collect(others.iter().map(|&(_, center)| NearCluster { center, least: least[center as usize] }))?;
        Ok(bound)
    }

    /// Makes the next batch of rows, smallest margin first.
    ///
    /// The first batch has every row of zero margin plus `8 sqrt(size)`, which covers the error of prices
    /// from a sample. Each later one is four times larger.
    pub fn add_batch(&mut self, prices: &Prices<I>, labels: &[u32], bounder: &mut MoveBounder) -> Result<()> {
        if self.batches.is_empty() {
            let n_zero_margin = self.unbatched.iter().filter(|row| row.margin() == 0.0).count();
            self.next_batch_len = 8 * self.unbatched.len().isqrt() + n_zero_margin;
        }
        let count = self.next_batch_len.min(self.unbatched.len());
        self.next_batch_len = 4 * count;
        let margin = std::mem::replace(&mut self.unbatched_margin, f64::INFINITY);
        self.unbatched_bound = I::INFINITY;
        if count < self.unbatched.len() {
            self.unbatched_margin =
                bounder.screen.bound_in_units(self.unbatched.select_nth_unstable(count).1.margin());
            self.unbatched_bound =
                self.initial_prices[self.cluster as usize] + I::rounded_down(self.unbatched_margin);
        }
        let batched = self.unbatched.split_off_mut(..count).expect("count is at most their number");
        let rows = collect(batched.iter().map(|entry| entry.0 as u32))?;
        push(&mut self.batches, bounder.new_batch(self.cluster, rows, margin)?)?;
        if self.batches.len() == 1 && self.edges.is_empty() {
            return self.choose_near(-I::INFINITY, |_| true, prices, labels, bounder).map(drop);
        }
        let mut least = filled(prices.n_clusters(), f64::INFINITY)?;
        bounder.bound_all_centers(self.cluster, &self.batches[self.batches.len() - 1], &mut least)?;
        for edge in &mut self.edges {
            edge.lower_unqueued_bound(take_bound(&mut least, edge.to));
        }
        self.cover_new_rows(&mut least, prices);
        Ok(())
    }

    /// Restores the invariant for near and far clusters after rows have become batched.
    ///
    /// `bounds[j]` is a lower bound on those rows' move costs to `j`, or infinity if `j` has an edge. It is
    /// overwritten.
    fn cover_new_rows(&mut self, bounds: &mut [f64], prices: &Prices<I>) {
        let lower = |least: f64, other: f64| if other < least { other } else { least };
        let mut nearest = f64::INFINITY;
        for near in &mut self.near {
            let bound = std::mem::replace(&mut bounds[near.center as usize], f64::INFINITY);
            near.least = lower(near.least, bound);
            nearest = lower(nearest, near.total(prices));
        }
        self.near_bound = I::rounded_down(nearest);
        if 1 + self.near.len() + self.edges.len() < bounds.len() {
            bounds[self.cluster as usize] = f64::INFINITY;
            let far = bounds
                .iter()
                .zip(&prices.lower)
                .map(|(bound, price)| bound + price)
                .fold(f64::INFINITY, lower);
            self.far_bound = self.far_bound.min(I::rounded_down(far));
        }
    }

    /// Opens an edge to each `wanted` near cluster whose move cost plus price may be at most `needed`.
    ///
    /// Returns a bound like `near_bound` for the wanted clusters that stay near. It is above `needed`.
    pub fn open_edges(&mut self, needed: I, prices: &Prices<I>, wanted: impl Fn(u32) -> bool) -> Result<I> {
        let limit = I::rounded_up(needed);
        let [mut nearest, mut nearest_wanted] = [f64::INFINITY; 2];
        for index in (0..self.near.len()).rev() {
            let total = self.near[index].total(prices);
            // Most clusters neither get an edge nor lower a minimum, which saves the call of `wanted`.
            if total >= nearest_wanted && total > limit {
                continue;
            }
            if wanted(self.near[index].center) {
                if total <= limit {
                    let NearCluster { center, least } = self.near.remove(index);
                    push(&mut self.edges, Edge::new(center, I::rounded_down(least), self.initial_capacity))?;
                    continue;
                }
                nearest_wanted = total;
            }
            nearest = if total < nearest { total } else { nearest };
        }
        self.near_bound = I::rounded_down(nearest);
        Ok(I::rounded_down(nearest_wanted).max(needed + I::ONE))
    }

    /// A lower bound on the move cost to `to` of any row of `batch`, from the batch's margin alone.
    fn batch_bound(&self, batch: &RowBatch, to: u32) -> I {
        I::rounded_down(batch.margin) + self.initial_prices[self.cluster as usize]
            - self.initial_prices[to as usize]
    }

    /// Refills the queue of `edges[index]`. It reads batches only until it is sure of the cheapest row.
    pub fn refill(&mut self, index: usize, labels: &[u32], bounder: &mut MoveBounder) -> Result<()> {
        let (own, to) = (self.cluster, self.edges[index].to);
        let mut refill = self.edges[index].begin_refill();
        let mut listed: Vec<BoundedRow> = Vec::new();
        let batches = self.batches.iter().map(|batch| (batch, self.batch_bound(batch, to)));
        // Arrivals have no margin, so they are never skipped. They follow the first batch, which usually has
        // the cheapest row.
        for (batch, bound) in
            batches.clone().take(1).chain([(&self.arrivals, -I::INFINITY)]).chain(batches.skip(1))
        {
            if refill.stops_at(bound) {
                break;
            }
            listed.clear();
            bounder.list_rows(own, to, batch, refill.limit(), &mut listed)?;
            listed.retain(|listed| labels[listed.row as usize] == own);
            refill.offer(
                &mut listed,
                |row| bounder.costs.move_cost(row, own, to),
                |row| bounder.screen.search.context.rows.prefetch(row as usize),
            )?;
        }
        self.edges[index].end_refill(refill);
        Ok(())
    }

    /// Accounts for a row that a path has brought from another cluster.
    pub fn add_row(&mut self, row: u32, prices: &Prices<I>, bounder: &mut MoveBounder) -> Result<()> {
        let costs = &mut bounder.costs;
        push(&mut self.arrivals.rows, row)?;
        costs.load(row)?;
        let own_cost: I = costs.int_cost(self.cluster)?;
        costs.bound_move_costs(self.cluster)?;
        for edge in &mut self.edges {
            if edge.would_queue(take_bound(&mut costs.move_bounds, edge.to)) {
                edge.offer(row, costs.int_cost::<I>(edge.to)? - own_cost)?;
            }
        }
        self.cover_new_rows(&mut costs.move_bounds, prices);
        Ok(())
    }

    /// Accounts for a row that a path has taken away. `labels` must already have its new label.
    pub fn remove_row(&mut self, row: u32, labels: &[u32]) {
        if let Some(position) = self.arrivals.rows.iter().rposition(|&arrival| arrival == row) {
            self.arrivals.rows.swap_remove(position);
        }
        for edge in self.edges.iter_mut().filter(|edge| edge.row == Some(row)) {
            edge.drop_departed(self.cluster, labels);
        }
    }

    /// Passes to `take` every row that may have a reduced cost of zero, and perhaps some that have left this
    /// cluster.
    ///
    /// It frees the edges, so it must be the last call.
    pub fn list_ties(
        &mut self,
        prices: &Prices<I>,
        labels: &[u32],
        bounder: &mut MoveBounder,
        take: impl Fn(&[BoundedRow]),
    ) -> Result<()> {
        let (own, price) = (self.cluster, prices.exact[self.cluster as usize]);
        while self.unbatched_bound <= price {
            self.add_batch(prices, labels, bounder)?;
        }
        while self.far_bound <= price {
            self.choose_near(price, |_| true, prices, labels, bounder)?;
        }
        self.open_edges(price, prices, |_| true)?;
        let mut listed = Vec::new();
        for edge in self.edges.iter().filter(|edge| edge.move_cost + prices.exact[edge.to as usize] <= price)
        {
            let tight = price - prices.exact[edge.to as usize];
            let batches = self.batches.iter().filter(|batch| self.batch_bound(batch, edge.to) <= tight);
            for batch in batches.chain([&self.arrivals]) {
                listed.clear();
                bounder.list_rows(own, edge.to, batch, I::rounded_up(tight), &mut listed)?;
                take(&listed);
            }
        }
        // If most clusters tie with each other, keeping the edges of all would take k² memory.
        (self.edges, self.near) = Default::default();
        Ok(())
    }
}

/// Puts the `count` lowest totals first, and returns a lower bound on the rest.
fn split_nearest<I: IntCost>(totals: &mut [(f64, u32)], count: usize) -> I {
    if totals.len() <= count {
        return I::INFINITY;
    }
    I::rounded_down(totals.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0)).1.0)
}

/// Returns `bounds[center]` as an integer, and leaves infinity in its place.
fn take_bound<I: IntCost>(bounds: &mut [f64], center: u32) -> I {
    I::rounded_down(std::mem::replace(&mut bounds[center as usize], f64::INFINITY))
}

impl NearCluster {
    /// A lower bound on the move cost to this cluster plus its price.
    #[inline(always)]
    fn total<I>(&self, prices: &Prices<I>) -> f64 {
        self.least + prices.lower[self.center as usize]
    }
}
