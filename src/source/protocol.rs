//! How a driver sees rows: it sends a request to a [`Source`], and gets a response.
//!
//! Responses from disjoint rows merge exactly and in any order, and a request names all that it depends on,
//! the number of clusters included. So rows may be split over many workers, and a worker may lose its caches.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::census::{ChoicePlan, Count};
use super::local::LocalSource;
use crate::assign::algorithm::AssignOptions;
use crate::base::alloc::reserve;
use crate::base::error::Result;
use crate::base::exact_sum::ExactSum;
use crate::base::history::WorkCounts;
use crate::base::random::Random;
use crate::data::centers::Centers;
use crate::data::ranked::RankedRows;
use crate::data::stats::Stats;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::seed::oversample::CandidateRounds;
use crate::update::median::Medians;
use crate::update::relocation::Relocations;
use crate::update::sums::ClusterSums;

pub(crate) trait Source {
    fn stats(&self) -> &Stats;

    fn options(&self) -> &AssignOptions;

    /// The same source, if its rows are in this process.
    fn local(&mut self) -> Option<LocalSource<'_>> {
        None
    }

    /// Refuses an algorithm that cannot run on these rows, or whose bounds for so many clusters do not fit.
    fn check_algorithm(&mut self, n_clusters: usize) -> Result<()>;

    fn send(&mut self, request: &Request) -> Result<Response>;

    /// The clusters' sums as of the last [`Request::Assign`].
    fn sums(&self) -> &ClusterSums;

    fn sums_mut(&mut self) -> &mut ClusterSums;

    /// `count` rows drawn by effective weight, distinct while any are left.
    fn random_rows(&mut self, count: usize, random: &mut dyn Random) -> Result<Centers>;

    /// The rows that k-means++ picks. Each pick needs prefix sums over all rows, so only a local source can.
    fn plus_plus(&mut self, count: usize, callbacks: &mut dyn Callbacks) -> Result<Centers>;

    /// The rows of each cluster after some relocations. Medians do not merge, so only a local source can.
    fn medians(&self, relocations: &Relocations) -> Result<Medians<'_>>;
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Label the rows, and bring the sums up to date. A `new_run` drops the bounds of earlier passes.
    Assign { centers: Arc<Centers>, new_run: bool },
    /// Gives `ranked`: the costliest active rows of positive cost, as many as there are centres.
    Costliest { centers: Arc<Centers> },
    /// Gives `sum`: the rows' costs to their nearest centres, times their weights.
    Inertia { centers: Arc<Centers> },
    /// Gives `fingerprints`: for each cluster, a hash of the numbers of its rows.
    Fingerprints { centers: Arc<Centers> },
    /// Gives `sum`: the rows' squared Euclidean distances to one point, times their effective weights.
    TotalSumOfSquares { mean: Arc<Centers> },
    /// Gives `ranked`: `count` distinct rows, drawn by effective weight.
    Sample { seed: u64, count: usize },
    /// A stage of k-means||, given the candidates of each round so far.
    Oversample { seed: u64, n_clusters: usize, candidates: Arc<CandidateRounds>, stage: Oversample },
    /// Gives the `counts` and `costs` of the clusters. Without centres all rows are one cluster, with no cost.
    Census { centers: Option<Arc<Centers>> },
    /// Gives `ranked`: the rows that a plan chooses from the clusters of a census.
    Chosen { centers: Option<Arc<Centers>>, plan: Arc<ChoicePlan> },
}

/// The centres of a request, by a reference of the same kind as `$request`.
macro_rules! centers_of {
    ($request:expr) => {
        match $request {
            Request::Assign { centers, .. }
            | Request::Costliest { centers }
            | Request::Inertia { centers }
            | Request::Fingerprints { centers } => Some(centers),
            Request::Census { centers } | Request::Chosen { centers, .. } => centers.into(),
            Request::TotalSumOfSquares { .. } | Request::Sample { .. } | Request::Oversample { .. } => None,
        }
    };
}

impl Request {
    /// The centres for which the rows must be labelled first.
    pub fn centers(&self) -> Option<&Arc<Centers>> {
        centers_of!(self)
    }

    pub fn centers_mut(&mut self) -> Option<&mut Arc<Centers>> {
        centers_of!(self)
    }

    /// Whether the labels and bounds of earlier requests are dropped.
    pub fn ends_run(&self) -> bool {
        matches!(self, Self::Assign { new_run: true, .. } | Self::Oversample { .. })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Oversample {
    /// Gives `sum`: the potential, which is the sum of the rows' D² weights.
    Potential,
    /// Gives `ranked`: each row, with the chance `expected * d2_weight / potential`.
    Draw { expected: f64, potential: f64 },
    /// Gives `sums`: the effective weight of the rows nearest to each candidate.
    Weigh,
}

/// Each request fills the fields that it names. Weights in a `sum` are times the `WeightScale`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Response {
    pub work: WorkCounts,
    pub sum: ExactSum,
    pub ranked: RankedRows,
    #[serde(with = "crate::base::wire")]
    pub fingerprints: Vec<u64>,
    pub sums: Option<ClusterSums>,
    #[serde(with = "crate::base::wire")]
    pub counts: Vec<Count>,
    #[serde(with = "crate::base::wire")]
    pub costs: Vec<ExactSum>,
}

impl Response {
    pub fn merge(mut self, other: Self, exec: &Executor) -> Result<Self> {
        self.work = [self.work, other.work].into_iter().sum();
        self.sum.merge(&other.sum);
        self.ranked = self.ranked.merge(other.ranked, exec)?;
        add_by_cluster(
            &mut self.fingerprints,
            other.fingerprints,
            |sum, other| *sum = sum.wrapping_add(*other),
            exec,
        )?;
        add_by_cluster(&mut self.costs, other.costs, ExactSum::merge, exec)?;
        reserve(&mut self.counts, other.counts.len())?;
        self.counts.extend(other.counts);
        match (&mut self.sums, other.sums) {
            (Some(sums), Some(other)) => sums.merge(&other, exec)?,
            (sums @ None, other) => *sums = other,
            (Some(_), None) => {}
        }
        Ok(self)
    }

    pub fn merge_all(parts: impl IntoIterator<Item = Self>, exec: &Executor) -> Result<Self> {
        parts.into_iter().try_fold(Self::default(), |merged, part| merged.merge(part, exec))
    }
}

/// Either list may be empty, which stands for zeros.
fn add_by_cluster<T>(
    sums: &mut Vec<T>,
    others: Vec<T>,
    add: impl Fn(&mut T, &T),
    exec: &Executor,
) -> Result<()> {
    if sums.is_empty() {
        *sums = others;
        return Ok(());
    }
    exec.for_each(size_of::<T>() / 8, sums.iter_mut().zip(&others), |(sum, other)| {
        add(sum, other);
        Ok(())
    })
}
