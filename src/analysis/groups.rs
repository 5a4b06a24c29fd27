//! Scores of any labelling of the rows, such as Calinski-Harabasz. They need the exact means of the labelled
//! groups, which can differ from a model's centres.
//!
//! Distances are Euclidean under every metric. Under cosine they are between rows of unit length.

use super::sparse_means::{are_mostly_zero, sparse_means};
use crate::base::{Result, collect, ensure_len, require, require_shape, require_unchanged, zeros};
use crate::data::{Centers, Rows, Stats};
use crate::exact::Labels;
use crate::exec::Executor;
use crate::kernel::float64::{self, padded};
use crate::metric::Metric;
use crate::query::cluster_sums_of;
use crate::source::{LocalSource, RowScans};
use crate::update::{ClusterSums, FixedPoint, SharedSums};

pub(crate) struct Groups<'a> {
    /// The rows, with their metric replaced by [`Metric::SqEuclidean`].
    pub rows: Rows<'a>,
    labels: &'a [u32],
    sums: ClusterSums,
    /// Zero for a group without a row of positive weight.
    pub means: Centers,
    exec: &'a Executor<'a>,
}

/// Scores that help to choose k. They are NaN for one group, and for as many groups as rows.
pub(crate) struct Scores {
    /// Caliński and Harabasz, "A dendrite method for cluster analysis" (1974). Higher is better, and
    /// groups of equal rows score infinity.
    pub calinski_harabasz: f64,
    /// Davies and Bouldin, "A cluster separation measure" (1979). Lower is better.
    pub davies_bouldin: f64,
}

/// Refuses labels unless there are `n_rows` of them, and all are below `n_groups`.
pub(crate) fn check_labels(labels: &[u32], n_rows: usize, n_groups: usize) -> Result<()> {
    require_shape("labels", labels.len(), n_rows)?;
    let highest = labels.iter().copied().max().unwrap_or(0);
    require((highest as usize) < n_groups, "A label is past the last group.")
}

/// The same, and also refuses rows whose sums of squares could overflow.
pub(crate) fn check_groups(source: &LocalSource, labels: &[u32], n_groups: usize) -> Result<()> {
    check_labels(labels, source.rows.len(), n_groups)?;
    source.stats.check_sum(source.stats.max_cost(), 1)
}

/// The sum of the squared distances from rows without weights to the means of their groups.
pub(crate) fn within_sum_of_squares(source: &LocalSource, labels: &[u32], n_groups: usize) -> Result<f64> {
    let LocalSource { rows, stats, exec, .. } = *source;
    let sum = if are_mostly_zero(&rows, exec)? {
        exec.exact_sum(sparse_means(&rows, labels, n_groups, exec)?.iter().map(|mean| mean.sum_of_squares))?
    } else {
        let Groups { rows, means, .. } = Groups::new(rows, stats, labels, n_groups, exec)?;
        RowScans::new(&rows, exec).inertia(&means, Labels { labels, positions: None })?.sum
    };
    require_unchanged(sum.to_f64())
}

impl<'a> Groups<'a> {
    /// The labels have passed [`check_groups`].
    pub fn new(
        rows: Rows<'a>,
        stats: &Stats,
        labels: &'a [u32],
        n_groups: usize,
        exec: &'a Executor<'a>,
    ) -> Result<Self> {
        let mut sums = ClusterSums::new(FixedPoint::new(stats), n_groups)?;
        SharedSums::new(&mut sums, None)?.add_rows(&rows, labels, exec)?;
        let mut means = Centers::zeroed(n_groups, rows.n_features())?;
        for (record, mean) in sums.iter().zip(means.iter_mut()) {
            exec.checkpoint()?;
            if FixedPoint::size(record) > 0 {
                sums.format.mean(record, mean, exec)?;
            }
        }
        Ok(Self { rows: Rows { metric: Metric::SqEuclidean, ..rows }, labels, sums, means, exec })
    }

