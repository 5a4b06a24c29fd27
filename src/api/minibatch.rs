//! The entry point for mini-batch k-means.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use ndarray::{Array1, ArrayView1, ArrayView2};

use super::call::{Call, StartOption};
use super::model::Model;
use super::stream::Stream;
use crate::base::alloc::zeros;
use crate::base::error::Result;
use crate::base::history::StepRecord;
use crate::base::random::{CounterRandom, Random};
use crate::data::float::{Float, matrix};
use crate::driver::minibatch::stream::StreamState;
use crate::driver::minibatch::{MiniBatchOptions, MiniBatchOutcome, fit_batches, start_stream};
use crate::driver::start::Starts;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::metric::Metric;
use crate::seed::init::Init;
use crate::source::local::LocalSource;

/// The options of mini-batch k-means. They are checked when a fit or a stream begins.
///
/// Each step labels a batch exactly, and moves each centre to the mean of all rows that it has had. The seed
/// fixes the result on any number of threads.
///
/// ```
/// use briskmeans::MiniBatchKMeans;
/// use briskmeans::ndarray::array;
///
/// let mut stream = MiniBatchKMeans::new(2).stream(array![[0.0], [10.0]].view(), None)?;
/// stream.partial_fit(array![[2.0], [12.0]].view(), None)?;
/// assert_eq!(stream.model().inertia(array![[1.0], [11.0]].view())?, 0.0);
/// # Ok::<(), briskmeans::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MiniBatchKMeans {
    options: MiniBatchOptions,
    metric: Metric,
    start: StartOption,
    seed: u64,
    n_threads: Option<NonZeroUsize>,
}

/// What a mini-batch fit found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MiniBatchFit<T> {
    /// The centres, which can take in further batches.
    pub stream: Stream<T>,
    /// Each row's nearest centre.
    pub labels: Array1<i32>,
    /// The weighted sum of the rows' costs.
    pub inertia: f64,
}

impl MiniBatchKMeans {
    /// Batches of 1,024 rows from one k-means++ start, with the seed 0.
    pub fn new(n_clusters: usize) -> Self {
        let options = MiniBatchOptions {
            n_clusters,
            n_init: 1,
            max_iter: 100,
            batch_size: 1024,
            tol: 0.0,
            max_no_improvement: Some(10),
            init_size: None,
            reassignment_ratio: 0.01,
        };
        Self {
            options,
            metric: Metric::default(),
            start: StartOption::Init(Init::default()),
            seed: 0,
            n_threads: None,
        }
    }

