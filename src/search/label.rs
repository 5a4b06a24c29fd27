//! The search of all centres for all rows, on all threads.

use super::admission::Admission;
use super::context::SearchContext;
use super::search::{Search, SearchScratch};
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::centers::Centers;
use crate::exact::referee::Referee;
use crate::exec::executor::blocks;
use crate::kernel::scan::RowList;

/// Writes each row's nearest centre.
pub(crate) fn label_rows(
    context: SearchContext,
    centers: &Centers,
    labels: &mut [u32],
) -> Result<WorkCounts> {
    let search = Search::new(context, centers, &Search::grouping(&context, centers)?)?;
    label_admitted_rows(&search, centers, None, labels)
}

/// The same for rows that nothing has checked yet, if there is an `admission` for them.
pub(crate) fn label_admitted_rows(
    search: &Search,
    centers: &Centers,
    admission: Option<&Admission>,
    labels: &mut [u32],
) -> Result<WorkCounts> {
    let context @ SearchContext { rows, exec, .. } = search.context;
    let size = context.block_size(centers.len());
    let new_state = || (SearchScratch::default(), Referee::new(rows, centers, exec), RowList::default());
    let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size));
    let work = rows.size().saturating_mul(centers.len().div_ceil(8));
    let threads = exec.par_fold(work, tasks, new_state, |(scratch, referee, list), (block, labels)| {
        Admission::admit(admission, rows, block.clone(), exec)?;
        list.set(0..block.len())?;
        if rows.lengths.is_some() {
            labels.fill(0);
            list.retain(|row| !rows.is_zero_row(block.start + row));
        }
        search.nearest(scratch, referee, block, list, move |row, found| labels[row] = found.label)
    })?;
    let work = |(scratch, referee, _): &(SearchScratch, Referee, _)| WorkCounts {
        filter_distances: scratch.distances(),
        referee_distances: referee.evaluations,
        ..WorkCounts::default()
    };
    Ok(threads.iter().map(work).sum())
}
