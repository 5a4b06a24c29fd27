//! The best of several runs, each a start and its refinement.

use super::refine::{Passes, RefineOptions, Refined, refine, run_passes};
use super::start::{Starts, check_counts};
use crate::base::error::{Error, Result};
use crate::base::history::StopReason;
use crate::data::centers::Centers;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::metric::Metric;
use crate::source::local::LocalSource;
use crate::source::protocol::{Request, Source};
use crate::update::fixed_point::FixedPoint;
use crate::update::sums::ClusterSums;

#[derive(Clone, Copy, Debug)]
pub(crate) struct FitOptions {
    pub n_clusters: usize,
    pub n_init: usize,
    pub refine: RefineOptions,
    /// The most rows that [`fit`](super::fit::fit) makes its runs on.
    pub max_samples: Option<usize>,
    /// The moves in a row without a gain that end its local search. With 0 there is none.
    pub local_search: usize,
}

impl FitOptions {
    /// One run on all rows.
    pub fn new(n_clusters: usize) -> Self {
        Self { n_clusters, n_init: 1, refine: RefineOptions::default(), max_samples: None, local_search: 0 }
    }

    pub fn check(&self, metric: Metric) -> Result<()> {
        check_counts(self.n_clusters, self.n_init)?;
        if let Some(max_samples) = self.max_samples.filter(|&max_samples| max_samples < self.n_clusters) {
            let message = format!("max_samples={max_samples} should be >= n_clusters={}.", self.n_clusters);
            return Err(Error::InvalidOption(message));
        }
        self.refine.check(metric)
    }
}

/// Refuses all that the statistics and the options show to be impossible, so that no seeding is wasted on it.
pub(crate) fn check_feasible(source: &mut dyn Source, n_clusters: usize) -> Result<()> {
    let stats = source.stats();
    stats.check_fit(n_clusters)?;
    // A pass holds these at once. Memory that is never written costs no time.
    let _old = Centers::zeroed(n_clusters, stats.n_features())?;
    let _new = Centers::zeroed(n_clusters, stats.n_features())?;
    let _sums = ClusterSums::new(FixedPoint::new(stats), n_clusters)?;
    source.check_algorithm(n_clusters)
}

/// The first run with the lowest inertia. The same partition never replaces an earlier one.
///
/// `keep` is called whenever the source holds the labels of a new best run.
pub(crate) fn best_of_runs<S: Source>(
    source: &mut S,
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
    mut keep: impl FnMut(&S) -> Result<()>,
) -> Result<Refined> {
    check_feasible(source, options.n_clusters)?;
    let mut best: Option<Refined> = None;
    let mut best_partition = None;
    let mut cut_short = false;
    for runs_left in (0..options.n_init).rev() {
        let start = starts(None)?.into_centers(source, options.n_clusters, callbacks, exec)?;
        let run = refine(source, start, &options.refine, callbacks, exec)?;
        let more_follows = runs_left > 0 || options.local_search > 0;
        cut_short = run.passes.stop_reason == StopReason::Callback || (run.passes.halted && more_follows);
        if best.as_ref().is_none_or(|best| run.scaled_inertia < best.scaled_inertia) {
            let partition = (options.n_init > 1).then(|| partition_of(source, &run)).transpose()?;
            if best.is_none() || partition != best_partition {
                keep(source)?;
                best = Some(run);
                best_partition = partition;
            }
        }
        if cut_short {
            break;
        }
    }
    let mut best = best.expect("there is at least one run");
    if cut_short {
        best.passes.stop_reason = StopReason::Callback;
    }
    Ok(best)
}

/// The passes of [`best_of_runs`]. A single run that nothing follows is spared its last labelling.
pub(super) fn best_passes(
    source: &mut LocalSource,
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
) -> Result<Passes> {
    let exec = source.exec;
    if options.n_init > 1 || options.local_search > 0 {
        return Ok(best_of_runs(source, options, starts, callbacks, exec, |_| Ok(()))?.passes);
    }
    check_feasible(source, options.n_clusters)?;
    let start = starts(None)?.into_centers(source, options.n_clusters, callbacks, exec)?;
    run_passes(source, start, &options.refine, callbacks, exec)
}

/// A value that is the same for any numbering of the same clusters.
fn partition_of(source: &mut dyn Source, run: &Refined) -> Result<Vec<u64>> {
    let mut fingerprints =
        source.send(&Request::Fingerprints { centers: run.passes.centers.clone() })?.fingerprints;
    fingerprints.sort_unstable();
    Ok(fingerprints)
}
