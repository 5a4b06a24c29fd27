//! The centres in a sketch's form, sixteen to a panel, and what their scores prove.
//!
//! A score belongs to a coded row and a coded centre. By the triangle inequality, the real centre's
//! distance from the coded row is within the centre's error of the score's root, and its distance from
//! the real row is within the row's error of that.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{f32x4, f32x16, prelude::*};

use super::sketch::coding_error;
use super::{Coded, Form, Frame, Grouping, Scene};
use crate::buffer::{Buffer, collect, filled, room, zeros};
use crate::centers::Centers;
use crate::error::Result;
use crate::kernel::bytes::{self, Products};
use crate::kernel::lanes::index_bits;
use crate::kernel::panel::{self, Heads, Note, Scores, VACANT};
use crate::kernel::scan::GROW;
use crate::kernel::{Cpu, vectorized};
use crate::metric::{Distance, with_distance};
use crate::team::Team;

/// The least [lower bound](Panels::lower_in_panel) of a lane without a centre.
pub(crate) const NO_CENTER: f32 = 1e30;

pub(crate) struct Panels<'a> {
    pub frame: &'a Frame,
    pub grouping: &'a Grouping,
    pub cpu: Cpu,
    pub form: Form,
    /// The lines of a panel: one for each word of a centre.
    depth: usize,
    lines: Buffer<[f32; 16]>,
    pub heads: Vec<Heads>,
    /// The error of the centre in each slot.
    pub errors: Vec<[f32; 16]>,
    /// At least the length of the centre in each slot. Infinite unless the metric is a squared one.
    pub lengths: Vec<[f32; 16]>,
    /// The largest error in each group.
    pub group_errors: Vec<f32>,
    /// The bits of a key that hold its tag.
    pub tag_mask: i32,
    relative: f32,
    squared: bool,
}

/// [`Panels::lower`] as a plain value, which a loop can keep in registers.
#[derive(Clone, Copy)]
pub(crate) struct Root {
    squared: bool,
    factor: f32,
}

impl Root {
    #[inline(always)]
    pub fn lower<S: Simd, V: SimdFloat<S, Element = f32>>(self, scores: V) -> V {
        (if self.squared { scores.max(0.0).sqrt() } else { scores }) * self.factor
    }
}

impl<'a> Panels<'a> {
    pub fn new(scene: &Scene<'a>, centers: &Centers, grouping: &'a Grouping) -> Result<Self> {
        let Scene { frame, sketch, team, .. } = *scene;
        let (cpu, form, count) = (team.cpu, sketch.form, centers.len().div_ceil(16));
        let depth = match form {
            Form::Bytes => {
                vectorized!(cpu, simd => bytes::center_words(simd, form.stride(centers.n_features())))
            }
            _ => centers.n_features(),
        };
        let (tag_mask, spoiled) = index_bits(16 * grouping.span.min(count));
        let mut lines = Buffer::zeroed(count * depth)?;
        let (mut heads, mut errors) = (zeros::<Heads>(count)?, filled(count, [-NO_CENTER; 16])?);
        let parts = lines.chunks_exact_mut(depth).zip(heads.iter_mut().zip(&mut errors));
        let tasks = grouping.members.chunks(16).enumerate().zip(parts);
        team.run(
            4 * centers.values().len(),
            tasks,
            Packer::default,
            |packer, ((panel, members), (lines, (heads, errors)))| {
                // A vacant lane scores high, so that its tag makes the highest key.
                (heads.tag, heads.norm) = ([VACANT; 16], [1e37; 16]);
                let stride = depth.next_multiple_of(16);
                let words = room(&mut packer.words, members.len() * stride)?;
                let placed = room(
                    &mut packer.placed,
                    if form == Form::Bytes { centers.stride().next_multiple_of(16) } else { 0 },
                )?;
                team.in_turn(4 * stride, words.chunks_exact_mut(stride).enumerate(), |(lane, words)| {
                    let center = centers.get(members[lane] as usize);
                    let head = vectorized!(cpu, simd => match form {
                        Form::Bytes => code_center(simd, frame, center, placed, &mut words[..depth]),
                        _ => place_center(simd, frame, center, words),
                    });
                    heads.tag[lane] = (panel % grouping.span * 16 + lane) as i32;
                    (heads.step[lane], heads.norm[lane], errors[lane]) = (head.step, head.norm, head.error);
                    Ok(())
                })?;
                turn(words, stride, lines, team)
            },
        )?;
        let largest = |errors: &[[f32; 16]]| errors.as_flattened().iter().copied().fold(0.0, f32::max);
        let group_errors = collect(errors.chunks(grouping.span).map(largest))?;
        let (relative, squared) = (sketch.relative + spoiled, frame.metric.is_squared());
        let length = |norm: f32, error: f32| {
            if squared { (norm.sqrt() + error) * (1.0 + relative) } else { f32::INFINITY }
        };
        let lengths = heads
            .iter()
            .zip(&errors)
            .map(|(heads, errors)| std::array::from_fn(|lane| length(heads.norm[lane], errors[lane])));
        Ok(Self {
            lengths: collect(lengths)?,
            frame,
            grouping,
            cpu,
            form,
            depth,
            lines,
            heads,
            errors,
            group_errors,
            tag_mask,
            relative,
            squared,
        })
    }

