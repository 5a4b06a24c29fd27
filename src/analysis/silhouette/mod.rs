//! The silhouette of each row. Under squared Euclidean and cosine it follows from the groups' means
//! ([`by_means`]). Other metrics need all pairs of rows ([`by_pairs`]).
//!
//! Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster analysis" (1987).
//!
//! ```text
//! own     = a row's mean distance to the other rows of its group
//! nearest = the least of its mean distances to the rows of each other group
//! silhouette = (nearest - own) / max(nearest, own), or 0 for a row that is alone
//! ```
//!
//! Distances are kept for only one block of rows at a time. Each row's sums are added in an order that
//! depends only on the labels, so threads change no bit.

mod by_means;
mod by_pairs;
mod pair_tables;
mod sparse_points;

use crate::base::{Result, power_of_two, require, require_shape, zeros};
use crate::metric::Metric;
use crate::source::LocalSource;

/// Writes the silhouette of each row. The rows have no weights, and each of the groups has a row.
///
/// The labels have passed [`check_groups`](super::groups::check_groups).
pub(crate) fn silhouettes(
    source: &LocalSource,
    labels: &[u32],
    n_groups: usize,
    silhouettes: &mut [f64],
) -> Result<()> {
    let LocalSource { rows, stats, exec, .. } = *source;
    require_shape("silhouettes", silhouettes.len(), rows.len())?;
    if rows.metric.is_squared() {
        stats.check_range()?;
    }
    let mut sizes = zeros::<f64>(n_groups)?;
    exec.for_each(2, labels, |&label| sizes[label as usize] += 1.0)?;
    require(
        rows.weights.is_none() && !sizes.contains(&0.0),
        "A silhouette takes no weights or empty groups.",
    )?;
    let labelled = Labelled { source, labels, sizes: &sizes };
    match rows.metric {
        Metric::SqEuclidean | Metric::Cosine => labelled.by_means(silhouettes),
        _ => labelled.by_pairs(silhouettes),
    }
}

struct Labelled<'a> {
    source: &'a LocalSource<'a>,
    labels: &'a [u32],
    sizes: &'a [f64],
}

impl Labelled<'_> {
    /// `own` is a mean over the row's whole group, itself included.
    #[inline(always)]
    fn silhouette(&self, row: usize, own: f64, nearest: f64) -> f64 {
        let size = self.sizes[self.labels[row] as usize];
        // A zero row is as far from every row as from any other.
        if size > 1.0 && !self.source.rows.is_zero_row(row) {
            coefficient(own * (size / (size - 1.0)), nearest)
        } else {
            0.0
        }
    }
}

/// The silhouette of a row with these two mean distances. It is 0 if both are zero, or if either is NaN.
#[inline(always)]
pub(crate) fn coefficient(own: f64, nearest: f64) -> f64 {
    if own + nearest > 0.0 { (nearest - own) / own.max(nearest) } else { 0.0 }
}

/// `|x - y|^2` from `|x|^2 + |y|^2` and the `dot` product, or NaN if over ten bits cancel or the sum
/// overflows.
#[inline(always)]
fn expanded_square(squared_lengths: f64, dot: f64) -> f64 {
    let squared = squared_lengths - 2.0 * dot;
    let is_accurate = (squared >= squared_lengths * power_of_two(-10)) & (squared < f64::INFINITY);
    if is_accurate { squared } else { f64::NAN }
}
