//! Size limits: the cheapest assignment of rows to centres in which each cluster's load stays within its
//! limits.
//!
//! This is the assignment step of Bradley, Bennett and Demiriz, "Constrained k-means clustering" (2000). They
//! hand it to a general solver. This module never stores the n x k cost matrix, and computes exact costs only
//! near the clusters' boundaries.
//!
//! # The problem with divisible rows
//!
//! Each row has a *supply*, which it sends to the clusters. A cluster's *load* is the flow that it gets.
//!
//! | Limits count | A row's supply | `cost(i, j)`, for one unit of flow |
//! |---|---|---|
//! | rows | 1 | its weight times the referee's cost |
//! | weight | its weight | the referee's cost |
//!
//! ```text
//! minimise the sum of flow(i, j) * cost(i, j),    subject to min[j] <= load[j] <= max[j] for each cluster j
//! ```
//!
//! That is a transportation problem, or a min-cost flow in which each cluster sends its load on to one *sink*
//! node. (This is the sink of a flow network, not that of a search.) [`solver`] solves it exactly. In this
//! folder *cost* means the table's, unless a comment says "the referee's cost".
//!
//! Costs, prices and flows are integers, so that their sums are exact: [`integers`], [`costs`], [`limits`]. A
//! filter spares most exact costs: [`screen`].
//!
//! # Around the solver
//!
//! Where supplies differ, the optimum divides up to k - 1 rows. [`balancer`] makes whole rows of it, with
//! [`rounding`] and, for very tight limits, [`repair`]. [`source`] and [`fit`] put that into Lloyd's loop.
//! After a fit, [`model_prices`] chooses the prices that the model keeps, with [`min_mean_cycle`].
//! [`predict`] labels new rows by them.

mod audit;
mod balancer;
mod costs;
mod fit;
mod integers;
pub(crate) mod limits;
mod min_mean_cycle;
mod model_prices;
mod predict;
mod repair;
mod rounding;
mod screen;
mod solver;
mod source;

pub(crate) use self::fit::{assign_balanced, fit_balanced, predict_balanced};
pub(crate) use self::limits::{Balance, SizeLimit, SizeOptions};
pub(crate) use self::predict::ModelPrices;