    /// How distance is measured.
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metric = metric;
        self
    }

    /// How a start is picked from a sample of the rows.
    pub fn init(mut self, init: Init) -> Self {
        self.start = StartOption::Init(init);
        self
    }

    /// Starts from these centres, of shape `(n_clusters, n_features)`.
    pub fn start<T: Float>(mut self, centers: ArrayView2<T>) -> Self {
        self.start = StartOption::copy_of(centers);
        self
    }

    /// The seed of the start, the batches and the reassignments.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The starts that a fit tries on a sample. Only the best is run.
    pub fn n_init(mut self, n_init: usize) -> Self {
        self.options.n_init = n_init;
        self
    }

    /// The rows that a start is picked from. By default that is three batches.
    pub fn init_size(mut self, n_rows: usize) -> Self {
        self.options.init_size = Some(n_rows);
        self
    }

    /// The most passes' worth of rows that a fit draws: 100 by default.
    pub fn max_iter(mut self, max_iter: usize) -> Self {
        self.options.max_iter = max_iter;
        self
    }

    /// The rows that a fit draws, by weight, for a step.
    pub fn batch_size(mut self, n_rows: usize) -> Self {
        self.options.batch_size = n_rows;
        self
    }

    /// A fit ends when a step's squared moves add up to at most `tol` times the mean column variance.
    /// Zero, the default, turns that off.
    pub fn tol(mut self, tol: f64) -> Self {
        self.options.tol = tol;
        self
    }

    /// A fit ends after so many steps in which the smoothed cost did not fall: 10 by default.
    pub fn max_no_improvement(mut self, n_steps: Option<usize>) -> Self {
        self.options.max_no_improvement = n_steps;
        self
    }

    /// A centre with less than this share of the busiest one's weight moves to a random row: 0.01 by default.
    pub fn reassignment_ratio(mut self, ratio: f64) -> Self {
        self.options.reassignment_ratio = ratio;
        self
    }

    /// The threads of the fit and of its model. Zero, the default, takes all that the process is allowed.
    pub fn n_threads(mut self, n_threads: usize) -> Self {
        self.n_threads = NonZeroUsize::new(n_threads);
        self
    }

    /// Clusters random batches of `data`, of shape `(n_samples, n_features)`, and then labels all its rows.
    ///
    /// # Errors
    /// If an option is invalid, or the data is empty, not finite, too large or too small.
    pub fn fit<T: Float>(&self, data: ArrayView2<T>) -> Result<MiniBatchFit<T>> {
        self.fit_with_callback(data, None, |_| ControlFlow::Continue(()))
    }

    /// The same with a weight for each row.
    ///
    /// # Errors
    /// As [`fit`](Self::fit), and if a weight is negative or all are zero.
    pub fn fit_weighted<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: ArrayView1<f64>,
    ) -> Result<MiniBatchFit<T>> {
        self.fit_with_callback(data, Some(weights), |_| ControlFlow::Continue(()))
    }

    /// The same, with `callback` called after each step, on this thread. If it breaks, that step is the last.
    ///
    /// # Errors
    /// As [`fit_weighted`](Self::fit_weighted).
    pub fn fit_with_callback<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: Option<ArrayView1<f64>>,
        mut callback: impl FnMut(&StepRecord) -> ControlFlow<()>,
    ) -> Result<MiniBatchFit<T>> {
        let mut listener = Listener { random: CounterRandom::new(self.seed), callback: &mut callback };
        self.call()?.with_source(matrix(data), weights, |source| {
            let (outcome, labels) = self.fit_source(source, &mut listener)?;
            Ok(MiniBatchFit {
                stream: self.to_stream(outcome.state, outcome.n_steps, listener.random, source.exec)?,
                labels: bytemuck::cast_vec(labels).into(),
                inertia: outcome.inertia,
            })
        })
    }

    /// Begins a stream: picks the start from `batch`, and takes it in as the first step.
    ///
    /// # Errors
    /// As [`fit_weighted`](Self::fit_weighted).
    pub fn stream<T: Float>(
        &self,
        batch: ArrayView2<T>,
        weights: Option<ArrayView1<f64>>,
    ) -> Result<Stream<T>> {
        let mut random = CounterRandom::new(self.seed);
        self.call()?.with_source(matrix(batch), weights, |source| {
            let exec = source.exec;
            let mut state =
                start_stream(source, &self.options, &mut |_| self.start.to_start(exec), &mut random)?;
            state.step(source, None, self.options.reassignment_ratio, &mut random)?;
            self.to_stream(state, 1, random, exec)
        })
    }

    /// Checks the options.
    pub(crate) fn call(&self) -> Result<Call> {
        self.options.check()?;
        Call::new(self.metric, self.n_threads)
    }

    /// The outcome of a fit, and its labels.
    pub(crate) fn fit_source(
        &self,
        source: &mut LocalSource,
        callbacks: &mut dyn Callbacks,
    ) -> Result<(MiniBatchOutcome, Vec<u32>)> {
        let exec = source.exec;
        let options = MiniBatchOptions { n_init: self.start.runs(self.options.n_init), ..self.options };
        let mut labels = zeros(source.rows.len())?;
        let starts: Starts = &mut |_| self.start.to_start(exec);
        let outcome = fit_batches(source, &options, starts, callbacks, Some(&mut labels))?;
        Ok((outcome, labels))
    }

    fn to_stream<T: Float>(
        &self,
        state: StreamState,
        n_steps: usize,
        random: CounterRandom,
        exec: &Executor,
    ) -> Result<Stream<T>> {
        Ok(Stream {
            model: Model::new(&state.centers, self.metric, self.n_threads, exec)?,
            counts: state.counts,
            rows_since_reassignment: state.rows_since_reassignment,
            reassignment_ratio: self.options.reassignment_ratio,
            n_steps,
            random,
        })
    }
}

struct Listener<'a> {
    random: CounterRandom,
    callback: &'a mut dyn FnMut(&StepRecord) -> ControlFlow<()>,
}

impl Random for Listener<'_> {
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        self.random.uniforms(count)
    }
}

impl Callbacks for Listener<'_> {
    fn on_step(&mut self, record: &StepRecord) -> Result<ControlFlow<()>> {
        Ok((self.callback)(record))
    }
}
