//! Mini-batch k-means, for data that is too large for full passes or that arrives as a stream.
//!
//! It follows Sculley, "Web-scale k-means clustering" (2010), with scikit-learn's rules for the start, for
//! stopping, and for reassigning centres that get too few rows. Each *step* labels a random batch exactly,
//! and moves each centre to the running mean of the rows that it has had since it was last reassigned.
//!
//! Random numbers are drawn in scikit-learn's order: the validation sample, then each start's sample and
//! picks, then each step's batch and reassignments.

mod sampling;
mod steps;
pub(crate) mod stream;

use self::sampling::draw_sample;
use self::steps::take_steps;
use self::stream::StreamState;
use super::refine::check_tol;
use super::start::{Starts, check_counts, check_seeding};
use crate::base::{Result, require, zeros};
use crate::data::Centers;
use crate::exec::Callbacks;
use crate::query::{Labelling, count_occupied, label_and_score};
use crate::source::{LocalSource, ViewStats};

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject))]
pub(crate) struct MiniBatchOptions {
    pub n_clusters: usize,
    pub n_init: usize,
    /// The fit draws at most `max_iter * n_rows` rows in all.
    pub max_iter: usize,
    pub batch_size: usize,
    pub tol: f64,
    pub max_no_improvement: Option<usize>,
    pub init_size: Option<usize>,
    pub reassignment_ratio: f64,
}

impl MiniBatchOptions {
    pub fn check(&self) -> Result<()> {
        check_counts(self.n_clusters, self.n_init)?;
        require(self.max_iter > 0, "max_iter must be at least 1.")?;
        check_tol(self.tol)?;
        require(self.batch_size > 0, "batch_size must be at least 1.")?;
        require(self.init_size != Some(0), "init_size must be at least 1.")?;
        let ratio = self.reassignment_ratio;
        require(ratio >= 0.0 && ratio.is_finite(), "reassignment_ratio must be finite and not negative.")
    }

    /// The size of the sample from which a start is picked. By default it is three batches. If it would be
    /// less than `n_clusters`, it is three rows per centre.
    fn sample_size(&self, n_rows: usize) -> usize {
        let size = self.init_size.unwrap_or(3 * self.batch_size.min(n_rows));
        (if size >= self.n_clusters { size } else { 3 * self.n_clusters }).min(n_rows)
    }
}

pub(crate) struct MiniBatchOutcome {
    pub state: StreamState,
    pub n_steps: usize,
    /// The number of rows drawn, divided by `n_rows` and rounded up.
    pub n_iter: usize,
    /// Exact if all rows were labelled, and else an estimate from the last batches.
    pub inertia: f64,
    /// The number of clusters that have a row of positive weight.
    pub occupied: usize,
}

/// Picks the start of a stream from a sample of its first batch.
pub(crate) fn start_stream(
    source: &mut LocalSource,
    options: &MiniBatchOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
) -> Result<StreamState> {
    let LocalSource { rows, stats, exec, .. } = *source;
    check_seeding(stats, options.n_clusters)?;
    let size = options.sample_size(rows.len());
    let sample = (size < rows.len()).then(|| draw_sample(&rows, size, callbacks, exec)).transpose()?;
    let mut pick = |source: &mut LocalSource| {
        source.stats.check_fit(options.n_clusters)?;
        let start =
            starts(source.rows.selection)?.into_centers(source, options.n_clusters, callbacks, exec)?;
        source.stats.check_start(&start, exec)?;
        StreamState::new(start, stats.float32)
    };
    match sample {
        Some(sample) => source.as_parent().with_view(
            rows.view(&sample),
            ViewStats::Own { n_clusters: options.n_clusters },
            exec,
            pick,
        ),
        None => pick(source),
    }
}

/// Fits random batches from the best of `n_init` starts. If `labels` is given, it labels all rows at the end.
pub(crate) fn fit_batches(
    source: &mut LocalSource,
    options: &MiniBatchOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: Option<&mut [u32]>,
) -> Result<MiniBatchOutcome> {
    let LocalSource { rows, stats, exec, .. } = *source;
    check_seeding(stats, options.n_clusters)?;
    let sample = draw_sample(&rows, options.sample_size(rows.len()), callbacks, exec)?;
    source.as_parent().with_view(
        rows.view(&sample),
        ViewStats::Own { n_clusters: options.n_clusters },
        exec,
        |validation| {
            let mut sample_labels = zeros(validation.rows.len())?;

            let mut best = None;
            for _ in 0..options.n_init {
                let state = start_stream(source, options, starts, callbacks)?;
                let inertia = label_and_score(validation, &state.centers, &mut sample_labels)?;
                if best.as_ref().is_none_or(|&(_, lowest)| inertia < lowest) {
                    best = Some((state, inertia));
                }
            }
            let (mut state, _) = best.expect("there is at least one start");
            let batch_size = options.batch_size.min(rows.len());
            let (n_steps, mean_cost) = take_steps(source, &mut state, options, batch_size, callbacks)?;
            // Rows drawn by weight counted as 1 each. Convert the counts to weights, which is what
            // `partial_fit` adds to them.
            let total_weight = stats.total_weight.to_f64();
            state.counts.iter_mut().for_each(|count| *count *= total_weight / rows.len() as f64);

            let centers = &state.centers;
            let (inertia, occupied) = match labels {
                Some(labels) => (
                    label_and_score(source, centers, labels)?,
                    count_occupied(|row| rows.is_active(row), labels, (centers.len(), 0), exec)?,
                ),
                None => {
                    // Usually the sample already has a row in every cluster, and the other rows need not be
                    // read.
                    let in_sample = count_occupied_by(validation, centers)?;
                    let occupied = if in_sample == centers.len() {
                        in_sample
                    } else {
                        count_occupied_by(source, centers)?
                    };
                    (mean_cost * total_weight, occupied)
                }
            };
            let n_iter = n_steps.saturating_mul(batch_size).div_ceil(rows.len());
            Ok(MiniBatchOutcome { state, n_steps, n_iter, inertia, occupied })
        },
    )
}

fn count_occupied_by(source: &mut LocalSource, centers: &Centers) -> Result<usize> {
    let labels = Labelling::new(source, centers)?.labels(&mut source.caches.chooser)?;
    count_occupied(|row| source.rows.is_active(row), &labels, (centers.len(), 0), source.exec)
}
