//! The k-means methods, written against sources, so that none of them knows how rows are stored or searched.
//!
//! [`refine`] is the only implementation of Lloyd's method, and [`fit`] is the sequence of steps around it.
//! The other modules are starts, and variants of k-means that call it. docs/architecture.md says how to add
//! one.

pub(crate) mod bisecting;
pub(crate) mod fit;
pub(crate) mod fit_source;
pub(crate) mod hierarchical;
mod local_search;
pub(crate) mod many;
pub(crate) mod minibatch;
pub(crate) mod product;
pub(crate) mod refine;
pub(crate) mod restarts;
mod scalable;
pub(crate) mod start;
