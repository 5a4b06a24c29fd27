//! Tries a codec on a few rows, to see what it costs on this data and this processor.

use std::time::{Duration, Instant};

use super::codec::Encoding;
use super::context::SearchContext;
use super::encoded_rows::EncodedRows;
use super::index::Index;
use super::sink::nearest::SearchScratch;
use super::sink::top_m::{Ranked, TopMScratch};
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
    /// A query labels rows by ranking them if the codec has panels, so that is what its trial must time.
    pub is_query: bool,
}

impl Trial<'_> {
    /// Searches all centres for [`TRIAL_ROWS`] evenly spaced rows. Returns the work of one search, and the
    /// shortest time of the `repeats`, which leaves out encoding the rows and packing the centres.
    pub fn run(&self, encoding: Encoding, repeats: u64) -> Result<(WorkCounts, Duration)> {
        let Self { rows, index, centers, exec, is_query } = *self;
        let spaced = (0..TRIAL_ROWS).map(|row| ((2 * row + 1) * rows.len() / (2 * TRIAL_ROWS)) as u32);
        let sample = rows.select(spaced.collect(), exec)?;
        let (rows, scaling) = (&rows.view(&sample), &index.scaling);
        index.check_range(rows, 0..TRIAL_ROWS, exec)?;
        let encoded_rows = &EncodedRows::new(encoding, rows, scaling, usize::MAX, exec)?;
        let search = index.search(SearchContext { rows, scaling, encoded_rows, exec }, centers)?;
        // Under cosine a zero row ties with every centre, and no search is made for it.
        let list = Vec::from_iter((0..TRIAL_ROWS as u32).filter(|&row| !rows.is_zero_row(row as usize)));
        let (mut scratch, mut ranking) = (SearchScratch::default(), TopMScratch::default());
        let mut referee = Referee::new(rows, centers, exec);
        let mut time = Duration::MAX;
        for _ in 0..repeats {
            let began = Instant::now();
            if is_query && encoding.has_panels() {
                search.top_m(
                    &mut ranking,
                    &mut referee,
                    0..TRIAL_ROWS,
                    &list,
                    Ranked::Label,
                    &mut |_, _, _| Ok(()),
                )?;
            } else {
                search.nearest(&mut scratch, &mut referee, 0..TRIAL_ROWS, &list, |_, _| ())?;
            }
            time = time.min(began.elapsed());
        }
        let work = WorkCounts {
            // Fewer than sixteen centres take as long as sixteen.
            filter_distances: (scratch.distances() / repeats).max(16 * TRIAL_ROWS as u64),
            referee_distances: referee.evaluations / repeats,
            rows_visited: TRIAL_ROWS as u64,
            ..WorkCounts::default()
        };
        Ok((work, time))
    }
}
