//! Scores of single pairs of a row and a centre, four at a time.
//!
//! ```text
//! for pair in 0..4:
//!     scores[pair] = the score of rows[pair] and centers[pair], by the formula of a panel's kernel
//! ```
//!
//! All eight points have the same number of words, a multiple of eight.

use bytemuck::{Pod, Zeroable, cast_ref};
use fearless_simd::{f32x4, f32x8, i32x4, i32x8, prelude::*};

use super::int8::Products;
use super::panel::RowMeta;
use super::precondition;
use crate::metric::Distance;

/// What a score needs of a centre beside its values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct CenterMeta {
    pub quant_step: f32,
    pub squared_length: f32,
    pub error: f32,
    /// A row's bytes are its codes plus an offset. This is what the offset adds to their product with this
    /// centre.
    pub offset_product: i32,
}

/// The metadata of four centres, one to a lane.
pub(crate) struct CenterMetaLanes<S: Simd> {
    quant_step: f32x4<S>,
    squared_length: f32x4<S>,
    pub error: f32x4<S>,
    offset_product: i32x4<S>,
}

impl CenterMeta {
    #[inline(always)]
    pub fn transpose<S: Simd>(simd: S, [a, b, c, d]: [&Self; 4]) -> CenterMetaLanes<S> {
        let ab =
            f32x4::load_array_ref(simd, cast_ref(a)).deinterleave(f32x4::load_array_ref(simd, cast_ref(b)));
        let cd =
            f32x4::load_array_ref(simd, cast_ref(c)).deinterleave(f32x4::load_array_ref(simd, cast_ref(d)));
        let (quant_step, error) = ab.0.deinterleave(cd.0);
        let (squared_length, offset_product) = ab.1.deinterleave(cd.1);
        CenterMetaLanes { quant_step, squared_length, error, offset_product: offset_product.bitcast() }
    }
}

/// Points of `len` words that lie `stride` apart, each with an item of metadata. One bounds check covers
/// both.
#[derive(Clone, Copy)]
pub(crate) struct PointTable<'a, T> {
    words: &'a [f32],
    stride: usize,
    len: usize,
    items: &'a [T],
}

impl<'a, T> PointTable<'a, T> {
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

/// The arithmetic for pairs: [`Int8Pairs`], or floats under a [`Distance`].
pub(crate) trait Pairing {
    /// The [`CenterMeta::offset_product`] of a centre.
    #[inline(always)]
    fn offset_product<S: Products>(_simd: S, _center: &[f32]) -> i32 {
        0
    }

    fn score<S: Products>(
        simd: S,
        rows: [&[f32]; 4],
        centers: [&[f32]; 4],
        row_metas: [&RowMeta; 4],
        center_metas: &CenterMetaLanes<S>,
    ) -> f32x4<S>;
}

/// Applies `$add` to the words of each pair, and then `$join` to the lanes of each total.
macro_rules! reduce_pairs {
    (
        $rows:expr, $centers:expr, $zero:expr,
        |$total:ident, $row:ident, $center:ident| $add:expr, $join:expr
    ) => {{
        precondition!($rows[0].len().is_multiple_of(8));
        precondition!($rows.iter().chain(&$centers).all(|point| point.len() == $rows[0].len()));
        let mut totals = [$zero; 4];
        for index in 0..$rows[0].len() / 8 {
            for pair in 0..4 {
                let $total = totals[pair];
                let $row = &$rows[pair].as_chunks::<8>().0[index];
                let $center = &$centers[pair].as_chunks::<8>().0[index];
                totals[pair] = $add;
            }
        }
        let [a, b, c, d] = [totals[0].split(), totals[1].split(), totals[2].split(), totals[3].split()];
        let ab = $join(a.0, a.1).deinterleave($join(b.0, b.1));
        let cd = $join(c.0, c.1).deinterleave($join(d.0, d.1));
        let (even, odd) = $join(ab.0, ab.1).deinterleave($join(cd.0, cd.1));
        $join(even, odd)
    }};
}

pub(crate) struct Int8Pairs;

impl Pairing for Int8Pairs {
    #[inline(always)]
    fn offset_product<S: Products>(_simd: S, center: &[f32]) -> i32 {
        S::OFFSET * bytemuck::cast_slice::<_, i8>(center).iter().map(|&code| i32::from(code)).sum::<i32>()
    }

    #[inline(always)]
    fn score<S: Products>(
        simd: S,
        rows: [&[f32]; 4],
        centers: [&[f32]; 4],
        row_metas: [&RowMeta; 4],
        center_metas: &CenterMetaLanes<S>,
    ) -> f32x4<S> {
        let products = reduce_pairs!(
            rows,
            centers,
            i32x8::splat(simd, 0),
            |total, row, center| i32x8::load_array(
                simd,
                simd.add_products(total.to_array(), cast_ref(row), cast_ref(center))
            ),
            std::ops::Add::add
        );
        let [a, b, c, d] = row_metas;
        let factors = f32x4::load_array(simd, [a.factor, b.factor, c.factor, d.factor]);
        let squared_lengths =
            f32x4::load_array(simd, [a.squared_length, b.squared_length, c.squared_length, d.squared_length]);
        ((products - center_metas.offset_product).to_float::<f32x4<S>>() * center_metas.quant_step)
            .mul_add(factors, center_metas.squared_length + squared_lengths)
    }
}

impl<D: Distance> Pairing for D {
    #[inline(always)]
    fn score<S: Products>(
        simd: S,
        rows: [&[f32]; 4],
        centers: [&[f32]; 4],
        _: [&RowMeta; 4],
        _: &CenterMetaLanes<S>,
    ) -> f32x4<S> {
        reduce_pairs!(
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
