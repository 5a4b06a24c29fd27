//! Scores for a *tile*: sixteen rows, one to a vector lane, so that nothing is reduced across lanes.
//!
//! A tile is scored against any list of centres, which are read where they lie. Here its rows are float32.
//! [`int16`](super::int16) has the same for 16-bit codes.
#![allow(clippy::needless_range_loop, reason = "a loop over an array by value is not always unrolled")]

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x4, f32x16, prelude::*, u32x4, u32x8, u32x16};

use super::{Lookahead, precondition};
use crate::metric::Distance;

/// The rows of a tile.
pub(crate) const TILE: usize = 16;

/// A quantised tile starts with a header of two lines, and a quantised centre with a header of two words.
/// These are their positions.
pub(crate) const QUANT_STEP: usize = 0;
pub(crate) const SQUARED_LENGTH: usize = 1;
pub(crate) const HEADER: usize = 2;

/// Sixteen floats in one cache line. In a tile, they are one 32-bit word or one score for each row.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [f32; TILE]);

impl Line {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, values: f32x16<S>) {
        values.store_array(&mut self.0);
    }
}

/// Encoded centres, one after the other.
#[derive(Clone, Copy)]
pub(crate) struct CenterWords<'a> {
    pub words: &'a [f32],
    pub stride: usize,
}

impl<'a> CenterWords<'a> {
    #[inline(always)]
    pub fn get(self, center: u32) -> &'a [f32] {
        &self.words[center as usize * self.stride..][..self.stride]
    }
}

/// `lines[j][r] = rows[r * stride + j]`. It takes four features at a time, and so may read up to three
/// values past the last row.
#[inline(always)]
pub(crate) fn transpose<S: Simd>(simd: S, rows: &[f32], stride: usize, lines: &mut [Line]) {
    precondition!(lines.len().is_multiple_of(4) && rows.len() >= (TILE - 1) * stride + lines.len());
    let lines = lines.as_chunks_mut::<4>().0;
    for four in 0..TILE / 4 {
        let row = |lane: usize| &rows[(4 * four + lane) * stride..].as_chunks::<4>().0[..lines.len()];
        let [a, b, c, d] = [row(0), row(1), row(2), row(3)];
        for (quad, lines) in lines.iter_mut().enumerate() {
            let ac = f32x4::load_array_ref(simd, &a[quad]).interleave(f32x4::load_array_ref(simd, &c[quad]));
            let bd = f32x4::load_array_ref(simd, &b[quad]).interleave(f32x4::load_array_ref(simd, &d[quad]));
            let low = ac.0.interleave(bd.0);
            let high = ac.1.interleave(bd.1);
            low.0.store_array(&mut lines[0].0.as_chunks_mut().0[four]);
            low.1.store_array(&mut lines[1].0.as_chunks_mut().0[four]);
            high.0.store_array(&mut lines[2].0.as_chunks_mut().0[four]);
            high.1.store_array(&mut lines[3].0.as_chunks_mut().0[four]);
        }
    }
}

/// `sum_j |tile[j][r]|` for each row `r`.
#[inline(always)]
pub(crate) fn l1_norms<S: Simd>(simd: S, tile: &[Line]) -> f32x16<S> {
    let mut norms = f32x16::splat(simd, 0.0);
    for line in tile {
        norms += line.load(simd).abs();
    }
    norms
}

/// A tile, and the centres to score it against.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Visit {
    pub tile: u32,
    /// The tile to prefetch during this visit. It need not exist.
    pub ahead: u32,
    /// The centres are `candidates[start..end]` of the batch.
    pub start: u32,
    pub end: u32,
}

impl Visit {
    #[inline(always)]
    pub fn span(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Visits that are scored in one call, since for short rows a call takes longer than a visit.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub tiles: &'a [Line],
    /// The lines of a tile.
    pub stride: usize,
    pub visits: &'a [Visit],
    pub candidates: &'a [u32],
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub fn tile(&self, visit: Visit) -> &'a [Line] {
        &self.tiles[visit.tile as usize * self.stride..][..self.stride]
    }
}

