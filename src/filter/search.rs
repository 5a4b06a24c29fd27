//! The search of all centres, with no memory of earlier passes, in whichever form the sketch has.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::context::SearchContext;
use super::encoded_rows::EncodeScratch;
use super::encoding::Encoding;
use super::grouping::Grouping;
use super::panels::Panels;
use super::scaling::Scaling;
use super::shortlist::Shortlist;
use super::tiles::{CenterColumns, RowTile};
use crate::base::alloc::ensure_len;
use crate::base::error::Result;
use crate::base::float::{ROUND_DOWN, ROUND_UP};
use crate::data::centers::Centers;
use crate::exact::referee::Referee;
use crate::kernel::panel::Scores;
use crate::kernel::tile::{self, TILE, TileNearest};
use crate::kernel::{prefetch, set_bits, vectorized};
use crate::metric::with_distance;

/// A row's nearest centre, with bounds on the distance to it and to all others.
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
    context: SearchContext<'a>,
    n_clusters: usize,
    packed: PackedCenters<'a>,
}

enum PackedCenters<'a> {
    None,
    CenterColumns(CenterColumns),
    Panels(Panels<'a>),
}

/// One thread's scratch space.
#[derive(Default)]
pub(crate) struct SearchScratch {
    pub encoded_rows: EncodeScratch,
    pub shortlist: Shortlist,
    pub tile: RowTile,
    pub nearest: TileNearest,
    upper: Vec<f32>,
    lower: Vec<f32>,
    winners: Vec<u32>,
    scores: Vec<[Scores; 16]>,
}

impl<'a> Search<'a> {
    /// The best grouping for [`nearest`](Self::nearest).
    pub fn grouping(context: &SearchContext, centers: &Centers) -> Result<Grouping> {
        match context.encoded_rows.encoding {
            Encoding::Int8 => Grouping::by_length(centers, &context.scaling.origin, context.exec),
            _ => Grouping::by_index(centers.len()),
        }
    }

    pub fn new(context: SearchContext<'a>, centers: &Centers, grouping: &'a Grouping) -> Result<Self> {
        let packed = match context.encoded_rows.encoding {
            Encoding::None => PackedCenters::None,
            Encoding::F32Tiles => {
                PackedCenters::CenterColumns(CenterColumns::new(centers, context.scaling, context.exec)?)
            }
            Encoding::F32Panels | Encoding::Int8 | Encoding::Sparse => {
                PackedCenters::Panels(Panels::new(&context, centers, grouping)?)
            }
        };
        Ok(Self { context, n_clusters: centers.len(), packed })
    }

