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
//! Invariant, for each row `i` of this cluster but the `heavy_rows`, and each other cluster `j`:
//!
//! ```text
//! i is unbatched:                  move_cost(i, j) + price[j] >= unbatched_bound
//! i is batched, j is far:          move_cost(i, j) + price[j] >= far_bound
//! i is batched, j is near:         move_cost(i, j) + price[j] >= near_bound,  and move_cost(i, j) >= near[j].least
//! i is batched, j has an edge:     move_cost(i, j) >= edges[j].unqueued_bound,  or i is in the edge's queue
//! ```
//!
//! Prices only rise while the paths run, so a change of prices never breaks a bound.

use bytemuck::cast_slice;

use super::batch::{BoundedRow, MoveBounder, RowBatch, lower};
use super::edge::Edge;
use super::flow::Flow;
use super::prices::Prices;
use super::strips::Strips;
use crate::balanced::integers::{Integer, sum};
use crate::base::{Result, collect, filled, push};

/// The first and the greatest number of clusters that become near.
const MIN_NEAR: usize = 128;
const MAX_NEAR: usize = 512;
/// This many more do, of those that a search still wants, if it has gone beyond the others.
const N_WANTED: usize = 32;
/// With this many edges a cluster [drops them](LazyEdges::drop_edges), so that memory does not grow with k².
pub(super) const MAX_EDGES: usize = 160;

/// A margin in the high 32 bits and its row in the low 32. Margins are not negative, so these sort by margin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct RowByMargin(u64);

impl RowByMargin {
    #[inline(always)]
    pub fn new(row: usize, margin: f32) -> Self {
        Self(u64::from(margin.to_bits()) << 32 | row as u64)
    }

    fn row(self) -> u32 {
        self.0 as u32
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
    /// Its prices are those under which the rows were labelled, and to which their margins refer.
    strips: &'a Strips<I>,
    /// The strips that hold the cluster's rows. They are listed when the first batch is made.
    own_strips: Vec<u32>,
    unbatched: &'a mut [RowByMargin],
    /// A lower bound on the margins of the unbatched rows.
    unbatched_margin: f64,
    batches: Vec<RowBatch>,
    next_batch_len: usize,
    /// False if the filter has left most rows undecided, as beside a fill value. The referee then bounds the
    /// batches.
    uses_filter: bool,
    /// The rows that paths have brought from other clusters. They count as batched.
    arrivals: RowBatch,
    /// The arrivals that could fill many clusters. They come to tie for all of those, which would take an
    /// edge for each pair. So no edge or bound covers them, and each search relaxes their moves itself.
    pub heavy_rows: Vec<u32>,
    pub edges: Vec<Edge<I>>,
    /// The queue capacity of a new edge. It is low in a small cluster, where few rows will ever take the same
    /// edge.
    initial_capacity: usize,
    near: Vec<NearCluster>,
    /// The number of clusters that will become near. It doubles each time, up to [`MAX_NEAR`].
    n_near: usize,
    /// Whether even the referee cannot tell very many clusters apart from the cheapest. Edges then save
    /// nothing.
    pub has_many_ties: bool,
    /// These three are the bounds of the invariant at the top of this file.
    pub near_bound: I,
    pub far_bound: I,
    pub unbatched_bound: I,
}

impl<'a, I: Integer> LazyEdges<'a, I> {
    pub fn new(cluster: u32, rows: &'a mut [RowByMargin], strips: &'a Strips<I>) -> Self {
        let (own_strips, batches, arrivals, edges, near) = Default::default();
        Self {
            cluster,
            strips,
            own_strips,
            near_bound: I::INFINITY,
            far_bound: I::INFINITY,
            unbatched_bound: if rows.is_empty() { I::INFINITY } else { strips.prices[cluster as usize] },
            initial_capacity: (rows.len().isqrt() / 2).clamp(2, 16),
            unbatched: rows,
            unbatched_margin: 0.0,
            batches,
            next_batch_len: 0,
            uses_filter: true,
            arrivals,
            heavy_rows: Vec::new(),
            edges,
            near,
            n_near: MIN_NEAR,
            has_many_ties: false,
        }
    }

