//! Evaluates a move of local search by a few passes, since a full run for each move would cost too much.
//!
//! All but the last pass *overshoot*: each centre goes nearly twice as far as to its mean (Jancey, 1966).
//! That converges in fewer passes, and skips the shallowest local optima.

use std::sync::Arc;

use super::steps::SearchSteps;
use crate::base::{Buffer, CounterRandom, PassRecord, Result, StopReason, require_unchanged};
use crate::data::Centers;
use crate::driver::refine::{Passes, RefineOptions, resume_passes};
use crate::exec::Executor;

/// The number of passes after a move.
const PASSES: usize = 4;
/// A centre goes beyond its mean by this fraction of its step.
const OVERSHOOT: f64 = 0.875;

#[derive(Clone)]
pub(super) struct Solution {
    pub centers: Arc<Centers>,
    pub stop_reason: StopReason,
    /// As in [`Refined`](crate::driver::refine::Refined).
    pub inertia: f64,
    pub scaled_inertia: f64,
}

/// Invariant: the source's labels are those for `centers`, and `costs` has each row's term of the scaled
/// inertia.
pub(super) struct Refiner<'a, S: ?Sized> {
    pub source: &'a mut S,
    pub costs: Buffer<f64>,
    centers: Arc<Centers>,
    options: RefineOptions,
    pub exec: &'a Executor<'a>,
}

impl<'a, S: SearchSteps + ?Sized> Refiner<'a, S> {
    /// Also returns the solution at which `run` ended.
    pub fn new(
        source: &'a mut S,
        run: &Passes,
        options: RefineOptions,
        exec: &'a Executor<'a>,
    ) -> Result<(Self, Solution)> {
        // The source's last run need not be the best one, so no centre is known to be the mean of its sums.
        (0..run.centers.len()).for_each(|cluster| source.cluster_sums().make_stale(cluster));
        let costs = Buffer::zeroed(source.n_rows())?;
        let mut refiner = Self { source, costs, centers: run.centers.clone(), options, exec };
        let solution = refiner.score(run.stop_reason)?;
        Ok((refiner, solution))
    }

    /// Makes up to [`PASSES`] passes from `start`. Also returns the number and the record of the last one.
    pub fn refine_briefly(&mut self, mut start: Centers) -> Result<(Solution, usize, PassRecord)> {
        let one_pass = RefineOptions { max_iter: 1, tol: 0.0, ..self.options };
        let mut iteration = 0;
        loop {
            let passes = self.resume(&start, one_pass)?;
            iteration += 1;
            if iteration == PASSES || passes.stop_reason == StopReason::Converged {
                return Ok((self.score(StopReason::LocalSearch)?, iteration, passes.history[0]));
            }
            self.overshoot(&mut start)?;
        }
    }

    /// Plain passes from `start`, under the fit's own stop rules.
    pub fn refine(&mut self, start: &Centers) -> Result<Solution> {
        let passes = self.resume(start, self.options)?;
        self.score(passes.stop_reason)
    }

    fn resume(&mut self, start: &Centers, options: RefineOptions) -> Result<Passes> {
        let exec = self.exec;
        let no_callbacks = &mut CounterRandom::new(0);
        let passes =
            resume_passes(self.source, &self.centers, start.copy(exec)?, &options, no_callbacks, exec)?;
        self.centers = passes.centers.clone();
        Ok(passes)
    }

    fn score(&mut self, stop_reason: StopReason) -> Result<Solution> {
        let sum = self.source.write_weighted_costs(&self.centers, &mut self.costs)?;
        Ok(Solution {
            centers: self.centers.clone(),
            stop_reason,
            inertia: sum.to_f64_scaled(-self.source.weight_scale().exponent),
            scaled_inertia: require_unchanged(sum.to_f64())?,
        })
    }

    /// Moves `centers`, from which the last pass started, to beyond the centres at which it ended.
    fn overshoot(&self, centers: &mut Centers) -> Result<()> {
        self.exec.for_each(
            4 * centers.stride(),
            centers.iter_mut().zip(self.centers.iter()),
            |(center, mean)| {
                if center != mean {
                    center
                        .iter_mut()
                        .zip(mean)
                        .for_each(|(value, mean)| *value = mean + OVERSHOOT * (mean - *value));
                    self.source.constrain(center);
                }
            },
        )
    }
}
