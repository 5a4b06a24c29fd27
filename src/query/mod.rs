//! Queries: the labels, nearest centres and distances of rows, for centres that no longer move.
//!
//! A fitted model keeps a [`Codebook`](codebook::Codebook), through which all its queries go. `predict` takes
//! these steps:
//!
//! 1. [`codebook`] checks the shapes, and takes the centres' search index, which the first query made.
//! 2. [`nearest`] has a codec chosen, and gives blocks of rows to the threads.
//! 3. Each block is checked against the range of the index, encoded, and [searched](crate::search).
//! 4. If distances are wanted too, [`distances`] makes them from the referee's costs.
//!
//! [`transform`] needs every distance, so it rules nothing out. [`labelling`] serves the fits, which know
//! their rows and use each set of centres only once.

pub(crate) mod codebook;
mod distances;
pub(crate) mod labelling;
mod nearest;
mod repeats;
mod sparse_transform;
pub(crate) mod transform;
pub(crate) mod tree;
