//! Which encoding rows get, and when codes give way to float32.
//!
//! Where codes decide too little, the referee costs more than they save. One dominant column does that to
//! 8-bit codes, and so do heavy tails. It takes groups of rows that lie very far apart to defeat 16 bits.

use super::encoding::Encoding;
use super::scaling::Scaling;
use super::trial::{TRIAL_ROWS, Trial};
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::exec::config::CheckMode;
use crate::exec::executor::Executor;
use crate::kernel::float64::FEW_FEATURES;
use crate::kernel::int8;
use crate::kernel::tile;

/// With fewer rows, packing the centres costs more than the referee.
const MIN_FILTERED_ROWS: usize = 16;
/// Up to so many features times centres, the work that panels spend on each row outweighs what codes save.
const MAX_TILE_WORK: usize = 3072;
/// With fewer features, the two words that codes add to a row outweigh those that they save.
const MIN_INT16_FEATURES: usize = 10;
/// With fewer centres or features, the work that panels spend on each row outweighs their narrower codes.
const MIN_RACED_CENTERS: usize = 128;
const MIN_RACED_FEATURES: usize = 64;
/// With fewer rows, a race takes too large a share of the time.
const MIN_RACED_ROWS: usize = 64 * TRIAL_ROWS;
/// A start is harder than later centres, so codes fail their trial only if they cost this many
/// times what they save.
const TRIAL_PATIENCE: f64 = 2.0;
/// For each element of the rows.
const CYCLES_TO_REENCODE: f64 = 4.0;
/// Up to this many features, a thread's encoded rows take a few megabytes, and need no share of the budget.
const MAX_UNBUDGETED_FEATURES: usize = 1 << 16;
/// The default budget is never less.
pub(crate) const MIN_BUDGET: usize = 256 << 20;
const BUDGET_PER_ROW: usize = 64;

/// The budget for rows of which so many bytes are in memory, unless the user sets one.
pub(crate) fn default_budget(n_rows: usize, bytes: usize) -> usize {
    bytes.max(MIN_BUDGET) + BUDGET_PER_ROW * n_rows
}

