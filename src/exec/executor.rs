//! Runs the loops of one call, on one thread or many, and lets an interrupt stop them.
//!
//! The caller's thread works beside the *helper* threads, and is the only one that polls for interrupts,
//! because Python handles signals on no other. Every long loop passes a *checkpoint* about once a
//! millisecond, which fails after an interrupt.
//!
//! All `work` arguments are rough counts of operations on single values. They decide when threads pay, and
//! when the next checkpoint is due.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use super::config::{CheckMode, RuntimeConfig};
use super::pool::{self, PoolLease, Threads};
use super::simulation::simulate;
use crate::base::{Error, ExactSum, Result, push};
use crate::kernel::Cpu;

/// Below this much work, waking a helper costs more than it saves.
const MIN_SHARED_WORK: usize = 1 << 17;
/// With this many tasks for each thread, all threads end at about the same time.
const TASKS_PER_THREAD: usize = 8;
/// A task has at least this much work, which outweighs handing it out.
const MIN_TASK_WORK: usize = 1 << 13;
/// The caller's thread asks whether to stop at most this often, since in Python that takes the GIL.
const POLL_MILLISECONDS: u64 = 25;
/// The work between two checkpoints of a [`Poller`]. It takes about a millisecond at most.
const CHECKPOINT_WORK: usize = 1 << 18;
/// The items in one task of [`Executor::fill`] or [`Executor::par_fill`].
const FILL_CHUNK: usize = 1 << 14;

/// Says whether the call should stop. It runs on the caller's thread only.
pub(crate) type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

pub(crate) struct Executor<'a> {
    pub cpu: Cpu,
    pub check: CheckMode,
    pub codec: Option<&'static str>,
    find_threads: &'a (dyn Fn() -> Threads + Sync),
    threads: OnceLock<Threads>,
    helpers: OnceLock<PoolLease>,
    interrupt: Option<Interrupt<'a>>,
    /// For an executor made by [`alone`](Self::alone), the one that handles its checkpoints.
    parent: Option<&'a Executor<'a>>,
    stopped: AtomicBool,
    /// Whether the helpers are at work.
    sharing: AtomicBool,
    caller: ThreadId,
    began: Instant,
    /// When to call `interrupt` next, in milliseconds after `began`.
    next_poll: AtomicU64,
}

impl<'a> Executor<'a> {
    /// `find_threads` is called only if there is work to share, since finding the thread limits takes longer
    /// than a small call.
    pub fn new(
        RuntimeConfig { cpu, check, codec }: RuntimeConfig,
        find_threads: &'a (dyn Fn() -> Threads + Sync),
        interrupt: Option<Interrupt<'a>>,
    ) -> Self {
        Self {
            cpu,
            check,
            codec,
            find_threads,
            threads: OnceLock::new(),
            helpers: OnceLock::new(),
            interrupt,
            parent: None,
            stopped: AtomicBool::new(false),
            sharing: AtomicBool::new(false),
            caller: thread::current().id(),
            began: Instant::now(),
            next_poll: AtomicU64::new(POLL_MILLISECONDS),
        }
    }

    /// An executor with no helpers and no interrupts.
    pub fn single_threaded(config: RuntimeConfig) -> Self {
        Self::new(config, &Threads::one, None)
    }

