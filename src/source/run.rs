//! One run of passes over rows in this process: its plan, its state, and the assignment of one pass.

use std::sync::Arc;

use super::caches::{Arrangement, Caches};
use super::local::{LocalSource, Location};
use crate::assign::algorithm::{Algorithm, Assigner};
use crate::assign::audit::audit;
use crate::assign::drift::Drift;
use crate::assign::pass::Pass;
use crate::assign::plan::{Plan, Shape};
use crate::base::alloc::Buffer;
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::centers::Centers;
use crate::data::order::Order;
use crate::exec::config::CheckMode;
use crate::filter::context::SearchContext;
use crate::filter::encoding::Encoding;
use crate::filter::policy::{EncodingPolicy, MIN_BUDGET};
use crate::kernel::float64::FEW_FEATURES;
use crate::update::fixed_point::FixedPoint;
use crate::update::label_changes::{SharedSums, UNLABELLED};
use crate::update::sums::ClusterSums;

/// The default budget, beside the larger of [`MIN_BUDGET`] and the size of the rows.
const BUDGET_PER_ROW: usize = 64;
/// What deduplication takes at its peak for each row, beside eight bytes a feature.
const DEDUP_BYTES: usize = 32;

/// Invariant: `labels` name the nearest of `centers`, and `sums` are those of these labels.
pub(super) struct RunState {
    pub plan: Plan,
    assigner: Box<dyn Assigner>,
    /// By position in the [`Order`].
    pub labels: Buffer<u32>,
    pub sums: ClusterSums,
    /// `None` before the first pass.
    centers: Option<Arc<Centers>>,
}

impl LocalSource<'_> {
    /// The bytes for encoded rows and bounds, once the filters have the working space that wide rows need.
    pub(super) fn budget(&self) -> usize {
        self.whole_budget() - self.caches.policy.working_space(&self.rows, self.exec).unwrap_or(0)
    }

    fn whole_budget(&self) -> usize {
        let own = if self.location == Location::Memory { self.rows.bytes() } else { 0 };
        self.options.max_memory.unwrap_or(own.max(MIN_BUDGET) + BUDGET_PER_ROW * self.rows.len())
    }

    /// Drops the run, before new work under these options.
    pub(super) fn reset(&mut self) {
        self.caches.end_run();
        self.caches.policy.budget = self.whole_budget();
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
        self.arrange(Arrangement { deduplicated, spatial: false })
    }

    pub(super) fn plan(&self, n_clusters: usize) -> Result<(Plan, Box<dyn Assigner>)> {
        let order = self.caches.order.get();
        let rows = Order::apply(order, self.rows);
        let dedup_bytes = order.filter(|order| order.copies.is_some()).map_or(0, Order::bytes);
        let shape = Shape {
            n_rows: rows.len(),
            n_features: rows.n_features(),
            n_clusters,
            budget: self.budget().saturating_sub(dedup_bytes),
            strict: self.options.max_memory.is_some(),
            in_memory: self.location != Location::Mapped,
            search_encoding: self.caches.policy.search_encoding(&rows, n_clusters, self.exec),
            panel_encoding: self.caches.policy.panel_encoding(&rows, self.exec),
        };
        let asked =
            if self.exec.check == CheckMode::Referee { Algorithm::Lloyd } else { self.options.algorithm };
        let plan = Plan::new(asked, shape)?;
        Ok((plan, plan.assigner(&self.options, self.stats, self.scaling)?))
    }

    fn should_deduplicate(&self, n_clusters: usize) -> bool {
        let n_features = self.rows.n_features();
        self.options.algorithm == Algorithm::Auto
            && self.exec.check != CheckMode::Referee
            && self.location != Location::Mapped
            && n_features <= FEW_FEATURES
            && n_clusters >= 8
            && self.rows.len() * (DEDUP_BYTES + 8 * n_features) <= self.whole_budget()
    }

    fn begin_run(&mut self, centers: &Centers) -> Result<RunState> {
        let deduplicated = self.should_deduplicate(centers.len());
        self.reset_order(deduplicated)?;
        let rows = Order::apply(self.caches.order.get(), self.rows);
        self.caches.policy.try_int8(&rows, self.scaling, centers, self.exec)?;
        let n_rows = rows.len();
        let (plan, assigner) = self.plan(centers.len())?;
        self.arrange(Arrangement { deduplicated, spatial: plan.is_spatial() })?;
        let mut labels = Buffer::zeroed(n_rows.next_multiple_of(32))?;
        self.exec.fill(&mut labels[..n_rows], |_| UNLABELLED)?;
        let mut sums = ClusterSums::new(FixedPoint::new(self.stats), centers.len())?;
        // One wide row could fault in hundreds of huge pages at once. Here that can be interrupted.
        self.exec.fill(&mut sums.records, |_| 0)?;
        Ok(RunState { plan, assigner, labels, sums, centers: None })
    }

    /// Brings the labels and sums to `centers`. Another number of centres than the last begins a new run.
    ///
    /// A failure drops the run, which may be half done.
    pub(super) fn assign(&mut self, centers: &Arc<Centers>) -> Result<WorkCounts> {
        let mut run = match self.caches.run.take().filter(|run| run.plan.shape.n_clusters == centers.len()) {
            Some(run) => run,
            None => self.begin_run(centers)?,
        };
        let work = match run.centers.replace(centers.clone()) {
            Some(old) if Arc::ptr_eq(&old, centers) || old.equals(centers, self.exec)? => {
                WorkCounts::default()
            }
            old => self.pass(&mut run, old, centers)?,
        };
        self.caches.run = Some(run);
        Ok(work)
    }

    fn pass(
        &mut self,
        run: &mut RunState,
        mut old: Option<Arc<Centers>>,
        centers: &Centers,
    ) -> Result<WorkCounts> {
        let Self { scaling, exec, .. } = *self;
        let Caches { policy, encoded_rows, order, .. } = &mut *self.caches;
        let rows = &Order::apply(order.get(), self.rows);
        if run.plan.encoding == Encoding::Int8 && policy.panel_encoding(rows, exec) != Encoding::Int8 {
            run.plan.encoding = Encoding::F32Panels;
            // Bounds on the distances from 8-bit rows say nothing of the new encoding.
            old = None;
        }
        let encoded_rows =
            encoded_rows.get(run.plan.encoding, rows, scaling, run.plan.encoded_budget, exec)?;
        let context = SearchContext { rows, scaling, encoded_rows, exec };
        let drift = old.map(|old| Drift::between(&context, &old, centers)).transpose()?;
        let sums = SharedSums::new(&mut run.sums, order.get().and_then(|order| order.copies.as_deref()))?;
        let work =
            run.assigner.assign(&Pass { context, centers, drift: drift.as_ref(), sums }, &mut run.labels)?;
        if run.plan.encoding == Encoding::Int8
            && let Some(referee_distances) = run.assigner.disputes(work)
        {
            let patience = EncodingPolicy::patience_in_passes(centers.len());
            policy.record_pass(WorkCounts { referee_distances, ..work }, rows, patience);
        }
        if exec.check == CheckMode::Audit {
            audit(&*run.assigner, context, centers, &run.labels)?;
        }
        Ok(work)
    }
}
