//! What users ask for, in terms of the layers before: [`refine`](refine::refine), which is the one loop, and
//! the short drivers beside it. docs/architecture.md has the steps to add one.

pub(crate) mod balanced;
pub(crate) mod bisecting;
pub(crate) mod codebook;
mod distances;
pub(crate) mod fit;
#[cfg(any(test, feature = "python"))]
pub(crate) mod groups;
mod hierarchical;
pub(crate) mod labelling;
mod local_search;
#[cfg(any(test, feature = "python"))]
pub(crate) mod matching;
pub(crate) mod minibatch;
mod nearest;
pub(crate) mod product;
pub(crate) mod refine;
mod repeats;
pub(crate) mod restarts;
pub(crate) mod scalable;
#[cfg(any(test, feature = "python"))]
pub(crate) mod silhouette;
#[cfg(any(test, feature = "python"))]
mod sparse_means;
mod sparse_transform;
pub(crate) mod start;
mod transform;
pub(crate) mod tree;
