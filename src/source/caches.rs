//! What is kept about some rows from one request to the next. Losing it costs time and nothing else.

use super::run::RunState;
use crate::assign::spatial::sort_in_space;
use crate::base::error::Result;
use crate::data::dedup::deduplicate;
use crate::data::order::Order;
use crate::data::rows::Rows;
use crate::exec::executor::Executor;
use crate::filter::encoded_rows::EncodedRowsCache;
use crate::filter::policy::EncodingPolicy;
use crate::filter::scaling::Scaling;
use crate::seed::oversample::NearestCandidates;

#[derive(Default)]
pub(crate) struct Caches {
    pub policy: EncodingPolicy,
    pub encoded_rows: EncodedRowsCache,
    pub(super) order: OrderCache,
    pub(super) run: Option<RunState>,
    pub(super) nearest: Option<NearestCandidates>,
}

impl Caches {
    /// Frees all that depends on the centres.
    pub fn end_run(&mut self) {
        self.run = None;
        self.nearest = None;
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Arrangement {
    pub deduplicated: bool,
    pub spatial: bool,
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
        if made != Some(Arrangement { spatial: false, ..wanted }) {
            order = Order::without_zero_rows(rows, exec)?;
            if wanted.deduplicated {
                let deduplicated = deduplicate(&Order::apply(order.as_ref(), *rows), exec)?;
                order = Order::chain(order, deduplicated, exec)?;
            }
        }
        if wanted.spatial {
            let sorted = sort_in_space(&Order::apply(order.as_ref(), *rows), scaling, exec)?;
            order = Order::chain(order, Some(sorted), exec)?;
        }
        *self = Self { order, made: Some(wanted) };
        Ok(())
    }

    /// Whether the order is this one, perhaps sorted since.
    pub fn is_deduplicated_as(&self, deduplicated: bool) -> bool {
        self.made.is_some_and(|made| made.deduplicated == deduplicated)
    }
}
