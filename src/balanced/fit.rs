//! The entry points of size limits: a fit, one assignment for given centres, and prediction by a fit's dual
//! prices.

use crate::balanced::balancer::{Assigned, Balancer};
use crate::balanced::integers::{Integer, Widest, sum};
use crate::balanced::limits::{Balance, SizeOptions};
use crate::balanced::model_prices::model_prices;
use crate::balanced::predict::ModelPrices;
use crate::balanced::source::BalancedSource;
use crate::base::{MIN_EXPONENT, Result, require, require_shape, round_ratio, zeros};
use crate::data::{Centers, Rows};
use crate::driver::{FitOptions, Outcome, Starts, fit};
use crate::exec::Callbacks;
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
    let balancer = Balancer::new(source, sizes, options.n_clusters)?;
    require(
        balancer.limits.iter().all(|limits| limits.max > Widest::ZERO) || sizes.is_equal(),
        match sizes.balance {
            Balance::Rows => "size_max must be at least 1 in a fit: a centre needs a row.",
            Balance::Weight => "A size_max leaves no room for any row, and in a fit a centre needs one.",
        },
    )?;
    require(
        sum(balancer.limits.iter().map(|limits| limits.min.max(Widest::ONE))) <= balancer.supplies.total
            || sizes.is_equal(),
        "size_min leaves no row for some cluster, and in a fit a centre needs one.",
    )?;
    let mut balanced = BalancedSource::new(LocalSource { caches: source.caches, ..*source }, balancer)?;
    let outcome = fit(&mut balanced, options, starts, callbacks, labels, exec)?;
    let BalancedSource { mut local, mut balancer, .. } = balanced;
    let prices = find_prices(&mut local, &mut balancer, &outcome.refined.passes.centers, labels)?;
    let mean_weight = round_ratio(stats.total_weight.to_integer(), rows.len().into(), MIN_EXPONENT);
    let mean_weight = (sizes.balance == Balance::Rows).then_some(mean_weight.max(0.0_f64.next_up()));
    Ok((outcome, ModelPrices { prices, mean_weight }))
}

/// The prices of a model whose rows have these `labels`. Rows without supply get their labels here, from the
/// prices.
fn find_prices(
    source: &mut LocalSource,
    balancer: &mut Balancer,
    centers: &Centers,
    labels: &mut [u32],
) -> Result<Vec<f64>> {
    let (rows, supplies) = (source.rows, balancer.supplies);
    let prices = ModelPrices { prices: model_prices(source, balancer, centers)?, mean_weight: None };
    if !(0..rows.len()).all(|row| supplies.has(&rows, row)) {
        let mut predicted = zeros(rows.len())?;
        predict_balanced(source, centers, &prices, &mut predicted)?;
        source.exec.for_each(2, (0..rows.len()).filter(|&row| !supplies.has(&rows, row)), |row| {
            labels[row] = predicted[row]
        })?;
    }
    Ok(prices.prices)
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
    let mut balancer = Balancer::new(source, sizes, centers.len())?;
    if let Assigned::Refused(error) = balancer.assign(source, centers)? {
        return Err(error);
    }
    labels.copy_from_slice(&balancer.labels);
    if !(0..rows.len()).all(|row| balancer.supplies.has(&rows, row)) {
        find_prices(source, &mut balancer, centers, labels)?;
    }
    Ok(())
}

/// Writes the labels of new rows under a model's centres and prices.
pub(crate) fn predict_balanced(
    source: &mut LocalSource,
    centers: &Centers,
    prices: &ModelPrices,
    labels: &mut [u32],
) -> Result<()> {
    let LocalSource { rows, stats, scaling, exec, .. } = *source;
    let rows = &Rows { weights: prices.mean_weight.and(rows.weights), ..rows };
    prices.check(centers.len())?;
    stats.max_cost_with(centers, rows.metric, exec)?;
    require_shape("labels", labels.len(), rows.len())?;
    let index = &Index::new(scaling, SlotOrder::ByNumber);
    let encoding = source.caches.chooser.choose_by_trial(Use::AllRows, rows, index, centers, exec)?;
    let encoded_rows = &EncodedRows::uncached(encoding, rows)?;
    prices.label(index.search(SearchContext { rows, scaling, encoded_rows, exec }, centers)?, stats, labels)
}
