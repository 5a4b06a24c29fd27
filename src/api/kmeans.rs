//! The builder and the result of an ordinary k-means fit.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use ndarray::{Array1, ArrayView1, ArrayView2};

use super::call::{Call, GivenCenters, Listener, StartOption, contiguous};
use super::model::Model;
use super::setters::setters;
use crate::assign::{Algorithm, AssignOptions};
use crate::balanced::{ModelPrices, SizeOptions, fit_balanced};
use crate::base::{CounterRandom, MoveRecord, PassRecord, Result, StopReason, collect, push, zeros};
use crate::data::{Float, Rows, matrix};
use crate::driver::{FitOptions, Outcome, Problems, Refined, Start, Starts, check_seeding, fit};
use crate::exec::{Callbacks, Executor, PassEnd};
use crate::metric::Metric;
use crate::seed::Init;
use crate::source::LocalSource;
use crate::update::Center;

/// The options of a fit. They are checked when it begins.
#[derive(Clone, Debug)]
#[must_use]
pub struct KMeans {
    options: FitOptions,
    assign: AssignOptions,
    metric: Metric,
    start: StartOption,
    fixed: Option<GivenCenters>,
    seed: u64,
    n_threads: Option<NonZeroUsize>,
}

/// What a fit found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit<T> {
    /// The centres.
    pub model: Model<T>,
    /// Each row's nearest centre, or under size limits its cluster in the cheapest assignment that meets
    /// them.
    pub labels: Array1<i32>,
    /// The weighted sum of the rows' costs.
    pub inertia: f64,
    /// Why the passes that gave the centres ended.
    pub stop_reason: StopReason,
    /// The passes of the best run, before any local search.
    pub history: Vec<PassRecord>,
    /// The algorithm that ran: a diagnostic, which may change in any release.
    pub algorithm: Algorithm,
}

/// What the callback of [`KMeans::fit_with_callback`] is told.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The run's number, from 1.
    pub run: usize,
    /// The pass's number within its run or its move, from 1.
    pub iteration: usize,
    /// The pass that has just ended.
    pub pass: PassRecord,
    /// In a [local search](KMeans::local_search), the move that this pass ended. Its other passes are not
    /// reported.
    pub after_move: Option<MoveRecord>,
}

impl KMeans {
    /// One run of at most 300 passes from a k-means++ start, with the seed 0 and a tolerance of 1e-4.
    pub fn new(n_clusters: usize) -> Self {
        Self {
            options: FitOptions::new(n_clusters),
            assign: AssignOptions::default(),
            metric: Metric::default(),
            start: StartOption::Init(Init::default()),
            fixed: None,
            seed: 0,
            n_threads: None,
        }
    }

    setters! {
        /// How distance is measured.
        metric(metric: Metric) => metric = metric;

        /// Means or medians.
        center(center: Center) => options.refine.center = center;

        /// The algorithm, which changes the time and the memory only.
        algorithm(algorithm: Algorithm) => assign.algorithm = algorithm;

        /// How a start is picked.
        init(init: Init) => start = StartOption::Init(init);

        /// The seed of the starts. The same seed gives the same result.
        seed(seed: u64) => seed = seed;

        /// The number of runs, of which the first with the lowest inertia wins.
        n_init(n_init: usize) => options.n_init = n_init;

        /// The maximum number of passes in a run. With 0, the fit keeps the start's centres and labels the
        /// rows once.
        max_iter(max_iter: usize) => options.refine.max_iter = max_iter;

        /// A run ends when the squared moves of the centres add up to at most `tol` times the mean
        /// column variance.
        tol(tol: f64) => options.refine.tol = tol;

        /// Makes the runs on a seeded sample of at most `n_rows` rows. Labels and inertia still cover all
        /// rows.
        max_samples(n_rows: usize) => options.max_samples = Some(n_rows);

        /// Continues from the best run by moving whole centres, until `patience` consecutive moves have each
        /// lowered the inertia by no more than the fraction [`tol`](Self::tol). The result is never worse.
        /// Zero, the default, makes no move.
        ///
        /// ```
        /// use briskmeans::KMeans;
        /// use briskmeans::ndarray::array;
        ///
        /// let data = array![[0.0], [1.0], [10.0], [11.0], [20.0], [21.0]];
        /// let stuck = KMeans::new(3).start(array![[0.0], [1.0], [15.0]].view());
        /// assert_eq!(stuck.fit(data.view())?.inertia, 101.0);
        /// assert_eq!(stuck.local_search(10).fit(data.view())?.inertia, 1.5);
        /// # Ok::<(), briskmeans::Error>(())
        /// ```
        local_search(patience: usize) => options.local_search = patience;

        /// The width of [`Algorithm::PKMeans`]' intervals. Narrow ones skip more rows, and take more memory.
        /// By default it is a tenth of the smallest positive range of a column.
        interval_width(width: f64) => assign.interval_width = Some(width);

        /// The bytes that bounds and encoded rows may take. With fewer, a fit is slower and its result the
        /// same.
        max_memory(bytes: usize) => assign.max_memory = Some(bytes);

        /// The threads of the fit and of its model. Zero, the default, takes all that the process is allowed.
        n_threads(n_threads: usize) => n_threads = NonZeroUsize::new(n_threads);
    }

