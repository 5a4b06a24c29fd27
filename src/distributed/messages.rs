//! What travels between the client and the workers.
//!
//! Late in a run few centres move, so a message leaves out what the workers have already, and names the
//! earlier message that brought it. If that is not the message that a worker last cached, it replies
//! `out_of_sync`, and the client sends the task again in full. So a worker may lose its state, or get a
//! message twice, without harm.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sampling::{RowCount, SamplePlan};
use super::sum_changes::SumChanges;
use crate::assign::Algorithm;
use crate::base::{ExactSum, Result, push, reserve};
use crate::data::{Centers, RowSet};
use crate::exec::Executor;
use crate::source::{Request, Response, add_by_cluster};

/// What a worker is to do. For [`sampling`](super::sampling), rows are grouped by their nearest of the
/// `centers`, and without centres all rows are one group.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Task {
    Request(Request),
    /// Fills the reply's `counts`, and with centres its `costs`.
    Count {
        centers: Option<Arc<Centers>>,
    },
    /// Fills the response's `ranked` with the rows that the plan samples.
    Fetch {
        centers: Option<Arc<Centers>>,
        plan: Arc<SamplePlan>,
    },
}

impl Task {
    /// The centres for which the rows must be labelled first.
    pub fn centers_mut(&mut self) -> Option<&mut Arc<Centers>> {
        match self {
            Self::Request(Request::Assign { centers, .. } | Request::Scan { centers, .. }) => Some(centers),
            Self::Count { centers } | Self::Fetch { centers, .. } => centers.as_mut(),
            Self::Request(_) => None,
        }
    }

    /// Whether the task drops the labels and bounds that earlier tasks left.
    pub fn resets_state(&self) -> bool {
        matches!(self, Self::Request(Request::Assign { new_run: true, .. } | Request::Oversample { .. }))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    pub number: u64,
    /// If this is set, `task` has only the centres that moved, or the candidates that were added, since the
    /// message with this number.
    pub follows: Option<u64>,
    /// The indices of the centres that moved.
    #[serde(with = "crate::base::wire")]
    pub moved: Vec<u32>,
    pub task: Task,
}

/// The reply of one worker, or the merged replies of several.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// Whether a worker lacked what the message left out. The other fields then mean nothing.
    pub out_of_sync: bool,
    /// Whether a worker remembered no earlier message. Such a worker may be losing its state after every
    /// message, so the next one is sent in full.
    pub had_no_state: bool,
    pub response: Response,
    /// For a task with centres: the change in the cluster sums since the message that it `follows`, or else
    /// the sums.
    pub changes: Option<SumChanges>,
    /// The algorithm that labelled one of the shards.
    pub algorithm: Option<Algorithm>,
    #[serde(with = "crate::base::wire")]
    pub counts: Vec<RowCount>,
    /// Each group's weighted sum of costs.
    #[serde(with = "crate::base::wire")]
    pub costs: Vec<ExactSum>,
}

impl Reply {
    pub fn merge(mut self, other: Self, exec: &Executor) -> Result<Self> {
        reserve(&mut self.counts, other.counts.len())?;
        self.counts.extend(other.counts);
        Ok(Self {
            out_of_sync: self.out_of_sync || other.out_of_sync,
            had_no_state: self.had_no_state || other.had_no_state,
            response: self.response.merge(other.response, exec)?,
            changes: match (self.changes, other.changes) {
                (Some(changes), Some(other)) => Some(changes.merge(other, exec)?),
                (changes, other) => changes.or(other),
            },
            algorithm: self.algorithm.or(other.algorithm),
            counts: self.counts,
            costs: add_by_cluster(self.costs, other.costs, ExactSum::merge, exec)?,
        })
    }
}

/// The indices and the values of the `new` centres that differ from the `old` ones in any bit.
pub(super) fn moved_centers(old: &Centers, new: &Centers, exec: &Executor) -> Result<(Vec<u32>, Centers)> {
    let bits = bytemuck::cast_slice::<f64, u64>;
    let mut moved = Vec::new();
    exec.try_for_each(new.stride(), (0..).zip(old.iter().zip(new.iter())), |(center, (old, new))| {
        if bits(old) == bits(new) { Ok(()) } else { push(&mut moved, center) }
    })?;
    let values = Centers::from_rows(&new.as_rows(), RowSet::List(&moved), exec)?;
    Ok((moved, values))
}

/// The inverse of [`moved_centers`].
pub(super) fn after_moves(
    old: &Centers,
    moved: &[u32],
    values: &Centers,
    exec: &Executor,
) -> Result<Centers> {
    let mut new = old.copy(exec)?;
    exec.for_each(new.stride(), moved.iter().zip(values.iter()), |(&center, values)| {
        new.get_mut(center as usize).copy_from_slice(values)
    })?;
    Ok(new)
}
