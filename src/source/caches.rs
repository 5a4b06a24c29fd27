//! What is kept about some rows from one question to the next. Losing it costs time and nothing else.

use std::sync::Arc;

use crate::assign::{Assigner, Plan};
use crate::buffer::Buffer;
use crate::centers::Centers;
use crate::data::{Order, Rows, fold_duplicates, sort_in_space};
use crate::error::Result;
use crate::filter::{CodeReview, Form, Frame, Sketch};
use crate::seed::Nearest;
use crate::team::Team;
use crate::update::Totals;

#[derive(Default)]
pub(crate) struct Caches {
    pub codes: CodeReview,
    pub(super) sketch: SketchSlot,
    pub(super) order: OrderSlot,
    pub(super) run: Option<Run>,
    pub(super) nearest: Option<Nearest>,
}

/// The state of one run of passes.
pub(super) struct Run {
    pub plan: Plan,
    pub assigner: Box<dyn Assigner + Sync>,
    /// By place in the order.
    pub labels: Buffer<u32>,
    pub totals: Totals,
    /// The centres that the labels belong to.
    pub centers: Option<Arc<Centers>>,
}

impl Caches {
    /// Frees all that depends on the centres.
    pub fn end_run(&mut self) {
        (self.run, self.nearest) = (None, None);
    }
}

/// One sketch at a time, so that the budget holds. Seeding and all runs share it where they can.
#[derive(Default)]
pub(crate) struct SketchSlot(Option<(Sketch, bool)>);

impl SketchSlot {
    pub fn get(
        &mut self,
        form: Form,
        rows: &Rows,
        frame: &Frame,
        budget: usize,
        team: &Team,
    ) -> Result<&Sketch> {
        let ordered = rows.selection.is_some();
        let kept = self
            .0
            .take()
            .filter(|(sketch, was_ordered)| *was_ordered == ordered && sketch.serves(form, rows, budget));
        let entry = match kept {
            Some(entry) => entry,
            None => (Sketch::new(form, rows, frame, budget, team)?, ordered),
        };
        Ok(&self.0.insert(entry).0)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Arrangement {
    pub folded: bool,
    pub spatial: bool,
}

#[derive(Default)]
pub(super) struct OrderSlot {
    order: Option<Order>,
    made: Option<Arrangement>,
}

impl OrderSlot {
    pub fn get(&self) -> Option<&Order> {
        self.order.as_ref()
    }

    /// Makes the order, and returns whether it is a new one.
    pub fn arrange(&mut self, wanted: Arrangement, rows: &Rows, frame: &Frame, team: &Team) -> Result<bool> {
        if self.made == Some(wanted) {
            return Ok(false);
        }
        let (mut order, made) = (self.order.take(), self.made.take());
        if made != Some(Arrangement { spatial: false, ..wanted }) {
            order = Order::directed(rows, team)?;
            if wanted.folded {
                let folded = fold_duplicates(&Order::apply(order.as_ref(), *rows), team)?;
                order = Order::chain(order, folded, team)?;
            }
        }
        if wanted.spatial {
            let sorted = sort_in_space(&Order::apply(order.as_ref(), *rows), frame, team)?;
            order = Order::chain(order, Some(sorted), team)?;
        }
        *self = Self { order, made: Some(wanted) };
        Ok(true)
    }

    /// Whether the order is this one, perhaps sorted since.
    pub fn is_folded_as(&self, folded: bool) -> bool {
        self.made.is_some_and(|made| made.folded == folded)
    }
}
