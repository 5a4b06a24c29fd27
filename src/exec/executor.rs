//! The threads of one call. The caller's thread works too, and is the one that polls for interrupts.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use super::config::{CheckMode, RuntimeConfig};
use super::pool::{self, PoolLease, Threads};
use crate::base::alloc::push;
use crate::base::error::{Error, Result};
use crate::base::exact_sum::ExactSum;
use crate::kernel::Cpu;

/// Below this many element operations, waking a helper costs more than it saves.
const MIN_SHARED_WORK: usize = 1 << 17;
const POLL_MILLISECONDS: u64 = 25;
/// The element operations between two checkpoints of a [`Poller`]: about a millisecond at most.
const CHECKPOINT_WORK: usize = 1 << 18;

/// Says whether the call should stop. It runs on the caller's thread only.
pub(crate) type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

pub(crate) struct Executor<'a> {
    pub cpu: Cpu,
    pub check: CheckMode,
    find_threads: &'a (dyn Fn() -> Threads + Sync),
    threads: OnceLock<Threads>,
    helpers: OnceLock<PoolLease>,
    interrupt: Option<Interrupt<'a>>,
    /// The executor whose interrupts are this one's, if it was made by [`alone`](Self::alone).
    parent: Option<&'a Executor<'a>>,
    stopped: AtomicBool,
    /// Whether the helpers are at work.
    sharing: AtomicBool,
    caller: ThreadId,
    began: Instant,
    next_poll: AtomicU64,
}

impl<'a> Executor<'a> {
    /// `find_threads` is asked only if there is work to share: finding the limits takes longer
    /// than a small call.
    pub fn new(
        RuntimeConfig { cpu, check }: RuntimeConfig,
        find_threads: &'a (dyn Fn() -> Threads + Sync),
        interrupt: Option<Interrupt<'a>>,
    ) -> Self {
        Self {
            cpu,
            check,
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

    /// The caller's thread alone, which nothing interrupts.
    pub fn single_threaded(config: RuntimeConfig) -> Self {
        Self::new(config, &Threads::one, None)
    }

    /// The current thread alone, with this call's interrupts.
    pub fn alone(&self) -> Executor<'_> {
        Executor {
            parent: Some(self),
            ..Executor::single_threaded(RuntimeConfig { cpu: self.cpu, check: self.check })
        }
    }

    pub fn threads(&self) -> &Threads {
        self.threads.get_or_init(self.find_threads)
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

    /// Visits the items in order on this thread, with checkpoints. `work` is the element
    /// operations of one visit.
    #[inline]
    pub fn for_each<Item>(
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

    /// Sets each item to the `value` of its index, on this thread, with checkpoints. A value must be cheap.
    #[inline]
    pub fn fill<T>(&self, items: &mut [T], mut value: impl FnMut(usize) -> T) -> Result<()> {
        const CHUNK: usize = 1 << 14;
        self.for_each(4 * CHUNK, (0..).step_by(CHUNK).zip(items.chunks_mut(CHUNK)), |(first, chunk)| {
            chunk.iter_mut().enumerate().for_each(|(offset, item)| *item = value(first + offset));
            Ok(())
        })
    }

    /// [`fill`](Self::fill) on all threads.
    pub fn par_fill<T: Send>(&self, items: &mut [T], value: impl Fn(usize) -> T + Sync) -> Result<()> {
        const CHUNK: usize = 1 << 14;
        self.par_for_each(
            2 * items.len(),
            (0..).step_by(CHUNK).zip(items.chunks_mut(CHUNK)),
            |(first, chunk)| {
                chunk.iter_mut().enumerate().for_each(|(offset, item)| *item = value(first + offset));
                Ok(())
            },
        )
    }

    /// The exact sum of the magnitudes of `values`, on this thread, with checkpoints.
    pub fn exact_sum(&self, values: impl Iterator<Item = f64>) -> Result<ExactSum> {
        let mut sum = ExactSum::default();
        self.for_each(2, values, |value| {
            sum.add(value);
            Ok(())
        })?;
        Ok(sum)
    }

    /// Runs every task, handing them out in order. Each thread that takes part has a state, and
    /// all are returned.
    ///
    /// `work` estimates the element operations of all tasks together. A task that can be long
    /// keeps a [`Poller`]. If a task calls this in turn, those tasks stay on its thread.
    pub fn par_fold<Task, State: Send>(
        &self,
        work: usize,
        tasks: impl Iterator<Item = Task> + Send,
        new_state: impl Fn() -> State + Sync,
        perform: impl Fn(&mut State, Task) -> Result<()> + Sync,
    ) -> Result<Vec<State>> {
        let tasks = Mutex::new(Some(tasks));
        let states = Mutex::new(Ok(Vec::new()));
        self.on_every_thread(work, &|| {
            let next = || lock(&tasks).as_mut()?.next();
            let mut state = new_state();
            let outcome = std::iter::from_fn(next).try_for_each(|task| {
                self.checkpoint()?;
                perform(&mut state, task)
            });
            *lock(&tasks) = None;
            let mut states = lock(&states);
            if let Ok(finished) = &mut *states
                && let Err(error) = outcome.and_then(|()| push(finished, state))
            {
                *states = Err(error);
            }
        });
        states.into_inner().unwrap_or_else(PoisonError::into_inner)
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
        let shared = (work >= MIN_SHARED_WORK).then(|| self.helpers.get_or_init(lease).pool());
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
            // A helper's last task may be long, and only this thread can hear an interrupt for it.
            while busy.load(Relaxed) > 0 && self.checkpoint().is_ok() {
                thread::park_timeout(Duration::from_millis(POLL_MILLISECONDS));
            }
        });
        self.sharing.store(false, Relaxed);
    }
}

/// Counts a helper out when it is dropped, which a panic does too. The last one wakes the caller.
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
    /// Counts so many element operations. Fails once the call has been interrupted.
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

/// Locks past a poisoning: the panic that caused it is already on its way to the caller.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `range` in consecutive blocks of `size`.
pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    range.clone().step_by(size).map(move |start| start..(start + size).min(range.end))
}
