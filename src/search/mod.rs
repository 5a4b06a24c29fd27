//! Cheap arithmetic that proves which centres cannot be the nearest, and leaves the rest to the referee.
//!
//! A filter works on *encoded* rows and centres, and computes *scores*: distances before their root is taken.
//! From a score and the [error bounds](error_bounds) it derives `lower <= distance <= upper`.
//!
//! Every bound is a float32 in the units of a [`Scaling`](scaling::Scaling), with room to spare for the
//! referee's own rounding. So where one centre's upper bound is below another's lower bound, the
//! referee agrees, and sees no tie. Upper bounds may be infinite. Lower bounds may be negative, but
//! never plus infinity.

pub(crate) mod admission;
pub(crate) mod context;
pub(crate) mod encoded_rows;
pub(crate) mod encoder;
pub(crate) mod encoding;
pub(crate) mod error_bounds;
pub(crate) mod grouping;
pub(crate) mod label;
pub(crate) mod packing;
pub(crate) mod pairs;
pub(crate) mod panels;
pub(crate) mod policy;
pub(crate) mod prepared_centers;
pub(crate) mod ranking;
pub(crate) mod scaling;
pub(crate) mod search;
pub(crate) mod shortlist;
pub(crate) mod tile_centers;
pub(crate) mod tile_dispute;
pub(crate) mod tile_encoder;
pub(crate) mod tile_search;
pub(crate) mod trial;
