//! The layout in which each centre has a vector lane. A *panel* is sixteen centres, stored feature by
//! feature.
//!
//! Each row is stored by itself, so any list of rows can be scored, and sparse rows too. The price is a
//! reduction across lanes for each row, which only many features and many centres make up for.
//!
//! A centre's *slot* is its position among the panels: `16 * panel + lane`. A
//! [`Grouping`](grouping::Grouping) says which centre is in which slot.

pub(crate) mod block;
pub(crate) mod centers;
pub(crate) mod encode;
pub(crate) mod grouping;
pub(crate) mod pairs;
pub(crate) mod rescore;
pub(crate) mod scan;
