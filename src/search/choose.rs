//! The one place that chooses a codec: from what the caller will do, the shape of the rows, and what has been
//! measured.
//!
//! Every codec gives the same result, so the choice changes only the time. Two things are measured:
//!
//! - **Whether a quantised codec pays.** If its error is as large as the gaps between a row's distances, the
//!   referee's work outweighs what the codes save. One dominant column does that to 8 bits, and so do heavy
//!   tails. To defeat 16 bits, groups of rows must lie very far apart. Such a codec is dropped, and the next
//!   in the list takes over.
//! - **Whether tiles or panels are faster,** for the shapes at which that depends on the processor. That is a
//!   timed trial.
//!
//! `BRISKMEANS_CODEC` pins the choice. The codec that it names is taken wherever it can serve, is never
//! dropped, and nothing is timed.

use super::budget::MIN_BUDGET;
use super::codec::{Encoding, N_CODECS};
use super::index::Index;
use super::scaling::Scaling;
use super::trial::{TRIAL_ROWS, Trial};
use crate::base::{Result, WorkCounts};
use crate::data::{Centers, Rows};
use crate::exec::{CheckMode, Executor};
use crate::kernel::float64::{FEW_FEATURES, padded};
use crate::kernel::tile::TILE;

/// What a caller will do with the encoded rows. Where a use has a number, that is the number of centres.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    /// Score whole tiles against their own candidates.
    Tiles,
    /// The same, and read the rows' float32 coordinates from the tiles.
    Coordinates,
    /// Score single rows against their own panels.
    Panels,
    /// Bound each distance closely, which quantised codecs cannot.
    TightBounds,
    /// Take the scores for distances, with no referee.
    Distances,
    /// Search all centres for scattered rows, which tiles would have to gather.
    ScatteredRows(usize),
    /// Search all centres for all rows, many times over.
    AllRows,
    /// Score all rows against a few candidates for each centre.
    Seeding { n_picked: usize, n_clusters: usize },
    /// Label all rows once.
    Labels(usize),
    /// Label the rows of a query, which may be very few. The centres stay packed for later queries.
    Query(usize),
    /// Rank the nearest centres of a query's rows.
    TopM(usize),
}

/// With fewer rows than this, packing the centres or filling a tile costs more than it saves.
const MIN_FILTERED_ROWS: usize = TILE;
/// If all centres together have at most this many values, the referee alone is faster than panels.
pub(crate) const MAX_UNFILTERED_VALUES: usize = 2048;
/// Up to this many features times centres, gathering rows into tiles costs less than the panels' work for
/// each row.
const MAX_GATHERED_WORK: usize = 3072;
/// With fewer centres, fewer features or fewer values in all centres than these, tiles always beat panels.
const MIN_TIMED_CENTERS: usize = 24;
const MIN_TIMED_FEATURES: usize = 64;
const MIN_TIMED_VALUES: usize = 1 << 13;
/// With at least these, 8-bit panels beat tiles on every processor that has been measured. A query that has had
/// no trial goes by the number of centres.
const MIN_WIDE_CENTERS: usize = 128;
const MIN_WIDE_FEATURES: usize = 96;
const MIN_WIDE_VALUES: usize = 3 << 13;
/// A trial is short and noisy, and on wide rows panels nearly always win. So a wide query takes tiles only
/// if panels were timed to take this many times as long, as when 8 bits cannot resolve its rows.
const WIDE_QUERY_TOLERANCE: f64 = 1.5;
/// The first picks of k-means++ come near many rows, which 8-bit tiles would leave to the referee. After them
/// those tiles are faster, if the rows are wide and four times as many picks are left to pay for encoding them.
const EARLY_PICKS: usize = 64;
const MIN_COARSE_FEATURES: usize = 128;
/// With fewer rows than these, a trial would take too large a share of the time. The timed one repeats its
/// searches.
pub(crate) const MIN_TRIAL_ROWS: usize = 8 * TRIAL_ROWS;
const MIN_TIMED_ROWS: usize = 64 * TRIAL_ROWS;
/// A run's first centres cause more near ties than its later ones. So in a fit, a quantised codec fails its
/// trial only if it costs this many times what it saves.
const START_TOLERANCE: f64 = 2.0;
/// The cycles that it takes to encode one value again in another codec.
const CYCLES_TO_REENCODE: f64 = 4.0;
/// Up to this many features, a thread's encoded rows take a few megabytes, and need no share of the budget.
const MAX_UNBUDGETED_FEATURES: usize = 1 << 16;

