//! The one iteration loop: starts, refills, the stop rules, and the best of several runs.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use crate::buffer::{out_of_memory, push};
use crate::centers::Centers;
use crate::error::{Result, require_shape, require_unchanged};
use crate::history::{PassRecord, StopReason};
use crate::options::Options;
use crate::source::{Question, Source};
use crate::team::Team;
use crate::update::{self, Grid, Refills, Totals};
use crate::{Center, Init, Metric, seed};

/// The caller's side of a fit.
pub(crate) trait Host {
    /// So many random numbers in [0, 1).
    fn draw(&mut self, count: usize) -> Result<Vec<f64>>;

    /// The next run's start, or how to pick one.
    fn start(&mut self, team: &Team) -> Result<Start>;

    /// Hears how many of a start's steps are done, and of how many.
    fn seeding(&mut self, _done: usize, _total: usize) -> Result<()> {
        Ok(())
    }

    /// Hears of a pass, and may end the fit.
    fn passed(&mut self, _record: &PassRecord) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

pub(crate) enum Start {
    Pick(Init),
    Given(Centers),
}

pub(crate) struct Outcome {
    pub centers: Arc<Centers>,
    pub inertia: f64,
    /// Runs are compared by this, since `inertia` can underflow with small weights.
    scaled_inertia: f64,
    pub stop_reason: StopReason,
    pub history: Vec<PassRecord>,
    /// The clusters that have a row of positive pull.
    #[cfg_attr(not(feature = "python"), allow(dead_code, reason = "only Python warns of it"))]
    pub occupied: usize,
    /// The same for any numbering of the same partition.
    fingerprints: Vec<u64>,
}

/// Refuses all that the data's survey and the options show to be impossible, so that no seeding is wasted on it.
pub(crate) fn check(source: &mut dyn Source, options: &Options) -> Result<()> {
    let (survey, n_clusters) = (source.survey(), options.n_clusters);
    survey.check_fit(n_clusters)?;
    // A pass holds these at once. Memory that is never written costs no time.
    let centers = || Centers::zeroed(n_clusters, survey.n_features());
    let _held = (centers()?, centers()?, Totals::new(Grid::new(survey), n_clusters)?);
    source.check_algorithm()
}

pub(crate) fn fit(
    source: &mut dyn Source,
    options: &Options,
    host: &mut dyn Host,
    team: &Team,
) -> Result<Outcome> {
    check(source, options)?;
    let mut fit = Fit { source, options, host, team, threshold: None, halted: false };
    let mut best = fit.run()?;
    fit.source.keep_labels()?;
    for _ in 1..options.n_init {
        if fit.halted {
            best.stop_reason = StopReason::Callback;
            break;
        }
        let outcome = fit.run()?;
        let halted = outcome.stop_reason == StopReason::Callback;
        if outcome.scaled_inertia < best.scaled_inertia && outcome.fingerprints != best.fingerprints {
            best = outcome;
            fit.source.keep_labels()?;
        } else if halted {
            best.stop_reason = StopReason::Callback;
        }
    }
    Ok(best)
}

/// Checks or picks a start, and brings it to the form that passes begin from.
pub(crate) fn next_start(
    source: &mut dyn Source,
    options: &Options,
    host: &mut dyn Host,
    team: &Team,
) -> Result<Centers> {
    let start = match host.start(team)? {
        Start::Given(centers) => centers,
        Start::Pick(Init::Scalable) => seed::scalable(source, options, host, team)?,
        Start::Pick(init) => source.start(init, options.n_clusters, host)?,
    };
    require_shape("initial centers", start.len(), options.n_clusters)?;
    let survey = source.survey();
    let start = start.into_start(options.metric, survey.single, team)?;
    // The centres' shift is Euclidean under every metric.
    survey.check_sum(survey.largest_cost_with(&start, Metric::Euclidean, team)?, options.n_clusters)?;
    Ok(start)
}

/// The mean of the columns' weighted variances, once the rows have been assigned.
pub(crate) fn mean_variance(source: &mut dyn Source, team: &Team) -> Result<f64> {
    let (totals, n_features) = (source.totals(), source.survey().n_features());
    let (overall, mut mean) = (totals.overall(team)?, Centers::zeroed(1, n_features)?);
    totals.grid.mean(&overall, mean.values_mut(), team)?;
    let pull = totals.grid.scaled_weight(&overall, source.survey().weight_scale());
    Ok(source.ask(&Question::Spread { mean })?.sum.to_f64() / pull / n_features as f64)
}

struct Fit<'a> {
    source: &'a mut dyn Source,
    options: &'a Options,
    host: &'a mut dyn Host,
    team: &'a Team<'a>,
    threshold: Option<f64>,
    halted: bool,
}

