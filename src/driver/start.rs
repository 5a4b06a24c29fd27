//! From the user's wish for a start to centres that passes can begin from.

use super::hierarchical::hierarchical;
use super::scalable::scalable_plus_plus;
use crate::base::error::{Error, Result, require, require_shape};
use crate::data::centers::Centers;
use crate::data::stats::Stats;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::seed::init::Init;
use crate::seed::optimal::optimal_centers;
use crate::source::protocol::Source;

pub(crate) enum Start {
    Init(Init),
    Given(Centers),
}

/// Gives each run's start. The argument lists the matrix rows that the start is for, if those are a sample.
pub(crate) type Starts<'a> = &'a mut dyn FnMut(Option<&[u32]>) -> Result<Start>;

impl Start {
    /// Picks the centres or checks the given ones, and [normalises and rounds](Centers::into_start) them.
    pub fn into_centers(
        self,
        source: &mut dyn Source,
        n_clusters: usize,
        callbacks: &mut dyn Callbacks,
        exec: &Executor,
    ) -> Result<Centers> {
        let centers = match self {
            Self::Given(centers) => centers,
            Self::Init(Init::KMeansPlusPlus) => source.plus_plus(n_clusters, callbacks)?,
            Self::Init(Init::Random) => source.random_rows(n_clusters, callbacks)?,
            Self::Init(Init::Scalable) => scalable_plus_plus(source, n_clusters, callbacks, exec)?,
            Self::Init(Init::Hierarchical) => hierarchical(source, n_clusters, callbacks, exec)?,
            Self::Init(Init::Optimal) => {
                let refusal = || Error::InvalidOption("init='optimal' cannot be distributed.".into());
                optimal_centers(&source.local().ok_or_else(refusal)?.rows, n_clusters, exec)?
            }
        };
        require_shape("initial centers", centers.len(), n_clusters)?;
        centers.into_start(source.stats().metric, source.stats().float32, exec)
    }
}

pub(super) fn check_counts(n_clusters: usize, n_init: usize) -> Result<()> {
    require(n_clusters > 0, "n_clusters must be at least 1.")?;
    require(n_init > 0, "n_init must be at least 1.")
}

/// Refuses rows that cannot give so many centres, or centres that would not fit in memory.
pub(crate) fn check_seeding(stats: &Stats, n_clusters: usize) -> Result<()> {
    stats.check_fit(n_clusters)?;
    Centers::zeroed(n_clusters, stats.n_features()).map(drop)
}