    pub fn n_near(&self) -> usize {
        self.near.len()
    }

    pub fn n_batches(&self) -> usize {
        self.batches.len()
    }

    /// The number of batches that the rise of this cluster's price above those of its edges' ends has needed.
    pub fn batches_needed(&self, prices: &Prices<I>) -> usize {
        let rise = |cluster: u32| prices.exact[cluster as usize] - self.strips.prices[cluster as usize];
        let lowest = self.edges.iter().map(|edge| rise(edge.to)).min().unwrap_or(rise(self.cluster));
        let rise = (rise(self.cluster) - lowest).to_cost();
        self.batches.iter().filter(|batch| batch.margin <= rise).count()
    }

    /// The margin up to which the next first batch is likely to reach, or zero if it has all rows.
    pub fn depth_needed(&self) -> f64 {
        if self.first_range().is_finite() { 1.5 * self.first_range() } else { 0.0 }
    }

    /// For each near cluster, the supply whose reduced cost for it is within the first batch's range, as a
    /// `share`, over that range. No row may have moved yet.
    pub fn densities(
        &self,
        share: impl Fn(I) -> f64,
        flow: &Flow<I>,
        bounder: &mut MoveBounder,
    ) -> Result<Vec<(u32, f64)>> {
        let (range, mut listed, mut densities) = (self.first_range(), Vec::new(), Vec::new());
        for &NearCluster { center, least } in self.near.iter().filter(|_| range > 0.0 && range.is_finite()) {
            // A bound below that of the border itself says nothing of the distance from it.
            let border = self.move_bound(0.0, center).to_cost();
            if least <= border + range {
                bounder.list_rows([self.cluster, center], &self.batches[0], border + range, &mut listed)?;
                let within = listed
                    .iter()
                    .filter(|listed| listed.bound > border)
                    .map(|listed| flow.supply(listed.row));
                push(&mut densities, (center, share(sum(within)) / range))?;
            }
        }
        Ok(densities)
    }

    /// The margin up to which the first batch has all rows.
    fn first_range(&self) -> f64 {
        self.batches.get(1).map_or(self.unbatched_margin, |batch| batch.margin)
    }

    /// The batched rows that are still in the cluster.
    pub fn batched_rows(&self, flow: &Flow<I>) -> impl Iterator<Item = u32> {
        let rows = self.batches.iter().chain([&self.arrivals]).flat_map(|batch| &batch.rows);
        rows.copied().filter(|&row| flow.is_member(row, self.cluster))
    }

    /// Makes all other clusters far, with no bound.
    pub fn drop_edges(&mut self) {
        (self.edges, self.near) = Default::default();
        (self.near_bound, self.far_bound) = (I::INFINITY, -I::INFINITY);
    }

