//! The search of all centres for a block of rows, in any encoding, with no memory of earlier passes.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::prelude::*;

use super::context::SearchContext;
use super::encoded_rows::EncodeScratch;
use super::encoding::Encoding;
use super::grouping::Grouping;
use super::panels::Panels;
use super::scaling::Scaling;
use super::shortlist::Shortlist;
use super::tile_centers::TileCenters;
use super::tile_search::{Found, TileSearch, Wanted, fetch_distance};
use crate::base::alloc::ensure_len;
use crate::base::error::Result;
use crate::base::float::{ROUND_DOWN, ROUND_UP};
use crate::data::centers::Centers;
use crate::data::rows::RowSet;
use crate::exact::referee::Referee;
use crate::kernel::panel::Scores;
use crate::kernel::tile::TILE;
use crate::kernel::vectorized;

/// A row's nearest centre: `d(i, label) <= upper`, and `lower <= d(i, j)` for every other centre `j`.
#[derive(Clone, Copy)]
pub(crate) struct Assignment {
    pub label: u32,
    pub upper: f32,
    pub lower: f32,
}

impl Assignment {
    /// The referee's verdict.
    #[inline(never)]
    pub fn by_referee(referee: &mut Referee, scaling: &Scaling, row: usize) -> Result<Self> {
        referee.load(row)?;
        let best = referee.nearest()?;
        let lower = scaling.lower_bound(referee.runner_up(best.center));
        Ok(Self { label: best.center as u32, upper: scaling.upper_bound(best.cost), lower })
    }
}

/// What all threads share.
pub(crate) struct Search<'a> {
    pub context: SearchContext<'a>,
    n_clusters: usize,
    packed: PackedCenters,
}

/// The centres in the layout that suits the rows' encoding.
pub(crate) enum PackedCenters {
    None,
    Tiles(Arc<TileCenters>),
    Panels(Box<Panels>),
}

impl PackedCenters {
    pub fn new(context: &SearchContext, centers: &Centers, grouping: &Grouping) -> Result<Self> {
        Ok(match context.encoded_rows.encoding {
            Encoding::None => Self::None,
            Encoding::F32Tiles | Encoding::Int16Tiles => {
                Self::Tiles(Arc::new(TileCenters::new(context, centers)?))
            }
            Encoding::F32Panels | Encoding::Int8 | Encoding::Sparse => {
                Self::Panels(Box::new(Panels::new(context, centers, grouping)?))
            }
        })
    }
}

/// One thread's scratch space.
#[derive(Default)]
pub(crate) struct SearchScratch {
    pub encode: EncodeScratch,
    pub shortlist: Shortlist,
    rows: Vec<u32>,
    pub tiles: TileSearch,
    upper: Vec<f32>,
    lower: Vec<f32>,
    winners: Vec<u32>,
    scores: Vec<[Scores; 16]>,
}

impl SearchScratch {
    /// The pairs of a row and a centre that were scored so far.
    pub fn distances(&self) -> u64 {
        self.shortlist.distances + self.tiles.distances
    }
}

impl<'a> Search<'a> {
    /// The best grouping for [`nearest`](Self::nearest).
    pub fn grouping(context: &SearchContext, centers: &Centers) -> Result<Grouping> {
        match context.encoded_rows.encoding {
            Encoding::Int8 => Grouping::by_length(centers, &context.scaling.origin, context.exec),
            _ => Grouping::by_index(centers.len()),
        }
    }

    pub fn new(context: SearchContext<'a>, centers: &Centers, grouping: &Grouping) -> Result<Self> {
        Ok(Self {
            context,
            n_clusters: centers.len(),
            packed: PackedCenters::new(&context, centers, grouping)?,
        })
    }

    /// A search of centres that were packed before, in the context's scaling and encoding.
    pub fn of_tiles(context: SearchContext<'a>, centers: Arc<TileCenters>) -> Self {
        Self { context, n_clusters: centers.len(), packed: PackedCenters::Tiles(centers) }
    }

    /// Reports the nearest centre of each row in `list`, which rises and counts from the start of `block`.
    #[inline]
    pub fn nearest(
        &self,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        match &self.packed {
            _ if list.is_empty() => Ok(()),
            PackedCenters::None => list.iter().map(|&row| row as usize).try_for_each(|row| {
                report(row, Assignment::by_referee(referee, self.context.scaling, block.start + row)?);
                Ok(())
            }),
            PackedCenters::Tiles(centers) => self.by_tiles(centers, scratch, referee, block, list, report),
            PackedCenters::Panels(panels) => self.by_panels(panels, scratch, referee, block, list, report),
        }
    }

