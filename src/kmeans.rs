//! The Rust entry point.

use std::num::NonZeroUsize;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2};

use crate::buffer::{collect, zeros};
use crate::centers::Centers;
use crate::data::{Matrix, Rows};
use crate::engine::Engine;
use crate::error::Result;
use crate::fit::{Host, Start, fit};
use crate::float::matrix;
use crate::options::Options;
use crate::pool::Threads;
use crate::source::{Caches, Facts, Local, Residence};
use crate::team::Team;
use crate::{Algorithm, Center, Float, Init, Metric, Model, PassRecord, StopReason, seed};

/// The options of a fit. They are checked when it begins.
#[derive(Clone, Debug)]
#[must_use]
pub struct KMeans {
    options: Options,
    init: Init,
    /// The error of a copy that found no memory waits for the fit.
    start: Option<Result<Array2<f64>>>,
    seed: u64,
    n_threads: Option<NonZeroUsize>,
}

/// What a fit found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit<T> {
    /// The centres.
    pub model: Model<T>,
    /// Each row's nearest centre.
    pub labels: Array1<i32>,
    /// The weighted sum of the rows' costs.
    pub inertia: f64,
    /// Why the best run ended.
    pub stop_reason: StopReason,
    /// The passes of the best run.
    pub history: Vec<PassRecord>,
    /// The algorithm that ran: a diagnostic, which may change in any release.
    pub algorithm: Algorithm,
}

impl KMeans {
    /// One run of at most 300 passes from a k-means++ start, with the seed 0 and a tolerance of 1e-4.
    pub fn new(n_clusters: usize) -> Self {
        Self {
            options: Options::new(n_clusters),
            init: Init::default(),
            start: None,
            seed: 0,
            n_threads: None,
        }
    }

    /// How distance is measured.
    pub fn metric(mut self, metric: Metric) -> Self {
        self.options.metric = metric;
        self
    }

    /// Means or medians.
    pub fn center(mut self, center: Center) -> Self {
        self.options.center = center;
        self
    }

