//! A fitted model, which answers queries about new rows and can be stored without the data that it came from.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use bytemuck::cast_vec;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};

use super::call::Call;
use crate::balanced::{ModelPrices, predict_balanced};
use crate::base::{Result, get_or_make, require_shape, zeros};
use crate::data::{Centers, Float, matrix};
use crate::exec::{Executor, RuntimeConfig};
use crate::metric::Metric;
use crate::query::Codebook;
use crate::search::Encoding;

/// Centres under a metric, and after a balanced fit their prices.
///
/// Its methods take data of shape `(n_samples, n_features)` in either precision, and never round it to the
/// centres' type. They fail if the data has another width, or is empty, not finite or too large.
///
/// The first query prepares the centres, and later ones on any thread use that again. So even one row is
/// quick.
///
/// [`save`](Self::save) and [`load`](Self::load) use the model files of the Python package. With the feature
/// `serde` it is also `Serialize` and `Deserialize`, which leave the feature names out. Both forms open in
/// every later release, and neither has the number of threads.
#[derive(Clone, Debug)]
pub struct Model<T> {
    centers: Array2<T>,
    codebook: Lazy<Codebook>,
    metric: Metric,
    pub(super) prices: Option<ModelPrices>,
    pub(super) feature_names: Option<Arc<[String]>>,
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

/// Each row's nearest few centres, of shape `(n_samples, n_nearest)`. The nearest comes first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Neighbors<T> {
    /// The centres' numbers. Of equally near centres the lowest comes first.
    pub labels: Array2<i32>,
    /// The metric's own distances.
    pub distances: Array2<T>,
}

/// The prepared form of a model's centres. It is made on first use, and clones of the model share it.
///
/// Its debug output does not show whether it has been made, so equal models always print alike.
pub(super) struct Lazy<Prepared>(Arc<OnceLock<Prepared>>);

impl<Prepared> Lazy<Prepared> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn get(&self, make: impl FnOnce() -> Result<Prepared>) -> Result<&Prepared> {
        get_or_make(&self.0, make)
    }
}

impl<Prepared> Clone for Lazy<Prepared> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Prepared> fmt::Debug for Lazy<Prepared> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("..")
    }
}

/// Values in C order as an array.
pub(crate) fn shaped<T>(shape: (usize, usize), values: Vec<T>) -> Array2<T> {
    Array2::from_shape_vec(shape, values).expect("the shape is the length")
}

impl<T: Float> Model<T> {
    pub(crate) fn new(
        centers: &Centers,
        metric: Metric,
        n_threads: Option<NonZeroUsize>,
        exec: &Executor,
    ) -> Result<Self> {
        Ok(Self { n_threads, ..Self::of_array(centers.to_array(exec)?, metric) })
    }

    /// A model of finite centres, which are used as they are.
    pub(super) fn of_array(centers: Array2<T>, metric: Metric) -> Self {
        Self { centers, codebook: Lazy::new(), metric, prices: None, feature_names: None, n_threads: None }
    }

    /// A model from stored centres, of shape `(n_clusters, n_features)`. Cosine scales them to unit length.
    ///
    /// # Errors
    /// If there is no centre, one is not finite, or one is zero under cosine.
    pub fn from_centers(centers: ArrayView2<T>, metric: Metric) -> Result<Self> {
        let exec = &Executor::single_threaded(RuntimeConfig::from_environment(Encoding::names())?);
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

    /// The names of the columns, if the model was [loaded](Self::load) from a file that has them.
    pub fn feature_names(&self) -> Option<&[String]> {
        self.feature_names.as_deref()
    }

    /// Each cluster's dual price, if the model is from a [`BalancedKMeans`](super::balanced::BalancedKMeans)
    /// fit.
    pub fn prices(&self) -> Option<ArrayView1<'_, f64>> {
        self.prices.as_ref().map(|model| ArrayView1::from(&model.prices))
    }