    /// Starts one run from these centres, of shape `(n_clusters, n_features)`.
    pub fn start<T: Float>(mut self, centers: ArrayView2<T>) -> Self {
        self.start = StartOption::copy_of(centers);
        self
    }

    /// Makes these the first of the `n_clusters` centres. They never move, and the start places the others
    /// around them. A given [`start`](Self::start) has only the others, or begins with these.
    ///
    /// ```
    /// use briskmeans::KMeans;
    /// use briskmeans::ndarray::array;
    ///
    /// let data = array![[0.0], [1.0], [10.0], [11.0]];
    /// let fit = KMeans::new(2).fixed_centers(array![[2.0]].view()).fit(data.view())?;
    /// assert_eq!(fit.model.centers(), array![[2.0], [10.5]]);
    /// # Ok::<(), briskmeans::Error>(())
    /// ```
    pub fn fixed_centers<T: Float>(mut self, centers: ArrayView2<T>) -> Self {
        self.options.refine.n_fixed = centers.nrows();
        self.fixed = (centers.nrows() > 0).then(|| GivenCenters::new(centers));
        self
    }

    /// Clusters `data`, of shape `(n_samples, n_features)`.
    ///
    /// # Errors
    /// If an option is invalid, or the data is empty, not finite, too large or too small.
    pub fn fit<T: Float>(&self, data: ArrayView2<T>) -> Result<Fit<T>> {
        self.fit_with_callback(data, None, |_| ControlFlow::Continue(()))
    }

    /// Clusters `data` with a weight for each row.
    ///
    /// # Errors
    /// As [`fit`](Self::fit), and if a weight is negative or all are zero.
    pub fn fit_weighted<T: Float>(&self, data: ArrayView2<T>, weights: ArrayView1<f64>) -> Result<Fit<T>> {
        self.fit_with_callback(data, Some(weights), |_| ControlFlow::Continue(()))
    }

    /// Clusters `data`, and calls `callback` after each pass of a run and each move of a local search, on
    /// this thread.
    ///
    /// If it breaks, the fit ends with the best run so far, and its labels belong to its centres as always.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    ///
    /// use briskmeans::ndarray::array;
    /// use briskmeans::{KMeans, StopReason};
    ///
    /// let data = array![[0.0], [1.0], [2.0], [3.0], [10.0]];
    /// let kmeans = KMeans::new(2).start(array![[0.0], [1.0]].view());
    /// let fit = kmeans.fit_with_callback(data.view(), None, |progress| {
    ///     if progress.iteration < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    /// })?;
    /// assert_eq!((fit.stop_reason, fit.history.len()), (StopReason::Callback, 2));
    /// # Ok::<(), briskmeans::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`fit_weighted`](Self::fit_weighted).
    pub fn fit_with_callback<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: Option<ArrayView1<f64>>,
        mut callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Fit<T>> {
        self.fit_within(data, weights, None, &mut callback)
    }

    /// The fit of both `KMeans` and `BalancedKMeans`. The latter passes its limits as `sizes`.
    pub(super) fn fit_within<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: Option<ArrayView1<f64>>,
        sizes: Option<&SizeOptions>,
        callback: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Fit<T>> {
        let listener = &mut Listener { random: CounterRandom::new(self.seed), callback: (0, callback) };
        self.call()?.with_source(matrix(data), weights, |source| {
            let (outcome, labels, prices) = self.fit_source(source, sizes, listener)?;
            let mut fit = self.to_fit(outcome, labels, source.exec)?;
            fit.model.prices = prices;
            Ok(fit)
        })
    }

