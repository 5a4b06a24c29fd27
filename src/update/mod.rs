//! From labels to centres, exactly: cluster sums, means, medians and the relocation of empty clusters.

pub(crate) mod fixed_point;
pub(crate) mod label_changes;
pub(crate) mod median;
pub(crate) mod members;
pub(crate) mod relocation;
pub(crate) mod rule;
pub(crate) mod running_mean;
pub(crate) mod sums;
