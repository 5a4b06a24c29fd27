//! What all entry points of the Rust API do first: turn the user's arrays and options into a source and a
//! start.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use ndarray::{Array2, ArrayView1, ArrayView2};

use super::model::shaped;
use crate::assign::AssignOptions;
use crate::base::{CounterRandom, Random, Result, collect};
use crate::data::{Centers, Float, Matrix, Rows, matrix};
use crate::driver::{FitOptions, Start};
use crate::exec::{Executor, RuntimeConfig, Threads};
use crate::metric::Metric;
use crate::search::Encoding;
use crate::seed::Init;
use crate::source::{LocalSource, Location, PreparedData};

/// The settings of one call.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub config: RuntimeConfig,
    pub metric: Metric,
    pub n_threads: Option<NonZeroUsize>,
    pub options: AssignOptions,
    /// The options of the fit that the call makes, if it makes passes over these rows.
    pub for_fit: Option<FitOptions>,
}

impl Call {
    pub fn new(metric: Metric, n_threads: Option<NonZeroUsize>) -> Result<Self> {
        let config = RuntimeConfig::from_environment(Encoding::names())?;
        Ok(Self { config, metric, n_threads, options: AssignOptions::default(), for_fit: None })
    }

    /// Checks the rows, and gives `work` a source over them.
    pub fn with_source<R>(
        &self,
        data: Matrix,
        weights: Option<ArrayView1<f64>>,
        work: impl FnOnce(&mut LocalSource) -> Result<R>,
    ) -> Result<R> {
        let weights = weights.map(contiguous).transpose()?;
        let rows = Rows::new(data, self.metric, weights.as_deref());
        self.with_executor(|exec| {
            let mut prepared = match self.for_fit {
                Some(fit) => PreparedData::for_fit(
                    &rows,
                    Location::Memory,
                    &self.options,
                    fit.clusters_of_passes(),
                    exec,
                )?,
                None => PreparedData::new(&rows, exec)?,
            };
            work(&mut prepared.source(rows, Location::Memory, self.options, exec))
        })
    }

    pub fn with_executor<R>(&self, work: impl FnOnce(&Executor) -> Result<R>) -> Result<R> {
        work(&Executor::new(self.config, &|| Threads::new(self.n_threads), None))
    }
}

pub(super) fn contiguous(weights: ArrayView1<'_, f64>) -> Result<Cow<'_, [f64]>> {
    weights
        .to_slice()
        .map_or_else(|| collect(weights.iter().copied()).map(Cow::Owned), |slice| Ok(Cow::Borrowed(slice)))
}

/// The random numbers of a fit, together with the user's callback.
pub(super) struct Listener<Callback> {
    pub random: CounterRandom,
    pub callback: Callback,
}

impl<Callback> Random for Listener<Callback> {
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        self.random.uniforms(count)
    }
}

/// The start that a builder holds.
#[derive(Clone, Debug)]
pub(crate) enum StartOption {
    Init(Init),
    Given(GivenCenters),
}

/// A copy of a user's centres. A setter cannot fail, so an error in copying them is kept until the fit.
#[derive(Clone, Debug)]
pub(crate) struct GivenCenters(Result<Array2<f64>>);

impl GivenCenters {
    pub fn new<T: Float>(centers: ArrayView2<T>) -> Self {
        Self(collect(centers.iter().map(|&value| value.into())).map(|values| shaped(centers.dim(), values)))
    }

    pub fn to_centers(&self, exec: &Executor) -> Result<Centers> {
        Centers::from_matrix(matrix(self.0.as_ref().map_err(Clone::clone)?.view()), exec)
    }
}

impl StartOption {
    pub fn copy_of<T: Float>(centers: ArrayView2<T>) -> Self {
        Self::Given(GivenCenters::new(centers))
    }

    /// The number of runs to make: `n_init`, or 1 if all runs would have the same start.
    pub fn runs(&self, n_init: usize) -> usize {
        if matches!(self, Self::Given(_) | Self::Init(Init::Optimal)) { 1 } else { n_init }
    }

    pub fn to_start(&self, exec: &Executor) -> Result<Start> {
        match self {
            Self::Init(init) => Ok(Start::Init(*init)),
            Self::Given(centers) => centers.to_centers(exec).map(Start::Given),
        }
    }
}
