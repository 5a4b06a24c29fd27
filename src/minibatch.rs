//! One step of mini-batch k-means (Sculley, 2010): each centre moves to the mean of all rows it has ever had.

use crate::Metric;
use crate::centers::{Centers, is_finite, round};
use crate::data::{Entry, Pick, Rows};
use crate::error::{Error, Result, require_shape};
use crate::filter::CodeReview;
use crate::kernel::vectorized;
use crate::metric::cosine;
use crate::predict::Query;
use crate::team::{Team, blocks};
use crate::update::Members;

pub(crate) struct Moved {
    pub centers: Centers,
    /// The batch's inertia before the move.
    pub inertia: f64,
}

/// Takes in the query's rows. `counts` is the pull that each centre has had, and `single` rounds to float32.
///
/// A centre's rows are added in the batch's order by one thread, so threads do not change a bit.
pub(crate) fn step(query: Query, codes: &mut CodeReview, counts: &mut [f64], single: bool) -> Result<Moved> {
    let Query { rows, centers: old, team, .. } = query;
    require_shape("counts", counts.len(), old.len())?;
    let labels = query.labels(codes)?;
    let inertia = query.inertia(&labels)?;
    let members = Members::new(rows, &labels, old.len(), team)?;
    let (mut centers, size) = (Centers::zeroed(old.len(), old.n_features())?, (1 << 12) / old.stride() + 1);
    let values = centers.values_mut().chunks_mut(size * old.stride());
    let tasks = blocks(0..old.len(), size).zip(values.zip(counts.chunks_mut(size)));
    team.run(
        rows.size() + old.values().len(),
        tasks,
        Mover::default,
        |mover, (clusters, (values, counts))| {
            for (cluster, (center, count)) in clusters.zip(values.chunks_exact_mut(old.stride()).zip(counts))
            {
                let (before, members) = (old.get(cluster), members.of(cluster));
                center.copy_from_slice(before);
                if members.is_empty() {
                    continue;
                }
                *count = mover.take_in(rows, members, center, *count, team)?;
                if rows.metric == Metric::Cosine && cosine::normalize(team.cpu, center) == 0.0 {
                    center.copy_from_slice(before);
                }
                round(center, single);
                if !is_finite(center) {
                    return Err(Error::Changed);
                }
            }
            Ok(())
        },
    )?;
    Ok(Moved { centers, inertia })
}

/// One thread's scratch space.
#[derive(Default)]
struct Mover {
    dense: Vec<f64>,
    entries: Vec<Entry>,
}

impl Mover {
    /// Moves the mean of a weight of `count` so that it takes in the `members`, and returns the new weight.
    fn take_in(
        &mut self,
        rows: &Rows,
        members: &[u32],
        mean: &mut [f64],
        count: f64,
        team: &Team,
    ) -> Result<f64> {
        let (members, mut pace, work) =
            (members.iter().map(|&row| row as usize), team.pace(), rows.row_size());
        let total = members.clone().fold(count, |total, row| total + rows.pull(row));
        if !total.is_finite() {
            return Err(Error::TooLarge);
        }
        let sparse = rows.is_sparse();
        // Shares of the total, rather than sums, cannot overflow.
        vectorized!(team.cpu, _simd => {
            mean.iter_mut().for_each(|value| *value = *value * (count / total) + 0.0);
            for row in members {
                pace.spend(work)?;
                let share = rows.pull(row) / total;
                if sparse {
                    rows.push_entries(row, &mut self.entries)?;
                    self.entries.drain(..).for_each(|entry| mean[entry.column as usize] += share * entry.value);
                } else {
                    let point = rows.gather(team.cpu, Pick::Range(row..row + 1), &mut self.dense)?;
                    mean.iter_mut().zip(point).for_each(|(value, point)| *value += share * point);
                }
            }
            Ok(total)
        })
    }
}
