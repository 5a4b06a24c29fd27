//! The sum of squared distances from rows to the exact means of any grouping of them.

use crate::centers::Centers;
use crate::data::{Rows, Survey};
use crate::error::{Result, require, require_shape, require_unchanged};
use crate::price::Labels;
use crate::source::Queries;
use crate::team::{Team, blocks};
use crate::update::{Grid, Ledger, SharedTotals, Totals, UNLABELLED};

/// `labels` are below `n_groups`.
pub(crate) fn scatter(
    rows: &Rows,
    survey: &Survey,
    labels: &[u32],
    n_groups: usize,
    team: &Team,
) -> Result<f64> {
    require_shape("labels", labels.len(), rows.len())?;
    require(labels.iter().all(|&label| (label as usize) < n_groups), "A label is past the last group.")?;
    survey.check_sum(survey.largest_cost(), 1)?;
    let mut totals = Totals::new(Grid::new(survey), n_groups)?;
    let shared = SharedTotals::new(&mut totals, None)?;
    let ledgers = team.run(rows.size(), blocks(0..rows.len(), 1024), Ledger::default, |ledger, block| {
        ledger.reserve(block.len())?;
        block.for_each(|row| ledger.relabel(row, &mut { UNLABELLED }, labels[row]));
        ledger.post(rows, &shared, team)
    })?;
    ledgers.into_iter().for_each(|ledger| ledger.close(&shared));
    let mut means = Centers::zeroed(n_groups, rows.n_features())?;
    for (record, mean) in totals.iter().zip(means.iter_mut()).filter(|(record, _)| Grid::size(record) > 0) {
        team.checkpoint()?;
        totals.grid.mean(record, mean, team)?;
    }
    let reply = Queries { rows, team, first_row: 0 }.score(&means, Labels { labels, place: None }, false)?;
    require_unchanged(reply.sum.to_f64())
}
