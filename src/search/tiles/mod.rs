//! The layout in which each row has a vector lane. A *tile* is sixteen consecutive rows, stored feature by
//! feature.
//!
//! A centre's value is broadcast to all lanes, so nothing is ever reduced across lanes, and a tile can meet
//! any list of centres. That makes tiles the faster layout for most shapes. The price is that rows come only
//! in sixteens: a list of scattered rows must first be gathered into new tiles.

pub(crate) mod centers;
pub(super) mod encode;
pub(crate) mod scan;
