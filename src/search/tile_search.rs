//! The search of some tiles, each among candidates that include its rows' nearest centres.
//!
//! A row's lowest score gives an upper bound, and that a *limit*: a centre that scores at least so much is
//! farther. If only one scores less, it is the label. Any other row is [disputed](super::tile_dispute).
//!
//! Each stage runs over many tiles before the next begins, since within one tile every step waits for the last.

use bytemuck::Zeroable;
use fearless_simd::{f32x16, i32x16, prelude::*, u32x16};

use super::context::SearchContext;
use super::tile_centers::TileCenters;
use super::tile_dispute::{Dispute, Runner};
use super::tile_encoder::TileEncoder;
use crate::base::alloc::{ensure_len, push};
use crate::base::error::Result;
use crate::data::rows::RowSet;
use crate::exact::referee::Referee;
use crate::kernel::scan::RowList;
use crate::kernel::tile::{Batch, Least, Line, TILE, Visit};
use crate::kernel::{set_bits, vectorized};

/// A batch ends once it has so many scores, which the first cache holds.
pub(crate) const BATCH_SCORES: usize = 192;
/// Or once its tiles have so many lines, since they may have to be encoded.
pub(crate) const BATCH_LINES: usize = 2048;
/// How many lines ahead tiles are fetched.
const LINES_AHEAD: usize = 48;

/// How many pieces of so many lines to fetch ahead: at least past the other of a pair.
pub(crate) fn fetch_distance(lines: usize) -> usize {
    LINES_AHEAD.div_ceil(lines).max(2)
}

/// What a search finds beside the labels.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Nothing,
    /// [`Found::upper`] and [`Found::lower`].
    Bounds,
    /// [`TileSearch::excess`] and [`TileSearch::close_margins`].
    Margins,
}

/// The outcome of one visit.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Found {
    pub limits: Line,
    /// At least the distance to the nearest centre.
    pub upper: Line,
    /// At most that to any other candidate.
    pub lower: Line,
    pub labels: [u32; TILE],
    /// A bit for each lane that holds a row.
    pub rows: u16,
    /// A bit for each row with several scores below its limit, or with none, as when it was overwritten with NaN.
    disputed: u16,
}

/// One thread's search: list the `candidates`, [`add`](Self::add) the visits, and [`run`](Self::run) them.
#[derive(Default)]
pub(crate) struct TileSearch {
    pub candidates: RowList,
    /// Their tiles count from the first of the rows that `run` is given.
    pub visits: Vec<Visit>,
    /// For each visit.
    pub found: Vec<Found>,
    /// For each candidate, the least by which a score exceeds its row's limit, of those that do.
    pub excess: Vec<Least>,
    /// For each candidate, its least margin for the rows whose limit it scored below, and which it lost.
    pub close_margins: Vec<f32>,
    /// The pairs of a row and a centre that were scored so far.
    pub distances: u64,
    /// The visits of a batch, with their tiles where the kernel finds them.
    placed: Vec<Visit>,
    gathered: Vec<Line>,
    scores: Vec<Line>,
    lowest: Vec<[Line; 2]>,
    runners: Vec<Runner>,
    encoder: TileEncoder,
}

impl TileSearch {
    /// Begins anew, with room for so many candidates, or for as many as before.
    pub fn reset(&mut self, n_candidates: usize) -> Result<()> {
        self.visits.clear();
        self.candidates.reset(n_candidates)
    }

    /// Adds a visit to `tile`, with the candidates from `start` on.
    #[inline(always)]
    pub fn add(&mut self, tile: usize, ahead: usize, start: usize) -> Result<()> {
        let end = self.candidates.len() as u32;
        push(&mut self.visits, Visit { tile: tile as u32, ahead: ahead as u32, start: start as u32, end })
    }

