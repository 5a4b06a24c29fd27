//! What the entry points share: from a user's arrays and wishes to a source and a start.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use ndarray::{Array2, ArrayView1, ArrayView2};

use crate::assign::algorithm::AssignOptions;
use crate::base::alloc::collect;
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::data::float::{Float, matrix};
use crate::data::matrix::Matrix;
use crate::data::rows::Rows;
use crate::driver::start::Start;
use crate::exec::config::RuntimeConfig;
use crate::exec::executor::Executor;
use crate::exec::pool::Threads;
use crate::metric::Metric;
use crate::search::codec::Encoding;
use crate::seed::init::Init;
use crate::source::local::{LocalSource, Location};
use crate::source::prepared::PreparedData;

/// The settings of one call.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub config: RuntimeConfig,
    pub metric: Metric,
    pub n_threads: Option<NonZeroUsize>,
    pub options: AssignOptions,
    /// Whether a fit with default options follows.
    pub for_fit: bool,
}

impl Call {
    pub fn new(metric: Metric, n_threads: Option<NonZeroUsize>) -> Result<Self> {
        Ok(Self {
            config: RuntimeConfig::from_environment(Encoding::names())?,
            metric,
            n_threads,
            options: AssignOptions::default(),
            for_fit: false,
        })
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
            let mut prepared = if self.for_fit {
                PreparedData::for_fit(&rows, exec)?
            } else {
                PreparedData::new(&rows, None, exec)?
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

/// A builder's start.
#[derive(Clone, Debug)]
pub(crate) enum StartOption {
    Init(Init),
    /// The error of a copy that found no memory waits for the fit.
    Given(Result<Array2<f64>>),
}

impl StartOption {
    pub fn copy_of<T: Float>(centers: ArrayView2<T>) -> Self {
        let shaped = |values| Array2::from_shape_vec(centers.dim(), values).expect("the shape is the length");
        Self::Given(collect(centers.iter().map(|&value| value.into())).map(shaped))
    }

    /// The runs that are worth making, of those that were asked for.
    pub fn runs(&self, n_init: usize) -> usize {
        if matches!(self, Self::Given(_) | Self::Init(Init::Optimal)) { 1 } else { n_init }
    }

    pub fn to_start(&self, exec: &Executor) -> Result<Start> {
        match self {
            Self::Init(init) => Ok(Start::Init(*init)),
            Self::Given(Ok(centers)) => Centers::from_matrix(matrix(centers.view()), exec).map(Start::Given),
            Self::Given(Err(error)) => Err(error.clone()),
        }
    }
}