    /// Recomputes the bounds for all clusters without an edge, and makes the closest ones near.
    ///
    /// Returns a bound like `far_bound` that covers only the far clusters that are `wanted`. It is above
    /// `needed`, unless [`open_edges`](Self::open_edges) will open one for that.
    pub fn choose_near(
        &mut self,
        needed: I,
        wanted: impl Fn(u32) -> bool,
        prices: &Prices<I>,
        flow: &Flow<I>,
        bounder: &mut MoveBounder,
    ) -> Result<I> {
        // A small cluster's rows soon are all arrivals, which the filter bounds more quickly than the
        // referee.
        if let [batch] = &self.batches[..]
            && batch.is_encoded()
            && !self.arrivals.rows.is_empty()
        {
            let mut rows = Vec::new();
            self.batched_rows(flow).try_for_each(|row| push(&mut rows, row))?;
            // The margin of an arrival, under the prices that labelled it elsewhere, is negative.
            self.batches[0] = bounder.new_batch(self.cluster, rows, f64::NEG_INFINITY, true)?;
            self.arrivals = RowBatch::default();
        }
        let mut least = filled(prices.sink(), f64::INFINITY)?;
        for batch in self.batches.iter_mut().chain([&mut self.arrivals]) {
            batch.forget_departed(self.cluster, flow);
            bounder.bound_all_centers(self.cluster, batch, &mut least)?;
        }
        self.edges
            .iter()
            .map(|edge| edge.to)
            .chain([self.cluster])
            .for_each(|to| least[to as usize] = f64::INFINITY);
        let mut others = collect((0..least.len()).map(|to| (least[to] + prices.lower[to], to as u32)))?;
        let (mut n_near, mut bound) = split_nearest(&mut others, self.n_near);
        self.n_near = (2 * self.n_near).min(MAX_NEAR);
        self.far_bound = prices.to_exact(bound);
        // Very many clusters seem to have a reduced cost of zero, and each would get an edge. The likely
        // cause is a filter too coarse for this data, as when the centres are very distant. So let the
        // referee give the bounds.
        self.has_many_ties = self.far_bound <= prices.exact[self.cluster as usize];
        if self.has_many_ties && self.batches.iter().any(RowBatch::is_encoded) {
            self.batches.iter_mut().for_each(RowBatch::drop_tiles);
            self.n_near = n_near;
            return self.choose_near(needed, wanted, prices, flow, bounder);
        }
        // A search that must cross a gap in the data first settles all clusters on this side of it.
        if self.far_bound <= needed {
            others[n_near..]
                .iter_mut()
                .filter(|other| !wanted(other.1))
                .for_each(|other| other.0 = f64::INFINITY);
            let (n_more, rest) = split_nearest(&mut others[n_near..], N_WANTED);
            (n_near, bound) = (n_near + n_more, rest);
        }
        others.truncate(n_near);
        others.retain(|other| other.0 < f64::INFINITY);
        // `open_edges` scans from the end, and is quickest if it meets the nearest first.
        others.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        self.near_bound = others.last().map_or(I::INFINITY, |nearest| prices.to_exact(nearest.0));
        self.near =
            collect(others.iter().map(|&(_, center)| NearCluster { center, least: least[center as usize] }))?;
        Ok(if bound <= prices.to_limit(needed) {
            needed
        } else {
            prices.to_exact(bound).max(needed + I::ONE)
        })
    }

    /// Renews `unbatched_bound` from the other clusters' present prices, and from the strips' margins for
    /// each of them. Returns a bound like it that covers only the clusters that are `wanted`.
    ///
    /// This spares the batches when a whole region's prices rise together.
    pub fn bound_unbatched(
        &mut self,
        wanted: impl Fn(u32) -> bool,
        prices: &Prices<I>,
        bounder: &MoveBounder,
    ) -> Result<I> {
        if self.batches.is_empty() {
            return Ok(self.unbatched_bound);
        }
        let margins = self.strips.least_margins(&self.own_strips, bounder.screen)?;
        let [mut of_all, mut of_wanted] = [I::INFINITY; 2];
        for (to, &margin) in (0..prices.sink() as u32)
            .zip(cast_slice::<_, f32>(&margins))
            .filter(|&(to, _)| to != self.cluster)
        {
            let margin = bounder.screen.to_cost(margin).max(self.unbatched_margin);
            let bound = self.move_bound(margin, to) + prices.exact[to as usize];
            of_all = of_all.min(bound);
            of_wanted = if wanted(to) { of_wanted.min(bound) } else { of_wanted };
        }
        self.unbatched_bound = of_all;
        Ok(of_wanted)
    }

