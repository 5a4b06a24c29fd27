//! The assignment step. From one pass to the next most rows keep their labels, so each algorithm here keeps
//! bounds that let it skip rows and centres. What is left goes to the [search](crate::search). [`plan`] picks
//! the algorithm.
//!
//! Each algorithm's file opens with its invariant, in this notation:
//!
//! - `d(i, j)` is the real distance from row `i` to centre `j`, in the form that obeys the triangle
//!   inequality (never its square), and in the units of the [`Scaling`](crate::search::Scaling).
//! - `a` is row `i`'s label, and `gap(a, j)` is the distance between two centres.
//! - `move[j]` is at least how far centre `j` moved in the last update. So by the triangle inequality,
//!   `|d_new(i, j) - d_old(i, j)| <= move[j]`.
//!
//! # From real distances to the referee's
//!
//! The proofs show `d(i, a) < d(i, j)`, but labels follow the referee, whose distances are off by up to the
//! share `e = REFEREE_ERROR`. So every bound, also on a move or a gap, is made with that share to spare:
//!
//! ```text
//! upper >= (1 + e) d        lower <= (1 - e) d
//! ```
//!
//! That stays true after a move of real length `m`: `upper + move >= (1 + e) (d + m)` and
//! `lower - move <= (1 - e) (d - m)`. Then `upper < lower` gives `(1 + e) d(i, a) < (1 - e) d(i, j)`,
//! and so does `upper < gap / 2` for a lower bound on the gap. The referee's costs are then in the
//! same strict order.
//!
//! A centre is skipped only on such a strict inequality. So a tie always reaches the referee, which alone
//! breaks it.

pub(crate) mod algorithm;
mod audit;
mod drake;
mod drift;
mod elkan;
mod elkan8;
mod hamerly;
mod kdtree;
mod lloyd;
mod pass;
mod pkmeans;
mod plan;
mod spatial;
mod tiles;
mod verlet;
mod yinyang;

pub(crate) use self::algorithm::{Algorithm, AssignOptions, Assigner};
pub(crate) use self::audit::audit;
pub(crate) use self::drift::Drift;
pub(crate) use self::lloyd::Lloyd;
pub(crate) use self::pass::Pass;
pub(crate) use self::pkmeans::interval_width;
pub(crate) use self::plan::{Plan, Shape};
pub(crate) use self::spatial::sort_in_space;