    /// An executor with no helpers, which stops when this one is interrupted.
    pub fn alone(&self) -> Executor<'_> {
        Executor {
            parent: Some(self),
            ..Executor::single_threaded(RuntimeConfig { cpu: self.cpu, check: self.check, codec: self.codec })
        }
    }

    /// There are never more real threads than cores. The others would only take turns, and each loop would wait
    /// for all of them.
    pub fn threads(&self) -> &Threads {
        self.threads.get_or_init(|| match self.check {
            CheckMode::Simulate => (self.find_threads)(),
            _ => (self.find_threads)().within_cores(),
        })
    }

    /// The threads that a loop of this much work gets.
    pub fn threads_for(&self, work: usize) -> usize {
        if work < MIN_SHARED_WORK { 1 } else { self.threads().count }
    }

    /// The items that one task should take, of `n_items` that have `work` between them. It is at most
    /// `max_items`, and less if the threads would otherwise have too few tasks each.
    pub fn task_size(&self, n_items: usize, work: usize, max_items: usize) -> usize {
        if self.threads_for(work) == 1 {
            return max_items.min(n_items).max(1);
        }
        let n_tasks = (TASKS_PER_THREAD * self.threads().count).min(work / MIN_TASK_WORK);
        max_items.min(n_items.div_ceil(n_tasks)).max(1)
    }

    /// Fails once the call has been interrupted. Any thread may ask, about once a millisecond.
    #[inline(never)]
    pub fn checkpoint(&self) -> Result<()> {
        if let Some(parent) = self.parent {
            return parent.checkpoint();
        }
        if let Some(interrupt) = self.interrupt {
            let now = self.began.elapsed().as_millis() as u64;
            if now >= self.next_poll.load(Relaxed) && thread::current().id() == self.caller {
                self.next_poll.store(now + POLL_MILLISECONDS, Relaxed);
                self.stopped.fetch_or(interrupt(), Relaxed);
            }
        }
        if self.stopped.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn poller(&self) -> Poller<'_> {
        Poller { exec: self, work: 0 }
    }

    /// Visits the items in order on this thread, with checkpoints. `work` is that of one visit.
    #[inline]
    pub fn for_each<Item>(
        &self,
        work: usize,
        items: impl IntoIterator<Item = Item>,
        mut visit: impl FnMut(Item),
    ) -> Result<()> {
        self.try_for_each(work, items, |item| {
            visit(item);
            Ok(())
        })
    }

    /// The same for visits that can fail.
    #[inline]
    pub fn try_for_each<Item>(
        &self,
        work: usize,
        items: impl IntoIterator<Item = Item>,
        mut visit: impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        let mut poller = self.poller();
        items.into_iter().try_for_each(|item| {
            poller.tick(work)?;
            visit(item)
        })
    }

    /// Sets `items[index] = value(index)` in order on this thread, with checkpoints. `value` must be cheap.
    #[inline]
    pub fn fill<T>(&self, items: &mut [T], mut value: impl FnMut(usize) -> T) -> Result<()> {
        self.for_each(
            4 * FILL_CHUNK,
            (0..).step_by(FILL_CHUNK).zip(items.chunks_mut(FILL_CHUNK)),
            |(first, chunk)| {
                chunk.iter_mut().enumerate().for_each(|(offset, item)| *item = value(first + offset))
            },
        )
    }

    /// [`fill`](Self::fill) on all threads.
    pub fn par_fill<T: Send>(&self, items: &mut [T], value: impl Fn(usize) -> T + Sync) -> Result<()> {
        let (work, size) = (2 * items.len(), self.task_size(items.len(), 2 * items.len(), FILL_CHUNK));
        let chunks = (0..).step_by(size).zip(items.chunks_mut(size));
        self.par_for_each(work, chunks, |(first, chunk)| {
            chunk.iter_mut().enumerate().for_each(|(offset, item)| *item = value(first + offset));
            Ok(())
        })
    }

    /// The exact sum of the magnitudes of `values`, on this thread, with checkpoints.
    pub fn exact_sum(&self, values: impl Iterator<Item = f64>) -> Result<ExactSum> {
        let mut sum = ExactSum::default();
        self.for_each(2, values, |value| sum.add(value))?;
        Ok(sum)
    }

    /// Runs the tasks on all threads, handing them out in order. Each thread that takes part has its own
    /// state, and all the states are returned. The error, if any, is that of the first task that fails.
    ///
    /// `work` is that of all tasks together. There is a checkpoint before each task, and a long task must
    /// keep a [`Poller`] too. A nested call runs its tasks on the thread that makes it.
    pub fn par_fold<Task, State: Send>(
        &self,
        work: usize,
        tasks: impl Iterator<Item = Task> + Send,
        new_state: impl Fn() -> State + Sync,
        perform: impl Fn(&mut State, Task) -> Result<()> + Sync,
    ) -> Result<Vec<State>> {
        self.par_fold_and_finish(work, tasks, new_state, perform, std::convert::identity)
    }

    /// [`par_fold`](Self::par_fold) for states that take long to merge or to free. Each thread turns its own
    /// into what is returned.
    pub fn par_fold_and_finish<Task, State, Output: Send>(
        &self,
        work: usize,
        mut tasks: impl Iterator<Item = Task> + Send,
        new_state: impl Fn() -> State + Sync,
        perform: impl Fn(&mut State, Task) -> Result<()> + Sync,
        finish: impl Fn(State) -> Output + Sync,
    ) -> Result<Vec<Output>> {
        if self.check == CheckMode::Simulate
            && self.threads_for(work) > 1
            && !self.sharing.swap(true, Relaxed)
        {
            let perform = |state: &mut State, task| self.checkpoint().and_then(|()| perform(state, task));
            let states = simulate(self.threads().count, &mut tasks, &new_state, &perform, &finish);
            self.sharing.store(false, Relaxed);
            return states;
        }
        let tasks = Mutex::new(Some(tasks.enumerate()));
        let states = Mutex::new(Ok(Vec::new()));
        self.on_every_thread(work, &|| {
            let next = || lock(&tasks).as_mut()?.next();
            let mut state = new_state();
            let outcome = std::iter::from_fn(next).try_for_each(|(number, task)| {
                self.checkpoint().and_then(|()| perform(&mut state, task)).map_err(|error| (number, error))
            });
            *lock(&tasks) = None;
            let outcome = outcome.map(|()| finish(state));
            let mut states = lock(&states);
            let failure = match (&mut *states, outcome) {
                (Ok(finished), Ok(output)) => push(finished, output).err().map(|error| (usize::MAX, error)),
                (Ok(_), Err(failure)) => Some(failure),
                (Err((first, _)), outcome) => outcome.err().filter(|(number, _)| number < first),
            };
            if let Some(failure) = failure {
                *states = Err(failure);
            }
        });
        states.into_inner().unwrap_or_else(PoisonError::into_inner).map_err(|(_, error)| error)
    }

    /// Visits `values` in rows of `len` each, on all threads. A visit reads its row a few times at most.
    pub fn par_rows<T: Send>(
        &self,
        values: &mut [T],
        len: usize,
        visit: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (work, size) = (values.len(), rows_per_task(len));
        self.par_for_each(work, (0..).step_by(size).zip(values.chunks_mut(size * len)), |(first, rows)| {
            (first..).zip(rows.chunks_exact_mut(len)).try_for_each(|(index, row)| visit(index, row))
        })
    }

    /// [`par_fold`](Self::par_fold) for tasks that need no state.
    pub fn par_for_each<Task>(
        &self,
        work: usize,
        tasks: impl Iterator<Item = Task> + Send,
        perform: impl Fn(Task) -> Result<()> + Sync,
    ) -> Result<()> {
        self.par_fold(work, tasks, || (), |(), task| perform(task)).map(drop)
    }

    fn on_every_thread(&self, work: usize, job: &(dyn Fn() + Sync)) {
        let lease = || PoolLease::new(self.threads());
        let is_shared = work >= MIN_SHARED_WORK && self.check != CheckMode::Simulate;
        let shared = is_shared.then(|| self.helpers.get_or_init(lease).pool());
        let Some(pool) = shared.flatten() else { return job() };
        // A task that shared its own work would wait for helpers that may all be waiting likewise.
        if self.sharing.swap(true, Relaxed) {
            return job();
        }
        let busy = AtomicUsize::new(pool.current_num_threads());
        let caller = thread::current();
        pool.in_place_scope(|scope| {
            for _ in 0..pool.current_num_threads() {
                scope.spawn(|_| {
                    let _busy = Busy { count: &busy, caller: &caller };
                    job();
                    pool::spin_in(pool);
                });
            }
            job();
            pool::spin_until(|| busy.load(Relaxed) == 0);
            // A helper's last task may be long, so keep polling for interrupts, which no other thread can do.
            while busy.load(Relaxed) > 0 && self.checkpoint().is_ok() {
                thread::park_timeout(Duration::from_millis(POLL_MILLISECONDS));
            }
        });
        self.sharing.store(false, Relaxed);
    }
}

