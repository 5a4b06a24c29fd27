//! Scores of a finished clustering. Only the Python package offers them.

pub(crate) mod groups;
mod matching;
pub(crate) mod silhouette;
mod sparse_means;

pub(crate) use self::groups::{Dispersion, Groups, Scores, check_groups, check_labels};
pub(crate) use self::matching::{Classification, MatchScores, match_scores};
