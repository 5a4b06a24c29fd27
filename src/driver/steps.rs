//! The steps that Lloyd's loop takes, apart from the form of the rows.
//!
//! Every [`Source`] takes them in the same way, here. A table with categories and missing cells is no matrix,
//! and has an implementation of its own.

use std::sync::Arc;

use super::refine::RefineOptions;
use crate::base::{Result, WorkCounts};
use crate::data::{Centers, Stats, WeightScale};
use crate::exec::Executor;
use crate::source::{Request, Response, Scan, Source, require_random_access};
use crate::update::{Center, CenterUpdate, ClusterSums, Relocations, UpdateRule};

pub(crate) trait LloydSteps {
    /// Whether the centres are rounded to float32.
    fn has_float32_centers(&self) -> bool;

    fn weight_scale(&self) -> WeightScale;

    /// Refuses a start or options with which no run can be made on these rows.
    fn check_run(&self, start: &Centers, options: &RefineOptions, exec: &Executor) -> Result<()>;

    /// As [`Request::Assign`].
    fn assign_rows(&mut self, centers: &Arc<Centers>, new_run: bool) -> Result<WorkCounts>;

    /// As [`Request::Scan`].
    fn scan_rows(&mut self, centers: &Arc<Centers>, scan: Scan) -> Result<Response>;

    /// The sums for the centres of the last assignment.
    fn cluster_sums(&mut self) -> &mut ClusterSums;

    /// Moves the rows of `relocations` to their new clusters' sums, or `back` to their own.
    fn relocate(&mut self, relocations: &Relocations, back: bool, exec: &Executor) -> Result<()>;

    /// Recomputes the `stale` centres, after `relocations` have been made.
    fn new_centers(
        &mut self,
        old: &Centers,
        stale: &[bool],
        relocations: &Relocations,
        center: Center,
        exec: &Executor,
    ) -> Result<CenterUpdate>;

    /// Whether `shift` is at most `tol` times the mean column variance.
    fn is_within_tol(&mut self, shift: f64, tol: f64, exec: &Executor) -> Result<bool>;
}

impl<S: Source + ?Sized> LloydSteps for S {
    fn has_float32_centers(&self) -> bool {
        self.stats().float32
    }

    fn weight_scale(&self) -> WeightScale {
        self.stats().weight_scale()
    }

    fn check_run(&self, start: &Centers, options: &RefineOptions, exec: &Executor) -> Result<()> {
        options.check(self.stats().metric)?;
        self.stats().check_fit(start.len())?;
        self.stats().check_start(start, exec)
    }

    fn assign_rows(&mut self, centers: &Arc<Centers>, new_run: bool) -> Result<WorkCounts> {
        Ok(self.send(&Request::Assign { centers: centers.clone(), new_run })?.work)
    }

    fn scan_rows(&mut self, centers: &Arc<Centers>, scan: Scan) -> Result<Response> {
        self.send(&Request::Scan { centers: centers.clone(), scan })
    }

    fn cluster_sums(&mut self) -> &mut ClusterSums {
        self.sums_mut()
    }

    fn relocate(&mut self, relocations: &Relocations, back: bool, exec: &Executor) -> Result<()> {
        relocations.move_copies(self.sums_mut(), back, exec)
    }

    fn new_centers(
        &mut self,
        old: &Centers,
        stale: &[bool],
        relocations: &Relocations,
        center: Center,
        exec: &Executor,
    ) -> Result<CenterUpdate> {
        let Stats { metric, float32, .. } = *self.stats();
        let (medians, sums) = if center == Center::Median {
            let source = require_random_access(self, "center='median'")?;
            (Some(source.medians(relocations)?), source.sums())
        } else {
            (None, self.sums())
        };
        UpdateRule { sums, medians, metric, float32 }.apply(old, stale, exec)
    }

    /// The variance takes a read of the rows, so it is computed only if it could matter.
    fn is_within_tol(&mut self, shift: f64, tol: f64, exec: &Executor) -> Result<bool> {
        let stats = self.stats();
        // A variance is at most a quarter of the squared range; taking a half allows for the rounding of the
        // mean.
        let ceiling = tol * (stats.squared_diagonal / 2.0) / stats.n_features() as f64;
        if shift == 0.0 || shift > ceiling {
            return Ok(shift == 0.0);
        }
        Ok(shift <= tol * mean_variance(self, exec)?)
    }
}

/// The mean of the columns' weighted variances. It needs the cluster sums, for any centres.
pub(crate) fn mean_variance(source: &mut (impl Source + ?Sized), exec: &Executor) -> Result<f64> {
    if let Some(&known) = source.stats().mean_variance.get() {
        return Ok(known);
    }
    let sums = source.sums();
    let n_features = source.stats().n_features();
    let overall = sums.overall(exec)?;
    let mut mean = Centers::zeroed(1, n_features)?;
    sums.format.mean(&overall, mean.values_mut(), exec)?;
    let weight = sums.format.scaled_weight(&overall, source.stats().weight_scale());
    let squares = source.send(&Request::TotalSumOfSquares { mean: Arc::new(mean) })?.sum.to_f64();
    Ok(*source.stats().mean_variance.get_or_init(|| squares / weight / n_features as f64))
}
