//! The kinds of start.

/// How the first centres are picked from the rows.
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
}
