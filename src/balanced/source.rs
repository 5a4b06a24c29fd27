//! The source of a fit with size limits. It labels the rows by the cheapest assignment within the limits, and
//! not by their nearest centres, so that the ordinary Lloyd loop becomes constrained k-means. Starts ignore
//! the limits.

use std::sync::Arc;

use crate::assign::AssignOptions;
use crate::balanced::Balancer;
use crate::balanced::limits::SizeRange;
use crate::base::{Buffer, Result, WorkCounts};
use crate::data::{Centers, Rows, Stats};
use crate::driver::{FitSource, Groups, Passes, Refined, SampleSource, label_by_pass};
use crate::exact::Labels;
use crate::exec::{Callbacks, Executor};
use crate::search::{Index, SlotOrder, encoded_share};
use crate::source::{LocalSource, RandomAccess, Request, Response, RowScans, Source};
use crate::update::{ClusterSums, FixedPoint, SharedSums, UNLABELLED};

impl LocalSource<'_> {
    /// Sets the `balancer`'s labels to the cheapest within its limits.
    pub fn balance(&mut self, balancer: &mut Balancer, centers: &Centers) -> Result<WorkCounts> {
        let (stats, index) = (self.stats, &Index::new(self.scaling, SlotOrder::ByNumber));
        // The solver scores all rows in their given order, as seeding does, so it reuses seeding's encoded
        // rows.
        let mut seeder = self.seeder();
        let search = seeder.search(index, centers)?;
        let (encoding, done) = (search.context.encoded_rows.encoding, balancer.assign(search, stats)?);
        // The chooser counts costs that are computed one at a time. These are computed for all centres of a
        // row at once, which is about eight times as fast.
        let work = WorkCounts { referee_distances: done.disputes / 8, ..done.work };
        seeder.chooser.record_pass(encoding, work, seeder.rows, centers.len());
        Ok(done.work)
    }
}

/// Invariant: `labels` are the cheapest for the `assigned` centres, and `sums` are those of these labels.
pub(crate) struct BalancedSource<'a> {
    pub local: LocalSource<'a>,
    balancer: Balancer<'a>,
    labels: Buffer<u32>,
    sums: ClusterSums,
    assigned: Option<Arc<Centers>>,
}

impl<'a> BalancedSource<'a> {
    pub fn new(local: LocalSource<'a>, ranges: &'a [SizeRange]) -> Result<Self> {
        Ok(Self {
            balancer: Balancer::new(local.rows.len(), ranges)?,
            labels: Buffer::zeroed(local.rows.len())?,
            sums: ClusterSums::new(FixedPoint::new(local.stats), ranges.len())?,
            assigned: None,
            local,
        })
    }

    fn assign(&mut self, centers: &Arc<Centers>) -> Result<WorkCounts> {
        let LocalSource { rows, exec, .. } = self.local;
        match self.assigned.replace(centers.clone()) {
            Some(earlier) if earlier.equals(centers, exec)? => return Ok(WorkCounts::default()),
            Some(_) => (),
            None => {
                self.balancer.forget_prices();
                exec.par_fill(&mut self.labels, |row| if rows.is_zero_row(row) { 0 } else { UNLABELLED })?;
                exec.fill(&mut self.sums.records, |_| 0)?;
            }
        }
        let work = self.local.balance(&mut self.balancer, centers)?;
        let (old, found) = (&*self.labels, &*self.balancer.labels);
        let labels_changed =
            SharedSums::new(&mut self.sums, None)?.move_rows(&rows, |row| old[row], found, exec)?;
        exec.par_fill(&mut self.labels, |row| found[row])?;
        Ok(WorkCounts { labels_changed, ..work })
    }

    /// The dual prices that a model with these centres keeps for `predict`.
    pub fn into_prices(mut self, centers: &Centers) -> Result<Vec<f64>> {
        let (stats, index) = (self.local.stats, &Index::new(self.local.scaling, SlotOrder::ByNumber));
        self.balancer.model_prices(self.local.seeder().search(index, centers)?, stats)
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
    fn plus_plus(&mut self, count: usize, callbacks: &mut dyn Callbacks) -> Result<Centers> {
        let picks = self.local.seeder().plus_plus(count, None, callbacks)?;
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
