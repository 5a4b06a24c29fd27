//! k-means on a table of numbers and categories with missing cells. Rule 18 of the contract defines it.
//!
//! A centre is a vector of *features*: the mean of each numeric column, and then the share of each level of
//! each categorical column. A row's cost is its squared distance to the centre over its observed cells, where
//! a level stands for its one-hot vector and each column has a factor. That vector is never built: the term
//! of each level is tabulated once for each centre.
//!
//! ```text
//! cells.rs      the rows, copied from the user's columns
//! scale.rs      each column's factor, which gives it a variance of 1
//! costs.rs      the costs of rows for centres
//! filter.rs     float32 scores, which settle nearly all rows in a pass
//! sums.rs       exact cluster sums, with a weight for each column, and the centres that they give
//! seeding.rs    k-means++
//! assignment.rs one pass, with a bound that skips rows
//! source.rs     the steps of Lloyd's loop and of local search
//! queries.rs    the nearest centres of new rows
//! scores.rs     silhouettes, and the scores that help to choose k
//! ```
//!
//! The loop, the restarts and the local search are those of [`driver`](crate::driver).

mod assignment;
mod cells;
mod costs;
mod filter;
mod queries;
mod scale;
mod scores;
mod seeding;
mod source;
mod sums;

pub(crate) use self::cells::{Columns, Layout};
pub(crate) use self::costs::PackedCenters;
pub(crate) use self::scale::{Scale, Table};
use self::source::TableSource;
use crate::base::{Result, check_enough_rows, require_shape};
use crate::driver::{FitOptions, Refined, SearchSteps, best_run, conclude, search_from};
use crate::exec::{Callbacks, Executor};

/// Fits the table, and writes the labels. A row without an observed cell gets `UNLABELLED`.
///
/// `on_run` is called as each run begins.
pub(crate) fn fit(
    table: &Table,
    options: &FitOptions,
    mut on_run: impl FnMut() -> Result<()>,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
    exec: &Executor,
) -> Result<Refined> {
    require_shape("labels", labels.len(), table.cells.n_rows)?;
    check_enough_rows(table.n_observed, options.n_clusters)?;
    let source = &mut TableSource::new(table, options.n_clusters, exec)?;
    let next_start = |_: &mut TableSource, callbacks: &mut dyn Callbacks| {
        on_run().and_then(|()| seeding::plus_plus(table, options.n_clusters, callbacks, exec))
    };
    let best = best_run(source, options, next_start, |source| source.write_labels(labels), callbacks, exec)?;
    if !options.searches_after(&best.passes) {
        return Ok(best);
    }
    let searched = search_from(source, &best.passes, options, callbacks, labels, exec)?;
    let refined = conclude(source, searched)?;
    source.write_labels(labels).map(|()| refined)
}
