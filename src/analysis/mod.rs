//! Scores of a finished clustering. Only the Python package offers them.

pub(crate) mod groups;
pub(crate) mod matching;
pub(crate) mod silhouette;
mod sparse_means;
