//! Centres, and what they say of new rows.

use std::num::NonZeroUsize;

use ndarray::{Array1, Array2, ArrayView2};

use super::call::Call;
use crate::base::alloc::zeros;
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::data::float::{Float, matrix};
use crate::driver::predict::Query;
use crate::driver::transform::{label_distances, transform};
use crate::exec::config::RuntimeConfig;
use crate::exec::executor::Executor;
use crate::filter::policy::EncodingPolicy;
use crate::metric::Metric;

/// Centres under a metric.
///
/// Its methods take data of shape `(n_samples, n_features)` in either precision, and never round it to the
/// centres' type. They fail if the data has another width, or is empty, not finite or too large.
///
/// With the feature `serde` it is `Serialize` and `Deserialize`, and opens in every later release. The number
/// of threads is not stored.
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
        exec: &Executor,
    ) -> Result<Self> {
        Ok(Self { centers: centers.to_array(exec)?, metric, n_threads })
    }

    /// A model from stored centres, of shape `(n_clusters, n_features)`. Cosine scales them to unit length.
    ///
    /// # Errors
    /// If there is no centre, one is not finite, or one is zero under cosine.
    pub fn from_centers(centers: ArrayView2<T>, metric: Metric) -> Result<Self> {
        let exec = &Executor::single_threaded(RuntimeConfig::from_environment()?);
        let codebook = Centers::from_matrix(matrix(centers), exec)?.into_codebook(metric, T::IS_F32, exec)?;
        Self::new(&codebook, metric, None, exec)
    }

    /// The threads of the model's methods. Zero takes all that the process is allowed.
    #[must_use]
    pub fn n_threads(mut self, n_threads: usize) -> Self {
        self.n_threads = NonZeroUsize::new(n_threads);
        self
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
        self.query(data, |query| Ok(bytemuck::cast_vec(query.labels(&mut EncodingPolicy::default())?).into()))
    }

    /// Each row's nearest centre and distance, without a table of all distances.
    pub fn nearest<U: Float>(&self, data: ArrayView2<U>) -> Result<Nearest<U>> {
        self.query(data, |query| {
            let labels = query.labels(&mut EncodingPolicy::default())?;
            let mut distances = zeros(query.rows.len())?;
            label_distances(query, &labels, &mut distances)?;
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
        self.query(data, |query| query.inertia(&query.labels(&mut EncodingPolicy::default())?))
    }

    pub(super) fn call(&self) -> Result<Call> {
        Call::new(self.metric, self.n_threads)
    }

    fn query<U: Float, R>(&self, data: ArrayView2<U>, work: impl FnOnce(Query) -> Result<R>) -> Result<R> {
        self.call()?.with_source(matrix(data), None, |source| {
            work(Query::new(source, &Centers::from_matrix(matrix(self.centers.view()), source.exec)?)?)
        })
    }
}