    pub fn lines(&self, panel: usize) -> &[[f32; 16]] {
        &self.lines[panel * self.depth..][..self.depth]
    }

    /// Scores up to sixteen rows against some panels. `scores[p][r]` is for the p-th panel and the r-th row.
    #[inline(never)]
    pub fn score(&self, coded: &Coded, rows: &[u32], panels: Range<usize>, scores: &mut [[Scores; 16]]) {
        let lines = self.lines[panels.start * self.depth..panels.end * self.depth].chunks_exact(self.depth);
        let panels = lines.zip(&self.heads[panels]).zip(scores);
        match self.form {
            Form::Bytes => vectorized!(self.cpu, simd => for ((lines, heads), scores) in panels {
                for (rows, scores) in rows.chunks(8).zip(scores.as_chunks_mut().0) {
                    score_codes(simd, coded, rows, lines, heads, scores);
                }
            }),
            Form::Entries => vectorized!(self.cpu, simd => for ((lines, heads), scores) in panels {
                for (&row, scores) in rows.iter().zip(scores) {
                    let note = &coded.notes[row as usize];
                    *scores = panel::score_entries(simd, coded.entries(row), self.frame.scale, note, lines, heads);
                }
            }),
            _ => {
                with_distance!(self.frame.metric, D => vectorized!(self.cpu, simd => for ((lines, _), scores) in panels {
                    score_floats::<_, D, false>(simd, coded, rows, lines, scores);
                }))
            }
        }
    }

    /// Scores up to sixteen rows of floats against all panels, to within the accuracy that users are promised.
    #[inline(never)]
    pub fn score_accurately(&self, coded: &Coded, rows: &[u32], scores: &mut [[Scores; 16]]) {
        let panels = self.lines.chunks_exact(self.depth).zip(scores);
        with_distance!(self.frame.metric, D => vectorized!(self.cpu, simd => for (lines, scores) in panels {
            score_floats::<_, D, true>(simd, coded, rows, lines, scores);
        }));
    }

    /// Lower bounds on the distances from a coded row to the coded centres of these scores.
    #[inline(always)]
    pub fn lower<S: Simd, V: SimdFloat<S, Element = f32>>(&self, scores: V) -> V {
        self.root().lower(scores)
    }

    #[inline(always)]
    pub fn root(&self) -> Root {
        Root { squared: self.squared, factor: 1.0 - self.relative }
    }

    /// Lower bounds on the distances from a coded row to the real centres of a panel.
    #[inline(always)]
    pub fn lower_in_panel<S: Simd>(&self, simd: S, panel: usize, scores: &Scores) -> f32x16<S> {
        self.lower(f32x16::load_array_ref(simd, &scores.0))
            - f32x16::load_array_ref(simd, &self.errors[panel])
    }

    /// An upper bound on the distance from a coded row to the real centre in `slot`.
    #[inline(always)]
    pub fn upper(&self, slot: usize, score: f32, note: &Note) -> f32 {
        let root = if self.squared {
            (if score > 0.0 { score + note.fuzz } else { note.fuzz }).sqrt()
        } else {
            score
        };
        root * (1.0 + self.relative) + self.errors.as_flattened()[slot]
    }

    /// A row's reach if the centre in `slot` is its own: no centre with a higher lower bound is nearer.
    #[inline(always)]
    pub fn reach(&self, slot: usize, score: f32, note: &Note) -> f32 {
        (self.upper(slot, score, note) + 2.0 * note.error) * GROW
    }

