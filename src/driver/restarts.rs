//! Lloyd's method finds a local optimum, so a fit makes `n_init` runs from different starts and keeps the
//! best.

use super::fit::FitOptions;
use super::fit_source::{FitSource, write_labels};
use super::refine::{Passes, Refined, refine, run_passes};
use super::start::{Starts, next_start};
use super::steps::LloydSteps;
use crate::base::{Result, StopReason};
use crate::data::Centers;
use crate::exec::{Callbacks, Executor};
use crate::source::{Scan, Source};
use crate::update::{ClusterSums, FixedPoint};

/// Refuses a fit that the statistics and the options show to be impossible, before time is spent on seeding.
pub(crate) fn check_feasible(source: &mut dyn Source, n_clusters: usize) -> Result<()> {
    let stats = source.stats();
    stats.check_fit(n_clusters)?;
    // A pass holds these three at once. Allocating them costs no time, since they are never written.
    let _old = Centers::zeroed(n_clusters, stats.n_features())?;
    let _new = Centers::zeroed(n_clusters, stats.n_features())?;
    let _sums = ClusterSums::new(FixedPoint::new(stats), n_clusters)?;
    source.prepare_runs(n_clusters)
}

/// The [`best_run`] from the user's `starts`, whose `labels` it writes if they are wanted.
pub(crate) fn best_of_runs(
    source: &mut dyn FitSource,
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    mut labels: Option<&mut [u32]>,
    exec: &Executor,
) -> Result<Refined> {
    check_feasible(source, options.n_clusters)?;
    best_run(
        source,
        options,
        |source, callbacks| next_start(source, starts, options.n_clusters, callbacks, exec),
        |source| labels.as_mut().map_or(Ok(()), |labels| write_labels(source, labels)),
        callbacks,
        exec,
    )
}

/// The first run with the lowest inertia. `on_best` is called after each run that is the best so far.
///
/// A later run that finds the same partition never replaces an earlier one, even if rounding favours it.
pub(crate) fn best_run<S: LloydSteps + ?Sized>(
    source: &mut S,
    options: &FitOptions,
    mut next_start: impl FnMut(&mut S, &mut dyn Callbacks) -> Result<Centers>,
    mut on_best: impl FnMut(&mut S) -> Result<()>,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Refined> {
    let mut best: Option<Refined> = None;
    let mut best_partition = None;
    let mut stopped_by_callback = false;
    for runs_left in (0..options.n_init).rev() {
        let start = next_start(source, callbacks)?;
        let run = refine(source, start, &options.refine, callbacks, exec)?;
        let more_follows = runs_left > 0 || options.local_search > 0;
        stopped_by_callback =
            run.passes.stop_reason == StopReason::Callback || (run.passes.halted && more_follows);
        if best.as_ref().is_none_or(|best| run.scaled_inertia < best.scaled_inertia) {
            let partition = (options.n_init > 1).then(|| partition_of(source, &run)).transpose()?;
            if best.is_none() || partition != best_partition {
                on_best(source)?;
                best = Some(run);
                best_partition = partition;
            }
        }
        if stopped_by_callback {
            break;
        }
    }
    let mut best = best.expect("there is at least one run");
    if stopped_by_callback {
        best.passes.stop_reason = StopReason::Callback;
    }
    Ok(best)
}

/// [`best_of_runs`] for a caller that wants only the centres. That can skip the final labelling of a single
/// run.
pub(super) fn best_passes(
    source: &mut dyn FitSource,
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Passes> {
    if options.n_init > 1 || options.local_search > 0 {
        return Ok(best_of_runs(source, options, starts, callbacks, None, exec)?.passes);
    }
    check_feasible(source, options.n_clusters)?;
    let start = next_start(source, starts, options.n_clusters, callbacks, exec)?;
    run_passes(source, start, &options.refine, callbacks, exec)
}

/// A hash of the run's partition of the rows, which does not depend on how the clusters of moving centres are
/// numbered.
fn partition_of(source: &mut (impl LloydSteps + ?Sized), run: &Refined) -> Result<Vec<u64>> {
    let mut fingerprints = source.scan_rows(&run.passes.centers, Scan::Fingerprints)?.fingerprints;
    fingerprints[run.passes.n_fixed..].sort_unstable();
    Ok(fingerprints)
}