    /// Each row's nearest centre.
    ///
    /// With [`prices`](Self::prices) it is the centre of the least `weight * cost + price`, for the mean
    /// weight of the fit's rows.
    pub fn predict<U: Float>(&self, data: ArrayView2<U>) -> Result<Array1<i32>> {
        self.label(data, None)
    }

    /// The same with a weight for each row, which matters only with [`prices`](Self::prices).
    pub fn predict_weighted<U: Float>(
        &self,
        data: ArrayView2<U>,
        weights: ArrayView1<f64>,
    ) -> Result<Array1<i32>> {
        require_shape("weights", weights.len(), data.nrows())?;
        self.label(data, Some(weights))
    }

    fn label<U: Float>(&self, data: ArrayView2<U>, weights: Option<ArrayView1<f64>>) -> Result<Array1<i32>> {
        let mut labels = zeros(data.nrows())?;
        match &self.prices {
            None => self.query(|codebook, exec| codebook.label(matrix(data), &mut labels, exec))?,
            Some(prices) => self.call()?.with_source(matrix(data), weights, |source| {
                predict_balanced(source, &self.codebook(source.exec)?.centers, prices, &mut labels)
            })?,
        }
        Ok(cast_vec(labels).into())
    }

    /// Each row's nearest centre and distance, without a table of all distances.
    pub fn nearest<U: Float>(&self, data: ArrayView2<U>) -> Result<Nearest<U>> {
        let Neighbors { labels, distances } = self.neighbors(data, 1)?;
        Ok(Nearest { labels: labels.remove_axis(Axis(1)), distances: distances.remove_axis(Axis(1)) })
    }

    /// Each row's `n_nearest` nearest centres and distances, where `n_nearest` is from 1 to the number of
    /// centres.
    ///
    /// ```
    /// use briskmeans::ndarray::array;
    /// use briskmeans::{Metric, Model};
    ///
    /// let model = Model::from_centers(array![[0.0], [4.0], [2.0]].view(), Metric::Euclidean)?;
    /// assert_eq!(model.neighbors(array![[3.0]].view(), 2)?.labels, array![[1, 2]]);
    /// # Ok::<(), briskmeans::Error>(())
    /// ```
    pub fn neighbors<U: Float>(&self, data: ArrayView2<U>, n_nearest: usize) -> Result<Neighbors<U>> {
        self.query(|codebook, exec| {
            codebook.check_count(n_nearest)?;
            let shape = (data.nrows(), n_nearest);
            let mut labels = zeros(shape.0.saturating_mul(shape.1))?;
            let mut distances = zeros(labels.len())?;
            codebook.nearest(matrix(data), n_nearest, &mut labels, &mut distances, exec)?;
            Ok(Neighbors { labels: shaped(shape, cast_vec(labels)), distances: shaped(shape, distances) })
        })
    }

    /// The distance from each row to each centre, of shape `(n_samples, n_clusters)`.
    pub fn transform<U: Float>(&self, data: ArrayView2<U>) -> Result<Array2<U>> {
        self.query(|codebook, exec| {
            let shape = (data.nrows(), self.centers.nrows());
            let mut table = zeros(shape.0.saturating_mul(shape.1))?;
            codebook.transform(matrix(data), &mut table, exec)?;
            Ok(shaped(shape, table))
        })
    }

    /// The sum of the rows' costs to their nearest centres.
    pub fn inertia<U: Float>(&self, data: ArrayView2<U>) -> Result<f64> {
        self.call()?.with_source(matrix(data), None, |source| {
            let codebook = self.codebook(source.exec)?;
            codebook.label_and_score(source, &mut zeros(data.nrows())?)
        })
    }

    pub(super) fn call(&self) -> Result<Call> {
        Call::new(self.metric, self.n_threads)
    }

    pub(super) fn codebook(&self, exec: &Executor) -> Result<&Codebook> {
        self.codebook.get(|| Codebook::new(matrix(self.centers()), self.metric, exec))
    }

    fn query<R>(&self, work: impl FnOnce(&Codebook, &Executor) -> Result<R>) -> Result<R> {
        self.call()?.with_executor(|exec| work(self.codebook(exec)?, exec))
    }
}