    /// Reports the nearest centre of each row in `list`, which rises and counts from the start of `block`.
    #[inline]
    pub fn nearest(
        &self,
        (search_scratch, referee): (&mut SearchScratch, &mut Referee),
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        let SearchContext { rows, scaling, exec, .. } = self.context;
        let first = block.start;
        let len = block.len();
        match &self.packed {
            _ if list.is_empty() => {}
            PackedCenters::None => {
                for row in list.iter().map(|&row| row as usize) {
                    report(row, Assignment::by_referee(referee, scaling, first + row)?);
                }
            }
            PackedCenters::CenterColumns(centers) => {
                let encoded = self.context.encoded_block(block, list, &mut search_scratch.encoded_rows)?;
                search_scratch.shortlist.distances += (list.len() * self.n_clusters) as u64;
                search_scratch.tile.reserve(&encoded)?;
                let nearest = &mut search_scratch.nearest;
                for (index, tile) in list.chunks(TILE).enumerate() {
                    if encoded.stride >= 8 && list.len() < len {
                        let ahead = list.iter().skip((index + 1) * TILE).take(TILE);
                        ahead.for_each(|&row| prefetch(encoded.row(row)));
                    }
                    let columns = search_scratch.tile.load(exec.cpu, &encoded, tile, rows.n_features());
                    with_distance!(rows.metric, |D| tile::find::<D>(
                        exec.cpu,
                        columns,
                        centers.view(),
                        centers.error_bound,
                        nearest
                    ));
                    for lane in set_bits(nearest.undecided).take_while(|&lane| lane < tile.len()) {
                        let found = Assignment::by_referee(referee, scaling, first + tile[lane] as usize)?;
                        nearest.index[lane] = found.label;
                        nearest.upper[lane] = found.upper;
                        nearest.lower[lane] = found.lower;
                    }
                    for (lane, &row) in (0..TILE).zip(tile) {
                        report(
                            row as usize,
                            Assignment {
                                label: nearest.index[lane],
                                upper: nearest.upper[lane],
                                lower: nearest.lower[lane],
                            },
                        );
                    }
                }
            }
            PackedCenters::Panels(panels) => {
                let encoded = self.context.encoded_block(block, list, &mut search_scratch.encoded_rows)?;
                let grouping = panels.grouping;
                let upper = ensure_len(&mut search_scratch.upper, len)?;
                let winners = ensure_len(&mut search_scratch.winners, len)?;
                let lower = ensure_len(&mut search_scratch.lower, len * grouping.len())?;
                upper.fill(f32::INFINITY);
                search_scratch.shortlist.begin(len)?;
                for (group, lower) in lower.chunks_exact_mut(len).enumerate() {
                    exec.checkpoint()?;
                    search_scratch.shortlist.score_group((panels, &encoded), group, list, upper, lower)?;
                }
                search_scratch.shortlist.rerank(
                    referee,
                    (panels, &encoded),
                    first,
                    list,
                    upper,
                    |row, winner| {
                        winners[row] = grouping.members[winner.slot as usize];
                        lower[grouping.group_of_slot(winner.slot) * len + row] = winner.rest;
                    },
                )?;
                let (least, others) = lower.split_at_mut(len);
                for other in others.chunks_exact(len) {
                    least
                        .iter_mut()
                        .zip(other)
                        .for_each(|(least, &other)| *least = if other < *least { other } else { *least });
                }
                for row in list.iter().map(|&row| row as usize) {
                    let error = encoded.metas[row].error.min(f32::MAX);
                    report(
                        row,
                        Assignment {
                            label: winners[row],
                            upper: (upper[row] - error) * ROUND_UP,
                            lower: (least[row] - error) * ROUND_DOWN,
                        },
                    );
                }
            }
        }
        Ok(())
    }

    /// Reports, for each row in `list`, a lower bound on its distance to the centre in every slot.
    /// The referee has taken up the row.
    pub fn bound_all(
        &self,
        (search_scratch, referee): (&mut SearchScratch, &mut Referee),
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, &mut [f32], &mut Referee) -> Result<()>,
    ) -> Result<()> {
        let first = block.start;
        let count = self.n_clusters;
        let lower = ensure_len(&mut search_scratch.lower, count.next_multiple_of(16))?;
        let PackedCenters::Panels(panels) = &self.packed else {
            for row in list.iter().map(|&row| row as usize) {
                referee.load(first + row)?;
                referee.nearest()?;
                lower
                    .iter_mut()
                    .zip(referee.estimates())
                    .for_each(|(lower, &cost)| *lower = self.context.scaling.lower_bound(cost));
                report(row, &mut lower[..count], referee)?;
            }
            return Ok(());
        };
        let encoded = self.context.encoded_block(block, list, &mut search_scratch.encoded_rows)?;
        let scores = ensure_len(&mut search_scratch.scores, count.div_ceil(16))?;
        search_scratch.shortlist.distances += (list.len() * count) as u64;
        for rows in list.chunks(16) {
            self.context.exec.checkpoint()?;
            panels.score(&encoded, rows, 0..scores.len(), scores);
            for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                let error = encoded.metas[row].error;
                vectorized!(panels.cpu, |simd| for (panel, lower) in
                    lower.as_chunks_mut().0.iter_mut().enumerate()
                {
                    (panels.lower_in_panel(simd, panel, &scores[panel][lane]) - error).store_array(lower);
                });
                referee.load(first + row)?;
                report(row, &mut lower[..count], referee)?;
            }
        }
        Ok(())
    }
}
