//! How the loop sees data: it asks a question, and gets a reply.
//!
//! Replies from disjoint rows merge exactly and in any order, and a question names all that it depends on.
//! So rows may be split over many workers, and a worker may be asked twice or forget its caches.

mod caches;
mod choice;
mod facts;
mod local;
mod queries;
#[cfg(any(test, feature = "python"))]
mod remote;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use caches::{Caches, SketchSlot};
pub(crate) use choice::{Choice, Chosen};
pub(crate) use facts::Facts;
pub(crate) use local::{Local, Residence};
pub(crate) use queries::Queries;
#[cfg(any(test, feature = "python"))]
pub(crate) use remote::Remote;

use crate::centers::Centers;
use crate::data::Survey;
use crate::error::Result;
use crate::fit::Host;
use crate::history::Work;
use crate::seed::Candidates;
use crate::team::Team;
use crate::update::{ExactSum, Medians, Refills, Totals};
use crate::{Algorithm, Init};

pub(crate) trait Source {
    fn survey(&self) -> &Survey;

    /// Refuses an algorithm that cannot run on these rows, or whose bounds do not fit.
    fn check_algorithm(&mut self) -> Result<()>;

    fn ask(&mut self, question: &Question) -> Result<Reply>;

    /// The totals as of the last [`Question::Assign`].
    fn totals(&self) -> &Totals;

    fn totals_mut(&mut self) -> &mut Totals;

    /// A start of a kind that is defined by the rows' order.
    fn start(&mut self, init: Init, n_clusters: usize, host: &mut dyn Host) -> Result<Centers>;

    /// The rows of each cluster, for medians.
    fn medians(&self, refills: &Refills) -> Result<Medians<'_>>;

    /// Keeps the current labels as the fit's result.
    fn keep_labels(&mut self) -> Result<()>;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    /// Label the rows, and bring the totals up to date. `fresh` begins a new run.
    Assign { centers: Arc<Centers>, fresh: bool },
    /// The costliest rows of positive pull and cost, as many as there are centres.
    Costliest { centers: Arc<Centers> },
    /// The inertia, and if asked a fingerprint of each cluster's rows.
    Score { centers: Arc<Centers>, fingerprints: bool },
    /// The pull-weighted sum of squared distances to one point.
    Spread { mean: Centers },
    /// `count` distinct rows, drawn by pull.
    Sample { seed: u64, count: usize },
    /// A step of k-means||, given the candidates of each round so far.
    Oversample { seed: u64, candidates: Arc<Candidates>, step: Oversample },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Oversample {
    /// The sum of the rows' masses.
    Potential,
    /// Each row, with the chance `expected * mass / potential`.
    Draw { expected: f64, potential: f64 },
    /// The pull of the rows nearest to each candidate.
    Weigh,
}

/// Sums that hold weights are in the units of the [scaled](crate::data::WeightScale) weights.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub work: Work,
    pub sum: ExactSum,
    pub chosen: Choice,
    #[serde(with = "crate::wire")]
    pub fingerprints: Vec<u64>,
    pub totals: Option<Totals>,
    /// One of the algorithms that assigned the rows.
    pub algorithm: Option<Algorithm>,
}

impl Reply {
    pub fn merge(mut self, mut other: Self, team: &Team) -> Result<Self> {
        self.work = [self.work, other.work].into_iter().sum();
        self.sum.merge(&other.sum);
        self.algorithm = self.algorithm.or(other.algorithm);
        self.chosen = self.chosen.merge(other.chosen, team)?;
        if self.fingerprints.is_empty() {
            std::mem::swap(&mut self.fingerprints, &mut other.fingerprints);
        }
        self.fingerprints
            .iter_mut()
            .zip(other.fingerprints)
            .for_each(|(sum, other)| *sum = sum.wrapping_add(other));
        match (&mut self.totals, other.totals) {
            (Some(totals), Some(other)) => totals.merge(&other, team)?,
            (totals @ None, other) => *totals = other,
            (Some(_), None) => {}
        }
        Ok(self)
    }

    pub fn merge_all(parts: Vec<Self>, team: &Team) -> Result<Self> {
        parts.into_iter().try_fold(Self::default(), |merged, part| merged.merge(part, team))
    }
}
