//! Lloyd's method from given centres. Every fit but mini-batch uses this loop, and so shares its rules for
//! empty clusters and for stopping. [`LloydSteps`] is all that it knows of the rows.
//!
//! Lloyd, "Least squares quantization in PCM" (1982).
//!
//! ```text
//! repeat
//!     label every row with its nearest centre     by any algorithm
//!     give each empty cluster a costly row        Relocations
//!     move each centre to its cluster's mean      from exact sums
//! until a stop rule holds
//! label the rows once more, for the centres that are returned
//! ```
//!
//! Invariant: `cost(i, label[i]) <= cost(i, j)` for every row `i` and centre `j`, after each assignment.
//! Under size limits, the labels are instead the cheapest that meet the limits.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use super::steps::LloydSteps;
use crate::base::{Error, PassRecord, Result, StopReason, out_of_memory, push, require, require_unchanged};
use crate::data::Centers;
use crate::exec::{Callbacks, Executor, PassEnd};
use crate::metric::Metric;
use crate::source::Scan;
use crate::update::{Center, CenterUpdate, Relocations, hash_centers};

#[derive(Clone, Copy, Debug)]
pub(crate) struct RefineOptions {
    pub center: Center,
    pub max_iter: usize,
    pub tol: f64,
    /// Whether the shift, which is the sum of the centres' squared moves, is compared with `tol` itself.
    /// Otherwise it is compared with `tol` times the mean column variance.
    pub tol_is_absolute: bool,
    /// The first `n_fixed` centres never move.
    pub n_fixed: usize,
}

impl Default for RefineOptions {
    fn default() -> Self {
        Self { center: Center::Mean, max_iter: 300, tol: 1e-4, tol_is_absolute: false, n_fixed: 0 }
    }
}

impl RefineOptions {
    pub fn check(&self, metric: Metric) -> Result<()> {
        check_tol(self.tol)?;
        require(
            self.center == Center::Mean || metric == Metric::Manhattan,
            "center='median' needs metric='manhattan': medians minimise no other cost.",
        )
    }
}

pub(super) fn check_tol(tol: f64) -> Result<()> {
    require(tol >= 0.0 && tol.is_finite(), "tol must be finite and not negative.")
}

/// The centres at which a run ended, and how it got there.
pub(crate) struct Passes {
    pub centers: Arc<Centers>,
    /// As in [`RefineOptions`].
    pub n_fixed: usize,
    pub stop_reason: StopReason,
    /// Whether the callback asked to end the fit. If another rule held too, `stop_reason` names that.
    pub halted: bool,
    pub history: Vec<PassRecord>,
}

/// The result of one run. Its labels stay in the source until the next request.
pub(crate) struct Refined {
    pub passes: Passes,
    pub inertia: f64,
    /// The inertia with the weights multiplied by the `WeightScale`. Runs are compared by this, since
    /// `inertia` can underflow.
    pub scaled_inertia: f64,
    /// The number of clusters that have an active row or a fixed centre.
    pub occupied: usize,
}

