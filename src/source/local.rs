//! Rows in this process, and how they answer each request.

use std::sync::Arc;

use super::caches::Caches;
use super::numbering::Numbering;
use super::prepared::PreparedData;
use super::protocol::{Request, Response, Source};
use super::run::RunState;
use super::scans::RowScans;
use crate::assign::algorithm::{Algorithm, AssignOptions};
use crate::assign::plan::Plan;
use crate::base::alloc::zeros;
use crate::base::error::{Result, require_shape};
use crate::base::exact_sum::ExactSum;
use crate::base::random::Random;
use crate::data::centers::Centers;
use crate::data::order::Order;
use crate::data::rows::Rows;
use crate::data::selection::Selection;
use crate::data::stats::Stats;
use crate::exact::costs::Labels;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::{Executor, blocks};
use crate::search::budget::encoded_share;
use crate::search::codec::Encoding;
use crate::search::scaling::Scaling;
use crate::seed::oversample::NearestCandidates;
use crate::seed::random::draw_distinct;
use crate::seed::seeder::Seeder;
use crate::update::median::Medians;
use crate::update::members::Members;
use crate::update::relocation::Relocations;
use crate::update::sums::ClusterSums;

/// Where the rows live.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Location {
    Memory,
    /// In a mapped file, which is best read in order.
    Mapped,
}

/// Makes sources over parts of some rows: a sample, a group, or some columns.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub rows: Rows<'a>,
    stats: &'a Stats,
    location: Location,
    options: AssignOptions,
}

impl<'a> Parts<'a> {
    /// For copies of some of the rows that `stats` describe.
    pub fn in_memory(rows: Rows<'a>, stats: &'a Stats, options: AssignOptions) -> Self {
        Self { rows, stats, location: Location::Memory, options }
    }

    /// For parts that are fitted on all threads at once, in what the encoded rows of the whole leave of a budget.
    pub fn side_by_side(self, exec: &Executor) -> Self {
        let max_memory =
            self.options.max_memory.map(|budget| (budget - encoded_share(budget)) / exec.threads().count);
        Self { options: AssignOptions { max_memory, ..AssignOptions::default() }, ..self }
    }

    /// A source over the rows in `list` that borrows the statistics of all rows, which spares a read.
    ///
    /// So its weights have their scale, and its passes must not ask for a variance: `tol` is zero or absolute.
    pub fn with_group<R>(
        &self,
        list: Vec<u32>,
        exec: &Executor,
        work: impl FnOnce(&mut LocalSource) -> Result<R>,
    ) -> Result<R> {
        let Self { stats, location, options, .. } = *self;
        let selection = self.rows.select(list, exec)?;
        let rows = self.rows.view(&selection);
        let scaling = &Scaling::new(&rows, stats, exec)?;
        work(&mut LocalSource {
            rows,
            stats,
            scaling,
            caches: &mut Caches::default(),
            location,
            options,
            exec,
        })
    }

    /// A source over other `rows` that were taken from these, with statistics of its own. Their range may be as
    /// small as it likes.
    pub fn with_source<R>(
        &self,
        rows: Rows,
        exec: &Executor,
        work: impl FnOnce(&mut LocalSource) -> Result<R>,
    ) -> Result<R> {
        let mut prepared = PreparedData::for_options(&rows, self.location, &self.options, exec)?;
        prepared.stats.accept_any_range();
        work(&mut prepared.source(rows, self.location, self.options, exec))
    }
}

/// How the last run was done.
#[derive(Clone, Copy)]
pub(crate) struct Diagnostics {
    pub algorithm: Algorithm,
    pub encoding: Encoding,
    pub deduplicated: bool,
    pub sorted_by_label: bool,
}