impl Fit<'_> {
    fn run(&mut self) -> Result<Outcome> {
        let mut centers = Arc::new(next_start(self.source, self.options, self.host, self.team)?);
        let (mut seen, mut history) = (HashSet::from([update::digest(&centers, self.team)?]), Vec::new());
        let stop_reason = loop {
            let began = Instant::now();
            let work = self
                .source
                .ask(&Question::Assign { centers: centers.clone(), fresh: history.is_empty() })?
                .work;
            let step = self.move_centers(&centers)?;
            seen.try_reserve(1).map_err(|_| out_of_memory::<u128>(seen.len()))?;
            let reason = if !step.moved {
                Some(StopReason::Converged)
            } else if self.within_tolerance(step.shift)? {
                Some(StopReason::Tol)
            } else if !seen.insert(step.digest) {
                Some(StopReason::Cycle)
            } else {
                (history.len() + 1 == self.options.max_iter).then_some(StopReason::MaxIter)
            };
            centers = Arc::new(step.centers);
            let record = PassRecord {
                rows_visited: work.rows_visited,
                distances: work.scored + work.refereed,
                labels_changed: work.labels_changed,
                center_shift: step.shift,
                seconds: began.elapsed().as_secs_f64(),
            };
            push(&mut history, record)?;
            self.halted = self.host.passed(&record)?.is_break();
            if let Some(reason) = reason.or(self.halted.then_some(StopReason::Callback)) {
                break reason;
            }
        };
        // Labels and inertia belong to the centres that are returned.
        self.source.ask(&Question::Assign { centers: centers.clone(), fresh: false })?;
        let occupied = self.source.totals().iter().filter(|record| Grid::size(record) > 0).count();
        let mut reply = self
            .source
            .ask(&Question::Score { centers: centers.clone(), fingerprints: self.options.n_init > 1 })?;
        reply.fingerprints.sort_unstable();
        Ok(Outcome {
            centers,
            inertia: reply.sum.to_f64_scaled(-self.source.survey().weight_scale().exponent),
            scaled_inertia: require_unchanged(reply.sum.to_f64())?,
            stop_reason,
            history,
            occupied,
            fingerprints: reply.fingerprints,
        })
    }

    fn move_centers(&mut self, centers: &Arc<Centers>) -> Result<update::Step> {
        let mut refills = Refills::default();
        if self.source.totals().iter().any(|record| Grid::size(record) == 0) {
            let costliest = self.source.ask(&Question::Costliest { centers: centers.clone() })?.chosen;
            refills = Refills::choose(self.source.totals(), costliest)?;
        }
        refills.lend(self.source.totals_mut(), 1, self.team)?;
        let stale = self.source.totals_mut().take_stale()?;
        let medians =
            (self.options.center == Center::Median).then(|| self.source.medians(&refills)).transpose()?;
        let rule = update::Rule {
            totals: self.source.totals(),
            medians,
            metric: self.options.metric,
            single: self.source.survey().single,
        };
        let step = rule.apply(centers, &stale, self.team)?;
        refills.lend(self.source.totals_mut(), -1, self.team)?;
        Ok(step)
    }

    /// Whether `shift` is at most `tol` times the mean variance, which is found only once it could matter.
    fn within_tolerance(&mut self, shift: f64) -> Result<bool> {
        let (survey, tol) = (self.source.survey(), self.options.tol);
        // A variance is at most a quarter of the squared expanse; a half leaves room for a rounded mean.
        let ceiling = tol * (survey.squared_diagonal / 2.0) / survey.n_features() as f64;
        if shift == 0.0 || shift > ceiling {
            return Ok(shift == 0.0);
        }
        if self.threshold.is_none() {
            self.threshold = Some(tol * mean_variance(self.source, self.team)?);
        }
        Ok(self.threshold.is_some_and(|threshold| shift <= threshold))
    }
}
