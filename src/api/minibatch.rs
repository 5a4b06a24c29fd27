//! The builder and the result of mini-batch k-means, for data that is too large for full passes or comes as a
//! stream.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use ndarray::{Array1, ArrayView1, ArrayView2};

use super::call::{Call, Listener, StartOption};
use super::model::Model;
use super::setters::setters;
use super::stream::Stream;
use crate::base::{CounterRandom, Result, StepRecord, zeros};
use crate::data::{Float, matrix};
use crate::driver::{MiniBatchOptions, MiniBatchOutcome, Starts, StreamState, fit_batches, start_stream};
use crate::exec::{Callbacks, CurrentCenters, Executor};
use crate::metric::Metric;
use crate::seed::Init;
use crate::source::LocalSource;

pub(super) const DEFAULT_REASSIGNMENT_RATIO: f64 = 0.01;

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
            reassignment_ratio: DEFAULT_REASSIGNMENT_RATIO,
        };
        Self {
            options,
            metric: Metric::default(),
            start: StartOption::Init(Init::default()),
            seed: 0,
            n_threads: None,
        }
    }

    setters! {
        /// How distance is measured.
        metric(metric: Metric) => metric = metric;

        /// How a start is picked from a sample of the rows.
        init(init: Init) => start = StartOption::Init(init);

        /// The seed of the start, the batches and the reassignments.
        seed(seed: u64) => seed = seed;

        /// The number of starts that a fit tries on a sample. Only the best is run.
        n_init(n_init: usize) => options.n_init = n_init;

        /// The size of the sample from which a start is picked. By default that is three batches.
        init_size(n_rows: usize) => options.init_size = Some(n_rows);

        /// A fit draws at most `max_iter` times as many rows as the data has: 100 by default.
        max_iter(max_iter: usize) => options.max_iter = max_iter;

        /// The number of rows that a fit draws, by weight, for a step.
        batch_size(n_rows: usize) => options.batch_size = n_rows;

        /// A fit ends when a step's squared moves add up to at most `tol` times the mean column variance.
        /// Zero, the default, turns that off.
        tol(tol: f64) => options.tol = tol;

        /// A fit ends after `n_steps` consecutive steps in which the smoothed cost did not fall: 10 by
        /// default.
        max_no_improvement(n_steps: Option<usize>) => options.max_no_improvement = n_steps;

        /// A centre with less than `ratio` times the weight of the heaviest moves to a random row: 0.01 by
        /// default.
        reassignment_ratio(ratio: f64) => options.reassignment_ratio = ratio;

        /// The threads of the fit and of its model. Zero, the default, takes all that the process is allowed.
        n_threads(n_threads: usize) => n_threads = NonZeroUsize::new(n_threads);
    }

    /// Starts from these centres, of shape `(n_clusters, n_features)`.
    pub fn start<T: Float>(mut self, centers: ArrayView2<T>) -> Self {
        self.start = StartOption::copy_of(centers);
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
        let callback: &mut dyn FnMut(&StepRecord) -> ControlFlow<()> = &mut callback;
        let mut listener = Listener { random: CounterRandom::new(self.seed), callback };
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

    /// Checks the options, and returns the settings of a call with them.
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

impl Callbacks for Listener<&mut dyn FnMut(&StepRecord) -> ControlFlow<()>> {
    fn on_step(&mut self, record: &StepRecord, _centers: CurrentCenters) -> Result<ControlFlow<()>> {
        Ok((self.callback)(record))
    }
}