    /// The number of rows of positive weight in each group.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = f64> {
        self.sums.iter().map(|record| FixedPoint::size(record) as f64)
    }

    /// Each group's weighted sum of squared distances to its mean.
    pub fn sums_of_squares(&self) -> Result<Vec<f64>> {
        cluster_sums_of(|cost| cost, &self.rows, &self.means, self.labels, self.exec)
    }

    pub fn scores(&self) -> Result<Scores> {
        let n_rows = self.sizes().sum::<f64>();
        let Self { ref rows, labels, ref means, exec, .. } = *self;
        let mut weights = zeros(means.len())?;
        exec.for_each(1024, weights.iter_mut().zip(self.sums.iter()), |(weight, record)| {
            *weight = self.sums.format.scaled_weight(record, rows.weight_scale)
        })?;
        let distances = cluster_sums_of(f64::sqrt, rows, means, labels, exec)?;
        let within = self.sums_of_squares()?.iter().sum::<f64>();
        let between = self.between_sum_of_squares(&weights)?;
        Dispersion { n_rows, means, weights: &weights, distances: &distances, within, between }.scores(exec)
    }

    fn between_sum_of_squares(&self, weights: &[f64]) -> Result<f64> {
        let mut overall = Centers::zeroed(1, self.means.n_features())?;
        self.sums.format.mean(&self.sums.overall(self.exec)?, overall.values_mut(), self.exec)?;
        let mut sum = 0.0;
        let occupied = self.means.iter().zip(weights).filter(|(_, weight)| **weight > 0.0);
        self.exec.for_each(self.means.stride(), occupied, |(mean, weight)| {
            sum += weight * float64::cost(self.exec.cpu, Metric::Euclidean, mean, overall.values())
        })?;
        Ok(sum)
    }
}

/// What the [`Scores`] are computed from. All sums are weighted.
pub(crate) struct Dispersion<'a> {
    /// The number of rows of positive weight.
    pub n_rows: f64,
    pub means: &'a Centers,
    /// Each group's weight, and its sum of the distances from its rows to its mean.
    pub weights: &'a [f64],
    pub distances: &'a [f64],
    /// The sums of squares within the groups, and between them.
    pub within: f64,
    pub between: f64,
}

impl Dispersion<'_> {
    /// Groups without a row of positive weight are left out.
    pub fn scores(&self, exec: &Executor) -> Result<Scores> {
        let n_groups = self.weights.iter().filter(|&&weight| weight > 0.0).count() as f64;
        if n_groups < 2.0 || n_groups == self.n_rows {
            return Ok(Scores { calinski_harabasz: f64::NAN, davies_bouldin: f64::NAN });
        }
        Ok(Scores {
            calinski_harabasz: self.between / self.within * (self.n_rows - n_groups) / (n_groups - 1.0),
            davies_bouldin: self.worst_overlaps(exec)?.iter().sum::<f64>() / n_groups,
        })
    }

    /// For each group `a`, the most that `(radius[a] + radius[b]) / |mean[a] - mean[b]|` is for any other
    /// `b`. A radius is the mean distance from a group's rows to their mean.
    fn worst_overlaps(&self, exec: &Executor) -> Result<Vec<f64>> {
        let Self { means, weights, distances, .. } = *self;
        let radii = collect(distances.iter().zip(weights).map(|(distances, weight)| distances / weight))?;
        let mut worst = zeros::<f64>(means.len())?;
        let tasks = means.iter().zip(&radii).zip(&mut worst);
        let work = means.len().saturating_mul(means.values().len());
        exec.par_fold(work, tasks, Vec::new, |costs, ((mean, radius), worst)| {
            let costs = ensure_len(costs, padded(means.len()))?;
            means.costs_from(exec.cpu, Metric::Euclidean, mean, costs, &mut exec.poller())?;
            let others = radii.iter().zip(&*costs).filter(|(_, cost)| **cost > 0.0);
            // The radius of an empty group is NaN, which `max` passes over.
            *worst = others.map(|(other, cost)| (radius + other) / cost.sqrt()).fold(0.0, f64::max);
            Ok(())
        })?;
        Ok(worst)
    }
}
