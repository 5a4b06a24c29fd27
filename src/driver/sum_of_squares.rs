//! The sum of squared distances from rows to the exact means of any grouping of them.

use crate::base::error::{Result, require, require_shape, require_unchanged};
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::data::stats::Stats;
use crate::exact::costs::Labels;
use crate::exec::executor::Executor;
use crate::source::scans::RowScans;
use crate::update::fixed_point::FixedPoint;
use crate::update::label_changes::SharedSums;
use crate::update::sums::ClusterSums;

/// `labels` are below `n_groups`.
pub(crate) fn within_sum_of_squares(
    rows: &Rows,
    stats: &Stats,
    labels: &[u32],
    n_groups: usize,
    exec: &Executor,
) -> Result<f64> {
    require_shape("labels", labels.len(), rows.len())?;
    require(labels.iter().all(|&label| (label as usize) < n_groups), "A label is past the last group.")?;
    stats.check_sum(stats.max_cost(), 1)?;
    let mut sums = ClusterSums::new(FixedPoint::new(stats), n_groups)?;
    SharedSums::new(&mut sums, None)?.add_rows(rows, labels, exec)?;
    let mut means = Centers::zeroed(n_groups, rows.n_features())?;
    for (record, mean) in sums.iter().zip(means.iter_mut()).filter(|(record, _)| FixedPoint::size(record) > 0)
    {
        exec.checkpoint()?;
        sums.format.mean(record, mean, exec)?;
    }
    let response =
        RowScans { rows, exec, first_row: 0 }.inertia(&means, Labels { labels, positions: None })?;
    require_unchanged(response.sum.to_f64())
}
