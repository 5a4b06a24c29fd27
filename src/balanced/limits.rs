//! The limits on cluster sizes as a user gives them, and the check that the rows can meet them.

use crate::base::{Error, Result, collect, require_shape};

/// A limit on the rows of a cluster. Weights play no part in it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SizeLimit {
    /// The same for all clusters.
    All(usize),
    /// One for each cluster.
    Each(Vec<usize>),
}

impl From<usize> for SizeLimit {
    fn from(count: usize) -> Self {
        Self::All(count)
    }
}

impl From<Vec<usize>> for SizeLimit {
    fn from(counts: Vec<usize>) -> Self {
        Self::Each(counts)
    }
}

impl SizeLimit {
    fn of(&self, cluster: usize) -> usize {
        match self {
            Self::All(count) => *count,
            Self::Each(counts) => counts[cluster],
        }
    }

    fn total(&self, n_clusters: usize) -> u128 {
        match self {
            Self::All(count) => *count as u128 * n_clusters as u128,
            Self::Each(counts) => counts.iter().map(|&count| count as u128).sum(),
        }
    }
}

/// The limits as a user gives them. With neither, the sizes are as equal as they can be.
#[derive(Clone, Debug, Default)]
pub(crate) struct SizeOptions {
    pub min: Option<SizeLimit>,
    pub max: Option<SizeLimit>,
}

/// The least and the greatest number of rows that one cluster may have.
#[derive(Clone, Copy)]
pub(crate) struct SizeRange {
    pub min: usize,
    pub max: usize,
}

impl SizeOptions {
    /// Each cluster's range, clamped to `0..=n_rows`. Refuses limits that `n_rows` rows cannot meet.
    pub fn ranges(&self, n_rows: usize, n_clusters: usize) -> Result<Vec<SizeRange>> {
        let equal = self.min.is_none() && self.max.is_none();
        let default_min = SizeLimit::All(if equal { n_rows / n_clusters } else { 0 });
        let default_max = SizeLimit::All(if equal { n_rows.div_ceil(n_clusters) } else { usize::MAX });
        let (min, max) =
            (self.min.as_ref().unwrap_or(&default_min), self.max.as_ref().unwrap_or(&default_max));
        for (what, limit) in [("values of size_min", min), ("values of size_max", max)] {
            if let SizeLimit::Each(counts) = limit {
                require_shape(what, counts.len(), n_clusters)?;
            }
        }
        let refusal = |limit: &SizeLimit, bound: &str, verb: &str| {
            let sizes = match limit {
                SizeLimit::All(count) => format!("of {bound} {} rows", with_commas(*count as u128)),
                SizeLimit::Each(_) => format!("of {bound} these sizes"),
            };
            let [clusters, total, rows] =
                [n_clusters as u128, limit.total(n_clusters), n_rows as u128].map(with_commas);
            Err(Error::InvalidOption(format!(
                "{clusters} clusters {sizes} {verb} {total}, but X has {rows}."
            )))
        };
        if let Some(cluster) = (0..n_clusters).find(|&cluster| min.of(cluster) > max.of(cluster)) {
            let (min, max) = (min.of(cluster), max.of(cluster));
            return Err(Error::InvalidOption(format!(
                "Cluster {cluster} has size_min={min} above size_max={max}."
            )));
        }
        if max.total(n_clusters) < n_rows as u128 {
            return refusal(max, "at most", "hold");
        }
        if min.total(n_clusters) > n_rows as u128 {
            return refusal(min, "at least", "need");
        }
        collect(
            (0..n_clusters)
                .map(|cluster| SizeRange { min: min.of(cluster), max: max.of(cluster).min(n_rows) }),
        )
    }
}

/// Formats a count with a comma between thousands.
fn with_commas(count: u128) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", with_commas(count / 1000), count % 1000)
    }
}
