//! Helper threads, lent to one call at a time.
//!
//! Rayon's global pool would hang in a forked child, and a pool shared between calls would make
//! one call's interrupt wait for another's pass.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

/// How long a thread stays awake for the next piece of work. Waking one costs as much as a short pass.
const LINGER: Duration = Duration::from_micros(400);

static IDLE: Mutex<Vec<(u32, ThreadPool)>> = Mutex::new(Vec::new());

/// The threads that affinity, container quotas and the usual environment variables allow.
pub(crate) fn default_threads() -> usize {
    let available = std::thread::available_parallelism().map_or(1, usize::from);
    ["OMP_NUM_THREADS", "RAYON_NUM_THREADS"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok())
        .filter(|&limit| limit > 0)
        .fold(available, usize::min)
}

pub(crate) struct Lease(Option<ThreadPool>);

impl Lease {
    /// A pool of `helpers` threads, or none if the system has no threads to give.
    pub fn new(helpers: usize) -> Self {
        if helpers == 0 {
            return Self(None);
        }
        let build =
            || ThreadPoolBuilder::new().num_threads(helpers).thread_name(|_| "briskmeans".into()).build();
        Self(Self::take_idle(helpers).or_else(|| build().ok()))
    }

    // `try_lock`, since a fork can copy the mutex in its locked state.
    fn take_idle(helpers: usize) -> Option<ThreadPool> {
        let mut idle = IDLE.try_lock().ok()?;
        // The threads of a parent's pool do not exist here, so it can be neither used nor dropped.
        idle.extract_if(.., |(process, _)| *process != std::process::id()).for_each(std::mem::forget);
        let position = idle.iter().position(|(_, pool)| pool.current_num_threads() == helpers)?;
        Some(idle.swap_remove(position).1)
    }

    pub fn pool(&self) -> Option<&ThreadPool> {
        self.0.as_ref()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some(pool), Ok(mut idle)) = (self.0.take(), IDLE.try_lock()) {
            idle.push((std::process::id(), pool));
        }
    }
}

/// Stays awake until `ready`, or for a short while.
pub(crate) fn linger_until(ready: impl Fn() -> bool) {
    let began = Instant::now();
    while !ready() && began.elapsed() < LINGER {
        std::thread::yield_now();
    }
}

/// Keeps a helper awake until its next job.
pub(crate) fn linger_in(pool: &ThreadPool) {
    pool.spawn(|| linger_until(|| rayon::yield_now() == Some(Yield::Executed)));
}
