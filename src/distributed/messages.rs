//! What travels between the client and a worker: requests and responses, less what the other side has already.
//!
//! A message that leaves something out names the earlier message that had it. A worker that did not answer that
//! one last says so, and all get the request again in full. So a message may be lost, or arrive twice.

use serde::{Deserialize, Serialize};

use super::sum_changes::SumChanges;
use crate::assign::algorithm::Algorithm;
use crate::base::alloc::push;
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::data::rows::RowSet;
use crate::exec::executor::Executor;
use crate::source::protocol::{Request, Response};

#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    pub number: u64,
    /// The last message with centres or candidates, if `request` has only those that are new since.
    pub follows: Option<u64>,
    /// Which centres those are.
    #[serde(with = "crate::base::wire")]
    pub moved: Vec<u32>,
    pub request: Request,
}

/// That of one worker, or of several merged.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// Whether a worker lacked what the message left out. The rest is then void.
    pub out_of_step: bool,
    /// Whether a worker remembered no earlier message, and so may well not remember this one.
    pub forgetful: bool,
    pub response: Response,
    /// For a request with centres: how the sums changed since the message that it follows, or else from zero.
    pub changes: Option<SumChanges>,
    /// One of the algorithms that assigned the rows.
    pub algorithm: Option<Algorithm>,
}

impl Reply {
    pub fn merge(self, other: Self, exec: &Executor) -> Result<Self> {
        Ok(Self {
            out_of_step: self.out_of_step || other.out_of_step,
            forgetful: self.forgetful || other.forgetful,
            response: self.response.merge(other.response, exec)?,
            changes: match (self.changes, other.changes) {
                (Some(changes), Some(other)) => Some(changes.merge(other, exec)?),
                (changes, other) => changes.or(other),
            },
            algorithm: self.algorithm.or(other.algorithm),
        })
    }
}

/// Which of the `new` centres differ from the `old` in any bit, and their values.
pub(super) fn moved_centers(old: &Centers, new: &Centers, exec: &Executor) -> Result<(Vec<u32>, Centers)> {
    let bits = bytemuck::cast_slice::<f64, u64>;
    let mut moved = Vec::new();
    exec.for_each(new.stride(), (0..).zip(old.iter().zip(new.iter())), |(center, (old, new))| {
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
        new.get_mut(center as usize).copy_from_slice(values);
        Ok(())
    })?;
    Ok(new)
}
