//! Scores of single pairs of a row and a centre, four at a time. All points have one multiple of eight words.

use bytemuck::{Pod, Zeroable, cast_ref};
use fearless_simd::{f32x4, f32x8, i32x4, i32x8, prelude::*};

use super::bytes::Products;
use super::panel::Note;
use crate::metric::Distance;

/// What a score needs of a centre beside its values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct Head {
    pub step: f32,
    pub norm: f32,
    pub error: f32,
    /// What the offset of a row's bytes adds to a product.
    pub excess: i32,
}

/// Four heads, one per lane.
pub(crate) struct TurnedHeads<S: Simd> {
    step: f32x4<S>,
    norm: f32x4<S>,
    pub error: f32x4<S>,
    excess: i32x4<S>,
}

impl Head {
    #[inline(always)]
    pub fn turn<S: Simd>(simd: S, [a, b, c, d]: [&Self; 4]) -> TurnedHeads<S> {
        let ab =
            f32x4::load_array_ref(simd, cast_ref(a)).deinterleave(f32x4::load_array_ref(simd, cast_ref(b)));
        let cd =
            f32x4::load_array_ref(simd, cast_ref(c)).deinterleave(f32x4::load_array_ref(simd, cast_ref(d)));
        let ((step, error), (norm, excess)) = (ab.0.deinterleave(cd.0), ab.1.deinterleave(cd.1));
        TurnedHeads { step, norm, error, excess: excess.bitcast() }
    }
}

/// Points of `len` words, `stride` apart, each with an item. One comparison checks a look-up of both.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a, T> {
    words: &'a [f32],
    stride: usize,
    len: usize,
    items: &'a [T],
}

impl<'a, T> Table<'a, T> {
    #[inline(always)]
    pub fn new(words: &'a [f32], stride: usize, len: usize, items: &'a [T]) -> Self {
        let end = items.len().saturating_sub(1).saturating_mul(stride).saturating_add(len);
        Self { words: &words[..end], stride, len, items }
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> (&'a [f32], &'a T) {
        let item = &self.items[index as usize];
        let start = index as usize * self.stride;
        #[allow(unsafe_code)]
        // SAFETY: `index` names an item, and `new` has checked that `words` holds the last item's point.
        (unsafe { self.words.get_unchecked(start..start + self.len) }, item)
    }
}

/// How pairs are scored: [`Codes`], or floats under a [`Distance`].
pub(crate) trait Pairing {
    fn score<S: Products>(
        simd: S,
        rows: [&[f32]; 4],
        centers: [&[f32]; 4],
        notes: [&Note; 4],
        heads: &TurnedHeads<S>,
    ) -> f32x4<S>;
}

/// Folds `$step` over the words of each pair, and then `$join` over the lanes of each total.
macro_rules! fold_pairs {
    ($rows:expr, $centers:expr, $zero:expr, |$total:ident, $row:ident, $center:ident| $step:expr, $join:expr) => {{
        let mut totals = [$zero; 4];
        for index in 0..$rows[0].len() / 8 {
            for pair in 0..4 {
                let $total = totals[pair];
                let ($row, $center) =
                    (&$rows[pair].as_chunks::<8>().0[index], &$centers[pair].as_chunks::<8>().0[index]);
                totals[pair] = $step;
            }
        }
        let [a, b, c, d] = [totals[0].split(), totals[1].split(), totals[2].split(), totals[3].split()];
        let ab = $join(a.0, a.1).deinterleave($join(b.0, b.1));
        let cd = $join(c.0, c.1).deinterleave($join(d.0, d.1));
        let (even, odd) = $join(ab.0, ab.1).deinterleave($join(cd.0, cd.1));
        $join(even, odd)
    }};
}

pub(crate) struct Codes;

impl Pairing for Codes {
    #[inline(always)]
    fn score<S: Products>(
        simd: S,
        rows: [&[f32]; 4],
        centers: [&[f32]; 4],
        notes: [&Note; 4],
        heads: &TurnedHeads<S>,
    ) -> f32x4<S> {
        let products = fold_pairs!(
            rows,
            centers,
            i32x8::splat(simd, 0),
            |total, row, center| i32x8::load_array(
                simd,
                simd.add_products(total.to_array(), cast_ref(row), cast_ref(center))
            ),
            std::ops::Add::add
        );
        let factors =
            f32x4::load_array(simd, [notes[0].factor, notes[1].factor, notes[2].factor, notes[3].factor]);
        let norms = f32x4::load_array(simd, [notes[0].norm, notes[1].norm, notes[2].norm, notes[3].norm]);
        ((products - heads.excess).to_float::<f32x4<S>>() * heads.step).mul_add(factors, heads.norm + norms)
    }
}

impl<D: Distance> Pairing for D {
    #[inline(always)]
    fn score<S: Products>(
        simd: S,
        rows: [&[f32]; 4],
        centers: [&[f32]; 4],
        _: [&Note; 4],
        _: &TurnedHeads<S>,
    ) -> f32x4<S> {
        fold_pairs!(
            rows,
            centers,
            f32x8::splat(simd, 0.0),
            |total, row, center| D::accumulate(
                total,
                f32x8::load_array_ref(simd, row),
                f32x8::load_array_ref(simd, center)
            ),
            D::join
        )
    }
}
