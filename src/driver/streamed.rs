//! Rows that can only be read from end to end, a batch at a time, such as those of compressed files.
//!
//! They cannot serve passes, but they can give a sample and be labelled. So a fit with `max_samples` needs
//! room for its sample alone:
//!
//! ```text
//! under cosine, read all rows to find those that are zero
//! read all rows, to check them and to copy the sample
//! fit the copy
//! read all rows, to label them
//! ```
//!
//! Statistics and costs merge exactly, so the result has the bits of a fit of the rows in memory.

use super::fit_source::{FitSource, SampleSource};
use super::refine::{Passes, Refined};
use crate::assign::AssignOptions;
use crate::base::{Random, Result, collect, zeros};
use crate::data::{Matrix, Rows, Stats};
use crate::exec::{Callbacks, Executor};
use crate::metric::Metric;
use crate::query::{Codebook, Inertia, count_occupied};
use crate::seed::sample_where;
use crate::source::{LocalSource, Location, Numbering, Parent, Partition, ViewStats, missing_lengths};

/// Called with the number of a batch's first row, and its rows.
pub(crate) type VisitBatch<'a> = &'a mut (dyn FnMut(usize, Matrix) -> Result<()> + Send);

pub(crate) trait Batches {
    /// Visits every row once, in batches of any order. It also writes the rows in `sample`, which rises, to
    /// [`StreamedRows::copy`].
    fn read(&mut self, sample: &[u32], visit: VisitBatch) -> Result<()>;
}

pub(crate) struct StreamedRows<'a, B> {
    pub batches: B,
    pub n_rows: usize,
    pub weights: Option<&'a [f64]>,
    pub metric: Metric,
    /// The room for the sample, which is not read until `batches` has filled it.
    pub copy: Matrix<'a>,
    pub copy_location: Location,
    pub options: AssignOptions,
    pub exec: &'a Executor<'a>,
    /// Which rows are zero. It is empty except under cosine.
    pub is_zero: Vec<bool>,
    /// The statistics of all rows, once they have been checked.
    pub stats: Option<Stats>,
}

impl<B: Batches> StreamedRows<'_, B> {
    pub fn n_features(&self) -> usize {
        self.copy.shape().1
    }

    /// The rows that [`sample_rows`](crate::seed::sample_rows) would draw.
    pub fn draw_sample(&mut self, count: usize, random: &mut dyn Random) -> Result<Option<Vec<u32>>> {
        if self.metric == Metric::Cosine {
            let mut is_zero = zeros(self.n_rows)?;
            self.read(&[], |first, rows| {
                (0..rows.len()).for_each(|row| is_zero[first + row] = rows.is_zero_row(row));
                Ok(())
            })?;
            self.is_zero = is_zero;
        }
        sample_where(self.n_rows, |row| self.is_active(row), count, random, self.exec)
    }

    /// Copies the rows in `sample`, and calls `work` with a source over the copy, for a fit of `n_clusters`.
    pub fn with_copy<R>(
        &mut self,
        sample: &[u32],
        n_clusters: usize,
        work: impl FnOnce(&mut LocalSource) -> Result<R>,
    ) -> Result<R> {
        let Self { weights, metric, copy, copy_location: location, options, exec, .. } = *self;
        let stats = self.check(sample)?;
        stats.check_fit(n_clusters)?;
        let weights = weights.map(|all| collect(sample.iter().map(|&row| all[row as usize]))).transpose()?;
        let rows = Rows::new(copy, metric, weights.as_deref());
        Parent { rows, stats, location, options }.with_view(rows, ViewStats::Own { n_clusters }, exec, work)
    }

    /// Writes each row's nearest centre, and returns the inertia.
    pub fn label_and_score(&mut self, codebook: &Codebook, labels: &mut [u32]) -> Result<f64> {
        let Self { weights, metric, exec, .. } = *self;
        let stats = match &self.stats {
            Some(stats) => stats,
            None => self.check(&[])?,
        };
        let max_cost = stats.max_cost_with(&codebook.centers, metric, exec)?;
        let mut inertia = Inertia::new(stats, max_cost, weights.is_some())?;
        self.read(&[], |first, rows| {
            let labels = &mut labels[first..][..rows.len()];
            codebook.label_rows(*rows, labels, exec)?;
            inertia.add(rows, &codebook.centers, labels, exec)
        })?;
        inertia.total()
    }

    fn is_active(&self, row: usize) -> bool {
        self.weights.is_none_or(|weights| weights[row] > 0.0) && self.is_zero.get(row) != Some(&true)
    }

    /// Checks all rows and takes their statistics. The same read copies the rows in `sample`.
    fn check(&mut self, sample: &[u32]) -> Result<&Stats> {
        let (mut merged, exec) = (None::<Stats>, self.exec);
        self.read(sample, |_, rows| {
            let own = Stats::new(rows, exec)?;
            merged = Some(match merged.take() {
                Some(earlier) => earlier.merge(own, exec)?,
                None => own,
            });
            Ok(())
        })?;
        Ok(self.stats.insert(merged.expect("there is a row")))
    }

    /// Visits each batch with its weights, and under cosine its lengths. Errors count rows among all rows.
    fn read(
        &mut self,
        sample: &[u32],
        mut visit: impl FnMut(usize, &Rows) -> Result<()> + Send,
    ) -> Result<()> {
        let Self { weights, metric, exec, .. } = *self;
        self.batches.read(sample, &mut |first, matrix| {
            let rows = Rows::new(matrix, metric, weights.map(|all| &all[first..][..matrix.shape().0]));
            missing_lengths(&rows, exec)
                .and_then(|lengths| visit(first, &Rows { lengths: lengths.as_deref(), ..rows }))
                .map_err(|error| {
                    Numbering(&[Partition { start: 0, first_row: first as u64 }]).renumber(error)
                })
        })
    }
}

impl<B: Batches> SampleSource for StreamedRows<'_, B> {
    fn with_sample<R>(
        &mut self,
        count: usize,
        n_clusters: usize,
        callbacks: &mut dyn Callbacks,
        work: impl FnOnce(&mut dyn FitSource, &mut dyn Callbacks) -> Result<R>,
    ) -> Result<Option<R>> {
        let Some(sample) = self.draw_sample(count, callbacks)? else { return Ok(None) };
        self.with_copy(&sample, n_clusters, |copy| work(copy, callbacks)).map(Some)
    }

    fn label_once(&mut self, passes: Passes, labels: &mut [u32]) -> Result<Refined> {
        let codebook = Codebook::of(passes.centers.copy(self.exec)?, self.metric);
        let inertia = self.label_and_score(&codebook, labels)?;
        let occupied = count_occupied(
            |row| self.is_active(row),
            labels,
            (passes.centers.len(), passes.n_fixed),
            self.exec,
        )?;
        // No runs are compared by this result, so its inertia needs no scaling.
        Ok(Refined { passes, inertia, scaled_inertia: inertia, occupied })
    }
}