    /// Searches the visits' tiles. If `rows` is a range, it starts at a multiple of [`TILE`].
    #[inline(never)]
    pub fn run(
        &mut self,
        context: &SearchContext,
        centers: &TileCenters,
        referee: &mut Referee,
        rows: RowSet,
        wanted: Wanted,
    ) -> Result<()> {
        let stride = context.encoded_rows.stride;
        let mut poller = context.exec.poller();
        let cached = context.encoded_rows.cached_tiles(&rows);
        ensure_len(&mut self.found, self.visits.len())?;
        if wanted == Wanted::Margins {
            ensure_len(&mut self.excess, self.candidates.len().next_multiple_of(4))?.fill(Least::NONE);
            ensure_len(&mut self.close_margins, self.candidates.len())?.fill(f32::MAX);
        }
        let mut first = 0;
        while first < self.visits.len() {
            let mut n_scores = 0;
            let mut end = first;
            // The kernel takes visits in pairs.
            while end < self.visits.len()
                && (end % 2 == 1 || (n_scores < BATCH_SCORES && (end - first) * stride < BATCH_LINES))
            {
                n_scores += self.visits[end].span().len();
                end += 1;
            }
            let visits = &self.visits[first..end];
            let found = &mut self.found[first..end];
            let mut batch =
                Batch { tiles: cached.unwrap_or_default(), stride, visits, candidates: &self.candidates };
            if cached.is_none() {
                let placed = ensure_len(&mut self.placed, visits.len())?;
                let tiles = ensure_len(&mut self.gathered, visits.len() * stride)?;
                let mut rest = &mut *tiles;
                for run in visits.chunk_by(|a, b| a.tile + 1 == b.tile) {
                    let start = run[0].tile as usize * TILE;
                    let part = rows.part(start..rows.len().min(start + run.len() * TILE));
                    let tiles;
                    (tiles, rest) = rest.split_at_mut(run.len() * stride);
                    context.encoded_rows.gather_tiles(context, part, tiles, &mut self.encoder)?;
                }
                for ((tile, placed), &visit) in (0..).zip(&mut *placed).zip(visits) {
                    *placed = Visit { tile, ahead: tile, ..visit };
                }
                batch = Batch { tiles, visits: placed, ..batch };
            }
            let scores = ensure_len(&mut self.scores, n_scores)?;
            let lowest = ensure_len(&mut self.lowest, visits.len())?;
            centers.score(batch, scores, lowest, &mut poller)?;
            for (visit, found) in visits.iter().zip(found.iter_mut()) {
                let n_rows = TILE.min(rows.len() - visit.tile as usize * TILE);
                found.rows = u16::MAX >> (TILE - n_rows);
                self.distances += (n_rows * visit.span().len()) as u64;
            }
            let cpu = context.exec.cpu;
            let row = |index: usize, lane: usize| rows.get(visits[index].tile as usize * TILE + lane);
            let any_disputed =
                vectorized!(cpu, |simd| set_limits(simd, centers, batch, lowest, found, wanted));
            for (index, found) in found.iter().enumerate().take_while(|_| any_disputed) {
                set_bits(found.disputed.into()).for_each(|lane| referee.prefetch(row(index, lane)));
            }
            let excess = (wanted == Wanted::Margins).then_some(&mut self.excess[..]);
            vectorized!(cpu, |simd| label(simd, batch, scores, found, excess));
            if any_disputed {
                let close = if wanted == Wanted::Margins { &mut self.close_margins[..] } else { &mut [] };
                settle_disputes(centers, batch, scores, found, row, referee, (&mut self.runners, close))?;
            }
            first = end;
        }
        Ok(())
    }
}

/// Returns whether any row is disputed.
#[inline(always)]
fn set_limits<S: Simd>(
    simd: S,
    centers: &TileCenters,
    batch: Batch,
    lowest: &[[Line; 2]],
    found: &mut [Found],
    wanted: Wanted,
) -> bool {
    let mut any_disputed = 0;
    for ((&visit, [first, second]), found) in batch.visits.iter().zip(lowest).zip(found) {
        let bounds = centers.bounds(simd, batch.tile(visit));
        let upper = bounds.upper(first.load(simd));
        let limits = bounds.limit(upper);
        let decided = second.load(simd).simd_ge(limits);
        found.limits.store(limits);
        found.disputed = !decided.to_bitmask() as u16 & found.rows;
        any_disputed |= found.disputed;
        if wanted == Wanted::Bounds {
            found.upper.store(upper);
            found.lower.store(bounds.lower(decided.select(second.load(simd), first.load(simd))));
        }
    }
    any_disputed != 0
}

/// Labels each row with a candidate that scores below its limit, or if there is none with the first.
#[inline(always)]
fn label<S: Simd>(
    simd: S,
    batch: Batch,
    mut scores: &[Line],
    found: &mut [Found],
    mut excess: Option<&mut [Least]>,
) {
    for (visit, found) in batch.visits.iter().zip(found) {
        let candidates = &batch.candidates[visit.span()];
        let own;
        (own, scores) = scores.split_at(candidates.len());
        let limits = found.limits.load(simd);
        let mut excess = excess.as_mut().map(|excess| &mut excess[visit.span()][..candidates.len()]);
        let mut labels = u32x16::splat(simd, candidates[0]);
        for (position, (scores, &center)) in own.iter().zip(candidates).enumerate() {
            let over: f32x16<S> = scores.load(simd) - limits;
            labels = over.bitcast::<i32x16<S>>().simd_lt(0).select(u32x16::splat(simd, center), labels);
            if let Some(excess) = &mut excess {
                excess[position].include(simd, over);
            }
        }
        labels.store_array(&mut found.labels);
    }
}

/// `row` names the row of a visit and a lane. `close_margins` is empty if no margins are wanted.
fn settle_disputes(
    centers: &TileCenters,
    batch: Batch,
    mut scores: &[Line],
    found: &mut [Found],
    row: impl Fn(usize, usize) -> usize,
    referee: &mut Referee,
    (runners, close_margins): (&mut Vec<Runner>, &mut [f32]),
) -> Result<()> {
    for (index, (&visit, found)) in batch.visits.iter().zip(found).enumerate() {
        let own;
        (own, scores) = scores.split_at(visit.span().len());
        for lane in set_bits(found.disputed.into()) {
            let dispute = Dispute { centers, batch, visit, scores: own, lane, row: row(index, lane) };
            found.labels[lane] = dispute.settle(found.limits.0[lane], referee, runners)?;
            for runner in &*runners {
                if let Some(margin) = close_margins.get_mut(runner.position) {
                    *margin = margin.min(runner.margin);
                }
            }
        }
    }
    Ok(())
}
