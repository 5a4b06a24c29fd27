//! The entry points of size limits: a fit, one assignment for given centres, and prediction by a fit's dual
//! prices.

use crate::balanced::Balancer;
use crate::balanced::limits::SizeOptions;
use crate::balanced::predict::ModelPrices;
use crate::balanced::source::BalancedSource;
use crate::base::{MIN_EXPONENT, Result, require, require_shape, round_ratio, zeros};
use crate::data::Centers;
use crate::driver::{FitOptions, Outcome, Starts, fit};
use crate::exec::Callbacks;
use crate::query::Labelling;
use crate::search::{EncodedRows, Index, SearchContext, SlotOrder, Use};
use crate::source::LocalSource;

/// Checks that the limits can be met, runs the ordinary [`fit()`] within them, and finds the dual prices of
/// the result.
pub(crate) fn fit_balanced(
    source: &mut LocalSource,
    options: &FitOptions,
    sizes: &SizeOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
) -> Result<(Outcome, ModelPrices)> {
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
    let outcome = fit(&mut balanced, options, starts, callbacks, labels, exec)?;
    let centers = &outcome.refined.passes.centers;
    let local = &mut balanced.local;
    let limits_bind = Labelling::new(local, centers)?.labels(&mut local.caches.chooser)? != labels;
    let prices = if limits_bind { balanced.into_prices(centers)? } else { zeros(centers.len())? };
    let mean_weight = round_ratio(stats.total_weight.to_integer(), rows.len().into(), MIN_EXPONENT);
    let prices = ModelPrices { prices, mean_weight: mean_weight.max(0.0_f64.next_up()) };
    Ok((outcome, prices))
}

/// Writes the cheapest labels within the limits, for given centres.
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
    source.balance(&mut balancer, centers)?;
    let found = &*balancer.labels;
    exec.par_fill(labels, |row| found[row])
}

/// Writes the labels of new rows under a model's centres and prices.
pub(crate) fn predict_balanced(
    source: &mut LocalSource,
    centers: &Centers,
    prices: &ModelPrices,
    labels: &mut [u32],
) -> Result<()> {
    let LocalSource { ref rows, stats, scaling, exec, .. } = *source;
    prices.check(centers.len())?;
    stats.max_cost_with(centers, rows.metric, exec)?;
    require_shape("labels", labels.len(), rows.len())?;
    let index = &Index::new(scaling, SlotOrder::ByNumber);
    let encoding = source.caches.chooser.choose_by_trial(Use::AllRows, rows, index, centers, exec)?;
    let encoded_rows = &EncodedRows::uncached(encoding, rows)?;
    prices.label(index.search(SearchContext { rows, scaling, encoded_rows, exec }, centers)?, stats, labels)
}
