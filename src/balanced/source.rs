//! The source of a fit with size limits. It labels the rows by the cheapest assignment within the limits, and
//! not by their nearest centres, so that the ordinary Lloyd loop becomes constrained k-means. Starts ignore
//! the limits.

use std::sync::Arc;

use crate::assign::AssignOptions;
use crate::balanced::balancer::{Assigned, Balancer};
use crate::base::{Buffer, Result, WorkCounts};
use crate::data::{Centers, Rows, Stats};
use crate::driver::{FitSource, Groups, Passes, Refined, SampleSource, label_by_pass};
use crate::exact::Labels;
use crate::exec::{Callbacks, Executor};
use crate::search::encoded_share;
use crate::source::{LocalSource, RandomAccess, Request, Response, RowScans, Source};
use crate::update::{ClusterSums, FixedPoint, SharedSums, UNLABELLED};

/// Invariant: `labels` meet the limits and belong to the `assigned` centres, and `sums` are those of these
/// labels.
pub(crate) struct BalancedSource<'a> {
    pub local: LocalSource<'a>,
    pub balancer: Balancer<'a>,
    labels: Buffer<u32>,
    sums: ClusterSums,
    assigned: Option<Arc<Centers>>,
    /// Whether any pass has found labels within the limits.
    has_met_limits: bool,
}

impl<'a> BalancedSource<'a> {
    pub fn new(local: LocalSource<'a>, balancer: Balancer<'a>) -> Result<Self> {
        Ok(Self {
            labels: Buffer::zeroed(local.rows.len())?,
            sums: ClusterSums::new(FixedPoint::new(local.stats), balancer.limits.len())?,
            assigned: None,
            has_met_limits: false,
            balancer,
            local,
        })
    }

    fn cost(&self, centers: &Centers, labels: &[u32]) -> Result<f64> {
        let scans = RowScans::new(&self.local.rows, self.local.exec);
        Ok(scans.inertia(centers, Labels { labels, positions: None })?.sum.to_f64())
    }

    fn assign(&mut self, centers: &Arc<Centers>) -> Result<WorkCounts> {
        let LocalSource { rows, exec, .. } = self.local;
        let is_new_run = self.assigned.is_none();
        match self.assigned.replace(centers.clone()) {
            Some(earlier) if earlier.equals(centers, exec)? => return Ok(WorkCounts::default()),
            Some(_) => (),
            None => self.balancer.forget_prices(),
        }
        let keeps_labels = match self.balancer.assign(&mut self.local, centers)? {
            Assigned::ByRounding => false,
            // Heuristics that were free to raise the cost would keep the passes going for ever.
            Assigned::ByRepair => {
                !is_new_run
                    && self.cost(centers, &self.labels)? <= self.cost(centers, &self.balancer.labels)?
            }
            // Whether labels meet the limits does not depend on the centres, so the last ones serve.
            Assigned::Refused(_) if self.has_met_limits => true,
            Assigned::Refused(error) => return Err(error),
        };
        if keeps_labels {
            self.balancer.labels.copy_from_slice(&self.labels);
        }
        self.has_met_limits = true;
        if is_new_run {
            exec.par_fill(&mut self.labels, |row| if rows.is_zero_row(row) { 0 } else { UNLABELLED })?;
            exec.fill(&mut self.sums.records, |_| 0)?;
        }
        let work = std::mem::take(&mut self.balancer.work);
        let (old, found) = (&*self.labels, &*self.balancer.labels);
        let labels_changed =
            SharedSums::new(&mut self.sums, None)?.move_rows(&rows, |row| old[row], found, exec)?;
        exec.par_fill(&mut self.labels, |row| found[row])?;
        Ok(WorkCounts { labels_changed, rows_visited: work.rows_visited.min(rows.len() as u64), ..work })
    }
}

impl Source for BalancedSource<'_> {
    fn stats(&self) -> &Stats {
        self.local.stats
    }

    fn options(&self) -> &AssignOptions {
        &self.local.options
    }

    fn send(&mut self, request: &Request) -> Result<Response> {
        match request {
            Request::Assign { centers, new_run } => {
                self.assigned.take_if(|_| *new_run);
                Ok(Response { work: self.assign(centers)?, ..Response::default() })
            }
            Request::Scan { centers, scan } => {
                self.assign(centers)?;
                RowScans::new(&self.local.rows, self.local.exec).scan(*scan, centers, self.labels())
            }
            _ => self.local.send(request),
        }
    }

    fn sums(&self) -> &ClusterSums {
        &self.sums
    }

    fn sums_mut(&mut self) -> &mut ClusterSums {
        &mut self.sums
    }

    fn random_access(&mut self) -> Option<&mut dyn RandomAccess> {
        Some(self)
    }
}

impl RandomAccess for BalancedSource<'_> {
    fn rows(&self) -> Rows<'_> {
        self.local.rows
    }

    fn exec(&self) -> &Executor<'_> {
        self.local.exec
    }

    fn labels(&self) -> Labels<'_> {
        Labels { labels: &self.labels, positions: None }
    }

    fn spare_bytes(&self) -> usize {
        self.local.budget() - encoded_share(self.local.budget())
    }

    /// Unlike the local source, this does not keep each row's nearest pick, which need not meet the limits.
    fn plus_plus(
        &mut self,
        fixed: Option<&Centers>,
        count: usize,
        callbacks: &mut dyn Callbacks,
    ) -> Result<Centers> {
        let picks = self.local.seeder().pick_rows(fixed, count, None, false, callbacks)?.picks;
        Centers::from_raw_rows(&self.local.rows, &picks, self.local.exec)
    }
}

/// The limits are on all rows, so groups and samples are fitted without them.
impl FitSource for BalancedSource<'_> {
    fn groups(&mut self) -> Result<Box<dyn Groups + '_>> {
        self.local.groups()
    }
}

impl SampleSource for BalancedSource<'_> {
    fn with_sample<R>(
        &mut self,
        count: usize,
        n_clusters: usize,
        callbacks: &mut dyn Callbacks,
        work: impl FnOnce(&mut dyn FitSource, &mut dyn Callbacks) -> Result<R>,
    ) -> Result<Option<R>> {
        self.local.with_sample(count, n_clusters, callbacks, work)
    }

    fn label_once(&mut self, passes: Passes, labels: &mut [u32]) -> Result<Refined> {
        label_by_pass(self, passes, labels)
    }
}
