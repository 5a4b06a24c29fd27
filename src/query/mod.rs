//! Labels, nearest centres and distances of rows, for centres that no longer move.

pub(crate) mod codebook;
mod distances;
pub(crate) mod labelling;
mod nearest;
mod repeats;
mod sparse_transform;
pub(crate) mod transform;
pub(crate) mod tree;