    #[inline(always)]
    fn by_tiles(
        &self,
        centers: &TileCenters,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        let context = &self.context;
        let rows = if list.len() == block.len() {
            RowSet::Range(block)
        } else {
            let rows = ensure_len(&mut scratch.rows, list.len())?;
            rows.iter_mut().zip(list).for_each(|(row, offset)| *row = block.start as u32 + offset);
            RowSet::List(rows)
        };
        let search = &mut scratch.tiles;
        search.reset(0)?;
        search.candidates.set(0..self.n_clusters)?;
        let distance = fetch_distance(context.encoded_rows.stride);
        (0..list.len().div_ceil(TILE)).try_for_each(|tile| search.add(tile, tile + distance, 0))?;
        search.run(context, centers, referee, rows, Wanted::Bounds)?;
        for (rows, Found { labels, upper, lower, .. }) in list.chunks(TILE).zip(&search.found) {
            for (lane, &row) in (0..TILE).zip(rows) {
                report(
                    row as usize,
                    Assignment { label: labels[lane], upper: upper.0[lane], lower: lower.0[lane] },
                );
            }
        }
        Ok(())
    }

    /// The referee sees only the centres on a row's [`Shortlist`].
    #[inline(always)]
    fn by_panels(
        &self,
        panels: &Panels,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        let len = block.len();
        let encoded = self.context.encoded_block(block, list, &mut scratch.encode)?;
        let grouping = &panels.grouping;
        let upper = ensure_len(&mut scratch.upper, len)?;
        let winners = ensure_len(&mut scratch.winners, len)?;
        // For each group, for each row.
        let lower = ensure_len(&mut scratch.lower, len * grouping.len())?;
        upper.fill(f32::INFINITY);
        scratch.shortlist.begin(len)?;
        for (group, lower) in lower.chunks_exact_mut(len).enumerate() {
            self.context.exec.checkpoint()?;
            scratch.shortlist.score_group(panels, &encoded, group, list, upper, lower)?;
        }
        scratch.shortlist.rerank(referee, panels, &encoded, list, upper, |row, winner| {
            winners[row] = grouping.members[winner.slot as usize];
            lower[grouping.group_of_slot(winner.slot) * len + row] = winner.rest;
        })?;
        let (min_lower, others) = lower.split_at_mut(len);
        for other in others.chunks_exact(len) {
            for (min, &other) in min_lower.iter_mut().zip(other) {
                *min = if other < *min { other } else { *min };
            }
        }
        // From bounds for the encoded row to bounds for the unencoded one. `upper` holds twice the error.
        for row in list.iter().map(|&row| row as usize) {
            let error = encoded.metas[row].error.min(f32::MAX);
            let upper = (upper[row] - error) * ROUND_UP;
            let lower = (min_lower[row] - error) * ROUND_DOWN;
            report(row, Assignment { label: winners[row], upper, lower });
        }
        Ok(())
    }

    /// Reports, for each row in `list`, a lower bound on its distance to the centre in every slot.
    /// The referee has loaded the row.
    pub fn bound_all(
        &self,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, &mut [f32], &mut Referee) -> Result<()>,
    ) -> Result<()> {
        let first = block.start;
        let count = self.n_clusters;
        let lower = ensure_len(&mut scratch.lower, count.next_multiple_of(16))?;
        let PackedCenters::Panels(panels) = &self.packed else {
            for row in list.iter().map(|&row| row as usize) {
                referee.load(first + row)?;
                lower
                    .iter_mut()
                    .zip(referee.estimate_all()?)
                    .for_each(|(lower, &cost)| *lower = self.context.scaling.lower_bound(cost));
                report(row, &mut lower[..count], referee)?;
            }
            return Ok(());
        };
        let encoded = self.context.encoded_block(block, list, &mut scratch.encode)?;
        let scores = ensure_len(&mut scratch.scores, count.div_ceil(16))?;
        scratch.shortlist.distances += (list.len() * count) as u64;
        for rows in list.chunks(16) {
            self.context.exec.checkpoint()?;
            panels.score(&encoded, rows, 0..scores.len(), scores);
            for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                let error = encoded.metas[row].error;
                vectorized!(panels.cpu, |simd| {
                    for (panel, lower) in lower.as_chunks_mut().0.iter_mut().enumerate() {
                        (panels.lower_in_panel(simd, panel, &scores[panel][lane]) - error).store_array(lower);
                    }
                });
                referee.load(first + row)?;
                report(row, &mut lower[..count], referee)?;
            }
        }
        Ok(())
    }
}
