//! The steps of a fit that every source can take, but each in its own way.
//!
//! A source over rows in this process makes views of them. A remote one copies rows on its workers, or
//! fetches them. With these steps behind a trait, [`fit`](super::fit::fit) is the same code for both.

use super::hierarchical::{Groups, LocalGroups};
use super::refine::{Passes, Refined, conclude};
use crate::assign::Algorithm;
use crate::base::Result;
use crate::exec::Callbacks;
use crate::query::{count_occupied, label_and_score};
use crate::seed::sample_rows;
use crate::source::{LocalSource, Source, ViewStats};

pub(crate) trait FitSource: Source {
    /// The algorithm that made the last pass.
    fn algorithm(&self) -> Algorithm {
        self.options().algorithm
    }

    /// All active rows as one group, from which the hierarchical start begins.
    fn groups(&mut self) -> Result<Box<dyn Groups + '_>>;
}

/// The two steps around the fit of a sample. Even rows that can only be read from end to end can take them.
pub(crate) trait SampleSource {
    /// Draws `count` of the active rows as rule 11 of the contract says, and calls `work` with a source over
    /// them, for a fit of `n_clusters`.
    ///
    /// Returns `None`, and draws no random number, if there are no more than `count` active rows.
    fn with_sample<R>(
        &mut self,
        count: usize,
        n_clusters: usize,
        callbacks: &mut dyn Callbacks,
        work: impl FnOnce(&mut dyn FitSource, &mut dyn Callbacks) -> Result<R>,
    ) -> Result<Option<R>>;

    /// Labels the rows for the centres at which `passes` ended, when no pass will follow.
    fn label_once(&mut self, passes: Passes, labels: &mut [u32]) -> Result<Refined>;
}

/// Labels the rows as a pass would, for the centres at which `passes` ended.
pub(crate) fn label_by_pass(source: &mut dyn Source, passes: Passes, labels: &mut [u32]) -> Result<Refined> {
    let refined = conclude(source, passes)?;
    write_labels(source, labels)?;
    Ok(refined)
}

/// Copies the source's labels, if they are in this process. Those of remote rows are computed later from the
/// centres.
pub(super) fn write_labels(source: &mut dyn Source, labels: &mut [u32]) -> Result<()> {
    source.random_access().map_or(Ok(()), |source| source.copy_labels(labels))
}

impl FitSource for LocalSource<'_> {
    fn algorithm(&self) -> Algorithm {
        self.diagnostics().map_or(Algorithm::Lloyd, |diagnostics| diagnostics.algorithm)
    }

    fn groups(&mut self) -> Result<Box<dyn Groups + '_>> {
        Ok(Box::new(LocalGroups::new(self)?))
    }
}

impl SampleSource for LocalSource<'_> {
    fn with_sample<R>(
        &mut self,
        count: usize,
        n_clusters: usize,
        callbacks: &mut dyn Callbacks,
        work: impl FnOnce(&mut dyn FitSource, &mut dyn Callbacks) -> Result<R>,
    ) -> Result<Option<R>> {
        let Self { rows, exec, .. } = *self;
        let Some(sample) = sample_rows(&rows, count, callbacks, exec)? else { return Ok(None) };
        let sample = rows.select(sample, exec)?;
        self.as_parent()
            .with_view(rows.view(&sample), ViewStats::Own { n_clusters }, exec, |sample| {
                work(sample, callbacks)
            })
            .map(Some)
    }

    /// Unlike a pass, this keeps no encoded rows, bounds or sums.
    fn label_once(&mut self, passes: Passes, labels: &mut [u32]) -> Result<Refined> {
        let inertia = label_and_score(self, &passes.centers, labels)?;
        let occupied = count_occupied(
            |row| self.rows.is_active(row),
            labels,
            (passes.centers.len(), passes.n_fixed),
            self.exec,
        )?;
        // No runs are compared by this result, so its inertia needs no scaling.
        Ok(Refined { passes, inertia, scaled_inertia: inertia, occupied })
    }
}
