//! The one loop over tiles: it scores them in batches, and hands each batch to a sink.
//!
//! The caller lists [`Visit`]s, each of which is a tile with the centres to score it against. For short rows
//! a call of the codec takes longer than one visit, so a batch has as many visits as the L1 cache has room
//! for.

use std::ops::Range;

use super::centers::TileCenters;
use super::encode::TileEncoder;
use crate::base::{Result, ensure_len, push, reserve};
use crate::data::RowSet;
use crate::kernel::scan::IndexList;
use crate::kernel::tile::{Batch, Line, TILE, Visit};
use crate::search::context::SearchContext;

/// A batch ends once it has this many lines of scores, which fit in the L1 cache.
pub(crate) const BATCH_SCORES: usize = 192;
/// It also ends once its tiles have this many lines, since they may have to be encoded into a buffer.
const BATCH_LINES: usize = 2048;
/// It never has more visits than this, which limits the rounding error of a sink's float32 sums.
pub(in crate::search) const MAX_BATCH_VISITS: usize = 64;
/// Tiles are prefetched this many cache lines ahead.
const PREFETCH_LINES: usize = 48;

/// The prefetch distance, in items of `lines` cache lines. It is at least 2, because the kernel scores tiles
/// in pairs.
pub(crate) fn prefetch_distance(lines: usize) -> usize {
    PREFETCH_LINES.div_ceil(lines).max(2)
}

/// The tiles that the visits' numbers refer to.
pub(crate) enum Tiles<'a> {
    Encoded(&'a [Line]),
    /// Rows of the context, which are encoded batch by batch unless they are cached. A range of rows must
    /// start at a multiple of [`TILE`], and a list must be in ascending order.
    OfRows(RowSet<'a>),
}

/// One thread's scan: [`reset`](Self::reset) it, list the `candidates`, [`add`](Self::add) the visits, and
/// [`run`](Self::run) them.
#[derive(Default)]
pub(crate) struct TileScan {
    /// The centres of all visits, one visit's after another's.
    pub candidates: IndexList,
    pub visits: Vec<Visit>,
    /// The numbers of tiles and of candidates, if each tile has one visit with all candidates. For short
    /// rows, it saves much time to reuse such visits, and to cut them into batches without reading them.
    uniform: Option<(usize, usize)>,
    /// The tiles of a batch whose rows are not cached, and its visits renumbered to refer to those.
    gathered: Vec<Line>,
    renumbered: Vec<Visit>,
    scores: Vec<Line>,
    lowest: Vec<[Line; 2]>,
    encoder: TileEncoder,
}

/// The scores of one batch.
#[derive(Clone, Copy)]
pub(crate) struct ScoredTiles<'a> {
    /// The position of the batch's first visit among all visits of the scan.
    pub first: usize,
    /// The batch's visits, as the caller listed them.
    pub visits: &'a [Visit],
    /// For each visit, the lowest and the second lowest score of each row.
    pub lowest: &'a [[Line; 2]],
    pub batch: Batch<'a>,
    /// For each visit in turn, a line for each of its candidates.
    pub scores: &'a [Line],
}

impl<'a> ScoredTiles<'a> {
    /// The encoded tile of the visit at `index` in this batch.
    #[inline(always)]
    pub fn tile(&self, index: usize) -> &'a [Line] {
        self.batch.tile(self.batch.visits[index])
    }

    /// Each visit, with a line of scores for each of its candidates.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (Visit, &'a [Line])> + use<'a> {
        let mut rest = self.scores;
        self.visits.iter().map(move |&visit| {
            let scores;
            (scores, rest) = rest.split_at(visit.span().len());
            (visit, scores)
        })
    }
}

impl TileScan {
    /// Forgets the visits, and makes room for `n_candidates`. Room that was made earlier is kept.
    pub fn reset(&mut self, n_candidates: usize) -> Result<()> {
        self.visits.clear();
        self.uniform = None;
        self.candidates.reset(n_candidates)
    }

    /// Adds a visit to `tile`, whose candidates are those listed from `start` on. `ahead` is the tile to
    /// prefetch.
    #[inline(always)]
    pub fn add(&mut self, tile: usize, ahead: usize, start: usize) -> Result<()> {
        let end = self.candidates.len() as u32;
        push(&mut self.visits, Visit { tile: tile as u32, ahead: ahead as u32, start: start as u32, end })
    }

