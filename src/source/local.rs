//! The source over rows in this process. The balanced source and the workers' shards are built on it.

use super::caches::Caches;
use super::location::Location;
use super::numbering::Numbering;
use super::protocol::{RandomAccess, Request, Response, Source};
use super::run::RunState;
use super::scans::RowScans;
use crate::assign::{Algorithm, AssignOptions, Plan};
use crate::base::Result;
use crate::data::{Centers, Order, Rows, Stats};
use crate::exact::Labels;
use crate::exec::{Callbacks, Executor};
use crate::search::{Encoding, Scaling, encoded_share};
use crate::seed::{NearestCandidates, Seeder};
use crate::update::ClusterSums;

/// The choices that the last run made. None of them affects its result.
#[derive(Clone, Copy)]
pub(crate) struct Diagnostics {
    pub algorithm: Algorithm,
    pub encoding: Encoding,
    pub deduplicated: bool,
    pub sorted_by_label: bool,
}

/// Rows and what is known about them, borrowed for one call. [`PreparedData`](super::prepared::PreparedData)
/// makes it.
pub(crate) struct LocalSource<'a> {
    pub rows: Rows<'a>,
    pub stats: &'a Stats,
    pub scaling: &'a Scaling,
    pub caches: &'a mut Caches,
    pub location: Location,
    pub options: AssignOptions,
    pub exec: &'a Executor<'a>,
}

impl LocalSource<'_> {
    pub fn diagnostics(&self) -> Option<Diagnostics> {
        let Plan { algorithm, encoding, .. } = self.caches.run.as_ref()?.plan;
        let deduplicated = self.caches.order.get().is_some_and(|order| order.copies.is_some());
        Some(Diagnostics {
            algorithm,
            encoding,
            deduplicated,
            sorted_by_label: self.caches.order.sorted_clusters().is_some(),
        })
    }

    /// Drops the current run, and lends the rows and their encoded form to a seeding method.
    pub fn seeder(&mut self) -> Seeder<'_> {
        self.reset();
        let budget = encoded_share(self.budget());
        let Caches { chooser, encoded_rows, .. } = &mut *self.caches;
        Seeder { rows: &self.rows, scaling: self.scaling, exec: self.exec, chooser, encoded_rows, budget }
    }

    /// The response to `request`. If that has centres, the rows must have been labelled for them.
    pub fn answer(&mut self, request: &Request, numbering: Numbering) -> Result<Response> {
        let (rows, exec) = (&{ self.rows }, self.exec);
        let scans = RowScans { rows, exec, numbering };
        match request {
            Request::Assign { .. } => Ok(Response::default()),
            Request::Scan { centers, scan } => scans.scan(*scan, centers, self.labels()),
            Request::TotalSumOfSquares { mean } => scans.total_sum_of_squares(mean),
            Request::Sample { seed, count } => scans.sample(*seed, *count),
            Request::Oversample { seed, n_clusters, candidates, stage } => {
                let known = self.caches.nearest.take();
                let nearest =
                    NearestCandidates::advance(known, *seed, candidates, *n_clusters, self.seeder())?;
                scans.oversample(self.caches.nearest.insert(nearest), *stage, self.stats)
            }
        }
    }

    fn run(&self) -> &RunState {
        self.caches.run.as_ref().expect("the rows have been assigned")
    }
}

impl Source for LocalSource<'_> {
    fn stats(&self) -> &Stats {
        self.stats
    }

    fn options(&self) -> &AssignOptions {
        &self.options
    }

    fn prepare_runs(&mut self, n_clusters: usize) -> Result<()> {
        if self.options.algorithm == Algorithm::Auto {
            return Ok(());
        }
        self.reset_order(false)?;
        self.plan(n_clusters).map(drop)
    }

    fn send(&mut self, request: &Request) -> Result<Response> {
        if let Request::Assign { new_run: true, .. } = request {
            self.caches.end_run();
        }
        let work = request.centers().map(|centers| self.assign(centers)).transpose()?.unwrap_or_default();
        Ok(Response { work, ..self.answer(request, Numbering::WHOLE)? })
    }

    fn sums(&self) -> &ClusterSums {
        &self.run().sums
    }

    fn sums_mut(&mut self) -> &mut ClusterSums {
        &mut self.caches.run.as_mut().expect("the rows have been assigned").sums
    }

    fn random_access(&mut self) -> Option<&mut dyn RandomAccess> {
        Some(self)
    }
}

impl RandomAccess for LocalSource<'_> {
    fn rows(&self) -> Rows<'_> {
        self.rows
    }

    fn exec(&self) -> &Executor<'_> {
        self.exec
    }

    fn labels(&self) -> Labels<'_> {
        Labels {
            labels: &self.run().labels,
            positions: self.caches.order.get().map(|order| &*order.positions),
        }
    }

    fn spare_bytes(&self) -> usize {
        let order = &self.caches.order;
        let sort_bytes = order.sorted_clusters().and(order.get()).map_or(0, Order::bytes);
        self.run().plan.spare_bytes().saturating_sub(sort_bytes)
    }

    fn plus_plus(
        &mut self,
        fixed: Option<&Centers>,
        count: usize,
        callbacks: &mut dyn Callbacks,
    ) -> Result<Centers> {
        // k-means++ finds each row's nearest pick, which saves the search of the first pass. That is not safe
        // with weights, since weighted costs can round to a tie where the costs differ. And an algorithm that
        // the user has named is expected to make every pass itself.
        let keeps_labels = fixed.is_none() && self.rows.weights.is_none() && self.chooses_algorithm();
        let seeded = self.seeder().pick_rows(fixed, count, None, keeps_labels, callbacks)?;
        let centers = Centers::from_raw_rows(&self.rows, &seeded.picks, self.exec)?;
        self.caches.seeded = keeps_labels.then_some(seeded);
        Ok(centers)
    }
}
