//! Sources over views, with which a driver fits a sample, one group of rows or some columns without copying
//! them.

use super::local::LocalSource;
use super::location::Location;
use super::prepared::PreparedData;
use crate::assign::AssignOptions;
use crate::base::Result;
use crate::data::{Rows, Stats};
use crate::exec::Executor;
use crate::search::encoded_share;

/// What a view takes over from the source that it is a view of. Unlike that source, it can be shared by
/// threads.
///
/// The rows must have passed [`Stats::check_fit`].
#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub rows: Rows<'a>,
    pub stats: &'a Stats,
    pub location: Location,
    pub options: AssignOptions,
}

/// Which statistics the source over a view has.
pub(crate) enum ViewStats {
    /// Those of the view, which take one read of it. The source behaves as one over a copy of the view would,
    /// before a fit of `n_clusters`.
    Own { n_clusters: usize },
    /// Those of the parent, which saves that read, and gives all views the same scale of weights.
    ///
    /// The view must have all the parent's columns. A run on it must not use a `tol` relative to the
    /// variance.
    Inherited,
}

impl<'a> LocalSource<'a> {
    pub fn as_parent(&self) -> Parent<'a> {
        Parent { rows: self.rows, stats: self.stats, location: self.location, options: self.options }
    }
}

impl Parent<'_> {
    /// Calls `work` with a source over `view`. That source has its own caches and its own memory budget.
    pub fn with_view<R>(
        &self,
        view: Rows,
        stats: ViewStats,
        exec: &Executor,
        work: impl FnOnce(&mut LocalSource) -> Result<R>,
    ) -> Result<R> {
        let Self { location, options, .. } = *self;
        location.request_rows(&view, exec)?;
        match stats {
            ViewStats::Own { n_clusters } => {
                let mut prepared = PreparedData::for_fit(&view, location, &options, Some(n_clusters), exec)?;
                // The parent's range has passed the check. A view whose rows happen to be closer is no user's
                // error. Any other view keeps exactly the statistics that a copy of its rows would have.
                if prepared.stats.check_range().is_err() {
                    prepared.stats.accept_any_range();
                }
                work(&mut prepared.source(view, location, options, exec))
            }
            ViewStats::Inherited => work(
                &mut PreparedData::with_stats(&view, self.stats, exec)?.source(view, location, options, exec),
            ),
        }
    }

    /// The parent of views that are fitted at the same time, one on each thread.
    ///
    /// They divide the part of `max_memory` that the parent's own encoded rows leave free.
    pub fn for_parallel_fits(self, exec: &Executor) -> Self {
        let max_memory =
            self.options.max_memory.map(|budget| (budget - encoded_share(budget)) / exec.threads().count);
        Self { options: AssignOptions { max_memory, ..AssignOptions::default() }, ..self }
    }
}
