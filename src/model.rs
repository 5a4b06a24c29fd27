//! Centres, and what they say of new rows.

use std::num::NonZeroUsize;

use ndarray::{Array1, Array2, ArrayView2};

use crate::buffer::zeros;
use crate::centers::Centers;
use crate::data::Rows;
use crate::engine::Engine;
use crate::error::Result;
use crate::filter::CodeReview;
use crate::float::matrix;
use crate::pool::Threads;
use crate::predict::Query;
use crate::source::Facts;
use crate::team::Team;
use crate::transform::{measure, transform};
use crate::{Float, Metric};

/// Centres under a metric.
///
/// Its methods take data of shape `(n_samples, n_features)` in either precision, and never round it to the
/// centres' type. They fail if the data has another width, or is empty, not finite or too large.
#[derive(Clone, Debug)]
pub struct Model<T> {
    centers: Array2<T>,
    metric: Metric,
    n_threads: Option<NonZeroUsize>,
}

/// Each row's nearest centre, and its distance to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Nearest<T> {
    /// The centres' numbers.
    pub labels: Array1<i32>,
    /// The metric's own distances.
    pub distances: Array1<T>,
}

impl<T: Float> Model<T> {
    pub(crate) fn new(
        centers: &Centers,
        metric: Metric,
        n_threads: Option<NonZeroUsize>,
        team: &Team,
    ) -> Result<Self> {
        Ok(Self { centers: centers.to_array(team)?, metric, n_threads })
    }

    /// A model from stored centres, of shape `(n_clusters, n_features)`. Cosine scales them to unit length.
    ///
    /// # Errors
    /// If there is no centre, one is not finite, or one is zero under cosine.
    pub fn from_centers(centers: ArrayView2<T>, metric: Metric) -> Result<Self> {
        let team = &Team::alone(Engine::from_environment()?);
        let codebook = Centers::from_matrix(matrix(centers), team)?.into_codebook(metric, T::SINGLE, team)?;
        Self::new(&codebook, metric, None, team)
    }

    /// The centres, of shape `(n_clusters, n_features)`.
    pub fn centers(&self) -> ArrayView2<'_, T> {
        self.centers.view()
    }

    /// The metric.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// Each row's nearest centre.
    pub fn predict<U: Float>(&self, data: ArrayView2<U>) -> Result<Array1<i32>> {
        self.query(data, |query| Ok(bytemuck::cast_vec(query.labels(&mut CodeReview::default())?).into()))
    }

    /// Each row's nearest centre and distance, without a table of all distances.
    pub fn nearest<U: Float>(&self, data: ArrayView2<U>) -> Result<Nearest<U>> {
        self.query(data, |query| {
            let (labels, mut distances) =
                (query.labels(&mut CodeReview::default())?, zeros(query.rows.len())?);
            measure(query, &labels, &mut distances)?;
            Ok(Nearest { labels: bytemuck::cast_vec(labels).into(), distances: distances.into() })
        })
    }

    /// The distance from each row to each centre, of shape `(n_samples, n_clusters)`.
    pub fn transform<U: Float>(&self, data: ArrayView2<U>) -> Result<Array2<U>> {
        self.query(data, |query| {
            let shape = (query.rows.len(), query.centers.len());
            let mut table = zeros(shape.0.saturating_mul(shape.1))?;
            transform(query, &mut table)?;
            Ok(Array2::from_shape_vec(shape, table).expect("the shape is the length"))
        })
    }

    /// The sum of the rows' costs to their nearest centres.
    pub fn inertia<U: Float>(&self, data: ArrayView2<U>) -> Result<f64> {
        self.query(data, |query| query.inertia(&query.labels(&mut CodeReview::default())?))
    }

    fn query<U: Float, R>(&self, data: ArrayView2<U>, work: impl FnOnce(Query) -> Result<R>) -> Result<R> {
        let threads = || Threads::new(self.n_threads);
        let (team, raw) = (
            Team::new(Engine::from_environment()?, &threads, None),
            Rows::new(matrix(data.view()), self.metric, None),
        );
        let (facts, centers) =
            (Facts::new(&raw, None, &team)?, Centers::from_matrix(matrix(self.centers.view()), &team)?);
        work(Query::new(&facts.rows(raw), &facts, &centers, &team)?)
    }
}
