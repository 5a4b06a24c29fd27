//! A worker's side of a [`RemoteSource`](super::client::RemoteSource).
//!
//! Its partitions are stacked into *shards*, usually one. Each is a [`LocalSource`] with encoded rows and bounds
//! of its own. All share the worker's centres and sums, and give one reply.

use std::sync::Arc;

use super::bytes::{from_bytes, to_bytes};
use super::messages::{Message, Reply, after_moves};
use super::sum_changes::SumChanges;
use crate::base::alloc::push;
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::data::stats::Stats;
use crate::exec::executor::Executor;
use crate::source::local::LocalSource;
use crate::source::numbering::Numbering;
use crate::source::prepared::PreparedData;
use crate::source::protocol::{Request, Response};
use crate::update::fixed_point::FixedPoint;
use crate::update::sums::ClusterSums;

/// What is done with each shard in turn. Only one need be in memory at a time.
pub(crate) type Visit<'a> = &'a mut (dyn FnMut(&mut LocalSource, Numbering) -> Result<()> + Send);

#[derive(Default)]
pub(crate) struct Worker {
    has_answered: bool,
    /// The last message with centres or candidates, unless a later one failed.
    last: Option<u64>,
    run: Option<SharedRun>,
}

/// Invariant between messages: every shard's labels are those for `centers`, `totals` are the sums of all these
/// labels, and `changes` are zero.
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

    /// Moves `changes` into `totals`, and returns them.
    fn take_changes(&mut self, exec: &Executor) -> Result<SumChanges> {
        let changes = SumChanges::of(&self.changes, exec)?;
        changes.add_to(&mut self.totals, exec)?;
        changes.clear_in(&mut self.changes, exec)?;
        Ok(changes)
    }
}

impl Worker {
    /// The serialised reply to a serialised message. `stats` are those of all workers' rows.
    ///
    /// `for_each_shard` must show the same shards, with the same caches, in every call.
    pub fn respond(
        &mut self,
        message: &[u8],
        stats: &Stats,
        for_each_shard: impl FnOnce(Visit) -> Result<()>,
        exec: &Executor,
    ) -> Result<Vec<u8>> {
        let Message { number, follows, moved, mut request } = from_bytes(message)?;
        let mut reply =
            Reply { forgetful: !std::mem::replace(&mut self.has_answered, true), ..Reply::default() };
        if follows.is_some() && follows != self.last {
            return to_bytes(&Reply { out_of_step: true, ..reply });
        }
        // Both are put back only if all goes well.
        let last = self.last.take();
        let kept = self.run.take().filter(|_| !request.ends_run());
        let (mut run, is_new) = match (request.centers_mut(), kept) {
            (Some(centers), Some(run)) if follows.is_some() || centers.len() == run.centers.len() => {
                if follows.is_some() {
                    *centers = Arc::new(after_moves(&run.centers, &moved, centers, exec)?);
                }
                (Some(SharedRun { centers: centers.clone(), ..run }), false)
            }
            (Some(centers), kept) => {
                drop(kept);
                (Some(SharedRun::new(centers.clone(), stats)?), true)
            }
            (None, kept) => (kept, false),
        };
        let mut assigned = run.as_mut().filter(|_| request.centers().is_some());
        for_each_shard(&mut |shard, numbering| {
            let mut work = WorkCounts::default();
            if let Some(run) = &mut assigned {
                work = shard.assign_shared(&run.centers, is_new, &mut run.changes)?;
                reply.algorithm = shard.diagnostics().map(|diagnostics| diagnostics.algorithm);
            }
            let response = Response { work, ..shard.scan(&request, numbering)? };
            reply.response = std::mem::take(&mut reply.response).merge(response, shard.exec)?;
            Ok(())
        })?;
        if let Some(run) = assigned {
            let changes = run.take_changes(exec)?;
            let are_wanted = follows.is_some() || is_new;
            reply.changes = Some(if are_wanted { changes } else { SumChanges::of(&run.totals, exec)? });
        }
        let leaves_something = request.centers().is_some() || matches!(request, Request::Oversample { .. });
        self.last = if leaves_something { Some(number) } else { last };
        self.run = run;
        to_bytes(&reply)
    }

    /// What it keeps beside the shards' caches.
    pub fn bytes(&self) -> usize {
        self.run.as_ref().map_or(0, |run| 8 * (run.centers.values().len() + 2 * run.totals.records.len()))
    }
}

/// The prepared data of the shard at `index`. Shards come in order, and each is prepared on its first visit, with the
/// serialised `stats` of all workers' rows.
pub(crate) fn prepared_shard<'a>(
    prepared: &'a mut Vec<PreparedData>,
    index: usize,
    rows: &Rows,
    stats: &[u8],
    exec: &Executor,
) -> Result<&'a mut PreparedData> {
    if index == prepared.len() {
        push(prepared, PreparedData::new(rows, Some(from_bytes(stats)?), exec)?)?;
    }
    Ok(&mut prepared[index])
}
