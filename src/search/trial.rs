//! Tries a codec on a few rows, to see what it costs on this data and this processor.

use std::time::{Duration, Instant};

use super::codec::Encoding;
use super::context::SearchContext;
use super::encoded_rows::EncodedRows;
use super::index::Index;
use super::sink::nearest::SearchScratch;
use crate::base::{Result, WorkCounts};
use crate::data::{Centers, Rows};
use crate::exact::Referee;
use crate::exec::Executor;

pub(super) const TRIAL_ROWS: usize = 64;

pub(super) struct Trial<'a> {
    pub rows: &'a Rows<'a>,
    pub index: &'a Index,
    pub centers: &'a Centers,
    pub exec: &'a Executor<'a>,
    /// A query wants no bounds, which makes its search by panels a different one.
    pub is_query: bool,
}

impl Trial<'_> {
    /// Searches all centres for [`TRIAL_ROWS`] evenly spaced rows. Returns the work of one search, and the
    /// shortest time of the `repeats`, which leaves out encoding the rows and packing the centres.
    pub fn run(&self, encoding: Encoding, repeats: u64) -> Result<(WorkCounts, Duration)> {
        let Self { rows, index, centers, exec, is_query } = *self;
        with_trial_rows(encoding, rows, index, exec, |context, list| {
            let (search, mut scratch) = (index.search(context, centers)?, SearchScratch::default());
            let mut referee = Referee::new(context.rows, centers, exec);
            let mut time = Duration::MAX;
            for _ in 0..repeats {
                let began = Instant::now();
                if is_query {
                    search.label(&mut scratch, &mut referee, 0..TRIAL_ROWS, list, &mut |_, _| ())?;
                } else {
                    search.nearest(&mut scratch, &mut referee, 0..TRIAL_ROWS, list, |_, _| ())?;
                }
                time = time.min(began.elapsed());
            }
            let total = scratch.work(&referee);
            let work = WorkCounts {
                // Fewer than sixteen centres take as long as sixteen.
                filter_distances: (total.filter_distances / repeats).max(16 * TRIAL_ROWS as u64),
                rescored_distances: total.rescored_distances / repeats,
                referee_distances: total.referee_distances / repeats,
                rows_visited: TRIAL_ROWS as u64,
                ..WorkCounts::default()
            };
            Ok((work, time))
        })
    }
}

/// Gives `work` [`TRIAL_ROWS`] evenly spaced rows, encoded, and the list of those to search.
pub(super) fn with_trial_rows<R>(
    encoding: Encoding,
    rows: &Rows,
    index: &Index,
    exec: &Executor,
    work: impl FnOnce(SearchContext, &[u32]) -> Result<R>,
) -> Result<R> {
    let spaced = (0..TRIAL_ROWS).map(|row| ((2 * row + 1) * rows.len() / (2 * TRIAL_ROWS)) as u32);
    let sample = rows.select(spaced.collect(), exec)?;
    let (rows, scaling) = (&rows.view(&sample), &index.scaling);
    index.check_range(rows, 0..TRIAL_ROWS, exec)?;
    let encoded_rows = &EncodedRows::new(encoding, rows, scaling, usize::MAX, exec)?;
    // Under cosine a zero row ties with every centre, and no search is made for it.
    let list = Vec::from_iter((0..TRIAL_ROWS as u32).filter(|&row| !rows.is_zero_row(row as usize)));
    work(SearchContext { rows, scaling, encoded_rows, exec }, &list)
}