/// What has been measured of the codecs on one set of rows.
#[derive(Clone, Copy)]
pub(crate) struct CodecChooser {
    /// The bytes that encoded rows, bounds and the [working space](Self::working_space) may take.
    pub budget: usize,
    records: [Record; N_CODECS],
    /// The time of a search by panels over that by tiles, and the number of centres for which it was
    /// measured.
    timed: Option<(f64, usize)>,
}

/// How a quantised codec has done.
#[derive(Clone, Copy, Default)]
struct Record {
    tried: bool,
    dropped: bool,
    /// The cycles that it has lost against float32, since it was last ahead.
    regret: f64,
}

impl Default for CodecChooser {
    fn default() -> Self {
        Self { budget: MIN_BUDGET, records: Default::default(), timed: None }
    }
}

impl CodecChooser {
    /// The codec for a use, by what is known so far.
    pub fn choose(&self, usage: Use, rows: &Rows, exec: &Executor) -> Encoding {
        if exec.check == CheckMode::Referee {
            return Encoding::NONE;
        }
        let n_features = rows.n_features();
        let is_pinned = |encoding: Encoding| exec.codec == Some(encoding.name);
        // The pinned codec if it is among the wanted ones, and else the first of those that pays.
        let best = |is_wanted: &dyn Fn(Encoding) -> bool| {
            let mut usable =
                Encoding::all().filter(|&encoding| is_wanted(encoding) && (encoding.supports)(rows));
            let pinned = exec.codec.and_then(|_| usable.clone().find(|&encoding| is_pinned(encoding)));
            let pays = |encoding: &Encoding| {
                n_features >= encoding.min_features && !self.has_dropped(*encoding, exec)
            };
            pinned.or_else(|| usable.find(pays)).unwrap_or(Encoding::NONE)
        };
        let tiles = || best(&|encoding| encoding.is_tiled() && n_features <= MAX_UNBUDGETED_FEATURES);
        let has_room = || self.working_space(rows, exec).is_some();
        let panels = || best(&|encoding| encoding.has_panels() && has_room());
        // For a use that can take either layout. Too few rows get neither, and a pinned codec decides the
        // layout.
        let either = |prefers_tiles: bool| {
            if rows.len() < MIN_FILTERED_ROWS {
                return Encoding::NONE;
            }
            let tiles = tiles();
            let takes_tiles = is_pinned(tiles) || (prefers_tiles && !self.has_pinned_panels(rows, exec));
            if takes_tiles && tiles != Encoding::NONE { tiles } else { panels() }
        };
        match usage {
            Use::Tiles => tiles(),
            Use::Panels => panels(),
            Use::TightBounds => {
                best(&|encoding| encoding.has_panels() && !encoding.is_quantized && has_room())
            }
            Use::Coordinates | Use::Distances if n_features > MAX_UNBUDGETED_FEATURES => Encoding::NONE,
            Use::Coordinates => Encoding::float32(true),
            Use::Distances => Encoding::float32(false),
            Use::ScatteredRows(k) => either(
                n_features <= FEW_FEATURES || (n_features <= 64 && n_features * k <= MAX_GATHERED_WORK),
            ),
            Use::AllRows => either(true),
            Use::Seeding { n_picked, n_clusters } => {
                let coarse = Encoding::coarse_tiles();
                let pays = n_picked >= EARLY_PICKS
                    && n_clusters >= 5 * EARLY_PICKS
                    && n_features >= MIN_COARSE_FEATURES
                    && exec.codec.is_none();
                if pays && (coarse.supports)(rows) && !self.has_dropped(coarse, exec) {
                    coarse
                } else {
                    either(true)
                }
            }
            Use::Labels(k) => {
                either(!self.panels_win(k, rows, exec) && self.panel_time(k, rows, exec) >= 1.0)
            }
            // Until a large query has timed the layouts, go by the shape.
            Use::Query(k) => {
                let max_ratio = if is_wide(k, n_features) { WIDE_QUERY_TOLERANCE } else { 1.0 };
                let by_shape = k < MIN_WIDE_CENTERS || !is_worth_timing(k, rows);
                match either(self.timed.map_or(by_shape, |(ratio, _)| ratio >= max_ratio)) {
                    tiles if tiles.is_tiled() => tiles,
                    _ => self.choose(Use::TopM(k), rows, exec),
                }
            }
            Use::TopM(k) if k * padded(n_features) <= MAX_UNFILTERED_VALUES && exec.codec.is_none() => {
                Encoding::NONE
            }
            // The error of sparse rows does not grow with their width, and a model packs its panels only
            // once. So here rows of any width get panels, as long as one panel fits the budget.
            Use::TopM(_) if rows.is_sparse() && n_features * size_of::<[f32; 16]>() <= self.budget => {
                best(&Encoding::has_panels)
            }
            Use::TopM(_) => panels(),
        }
    }