/// Runs passes from `start` until a stop rule holds. `start` alone decides the number of clusters.
///
/// A source may be refined any number of times, with any k. It keeps its encoded rows in between, unless the
/// new k calls for another encoding. `start` is used as it is, so a user's centres go through
/// [`Centers::into_given_start`] first.
pub(crate) fn refine(
    source: &mut (impl LloydSteps + ?Sized),
    start: Centers,
    options: &RefineOptions,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Refined> {
    let passes = run_passes(source, start, options, callbacks, exec)?;
    conclude(source, passes)
}

/// Labels the rows for the centres at which `passes` ended, and computes the inertia.
pub(crate) fn conclude(source: &mut (impl LloydSteps + ?Sized), passes: Passes) -> Result<Refined> {
    source.assign_rows(&passes.centers, false)?;
    let occupied = passes.centers.len() - source.cluster_sums().empty_clusters(passes.n_fixed).count();
    let sum = source.scan_rows(&passes.centers, Scan::Inertia)?.sum;
    let inertia = sum.to_f64_scaled(-source.weight_scale().exponent);
    // Only a centre that no pass has moved can be so far from its rows that the scaled weights overflow.
    if !sum.to_f64().is_finite() && (passes.n_fixed > 0 || passes.history.is_empty()) {
        return Err(Error::TooLarge);
    }
    Ok(Refined { passes, inertia, scaled_inertia: require_unchanged(sum.to_f64())?, occupied })
}

/// [`refine`] without the last labelling, for a caller that wants only the centres.
pub(crate) fn run_passes(
    source: &mut (impl LloydSteps + ?Sized),
    start: Centers,
    options: &RefineOptions,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Passes> {
    source.check_run(&start, options, exec)?;
    pass_until_stop(source, start, true, options, callbacks, exec)
}

/// Gives the result of [`run_passes`], but keeps the labels, sums and bounds of the source's last run, which
/// must have ended at the centres `old`, with the same k. That is quicker if only a few centres of `start`
/// are far from `old`.
///
/// `start` is not checked, so each of its centres must be one of `old`, or lie in the bounding box of the
/// rows, or under cosine lie on the unit sphere.
pub(super) fn resume_passes(
    source: &mut (impl LloydSteps + ?Sized),
    old: &Centers,
    start: Centers,
    options: &RefineOptions,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Passes> {
    // A centre that the caller has moved is not the mean of its rows, so it needs an update even if it keeps
    // them all.
    exec.for_each(start.stride(), start.iter().zip(old.iter()).enumerate(), |(cluster, (new, old))| {
        if new != old {
            source.cluster_sums().make_stale(cluster);
        }
    })?;
    pass_until_stop(source, start, false, options, callbacks, exec)
}

fn pass_until_stop(
    source: &mut (impl LloydSteps + ?Sized),
    start: Centers,
    new_run: bool,
    options: &RefineOptions,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Passes> {
    let (mut centers, n_fixed) = (Arc::new(start), options.n_fixed);
    if options.max_iter == 0 {
        return Ok(Passes {
            centers,
            n_fixed,
            stop_reason: StopReason::MaxIter,
            halted: false,
            history: Vec::new(),
        });
    }
    let mut seen = HashSet::from([hash_centers(&centers, exec)?]);
    let mut history = Vec::new();
    let (stop_reason, halted) = loop {
        let began = Instant::now();
        let new_run = new_run && history.is_empty();
        let work = source.assign_rows(&centers, new_run)?;
        let update = update_centers(source, &centers, options, exec)?;
        seen.try_reserve(1).map_err(|_| out_of_memory::<u128>(seen.len()))?;
        let reason = if !update.moved {
            Some(StopReason::Converged)
        } else if within_tolerance(source, update.shift, options, exec)? {
            Some(StopReason::Tol)
        } else if !seen.insert(update.hash) {
            Some(StopReason::Cycle)
        } else {
            (history.len() + 1 == options.max_iter).then_some(StopReason::MaxIter)
        };
        centers = Arc::new(update.centers);
        let record = PassRecord {
            rows_visited: work.rows_visited,
            distances: work.filter_distances + work.rescored_distances + work.referee_distances,
            labels_changed: work.labels_changed,
            center_shift: update.shift,
            seconds: began.elapsed().as_secs_f64(),
        };
        push(&mut history, record)?;
        let pass = PassEnd {
            iteration: history.len(),
            record,
            passes_left: if reason.is_some() { 0 } else { options.max_iter - history.len() },
            centers: centers.as_current(source.has_float32_centers()),
        };
        let halted = callbacks.on_pass(&pass)?.is_break();
        if let Some(reason) = reason.or(halted.then_some(StopReason::Callback)) {
            break (reason, halted);
        }
    };
    Ok(Passes { centers, n_fixed, stop_reason, halted, history })
}

fn update_centers(
    source: &mut (impl LloydSteps + ?Sized),
    old: &Arc<Centers>,
    &RefineOptions { center, n_fixed, .. }: &RefineOptions,
    exec: &Executor,
) -> Result<CenterUpdate> {
    let mut relocations = Relocations::default();
    if source.cluster_sums().empty_clusters(n_fixed).next().is_some() {
        let costliest = source.scan_rows(old, Scan::Costliest)?.ranked;
        relocations = Relocations::choose(source.cluster_sums(), n_fixed, costliest)?;
    }
    source.relocate(&relocations, false, exec)?;
    let mut stale = source.cluster_sums().take_stale()?;
    stale[..n_fixed].fill(false);
    let update = source.new_centers(old, &stale, &relocations, center, exec)?;
    // The sums must match the labels again.
    source.relocate(&relocations, true, exec)?;
    Ok(update)
}

fn within_tolerance(
    source: &mut (impl LloydSteps + ?Sized),
    shift: f64,
    options: &RefineOptions,
    exec: &Executor,
) -> Result<bool> {
    if options.tol_is_absolute {
        Ok(shift <= options.tol)
    } else {
        source.is_within_tol(shift, options.tol, exec)
    }
}
