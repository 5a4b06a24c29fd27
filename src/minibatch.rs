//! One step of mini-batch k-means (Sculley, 2010): each centre moves to the mean of all rows it has ever had.

use crate::Metric;
use crate::centers::{Centers, round};
use crate::data::Pick;
use crate::error::{Result, require_shape};
use crate::filter::CodeReview;
use crate::kernel::vectorized;
use crate::metric::cosine;
use crate::predict::Query;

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
    let mut members = vec![Vec::new(); old.len()];
    (0..rows.len())
        .filter(|&row| rows.pull(row) > 0.0)
        .for_each(|row| members[labels[row] as usize].push(row));
    let (mut centers, size) = (Centers::zeroed(old.len(), old.n_features())?, (1 << 12) / old.stride() + 1);
    let values =
        centers.values_mut().chunks_mut(size * old.stride()).zip(old.values().chunks(size * old.stride()));
    let tasks = values.zip(counts.chunks_mut(size).zip(members.chunks(size)));
    team.run(rows.size() + old.values().len(), tasks, <(Vec<_>, Vec<_>)>::default, |(dense, entries), ((new, before), (counts, members))| {
        let clusters = new.chunks_exact_mut(old.stride()).zip(before.chunks_exact(old.stride()));
        vectorized!(team.cpu, _simd => for ((center, before), (count, members)) in clusters.zip(counts.iter_mut().zip(members)) {
            if members.is_empty() {
                center.copy_from_slice(before);
                continue;
            }
            // Shares of the total, rather than sums, cannot overflow.
            let total = members.iter().fold(*count, |total, &row| total + rows.pull(row));
            center.iter_mut().zip(before).for_each(|(value, before)| *value = before * (*count / total) + 0.0);
            for &row in members {
                let share = rows.pull(row) / total;
                if rows.is_sparse() {
                    rows.push_entries(row, entries);
                    entries.drain(..).for_each(|entry| center[entry.column as usize] += share * entry.value);
                } else {
                    let point = rows.gather(team.cpu, Pick::Range(row..row + 1), dense);
                    center.iter_mut().zip(point).for_each(|(value, point)| *value += share * point);
                }
            }
            *count = total;
            if rows.metric == Metric::Cosine && cosine::normalize(team.cpu, center) == 0.0 {
                center.copy_from_slice(before);
            }
            round(center, single);
        });
        Ok(())
    })?;
    Ok(Moved { centers, inertia })
}
