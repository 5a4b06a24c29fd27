//! A worker's side of a distributed fit: it runs each task on all its shards, and sends one reply.
//!
//! Each shard is a [`LocalSource`](crate::source::local::LocalSource) with its own encoded rows and bounds.
//! The centres and the sums exist once for the worker, because their size does not depend on the number of
//! rows.

use std::borrow::Borrow;
use std::sync::Arc;

use super::bytes::{from_bytes, to_bytes};
use super::messages::{Message, Reply, Task, after_moves};
use super::sampling::{GroupedRows, SamplePlan};
use super::sum_changes::SumChanges;
use crate::assign::AssignOptions;
use crate::base::{Result, push};
use crate::data::{Centers, Rows, Stats};
use crate::exact::Labels;
use crate::exec::Executor;
use crate::source::{
    LocalSource, Location, Numbering, PreparedData, RandomAccess, Request, RowScans, Source, missing_lengths,
};
use crate::update::{ClusterSums, FixedPoint};

/// A shard while it is open. Between calls its rows may be on disk.
#[derive(Clone, Copy)]
pub(crate) struct Shard<'a> {
    pub rows: Rows<'a>,
    pub numbering: Numbering<'a>,
    pub location: Location,
    pub options: AssignOptions,
    pub exec: &'a Executor<'a>,
}

impl Shard<'_> {
    /// Checks the rows, and that the chosen algorithm can run on them. Returns their statistics.
    pub fn check(self, n_clusters: usize) -> Result<Stats> {
        let mut prepared = PreparedData::new(&self.rows, self.exec)?;
        prepared.source(self.rows, self.location, self.options, self.exec).prepare_runs(n_clusters)?;
        Ok(prepared.stats)
    }

    /// The shard's rows in a sample of all rows.
    pub fn sampled_rows(self, plan: &SamplePlan) -> Result<Vec<u32>> {
        let Self { rows, numbering, exec, .. } = self;
        let lengths = missing_lengths(&rows, exec)?;
        let scans = RowScans { rows: &Rows { lengths: lengths.as_deref(), ..rows }, exec, numbering };
        GroupedRows { scans, labels: Labels::default(), n_groups: 1 }.sampled(plan, |row, _| row as u32)
    }
}

/// Called with each shard in turn, so that only one has to be open at a time.
pub(crate) type VisitShard<'a> = &'a mut (dyn FnMut(Shard) -> Result<()> + Send);

/// What a worker keeps between messages. `S` is a shared pointer to the statistics of all workers' rows.
pub(crate) struct Worker<S> {
    stats: S,
    /// The caches of each shard that has been visited.
    shards: Vec<PreparedData<S>>,
    has_answered: bool,
    /// The number of the last message with centres or candidates. `None` if a later message failed.
    last: Option<u64>,
    run: Option<SharedRun>,
}

/// Invariant between messages: every shard's labels are those for `centers`, `totals` are the cluster sums of
/// all shards, and `changes` are zero.
struct SharedRun {
    centers: Arc<Centers>,
    totals: ClusterSums,
    changes: ClusterSums,
}

impl SharedRun {
    fn new(centers: Arc<Centers>, stats: &Stats) -> Result<Self> {
        let zeros = || ClusterSums::new(FixedPoint::new(stats), centers.len());
        Ok(Self { totals: zeros()?, changes: zeros()?, centers })
    }

    /// Adds `changes` to `totals`, resets them, and returns what they were.
    fn take_changes(&mut self, exec: &Executor) -> Result<SumChanges> {
        let changes = SumChanges::of(&self.changes, exec)?;
        changes.add_to(&mut self.totals, exec)?;
        changes.clear_in(&mut self.changes, exec)?;
        Ok(changes)
    }
}

impl<S: Borrow<Stats> + Clone + Send + Sync> Worker<S> {
    pub fn new(stats: S) -> Self {
        Self { stats, shards: Vec::new(), has_answered: false, last: None, run: None }
    }

