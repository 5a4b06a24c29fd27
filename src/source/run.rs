//! One run of passes over rows in this process: its plan, its state, and the assignment of one pass.

use std::sync::Arc;

use super::caches::{Arrangement, Caches, Sorting};
use super::local::LocalSource;
use super::location::Location;
use crate::assign::{Algorithm, Assigner, Drift, Lloyd, Pass, Plan, Shape, audit};
use crate::base::{Buffer, Result, WorkCounts};
use crate::data::{Centers, Order, RowSet, dedup_bytes_per_row};
use crate::exec::{CheckMode, Executor};
use crate::kernel::float64::FEW_FEATURES;
use crate::search::{Index, SlotOrder, Use, default_budget};
use crate::seed::Seeded;
use crate::update::{ClusterSums, FixedPoint, SharedSums, UNLABELLED};

/// After this many [futile](Plan::was_futile) passes, the run gets a new plan.
const MAX_FUTILE_PASSES: usize = 3;

/// Invariant: `labels` name the nearest of `centers`, and `sums`, if it keeps any, are those of these labels.
pub(super) struct RunState {
    pub plan: Plan,
    assigner: Box<dyn Assigner>,
    /// The label of each position in the [`Order`].
    pub labels: Buffer<u32>,
    pub sums: ClusterSums,
    /// `None` before the first pass.
    centers: Option<Arc<Centers>>,
    /// Whether the assigner's bounds are for `centers`. It has none yet if the labels came from seeding.
    has_bounds: bool,
    /// The number of futile passes, if `"auto"` chose the algorithm.
    futile_passes: usize,
}

