//! Schedules many independent problems, such as the fits of `fit_many`, on the threads of one call.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::executor::Executor;
use crate::base::{Result, collect};

/// The work of a problem that no other thread can share is estimated as this, plus 1/32 of all its work.
const SERIAL_WORK: usize = 1 << 23;

impl Executor<'_> {
    /// Calls `solve` for each problem, whose size is its entry of `work`. The error, if any, is that of the
    /// lowest index.
    ///
    /// The largest few problems run one after another, on all threads. The others run side by side, on one thread
    /// each, and the larger ones first, so that the threads end at about the same time.
    pub fn solve_each<T: Send>(
        &self,
        work: &[usize],
        solve: impl Fn(usize, &Executor) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut solved = collect(work.iter().map(|_| None))?;
        let mut by_size = collect(solved.iter_mut().enumerate())?;
        by_size.sort_unstable_by_key(|&(problem, _)| (Reverse(work[problem]), problem));
        let total = work.iter().fold(0, |total, &work| work.saturating_add(total));
        let n_large =
            count_large(&collect(by_size.iter().map(|&(problem, _)| work[problem]))?, self.threads().count);
        let first_failure = AtomicUsize::new(usize::MAX);
        let solve_one = |(problem, solution): (usize, &mut Option<Result<T>>), exec: &Executor| {
            if problem < first_failure.load(Relaxed) && solution.insert(solve(problem, exec)).is_err() {
                first_failure.fetch_min(problem, Relaxed);
            }
            self.checkpoint()
        };
        let mut tasks = by_size.into_iter();
        tasks.by_ref().take(n_large).try_for_each(|task| solve_one(task, self))?;
        self.par_for_each(total, tasks, |task| solve_one(task, &self.alone()))?;
        if let Some(Err(error)) = solved.get_mut(first_failure.into_inner()).and_then(Option::take) {
            return Err(error);
        }
        collect(solved.into_iter().map(|solution| solution.and_then(Result::ok).expect("no problem failed")))
    }
}

/// How many problems should run on all threads, given their `work` in falling order: the number with the least
/// estimated time.
fn count_large(work: &[usize], n_threads: usize) -> usize {
    let Some(&smallest) = work.last() else { return 0 };
    let mut rest: f64 = work.iter().map(|&work| work as f64).sum();
    let (mut time_of_large, mut best) = (0.0, (f64::INFINITY, 0));
    // A problem that would run beside no other gets all threads.
    for (count, &largest) in work[..work.len() - 1].iter().enumerate() {
        let rounds = (work.len() - count).div_ceil(n_threads) as f64;
        let time_of_rest = (rest / n_threads as f64).max(largest as f64).max(rounds * smallest as f64);
        if time_of_large + time_of_rest < best.0 {
            best = (time_of_large + time_of_rest, count);
        }
        time_of_large += shared_time(largest, n_threads);
        rest -= largest as f64;
    }
    if time_of_large + shared_time(smallest, n_threads) < best.0 { work.len() } else { best.1 }
}

/// The time of one problem on all threads, by Amdahl's law, in units of work.
fn shared_time(work: usize, n_threads: usize) -> f64 {
    let serial = (work / 32 + SERIAL_WORK).min(work);
    serial as f64 + (work - serial) as f64 / n_threads as f64
}
