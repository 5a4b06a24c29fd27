//! The builder of product quantisation, and its codebooks, which turn rows into short codes and back.

use std::num::NonZeroUsize;
use std::sync::Arc;

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayView3};

use super::call::Call;
use super::model::{Lazy, shaped};
use super::setters::setters;
use crate::base::{CounterRandom, Result, collect, filled, require, require_shape, reserve};
use crate::data::{Float, matrix};
use crate::driver::{FitOptions, RefineOptions, Subspaces, Training};
use crate::exec::Executor;
use crate::metric::Metric;
use crate::seed::Init;

/// The options of product quantisation, which divides the columns into subspaces of equal width and clusters
/// each.
///
/// A subspace gets the centres of [`KMeans`](super::kmeans::KMeans) on its columns, with the same options and
/// seed.
///
/// ```
/// use briskmeans::ProductQuantizer;
/// use briskmeans::ndarray::array;
///
/// let data = array![[0.0, 5.0], [0.0, 7.0], [1.0, 5.0], [1.0, 7.0]];
/// let codebooks = ProductQuantizer::new(2).n_clusters(2).fit(data.view())?;
/// let codes = codebooks.encode::<u8, _>(data.view())?;
/// assert_eq!(codebooks.decode(codes.view())?, data);
/// # Ok::<(), briskmeans::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ProductQuantizer {
    n_subspaces: usize,
    options: FitOptions,
    init: Init,
    seed: u64,
    n_threads: Option<NonZeroUsize>,
}

/// The centres of each subspace. With the feature `serde` it is `Serialize` and `Deserialize`.
#[derive(Clone, Debug)]
pub struct ProductCodebooks<T> {
    /// The centres of the first subspace, then those of the second, and so on.
    centers: Array2<T>,
    n_subspaces: usize,
    prepared: Lazy<Subspaces>,
    pub(super) feature_names: Option<Arc<[String]>>,
    n_threads: Option<NonZeroUsize>,
}

impl ProductQuantizer {
    /// 256 centres for each subspace, from at most 20 passes after a hierarchical start, with the seed 0.
    pub fn new(n_subspaces: usize) -> Self {
        let refine = RefineOptions { max_iter: 20, ..RefineOptions::default() };
        let options = FitOptions { refine, ..FitOptions::new(256) };
        Self { n_subspaces, options, init: Init::Hierarchical, seed: 0, n_threads: None }
    }

    setters! {
        /// The number of centres in each subspace.
        n_clusters(n_clusters: usize) => options.n_clusters = n_clusters;

        /// The size of the sample that is fitted: by default 256 for each centre.
        max_samples(n_rows: usize) => options.max_samples = Some(n_rows);

        /// How a start is picked.
        init(init: Init) => init = init;

        /// The seed of the sample and of the starts.
        seed(seed: u64) => seed = seed;

        /// The maximum number of passes for a subspace.
        max_iter(max_iter: usize) => options.refine.max_iter = max_iter;

        /// As [`KMeans::tol`](super::kmeans::KMeans::tol).
        tol(tol: f64) => options.refine.tol = tol;

        /// The threads of the fit and of its result. Zero, the default, takes all that the process is
        /// allowed.
        n_threads(n_threads: usize) => n_threads = NonZeroUsize::new(n_threads);
    }

    /// Finds the centres of `data`, of shape `(n_samples, n_features)`.
    ///
    /// # Errors
    /// If an option is invalid, or the data is empty, not finite, too large or too small.
    pub fn fit<T: Float>(&self, data: ArrayView2<T>) -> Result<ProductCodebooks<T>> {
        self.fit_rows(data, None)
    }