    /// The algorithm, which changes the time and the memory only.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.options.algorithm = algorithm;
        self
    }

    /// How a start is picked.
    pub fn init(mut self, init: Init) -> Self {
        (self.init, self.start) = (init, None);
        self
    }

    /// Starts one run from these centres, of shape `(n_clusters, n_features)`.
    pub fn start<T: Float>(mut self, centers: ArrayView2<T>) -> Self {
        let copy = |values| Array2::from_shape_vec(centers.dim(), values).expect("the shape is the length");
        self.start = Some(collect(centers.iter().map(|&value| value.into())).map(copy));
        self
    }

    /// The seed of the starts. The same seed gives the same result.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The runs, of which the first with the lowest inertia wins.
    pub fn n_init(mut self, n_init: usize) -> Self {
        self.options.n_init = n_init;
        self
    }

    /// The most passes of a run.
    pub fn max_iter(mut self, max_iter: usize) -> Self {
        self.options.max_iter = max_iter;
        self
    }

    /// A run ends when the squared moves of the centres add up to at most `tol` times the mean column variance.
    pub fn tol(mut self, tol: f64) -> Self {
        self.options.tol = tol;
        self
    }

    /// The width of [`Algorithm::PKMeans`]' intervals. Narrow ones skip more rows, and take more memory.
    /// By default it is a tenth of the smallest positive range of a column.
    pub fn interval_width(mut self, width: f64) -> Self {
        self.options.interval_width = Some(width);
        self
    }

    /// The bytes that bounds and codes may take. With fewer, a fit is slower and its result the same.
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.options.max_memory = Some(bytes);
        self
    }

    /// The threads of the fit and of its model. Zero, the default, takes all that the process is allowed.
    pub fn n_threads(mut self, n_threads: usize) -> Self {
        self.n_threads = NonZeroUsize::new(n_threads);
        self
    }

    /// Clusters `data`, of shape `(n_samples, n_features)`.
    ///
    /// # Errors
    /// If an option is invalid, or the data is empty, not finite, too large or too small.
    pub fn fit<T: Float>(&self, data: ArrayView2<T>) -> Result<Fit<T>> {
        self.fit_on(Engine::from_environment()?, data, None)
    }

    /// Clusters `data` with a weight for each row.
    ///
    /// # Errors
    /// As [`fit`](Self::fit), and if a weight is negative or all are zero.
    pub fn fit_weighted<T: Float>(&self, data: ArrayView2<T>, weights: ArrayView1<f64>) -> Result<Fit<T>> {
        let engine = Engine::from_environment()?;
        match weights.as_slice() {
            Some(weights) => self.fit_on(engine, data, Some(weights)),
            None => self.fit_on(engine, data, Some(&collect(weights.iter().copied())?)),
        }
    }

    /// The rows that k-means++ picks, for benchmarks.
    #[doc(hidden)]
    pub fn seed_rows<T: Float>(&self, data: ArrayView2<T>) -> Result<Vec<u32>> {
        self.with_rows(Engine::from_environment()?, matrix(data), None, |local, host| {
            local.facts.survey.check_fit(self.options.n_clusters)?;
            local.seeder().plus_plus(self.options.n_clusters, None, host)
        })
        .map(|(_, picks)| picks)
    }

    pub(crate) fn fit_on<T: Float>(
        &self,
        engine: Engine,
        data: ArrayView2<T>,
        weights: Option<&[f64]>,
    ) -> Result<Fit<T>> {
        let (labels, (model, outcome, algorithm)) =
            self.with_rows(engine, matrix(data), weights, |local, host| {
                let (options, team) = (local.options, local.team);
                let outcome = fit(local, options, host, team)?;
                let model = Model::new(&outcome.centers, options.metric, self.n_threads, team)?;
                Ok((model, outcome, local.path().map_or(options.algorithm, |path| path.algorithm)))
            })?;
        Ok(Fit {
            model,
            labels: bytemuck::cast_vec(labels).into(),
            inertia: outcome.inertia,
            stop_reason: outcome.stop_reason,
            history: outcome.history,
            algorithm,
        })
    }

    /// Returns the labels that `work` has kept, and its result.
    pub(crate) fn with_rows<R>(
        &self,
        engine: Engine,
        data: Matrix,
        weights: Option<&[f64]>,
        work: impl FnOnce(&mut Local, &mut dyn Host) -> Result<R>,
    ) -> Result<(Vec<u32>, R)> {
        self.options.check()?;
        let options =
            Options { n_init: if self.start.is_some() { 1 } else { self.options.n_init }, ..self.options };
        let threads = || Threads::new(self.n_threads);
        let (team, raw) = (Team::new(engine, &threads, None), Rows::new(data, options.metric, weights));
        let facts = Facts::new(&raw, None, &team)?;
        let (caches, mut labels) = (&mut Caches::default(), zeros(raw.len())?);
        let mut local = Local {
            rows: facts.rows(raw),
            residence: Residence::Memory,
            facts: &facts,
            caches,
            options: &options,
            team: &team,
            labels: &mut labels,
        };
        let result = work(&mut local, &mut Seeded { kmeans: self, drawn: 0 })?;
        Ok((labels, result))
    }
}

struct Seeded<'a> {
    kmeans: &'a KMeans,
    drawn: u64,
}

impl Host for Seeded<'_> {
    fn draw(&mut self, count: usize) -> Result<Vec<f64>> {
        let mut shares = zeros(count)?;
        shares
            .iter_mut()
            .zip(self.drawn..)
            .for_each(|(share, index)| *share = seed::uniform(self.kmeans.seed, index));
        self.drawn += count as u64;
        Ok(shares)
    }

    fn start(&mut self, team: &Team) -> Result<Start> {
        match &self.kmeans.start {
            Some(Ok(start)) => Centers::from_matrix(matrix(start.view()), team).map(Start::Given),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(Start::Pick(self.kmeans.init)),
        }
    }
}
