//! From labels to centres, exactly: cluster sums, means, medians and the relocation of empty clusters.

mod fixed_point;
mod label_changes;
mod median;
mod members;
mod relocation;
pub(crate) mod rule;
mod running_mean;
mod sums;

pub(crate) use self::fixed_point::{FixedPoint, UNLABELLED, records_of_move};
pub(crate) use self::label_changes::{LabelChanges, SharedSums};
pub(crate) use self::median::Medians;
pub(crate) use self::members::Members;
pub(crate) use self::relocation::Relocations;
pub(crate) use self::rule::{Center, CenterUpdate, UpdateRule, hash_centers};
pub(crate) use self::running_mean::update_running_means;
pub(crate) use self::sums::ClusterSums;