    /// The same with a weight for each row.
    ///
    /// # Errors
    /// As [`fit`](Self::fit), and if a weight is negative or all are zero.
    pub fn fit_weighted<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: ArrayView1<f64>,
    ) -> Result<ProductCodebooks<T>> {
        self.fit_rows(data, Some(weights))
    }

    fn fit_rows<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: Option<ArrayView1<f64>>,
    ) -> Result<ProductCodebooks<T>> {
        let mut options = self.options;
        options.max_samples.get_or_insert(options.n_clusters.saturating_mul(256));
        options.check(Metric::Euclidean)?;
        Call::new(Metric::Euclidean, self.n_threads)?.with_source(matrix(data), weights, |source| {
            let Self { n_subspaces, init, seed, .. } = *self;
            let random = CounterRandom::new(seed);
            let (centers, _) =
                Training { n_subspaces, options, init, random, listener: None }.train(source)?;
            let centers = centers.to_array(source.exec)?;
            Ok(ProductCodebooks {
                centers,
                n_subspaces: self.n_subspaces,
                prepared: Lazy::new(),
                feature_names: None,
                n_threads: self.n_threads,
            })
        })
    }
}

impl<T: Float> ProductCodebooks<T> {
    /// From stored centres, of shape `(n_subspaces, n_clusters, width)`.
    ///
    /// # Errors
    /// If there is no centre, or one is not finite.
    pub fn from_centers(centers: ArrayView3<T>) -> Result<Self> {
        let (n_subspaces, n_clusters, width) = centers.dim();
        let centers = shaped((n_subspaces * n_clusters, width), collect(centers.iter().copied())?);
        let codebooks =
            Self { centers, n_subspaces, prepared: Lazy::new(), feature_names: None, n_threads: None };
        codebooks.with_subspaces(|_, _| Ok(()))?;
        Ok(codebooks)
    }

    /// The threads of its methods. Zero takes all that the process is allowed.
    #[must_use]
    pub fn n_threads(self, n_threads: usize) -> Self {
        Self { n_threads: NonZeroUsize::new(n_threads), ..self }
    }

    /// The centres, of shape `(n_subspaces, n_clusters, width)`.
    pub fn centers(&self) -> ArrayView3<'_, T> {
        let shape = (self.n_subspaces, self.centers.nrows() / self.n_subspaces, self.centers.ncols());
        self.centers.view().into_shape_with_order(shape).expect("the centres are in C order")
    }

    /// The names of the columns, if the codebooks were [loaded](Self::load) from a file that has them.
    pub fn feature_names(&self) -> Option<&[String]> {
        self.feature_names.as_deref()
    }

    /// Each row's nearest centre in each subspace, of shape `(n_samples, n_subspaces)`. `C` is `u8`, `u16` or
    /// `u32`.
    ///
    /// # Errors
    /// If `C` cannot number the centres, or the data has another width, or is empty, not finite or too large.
    pub fn encode<C: TryFrom<u32> + Default + Clone + Send, U: Float>(
        &self,
        data: ArrayView2<U>,
    ) -> Result<Array2<C>> {
        self.with_subspaces(|subspaces, exec| {
            let mut codes = filled(data.nrows().saturating_mul(self.n_subspaces), C::default())?;
            subspaces.encode(matrix(data), &mut codes, exec)?;
            Ok(shaped((data.nrows(), self.n_subspaces), codes))
        })
    }

    /// The rows that codes stand for, of shape `(n_samples, n_features)`.
    ///
    /// # Errors
    /// If there is not one code for each subspace, or a code names no centre.
    pub fn decode<C: Copy + Into<u32>>(&self, codes: ArrayView2<C>) -> Result<Array2<T>> {
        require_shape("codes in a row", codes.ncols(), self.n_subspaces)?;
        let (_, n_clusters, width) = self.centers().dim();
        let mut values = Vec::new();
        reserve(&mut values, codes.len().saturating_mul(width))?;
        for ((_, subspace), &code) in codes.indexed_iter() {
            require((code.into() as usize) < n_clusters, "A code is not below n_clusters.")?;
            values.extend(self.centers.row(subspace * n_clusters + code.into() as usize));
        }
        Ok(shaped((codes.nrows(), self.n_subspaces * width), values))
    }

    fn with_subspaces<R>(&self, work: impl FnOnce(&Subspaces, &Executor) -> Result<R>) -> Result<R> {
        Call::new(Metric::Euclidean, self.n_threads)?.with_executor(|exec| {
            work(
                self.prepared.get(|| Subspaces::new(matrix(self.centers.view()), self.n_subspaces, exec))?,
                exec,
            )
        })
    }
}
