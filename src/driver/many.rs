//! Many independent fits in one call, so that problems that are too small for several threads still use all
//! cores.

use super::fit::{FitOptions, Outcome, fit};
use super::start::Start;
use crate::assign::AssignOptions;
use crate::base::{Error, Result, collect, zeros};
use crate::data::Rows;
use crate::exec::{Callbacks, Executor};
use crate::source::{Location, PreparedData};

/// Problems that share their options.
pub(crate) struct Problems<'a> {
    pub rows: &'a [Rows<'a>],
    pub options: FitOptions,
    pub assign: AssignOptions,
    /// The number of the first problem in error messages, since these problems may be one batch of many.
    pub first: usize,
}

impl Problems<'_> {
    /// Fits each problem from its `start`, with a new generator. Returns `finish(problem, outcome, labels)`
    /// for each.
    pub fn fit_each<C: Callbacks, T: Send>(
        &self,
        start: impl Fn(usize, &Executor) -> Result<Start> + Sync,
        new_random: impl Fn() -> C + Sync,
        finish: impl Fn(usize, Outcome, Vec<u32>, &Executor) -> Result<T> + Sync,
        exec: &Executor,
    ) -> Result<Vec<T>> {
        let Self { options, assign, .. } = self;
        let solve = |problem: usize, exec: &Executor| {
            let rows = self.rows[problem];
            let mut prepared =
                PreparedData::for_fit(&rows, Location::Memory, assign, options.clusters_of_passes(), exec)?;
            let mut labels = zeros(rows.len())?;
            let source = &mut prepared.source(rows, Location::Memory, *assign, exec);
            let outcome =
                fit(source, options, &mut |_| start(problem, exec), &mut new_random(), &mut labels, exec)?;
            finish(problem, outcome, labels, exec)
        };
        let work = |rows: &Rows| rows.read_work().saturating_mul(options.n_clusters).saturating_add(1 << 14);
        exec.solve_each(&collect(self.rows.iter().map(work))?, |problem, exec| {
            solve(problem, exec).map_err(|error| match error {
                Error::Interrupted => error,
                _ => Error::InProblem { problem: self.first + problem, error: Box::new(error) },
            })
        })
    }
}
