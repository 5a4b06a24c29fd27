//! Helper threads, lent to one call at a time.
//!
//! Rayon's global pool would hang in a forked child, and a pool shared between calls would make
//! one call's interrupt wait for another's pass.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

/// How long a thread spins before it sleeps. Waking a thread costs as much as a short pass.
const SPIN_TIME: Duration = Duration::from_micros(400);

/// The most idle threads that are kept for later calls. A process with more cores keeps one per core.
const MAX_IDLE: usize = 32;

/// The pools that no call is using, least recently used first.
static IDLE: Mutex<Vec<Pool>> = Mutex::new(Vec::new());

/// The threads that a call may use.
pub(crate) struct Threads {
    /// The number of threads, including the caller's.
    pub count: usize,
    /// The cores on which the helpers may run. If it is empty, they get the caller's.
    pub cores: Vec<usize>,
}

impl Threads {
    pub fn one() -> Self {
        Self::new(Some(NonZeroUsize::MIN))
    }

    /// `count` threads, or the default number, on the caller's cores.
    pub fn new(count: Option<NonZeroUsize>) -> Self {
        Self { count: count.map_or_else(default_threads, usize::from), cores: Vec::new() }
    }

    /// The same with at most one thread for each core, if the cores are known.
    pub(super) fn within_cores(self) -> Self {
        if self.count == 1 {
            return self;
        }
        let cores = if self.cores.is_empty() { affinity::get() } else { self.cores };
        Self { count: if cores.is_empty() { self.count } else { self.count.min(cores.len()) }, cores }
    }
}

/// The threads that affinity, container quotas and the usual environment variables allow.
pub(crate) fn default_threads() -> usize {
    ["OMP_NUM_THREADS", "RAYON_NUM_THREADS"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok())
        .filter(|&limit| limit > 0)
        .fold(available_threads(), usize::min)
}

/// The threads that affinity and container quotas allow. Reading the quotas takes longer than a small query,
/// so the answer is cached for a second, or until this thread's number of cores changes.
fn available_threads() -> usize {
    thread_local! {
        static KNOWN: Cell<Option<(Instant, usize, usize)>> = const { Cell::new(None) };
    }
    let n_cores = affinity::get().len();
    match KNOWN.get() {
        Some((when, cores_then, count)) if cores_then == n_cores && when.elapsed().as_secs() == 0 => count,
        _ => {
            let count = std::thread::available_parallelism().map_or(1, usize::from);
            KNOWN.set(Some((Instant::now(), n_cores, count)));
            count
        }
    }
}

struct Pool {
    threads: ThreadPool,
    process: u32,
    cores: Vec<usize>,
}

/// One call's exclusive use of a pool. Dropping it returns the pool to [`IDLE`].
pub(crate) struct PoolLease(Option<Pool>);

impl PoolLease {
    /// Leases `threads.count - 1` helpers. If the system refuses to start them, the lease has no pool.
    pub fn new(threads: &Threads) -> Self {
        let helpers = threads.count.saturating_sub(1);
        if helpers == 0 {
            return Self(None);
        }
        Self(Self::take_idle(helpers, &threads.cores).or_else(|| Self::build(helpers, threads.cores.clone())))
    }

    // `try_lock`, since a fork can copy the mutex in its locked state.
    fn take_idle(helpers: usize, cores: &[usize]) -> Option<Pool> {
        let mut idle = IDLE.try_lock().ok()?;
        forget_inherited_pools(&mut idle);
        let fits = |pool: &Pool| pool.threads.current_num_threads() == helpers && pool.cores == cores;
        let position = idle.iter().rposition(fits)?;
        Some(idle.remove(position))
    }

    fn build(helpers: usize, cores: Vec<usize>) -> Option<Pool> {
        let allowed = cores.clone();
        let builder = ThreadPoolBuilder::new()
            .num_threads(helpers)
            .thread_name(|_| "briskmeans".into())
            .start_handler(move |_| affinity::set(&allowed));
        Some(Pool { threads: builder.build().ok()?, process: std::process::id(), cores })
    }

    pub fn pool(&self) -> Option<&ThreadPool> {
        self.0.as_ref().map(|pool| &pool.threads)
    }
}

impl Drop for PoolLease {
    fn drop(&mut self) {
        let Some(pool) = self.0.take() else { return };
        let Ok(mut idle) = IDLE.try_lock() else { return };
        let max_idle = MAX_IDLE.max(pool.cores.len());
        idle.push(pool);
        forget_inherited_pools(&mut idle);
        while idle.iter().map(|pool| pool.threads.current_num_threads()).sum::<usize>() > max_idle {
            idle.remove(0);
        }
    }
}

/// After a fork, the parent's threads do not exist in the child, so its pools can be neither used nor
/// dropped.
fn forget_inherited_pools(idle: &mut Vec<Pool>) {
    idle.extract_if(.., |pool| pool.process != std::process::id()).for_each(std::mem::forget);
}

/// The cores on which the current thread may run.
#[cfg(target_os = "linux")]
mod affinity {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub fn get() -> Vec<usize> {
        let cores = |set: CpuSet| {
            (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).take(set.count() as usize).collect()
        };
        sched_getaffinity(None).map(cores).unwrap_or_default()
    }

    pub fn set(cores: &[usize]) {
        let mut set = CpuSet::new();
        cores.iter().filter(|&&core| core < CpuSet::MAX_CPU).for_each(|&core| set.set(core));
        // A set that the system refuses leaves the thread on the cores that it inherited.
        _ = sched_setaffinity(None, &set);
    }
}

/// Other systems do not pass a thread's cores on to the threads that it starts.
#[cfg(not(target_os = "linux"))]
mod affinity {
    pub fn get() -> Vec<usize> {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        (0..count).collect()
    }

    pub fn set(_cores: &[usize]) {}
}

/// Spins until `ready`, for at most [`SPIN_TIME`].
pub(crate) fn spin_until(ready: impl Fn() -> bool) {
    let began = Instant::now();
    while !ready() && began.elapsed() < SPIN_TIME {
        std::thread::yield_now();
    }
}

/// Keeps one helper spinning until its next job arrives, for at most [`SPIN_TIME`].
pub(crate) fn spin_in(pool: &ThreadPool) {
    pool.spawn(|| spin_until(|| rayon::yield_now() == Some(Yield::Executed)));
}
