//! Queries: the labels, nearest centres and distances of rows, for centres that no longer move.
//!
//! A fitted model keeps a [`Codebook`], through which all its queries go. `predict` and `nearest` take these
//! steps:
//!
//! 1. [`codebook`] checks the shapes, and takes the centres' search index, which the first query made.
//! 2. [`nearest`] has a codec chosen, and gives blocks of rows to the threads.
//! 3. Each block is checked against the range of the index, encoded, and [searched](crate::search), by a
//!    route below. A block that is out of range restarts the query, as [`codebook`] explains.
//! 4. If distances are wanted too, [`distances`] makes them from the referee's costs.
//!
//! | Rows | Route of `predict` |
//! |---|---|
//! | Under 16, or sparse | Each row is ranked against panels, or by the referee alone if the centres have at most 2,048 values. |
//! | 16 or more | Dense rows go in tiles. From 64 features and 128 centres on they are ranked against panels instead, until the layouts have been timed. |
//! | 512 or more | The first such query tries the codecs on a sample, and all later queries follow what it found. |
//!
//! [`transform`] needs every distance, so it rules nothing out. [`labelling`] serves the fits, which know
//! their rows and use each set of centres only once.

mod codebook;
mod distances;
mod labelling;
mod nearest;
mod repeats;
mod sparse_transform;
mod transform;
mod tree;

pub(crate) use self::codebook::{Codebook, Query};
pub(crate) use self::labelling::{
    Inertia, Labelling, cluster_costs, cluster_sums_of, count_occupied, label_and_score,
};
pub(crate) use self::transform::Tabulator;
pub(crate) use self::tree::{check_tree, descend};