/// How codes have done on one set of rows.
#[derive(Clone, Copy)]
pub(crate) struct EncodingPolicy {
    /// The bytes that encoded rows, bounds and the [working space](Self::working_space) may take.
    pub budget: usize,
    int8: Record,
    int16: Record,
    /// The time of a search by panels over that by tiles, and the number of centres for which it was measured.
    race: Option<(f64, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Record {
    failed: bool,
    tried: bool,
    /// The cycles that codes have lost against floats, since they last did better.
    regret: f64,
}

impl Default for EncodingPolicy {
    fn default() -> Self {
        Self { budget: MIN_BUDGET, int8: Record::default(), int16: Record::default(), race: None }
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
        let points = 16 + if rows.is_sparse() { 0 } else { 2 * tile::TILE * exec.threads().count };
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
        match (rows.is_sparse(), quantizable && !self.int8.failed) {
            (true, _) => Encoding::Sparse,
            (false, true) => Encoding::Int8,
            (false, false) => Encoding::F32Panels,
        }
    }

    /// The same for a ranking, which bounds each sparse row by its own non-zeros, and so takes any width.
    pub fn ranking_encoding(&self, rows: &Rows, exec: &Executor) -> Encoding {
        let panel_bytes = 16 * 4 * rows.n_features();
        if rows.is_sparse() && panel_bytes <= self.budget {
            Encoding::Sparse
        } else {
            self.panel_encoding(rows, exec)
        }
    }

    /// Whether a search of all centres by panels can be faster than one by tiles.
    pub fn panels_may_win(n_clusters: usize, n_features: usize) -> bool {
        n_clusters >= MIN_RACED_CENTERS && n_features >= MIN_RACED_FEATURES
    }

    /// The encoding for tiles of rows, if they can have one.
    pub fn tile_encoding(&self, rows: &Rows) -> Encoding {
        if rows.is_sparse() || rows.n_features() > MAX_UNBUDGETED_FEATURES {
            Encoding::None
        } else if rows.metric.is_squared() && !self.int16.failed && rows.n_features() >= MIN_INT16_FEATURES {
            Encoding::Int16Tiles
        } else {
            Encoding::F32Tiles
        }
    }

    /// The encoding for a search of all centres for a list of rows, which tiles must gather.
    pub fn search_encoding(&self, rows: &Rows, n_clusters: usize, exec: &Executor) -> Encoding {
        let n_features = rows.n_features();
        let narrow = n_features <= 64 && n_features * n_clusters <= MAX_TILE_WORK;
        if exec.check == CheckMode::Referee || rows.len() < MIN_FILTERED_ROWS {
            Encoding::None
        } else if n_features <= FEW_FEATURES || (narrow && !rows.is_sparse()) {
            self.tile_encoding(rows)
        } else {
            self.panel_encoding(rows, exec)
        }
    }

    /// The encoding for all rows against a few centres.
    pub fn seeding_encoding(&self, rows: &Rows, exec: &Executor) -> Encoding {
        match self.tile_encoding(rows) {
            _ if exec.check == CheckMode::Referee || rows.len() < MIN_FILTERED_ROWS => Encoding::None,
            Encoding::None => self.panel_encoding(rows, exec),
            tiles => tiles,
        }
    }

    /// The encoding for all rows against these centres.
    pub fn labelling_encoding(
        &mut self,
        rows: &Rows,
        scaling: &Scaling,
        centers: &Centers,
        exec: &Executor,
    ) -> Result<Encoding> {
        let encoding = self.seeding_encoding(rows, exec);
        if encoding.is_tiled() && self.panel_time(rows, scaling, centers, exec)? < 1.0 {
            return Ok(self.panel_encoding(rows, exec));
        }
        self.try_codes(encoding, rows, scaling, centers, exec)
    }

    /// The time of a search by panels over that by tiles, as raced on a sample. Infinite where they cannot win.
    pub fn panel_time(
        &mut self,
        rows: &Rows,
        scaling: &Scaling,
        centers: &Centers,
        exec: &Executor,
    ) -> Result<f64> {
        let panels = self.panel_encoding(rows, exec);
        let tiles = self.tile_encoding(rows);
        let large = Self::panels_may_win(centers.len(), rows.n_features()) && rows.len() >= MIN_RACED_ROWS;
        if !large || tiles == Encoding::None {
            return Ok(f64::INFINITY);
        }
        if let Some((ratio, _)) = self.race.filter(|&(_, n_clusters)| n_clusters == centers.len()) {
            return Ok(ratio);
        }
        let mut time = |encoding| {
            let trial = Trial::run(encoding, rows, scaling, centers, 3, exec)?;
            self.record_trial(encoding, trial.work, rows);
            Result::Ok(trial.time.as_secs_f64())
        };
        let ratio = time(panels)? / time(tiles)?;
        self.race = Some((ratio, centers.len()));
        Ok(ratio)
    }

    /// Tries codes on a sample, once, since a whole pass of bad codes costs as much as ten good ones. Returns
    /// the encoding to go on with. A narrow loss is left for [`record_pass`](Self::record_pass) to confirm.
    pub fn try_codes(
        &mut self,
        encoding: Encoding,
        rows: &Rows,
        scaling: &Scaling,
        centers: &Centers,
        exec: &Executor,
    ) -> Result<Encoding> {
        if self.record(encoding).is_some_and(|record| !record.tried)
            && rows.len() >= 8 * TRIAL_ROWS
            && centers.len() > 1
        {
            self.record_trial(encoding, Trial::run(encoding, rows, scaling, centers, 1, exec)?.work, rows);
        }
        Ok(self.successor(encoding))
    }

    /// The encoding itself, or the floats that take its place once it has failed.
    pub fn successor(&self, encoding: Encoding) -> Encoding {
        match encoding {
            Encoding::Int8 if self.int8.failed => Encoding::F32Panels,
            Encoding::Int16Tiles if self.int16.failed => Encoding::F32Tiles,
            _ => encoding,
        }
    }

    fn record(&mut self, encoding: Encoding) -> Option<&mut Record> {
        match encoding {
            Encoding::Int8 => Some(&mut self.int8),
            Encoding::Int16Tiles => Some(&mut self.int16),
            _ => None,
        }
    }

    fn record_trial(&mut self, encoding: Encoding, work: WorkCounts, rows: &Rows) {
        if let Some(record) = self.record(encoding) {
            record.tried = true;
            record.failed |= cycles_lost(work, rows) > TRIAL_PATIENCE * cycles_saved(work, rows);
        }
    }

    /// Takes in a pass. Codes fail once their regret exceeds `patience` cycles for each element.
    pub fn record_pass(&mut self, encoding: Encoding, work: WorkCounts, rows: &Rows, patience: f64) {
        if let Some(record) = self.record(encoding) {
            record.regret = (record.regret + cycles_lost(work, rows) - cycles_saved(work, rows)).max(0.0);
            if record.regret > rows.size() as f64 * patience {
                record.failed = true;
                self.race = None;
            }
        }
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