    /// Clusters each of many problems, across all threads. Each fit equals [`fit`](Self::fit) of its problem.
    ///
    /// ```
    /// use briskmeans::ndarray::array;
    /// use briskmeans::{Init, KMeans};
    ///
    /// let problems = array![[[0.0], [1.0], [9.0]], [[0.0], [7.0], [9.0]]];
    /// let fits = KMeans::new(2).init(Init::Optimal).fit_many(problems.outer_iter())?;
    /// assert_eq!((fits[0].inertia, fits[1].inertia), (0.5, 2.0));
    /// # Ok::<(), briskmeans::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an option is invalid, or with [`Error::InProblem`](crate::base::error::Error::InProblem) for the
    /// first problem that fails.
    pub fn fit_many<'a, T: Float>(
        &self,
        problems: impl IntoIterator<Item = ArrayView2<'a, T>>,
    ) -> Result<Vec<Fit<T>>> {
        self.fit_problems(problems.into_iter().map(|data| (data, None)))
    }

    /// The same with a weight for each row of each problem.
    ///
    /// # Errors
    /// As [`fit_many`](Self::fit_many).
    pub fn fit_many_weighted<'a, T: Float>(
        &self,
        problems: impl IntoIterator<Item = (ArrayView2<'a, T>, ArrayView1<'a, f64>)>,
    ) -> Result<Vec<Fit<T>>> {
        self.fit_problems(problems.into_iter().map(|(data, weights)| (data, Some(weights))))
    }

    fn fit_problems<'a, T: Float>(
        &self,
        problems: impl Iterator<Item = (ArrayView2<'a, T>, Option<ArrayView1<'a, f64>>)>,
    ) -> Result<Vec<Fit<T>>> {
        let call = self.call()?;
        let mut given = Vec::new();
        for (data, weights) in problems {
            push(&mut given, (matrix(data), weights.map(contiguous).transpose()?))?;
        }
        let rows =
            &collect(given.iter().map(|(data, weights)| Rows::new(*data, self.metric, weights.as_deref())))?;
        let problems = Problems { rows, options: self.run_options(), assign: self.assign, first: 0 };
        call.with_executor(|exec| {
            problems.fit_each(
                |_, exec| self.next_start(exec),
                || CounterRandom::new(self.seed),
                |_, outcome, labels, exec| self.to_fit(outcome, labels, exec),
                exec,
            )
        })
    }

    fn to_fit<T: Float>(&self, outcome: Outcome, labels: Vec<u32>, exec: &Executor) -> Result<Fit<T>> {
        let Outcome { refined: Refined { passes, inertia, .. }, algorithm } = outcome;
        Ok(Fit {
            model: Model::new(&passes.centers, self.metric, self.n_threads, exec)?,
            labels: bytemuck::cast_vec(labels).into(),
            inertia,
            stop_reason: passes.stop_reason,
            history: passes.history,
            algorithm,
        })
    }

    fn next_start(&self, exec: &Executor) -> Result<Start> {
        let fixed = self.fixed.as_ref().map(|fixed| fixed.to_centers(exec)).transpose()?;
        Ok(self.start.to_start(exec)?.around(fixed))
    }

    fn run_options(&self) -> FitOptions {
        FitOptions { n_init: self.start.runs(self.options.n_init), ..self.options }
    }

    /// The rows that k-means++ picks, for benchmarks.
    #[doc(hidden)]
    pub fn seed_rows<T: Float>(&self, data: ArrayView2<T>) -> Result<Vec<u32>> {
        self.call()?.with_source(matrix(data), None, |source| {
            check_seeding(source.stats, self.options.n_clusters)?;
            source.seeder().plus_plus(self.options.n_clusters, None, &mut CounterRandom::new(self.seed))
        })
    }

    /// Checks the options, and returns the settings of a call with them.
    pub(crate) fn call(&self) -> Result<Call> {
        self.options.check(self.metric)?;
        self.assign.check()?;
        Ok(Call {
            options: self.assign,
            for_fit: Some(self.options),
            ..Call::new(self.metric, self.n_threads)?
        })
    }

    /// The result of the fit, its labels, and with `sizes` its dual prices.
    pub(crate) fn fit_source(
        &self,
        source: &mut LocalSource,
        sizes: Option<&SizeOptions>,
        callbacks: &mut dyn Callbacks,
    ) -> Result<(Outcome, Vec<u32>, Option<ModelPrices>)> {
        let exec = source.exec;
        let mut labels = zeros(source.rows.len())?;
        let starts: Starts = &mut |_| self.next_start(exec);
        let options = &self.run_options();
        let Some(sizes) = sizes else {
            return Ok((fit(source, options, starts, callbacks, &mut labels, exec)?, labels, None));
        };
        let (outcome, prices) = fit_balanced(source, options, sizes, starts, callbacks, &mut labels)?;
        Ok((outcome, labels, Some(prices)))
    }
}

/// The callback is paired with the number of the current run.
impl Callbacks for Listener<(usize, &mut dyn FnMut(&Progress) -> ControlFlow<()>)> {
    fn on_pass(&mut self, &PassEnd { iteration, record: pass, .. }: &PassEnd) -> Result<ControlFlow<()>> {
        let (run, callback) = &mut self.callback;
        *run += usize::from(iteration == 1);
        Ok(callback(&Progress { run: *run, iteration, pass, after_move: None }))
    }

    fn on_move(&mut self, record: &MoveRecord, last: &PassEnd) -> Result<ControlFlow<()>> {
        let (run, callback) = &mut self.callback;
        let PassEnd { iteration, record: pass, .. } = *last;
        Ok(callback(&Progress { run: *run, iteration, pass, after_move: Some(*record) }))
    }
}
