//! The loop of a mini-batch fit: it draws batches and takes steps until a stop rule holds.

use super::MiniBatchOptions;
use super::sampling::BatchSampler;
use super::stream::{Before, StreamState};
use crate::base::{Result, StepRecord};
use crate::data::{Centers, RowSet};
use crate::driver::steps::mean_variance;
use crate::exec::{Callbacks, Executor};
use crate::kernel::float64;
use crate::metric::Metric;
use crate::source::{LocalSource, Request, Source};

/// Returns the number of steps, and the smoothed mean cost of a row.
pub(super) fn take_steps(
    source: &mut LocalSource,
    state: &mut StreamState,
    options: &MiniBatchOptions,
    batch_size: usize,
    callbacks: &mut dyn Callbacks,
) -> Result<(usize, f64)> {
    let LocalSource { rows, exec, .. } = *source;
    let max_steps = usize::try_from(options.max_iter as u128 * rows.len() as u128 / batch_size as u128)
        .unwrap_or(usize::MAX);
    let max_shift =
        (options.tol > 0.0).then(|| variance(source)).transpose()?.map(|variance| options.tol * variance);
    let sampler = BatchSampler::new(&rows, exec)?;
    let mut trend = CostTrend::new((2.0 * batch_size as f64 / (rows.len() + 1) as f64).min(1.0));
    let mut step = 0;
    loop {
        step += 1;
        let batch = sampler.draw(batch_size, callbacks, exec)?;
        let Before { centers: before, inertia } =
            state.step(source, Some(&batch), options.reassignment_ratio, callbacks)?;
        let cost = inertia / batch_size as f64;
        let (record, centers) =
            (StepRecord { step, max_steps, cost }, state.centers.as_current(state.float32));
        let mut stop = callbacks.on_step(&record, centers)?.is_break() || step == max_steps;
        // The first batch measures the start and not a step, so it is left out of the stop rules.
        if step > 1 {
            trend.record(cost);
            stop |= options.max_no_improvement.is_some_and(|limit| trend.steps_since_lowest >= limit);
            if let Some(max_shift) = max_shift {
                stop |= squared_shift(&before, &state.centers, exec)? <= max_shift;
            }
        }
        if stop {
            return Ok((step, trend.smoothed.unwrap_or(cost)));
        }
    }
}

/// The exponential moving average of the batches' mean costs.
struct CostTrend {
    /// The weight of the newest cost in the average.
    smoothing: f64,
    smoothed: Option<f64>,
    lowest: f64,
    steps_since_lowest: usize,
}

impl CostTrend {
    fn new(smoothing: f64) -> Self {
        Self { smoothing, smoothed: None, lowest: f64::INFINITY, steps_since_lowest: 0 }
    }

    fn record(&mut self, cost: f64) {
        let smoothed = self.smoothed.map_or(cost, |old| old * (1.0 - self.smoothing) + cost * self.smoothing);
        self.smoothed = Some(smoothed);
        self.steps_since_lowest = if smoothed < self.lowest { 0 } else { self.steps_since_lowest + 1 };
        self.lowest = self.lowest.min(smoothed);
    }
}

/// [`mean_variance`] needs cluster sums, which a mini-batch fit does not have. So this first puts all rows in
/// one cluster.
fn variance(source: &mut LocalSource) -> Result<f64> {
    let exec = source.exec;
    let center = Centers::from_rows(&source.rows, RowSet::Range(0..1), exec)?;
    source.send(&Request::Assign { centers: center.into(), new_run: true })?;
    let variance = mean_variance(source, exec);
    source.caches.end_run();
    variance
}

fn squared_shift(old: &Centers, new: &Centers, exec: &Executor) -> Result<f64> {
    let mut shift = 0.0;
    exec.for_each(old.stride(), old.iter().zip(new.iter()), |(old, new)| {
        shift += float64::cost(exec.cpu, Metric::Euclidean, old, new)
    })?;
    Ok(shift)
}
