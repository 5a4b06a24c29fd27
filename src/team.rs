//! The threads of one call. The caller's thread works too, and is the one that polls for interrupts.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Instant;

use crate::engine::{Check, Engine};
use crate::error::{Error, Result};
use crate::kernel::Cpu;
use crate::pool::{self, Lease};

/// Below this many element operations, waking a helper costs more than it saves.
const LEAST_SHARED_WORK: usize = 1 << 17;
const POLL_MILLISECONDS: u64 = 25;

/// Says whether the call should stop. It runs on the caller's thread only.
pub(crate) type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

pub(crate) struct Team<'a> {
    pub cpu: Cpu,
    pub check: Check,
    n_threads: &'a (dyn Fn() -> usize + Sync),
    helpers: OnceLock<Lease>,
    interrupt: Option<Interrupt<'a>>,
    stopped: AtomicBool,
    caller: ThreadId,
    began: Instant,
    next_poll: AtomicU64,
}

impl<'a> Team<'a> {
    /// `n_threads` is asked only if there is work to share: finding the limits takes longer than a small call.
    pub fn new(
        Engine { cpu, check }: Engine,
        n_threads: &'a (dyn Fn() -> usize + Sync),
        interrupt: Option<Interrupt<'a>>,
    ) -> Self {
        Self {
            cpu,
            check,
            n_threads,
            helpers: OnceLock::new(),
            interrupt,
            stopped: AtomicBool::new(false),
            caller: thread::current().id(),
            began: Instant::now(),
            next_poll: AtomicU64::new(POLL_MILLISECONDS),
        }
    }

    /// Fails once the call has been interrupted. Any thread may ask, about once a millisecond.
    pub fn checkpoint(&self) -> Result<()> {
        if let Some(interrupt) = self.interrupt {
            let now = self.began.elapsed().as_millis() as u64;
            if now >= self.next_poll.load(Relaxed) && thread::current().id() == self.caller {
                self.next_poll.store(now + POLL_MILLISECONDS, Relaxed);
                self.stopped.fetch_or(interrupt(), Relaxed);
            }
        }
        if self.stopped.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Runs every task, handing them out in order, and returns the state of each thread that took part.
    ///
    /// `work` estimates the element operations of all tasks together.
    pub fn run<Task, State: Send>(
        &self,
        work: usize,
        tasks: impl Iterator<Item = Task> + Send,
        new_state: impl Fn() -> State + Sync,
        perform: impl Fn(&mut State, Task) -> Result<()> + Sync,
    ) -> Result<Vec<State>> {
        let tasks = Mutex::new(Some(tasks));
        let outcomes = Mutex::new(Vec::new());
        self.on_every_thread(work, &|| {
            let next = || lock(&tasks).as_mut()?.next();
            let mut state = new_state();
            let outcome = std::iter::from_fn(next).try_for_each(|task| {
                self.checkpoint()?;
                perform(&mut state, task)
            });
            *lock(&tasks) = None;
            lock(&outcomes).push(outcome.map(|()| state));
        });
        outcomes.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect()
    }

    fn on_every_thread(&self, work: usize, job: &(dyn Fn() + Sync)) {
        let lease = || Lease::new((self.n_threads)().saturating_sub(1));
        let shared = (work >= LEAST_SHARED_WORK).then(|| self.helpers.get_or_init(lease).pool());
        let Some(pool) = shared.flatten() else { return job() };
        let busy = AtomicUsize::new(pool.current_num_threads());
        pool.in_place_scope(|scope| {
            for _ in 0..pool.current_num_threads() {
                scope.spawn(|_| {
                    job();
                    pool::linger_in(pool);
                    busy.fetch_sub(1, Relaxed);
                });
            }
            job();
            pool::linger_until(|| busy.load(Relaxed) == 0);
        });
    }
}

/// Locks past a poisoning: the panic that caused it is already on its way to the caller.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `range` in consecutive blocks of `size`.
pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Send {
    range.clone().step_by(size).map(move |start| start..(start + size).min(range.end))
}
