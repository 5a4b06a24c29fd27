//! The bottom layer, which imports no other: errors, allocation, floats, exact sums, random numbers and
//! progress records.

pub(crate) mod alloc;
pub(crate) mod entry;
pub(crate) mod error;
pub(crate) mod exact_sum;
pub(crate) mod float;
pub(crate) mod history;
pub(crate) mod limits;
pub(crate) mod random;
pub(crate) mod wire;
