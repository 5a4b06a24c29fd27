//! The steps of a whole fit, in one place for local, size-limited and distributed rows.
//!
//! ```text
//! check that the rows can be split into k clusters
//! draw a sample, if max_samples asks for one
//! n_init times: draw a start, and refine it          restarts, start, refine
//! search on from the best run, if asked              local_search
//! label all rows
//! ```

use super::fit_source::{FitSource, SampleSource, label_by_pass};
use super::local_search::local_search;
use super::refine::{Passes, RefineOptions, Refined};
use super::restarts::{best_of_runs, best_passes};
use super::start::{Starts, check_counts};
use crate::assign::Algorithm;
use crate::base::{Error, Result, StopReason, require};
use crate::exec::{Callbacks, Executor};
use crate::metric::Metric;

#[derive(Clone, Copy, Debug)]
pub(crate) struct FitOptions {
    pub n_clusters: usize,
    pub n_init: usize,
    pub refine: RefineOptions,
    /// The runs use a sample of this size, if there are more active rows.
    pub max_samples: Option<usize>,
    /// Local search ends after this number of consecutive moves without a gain. 0 turns it off.
    pub local_search: usize,
}

impl FitOptions {
    /// One run on all rows.
    pub fn new(n_clusters: usize) -> Self {
        Self { n_clusters, n_init: 1, refine: RefineOptions::default(), max_samples: None, local_search: 0 }
    }

    pub fn check(&self, metric: Metric) -> Result<()> {
        check_counts(self.n_clusters, self.n_init)?;
        if self.refine.n_fixed > self.n_clusters {
            let (n_fixed, n_clusters) = (self.refine.n_fixed, self.n_clusters);
            return Err(Error::InvalidOption(format!(
                "There are {n_fixed} fixed_centers, but n_clusters={n_clusters}, which counts them too."
            )));
        }
        if let Some(max_samples) = self.max_samples.filter(|&max_samples| max_samples < self.n_clusters) {
            let message = format!("max_samples={max_samples} should be >= n_clusters={}.", self.n_clusters);
            return Err(Error::InvalidOption(message));
        }
        require(
            self.refine.max_iter > 0 || self.local_search == 0,
            "local_search needs a max_iter of at least 1.",
        )?;
        self.refine.check(metric)
    }

    /// Whether a local search follows the best run.
    pub fn searches_after(&self, run: &Passes) -> bool {
        self.local_search > 0
            && self.n_clusters > self.refine.n_fixed.max(1)
            && run.stop_reason != StopReason::Callback
    }

    /// The number of clusters, if the fit is sure to make passes over all its rows.
    pub fn clusters_of_passes(&self) -> Option<usize> {
        (self.max_samples.is_none() && self.refine.max_iter > 0).then_some(self.n_clusters)
    }
}

/// The result of a fit. Its inertia is that of all rows, even if the runs used a sample.
pub(crate) struct Outcome {
    pub refined: Refined,
    /// The algorithm that made the last pass, or Lloyd's if there was none.
    pub algorithm: Algorithm,
}

/// Fits the source. `labels` gets the label of each row if the source has random access, and is unused
/// otherwise.
pub(crate) fn fit(
    source: &mut (impl FitSource + SampleSource),
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
    exec: &Executor,
) -> Result<Outcome> {
    source.stats().check_fit(options.n_clusters)?;
    if options.max_samples.is_some_and(|count| count < source.stats().n_rows)
        && let Some(outcome) = fit_on_sample(source, options, starts, callbacks, labels, exec)?
    {
        return Ok(outcome);
    }
    if options.refine.max_iter == 0 && options.n_init == 1 {
        let start = best_passes(source, options, starts, callbacks, exec)?;
        return Ok(Outcome { refined: source.label_once(start, labels)?, algorithm: Algorithm::Lloyd });
    }
    let mut refined = best_of_runs(source, options, starts, callbacks, Some(labels), exec)?;
    if let Some(searched) = local_search(source, &refined.passes, options, callbacks, labels, exec)? {
        refined = label_by_pass(source, searched, labels)?;
    }
    Ok(Outcome { refined, algorithm: algorithm_of(source, options) })
}

fn algorithm_of(source: &dyn FitSource, options: &FitOptions) -> Algorithm {
    if options.refine.max_iter == 0 { Algorithm::Lloyd } else { source.algorithm() }
}

/// The fit with `max_samples`. It returns `None`, and draws no random number, if no sample is to be drawn.
pub(crate) fn fit_on_sample(
    source: &mut impl SampleSource,
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
    exec: &Executor,
) -> Result<Option<Outcome>> {
    let Some(count) = options.max_samples else { return Ok(None) };
    let on_sample = source.with_sample(count, options.n_clusters, callbacks, |sample, callbacks| {
        let passes = best_passes(sample, options, starts, callbacks, exec)?;
        let searched = local_search(sample, &passes, options, callbacks, labels, exec)?;
        Ok((passes, searched, algorithm_of(sample, options)))
    })?;
    let Some((passes, searched, algorithm)) = on_sample else { return Ok(None) };
    let mut refined = source.label_once(passes, labels)?;
    if let Some(searched) = searched {
        let searched = source.label_once(searched, labels)?;
        if searched.inertia <= refined.inertia {
            refined = searched;
        } else {
            // The search lowered the inertia of the sample, but raised that of all rows.
            refined = source.label_once(refined.passes, labels)?;
            if searched.passes.halted {
                refined.passes.stop_reason = StopReason::Callback;
            }
        }
    }
    Ok(Some(Outcome { refined, algorithm }))
}