    /// Makes the next batch of rows, smallest margin first.
    ///
    /// The first batch has every row of zero margin plus `64 + 4 sqrt(size)`, which covers the error of
    /// guessed prices. Each later one is four times larger.
    pub fn add_batch(&mut self, prices: &Prices<I>, flow: &Flow<I>, bounder: &mut MoveBounder) -> Result<()> {
        if self.batches.is_empty() {
            let n_zero_margin = self.unbatched.iter().filter(|row| row.margin() == 0.0).count();
            self.next_batch_len = 64 + 4 * self.unbatched.len().isqrt() + n_zero_margin;
            self.uses_filter = n_zero_margin <= 32 + self.unbatched.len() / 2;
            // The rows are still in ascending order.
            let mut rest = &self.unbatched[..];
            while let Some(first) = rest.first() {
                let strip = first.row() as usize / self.strips.size;
                push(&mut self.own_strips, strip as u32)?;
                let (end, in_strip) =
                    ((strip + 1) * self.strips.size, &rest[..rest.len().min(self.strips.size)]);
                rest = &rest[in_strip.partition_point(|entry| (entry.row() as usize) < end)..];
            }
        }
        let count = self.next_batch_len.min(self.unbatched.len());
        self.next_batch_len = 4 * count;
        let margin = std::mem::replace(&mut self.unbatched_margin, f64::INFINITY);
        self.unbatched_bound = I::INFINITY;
        if count < self.unbatched.len() {
            self.unbatched_margin =
                bounder.screen.to_cost(self.unbatched.select_nth_unstable(count).1.margin());
            self.unbatched_bound =
                self.strips.prices[self.cluster as usize] + I::rounded_down(self.unbatched_margin);
        }
        let batched = self.unbatched.split_off_mut(..count).expect("count is at most their number");
        push(
            &mut self.batches,
            bounder.new_batch(
                self.cluster,
                collect(batched.iter().map(|entry| entry.row()))?,
                margin,
                self.uses_filter,
            )?,
        )?;
        if self.batches.len() == 1 && self.edges.is_empty() {
            return self.choose_near(-I::INFINITY, |_| true, prices, flow, bounder).map(drop);
        }
        let mut least = filled(prices.sink(), f64::INFINITY)?;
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
        let mut nearest = f64::INFINITY;
        for near in &mut self.near {
            let bound = std::mem::replace(&mut bounds[near.center as usize], f64::INFINITY);
            near.least = lower(near.least, bound);
            nearest = lower(nearest, near.total(prices));
        }
        self.near_bound = prices.to_exact(nearest);
        if 1 + self.near.len() + self.edges.len() < bounds.len() {
            bounds[self.cluster as usize] = f64::INFINITY;
            // Separate minimums do not wait for each other.
            let mut lanes = [f64::INFINITY; 8];
            for (bounds, prices) in bounds.chunks(8).zip(prices.lower.chunks(8)) {
                let totals = bounds.iter().zip(prices).map(|(bound, price)| bound + price);
                lanes.iter_mut().zip(totals).for_each(|(lane, total)| *lane = lower(*lane, total));
            }
            self.far_bound =
                self.far_bound.min(prices.to_exact(lanes.into_iter().fold(f64::INFINITY, lower)));
        }
    }

    /// Opens an edge to each `wanted` near cluster whose move cost plus price may be at most `needed`.
    ///
    /// Returns a bound like `near_bound` for the wanted clusters that stay near. It is above `needed`.
    pub fn open_edges(&mut self, needed: I, prices: &Prices<I>, wanted: impl Fn(u32) -> bool) -> Result<I> {
        let limit = prices.to_limit(needed);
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
            nearest = lower(nearest, total);
        }
        self.near_bound = prices.to_exact(nearest);
        Ok(prices.to_exact(nearest_wanted).max(needed + I::ONE))
    }

    /// A lower bound on the move cost to `to` of any row whose reduced cost was at least `margin` when it was
    /// labelled.
    fn move_bound(&self, margin: f64, to: u32) -> I {
        I::rounded_down(margin) + self.strips.prices[self.cluster as usize] - self.strips.prices[to as usize]
    }

    /// Refills the queue of `edges[index]`. It reads batches only until it is sure of the cheapest row.
    pub fn refill(&mut self, index: usize, flow: &Flow<I>, bounder: &mut MoveBounder) -> Result<()> {
        let ends @ [own, to] = [self.cluster, self.edges[index].to];
        let (mut refill, mut listed) = (self.edges[index].begin_refill(), Vec::<BoundedRow>::new());
        let batches = self.batches.iter().map(|batch| (batch, self.move_bound(batch.margin, to)));
        // Arrivals have no margin, so they are never skipped. They follow the first batch, which usually has
        // the cheapest row.
        for (batch, bound) in
            batches.clone().take(1).chain([(&self.arrivals, -I::INFINITY)]).chain(batches.skip(1))
        {
            if refill.stops_at(bound) {
                break;
            }
            bounder.list_rows(ends, batch, refill.limit(), &mut listed)?;
            listed.retain(|listed| flow.is_member(listed.row, own));
            refill.offer(&mut listed, ends, bounder)?;
        }
        self.edges[index].end_refill(refill);
        Ok(())
    }

