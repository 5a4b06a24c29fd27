//! A model's centres, prepared once for all its queries.
//!
//! The scaling comes from the centres, so a query needs no statistics: each block of its rows is checked, encoded
//! and searched in one read. Only a query with a value that is not finite, or about a million times as far out as
//! the centres, is read whole first. It is then refused, or gets a scaling of its own.

use std::sync::OnceLock;

use super::distances::{check_finite, label_distances};
use super::labelling::Labelling;
use super::nearest::{label, rank};
use super::repeats::Repeats;
use super::transform::transform;
use crate::base::alloc::get_or_make;
use crate::base::error::{Error, Result, require_shape};
use crate::data::centers::Centers;
use crate::data::checks::check_shape;
use crate::data::float::Float;
use crate::data::matrix::Matrix;
use crate::data::rows::{RowSet, Rows};
use crate::data::stats::Stats;
use crate::exec::executor::Executor;
use crate::metric::Metric;
use crate::search::prepared_centers::PreparedCenters;
use crate::search::scaling::Scaling;
use crate::source::local::LocalSource;
use crate::source::prepared::missing_lengths;

/// Each part is made by the first query that needs it. Any number of threads may share it.
pub(crate) struct Codebook {
    pub centers: Centers,
    pub metric: Metric,
    shifted: OnceLock<Box<PreparedCenters>>,
    /// For sparse rows, whose zeros must stay, and for `transform`, which must not round its rows.
    unshifted: OnceLock<Box<PreparedCenters>>,
    /// Under cosine, each centre's length as float64 distances must allow for it.
    pub(super) lengths: OnceLock<Vec<f64>>,
    /// Whether float32 holds every value.
    pub(super) is_float32: OnceLock<bool>,
    repeats: OnceLock<Repeats>,
    /// The centres that can be a row's nearest, if many others repeat them.
    distinct: OnceLock<Box<Subset>>,
}

/// Some of a codebook's centres, and their numbers there.
struct Subset {
    codebook: Codebook,
    numbers: Vec<u32>,
}

/// With fewer rows, preparing a subset for one query takes longer than it saves.
const MIN_ROWS_FOR_A_SUBSET: usize = 64;

/// Rows, and a codebook in a scaling for them.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub rows: &'a Rows<'a>,
    pub codebook: &'a Codebook,
    pub prepared: &'a PreparedCenters,
    pub exec: &'a Executor<'a>,
}

impl Codebook {
    /// The centres are used as they are: under cosine, they have unit length already.
    pub fn new(centers: Matrix, metric: Metric, exec: &Executor) -> Result<Self> {
        Ok(Self::of(Centers::from_matrix(centers, exec)?, metric))
    }

    pub fn of(centers: Centers, metric: Metric) -> Self {
        let (shifted, unshifted, lengths, is_float32, repeats, distinct) = Default::default();
        Self { centers, metric, shifted, unshifted, lengths, is_float32, repeats, distinct }
    }

    /// Writes each row's nearest centre.
    pub fn label(&self, matrix: Matrix, labels: &mut [u32], exec: &Executor) -> Result<()> {
        self.search(Rows::new(matrix, self.metric, None), 1, labels, exec, label)
    }

    /// Refuses a number of nearest centres that there cannot be.
    pub fn check_count(&self, n_nearest: usize) -> Result<()> {
        let n_clusters = self.centers.len();
        if (1..=n_clusters).contains(&n_nearest) {
            return Ok(());
        }
        Err(Error::InvalidOption(format!(
            "n_nearest={n_nearest} should be from 1 to n_clusters={n_clusters}."
        )))
    }

    /// Writes each row's `count` nearest centres and its distances to them, one row after another.
    pub fn nearest<T: Float>(
        &self,
        matrix: Matrix,
        count: usize,
        labels: &mut [u32],
        distances: &mut [T],
        exec: &Executor,
    ) -> Result<()> {
        self.check_count(count)?;
        require_shape("distances", distances.len(), labels.len())?;
        self.search(Rows::new(matrix, self.metric, None), count, labels, exec, |query, labels| {
            if count > 1 {
                return rank(query, count, labels, distances);
            }
            label(query, labels)?;
            label_distances(query, labels, distances)
        })?;
        check_finite(distances, exec)
    }

