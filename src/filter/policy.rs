//! Which encoding rows get, and when 8-bit codes give way to float32.
//!
//! Where the codes decide too little, the referee costs more than they save. One dominant column does that,
//! and so do heavy tails.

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
use crate::exec::config::CheckMode;
use crate::exec::executor::Executor;
use crate::kernel::float64::FEW_FEATURES;
use crate::kernel::int8;
use crate::kernel::tile;

/// With fewer rows, packing the centres costs more than the referee.
const MIN_FILTERED_ROWS: usize = 16;
/// Up to so many features times centres, the work that panels spend on each row outweighs what codes save.
const MAX_TILE_WORK: usize = 3072;
const TRIAL_ROWS: usize = 64;
/// A start is harder than later centres, so codes fail their trial only if they cost this many
/// times what they save.
const TRIAL_PATIENCE: f64 = 2.0;
/// For each element of the rows.
const CYCLES_TO_REENCODE: f64 = 4.0;
/// Up to this many features, a thread's encoded rows take a few megabytes, and need no share of the budget.
const MAX_UNBUDGETED_FEATURES: usize = 1 << 16;
/// The default budget is never less.
pub(crate) const MIN_BUDGET: usize = 256 << 20;

/// How 8-bit codes have done on one set of rows.
#[derive(Clone, Copy)]
pub(crate) struct EncodingPolicy {
    /// The bytes that encoded rows, bounds and the [working space](Self::working_space) may take.
    pub budget: usize,
    failed: bool,
    tried: bool,
    /// The cycles that codes have lost against floats, since they last did better.
    regret: f64,
}

impl Default for EncodingPolicy {
    fn default() -> Self {
        Self { budget: MIN_BUDGET, failed: false, tried: false, regret: 0.0 }
    }
}

impl EncodingPolicy {
    /// The bytes of the budget that any filter needs for rows of this width. `None` if no filter can be had.
    ///
    /// That is one panel of centres, and for dense rows a tile of rows on each thread.
    pub fn working_space(&self, rows: &Rows, exec: &Executor) -> Option<usize> {
        if rows.n_features() <= MAX_UNBUDGETED_FEATURES {
            return Some(0);
        }
        let points = 16 + if rows.is_sparse() { 0 } else { tile::TILE * exec.threads().count };
        let bytes = points * 4 * rows.n_features();
        (Scaling::supports_width(rows.n_features()) && bytes <= self.budget).then_some(bytes)
    }

    /// The encoding for panels of centres.
    pub fn panel_encoding(&self, rows: &Rows, exec: &Executor) -> Encoding {
        if self.working_space(rows, exec).is_none() {
            return Encoding::None;
        }
        let quantizable = rows.metric.is_squared()
            && (FEW_FEATURES + 1..=int8::MAX_INT8_FEATURES).contains(&rows.n_features());
        match (rows.is_sparse(), quantizable && !self.failed) {
            (true, _) => Encoding::Sparse,
            (false, true) => Encoding::Int8,
            (false, false) => Encoding::F32Panels,
        }
    }

    /// The encoding for a search of all centres.
    pub fn search_encoding(&self, rows: &Rows, n_clusters: usize, exec: &Executor) -> Encoding {
        let n_features = rows.n_features();
        let narrow = n_features <= tile::MAX_TILE_FEATURES && n_features * n_clusters <= MAX_TILE_WORK;
        if exec.check == CheckMode::Referee || rows.len() < MIN_FILTERED_ROWS {
            Encoding::None
        } else if n_features <= FEW_FEATURES || (narrow && !rows.is_sparse()) {
            Encoding::F32Tiles
        } else {
            self.panel_encoding(rows, exec)
        }
    }

    /// Tries the codes on a sample, once, since a whole pass of bad codes costs as much as ten good ones.
    /// A narrow loss is left for [`record_pass`](Self::record_pass) to confirm.
    pub fn try_int8(
        &mut self,
        rows: &Rows,
        scaling: &Scaling,
        centers: &Centers,
        exec: &Executor,
    ) -> Result<()> {
        if self.tried
            || rows.len() < 8 * TRIAL_ROWS
            || self.search_encoding(rows, centers.len(), exec) != Encoding::Int8
        {
            return Ok(());
        }
        let spaced = (0..TRIAL_ROWS).map(|index| ((2 * index + 1) * rows.len() / (2 * TRIAL_ROWS)) as u32);
        let sample = rows.select(spaced.collect(), exec)?;
        let sampled = rows.view(&sample);
        let encoded_rows = EncodedRows::new(Encoding::Int8, &sampled, scaling, 0, exec)?;
        let context = SearchContext { rows: &sampled, scaling, encoded_rows: &encoded_rows, exec };
        let grouping = Search::grouping(&context, centers)?;
        let list = Vec::from_iter(0..TRIAL_ROWS as u32);
        let mut scratch = SearchScratch::default();
        let mut referee = Referee::new(&sampled, centers, exec);
        let search = Search::new(context, centers, &grouping)?;
        search.nearest(&mut scratch, &mut referee, 0..TRIAL_ROWS, &list, |_, _| ())?;
        let work = WorkCounts {
            filter_distances: scratch.shortlist.distances.max(16 * TRIAL_ROWS as u64),
            referee_distances: referee.evaluations,
            rows_visited: TRIAL_ROWS as u64,
            ..WorkCounts::default()
        };
        self.tried = true;
        self.failed = cycles_lost(work, rows) > TRIAL_PATIENCE * cycles_saved(work, rows);
        Ok(())
    }

    /// Takes in a pass over the codes. They fail once their regret exceeds `patience` cycles
    /// for each element.
    pub fn record_pass(&mut self, work: WorkCounts, rows: &Rows, patience: f64) {
        self.regret = (self.regret + cycles_lost(work, rows) - cycles_saved(work, rows)).max(0.0);
        self.failed |= self.regret > rows.size() as f64 * patience;
    }

    /// What it costs to encode the rows again, and then to score all centres in floats.
    pub fn patience_in_passes(n_clusters: usize) -> f64 {
        CYCLES_TO_REENCODE + n_clusters as f64 / 8.0
    }

    /// Early candidates take many rows, and the picks to come make up for that.
    pub fn patience_in_seeding(picks_left: usize) -> f64 {
        CYCLES_TO_REENCODE + picks_left as f64 / 4.0
    }
}

/// Roughly the cycles that the referee took.
fn cycles_lost(work: WorkCounts, rows: &Rows) -> f64 {
    work.referee_distances as f64 * (0.7 * rows.n_features() as f64 + 120.0)
}

/// Roughly the cycles that codes saved against floats, in arithmetic and in reading rows.
fn cycles_saved(work: WorkCounts, rows: &Rows) -> f64 {
    (work.filter_distances as f64 / 13.0 + work.rows_visited as f64 / 4.0) * rows.n_features() as f64
}
