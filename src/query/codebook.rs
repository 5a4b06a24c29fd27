//! A model's centres, with all that is worth keeping from one query to the next.
//!
//! The search needs a scaling that keeps float32 in range. A fit takes it from the rows' statistics, which
//! costs a read of all rows. Here it comes from the centres, so a query reads its rows only once, and checks
//! each block as it goes. If a value is outside the scaling's range, which reaches about half a million times
//! as far as the centres, the query starts again and does take the statistics. It is refused if a value is
//! not finite or a cost could overflow. Otherwise it runs with a temporary index, whose scaling comes from
//! its own rows.

use std::sync::OnceLock;

use super::distances::{check_finite, label_distances};
use super::labelling::Labelling;
use super::nearest::{label, rank};
use super::repeats::Repeats;
use super::transform::transform;
use crate::base::{Error, Result, get_or_make, require_shape};
use crate::data::{Centers, Float, Matrix, RowSet, Rows, Stats, check_shape};
use crate::exec::Executor;
use crate::metric::Metric;
use crate::search::{EncodedRows, Index, Scaling, Search, SearchContext, SlotOrder};
use crate::source::{LocalSource, missing_lengths};

/// Each part is made by the first query that needs it. Any number of threads may share it.
pub(crate) struct Codebook {
    pub centers: Centers,
    pub metric: Metric,
    /// The search index, with the name of the back end (the instruction set) that it was made for. Its origin
    /// is in the middle of the centres.
    shifted: OnceLock<Box<(&'static str, Index)>>,
    /// The same with the origin at zero. Sparse rows need that to keep their zeros, and `transform` to keep
    /// float32 exact.
    unshifted: OnceLock<Box<(&'static str, Index)>>,
    /// Under cosine, each centre's true length, which differs from 1 by rounding. Float64 distances correct
    /// for that.
    pub(super) lengths: OnceLock<Vec<f64>>,
    /// Whether every value of the centres is exactly a float32.
    pub(super) is_float32: OnceLock<bool>,
    repeats: OnceLock<Repeats>,
    /// The first of each set of equal centres. It is made only if there are many repeats.
    distinct: OnceLock<Box<Subset>>,
}

/// Some of a codebook's centres, and their numbers there.
struct Subset {
    codebook: Codebook,
    numbers: Vec<u32>,
}

/// With fewer rows than this, preparing a subset for one query takes longer than it saves.
const MIN_ROWS_FOR_A_SUBSET: usize = 64;

/// The rows of one query, the codebook, and the index of its centres that suits those rows.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub rows: &'a Rows<'a>,
    pub codebook: &'a Codebook,
    pub index: &'a Index,
    pub exec: &'a Executor<'a>,
}

impl<'a> Query<'a> {
    /// A search in the encoding of `encoded_rows`. The centres are packed for it, unless an earlier query did
    /// that.
    pub(super) fn search(self, encoded_rows: &'a EncodedRows) -> Result<Search<'a>> {
        let Self { rows, codebook, index, exec } = self;
        index.search(SearchContext { rows, scaling: &index.scaling, encoded_rows, exec }, &codebook.centers)
    }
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
        self.label_rows(Rows::new(matrix, self.metric, None), labels, exec)
    }

    /// The same for rows under this metric, which may come with their lengths.
    pub fn label_rows(&self, rows: Rows, labels: &mut [u32], exec: &Executor) -> Result<()> {
        self.search(rows, 1, labels, exec, label)
    }

    /// Refuses an `n_nearest` of zero, or of more than there are centres.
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
        self.label_rows(source.rows, labels, source.exec)?;
        labelling.inertia(labels)
    }

    /// A [`query`](Self::query) whose `work` writes the `count` nearest centres of each row. If many centres
    /// are [equal](super::repeats), `work` gets a codebook without the needless ones, and its labels are
    /// translated back.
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
        exec.for_each(2, labels, |label| *label = subset.numbers[*label as usize])
    }

    /// Runs `work` with the kept index. `work` must call [`Index::check_range`] on each block before it uses
    /// it. If that fails, `work` is run a second time, with an index for these rows alone.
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
        let make_index = || {
            Ok(Box::new((exec.cpu.name(), Index::for_queries(&self.centers, self.metric, shifted, exec)?)))
        };
        let (back_end, index) = &**get_or_make(cell, make_index)?;
        // Each back end packs the centres in its own way, and `BRISKMEANS_SIMD` may have changed since the
        // index was made.
        if *back_end == exec.cpu.name() {
            match work(Query { rows, codebook: self, index, exec }) {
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
        work(Query { rows, codebook: self, index: &Index::new(&scaling, SlotOrder::ByNumber), exec })
    }
}
