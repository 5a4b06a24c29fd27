//! The filter of a k-means++ step: which rows each candidate might take, and how much that might gain.
//!
//! A row of mass `m` whose distance falls by the ratio `r` gains `m (1 - r)`, or `m (1 - r^2)` under a
//! squared metric. Bounds on the distances so give bounds on each candidate's gain.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use crate::centers::Centers;
use crate::error::Result;
use crate::filter::{Columns, Form, Frame, Grouping, Panels, RowTile, Scene, SketchScratch};
use crate::kernel::lanes::{self, Column, TILE};
use crate::kernel::panel::Scores;
use crate::kernel::scan::{GROW, RowList, SHRINK};
use crate::kernel::{set_bits, vectorized};
use crate::metric::{Distance, with_distance};

/// The reach of a row without mass, which no candidate can take.
pub(super) const OUT_OF_REACH: f32 = -1.0;

/// Bounds on a candidate's gain, before the rounding of their sums.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub(super) struct Gain {
    pub least: f64,
    pub most: f64,
}

/// A block's rows as seeding knows them.
pub(super) struct Standing<'a> {
    pub block: Range<usize>,
    pub masses: &'a [f64],
    /// An upper bound on each row's distance to its nearest pick, padded to whole tiles.
    pub reach: &'a [f32],
    /// For each tile, for each candidate, a bit for each row that it might take.
    pub hits: &'a mut [u32],
}

pub(super) enum Screen<'a> {
    Nothing,
    Columns(Columns),
    Panels(Panels<'a>),
}

#[derive(Default)]
pub(super) struct Screener {
    pub gains: Vec<Gain>,
    sketch: SketchScratch,
    tile: RowTile,
    list: RowList,
}

impl<'a> Screen<'a> {
    pub fn new(scene: &Scene<'a>, candidates: &Centers, grouping: &'a Grouping) -> Result<Self> {
        Ok(match scene.sketch.form {
            Form::Referee => Self::Nothing,
            Form::Lanes => Self::Columns(Columns::new(candidates, scene.frame, scene.team)?),
            _ => Self::Panels(Panels::new(scene, candidates, grouping)?),
        })
    }

    pub fn run(&self, scene: &Scene, screener: &mut Screener, standing: Standing) -> Result<()> {
        let (Screener { gains, sketch, tile, list }, Standing { block, masses, reach, hits }) =
            (screener, standing);
        let (cpu, frame, count) = (scene.team.cpu, scene.frame, gains.len());
        list.set(0..block.len())?;
        let tiles = list
            .chunks(TILE)
            .zip(hits.chunks_exact_mut(count))
            .zip(masses.chunks(TILE).zip(reach.as_chunks().0));
        match self {
            Self::Nothing => {
                gains.fill(Gain { least: 0.0, most: f64::INFINITY });
                tiles.for_each(|((rows, hits), _)| hits.fill(u32::MAX >> (TILE - rows.len())));
            }
            Self::Columns(candidates) => {
                let coded = scene.coded(block, list, sketch)?;
                tile.reserve(&coded)?;
                with_distance!(frame.metric, D => vectorized!(cpu, simd => for ((rows, hits), (masses, reach)) in tiles {
                    let columns = tile.load(cpu, &coded, rows, scene.rows.n_features());
                    Tally { frame, masses, reach, gains, hits }.by_lanes::<_, D>(simd, columns, candidates);
                }));
            }
            Self::Panels(panels) => {
                let (coded, mut scores) = (scene.coded(block, list, sketch)?, [[Scores([0.0; 16]); 16]]);
                vectorized!(cpu, simd => for ((rows, hits), (masses, reach)) in tiles {
                    hits.fill(0);
                    let mut tally = Tally { frame, masses, reach, gains, hits };
                    for (panel, errors) in panels.errors.iter().enumerate() {
                        let real = u64::MAX >> (64 - (count - 16 * panel).min(16));
                        for rows in rows.chunks(16) {
                            panels.score(&coded, rows, panel..panel + 1, &mut scores);
                            for (&row, scores) in rows.iter().zip(&scores[0]) {
                                let (lane, note) = (row as usize % TILE, &coded.notes[row as usize]);
                                let limits = panels.score_limit(f32x16::load_array_ref(simd, errors) + (reach[lane] + note.error));
                                let close = f32x16::load_array_ref(simd, &scores.0).simd_le(limits).to_bitmask() & real;
                                if close != 0 && reach[lane] != OUT_OF_REACH {
                                    let lower = (panels.lower_in_panel(simd, panel, scores) - note.error).to_array();
                                    for offset in set_bits(close) {
                                        let upper = panels.upper(16 * panel + offset, scores.0[offset], note) + note.error;
                                        tally.count(lane, 16 * panel + offset, lower[offset], upper);
                                    }
                                }
                            }
                        }
                    }
                });
            }
        }
        Ok(())
    }
}

