//! Trying an encoding on a few rows, to see what it costs on this data and this processor.

use std::time::{Duration, Instant};

use super::context::SearchContext;
use super::encoded_rows::EncodedRows;
use super::encoding::Encoding;
use super::scaling::Scaling;
use super::search::{Search, SearchScratch};
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::exact::referee::Referee;
use crate::exec::executor::Executor;

pub(super) const TRIAL_ROWS: usize = 64;

/// A search of all centres for [`TRIAL_ROWS`] evenly spaced rows.
pub(super) struct Trial {
    pub work: WorkCounts,
    /// The shortest of its repeats, without encoding the rows and the centres.
    pub time: Duration,
}

impl Trial {
    pub fn run(
        encoding: Encoding,
        rows: &Rows,
        scaling: &Scaling,
        centers: &Centers,
        repeats: u64,
        exec: &Executor,
    ) -> Result<Self> {
        let spaced = (0..TRIAL_ROWS).map(|index| ((2 * index + 1) * rows.len() / (2 * TRIAL_ROWS)) as u32);
        let sample = rows.select(spaced.collect(), exec)?;
        let rows = &rows.view(&sample);
        let encoded_rows = &EncodedRows::new(encoding, rows, scaling, usize::MAX, exec)?;
        let context = SearchContext { rows, scaling, encoded_rows, exec };
        let grouping = Search::grouping(&context, centers)?;
        let search = Search::new(context, centers, &grouping)?;
        let list = Vec::from_iter(0..TRIAL_ROWS as u32);
        let mut scratch = SearchScratch::default();
        let mut referee = Referee::new(rows, centers, exec);
        let mut time = Duration::MAX;
        for _ in 0..repeats {
            let began = Instant::now();
            search.nearest(&mut scratch, &mut referee, 0..TRIAL_ROWS, &list, |_, _| ())?;
            time = time.min(began.elapsed());
        }
        let work = WorkCounts {
            filter_distances: (scratch.distances() / repeats).max(16 * TRIAL_ROWS as u64),
            referee_distances: referee.evaluations / repeats,
            rows_visited: TRIAL_ROWS as u64,
            ..WorkCounts::default()
        };
        Ok(Self { work, time })
    }
}
