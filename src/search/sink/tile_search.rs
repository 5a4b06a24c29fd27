//! The nearest centre of each row in some tiles. Each tile has its own candidates, which must include its
//! rows' nearest centres.
//!
//! A row's lowest score gives an upper bound on its distance, and from that follows a *threshold*: a centre
//! that scores at least the threshold is farther than the best. If only one centre scores below it, that is
//! the label. Otherwise the row is *disputed*, and [`settle`](crate::search::settle) decides.
//!
//! Each stage runs over a whole batch before the next begins. Within one tile every step waits for the one
//! before, and this way the processor can overlap several tiles.

use bytemuck::Zeroable;
use fearless_simd::{f32x16, i32x16, prelude::*, u32x16};

use crate::base::{Result, ensure_len};
use crate::data::RowSet;
use crate::exact::Referee;
use crate::kernel::tile::{Line, RunningMin, TILE};
use crate::kernel::{set_bits, vectorized};
use crate::search::context::SearchContext;
use crate::search::settle::{Rival, TileDispute};
use crate::search::tiles::centers::TileCenters;
use crate::search::tiles::scan::{ScoredTiles, TileScan, Tiles};

/// What the caller wants beside the labels.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Nothing,
    /// [`TileResult::upper`] and [`TileResult::lower`].
    Bounds,
    /// [`TileSearch::excess`] and [`TileSearch::close_margins`].
    Margins,
}

/// What the search found for the rows of one tile.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct TileResult {
    pub thresholds: Line,
    /// At least the distance to the nearest centre.
    pub upper: Line,
    /// At most the distance to any other candidate.
    pub lower: Line,
    pub labels: [u32; TILE],
    /// A bit for each lane that holds a row. Only the last tile can have spare lanes.
    pub rows: u16,
    /// A bit for each disputed row.
    disputed: u16,
}

/// One thread's search: set up the visits of the `scan`, and [`run`](Self::run) them.
#[derive(Default)]
pub(crate) struct TileSearch {
    pub scan: TileScan,
    /// One for each visit.
    pub results: Vec<TileResult>,
    /// For each entry of the scan's candidates: the least `score - threshold` over the rows for which that is
    /// not negative.
    pub excess: Vec<RunningMin>,
    /// For each entry of the scan's candidates: its least margin over the disputed rows that it lost.
    pub close_margins: Vec<f32>,
    /// The pairs of a row and a centre that were scored so far.
    pub distances: u64,
    rivals: Vec<Rival>,
}

impl TileSearch {
    /// The visits' tiles count from the first of `rows`.
    #[inline(never)]
    pub fn run(
        &mut self,
        context: &SearchContext,
        centers: &TileCenters,
        referee: &mut Referee,
        rows: RowSet,
        wanted: Wanted,
    ) -> Result<()> {
        let Self { scan, results, excess, close_margins, distances, rivals } = self;
        let (cpu, wants_margins) = (context.exec.cpu, wanted == Wanted::Margins);
        ensure_len(results, scan.visits.len())?;
        if wants_margins {
            ensure_len(excess, scan.candidates.len().next_multiple_of(4))?.fill(RunningMin::EMPTY);
            ensure_len(close_margins, scan.candidates.len())?.fill(f32::MAX);
        }
        scan.run(context, centers, Tiles::OfRows(rows.clone()), |scored| {
            let results = &mut results[scored.first..][..scored.visits.len()];
            for (visit, result) in scored.visits.iter().zip(results.iter_mut()) {
                let n_rows = TILE.min(rows.len() - visit.tile as usize * TILE);
                result.rows = u16::MAX >> (TILE - n_rows);
                *distances += (n_rows * visit.span().len()) as u64;
            }
            let row = |index: usize, lane: usize| rows.get(scored.visits[index].tile as usize * TILE + lane);
            let any_disputed =
                vectorized!(cpu, |simd| set_thresholds(simd, centers, scored, results, wanted));
            for (index, result) in results.iter().enumerate().take_while(|_| any_disputed) {
                set_bits(result.disputed.into()).for_each(|lane| referee.prefetch(row(index, lane)));
            }
            vectorized!(cpu, |simd| label(simd, scored, results, wants_margins.then_some(&mut excess[..])));
            for (index, ((visit, scores), result)) in
                scored.iter().zip(results).enumerate().take_while(|_| any_disputed)
            {
                for lane in set_bits(result.disputed.into()) {
                    let (tile, candidates) = (scored.tile(index), &scored.batch.candidates[visit.span()]);
                    let dispute =
                        TileDispute { centers, tile, lane, row: row(index, lane), candidates, scores };
                    result.labels[lane] = dispute.settle(result.thresholds.0[lane], referee, rivals)?;
                    for rival in rivals.iter().filter(|_| wants_margins) {
                        let margin = &mut close_margins[visit.start as usize + rival.position];
                        *margin = margin.min(rival.margin);
                    }
                }
            }
            Ok(())
        })
    }
}

/// Finds each row's threshold, and marks the disputed rows. Returns whether there is any.
#[inline(always)]
fn set_thresholds<S: Simd>(
    simd: S,
    centers: &TileCenters,
    scored: ScoredTiles,
    results: &mut [TileResult],
    wanted: Wanted,
) -> bool {
    let (batch, mut any_disputed) = (scored.batch, 0);
    for ((&visit, [first, second]), result) in batch.visits.iter().zip(scored.lowest).zip(results) {
        let bounds = centers.bounds(simd, batch.tile(visit));
        let upper = bounds.upper(first.load(simd));
        let thresholds = bounds.threshold(upper);
        // A row that another thread overwrote with NaN fails this comparison, and so counts as disputed.
        let decided = second.load(simd).simd_ge(thresholds);
        result.thresholds.store(thresholds);
        result.disputed = !decided.to_bitmask() as u16 & result.rows;
        any_disputed |= result.disputed;
        if wanted == Wanted::Bounds {
            result.upper.store(upper);
            result.lower.store(bounds.lower(decided.select(second.load(simd), first.load(simd))));
        }
    }
    any_disputed != 0
}

/// Labels each row with a candidate that scores below its threshold, or with the first if there is none.
#[inline(always)]
fn label<S: Simd>(
    simd: S,
    scored: ScoredTiles,
    results: &mut [TileResult],
    mut excess: Option<&mut [RunningMin]>,
) {
    for ((visit, scores), result) in scored.iter().zip(results) {
        let candidates = &scored.batch.candidates[visit.span()];
        let thresholds = result.thresholds.load(simd);
        let mut excess = excess.as_mut().map(|excess| &mut excess[visit.span()][..candidates.len()]);
        let mut labels = u32x16::splat(simd, candidates[0]);
        for (position, (scores, &center)) in scores.iter().zip(candidates).enumerate() {
            let over: f32x16<S> = scores.load(simd) - thresholds;
            labels = over.bitcast::<i32x16<S>>().simd_lt(0).select(u32x16::splat(simd, center), labels);
            if let Some(excess) = &mut excess {
                excess[position].include(simd, over);
            }
        }
        labels.store_array(&mut result.labels);
    }
}
