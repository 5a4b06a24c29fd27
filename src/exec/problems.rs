//! Schedules many independent problems, such as the fits of `fit_many`, on the threads of one call.

use std::sync::Mutex;

use super::executor::{Executor, lock};
use crate::base::{Error, Result, collect};

/// One problem keeps about one thread busy for each this much of its work.
const WORK_PER_THREAD: usize = 1 << 22;

impl Executor<'_> {
    /// Calls `solve` for each problem, whose size is its entry of `work`. The error, if any, is that of the
    /// lowest index.
    ///
    /// Small problems run side by side, on one thread each. A problem so large that the other threads would
    /// wait for it, and that can use them, runs on its own, on all threads.
    pub fn solve_each<T: Send>(
        &self,
        work: &[usize],
        solve: impl Fn(usize, &Executor) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let total = work.iter().fold(0, |total, &work| work.saturating_add(total));
        let threads = self.threads().count;
        let is_large = |work: usize| work > total / (2 * (work / WORK_PER_THREAD).clamp(1, threads));
        let mut solved =
            collect(work.iter().enumerate().map(|(problem, &work)| (problem, is_large(work), None)))?;
        // A group is one large problem, or a run of small ones.
        for group in solved.chunk_by_mut(|a, b| !a.1 && !b.1) {
            if let [(problem, _, solution)] = group {
                *solution = Some(solve(*problem, self)?);
                continue;
            }
            // Problems are handed out in order, so all before a failed one run to their end.
            let first_failure = Mutex::new(None::<(usize, Error)>);
            let outcome = self.par_for_each(total, group.iter_mut(), |(problem, _, solution)| {
                *solution = Some(solve(*problem, &self.alone()).inspect_err(|error| {
                    let mut first = lock(&first_failure);
                    if first.as_ref().is_none_or(|(earlier, _)| *problem < *earlier) {
                        *first = Some((*problem, error.clone()));
                    }
                })?);
                Ok(())
            });
            lock(&first_failure).take().map_or(outcome, |(_, error)| Err(error))?;
        }
        collect(solved.into_iter().map(|(.., solution)| solution.expect("no problem failed")))
    }
}
