//! Scores for many features: a *panel* of sixteen centres, one to a lane, against several rows at a time.
//!
//! A *score* is the distance between an encoded row X and an encoded centre C, before its root is taken. A
//! *key* is a score whose lowest bits hold its centre's index, so that one integer minimum finds both.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x16, f64x8, i32x16, prelude::*};

use super::precondition;
use crate::base::Entry;
use crate::metric::Distance;

/// The scores of one row against one panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Scores(pub [f32; 16]);

/// What a score, and the bounds that follow from it, need of a row beside its values.
///
/// The kernel of single pairs reads the first two fields by position.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RowMeta {
    /// `-2 * quant_step`, for 8-bit codes.
    pub factor: f32,
    /// `(1 - 4 g) |X|^2`, for scores of the form `|X|^2 + |C|^2 - 2 X.C`, whose rounding error is `g`.
    pub squared_length: f32,
    /// `8 g |X|^2`, which is at least the amount by which such a score can be too low.
    pub rounding_slack: f32,
    /// At least the distance from the encoded row to the unencoded one.
    pub error: f32,
}

/// What a score needs of the centres of a panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct PanelMeta {
    pub quant_step: [f32; 16],
    pub squared_length: [f32; 16],
    /// Each centre's index in its group, or [`PADDING`].
    pub index: [i32; 16],
}

/// The index of a lane without a centre. Over a positive score it makes the highest key.
pub(crate) const PADDING: i32 = i32::MAX;

/// The mask of the `b` low bits that a key needs to tell `count` centres apart, and the relative error that
/// overwriting them causes, which is `2^b` units in the last place.
pub(crate) fn index_bits(count: usize) -> (i32, f32) {
    let mask = count.next_power_of_two() - 1;
    (mask as i32, (mask + 1) as f32 * f32::EPSILON)
}

/// Scores one row by the expanded square, from the integer products of its codes.
///
/// ```text
/// scores[c] = |X|^2 + |C|^2 - 2 * quant_step(X) * quant_step(C) * products[c]
/// ```
#[inline(always)]
pub(crate) fn score_products<S: Simd>(
    simd: S,
    products: [i32; 16],
    meta: &RowMeta,
    centers_meta: &PanelMeta,
    scores: &mut Scores,
) {
    let quant_step = f32x16::load_array_ref(simd, &centers_meta.quant_step);
    let squared_length = f32x16::load_array_ref(simd, &centers_meta.squared_length);
    let products = i32x16::load_array(simd, products).to_float::<f32x16<S>>();
    (products * quant_step)
        .mul_add(meta.factor, squared_length + meta.squared_length)
        .store_array(&mut scores.0);
}

/// Scores `N` rows of floats. Choose `N` so that their totals fit in registers.
///
/// ```text
/// scores[r][c] = join over j of term(rows[r][j], centers[j][c])
/// ```
#[inline(always)]
pub(crate) fn score_floats<S: Simd, D: Distance, const N: usize>(
    simd: S,
    rows: [&[f32]; N],
    centers: &[[f32; 16]],
    scores: &mut [Scores; N],
) {
    for (scores, total) in scores.iter_mut().zip(join_terms::<S, D, N>(simd, rows, centers)) {
        total.store_array(&mut scores.0);
    }
}

/// The number of features whose terms [`score_floats_accurately`] adds in float32.
const ACCURATE_CHUNK: usize = 16;

/// The same at any width, to within `20 * ROUNDOFF_32`: the terms of a chunk are added in float32, and the
/// chunks in float64.
///
/// A term rounds at most four times, its chunk fifteen times, and the result once.
#[inline(always)]
pub(crate) fn score_floats_accurately<S: Simd, D: Distance, const N: usize>(
    simd: S,
    rows: [&[f32]; N],
    centers: &[[f32; 16]],
    scores: &mut [Scores; N],
) {
    let mut totals = [[f64x8::splat(simd, 0.0); 2]; N];
    for (first, centers) in (0..).step_by(ACCURATE_CHUNK).zip(centers.chunks(ACCURATE_CHUNK)) {
        let chunks = join_terms::<S, D, N>(simd, rows.map(|row| &row[first..]), centers);
        for (total, chunk) in totals.iter_mut().zip(chunks) {
            let (low, high) = chunk.widen();
            *total = [D::join(total[0], low), D::join(total[1], high)];
        }
    }
    for (scores, [low, high]) in scores.iter_mut().zip(totals) {
        low.narrow(high).store_array(&mut scores.0);
    }
}

