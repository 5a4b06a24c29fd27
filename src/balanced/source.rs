//! Rows in this process, whose labels keep within limits on the clusters' sizes. Starts know nothing of those.

use std::sync::Arc;

use crate::assign::algorithm::AssignOptions;
use crate::balanced::Balancer;
use crate::balanced::limits::SizeRange;
use crate::base::alloc::{Buffer, collect};
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::base::random::Random;
use crate::data::centers::Centers;
use crate::data::stats::Stats;
use crate::exact::costs::Labels;
use crate::exec::callbacks::Callbacks;
use crate::search::budget::encoded_share;
use crate::search::index::{Index, SlotOrder};
use crate::source::local::LocalSource;
use crate::source::protocol::{Request, Response, Source};
use crate::source::scans::RowScans;
use crate::update::fixed_point::{FixedPoint, UNLABELLED};
use crate::update::label_changes::SharedSums;
use crate::update::median::Medians;
use crate::update::members::Members;
use crate::update::relocation::Relocations;
use crate::update::sums::ClusterSums;

impl LocalSource<'_> {
    /// Sets the `balancer`'s labels to the cheapest within its limits.
    pub fn balance(&mut self, balancer: &mut Balancer, centers: &Centers) -> Result<WorkCounts> {
        let (stats, index) = (self.stats, &Index::new(self.scaling, SlotOrder::ByNumber));
        // Like seeding, size limits score all rows in their given order, and so they share its encoded rows.
        let mut seeder = self.seeder();
        let search = seeder.search(index, centers)?;
        let (encoding, done) = (search.context.encoded_rows.encoding, balancer.assign(search, stats)?);
        // The chooser reckons with single costs. A row's costs for all centres take about an eighth as long each.
        let work = WorkCounts { referee_distances: done.disputes / 8, ..done.work };
        seeder.chooser.record_pass(encoding, work, seeder.rows, centers.len());
        Ok(done.work)
    }
}

/// Invariant: `labels` are the cheapest for the `assigned` centres, and `sums` are those of these labels.
pub(crate) struct BalancedSource<'a> {
    local: LocalSource<'a>,
    balancer: Balancer<'a>,
    pub labels: Buffer<u32>,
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

    /// The prices for a model with these centres.
    pub fn into_prices(mut self, centers: &Centers) -> Result<Vec<f64>> {
        let (stats, index) = (self.local.stats, &Index::new(self.local.scaling, SlotOrder::ByNumber));
        self.balancer.model_prices(self.local.seeder().search(index, centers)?, stats)
    }

    /// Runs a scan with the labels for `centers`.
    fn scan(
        &mut self,
        centers: &Arc<Centers>,
        scan: impl FnOnce(RowScans, Labels) -> Result<Response>,
    ) -> Result<Response> {
        self.assign(centers)?;
        let scans = RowScans::new(&self.local.rows, self.local.exec);
        scan(scans, Labels { labels: &self.labels, positions: None })
    }
}

impl Source for BalancedSource<'_> {
    fn stats(&self) -> &Stats {
        self.local.stats
    }

    fn options(&self) -> &AssignOptions {
        &self.local.options
    }

    fn local(&mut self) -> Option<LocalSource<'_>> {
        self.local.local()
    }

    fn check_algorithm(&mut self, _n_clusters: usize) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, request: &Request) -> Result<Response> {
        match request {
            Request::Assign { centers, new_run } => {
                self.assigned.take_if(|_| *new_run);
                Ok(Response { work: self.assign(centers)?, ..Response::default() })
            }
            Request::Costliest { centers } => {
                self.scan(centers, |scans, labels| scans.costliest(centers, labels))
            }
            Request::Inertia { centers } => {
                self.scan(centers, |scans, labels| scans.inertia(centers, labels))
            }
            Request::Fingerprints { centers } => {
                self.scan(centers, |scans, labels| scans.fingerprints(centers.len(), labels))
            }
            Request::TotalSumOfSquares { .. }
            | Request::Sample { .. }
            | Request::Oversample { .. }
            | Request::Census { .. }
            | Request::Chosen { .. } => self.local.send(request),
        }
    }

    fn sums(&self) -> &ClusterSums {
        &self.sums
    }

    fn sums_mut(&mut self) -> &mut ClusterSums {
        &mut self.sums
    }

    fn random_rows(&mut self, count: usize, random: &mut dyn Random) -> Result<Centers> {
        self.local.random_rows(count, random)
    }

    fn plus_plus(&mut self, count: usize, callbacks: &mut dyn Callbacks) -> Result<Centers> {
        let picks = self.local.seeder().plus_plus(count, None, callbacks)?;
        Centers::from_raw_rows(&self.local.rows, &picks, self.local.exec)
    }

    fn medians(&self, relocations: &Relocations) -> Result<Medians<'_>> {
        let LocalSource { rows, exec, .. } = self.local;
        let mut labels = collect(self.labels.iter().copied())?;
        relocations.iter().for_each(|(moved, to)| labels[moved.row as usize] = to as u32);
        let members = Members::new(&rows, &labels, self.sums.iter().len(), exec)?;
        let budget = self.local.budget();
        Ok(Medians { rows, members, budget: budget - encoded_share(budget) })
    }
}
