//! The public list of the ways to find the first centres.

/// How the first centres are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::EnumString)]
#[non_exhaustive]
pub enum Init {
    /// Greedy k-means++: the best starts, at one read of the data for each centre.
    #[default]
    #[strum(serialize = "k-means++")]
    KMeansPlusPlus,
    /// Distinct rows, drawn by weight. Quick, and worth several runs.
    #[strum(serialize = "random")]
    Random,
    /// Scalable k-means++ (k-means||), which reads the data a fixed number of times.
    #[strum(serialize = "k-means||")]
    Scalable,
    /// About √k groups of rows, each fitted on its own. Its cost grows with √k, so it suits many clusters.
    #[strum(serialize = "hierarchical")]
    Hierarchical,
    /// The clusters of the lowest possible sum of squares, for one feature under a Euclidean metric.
    #[strum(serialize = "optimal")]
    Optimal,
}