#[inline(always)]
fn join_terms<S: Simd, D: Distance, const N: usize>(
    simd: S,
    rows: [&[f32]; N],
    centers: &[[f32; 16]],
) -> [f32x16<S>; N] {
    precondition!(rows.iter().all(|row| row.len() >= centers.len()));
    let rows = rows.map(|row| &row[..centers.len()]);
    let mut totals = [f32x16::splat(simd, 0.0); N];
    for (feature, centers) in centers.iter().enumerate() {
        let centers = f32x16::load_array_ref(simd, centers);
        for (total, row) in totals.iter_mut().zip(rows) {
            *total = D::accumulate(*total, f32x16::splat(simd, row[feature]), centers);
        }
    }
    totals
}

/// Scores one sparse row by the expanded square.
///
/// ```text
/// scores[c] = |X|^2 + |C|^2 - 2 * sum over (j, value) in row of f32(value * scale) * centers[j][c]
/// ```
#[inline(always)]
pub(crate) fn score_entries<S: Simd>(
    simd: S,
    row: &[Entry],
    scale: f64,
    meta: &RowMeta,
    centers: &[[f32; 16]],
    centers_meta: &PanelMeta,
) -> Scores {
    precondition!(row.iter().all(|entry| (entry.column as usize) < centers.len()));
    let mut product = f32x16::splat(simd, 0.0);
    for entry in row {
        product = f32x16::load_array_ref(simd, &centers[entry.column as usize])
            .mul_add((entry.value * scale) as f32, product);
    }
    let squares = f32x16::load_array_ref(simd, &centers_meta.squared_length) + meta.squared_length;
    Scores(product.mul_add(-2.0, squares).to_array())
}

/// The lowest and second-lowest key of each of sixteen rows, a row to a lane.
///
/// ```text
/// for r in 0..16:
///     keys = [(bits(scores[panel][r][c]) & !mask) | index[panel][c] for each panel, for c in 0..16]
///     first[r], second[r] = the two lowest keys
/// ```
///
/// Keys compare as integers, which reverses the order of negative scores. That does no harm, since they all
/// stand for zero.
#[inline(always)]
pub(crate) fn two_lowest<S: Simd>(
    simd: S,
    scores: &[[Scores; 16]],
    centers_meta: &[PanelMeta],
    mask: i32,
) -> Lowest<S> {
    precondition!(!centers_meta.is_empty() && scores.len() >= centers_meta.len());
    precondition!(16 * centers_meta.len() - 1 <= mask as usize);
    let rows = Keys { simd, scores, centers_meta, mask };
    let low = rows.four(0).merge(rows.four(4));
    low.merge(rows.four(8).merge(rows.four(12)))
}

#[derive(Clone, Copy)]
pub(crate) struct Lowest<S: Simd> {
    pub first: i32x16<S>,
    pub second: i32x16<S>,
}

impl<S: Simd> Lowest<S> {
    /// Halves the lanes of each row: `self`'s rows go to the low half, and `other`'s to the high.
    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        let (even, odd) = self.first.deinterleave(other.first);
        let (even_second, odd_second) = self.second.deinterleave(other.second);
        Self { first: even.min(odd), second: even.max(odd).min(even_second.min(odd_second)) }
    }
}

struct Keys<'a, S> {
    simd: S,
    scores: &'a [[Scores; 16]],
    centers_meta: &'a [PanelMeta],
    mask: i32,
}

impl<S: Simd> Keys<'_, S> {
    #[inline(always)]
    fn key(&self, panel: usize, row: usize) -> i32x16<S> {
        let score = f32x16::load_array_ref(self.simd, &self.scores[panel][row].0).bitcast::<i32x16<S>>();
        (score & !self.mask) | i32x16::load_array_ref(self.simd, &self.centers_meta[panel].index)
    }

    #[inline(always)]
    fn four(&self, row: usize) -> Lowest<S> {
        if self.centers_meta.len() == 1 {
            let (a, b) = self.key(0, row).deinterleave(self.key(0, row + 1));
            let (c, d) = self.key(0, row + 2).deinterleave(self.key(0, row + 3));
            return Lowest { first: a.min(b), second: a.max(b) }
                .merge(Lowest { first: c.min(d), second: c.max(d) });
        }
        let padding = i32x16::splat(self.simd, PADDING);
        let mut rows = [Lowest { first: padding, second: padding }; 4];
        for panel in 0..self.centers_meta.len() {
            for (offset, lowest) in rows.iter_mut().enumerate() {
                let key = self.key(panel, row + offset);
                *lowest =
                    Lowest { first: lowest.first.min(key), second: lowest.second.min(lowest.first.max(key)) };
            }
        }
        rows[0].merge(rows[1]).merge(rows[2].merge(rows[3]))
    }
}
