//! The search of all centres, with no memory of earlier passes, in whichever form the sketch has.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Columns, Form, Frame, Grouping, Panels, RowTile, Scene, SketchScratch, Sweep};
use crate::buffer::room;
use crate::centers::Centers;
use crate::error::Result;
use crate::kernel::lanes::{self, Closest, TILE};
use crate::kernel::panel::Scores;
use crate::kernel::scan::{GROW, SHRINK};
use crate::kernel::{prefetch, set_bits, vectorized};
use crate::metric::with_distance;
use crate::referee::Referee;

/// A row's nearest centre, with bounds on the distance to it and to all others.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub label: u32,
    pub upper: f32,
    pub lower: f32,
}

impl Found {
    /// The referee's verdict.
    #[inline(never)]
    pub fn by_referee(referee: &mut Referee, frame: &Frame, row: usize) -> Result<Self> {
        referee.load(row)?;
        let best = referee.nearest()?;
        let lower = frame.below(referee.runner_up(best.center));
        Ok(Self { label: best.center as u32, upper: frame.above(best.cost), lower })
    }
}

/// What all threads share.
pub(crate) struct Search<'a> {
    scene: Scene<'a>,
    n_clusters: usize,
    packed: Packed<'a>,
}

enum Packed<'a> {
    Nothing,
    Columns(Columns),
    Panels(Panels<'a>),
}

/// One thread's scratch space.
#[derive(Default)]
pub(crate) struct Searcher {
    pub sketch: SketchScratch,
    pub sweep: Sweep,
    pub tile: RowTile,
    pub closest: Closest,
    reach: Vec<f32>,
    lower: Vec<f32>,
    winners: Vec<u32>,
    scores: Vec<[Scores; 16]>,
}

impl<'a> Search<'a> {
    /// The best grouping for [`nearest`](Self::nearest).
    pub fn grouping(scene: &Scene, centers: &Centers) -> Result<Grouping> {
        match scene.sketch.form {
            Form::Bytes => Grouping::by_size(centers, &scene.frame.origin, scene.team),
            _ => Grouping::by_index(centers.len()),
        }
    }

    pub fn new(scene: Scene<'a>, centers: &Centers, grouping: &'a Grouping) -> Result<Self> {
        let packed = match scene.sketch.form {
            Form::Referee => Packed::Nothing,
            Form::Lanes => Packed::Columns(Columns::new(centers, scene.frame, scene.team)?),
            Form::Floats | Form::Bytes | Form::Entries => {
                Packed::Panels(Panels::new(&scene, centers, grouping)?)
            }
        };
        Ok(Self { scene, n_clusters: centers.len(), packed })
    }

    /// Reports the nearest centre of each row in `list`, which rises and counts from the start of `block`.
    #[inline]
    pub fn nearest(
        &self,
        (searcher, referee): (&mut Searcher, &mut Referee),
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Found),
    ) -> Result<()> {
        let (Scene { rows, frame, team, .. }, first, len) = (self.scene, block.start, block.len());
        match &self.packed {
            _ if list.is_empty() => {}
            Packed::Nothing => {
                for row in list.iter().map(|&row| row as usize) {
                    report(row, Found::by_referee(referee, frame, first + row)?);
                }
            }
            Packed::Columns(centers) => {
                let coded = self.scene.coded(block, list, &mut searcher.sketch)?;
                searcher.sweep.distances += (list.len() * self.n_clusters) as u64;
                searcher.tile.reserve(&coded)?;
                let closest = &mut searcher.closest;
                for (index, tile) in list.chunks(TILE).enumerate() {
                    if coded.stride >= 8 && list.len() < len {
                        let ahead = list.iter().skip((index + 1) * TILE).take(TILE);
                        ahead.for_each(|&row| prefetch(coded.row(row)));
                    }
                    let columns = searcher.tile.load(team.cpu, &coded, tile, rows.n_features());
                    with_distance!(rows.metric, D => lanes::find::<D>(team.cpu, columns, centers.candidates(), centers.slack, closest));
                    for lane in set_bits(closest.undecided).take_while(|&lane| lane < tile.len()) {
                        let found = Found::by_referee(referee, frame, first + tile[lane] as usize)?;
                        (closest.index[lane], closest.upper[lane], closest.lower[lane]) =
                            (found.label, found.upper, found.lower);
                    }
                    for (lane, &row) in (0..TILE).zip(tile) {
                        report(
                            row as usize,
                            Found {
                                label: closest.index[lane],
                                upper: closest.upper[lane],
                                lower: closest.lower[lane],
                            },
                        );
                    }
                }
            }
            Packed::Panels(panels) => {
                let (coded, grouping) =
                    (self.scene.coded(block, list, &mut searcher.sketch)?, panels.grouping);
                let (reach, winners) = (room(&mut searcher.reach, len)?, room(&mut searcher.winners, len)?);
                let lower = room(&mut searcher.lower, len * grouping.len())?;
                reach.fill(f32::INFINITY);
                searcher.sweep.begin(len)?;
                for (group, lower) in lower.chunks_exact_mut(len).enumerate() {
                    team.checkpoint()?;
                    searcher.sweep.meet((panels, &coded), group, list, reach, lower)?;
                }
                searcher.sweep.settle(referee, (panels, &coded), first, list, reach, |row, winner| {
                    winners[row] = grouping.members[winner.slot as usize];
                    lower[grouping.group_of_slot(winner.slot) * len + row] = winner.rest;
                })?;
                let (least, others) = lower.split_at_mut(len);
                for other in others.chunks_exact(len) {
                    least
                        .iter_mut()
                        .zip(other)
                        .for_each(|(least, &other)| *least = if other < *least { other } else { *least });
                }
                for row in list.iter().map(|&row| row as usize) {
                    let error = coded.notes[row].error.min(f32::MAX);
                    report(
                        row,
                        Found {
                            label: winners[row],
                            upper: (reach[row] - error) * GROW,
                            lower: (least[row] - error) * SHRINK,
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
        (searcher, referee): (&mut Searcher, &mut Referee),
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, &mut [f32], &mut Referee) -> Result<()>,
    ) -> Result<()> {
        let (first, count) = (block.start, self.n_clusters);
        let lower = room(&mut searcher.lower, count.next_multiple_of(16))?;
        let Packed::Panels(panels) = &self.packed else {
            for row in list.iter().map(|&row| row as usize) {
                referee.load(first + row)?;
                referee.nearest()?;
                lower
                    .iter_mut()
                    .zip(referee.estimates())
                    .for_each(|(lower, &cost)| *lower = self.scene.frame.below(cost));
                report(row, &mut lower[..count], referee)?;
            }
            return Ok(());
        };
        let coded = self.scene.coded(block, list, &mut searcher.sketch)?;
        let scores = room(&mut searcher.scores, count.div_ceil(16))?;
        searcher.sweep.distances += (list.len() * count) as u64;
        for rows in list.chunks(16) {
            self.scene.team.checkpoint()?;
            panels.score(&coded, rows, 0..scores.len(), scores);
            for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                let error = coded.notes[row].error;
                vectorized!(panels.cpu, simd => for (panel, lower) in lower.as_chunks_mut().0.iter_mut().enumerate() {
                    (panels.lower_in_panel(simd, panel, &scores[panel][lane]) - error).store_array(lower);
                });
                referee.load(first + row)?;
                report(row, &mut lower[..count], referee)?;
            }
        }
        Ok(())
    }
}
