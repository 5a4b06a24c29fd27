//! From labels to centres, exactly.

mod exact_sum;
mod grid;
mod ledger;
mod median;
mod members;
mod refill;
mod step;
mod totals;

pub(crate) use exact_sum::{ExactSum, round_units, split_float};
pub(crate) use grid::Grid;
pub(crate) use ledger::{Ledger, SharedTotals, UNLABELLED};
pub(crate) use median::Medians;
pub(crate) use members::Members;
pub(crate) use refill::Refills;
pub(crate) use step::{Rule, Step, digest};
pub(crate) use totals::Totals;
