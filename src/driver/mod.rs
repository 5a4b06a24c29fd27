//! What users ask for, in terms of the layers before: [`refine`](refine::refine), which is the one loop, and
//! the short drivers beside it. docs/architecture.md has the steps to add one.

pub(crate) mod bisecting;
pub(crate) mod fit;
mod hierarchical;
mod local_search;
pub(crate) mod minibatch;
pub(crate) mod product;
pub(crate) mod refine;
pub(crate) mod restarts;
pub(crate) mod scalable;
pub(crate) mod start;
