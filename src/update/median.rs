//! k-medians: the weighted median of each column, and the midpoint where it is not unique.

use super::{ExactSum, Refill};
use crate::buffer::zeros;
use crate::data::Rows;
use crate::error::Result;
use crate::team::Team;

/// The rows of positive weight, by cluster.
pub(crate) struct Members<'a> {
    rows: Rows<'a>,
    by_cluster: Vec<Vec<u32>>,
}

impl<'a> Members<'a> {
    pub fn new(rows: Rows<'a>, labels: &[u32], n_clusters: usize, refills: &[Refill]) -> Self {
        let mut by_cluster = vec![Vec::new(); n_clusters];
        for (row, &label) in labels.iter().enumerate().filter(|(row, _)| rows.pull(*row) > 0.0) {
            by_cluster[label as usize].push(row as u32);
        }
        for refill in refills {
            by_cluster[refill.row.label as usize].retain(|&row| u64::from(row) != refill.row.row);
            by_cluster[refill.to].push(refill.row.row as u32);
        }
        Self { rows, by_cluster }
    }

    pub fn work_per_cluster(&self) -> usize {
        8 * self.rows.size() / self.by_cluster.len()
    }

    /// Writes the median of a cluster that is not empty.
    pub fn median(&self, team: &Team, cluster: usize, median: &mut [f64]) -> Result<()> {
        let (members, n_features) = (&self.by_cluster[cluster], self.rows.n_features());
        // A band of columns shares each row's cache line.
        let mut band = zeros::<f64>(members.len() * n_features.min(8))?;
        for (first, medians) in (0..).step_by(8).zip(median[..n_features].chunks_mut(8)) {
            for (index, &row) in members.iter().enumerate() {
                for offset in 0..medians.len() {
                    // Adding zero turns -0 into 0, whose order would otherwise depend on the selection.
                    band[offset * members.len() + index] =
                        self.rows.matrix.get(row as usize, first + offset) + 0.0;
                }
            }
            for (median, column) in medians.iter_mut().zip(band.chunks_exact_mut(members.len())) {
                team.checkpoint()?;
                *median = match self.rows.weights {
                    None => plain_median(column),
                    Some(weights) => {
                        weighted_median(column, members.iter().map(|&row| weights[row as usize]))
                    }
                };
            }
        }
        Ok(())
    }
}

fn plain_median(values: &mut [f64]) -> f64 {
    let count = values.len();
    let (below, &mut middle, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    if count % 2 == 1 {
        middle
    } else {
        below.iter().copied().fold(f64::NEG_INFINITY, f64::max).midpoint(middle)
    }
}

fn weighted_median(values: &[f64], weights: impl Iterator<Item = f64>) -> f64 {
    let mut pairs: Vec<(f64, f64)> = values.iter().copied().zip(weights).collect();
    let weigh = |pairs: &[(f64, f64)]| pairs.iter().map(|pair| pair.1).collect::<ExactSum>().to_integer();
    // Narrows to the first value at which twice the weight so far reaches the total.
    let (mut missing, mut low, mut high) = (weigh(&pairs), 0, pairs.len());
    while high - low > 1 {
        let middle = low.midpoint(high);
        pairs[low..high].select_nth_unstable_by(middle - low, |a, b| a.0.total_cmp(&b.0));
        let lower = weigh(&pairs[low..middle]) * 2;
        if lower >= missing {
            high = middle;
        } else {
            (missing, low) = (missing - lower, middle);
        }
    }
    if weigh(&pairs[low..high]) * 2 == missing {
        pairs[low].0.midpoint(pairs[high..].iter().map(|pair| pair.0).fold(f64::INFINITY, f64::min))
    } else {
        pairs[low].0
    }
}