/// The arithmetic of one codec.
pub(crate) trait Scorer<S: Simd> {
    /// The scores of `T` tiles for `N` centres, which all have as many words. For each line it prefetches one
    /// step `ahead`.
    fn score<const T: usize, const N: usize>(
        &self,
        simd: S,
        tiles: [&[Line]; T],
        centers: [&[f32]; N],
        ahead: &mut [Lookahead; T],
    ) -> [[f32x16<S>; N]; T];
}

/// Writes the scores of each visit in turn, and its [`two_lowest`].
///
/// It takes up to `WIDTH` centres at a time, which is 4 or 8. With `PAIRS`, two visits that have the same
/// candidates share each load of a centre. Choose both so that all sums fit in registers.
#[inline(always)]
pub(crate) fn score_batch<S: Simd, const WIDTH: usize, const PAIRS: bool>(
    simd: S,
    scorer: impl Scorer<S>,
    batch: Batch,
    centers: CenterWords,
    mut scores: &mut [Line],
    lowest: &mut [[Line; 2]],
) {
    precondition!(scores.len() == batch.visits.iter().map(|visit| visit.span().len()).sum::<usize>());
    // This checks the bounds once. A check for each centre would take a third of the time when rows are
    // short.
    let last = batch.candidates.iter().copied().fold(0, u32::max);
    assert!((last as usize) < centers.words.len() / centers.stride && batch.stride <= centers.stride);
    let kernel = Kernel { simd, scorer, batch, centers };
    let mut index = 0;
    while let Some(&visit) = batch.visits.get(index) {
        let list = &batch.candidates[visit.span()];
        let is_alike =
            |other: &&Visit| other.span() == visit.span() || batch.candidates[other.span()] == *list;
        let own;
        (own, scores) = scores.split_at_mut(list.len());
        if PAIRS && let Some(&next) = batch.visits.get(index + 1).filter(is_alike) {
            let others;
            (others, scores) = scores.split_at_mut(list.len());
            kernel.score::<2, WIDTH>([visit, next], [own, others], &mut lowest[index..]);
            index += 2;
        } else {
            kernel.score::<1, WIDTH>([visit], [own], &mut lowest[index..]);
            index += 1;
        }
    }
}

/// Invariant: `centers` has at least `batch.stride` words for each of the batch's candidates.
struct Kernel<'a, S, Arithmetic> {
    simd: S,
    scorer: Arithmetic,
    batch: Batch<'a>,
    centers: CenterWords<'a>,
}

impl<S: Simd, Arithmetic: Scorer<S>> Kernel<'_, S, Arithmetic> {
    /// Scores visits that have the same candidates.
    #[inline(always)]
    fn score<const T: usize, const WIDTH: usize>(
        &self,
        visits: [Visit; T],
        scores: [&mut [Line]; T],
        lowest: &mut [[Line; 2]],
    ) {
        let Self { simd, batch, centers, .. } = *self;
        let list = &batch.candidates[visits[0].span()];
        let mut tiles = [&[][..]; T];
        let mut ahead = [Lookahead::idle(); T];
        for tile in 0..T {
            tiles[tile] = batch.tile(visits[tile]);
            let next = batch.tiles.as_ptr().wrapping_add(visits[tile].ahead as usize * batch.stride);
            ahead[tile] = Lookahead::by_lines(next, list.len().div_ceil(WIDTH));
        }
        let mut two = [[f32x16::splat(simd, f32::MAX); 2]; T];
        let mut first = 0;
        macro_rules! score {
            ($count:expr) => {{
                let mut points = [&[][..]; $count];
                for (point, &center) in points.iter_mut().zip(&list[first..][..$count]) {
                    let start = center as usize * centers.stride;
                    #[allow(unsafe_code)]
                    // SAFETY: `center` is one of the batch's candidates, so the invariant covers these words.
                    let words = unsafe { centers.words.get_unchecked(start..start + batch.stride) };
                    *point = words;
                }
                let found = self.scorer.score(simd, tiles, points, &mut ahead);
                for tile in 0..T {
                    let written = &mut scores[tile][first..][..$count];
                    for index in 0..$count {
                        written[index].store(found[tile][index]);
                        two[tile] = keep_two_lowest(two[tile], found[tile][index]);
                    }
                }
            }};
        }
        while first + WIDTH <= list.len() {
            score!(WIDTH);
            first += WIDTH;
        }
        match list.len() - first {
            1 => score!(1),
            2 => score!(2),
            3 => score!(3),
            4 if WIDTH > 4 => score!(4),
            5 if WIDTH > 4 => score!(5),
            6 if WIDTH > 4 => score!(6),
            7 if WIDTH > 4 => score!(7),
            _ => (),
        }
        for tile in 0..T {
            lowest[tile][0].store(two[tile][0]);
            lowest[tile][1].store(two[tile][1]);
        }
    }
}