    /// The serialised reply to a serialised message.
    ///
    /// `for_each_shard` must visit the same shards in the same order in every call.
    pub fn respond(
        &mut self,
        message: &[u8],
        for_each_shard: impl FnOnce(VisitShard) -> Result<()>,
        exec: &Executor,
    ) -> Result<Vec<u8>> {
        let Message { number, follows, moved, mut task } = from_bytes(message)?;
        let mut reply =
            Reply { had_no_state: !std::mem::replace(&mut self.has_answered, true), ..Reply::default() };
        if follows.is_some() && follows != self.last {
            return to_bytes(&Reply { out_of_sync: true, ..reply });
        }
        // These two are put back only on success, since a failure may leave some shards labelled and others
        // not.
        let last = self.last.take();
        let kept = self.run.take().filter(|_| !task.resets_state());
        let has_centers = task.centers_mut().is_some();
        let (mut run, is_new) = match (task.centers_mut(), kept) {
            (Some(centers), Some(run)) if follows.is_some() || centers.len() == run.centers.len() => {
                if follows.is_some() {
                    *centers = Arc::new(after_moves(&run.centers, &moved, centers, exec)?);
                }
                (Some(SharedRun { centers: centers.clone(), ..run }), false)
            }
            (Some(centers), kept) => {
                drop(kept);
                (Some(SharedRun::new(centers.clone(), self.stats.borrow())?), true)
            }
            (None, kept) => (kept, false),
        };
        let mut assigned = run.as_mut().filter(|_| has_centers);
        let mut index = 0;
        for_each_shard(&mut |Shard { rows, numbering, location, options, exec }| {
            if index == self.shards.len() {
                push(&mut self.shards, PreparedData::with_stats(&rows, self.stats.clone(), exec)?)?;
            }
            let source = &mut self.shards[index].source(rows, location, options, exec);
            index += 1;
            let assign =
                |run: &mut &mut SharedRun| source.assign_shared(&run.centers, is_new, &mut run.changes);
            let work = assigned.as_mut().map(assign).transpose()?;
            let mut own = answer(source, &task, numbering)?;
            own.response.work = work.unwrap_or_default();
            own.algorithm = work.and(source.diagnostics()).map(|diagnostics| diagnostics.algorithm);
            reply = std::mem::take(&mut reply).merge(own, exec)?;
            Ok(())
        })?;
        if let Some(run) = assigned {
            let changes = run.take_changes(exec)?;
            // After a message that follows no other, the client's sums start from zero and need the totals.
            let changes_suffice = follows.is_some() || is_new;
            reply.changes = Some(if changes_suffice { changes } else { SumChanges::of(&run.totals, exec)? });
        }
        let is_cached = has_centers || matches!(task, Task::Request(Request::Oversample { .. }));
        self.last = if is_cached { Some(number) } else { last };
        self.run = run;
        to_bytes(&reply)
    }

    /// The memory that the worker keeps between messages.
    pub fn bytes(&self) -> usize {
        let shared =
            self.run.as_ref().map_or(0, |run| run.centers.values().len() + 2 * run.totals.records.len());
        8 * shared + self.shards.iter().map(PreparedData::bytes).sum::<usize>()
    }
}

/// One shard's part of the reply. If the task has centres, the rows have been labelled for them.
fn answer(source: &mut LocalSource, task: &Task, numbering: Numbering) -> Result<Reply> {
    let mut reply = Reply::default();
    let centers = match task {
        Task::Request(request) => return Ok(Reply { response: source.answer(request, numbering)?, ..reply }),
        Task::Count { centers } | Task::Fetch { centers, .. } => centers.as_deref(),
    };
    let scans = RowScans { rows: &source.rows, exec: source.exec, numbering };
    let (labels, n_groups) =
        centers.map_or((Labels::default(), 1), |centers| (source.labels(), centers.len()));
    let grouped = GroupedRows { scans, labels, n_groups };
    if let Task::Fetch { plan, .. } = task {
        return Ok(Reply { response: grouped.fetch(plan)?, ..reply });
    }
    grouped.count(&mut reply.counts)?;
    if let Some(centers) = centers {
        reply.costs = grouped.scans.cluster_sums_of(|cost| cost, centers, labels)?;
    }
    Ok(reply)
}