    /// [`reach`](Self::reach) for four pairs, given the errors of their centres.
    #[inline(always)]
    pub fn reaches<S: Simd>(
        &self,
        simd: S,
        scores: f32x4<S>,
        errors: f32x4<S>,
        [a, b, c, d]: [&Note; 4],
    ) -> f32x4<S> {
        let fuzz = f32x4::load_array(simd, [a.fuzz, b.fuzz, c.fuzz, d.fuzz]);
        let roots = if self.squared { (scores.max(0.0) + fuzz).sqrt() } else { scores };
        let row_errors = f32x4::load_array(simd, [a.error, b.error, c.error, d.error]);
        (roots * (1.0 + self.relative) + errors + row_errors * 2.0) * GROW
    }

    /// The highest scores whose [`lower`](Self::lower) bounds could be within `distances`.
    #[inline(always)]
    pub fn score_limit<S: Simd>(&self, distances: f32x16<S>) -> f32x16<S> {
        let root = distances * (1.0 + 2.0 * self.relative);
        if self.squared { root * root } else { root }
    }
}

#[inline(always)]
fn score_codes<S: Products>(
    simd: S,
    coded: &Coded,
    rows: &[u32],
    lines: &[[f32; 16]],
    heads: &Heads,
    scores: &mut [Scores; 8],
) {
    for (rows, scores) in rows.chunks(S::ROWS).zip(scores.chunks_exact_mut(S::ROWS)) {
        let products = simd.products(
            #[inline(always)]
            |lane| cast_slice(coded.row(rows[lane.min(rows.len() - 1)])),
            cast_slice(lines),
        );
        for ((scores, &product), &row) in scores.iter_mut().zip(products.as_ref()).zip(rows) {
            panel::score_products(simd, product, &coded.notes[row as usize], heads, scores);
        }
    }
}

#[inline(always)]
fn score_floats<S: Simd, D: Distance, const ACCURATE: bool>(
    simd: S,
    coded: &Coded,
    rows: &[u32],
    lines: &[[f32; 16]],
    scores: &mut [Scores; 16],
) {
    macro_rules! by {
        ($count:literal) => {
            for (rows, scores) in rows.chunks($count).zip(scores.as_chunks_mut().0) {
                let mut values = [&[][..]; $count];
                for (lane, values) in values.iter_mut().enumerate() {
                    *values = coded.row(rows[lane.min(rows.len() - 1)]);
                }
                if ACCURATE {
                    panel::score_floats_accurately::<S, D, $count>(simd, values, lines, scores);
                } else {
                    panel::score_floats::<S, D, $count>(simd, values, lines, scores);
                }
            }
        };
    }
    if S::f32s::LEN == 16 { by!(8) } else { by!(4) }
}

#[derive(Default)]
struct Packer {
    placed: Vec<f32>,
    words: Vec<f32>,
}

struct Head {
    step: f32,
    norm: f32,
    error: f32,
}

#[inline(always)]
fn code_center<S: Products>(
    simd: S,
    frame: &Frame,
    center: &[f64],
    placed: &mut [f32],
    words: &mut [f32],
) -> Head {
    let fits = frame.place_center(center, placed);
    let summary = bytes::code_center(simd, placed, cast_slice_mut(words));
    let error = if fits { coding_error(simd, frame, placed, &summary) } else { f32::INFINITY };
    Head { step: summary.step, norm: summary.squared_length, error }
}

#[inline(always)]
fn place_center<S: Simd>(simd: S, frame: &Frame, center: &[f64], words: &mut [f32]) -> Head {
    let error = if frame.place_center(center, words) { frame.error(simd, words) } else { f32::INFINITY };
    let mut squares = [0.0; 16];
    for values in words.as_chunks::<16>().0 {
        (0..16).for_each(|lane| squares[lane] += f64::from(values[lane]) * f64::from(values[lane]));
    }
    Head { step: 0.0, norm: squares.iter().sum::<f64>() as f32, error }
}

/// Turns centres, `stride` apart in `words`, into a lane each, in bands that stay in the first cache.
fn turn(words: &[f32], stride: usize, lines: &mut [[f32; 16]], team: &Team) -> Result<()> {
    team.in_turn(16 * 256, (0..).step_by(256).zip(lines.chunks_mut(256)), |(first, lines)| {
        for (lane, words) in (0..16).zip(words.chunks_exact(stride)) {
            lines.iter_mut().zip(&words[first..]).for_each(|(line, &word)| line[lane] = word);
        }
        Ok(())
    })
}
