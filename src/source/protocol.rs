//! What a driver can ask of rows, wherever they are.
//!
//! Every [`Source`] answers every [`Request`]. Responses from disjoint rows merge exactly and in any order,
//! and a request carries all that its response depends on. So the rows may be split over many workers, and a
//! worker may lose its caches at any time.
//!
//! Some steps cannot be split like that: k-means++, the optimal start, medians and local search. They need a
//! source with [`RandomAccess`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::assign::AssignOptions;
use crate::base::{Error, ExactSum, Result, WorkCounts, require_shape, zeros};
use crate::data::{Centers, RankedRows, Rows, Stats};
use crate::exact::Labels;
use crate::exec::{Callbacks, Executor, blocks};
use crate::seed::CandidateRounds;
use crate::update::{ClusterSums, Medians, Members, Relocations};

/// Rows that answer requests. This is all that Lloyd's method with means, and k-means||, need.
pub(crate) trait Source {
    fn stats(&self) -> &Stats;

    fn options(&self) -> &AssignOptions;

    /// Called before the first start is drawn. Refuses an algorithm that cannot run on these rows, or whose
    /// bounds for `n_clusters` do not fit in memory.
    fn prepare_runs(&mut self, _n_clusters: usize) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, request: &Request) -> Result<Response>;

    /// The cluster sums for the centres of the last request that had any.
    fn sums(&self) -> &ClusterSums;

    fn sums_mut(&mut self) -> &mut ClusterSums;

    /// The same source, if it implements [`RandomAccess`].
    fn random_access(&mut self) -> Option<&mut dyn RandomAccess> {
        None
    }

    /// Labels the rows for `centers`, and updates the sums. No row is read if that has just been done.
    fn label_rows(&mut self, centers: &Arc<Centers>) -> Result<()> {
        self.send(&Request::Assign { centers: centers.clone(), new_run: false }).map(drop)
    }
}

/// A source whose rows and labels this process can read in any order.
pub(crate) trait RandomAccess: Source {
    fn rows(&self) -> Rows<'_>;

    fn exec(&self) -> &Executor<'_>;

    /// The labels for the centres of the last request that had any.
    fn labels(&self) -> Labels<'_>;

    /// The part of the memory budget that the current run does not use.
    fn spare_bytes(&self) -> usize;

    /// The `count` rows that k-means++ picks, beside the `fixed` centres.
    fn plus_plus(
        &mut self,
        fixed: Option<&Centers>,
        count: usize,
        callbacks: &mut dyn Callbacks,
    ) -> Result<Centers>;

    /// Writes the [`labels`](Self::labels), in the order of the rows.
    fn copy_labels(&self, copy: &mut [u32]) -> Result<()> {
        const BLOCK: usize = 1 << 16;
        require_shape("labels", copy.len(), self.rows().len())?;
        let (labels, n_rows) = (self.labels(), copy.len());
        self.exec().par_for_each(
            n_rows,
            blocks(0..n_rows, BLOCK).zip(copy.chunks_mut(BLOCK)),
            |(block, copy)| {
                labels.copy_to(block, copy);
                Ok(())
            },
        )
    }

    /// The rows of each cluster, after empty clusters have taken the rows in `relocations`.
    fn medians(&self, relocations: &Relocations) -> Result<Medians<'_>> {
        let rows = self.rows();
        let mut labels = zeros(rows.len())?;
        self.copy_labels(&mut labels)?;
        relocations.moves(false).for_each(|(moved, _, to)| labels[moved.row as usize] = to);
        let members = Members::new(&rows, &labels, self.sums().iter().len(), self.exec())?;
        Ok(Medians { rows, members, budget: self.spare_bytes() })
    }
}

/// The source's random access, or else the error for the user's `option`, which needs it.
pub(crate) fn require_random_access<'a>(
    source: &'a mut (impl Source + ?Sized),
    option: &str,
) -> Result<&'a mut dyn RandomAccess> {
    source.random_access().ok_or_else(|| Error::InvalidOption(format!("{option} cannot be distributed.")))
}

/// Each variant names the field of the [`Response`] that it fills.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Labels the rows and updates the sums. `new_run` drops the bounds of earlier passes first. Fills
    /// `work`.
    Assign { centers: Arc<Centers>, new_run: bool },
    /// Labels the rows for `centers`, unless that has been done, and then reads them with their labels.
    Scan { centers: Arc<Centers>, scan: Scan },
    /// `sum`: the rows' squared Euclidean distances to `mean`, times their effective weights.
    TotalSumOfSquares { mean: Arc<Centers> },
    /// `ranked`: `count` distinct rows, drawn with a probability proportional to their effective weight.
    Sample { seed: u64, count: usize },
    /// One stage of k-means||, given the candidates of all rounds so far.
    Oversample { seed: u64, n_clusters: usize, candidates: Arc<CandidateRounds>, stage: Oversample },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Scan {
    /// `ranked`: the k active rows of the highest positive cost, from which empty clusters take theirs.
    Costliest,
    /// `sum`: the rows' costs times their weights.
    Inertia,
    /// `fingerprints`: for each cluster, a hash of the set of its rows.
    Fingerprints,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Oversample {
    /// `sum`: the potential, which is the sum of the rows' D² weights.
    Potential,
    /// `ranked`: each row with the probability `expected * d2_weight / potential`.
    Draw { expected: f64, potential: f64 },
    /// `sums`: for each candidate, the effective weight of the rows that are nearest to it.
    Weigh,
}

impl Request {
    /// The centres for which the rows must be labelled before the request is answered.
    pub fn centers(&self) -> Option<&Arc<Centers>> {
        if let Self::Assign { centers, .. } | Self::Scan { centers, .. } = self {
            Some(centers)
        } else {
            None
        }
    }
}

/// The fields that a request does not fill keep their defaults. Weights in `sum` are multiplied by the
/// `WeightScale`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Response {
    pub work: WorkCounts,
    pub sum: ExactSum,
    pub ranked: RankedRows,
    #[serde(with = "crate::base::wire")]
    pub fingerprints: Vec<u64>,
    pub sums: Option<ClusterSums>,
}

impl Response {
    /// The response for the union of two disjoint sets of rows.
    pub fn merge(mut self, other: Self, exec: &Executor) -> Result<Self> {
        self.work = [self.work, other.work].into_iter().sum();
        self.sum.merge(&other.sum);
        self.ranked = self.ranked.merge(other.ranked, exec)?;
        let add = |sum: &mut u64, other: &u64| *sum = sum.wrapping_add(*other);
        self.fingerprints = add_by_cluster(self.fingerprints, other.fingerprints, add, exec)?;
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

/// The element-wise sum of two lists with one entry for each cluster. An empty list stands for zeros.
pub(crate) fn add_by_cluster<T>(
    mut sums: Vec<T>,
    others: Vec<T>,
    add: impl Fn(&mut T, &T),
    exec: &Executor,
) -> Result<Vec<T>> {
    exec.for_each(size_of::<T>() / 8, sums.iter_mut().zip(&others), |(sum, other)| add(sum, other))?;
    Ok(if sums.is_empty() { others } else { sums })
}