    /// Accounts for a row that a path has brought from another cluster.
    pub fn add_row(&mut self, row: u32, prices: &Prices<I>, bounder: &mut MoveBounder) -> Result<()> {
        push(&mut self.arrivals.rows, row)?;
        let costs = bounder.load(row)?;
        costs.bound_move_costs(self.cluster)?;
        let own_cost: I = costs.int_cost(self.cluster)?;
        for edge in &mut self.edges {
            if edge.would_queue(take_bound(&mut costs.move_bounds, edge.to)) {
                edge.offer(row, costs.int_cost::<I>(edge.to)? - own_cost)?;
            }
        }
        self.cover_new_rows(&mut costs.move_bounds, prices);
        Ok(())
    }

    /// Accounts for a row that no longer has any `flow` to this cluster.
    pub fn remove_row(&mut self, row: u32, flow: &Flow<I>) {
        self.heavy_rows.retain(|&heavy| heavy != row);
        if let Some(position) = self.arrivals.rows.iter().rposition(|&arrival| arrival == row) {
            self.arrivals.rows.swap_remove(position);
        }
        for edge in self.edges.iter_mut().filter(|edge| edge.row == Some(row)) {
            edge.drop_departed(self.cluster, flow);
        }
    }

    /// Passes to `take` every row that may have a reduced cost of zero, and perhaps some that have left this
    /// cluster.
    pub fn list_ties(
        &mut self,
        prices: &Prices<I>,
        flow: &Flow<I>,
        bounder: &mut MoveBounder,
        take: impl Fn(&mut dyn Iterator<Item = u32>),
    ) -> Result<()> {
        let price = prices.exact[self.cluster as usize];
        take(&mut self.heavy_rows.iter().copied());
        while self.unbatched_bound <= price && self.bound_unbatched(|_| true, prices, bounder)? <= price {
            self.add_batch(prices, flow, bounder)?;
        }
        if self.far_bound <= price && self.choose_near(price, |_| true, prices, flow, bounder)? <= price {
            take(&mut self.batched_rows(flow));
            return Ok(());
        }
        let (limit, mut listed) = (prices.to_limit(price), Vec::new());
        let near = self.near.iter().filter(|near| near.total(prices) <= limit).map(|near| near.center);
        let edges = self.edges.iter().filter(|edge| edge.move_cost + prices.exact[edge.to as usize] <= price);
        for to in edges.map(|edge| edge.to).chain(near) {
            let tight = price - prices.exact[to as usize];
            let batches = self.batches.iter().filter(|batch| self.move_bound(batch.margin, to) <= tight);
            for batch in batches.chain([&self.arrivals]) {
                bounder.list_rows([self.cluster, to], batch, tight.rounded_up(), &mut listed)?;
                take(&mut listed.iter().map(|listed| listed.row));
            }
        }
        Ok(())
    }
}

/// Puts up to `count` of the lowest totals first. Returns their number, and the least of the rest.
fn split_nearest(totals: &mut [(f64, u32)], count: usize) -> (usize, f64) {
    if totals.len() <= count {
        return (totals.len(), f64::INFINITY);
    }
    (count, totals.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0)).1.0)
}

/// Returns `bounds[center]` as an integer, and leaves infinity in its place.
fn take_bound<I: Integer>(bounds: &mut [f64], center: u32) -> I {
    I::rounded_down(std::mem::replace(&mut bounds[center as usize], f64::INFINITY))
}

impl NearCluster {
    /// A lower bound on the move cost to this cluster plus its price.
    #[inline(always)]
    fn total<I>(&self, prices: &Prices<I>) -> f64 {
        self.least + prices.lower[self.center as usize]
    }
}