    /// The same for a fit, after those trials on a sample of its rows that bear on the choice and are still
    /// due.
    pub fn choose_by_trial(
        &mut self,
        usage: Use,
        rows: &Rows,
        index: &Index,
        centers: &Centers,
        exec: &Executor,
    ) -> Result<Encoding> {
        if let Use::Labels(_) = usage {
            self.time_for_fit(rows, index, centers, exec)?;
        }
        loop {
            let encoding = self.choose(usage, rows, exec);
            // A whole pass with a codec that fails costs as much as ten with one that works.
            let is_untried = self.record(encoding).is_some_and(|record| !record.tried);
            if !is_untried || rows.len() < MIN_TRIAL_ROWS || centers.len() < 2 {
                return Ok(encoding);
            }
            self.try_codec(encoding, &Trial { rows, index, centers, exec, is_query: false }, 1)?;
        }
    }

    /// Times both layouts for a fit, if panels may win, so that [`panel_time`](Self::panel_time) is known.
    pub fn time_for_fit(
        &mut self,
        rows: &Rows,
        index: &Index,
        centers: &Centers,
        exec: &Executor,
    ) -> Result<()> {
        if self.panels_win(centers.len(), rows, exec) {
            return Ok(());
        }
        self.time_layouts(&Trial { rows, index, centers, exec, is_query: false }, MIN_TIMED_ROWS)
    }

    /// What a sample of one query's rows says for all queries of a model. No passes follow that could correct
    /// a wrong choice, so a quantised codec for tiles that gives the referee more than one cost a row is
    /// timed against its successor.
    pub fn for_queries(rows: &Rows, index: &Index, centers: &Centers, exec: &Executor) -> Result<Self> {
        let (mut chooser, trial) = (Self::default(), &Trial { rows, index, centers, exec, is_query: true });
        let tiles = chooser.choose(Use::Tiles, rows, exec);
        if tiles.is_quantized
            && exec.codec.is_none()
            && trial.run(tiles, 1)?.0.referee_distances > TRIAL_ROWS as u64
        {
            chooser.records[tiles.0].dropped = true;
            let successor = chooser.choose(Use::Tiles, rows, exec);
            chooser.records[tiles.0].dropped = trial.run(successor, 3)?.1 < trial.run(tiles, 3)?.1;
        }
        chooser.time_layouts(trial, MIN_TRIAL_ROWS)?;
        Ok(chooser)
    }

    /// The time of a search of `n_clusters` centres by panels, over that by tiles. It is infinite if it was
    /// not measured, and zero if a codec for panels is pinned.
    pub fn panel_time(&self, n_clusters: usize, rows: &Rows, exec: &Executor) -> f64 {
        match self.timed {
            _ if self.has_pinned_panels(rows, exec) => 0.0,
            Some((ratio, timed_clusters)) if timed_clusters == n_clusters => ratio,
            _ => f64::INFINITY,
        }
    }

    /// Whether a fit takes 8-bit panels with no trial: its shape [`is_wide`], and that codec can serve it.
    pub fn panels_win(&self, n_clusters: usize, rows: &Rows, exec: &Executor) -> bool {
        is_wide(n_clusters, rows.n_features())
            && self.choose(Use::Panels, rows, exec).is_quantized
            && exec.codec.is_none_or(|_| self.has_pinned_panels(rows, exec))
    }

    fn has_pinned_panels(&self, rows: &Rows, exec: &Executor) -> bool {
        exec.codec.is_some_and(|pinned| pinned == self.choose(Use::Panels, rows, exec).name)
    }

    fn time_layouts(&mut self, trial: &Trial, min_rows: usize) -> Result<()> {
        let Trial { rows, centers, exec, .. } = *trial;
        let is_known = exec.codec.is_some() || self.timed.is_some_and(|(_, timed)| timed == centers.len());
        if is_known || rows.len() < min_rows || !is_worth_timing(centers.len(), rows) {
            return Ok(());
        }
        let [panels, tiles] = [Use::Panels, Use::Tiles].map(|usage| self.choose(usage, rows, exec));
        if tiles != Encoding::NONE {
            let ratio = self.try_codec(panels, trial, 3)? / self.try_codec(tiles, trial, 3)?;
            self.timed = Some((ratio, centers.len()));
        }
        Ok(())
    }

