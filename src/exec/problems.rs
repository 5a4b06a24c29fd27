//! Many independent problems in one call.

use std::sync::Mutex;

use super::executor::{Executor, lock};
use crate::base::alloc::collect;
use crate::base::error::{Error, Result};

impl Executor<'_> {
    /// Solves each problem, given its element operations, and fails as the first that fails does.
    ///
    /// Small problems get a thread each. One that would then keep the other threads waiting gets them all.
    pub fn solve_each<T: Send>(
        &self,
        work: &[usize],
        solve: impl Fn(usize, &Executor) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let total = work.iter().fold(0, |total, &work| work.saturating_add(total));
        let large = total / (2 * self.threads().count);
        let mut solved =
            collect(work.iter().enumerate().map(|(problem, &work)| (problem, work > large, None)))?;
        for alike in solved.chunk_by_mut(|a, b| !a.1 && !b.1) {
            if let [(problem, _, solution)] = alike {
                *solution = Some(solve(*problem, self)?);
                continue;
            }
            // Problems are handed out in order, so all before a failed one run to their end.
            let first_failure = Mutex::new(None::<(usize, Error)>);
            let outcome = self.par_for_each(total, alike.iter_mut(), |(problem, _, solution)| {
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
