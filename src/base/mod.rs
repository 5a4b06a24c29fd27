//! What needs nothing else: errors, allocation, floats, exact sums, random numbers and the records of a fit.

pub(crate) mod alloc;
pub(crate) mod entry;
pub(crate) mod error;
pub(crate) mod exact_sum;
pub(crate) mod float;
pub(crate) mod history;
pub(crate) mod limits;
pub(crate) mod random;
pub(crate) mod wire;