    /// Returns the seconds that the trial took. A codec that loses only narrowly is left for the passes to
    /// judge.
    fn try_codec(&mut self, encoding: Encoding, trial: &Trial, repeats: u64) -> Result<f64> {
        let (work, time) = trial.run(encoding, repeats)?;
        if let Some(record) = self.record(encoding).filter(|_| !trial.is_query) {
            record.tried = true;
            record.dropped |=
                cycles_lost(work, trial.rows) > START_TOLERANCE * cycles_saved(work, trial.rows);
        }
        Ok(time.as_secs_f64())
    }

    /// Takes in the work of a pass. A codec is dropped once it has lost what it costs to switch: to encode
    /// the rows again, and to score all centres in float32, since the bounds are lost too.
    pub fn record_pass(&mut self, encoding: Encoding, work: WorkCounts, rows: &Rows, n_clusters: usize) {
        self.record_work(encoding, work, rows, CYCLES_TO_REENCODE + n_clusters as f64 / 8.0);
    }

    /// The same for one pick of k-means++. An early pick becomes the nearest centre of many rows, whatever
    /// the codec, so early picks are judged leniently.
    pub fn record_pick(&mut self, encoding: Encoding, work: WorkCounts, rows: &Rows, picks_left: usize) {
        self.record_work(encoding, work, rows, CYCLES_TO_REENCODE + picks_left as f64 / 4.0);
    }

    fn record_work(&mut self, encoding: Encoding, work: WorkCounts, rows: &Rows, max_regret_per_value: f64) {
        if let Some(record) = self.record(encoding) {
            record.regret = (record.regret + cycles_lost(work, rows) - cycles_saved(work, rows)).max(0.0);
            if record.regret > rows.read_work() as f64 * max_regret_per_value {
                record.dropped = true;
                self.timed = None;
            }
        }
    }

    pub fn has_dropped(&self, encoding: Encoding, exec: &Executor) -> bool {
        self.records[encoding.0].dropped && exec.codec != Some(encoding.name)
    }

    /// `None` for a codec that is not quantised, and so is never dropped.
    fn record(&mut self, encoding: Encoding) -> Option<&mut Record> {
        encoding.is_quantized.then(|| &mut self.records[encoding.0])
    }

    /// The bytes of the budget that a filter needs for rows of this width, or `None` if they can have no
    /// filter.
    ///
    /// That is one panel of centres, and for dense rows two batches of rows on each thread.
    pub fn working_space(&self, rows: &Rows, exec: &Executor) -> Option<usize> {
        if rows.n_features() <= MAX_UNBUDGETED_FEATURES {
            return Some(0);
        }
        let points = 16 + if rows.is_sparse() { 0 } else { 2 * TILE * exec.threads().count };
        let bytes = points * 4 * rows.n_features();
        (Scaling::supports_width(rows.n_features()) && bytes <= self.budget).then_some(bytes)
    }
}

/// Whether 8-bit panels beat tiles at this shape, with no need for a trial.
fn is_wide(n_clusters: usize, n_features: usize) -> bool {
    n_features >= MIN_WIDE_FEATURES
        && n_clusters >= MIN_WIDE_CENTERS
        && n_features * n_clusters >= MIN_WIDE_VALUES
}

/// Whether panels can beat tiles at this shape, on some processor.
fn is_worth_timing(n_clusters: usize, rows: &Rows) -> bool {
    let n_features = rows.n_features();
    n_clusters >= MIN_TIMED_CENTERS
        && n_features >= MIN_TIMED_FEATURES
        && n_clusters * n_features >= MIN_TIMED_VALUES
}

/// Roughly the cycles that the referee took, and the low plane at a quarter of its time.
fn cycles_lost(work: WorkCounts, rows: &Rows) -> f64 {
    (work.referee_distances + work.rescored_distances / 4) as f64 * (0.7 * rows.n_features() as f64 + 120.0)
}

/// Roughly the cycles that quantised codes saved against float32, in arithmetic and in reading rows.
fn cycles_saved(work: WorkCounts, rows: &Rows) -> f64 {
    (work.filter_distances as f64 / 13.0 + work.rows_visited as f64 / 4.0) * rows.n_features() as f64
}