/// Decrements the count of busy helpers when dropped, even by a panic. The last one wakes the caller.
struct Busy<'a> {
    count: &'a AtomicUsize,
    caller: &'a Thread,
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        if self.count.fetch_sub(1, Relaxed) == 1 {
            self.caller.unpark();
        }
    }
}

/// Spaces the checkpoints of a loop by the work done, so that short steps do not each read the clock.
pub(crate) struct Poller<'a> {
    exec: &'a Executor<'a>,
    work: usize,
}

impl Poller<'_> {
    /// Counts `work`, and passes a checkpoint if one is due.
    #[inline(always)]
    pub fn tick(&mut self, work: usize) -> Result<()> {
        self.work += work;
        if self.work < CHECKPOINT_WORK {
            return Ok(());
        }
        self.work = 0;
        self.exec.checkpoint()
    }
}

/// Locks a mutex even if it is poisoned: the panic that poisoned it is already on its way to the caller.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Splits `range` into consecutive blocks of `size`. The last may be shorter.
pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    range.clone().step_by(size).map(move |start| start..(start + size).min(range.end))
}

/// The number of rows of `len` values that are worth a task, if each is only read a few times.
pub(crate) fn rows_per_task(len: usize) -> usize {
    FILL_CHUNK.div_ceil(len)
}