impl LocalSource<'_> {
    /// The bytes for encoded rows and bounds: the whole budget, less the working space that very wide rows
    /// need.
    fn asked_budget(&self) -> usize {
        self.whole_budget() - self.caches.chooser.working_space(&self.rows, self.exec).unwrap_or(0)
    }

    /// The same, but no more than a Dask worker's memory limit leaves.
    pub(crate) fn budget(&self) -> usize {
        self.asked_budget().min(self.options.worker_limit.unwrap_or(usize::MAX))
    }

    fn whole_budget(&self) -> usize {
        let own = if self.location == Location::Memory { self.rows.bytes() } else { 0 };
        self.options.max_memory.unwrap_or(default_budget(self.rows.len(), own))
    }

    /// Drops the run, before new work under these options.
    pub(super) fn reset(&mut self) {
        self.caches.end_run();
        self.caches.chooser.budget = self.whole_budget();
    }

    fn arrange(&mut self, wanted: Arrangement) -> Result<()> {
        self.caches.order.arrange(wanted, &self.rows, self.scaling, self.exec)
    }

    /// Drops the run, and orders the rows for a new one. An order that was sorted since is kept.
    pub(super) fn reset_order(&mut self, deduplicated: bool) -> Result<()> {
        self.reset();
        if self.caches.order.is_deduplicated_as(deduplicated) {
            return Ok(());
        }
        self.arrange(Arrangement { deduplicated, sorting: Sorting::None })
    }

    /// The plan by what is known of the codecs so far, and the algorithm's empty state.
    pub(super) fn plan(&self, n_clusters: usize) -> Result<(Plan, Box<dyn Assigner>)> {
        let order = self.caches.order.get();
        let rows = Order::apply(order, self.rows);
        let dedup_bytes = order.filter(|order| order.copies.is_some()).map_or(0, Order::bytes);
        let choose = &|usage| self.caches.chooser.choose(usage, &rows, self.exec);
        let shape = Shape {
            n_rows: rows.len(),
            n_features: rows.n_features(),
            n_clusters,
            budget: self.asked_budget().saturating_sub(dedup_bytes),
            strict: self.options.max_memory.is_some(),
            in_memory: self.location == Location::Memory,
            tile_encoding: choose(Use::Tiles),
            panel_encoding: choose(Use::Panels),
            scattered_encoding: choose(Use::ScatteredRows(n_clusters)),
            panel_time: self.caches.chooser.panel_time(n_clusters, &rows, self.exec),
            panels_win: self.caches.chooser.panels_win(n_clusters, &rows, self.exec),
            row_bounds_failed: self.caches.row_bounds_failed,
        };
        let asked =
            if self.exec.check == CheckMode::Referee { Algorithm::Lloyd } else { self.options.algorithm };
        let mut plan = Plan::new(asked, shape, choose)?;
        if let Some(limit) = self.options.worker_limit.map(|limit| limit.saturating_sub(dedup_bytes))
            && plan.bytes() > limit
        {
            // Dask would kill the worker, and every algorithm gives the same bits.
            let fitting = if asked == Algorithm::Lloyd { asked } else { Algorithm::Auto };
            plan = Plan::new(fitting, Shape { budget: limit.min(shape.budget), ..shape }, choose)?;
        }
        Ok((plan, plan.assigner(&self.options, self.stats, self.scaling)?))
    }

    /// A plan whose codec has passed a trial on a sample. If one fails, the plan is made again without it.
    fn measured_plan(&mut self, centers: &Centers) -> Result<(Plan, Box<dyn Assigner>)> {
        let Self { scaling, exec, .. } = *self;
        let index = &Index::new(scaling, SlotOrder::Fastest);
        if self.chooses_algorithm() {
            let rows = &Order::apply(self.caches.order.get(), self.rows);
            self.caches.chooser.time_for_fit(rows, index, centers, exec)?;
        }
        loop {
            let (plan, assigner) = self.plan(centers.len())?;
            let rows = &Order::apply(self.caches.order.get(), self.rows);
            if self.caches.chooser.choose_by_trial(plan.usage, rows, index, centers, exec)? == plan.encoding {
                return Ok((plan, assigner));
            }
        }
    }

    pub(super) fn chooses_algorithm(&self) -> bool {
        self.options.algorithm == Algorithm::Auto && self.exec.check != CheckMode::Referee
    }

    fn should_deduplicate(&self, n_clusters: usize) -> bool {
        let n_features = self.rows.n_features();
        self.chooses_algorithm()
            && self.location == Location::Memory
            && n_features <= FEW_FEATURES
            && n_clusters >= 8
            && self.rows.len() * dedup_bytes_per_row(n_features) <= self.budget()
    }

    /// `n_sums` is k, or 0 for a Dask shard, which uses its worker's sums.
    fn begin_run(&mut self, centers: &Centers, n_sums: usize) -> Result<RunState> {
        let deduplicated = self.should_deduplicate(centers.len());
        self.reset_order(deduplicated)?;
        let (plan, assigner) = self.measured_plan(centers)?;
        let n_rows = plan.shape.n_rows;
        let sorting = if plan.is_spatial() { Sorting::InSpace } else { Sorting::None };
        if plan.algorithm != Algorithm::Tiles || !self.caches.order.suits_tiles(centers.len()) {
            self.arrange(Arrangement { deduplicated, sorting })?;
        }
        let mut labels = Buffer::zeroed(n_rows.next_multiple_of(32))?;
        self.exec.par_fill(&mut labels[..n_rows], |_| UNLABELLED)?;
        let mut sums = ClusterSums::new(FixedPoint::new(self.stats), n_sums)?;
        // This faults in the sums' pages while Ctrl-C can be heard. Adding one wide row could touch hundreds
        // at once.
        self.exec.fill(&mut sums.records, |_| 0)?;
        Ok(RunState { plan, assigner, labels, sums, centers: None, has_bounds: false, futile_passes: 0 })
    }

    /// Brings the labels and sums to `centers`. Another number of centres than the last begins a new run.
    ///
    /// After an error the run is dropped, since the pass may be half done.
    pub(super) fn assign(&mut self, centers: &Arc<Centers>) -> Result<WorkCounts> {
        let mut run = match self.caches.run.take().filter(|run| run.plan.shape.n_clusters == centers.len()) {
            Some(run) => run,
            None => self.begin_run(centers, centers.len())?,
        };
        let work = self.advance(&mut run, centers)?;
        self.caches.run = Some(run);
        Ok(work)
    }

    /// The same for one of a worker's shards, which keeps no sums, and moves its rows among the `shared`
    /// ones.
    pub(crate) fn assign_shared(
        &mut self,
        centers: &Arc<Centers>,
        new_run: bool,
        shared: &mut ClusterSums,
    ) -> Result<WorkCounts> {
        let mut run = match self.caches.run.take().filter(|_| !new_run) {
            Some(run) => run,
            None => self.begin_run(centers, 0)?,
        };
        std::mem::swap(&mut run.sums, shared);
        let work = self.advance(&mut run, centers);
        std::mem::swap(&mut run.sums, shared);
        self.caches.run = work.is_ok().then_some(run);
        work
    }

    fn advance(&mut self, run: &mut RunState, centers: &Arc<Centers>) -> Result<WorkCounts> {
        match run.centers.replace(centers.clone()) {
            Some(old) if Arc::ptr_eq(&old, centers) || old.equals(centers, self.exec)? => {
                Ok(WorkCounts::default())
            }
            None => match self.take_seeded_labels(centers)? {
                Some(labels) => self.adopt(run, &labels),
                None => self.pass(run, None, centers),
            },
            old => self.pass(run, old, centers),
        }
    }

    /// The labels that seeding left, if `centers` are its picks to the bit.
    fn take_seeded_labels(&mut self, centers: &Centers) -> Result<Option<Buffer<u32>>> {
        let Some(Seeded { picks, labels }) = self.caches.seeded.take() else { return Ok(None) };
        let picked = Centers::from_rows(&self.rows, RowSet::List(&picks), self.exec)?;
        Ok((picks.len() == centers.len() && picked.equals(centers, self.exec)?).then_some(labels))
    }

    /// A first pass with no search: it only sums the rows by the `labels` that they are known to have.
    fn adopt(&self, run: &mut RunState, labels: &[u32]) -> Result<WorkCounts> {
        let order = self.caches.order.get();
        let rows = &Order::apply(order, self.rows);
        let adopted = &mut run.labels[..rows.len()];
        match order {
            Some(order) => order.place(labels, adopted, self.exec)?,
            None => self.exec.par_fill(adopted, |row| labels[row])?,
        }
        let sums = SharedSums::new(&mut run.sums, order.and_then(|order| order.copies.as_deref()))?;
        Ok(WorkCounts { labels_changed: sums.add_rows(rows, adopted, self.exec)?, ..WorkCounts::default() })
    }

    fn pass(
        &mut self,
        run: &mut RunState,
        mut old: Option<Arc<Centers>>,
        centers: &Centers,
    ) -> Result<WorkCounts> {
        let Self { scaling, exec, .. } = *self;
        let chosen = self.chooses_algorithm();
        let labelled = old.is_some();
        // From here on, `old` is `None` whenever the algorithm has no valid bounds to move.
        if !std::mem::replace(&mut run.has_bounds, true) {
            old = None;
        }
        let futile = run.futile_passes == MAX_FUTILE_PASSES;
        if futile {
            run.futile_passes += 1;
            self.caches.row_bounds_failed = true;
        }
        if futile || self.caches.chooser.has_dropped(run.plan.encoding, exec) {
            // The old bounds are freed before the new ones are made.
            run.assigner = Box::new(Lloyd);
            (run.plan, run.assigner) = self.measured_plan(centers)?;
            old = None;
        }
        let Caches { chooser, encoded_rows, order, .. } = &mut *self.caches;
        let n_rows = run.plan.shape.n_rows;
        if labelled
            && !order.suits_tiles(centers.len())
            && let Some(sorted) = run.assigner.better_order(&run.labels[..n_rows], exec)?
        {
            run.labels = permuted(&run.labels, &sorted, exec)?;
            order.permute(&self.rows, sorted, centers.len(), exec)?;
            old = None;
        }
        let drift = old.map(|old| Drift::between(scaling, &old, centers, exec)).transpose()?;
        let rows = &Order::apply(order.get(), self.rows);
        let context =
            encoded_rows.context(run.plan.encoding, rows, scaling, run.plan.encoded_budget, exec)?;
        let sums = SharedSums::new(&mut run.sums, order.get().and_then(|order| order.copies.as_deref()))?;
        let pass = &Pass { context, centers, index: run.plan.index(scaling), drift: drift.as_ref(), sums };
        let work = run.assigner.assign(pass, &mut run.labels)?;
        if let Some(referee_distances) = run.assigner.disputes(work) {
            chooser.record_pass(
                run.plan.encoding,
                WorkCounts { referee_distances, ..work },
                rows,
                centers.len(),
            );
        }
        if chosen && drift.is_some() {
            run.futile_passes += usize::from(run.plan.was_futile(work));
        }
        if exec.check == CheckMode::Audit {
            audit(&*run.assigner, context, centers, &run.labels)?;
        }
        Ok(work)
    }
}

/// `labels[list[position]]` for each position, with the same padding.
fn permuted(labels: &[u32], list: &[u32], exec: &Executor) -> Result<Buffer<u32>> {
    let mut permuted = Buffer::zeroed(labels.len())?;
    exec.par_fill(&mut permuted[..list.len()], |position| labels[list[position] as usize])?;
    Ok(permuted)
}
