//! A model of more cores than the machine has, for `BRISKMEANS_CHECK=simulate`.
//!
//! The tasks of a loop run on one thread. Each is timed, and given to the simulated thread that has been busy
//! least, with that thread's own state. The loop then counts as taking as long as its busiest thread. The model
//! leaves out memory bandwidth and the cost of waking threads, so it gives an upper limit on the speed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::base::{Result, collect, push};

static SAVED_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

/// How much sooner this process's loops would have ended so far, had the simulated threads been real.
#[cfg_attr(not(feature = "python"), allow(dead_code, reason = "only the benchmarks ask"))]
pub(crate) fn simulated_savings() -> Duration {
    Duration::from_nanos(SAVED_NANOSECONDS.load(Relaxed))
}

/// [`par_fold`](super::Executor::par_fold) on `n_threads` simulated threads.
#[cold]
pub(super) fn simulate<Task, State, Output>(
    n_threads: usize,
    tasks: &mut dyn Iterator<Item = Task>,
    new_state: &dyn Fn() -> State,
    perform: &dyn Fn(&mut State, Task) -> Result<()>,
    finish: &dyn Fn(State) -> Output,
) -> Result<Vec<Output>> {
    let mut threads = collect((0..n_threads).map(|_| (Duration::ZERO, None)))?;
    for task in tasks {
        let (busy, state) = threads.iter_mut().min_by_key(|(busy, _)| *busy).expect("there is a thread");
        let began = Instant::now();
        perform(state.get_or_insert_with(new_state), task)?;
        *busy += began.elapsed();
    }
    let mut outputs = Vec::new();
    for (busy, state) in &mut threads {
        let began = Instant::now();
        state.take().map_or(Ok(()), |state| push(&mut outputs, finish(state)))?;
        *busy += began.elapsed();
    }
    let times = || threads.iter().map(|(busy, _)| *busy);
    let saved = times().sum::<Duration>() - times().max().unwrap_or_default();
    SAVED_NANOSECONDS.fetch_add(saved.as_nanos() as u64, Relaxed);
    Ok(outputs)
}