struct Tally<'a> {
    frame: &'a Frame,
    masses: &'a [f64],
    reach: &'a Column,
    gains: &'a mut [Gain],
    hits: &'a mut [u32],
}

impl Tally<'_> {
    #[inline(always)]
    fn count(&mut self, lane: usize, candidate: usize, lower: f32, upper: f32) {
        let (least, most) = (f64::from(self.frame.below_same(self.reach[lane])), f64::from(self.reach[lane]));
        let squared = self.frame.metric.is_squared();
        let gain = |ratio: f64| self.masses[lane] * (1.0 - if squared { ratio * ratio } else { ratio });
        let (lower, upper) = (f64::from(lower).max(0.0), f64::from(upper));
        if lower < most {
            self.hits[candidate] |= 1 << lane;
            self.gains[candidate].most += gain(lower / most);
            self.gains[candidate].least += if upper < least { gain(upper / least) } else { 0.0 };
        }
    }

    #[inline(always)]
    fn by_lanes<S: Simd, D: Distance>(&mut self, simd: S, columns: &[Column], candidates: &Columns) {
        let (slack, candidates) = (candidates.slack, candidates.candidates());
        self.hits.fill(0);
        for first in [0, 16] {
            let half = |column: &Column| f32x16::from_slice(simd, &column[first..first + 16]);
            let error = lanes::row_errors::<S, f32x16<S>>(simd, columns, first, slack);
            let reach = (half(self.reach) + error) * (1.0 + 2.0 * slack.relative);
            let limit = half(self.reach)
                .simd_eq(OUT_OF_REACH)
                .select(half(self.reach), if D::SQUARED { reach * reach } else { reach });
            for candidate in 0..candidates.count {
                let mut total = f32x16::splat(simd, 0.0);
                for (feature, column) in columns.iter().enumerate() {
                    total = D::accumulate(
                        total,
                        half(column),
                        f32x16::splat(simd, candidates.values[feature * candidates.stride + candidate]),
                    );
                }
                let close = total.simd_le(limit).to_bitmask();
                if close != 0 {
                    let root = D::root(total);
                    let (lower, upper) =
                        (root * (1.0 - slack.relative) - error, root * (1.0 + slack.relative) + error);
                    self.count_lanes::<S, D>(simd, first, candidate, lower, upper);
                }
            }
        }
    }

    /// [`count`](Self::count) for sixteen rows from `first` on. The factors outweigh the ratios' rounding.
    #[inline(always)]
    fn count_lanes<S: Simd, D: Distance>(
        &mut self,
        simd: S,
        first: usize,
        candidate: usize,
        lower: f32x16<S>,
        upper: f32x16<S>,
    ) {
        let most = f32x16::from_slice(simd, &self.reach[first..first + 16]);
        let (least, lower) = (self.frame.below_same(most), lower.max(0.0));
        let (hit, sure) = (lower.simd_lt(most), upper.simd_lt(least));
        self.hits[candidate] |= (hit.to_bitmask() as u32) << first;
        let mut masses = [0.0; 16];
        match self.masses.get(first..first + 16) {
            Some(whole) => masses.copy_from_slice(whole),
            None => {
                masses.iter_mut().zip(self.masses.iter().skip(first)).for_each(|(mass, &known)| *mass = known)
            }
        }
        let Gain { least: least_gain, most: most_gain } = &mut self.gains[candidate];
        for (gain, counts, ratio) in
            [(most_gain, hit, lower / most * SHRINK), (least_gain, sure, upper / least * GROW)]
        {
            let left = if D::SQUARED { ratio * ratio } else { ratio };
            let shares =
                counts.select(f32x16::splat(simd, 1.0) - left, f32x16::splat(simd, 0.0)).max(0.0).to_array();
            let mut sums = [0.0; 4];
            for (masses, shares) in masses.as_chunks::<4>().0.iter().zip(shares.as_chunks::<4>().0) {
                for lane in 0..4 {
                    sums[lane] += masses[lane] * f64::from(shares[lane]);
                }
            }
            *gain += (sums[0] + sums[2]) + (sums[1] + sums[3]);
        }
    }
}
