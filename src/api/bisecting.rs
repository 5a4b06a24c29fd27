//! The builder of bisecting k-means, and its tree, which labels a row by descent and not by the nearest
//! centre.

use std::num::NonZeroUsize;

use ndarray::{Array1, ArrayView1, ArrayView2};

use super::call::Call;
use super::model::Model;
use super::setters::setters;
use crate::base::{CounterRandom, Result, zeros};
use crate::data::{Float, matrix};
use crate::driver::{Bisected, BisectingStrategy, FitOptions, Start, Starts, bisect};
use crate::metric::Metric;
use crate::query::descend;
use crate::seed::Init;

/// The options of bisecting k-means, which splits one cluster in two until there are enough.
///
/// ```
/// use briskmeans::BisectingKMeans;
/// use briskmeans::ndarray::array;
///
/// let data = array![[0.0], [1.0], [10.0], [11.0], [100.0]];
/// let fit = BisectingKMeans::new(3).fit(data.view())?;
/// assert_eq!(fit.inertia, 1.0);
/// assert_eq!(fit.tree.predict(data.view())?, fit.labels);
/// # Ok::<(), briskmeans::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BisectingKMeans {
    options: FitOptions,
    strategy: BisectingStrategy,
    metric: Metric,
    init: Init,
    seed: u64,
    n_threads: Option<NonZeroUsize>,
}

/// What a bisecting fit found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BisectingFit<T> {
    /// The splits, and the centres of their leaves.
    pub tree: BisectingTree<T>,
    /// Each row's leaf, which need not be its nearest centre.
    pub labels: Array1<i32>,
    /// The weighted sum of the rows' costs to the centres of their leaves.
    pub inertia: f64,
}

/// The splits of a bisecting fit. With the feature `serde` it is `Serialize` and `Deserialize`.
#[derive(Clone, Debug)]
pub struct BisectingTree<T> {
    pub(super) leaves: Model<T>,
    /// The centres of the two halves of each split. `None` for one cluster.
    pub(super) sides: Option<Model<T>>,
    pub(super) children: Vec<i32>,
}

impl BisectingKMeans {
    /// By default each split is one run from two random rows, and the seed is 0.
    pub fn new(n_clusters: usize) -> Self {
        Self {
            options: FitOptions::new(n_clusters),
            strategy: BisectingStrategy::default(),
            metric: Metric::default(),
            init: Init::Random,
            seed: 0,
            n_threads: None,
        }
    }

    setters! {
        /// Which cluster is split next.
        strategy(strategy: BisectingStrategy) => strategy = strategy;

        /// How distance is measured.
        metric(metric: Metric) => metric = metric;

        /// How the start of a split is picked.
        init(init: Init) => init = init;

        /// The seed of the starts.
        seed(seed: u64) => seed = seed;

        /// The number of runs for a split, of which the first with the lowest inertia wins.
        n_init(n_init: usize) => options.n_init = n_init;

        /// The maximum number of passes in a run: 300 by default.
        max_iter(max_iter: usize) => options.refine.max_iter = max_iter;

        /// A run ends when the squared moves of its centres add up to at most `tol`, in the data's own units:
        /// 1e-4 by default.
        tol(tol: f64) => options.refine.tol = tol;

        /// The threads of the fit and of its result. Zero, the default, takes all that the process is
        /// allowed.
        n_threads(n_threads: usize) => n_threads = NonZeroUsize::new(n_threads);
    }

    /// Clusters `data`, of shape `(n_samples, n_features)`.
    ///
    /// # Errors
    /// If an option is invalid, or the data is empty, not finite, too large or too small.
    pub fn fit<T: Float>(&self, data: ArrayView2<T>) -> Result<BisectingFit<T>> {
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
    ) -> Result<BisectingFit<T>> {
        self.fit_rows(data, Some(weights))
    }

    fn fit_rows<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: Option<ArrayView1<f64>>,
    ) -> Result<BisectingFit<T>> {
        self.options.check(self.metric)?;
        Call::new(self.metric, self.n_threads)?.with_source(matrix(data), weights, |source| {
            let exec = source.exec;
            let mut labels = zeros(data.nrows())?;
            let starts: Starts = &mut |_| Ok(Start::Init(self.init));
            let random = &mut CounterRandom::new(self.seed);
            let Bisected { centers, sides, children, inertia, .. } =
                bisect(source, &self.options, self.strategy, starts, random, &mut labels)?;
            let model = |centers| Model::new(centers, self.metric, self.n_threads, exec);
            let sides = (!children.is_empty()).then(|| model(&sides)).transpose()?;
            let tree = BisectingTree { leaves: model(&centers)?, sides, children };
            Ok(BisectingFit { tree, labels: bytemuck::cast_vec(labels).into(), inertia })
        })
    }
}

impl<T: Float> BisectingTree<T> {
    /// The centres of the leaves, from left to right. Its own `predict` gives the nearest of them.
    pub fn model(&self) -> &Model<T> {
        &self.leaves
    }

    /// The threads of its methods and of its model. Zero takes all that the process is allowed.
    #[must_use]
    pub fn n_threads(self, n_threads: usize) -> Self {
        Self { leaves: self.leaves.n_threads(n_threads), ..self }
    }

    /// The leaf that each row reaches by going to the nearer of the two centres of each split, or on a tie
    /// the first.
    ///
    /// # Errors
    /// If the data has another width, or is empty, not finite or too large.
    pub fn predict<U: Float>(&self, data: ArrayView2<U>) -> Result<Array1<i32>> {
        let Some(sides) = &self.sides else { return self.leaves.predict(data) };
        self.leaves.call()?.with_executor(|exec| {
            let mut labels = zeros(data.nrows())?;
            descend(sides.codebook(exec)?, &self.children, matrix(data), &mut labels, exec)?;
            Ok(bytemuck::cast_vec(labels).into())
        })
    }
}
