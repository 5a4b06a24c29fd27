//! The referee: the float64 costs that define which centre is nearest, for one row or many.

mod costs;
pub(crate) mod mostly_zero;
mod referee;

pub(crate) use self::costs::{CostBlock, CostEvaluator, Labels, cost_block_size, for_each_cost_block};
pub(crate) use self::mostly_zero::{is_mostly_zero, squared_distances};
pub(crate) use self::referee::{CLEAR_GAP, CenterCost, ESTIMATE_ERROR, Referee};
