//! The client's side of a distributed fit: a source that forwards each request to the workers and merges
//! their replies.

use std::ops::Deref;
use std::sync::Arc;

use super::bytes::{from_bytes, to_bytes};
use super::groups::RemoteGroups;
use super::messages::{Message, Reply, Task, moved_centers};
use super::sampling::{GroupCounts, PartitionSample};
use crate::assign::{Algorithm, AssignOptions};
use crate::base::Result;
use crate::data::{Centers, Stats};
use crate::driver::{FitSource, Groups, Passes, Refined, SampleSource, label_by_pass};
use crate::exec::{Callbacks, Executor};
use crate::seed::Chooser;
use crate::source::{Request, Response, Source};
use crate::update::{ClusterSums, FixedPoint};

/// The connection to the processes that hold the rows. Python implements it with Dask.
pub(crate) trait Workers: Sized {
    type Bytes: Deref<Target = [u8]>;

    /// Takes a serialised [`Message`] to every worker. Returns serialised replies, of which some may be
    /// merged.
    fn send(&mut self, message: &[u8]) -> Result<Vec<Self::Bytes>>;

    /// [`Source::prepare_runs`], on every worker.
    fn prepare_runs(&mut self) -> Result<()>;

    /// Has the workers copy the rows of a serialised `SamplePlan`. Returns the copy's statistics and its
    /// connection.
    fn sample(&mut self, plan: &[u8], partitions: Vec<PartitionSample>) -> Result<(Stats, Self)>;
}

pub(crate) struct RemoteSource<'a, W> {
    /// The statistics of all workers' rows.
    pub(super) stats: &'a Stats,
    pub(super) options: AssignOptions,
    pub(super) exec: &'a Executor<'a>,
    workers: W,
    /// The sums of all rows, which each reply's `changes` keep up to date.
    sums: ClusterSums,
    n_sent: u64,
    /// What the workers have cached, and the number of the message that brought it. `None` if some may lack
    /// it.
    cached: Option<(u64, Cached)>,
    /// The algorithm that one of the workers used. Each worker chooses its own.
    algorithm: Algorithm,
}

enum Cached {
    Centers(Arc<Centers>),
    /// Each row's nearest candidate from the first `n_rounds` rounds of k-means||.
    Candidates {
        seed: u64,
        n_rounds: usize,
    },
}

impl<'a, W: Workers> RemoteSource<'a, W> {
    pub fn new(stats: &'a Stats, options: AssignOptions, workers: W, exec: &'a Executor<'a>) -> Result<Self> {
        let sums = ClusterSums::new(FixedPoint::new(stats), 0)?;
        Ok(Self { stats, options, exec, workers, sums, n_sent: 0, cached: None, algorithm: Algorithm::Auto })
    }

    /// Has every worker run `task`, and returns their merged reply.
    pub(super) fn run(&mut self, task: &Task) -> Result<Reply> {
        let mut message =
            Message { number: self.n_sent, follows: None, moved: Vec::new(), task: task.clone() };
        self.n_sent += 1;
        let cached = match &mut message.task {
            Task::Request(Request::Oversample { seed, candidates, .. }) => {
                Some(Cached::Candidates { seed: *seed, n_rounds: candidates.n_rounds() })
            }
            task => task.centers_mut().cloned().map(Cached::Centers),
        };
        self.leave_out_cached(&mut message)?;
        // A message that follows no other is answered with whole sums and not with changes, so start from
        // zero.
        if let (Some(Cached::Centers(centers)), None) = (&cached, message.follows) {
            self.sums = ClusterSums::new(self.sums.format.clone(), centers.len())?;
        }
        let earlier = self.cached.take();
        let mut merged = Reply::default();
        for reply in self.workers.send(&to_bytes(&message)?)? {
            self.exec.checkpoint()?;
            let mut reply: Reply = from_bytes(&reply)?;
            if let Some(changes) = reply.changes.take() {
                changes.add_to(&mut self.sums, self.exec)?;
            }
            merged = merged.merge(reply, self.exec)?;
        }
        if merged.out_of_sync {
            // `self.cached` is `None` here, so the second message leaves nothing out and cannot fail in this
            // way.
            return self.run(task);
        }
        // The workers now hold what this message brought, or else what they held before. If one had lost its
        // state, the next message assumes nothing.
        self.cached =
            cached.map(|cached| (message.number, cached)).or(earlier).filter(|_| !merged.had_no_state);
        self.algorithm = merged.algorithm.unwrap_or(self.algorithm);
        Ok(merged)
    }

    /// Removes the centres or candidates that the workers have already.
    fn leave_out_cached(&self, message: &mut Message) -> Result<()> {
        match (&self.cached, &mut message.task) {
            (
                Some((number, Cached::Candidates { seed: cached_seed, n_rounds })),
                Task::Request(Request::Oversample { seed, candidates, .. }),
            ) if cached_seed == seed && *n_rounds <= candidates.n_rounds() => {
                *candidates = Arc::new(candidates.after(*n_rounds, self.exec)?);
                message.follows = Some(*number);
            }
            (Some((number, Cached::Centers(old))), task) if !task.resets_state() => {
                if let Some(centers) = task.centers_mut().filter(|centers| centers.len() == old.len()) {
                    let (moved, values) = moved_centers(old, centers, self.exec)?;
                    *centers = Arc::new(values);
                    (message.moved, message.follows) = (moved, Some(*number));
                }
            }
            _ => (),
        }
        Ok(())
    }

    fn count_active_rows(&mut self) -> Result<GroupCounts> {
        GroupCounts::new(self.run(&Task::Count { centers: None })?.counts, 1)
    }
}

impl<W: Workers> Source for RemoteSource<'_, W> {
    fn stats(&self) -> &Stats {
        self.stats
    }

    fn options(&self) -> &AssignOptions {
        &self.options
    }

    fn prepare_runs(&mut self, _n_clusters: usize) -> Result<()> {
        self.workers.prepare_runs()
    }

    fn send(&mut self, request: &Request) -> Result<Response> {
        Ok(self.run(&Task::Request(request.clone()))?.response)
    }

    fn sums(&self) -> &ClusterSums {
        &self.sums
    }

    fn sums_mut(&mut self) -> &mut ClusterSums {
        &mut self.sums
    }
}

impl<W: Workers> FitSource for RemoteSource<'_, W> {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    fn groups(&mut self) -> Result<Box<dyn Groups + '_>> {
        Ok(Box::new(RemoteGroups { counts: self.count_active_rows()?, centers: None, source: self }))
    }
}

impl<W: Workers> SampleSource for RemoteSource<'_, W> {
    fn with_sample<R>(
        &mut self,
        count: usize,
        _n_clusters: usize,
        callbacks: &mut dyn Callbacks,
        work: impl FnOnce(&mut dyn FitSource, &mut dyn Callbacks) -> Result<R>,
    ) -> Result<Option<R>> {
        let counts = self.count_active_rows()?;
        let Some(chooser) = Chooser::for_sample(counts.sizes[0], count, callbacks)? else { return Ok(None) };
        let plan = counts.plan(0, &mut [chooser], self.exec)?;
        let (mut stats, workers) = self.workers.sample(&to_bytes(&plan)?, plan.partitions()?)?;
        stats.accept_any_range();
        work(&mut RemoteSource::new(&stats, self.options, workers, self.exec)?, callbacks).map(Some)
    }

    fn label_once(&mut self, passes: Passes, labels: &mut [u32]) -> Result<Refined> {
        label_by_pass(self, passes, labels)
    }
}
