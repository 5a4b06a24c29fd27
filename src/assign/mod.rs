//! The algorithms that label rows from pass to pass, and the cost model that picks one.
//!
//! Each algorithm's file opens with its invariant, in this notation:
//!
//! - `d(i, j)` is the distance from row `i` to centre `j`, in the form that obeys the triangle inequality
//!   (never its square), and in the units of the [`Scaling`](crate::filter::scaling::Scaling).
//! - `a` is row `i`'s label, and `gap(j, k)` is the distance between two centres.
//! - `move[j]` is at least how far centre `j` moved in the last update. So by the triangle inequality,
//!   `|d_new(i, j) - d_old(i, j)| <= move[j]`.
//!
//! A centre is skipped only on a strict inequality. So a tie always reaches the referee, which
//! alone breaks it.

pub(crate) mod algorithm;
pub(crate) mod audit;
pub(crate) mod drake;
pub(crate) mod drift;
pub(crate) mod elkan;
pub(crate) mod elkan8;
pub(crate) mod hamerly;
pub(crate) mod kdtree;
pub(crate) mod lloyd;
pub(crate) mod pass;
pub(crate) mod pkmeans;
pub(crate) mod plan;
pub(crate) mod spatial;
pub(crate) mod yinyang;
