//! The update of mini-batch k-means: each centre moves to the mean of all rows that it has ever had.
//!
//! ```text
//! total = count + sum_i weight[i], over the batch's rows i of this centre
//! center = center * (count / total) + sum_i row[i] * (weight[i] / total)
//! count = total
//! ```
//!
//! These sums are rounded. One thread adds a centre's rows, in the batch's order, so threads change no bit.

use super::members::Members;
use crate::base::{Entry, Error, Result};
use crate::data::{Centers, RowSet, Rows, is_finite, round_to_dtype};
use crate::exec::{Executor, blocks};
use crate::kernel::float64;
use crate::kernel::vectorized;
use crate::metric::Metric;

/// Returns the centres after a batch of labelled rows, and adds the rows' weights to `counts`.
pub(crate) fn update_running_means(
    rows: &Rows,
    labels: &[u32],
    old: &Centers,
    counts: &mut [f64],
    float32: bool,
    exec: &Executor,
) -> Result<Centers> {
    let members = Members::new(rows, labels, old.len(), exec)?;
    let mut centers = Centers::zeroed(old.len(), old.n_features())?;
    let size = (1 << 12) / old.stride() + 1;
    let values = centers.values_mut().chunks_mut(size * old.stride());
    let tasks = blocks(0..old.len(), size).zip(values.zip(counts.chunks_mut(size)));
    let work = rows.read_work() + old.values().len();
    exec.par_fold(work, tasks, Scratch::default, |scratch, (clusters, (values, counts))| {
        for (cluster, (center, count)) in clusters.zip(values.chunks_exact_mut(old.stride()).zip(counts)) {
            center.copy_from_slice(old.get(cluster));
            if members.of(cluster).is_empty() {
                continue;
            }
            *count = scratch.add_to_mean(rows, members.of(cluster), center, *count, exec)?;
            if rows.metric == Metric::Cosine && float64::normalize(exec.cpu, center).is_zero() {
                center.copy_from_slice(old.get(cluster));
            }
            round_to_dtype(center, float32);
            if !is_finite(center) {
                return Err(Error::Changed);
            }
        }
        Ok(())
    })?;
    Ok(centers)
}

/// One thread's scratch space.
#[derive(Default)]
struct Scratch {
    dense: Vec<f64>,
    entries: Vec<Entry>,
}

impl Scratch {
    /// Updates `mean`, which is of rows of total weight `count`, to include the `members`. Returns the new
    /// total weight.
    fn add_to_mean(
        &mut self,
        rows: &Rows,
        members: &[u32],
        mean: &mut [f64],
        count: f64,
        exec: &Executor,
    ) -> Result<f64> {
        let members = members.iter().map(|&row| row as usize);
        let mut poller = exec.poller();
        let work = rows.row_work();
        let total = members.clone().fold(count, |total, row| total + rows.effective_weight(row));
        if !total.is_finite() {
            return Err(Error::TooLarge);
        }
        let sparse = rows.is_sparse();
        // Dividing each weight by the total first keeps the sum from overflowing. Adding zero turns -0 into
        // 0, so that sparse rows, which skip their zeros, give the bits of dense ones.
        vectorized!(exec.cpu, |_simd| {
            mean.iter_mut().for_each(|value| *value = *value * (count / total) + 0.0);
            for row in members {
                poller.tick(work)?;
                let fraction = rows.effective_weight(row) / total;
                if sparse {
                    rows.push_entries(row, &mut self.entries)?;
                    self.entries
                        .drain(..)
                        .for_each(|entry| mean[entry.column as usize] += fraction * entry.value);
                } else {
                    let point = rows.gather(exec.cpu, RowSet::Range(row..row + 1), &mut self.dense)?;
                    mean.iter_mut().zip(point).for_each(|(value, point)| *value += fraction * point);
                }
            }
            Ok(total)
        })
    }
}
