//! What is kept about some rows from one request to the next. Losing it costs time and nothing else.

use super::run::RunState;
use crate::assign::sort_in_space;
use crate::base::Result;
use crate::data::{Order, Rows, deduplicate};
use crate::exec::Executor;
use crate::search::{CodecChooser, EncodedRowsCache, Scaling};
use crate::seed::{NearestCandidates, Seeded};

#[derive(Default)]
pub(crate) struct Caches {
    pub chooser: CodecChooser,
    pub encoded_rows: EncodedRowsCache,
    /// Whether bounds for single rows have been seen to skip little.
    pub(super) row_bounds_failed: bool,
    pub(super) order: OrderCache,
    pub(super) run: Option<RunState>,
    /// What k-means++ leaves for the first pass.
    pub(super) seeded: Option<Seeded>,
    pub(super) nearest: Option<NearestCandidates>,
}

impl Caches {
    /// Frees all that depends on the centres.
    pub fn end_run(&mut self) {
        self.run = None;
        self.nearest = None;
    }

    /// The memory of all that grows with the number of rows.
    pub fn bytes(&self) -> usize {
        let run = self.run.as_ref().map_or(0, |run| 4 * run.labels.len() + run.plan.bounds_bytes());
        let nearest = self.nearest.as_ref().map_or(0, |nearest| 12 * nearest.labels.len());
        self.encoded_rows.bytes() + self.order.get().map_or(0, Order::bytes) + run + nearest
    }
}

/// How the rows are ordered for the passes. Seeding and relocation always see them as they were given.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Arrangement {
    pub deduplicated: bool,
    pub sorting: Sorting,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Sorting {
    #[default]
    None,
    InSpace,
    /// By the labels of a run with this number of clusters.
    ByLabel(usize),
}

#[derive(Default)]
pub(super) struct OrderCache {
    order: Option<Order>,
    made: Option<Arrangement>,
}

impl OrderCache {
    pub fn get(&self) -> Option<&Order> {
        self.order.as_ref()
    }

    /// Builds the `wanted` order, unless it is cached already.
    pub fn arrange(
        &mut self,
        wanted: Arrangement,
        rows: &Rows,
        scaling: &Scaling,
        exec: &Executor,
    ) -> Result<()> {
        if self.made == Some(wanted) {
            return Ok(());
        }
        let mut order = self.order.take();
        let made = self.made.take();
        if made != Some(Arrangement { sorting: Sorting::None, ..wanted }) {
            order = Order::without_zero_rows(rows, exec)?;
            if wanted.deduplicated {
                let deduplicated = deduplicate(&Order::apply(order.as_ref(), *rows), exec)?;
                order = Order::chain(order, deduplicated, exec)?;
            }
        }
        if wanted.sorting == Sorting::InSpace {
            let sorted = sort_in_space(&Order::apply(order.as_ref(), *rows), scaling, exec)?;
            order = Order::chain(order, Some(sorted), exec)?;
        }
        *self = Self { order, made: Some(wanted) };
        Ok(())
    }

    /// Sorts the rows by label: each position gets the row that was at `list[position]`.
    pub fn permute(&mut self, rows: &Rows, list: Vec<u32>, n_clusters: usize, exec: &Executor) -> Result<()> {
        let made = self.made.take();
        let order = self.order.take();
        let sorted = Order::new(&Order::apply(order.as_ref(), *rows), list, exec)?;
        self.order = Order::chain(order, Some(sorted), exec)?;
        self.made = made.map(|made| Arrangement { sorting: Sorting::ByLabel(n_clusters), ..made });
        Ok(())
    }

    /// The number of clusters by whose labels the rows are sorted, if they are.
    pub fn sorted_clusters(&self) -> Option<usize> {
        if let Sorting::ByLabel(n_clusters) = self.made?.sorting { Some(n_clusters) } else { None }
    }

    /// Whether the rows are sorted well enough for `tiles`. Rows that shared a cluster in one run are still
    /// neighbours in the next, unless that run has many more clusters.
    pub fn suits_tiles(&self, n_clusters: usize) -> bool {
        self.sorted_clusters().is_some_and(|sorted| 2 * sorted >= n_clusters)
    }

    /// Whether an order has been made with this setting of `deduplicated`, however it is sorted.
    pub fn is_deduplicated_as(&self, deduplicated: bool) -> bool {
        self.made.is_some_and(|made| made.deduplicated == deduplicated)
    }
}