/// [`score_batch`] for float32 rows.
#[inline(always)]
pub(crate) fn score_floats<S: Simd, D: Distance>(
    simd: S,
    batch: Batch,
    centers: CenterWords,
    scores: &mut [Line],
    lowest: &mut [[Line; 2]],
) {
    if const { S::f32s::LEN == TILE } {
        score_batch::<S, 4, true>(simd, Floats::<D>(PhantomData), batch, centers, scores, lowest);
    } else {
        score_batch::<S, 4, false>(simd, Floats::<D>(PhantomData), batch, centers, scores, lowest);
    }
}

/// `score(row, center) = join over j of term(row[j], center[j])`
struct Floats<D>(PhantomData<D>);

impl<S: Simd, D: Distance> Scorer<S> for Floats<D> {
    #[inline(always)]
    fn score<const T: usize, const N: usize>(
        &self,
        simd: S,
        tiles: [&[Line]; T],
        centers: [&[f32]; N],
        ahead: &mut [Lookahead; T],
    ) -> [[f32x16<S>; N]; T] {
        let mut totals = [[f32x16::splat(simd, 0.0); N]; T];
        for feature in 0..tiles[0].len() {
            for tile in 0..T {
                ahead[tile].step();
                let rows = tiles[tile][feature].load(simd);
                for index in 0..N {
                    let center = f32x16::splat(simd, centers[index][feature]);
                    totals[tile][index] = D::accumulate(totals[tile][index], rows, center);
                }
            }
        }
        totals
    }
}

#[inline(always)]
fn keep_two_lowest<S: Simd>([first, second]: [f32x16<S>; 2], scores: f32x16<S>) -> [f32x16<S>; 2] {
    [first.min(scores), second.min(first.max(scores))]
}

/// The lowest and the second lowest score of each row. With too few scores, the rest are `f32::MAX`.
#[inline(always)]
pub(crate) fn two_lowest<S: Simd>(simd: S, scores: &[Line]) -> [f32x16<S>; 2] {
    let mut two = [f32x16::splat(simd, f32::MAX); 2];
    for score in scores {
        two = keep_two_lowest(two, score.load(simd));
    }
    two
}

/// A running minimum of floats that are not negative, in eight lanes, as their bits.
///
/// As unsigned integers those bits are in the floats' order, and below the bits of any negative float. So an
/// unsigned minimum skips negative values at no cost.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub(crate) struct RunningMin([u32; 8]);

impl RunningMin {
    /// The minimum of no values. It is far above any score, yet a score can be added to it without overflow.
    pub const EMPTY: Self = Self([1e37_f32.to_bits(); 8]);

    /// Takes in those of `values` that are not negative.
    #[inline(always)]
    pub fn include<S: Simd>(&mut self, simd: S, values: f32x16<S>) {
        let (low, high) = values.bitcast::<u32x16<S>>().split();
        low.min(high).min(u32x8::load_array_ref(simd, &self.0)).store_array(&mut self.0);
    }

    /// The minimum across the lanes, for four of them at once.
    #[inline(always)]
    pub fn reduce<S: Simd>(simd: S, four: &[Self; 4]) -> f32x4<S> {
        let mut halved = [u32x4::splat(simd, 0); 4];
        for (halved, min) in halved.iter_mut().zip(four) {
            *halved = u32x4::from_slice(simd, &min.0[..4]).min(u32x4::from_slice(simd, &min.0[4..]));
        }
        let ac = halved[0].interleave(halved[2]);
        let bd = halved[1].interleave(halved[3]);
        let all = ac.0.min(ac.1).interleave(bd.0.min(bd.1));
        all.0.min(all.1).bitcast()
    }
}
