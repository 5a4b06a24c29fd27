//! A fit, and one assignment, within limits on the clusters' sizes.

use super::fit::Outcome;
use super::restarts::{FitOptions, best_of_runs};
use super::start::Starts;
use crate::assign::balanced::Balancer;
use crate::assign::balanced::limits::SizeOptions;
use crate::base::error::{Result, require, require_shape};
use crate::data::centers::Centers;
use crate::exec::callbacks::Callbacks;
use crate::source::balanced::BalancedSource;
use crate::source::local::LocalSource;

/// The best run, whose labels it writes.
pub(crate) fn fit_balanced(
    source: &mut LocalSource,
    options: &FitOptions,
    sizes: &SizeOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
) -> Result<Outcome> {
    let LocalSource { rows, stats, exec, .. } = *source;
    require(options.max_samples.is_none(), "max_samples cannot be combined with limits on the sizes.")?;
    require(options.local_search == 0, "local_search cannot be combined with limits on the sizes.")?;
    stats.check_fit(options.n_clusters)?;
    require_shape("labels", labels.len(), rows.len())?;
    let ranges = sizes.ranges(rows.len(), options.n_clusters)?;
    require(
        ranges.iter().all(|range| range.max > 0),
        "size_max must be at least 1 in a fit: a centre needs a row.",
    )?;
    let needed = ranges.iter().map(|range| range.min.max(1)).sum::<usize>();
    require(
        needed <= rows.len(),
        "size_min leaves no row for some cluster, and in a fit a centre needs one.",
    )?;
    let mut balanced = BalancedSource::new(LocalSource { caches: source.caches, ..*source }, &ranges)?;
    let refined = best_of_runs(&mut balanced, options, starts, callbacks, exec, |balanced| {
        let found = &*balanced.labels;
        exec.par_fill(labels, |row| found[row])
    })?;
    Ok(Outcome { refined, diagnostics: None })
}

/// Writes the cheapest labels for given centres.
pub(crate) fn assign_balanced(
    source: &mut LocalSource,
    centers: &Centers,
    sizes: &SizeOptions,
    labels: &mut [u32],
) -> Result<()> {
    let LocalSource { rows, stats, exec, .. } = *source;
    stats.max_cost_with(centers, rows.metric, exec)?;
    require_shape("labels", labels.len(), rows.len())?;
    let ranges = sizes.ranges(rows.len(), centers.len())?;
    let mut balancer = Balancer::new(rows.len(), &ranges)?;
    let (found, _) = source.balance(&mut balancer, centers)?;
    exec.par_fill(labels, |row| found[row])
}