    /// Replaces the candidates and the visits, so that the tiles of `n_rows` rows meet all of `centers`. A
    /// tile takes several visits if there are more centres than `max_per_visit`.
    pub fn visit_all(
        &mut self,
        context: &SearchContext,
        n_rows: usize,
        centers: Range<usize>,
        max_per_visit: usize,
    ) -> Result<()> {
        self.candidates.set(centers)?;
        let distance = prefetch_distance(context.encoded_rows.stride) as u32;
        let (n_tiles, count) = (n_rows.div_ceil(TILE), self.candidates.len());
        let uniform = (count <= max_per_visit).then_some((n_tiles, count));
        if uniform.is_some() && uniform == self.uniform {
            return Ok(());
        }
        self.uniform = None;
        self.visits.clear();
        reserve(&mut self.visits, n_tiles * count.div_ceil(max_per_visit))?;
        let visit = |tile, start: usize| Visit {
            tile,
            ahead: tile + distance,
            start: start as u32,
            end: count.min(start + max_per_visit) as u32,
        };
        if uniform.is_some() {
            self.visits.extend((0..n_tiles as u32).map(|tile| visit(tile, 0)));
        } else {
            let starts = (0..count).step_by(max_per_visit);
            self.visits.extend(
                (0..n_tiles as u32).flat_map(|tile| starts.clone().map(move |start| visit(tile, start))),
            );
        }
        self.uniform = uniform;
        Ok(())
    }

    /// The numbers of visits and of score lines in the batch that starts at visit `first`. The kernel takes
    /// visits in pairs, so only the last batch has an odd number.
    #[inline(always)]
    fn batch_size(&self, first: usize, max_visits: usize) -> (usize, usize) {
        if let Some((n_tiles, count)) = self.uniform {
            let n_visits =
                BATCH_SCORES.div_ceil(count).next_multiple_of(2).min(max_visits).min(n_tiles - first);
            return (n_visits, n_visits * count);
        }
        let (mut n_visits, mut n_scores) = (0, 0);
        for visit in self.visits[first..].iter().take(max_visits) {
            if n_visits % 2 == 0 && n_scores >= BATCH_SCORES {
                break;
            }
            (n_visits, n_scores) = (n_visits + 1, n_scores + visit.span().len());
        }
        (n_visits, n_scores)
    }

    /// Scores all visits in order, and gives `sink` each batch.
    #[inline]
    pub fn run(
        &mut self,
        context: &SearchContext,
        centers: &TileCenters,
        tiles: Tiles,
        mut sink: impl FnMut(ScoredTiles) -> Result<()>,
    ) -> Result<()> {
        let stride = context.encoded_rows.stride;
        let mut poller = context.exec.poller();
        let tiles = match tiles {
            Tiles::OfRows(rows) => {
                context.encoded_rows.cached_tiles(&rows).map_or(Tiles::OfRows(rows), Tiles::Encoded)
            }
            encoded => encoded,
        };
        let max_visits = BATCH_LINES.div_ceil(stride).next_multiple_of(2).min(MAX_BATCH_VISITS);
        let mut first = 0;
        while first < self.visits.len() {
            let (n_visits, n_scores) = self.batch_size(first, max_visits);
            let visits = &self.visits[first..][..n_visits];
            let candidates = &self.candidates[..];
            let batch = match &tiles {
                Tiles::Encoded(tiles) => Batch { tiles, stride, visits, candidates },
                Tiles::OfRows(rows) => {
                    let tiles = ensure_len(&mut self.gathered, n_visits * stride)?;
                    gather(context, rows, visits, tiles, &mut self.encoder)?;
                    let renumbered = ensure_len(&mut self.renumbered, n_visits)?;
                    for ((tile, renumbered), &visit) in (0..).zip(&mut *renumbered).zip(visits) {
                        *renumbered = Visit { tile, ahead: tile, ..visit };
                    }
                    Batch { tiles, stride, visits: renumbered, candidates }
                }
            };
            let scores = ensure_len(&mut self.scores, n_scores)?;
            let lowest = ensure_len(&mut self.lowest, n_visits)?;
            centers.score(batch, scores, lowest, &mut poller)?;
            sink(ScoredTiles { first, visits, lowest, batch, scores })?;
            first += n_visits;
        }
        Ok(())
    }
}

/// Writes the tile of each visit to `tiles`. Consecutive tiles are encoded in one call.
fn gather(
    context: &SearchContext,
    rows: &RowSet,
    visits: &[Visit],
    mut tiles: &mut [Line],
    encoder: &mut TileEncoder,
) -> Result<()> {
    for run in visits.chunk_by(|a, b| a.tile + 1 == b.tile) {
        let start = run[0].tile as usize * TILE;
        let own;
        (own, tiles) = tiles.split_at_mut(run.len() * context.encoded_rows.stride);
        context.gather_tiles(rows.part(start..rows.len().min(start + run.len() * TILE)), own, encoder)?;
    }
    Ok(())
}
