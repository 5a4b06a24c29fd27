//! The few passes after a move, and the inertia at which they end.
//!
//! The first passes *overshoot*: each centre goes nearly twice as far as to its mean (Jancey, 1966). That settles
//! in fewer passes, and rolls over the shallowest optima.

use std::sync::Arc;

use crate::base::alloc::Buffer;
use crate::base::error::{Result, require_unchanged};
use crate::base::history::{PassRecord, StopReason};
use crate::base::random::CounterRandom;
use crate::data::centers::{Centers, round_to_dtype};
use crate::driver::refine::{Passes, RefineOptions, resume_passes};
use crate::kernel::float64;
use crate::metric::Metric;
use crate::source::local::LocalSource;
use crate::source::protocol::Source;

/// The passes after a move. All but the last overshoot, by this share of their step.
const PASSES: usize = 4;
const OVERSHOOT: f64 = 0.875;

#[derive(Clone)]
pub(super) struct Settled {
    pub centers: Arc<Centers>,
    pub stop_reason: StopReason,
    /// As in [`Refined`](crate::driver::refine::Refined).
    pub inertia: f64,
    pub scaled_inertia: f64,
}

/// Invariant: the source is assigned to `centers`, and `costs` are its rows' terms of their scaled inertia.
pub(super) struct Settler<'s, 'a> {
    pub source: &'s mut LocalSource<'a>,
    pub costs: Buffer<f64>,
    centers: Arc<Centers>,
    options: RefineOptions,
}

impl<'s, 'a> Settler<'s, 'a> {
    /// Also returns where `run` ended.
    pub fn new(
        source: &'s mut LocalSource<'a>,
        run: &Passes,
        options: RefineOptions,
    ) -> Result<(Self, Settled)> {
        // The source's last run may be another one.
        (0..run.centers.len()).for_each(|cluster| source.sums_mut().make_stale(cluster));
        let costs = Buffer::zeroed(source.rows.len())?;
        let mut settler = Self { source, costs, centers: run.centers.clone(), options };
        let settled = settler.score(run.stop_reason)?;
        Ok((settler, settled))
    }

    /// Also returns the number of the last pass, and its record.
    pub fn settle(&mut self, mut start: Centers) -> Result<(Settled, usize, PassRecord)> {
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
    pub fn refine(&mut self, start: &Centers) -> Result<Settled> {
        let passes = self.resume(start, self.options)?;
        self.score(passes.stop_reason)
    }

    fn resume(&mut self, start: &Centers, options: RefineOptions) -> Result<Passes> {
        let exec = self.source.exec;
        let unheard = &mut CounterRandom::new(0);
        let passes = resume_passes(self.source, &self.centers, start.copy(exec)?, &options, unheard, exec)?;
        self.centers = passes.centers.clone();
        Ok(passes)
    }

    fn score(&mut self, stop_reason: StopReason) -> Result<Settled> {
        let sum = self.source.weighted_costs(&self.centers, &mut self.costs)?;
        Ok(Settled {
            centers: self.centers.clone(),
            stop_reason,
            inertia: sum.to_f64_scaled(-self.source.stats.weight_scale().exponent),
            scaled_inertia: require_unchanged(sum.to_f64())?,
        })
    }

    /// Takes the centres from which the last pass started to beyond those at which it ended.
    ///
    /// They stay in the data's box or on the unit sphere, so no cost can overflow.
    fn overshoot(&self, centers: &mut Centers) -> Result<()> {
        let LocalSource { stats, exec, .. } = *self.source;
        exec.for_each(4 * centers.stride(), centers.iter_mut().zip(self.centers.iter()), |(center, mean)| {
            if center != mean {
                center
                    .iter_mut()
                    .zip(mean)
                    .for_each(|(value, mean)| *value = mean + OVERSHOOT * (mean - *value));
                if stats.metric == Metric::Cosine {
                    float64::normalize(exec.cpu, center);
                } else {
                    // Adding zero turns -0 into 0, of which the statistics may have found either.
                    let ranges = stats.min.iter().zip(stats.max.iter());
                    center
                        .iter_mut()
                        .zip(ranges)
                        .for_each(|(value, (&min, &max))| *value = value.max(min).min(max) + 0.0);
                }
                round_to_dtype(center, stats.float32);
            }
            Ok(())
        })
    }
}