    /// Writes each row's distance to the centre of its label, which need not be the nearest.
    pub fn distances_to(&self, source: &LocalSource, labels: &[u32], distances: &mut [f64]) -> Result<()> {
        require_shape("distances", distances.len(), labels.len())?;
        source.stats.max_cost_with(&self.centers, self.metric, source.exec)?;
        self.query(source.rows, true, source.exec, |query| label_distances(query, labels, distances))
    }

    /// Fills `table`, which has a row for each row and a column for each centre.
    pub fn transform<T: Float>(&self, matrix: Matrix, table: &mut [T], exec: &Executor) -> Result<()> {
        self.query(Rows::new(matrix, self.metric, None), false, exec, |query| transform(query, table))
    }

    /// Writes the nearest centre of each row of a source under this metric, and returns the inertia.
    pub fn label_and_score(&self, source: &LocalSource, labels: &mut [u32]) -> Result<f64> {
        let labelling = Labelling::new(source, &self.centers)?;
        self.search(source.rows, 1, labels, source.exec, label)?;
        labelling.inertia(labels)
    }

    /// A [`query`](Self::query) whose `work` writes the `count` nearest centres of each row. It may get a subset of the
    /// centres, without needless [repeats](super::repeats).
    fn search(
        &self,
        rows: Rows,
        count: usize,
        labels: &mut [u32],
        exec: &Executor,
        mut work: impl FnMut(Query, &mut [u32]) -> Result<()>,
    ) -> Result<()> {
        let repeats = get_or_make(&self.repeats, || Repeats::new(&self.centers, exec))?;
        if !repeats.are_costly(count) || (count > 1 && rows.len() < MIN_ROWS_FOR_A_SUBSET) {
            return self.query(rows, true, exec, |query| work(query, labels));
        }
        let for_this_query = OnceLock::new();
        let subset = get_or_make(if count == 1 { &self.distinct } else { &for_this_query }, || {
            let numbers = repeats.needed(count)?;
            let centers = Centers::from_rows(&self.centers.as_rows(), RowSet::List(&numbers), exec)?;
            Ok(Box::new(Subset { codebook: Self::of(centers, self.metric), numbers }))
        })?;
        subset.codebook.query(rows, true, exec, |query| work(query, labels))?;
        exec.for_each(2, labels, |label| {
            *label = subset.numbers[*label as usize];
            Ok(())
        })
    }

    /// Runs `work`, which must [admit](crate::search::admission::Admission::admit) each row before it relies on it.
    pub(super) fn query(
        &self,
        rows: Rows,
        may_shift: bool,
        exec: &Executor,
        mut work: impl FnMut(Query) -> Result<()>,
    ) -> Result<()> {
        check_shape(&rows)?;
        require_shape("features", rows.n_features(), self.centers.n_features())?;
        let lengths = missing_lengths(&rows, exec)?;
        let rows = &Rows { lengths: lengths.as_deref().or(rows.lengths), ..rows };
        let shifted = may_shift && !rows.is_sparse();
        let cell = if shifted { &self.shifted } else { &self.unshifted };
        let prepared = get_or_make(cell, || {
            PreparedCenters::new(&self.centers, self.metric, shifted, exec).map(Box::new)
        })?;
        if prepared.cpu.name() == exec.cpu.name() {
            match work(Query { rows, codebook: self, prepared, exec }) {
                Err(Error::TooLarge) => (),
                outcome => return outcome,
            }
        }
        let stats = Stats::new(rows, exec)?;
        stats.max_cost_with(&self.centers, self.metric, exec)?;
        let scaling = if shifted {
            Scaling::new(rows, &stats, exec)?
        } else {
            Scaling::unshifted(self.metric, &stats)?
        };
        work(Query { rows, codebook: self, prepared: &PreparedCenters::in_scaling(scaling, exec.cpu), exec })
    }
}
