//! The referee: the float64 costs that define which centre is nearest, for one row or many.

pub(crate) mod costs;
pub(crate) mod mostly_zero;
pub(crate) mod referee;