/// Rows with their [`PreparedData`], for the length of one call. [`PreparedData::source`] makes one.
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
    /// Gives `work` a source over a selection of these rows, with statistics and caches of its own.
    ///
    /// It answers every request as a source over a copy of those rows would. Its memory
    /// budget is its own too.
    pub fn with_view<R>(
        &self,
        selection: &Selection,
        work: impl FnOnce(&mut LocalSource) -> Result<R>,
    ) -> Result<R> {
        let rows = self.rows.view(selection);
        let mut prepared = PreparedData::new(&rows, None, self.exec)?;
        work(&mut prepared.source(rows, self.location, self.options, self.exec))
    }

    /// What it takes to fit parts of these rows, on any thread. They must have passed [`Stats::check_fit`].
    pub fn parts(&self) -> Parts<'_> {
        Parts { rows: self.rows, stats: self.stats, location: self.location, options: self.options }
    }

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

    pub fn seeder(&mut self) -> Seeder<'_> {
        self.reset();
        let budget = encoded_share(self.budget());
        let Caches { chooser, encoded_rows, .. } = &mut *self.caches;
        Seeder { rows: &self.rows, scaling: self.scaling, exec: self.exec, chooser, encoded_rows, budget }
    }

    /// Writes each row's label as of the last [`Request::Assign`].
    pub fn copy_labels(&self, copy: &mut [u32]) -> Result<()> {
        const BLOCK: usize = 1 << 16;
        require_shape("labels", copy.len(), self.rows.len())?;
        let labels = self.labels();
        let tasks = blocks(0..copy.len(), BLOCK).zip(copy.chunks_mut(BLOCK));
        self.exec.par_for_each(self.rows.len(), tasks, |(block, copy)| {
            labels.copy_to(block, copy);
            Ok(())
        })
    }

    /// [`Request::Inertia`], which also writes each row's term of the sum.
    pub fn weighted_costs(&mut self, centers: &Arc<Centers>, terms: &mut [f64]) -> Result<ExactSum> {
        self.assign(centers)?;
        Ok(RowScans::new(&self.rows, self.exec).weighted_costs(centers, self.labels(), terms)?.sum)
    }

    /// The response to a request for whose centres, if it has any, the rows have been assigned.
    pub(crate) fn scan(&mut self, request: &Request, numbering: Numbering) -> Result<Response> {
        let (rows, exec) = (&{ self.rows }, self.exec);
        let scans = RowScans { rows, exec, numbering };
        match request {
            Request::Assign { .. } => Ok(Response::default()),
            Request::Costliest { centers } => scans.costliest(centers, self.labels()),
            Request::Inertia { centers } => scans.inertia(centers, self.labels()),
            Request::Fingerprints { centers } => scans.fingerprints(centers.len(), self.labels()),
            Request::TotalSumOfSquares { mean } => scans.total_sum_of_squares(mean),
            Request::Sample { seed, count } => scans.sample(*seed, *count),
            Request::Oversample { seed, n_clusters, candidates, stage } => {
                let known = self.caches.nearest.take();
                let nearest =
                    NearestCandidates::advance(known, *seed, candidates, *n_clusters, self.seeder())?;
                scans.oversample(self.caches.nearest.insert(nearest), *stage, self.stats)
            }
            Request::Census { centers: None } => {
                Ok(Response { counts: scans.census(1, Labels::default())?, ..Response::default() })
            }
            Request::Census { centers: Some(centers) } => Ok(Response {
                counts: scans.census(centers.len(), self.labels())?,
                costs: scans.cluster_sums_of(|cost| cost, centers, self.labels())?,
                ..Response::default()
            }),
            Request::Chosen { centers: None, plan } => scans.chosen(plan, 1, Labels::default()),
            Request::Chosen { centers: Some(centers), plan } => {
                scans.chosen(plan, centers.len(), self.labels())
            }
        }
    }

    fn run(&self) -> &RunState {
        self.caches.run.as_ref().expect("the rows have been assigned")
    }

    fn labels(&self) -> Labels<'_> {
        Labels {
            labels: &self.run().labels,
            positions: self.caches.order.get().map(|order| &*order.positions),
        }
    }
}

impl Source for LocalSource<'_> {
    fn stats(&self) -> &Stats {
        self.stats
    }

    fn options(&self) -> &AssignOptions {
        &self.options
    }

    fn local(&mut self) -> Option<LocalSource<'_>> {
        Some(LocalSource { caches: self.caches, ..*self })
    }

    fn check_algorithm(&mut self, n_clusters: usize) -> Result<()> {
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
        Ok(Response { work, ..self.scan(request, Numbering::WHOLE)? })
    }

    fn sums(&self) -> &ClusterSums {
        &self.run().sums
    }

    fn sums_mut(&mut self) -> &mut ClusterSums {
        &mut self.caches.run.as_mut().expect("the rows have been assigned").sums
    }

    fn random_rows(&mut self, count: usize, random: &mut dyn Random) -> Result<Centers> {
        let picks = draw_distinct(&self.rows, count, random, self.exec)?;
        Centers::from_raw_rows(&self.rows, &picks, self.exec)
    }

    fn plus_plus(&mut self, count: usize, callbacks: &mut dyn Callbacks) -> Result<Centers> {
        // Weighted costs can round to a tie where the costs differ. A named algorithm does all its own passes.
        let hands_over = self.rows.weights.is_none() && self.chooses_algorithm();
        let seeded = self.seeder().pick_rows(count, None, hands_over, callbacks)?;
        let centers = Centers::from_raw_rows(&self.rows, &seeded.picks, self.exec)?;
        self.caches.seeded = hands_over.then_some(seeded);
        Ok(centers)
    }

    fn medians(&self, relocations: &Relocations) -> Result<Medians<'_>> {
        let plan = &self.run().plan;
        let mut labels = zeros(self.rows.len())?;
        self.copy_labels(&mut labels)?;
        relocations.iter().for_each(|(moved, to)| labels[moved.row as usize] = to as u32);
        let members = Members::new(&self.rows, &labels, plan.shape.n_clusters, self.exec)?;
        let order = &self.caches.order;
        let sort_bytes = order.sorted_clusters().and(order.get()).map_or(0, Order::bytes);
        Ok(Medians { rows: self.rows, members, budget: plan.spare_bytes().saturating_sub(sort_bytes) })
    }
}
