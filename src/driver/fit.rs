//! A whole fit of rows in this process, or many such fits at once.

use super::local_search::local_search;
use super::refine::{Refined, conclude};
use super::restarts::{FitOptions, best_of_runs, best_passes};
use super::start::{Start, Starts};
use crate::assign::algorithm::{Algorithm, AssignOptions};
use crate::base::alloc::{collect, zeros};
use crate::base::error::{Error, Result};
use crate::base::history::StopReason;
use crate::data::rows::Rows;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::query::labelling::{count_occupied, label_and_score};
use crate::seed::sample::sample_rows;
use crate::source::local::{Diagnostics, LocalSource, Location};
use crate::source::prepared::PreparedData;

/// The best run, and how it was done.
pub(crate) struct Outcome {
    pub refined: Refined,
    pub diagnostics: Option<Diagnostics>,
}

impl Outcome {
    pub fn algorithm(&self, options: &AssignOptions) -> Algorithm {
        self.diagnostics.map_or(options.algorithm, |diagnostics| diagnostics.algorithm)
    }
}

/// Makes the runs and any local search, on a sample if the options ask for one. The labels and the inertia are
/// those of all rows.
pub(crate) fn fit(
    source: &mut LocalSource,
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
) -> Result<Outcome> {
    let LocalSource { rows, stats, exec, .. } = *source;
    stats.check_fit(options.n_clusters)?;
    let sample = options.max_samples.map(|count| sample_rows(&rows, count, callbacks, exec)).transpose()?;
    let Some(sample) = sample.flatten() else {
        let mut refined =
            best_of_runs(source, options, starts, callbacks, exec, |source| source.copy_labels(labels))?;
        if let Some(passes) = local_search(source, &refined.passes, options, callbacks, labels)? {
            refined = conclude(source, passes)?;
            source.copy_labels(labels)?;
        }
        return Ok(Outcome { refined, diagnostics: source.diagnostics() });
    };
    let sample = rows.select(sample, exec)?;
    let (mut passes, searched, diagnostics) =
        source.parts().with_source(rows.view(&sample), exec, |part| {
            let matrix_rows = part.rows.selection;
            let passes = best_passes(part, options, &mut |_| starts(matrix_rows), callbacks)?;
            let scratch = &mut labels[..part.rows.len()];
            let searched = local_search(part, &passes, options, callbacks, scratch)?;
            Ok((passes, searched, part.diagnostics()))
        })?;
    let mut inertia = label_and_score(source, &passes.centers, labels)?;
    if let Some(searched) = searched {
        let searched_inertia = label_and_score(source, &searched.centers, labels)?;
        if searched_inertia <= inertia {
            (passes, inertia) = (searched, searched_inertia);
        } else {
            // The gain on the sample is a loss on all rows.
            label_and_score(source, &passes.centers, labels)?;
            passes.stop_reason = if searched.halted { StopReason::Callback } else { passes.stop_reason };
        }
    }
    let occupied = count_occupied(&rows, labels, options.n_clusters, exec)?;
    Ok(Outcome { refined: Refined { passes, inertia, scaled_inertia: inertia, occupied }, diagnostics })
}

/// Problems that share their options.
pub(crate) struct Problems<'a> {
    pub rows: &'a [Rows<'a>],
    pub options: FitOptions,
    pub assign: AssignOptions,
    /// The number by which an error names the first of them.
    pub first: usize,
}

impl Problems<'_> {
    /// Fits each from its `start`, with a generator of its own. Returns what `finish` makes of its outcome and labels.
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
            let mut prepared = match options.max_samples {
                Some(_) => PreparedData::new(&rows, None, exec)?,
                None => PreparedData::for_options(&rows, Location::Memory, assign, exec)?,
            };
            let mut labels = zeros(rows.len())?;
            let source = &mut prepared.source(rows, Location::Memory, *assign, exec);
            let outcome =
                fit(source, options, &mut |_| start(problem, exec), &mut new_random(), &mut labels)?;
            finish(problem, outcome, labels, exec)
        };
        let work = collect(
            self.rows
                .iter()
                .map(|rows| rows.size().saturating_mul(options.n_clusters).saturating_add(1 << 14)),
        )?;
        exec.solve_each(&work, |problem, exec| {
            solve(problem, exec).map_err(|error| match error {
                Error::Interrupted => error,
                _ => Error::InProblem { problem: self.first + problem, error: Box::new(error) },
            })
        })
    }
}
