//! Single pairs of a row and a centre, four at a time: the loop over them, and their scores.

use std::slice::from_raw_parts;

use bytemuck::{Pod, Zeroable, cast, cast_slice};
use fearless_simd::{f32x4, f32x16, i32x4, prelude::*};

use super::panel::RowMeta;
use super::{precondition, prefetch};
use crate::metric::Distance;

/// The prefetch distance for rows, in fours of pairs.
const PREFETCH_FOURS: usize = 2;

/// What a score needs of a centre beside its words. [`score_four`] reads the first three fields by position.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct CenterMeta {
    pub quant_step: f32,
    pub squared_length: f32,
    /// What the offset of a row's codes adds to their product with this centre.
    pub offset_product: i32,
    pub padding: u32,
}

/// Pairs of a row and a centre, whose words are of the type `T`.
#[derive(Clone, Copy)]
pub(crate) struct PairJob<'a, T> {
    /// The rows of a block, which have `row_stride` words each.
    pub row_words: &'a [T],
    pub row_stride: usize,
    /// The centres, each padded with zeros to `center_lines` cache lines. As much is read of a row, so the
    /// last row must be followed by the difference.
    pub center_words: &'a [[T; 16]],
    pub center_lines: usize,
    /// The row and the centre of each pair.
    pub rows: &'a [u32],
    pub centers: &'a [u32],
}

impl<'a, T> PairJob<'a, T> {
    /// Has `kernel` compute the `results` of each four pairs, from the lines of their rows and their centres.
    /// If fewer than four are left, the last is repeated.
    #[inline(always)]
    pub fn for_each_four<R: Copy>(
        self,
        results: &mut [R],
        kernel: impl Fn([&'a [[T; 16]]; 4], [&'a [[T; 16]]; 4]) -> [R; 4],
    ) {
        precondition!(self.rows.len() == results.len() && self.centers.len() == results.len());
        if results.is_empty() {
            return;
        }
        let n_lines = self.center_lines;
        let rows = Points::new(self.row_words, self.row_stride, n_lines, self.rows);
        let centers = Points::new(self.center_words.as_flattened(), 16 * n_lines, n_lines, self.centers);
        let (fours, rest) = results.as_chunks_mut();
        let numbers = self.rows.as_chunks::<4>().0;
        for (index, (found, &[a, b, c, d])) in fours.iter_mut().zip(numbers).enumerate() {
            // A copy of the kernel for one row reads each of its lines only once.
            *found = if (a ^ b) | (a ^ c) | (a ^ d) == 0 {
                kernel([rows.four(index)[0]; 4], centers.four(index))
            } else {
                if index + PREFETCH_FOURS < numbers.len() {
                    rows.four(index + PREFETCH_FOURS).into_iter().for_each(prefetch);
                }
                kernel(rows.four(index), centers.four(index))
            };
        }
        if !rest.is_empty() {
            let found = kernel(rows.rest(), centers.rest());
            rest.iter_mut().zip(found).for_each(|(result, found)| *result = found);
        }
    }
}

/// The rows or the centres of a list of pairs. A bounds check for each point would take about as long as the
/// products of a short one, so one check of the highest number covers them all.
///
/// Invariant: for each of the `numbers`, `words` holds `n_lines` lines from `number * stride` on.
struct Points<'a, T> {
    words: &'a [T],
    stride: usize,
    n_lines: usize,
    numbers: &'a [u32],
}

#[allow(unsafe_code)]
impl<'a, T> Points<'a, T> {
    #[inline(always)]
    fn new(words: &'a [T], stride: usize, n_lines: usize, numbers: &'a [u32]) -> Self {
        let highest = numbers.iter().fold(0, |highest, &number| number.max(highest)) as usize;
        let end = highest.saturating_mul(stride).saturating_add(n_lines.saturating_mul(16));
        Self { words: &words[..end], stride, n_lines, numbers }
    }

    /// The points at the positions `4 * index..4 * index + 4`.
    #[inline(always)]
    fn four(&self, index: usize) -> [&'a [[T; 16]]; 4] {
        let [a, b, c, d] = self.numbers.as_chunks().0[index];
        // SAFETY: these are among the `numbers`.
        unsafe { [self.lines(a), self.lines(b), self.lines(c), self.lines(d)] }
    }

    /// The points after the last whole four, [`padded`].
    #[inline(always)]
    fn rest(&self) -> [&'a [[T; 16]]; 4] {
        // SAFETY: these are among the `numbers`.
        padded(self.numbers.as_chunks::<4>().1).map(|number| unsafe { self.lines(number) })
    }

    /// # Safety
    ///
    /// `number` must be among the `numbers`.
    #[inline(always)]
    unsafe fn lines(&self, number: u32) -> &'a [[T; 16]] {
        // SAFETY: by the invariant these lines lie within `words`, and a line has the alignment of a word.
        unsafe { from_raw_parts(self.words.as_ptr().add(number as usize * self.stride).cast(), self.n_lines) }
    }
}

/// Makes four of one to three values, by repeating the last.
#[inline(always)]
fn padded<T: Copy>(rest: &[T]) -> [T; 4] {
    std::array::from_fn(|index| rest[index.min(rest.len() - 1)])
}

/// Turns integer products, whose bits are in `scores`, into the scores that
/// [a panel would give](super::panel::score_products). The rows and the centres of the pairs are given by their
/// numbers, and by the metadata for all numbers.
#[inline(always)]
pub(crate) fn score_products<S: Simd>(
    simd: S,
    (rows, row_metas): (&[u32], &[RowMeta]),
    (centers, center_metas): (&[u32], &[CenterMeta]),
    scores: &mut [f32],
) {
    let metas = [cast_slice(row_metas), cast_slice(center_metas)];
    let (fours, rest) = scores.as_chunks_mut();
    let ((rows, last_rows), (centers, last_centers)) = (rows.as_chunks(), centers.as_chunks());
    for (scores, (&rows, &centers)) in fours.iter_mut().zip(rows.iter().zip(centers)) {
        *scores = score_four(simd, cast(*scores), [rows, centers], metas);
    }
    if !rest.is_empty() {
        let found = score_four(simd, cast(padded(rest)), [padded(last_rows), padded(last_centers)], metas);
        rest.iter_mut().zip(found).for_each(|(score, found)| *score = found);
    }
}

#[inline(always)]
fn score_four<S: Simd>(
    simd: S,
    products: [i32; 4],
    [rows, centers]: [[u32; 4]; 2],
    [row_metas, center_metas]: [&[[f32; 4]]; 2],
) -> [f32; 4] {
    let [factor, row_squared_length, _] = first_fields(simd, row_metas, rows);
    let [quant_step, squared_length, offset_product] = first_fields(simd, center_metas, centers);
    let products = i32x4::load_array(simd, products) - offset_product.bitcast::<i32x4<S>>();
    (products.to_float::<f32x4<S>>() * quant_step)
        .mul_add(factor, squared_length + row_squared_length)
        .to_array()
}

/// The first three fields of four items of metadata, with one item in each lane.
#[inline(always)]
fn first_fields<S: Simd>(simd: S, metas: &[[f32; 4]], [a, b, c, d]: [u32; 4]) -> [f32x4<S>; 3] {
    let load = |number: u32| f32x4::load_array_ref(simd, &metas[number as usize]);
    let (ac, bd) = (load(a).interleave(load(c)), load(b).interleave(load(d)));
    let (first, second) = ac.0.interleave(bd.0);
    [first, second, ac.1.interleave(bd.1).0]
}

/// `scores[i] = join over j of term(rows[i][j], centers[i][j])`
#[inline(always)]
pub(crate) fn score_floats<S: Simd, D: Distance>(simd: S, job: PairJob<f32>, scores: &mut [f32]) {
    precondition!(job.row_stride == 16 * job.center_lines);
    job.for_each_four(
        scores,
        #[inline(always)]
        |rows, centers| {
            let mut totals = [f32x16::splat(simd, 0.0); 4];
            for line in 0..centers[0].len() {
                for (total, (row, center)) in totals.iter_mut().zip(rows.iter().zip(&centers)) {
                    let row = f32x16::load_array_ref(simd, &row[line]);
                    *total = D::accumulate(*total, row, f32x16::load_array_ref(simd, &center[line]));
                }
            }
            // Each step halves the lanes of each pair.
            let (ab, cd) = (totals[0].deinterleave(totals[1]), totals[2].deinterleave(totals[3]));
            let (even, odd) = D::join(ab.0, ab.1).deinterleave(D::join(cd.0, cd.1));
            let (low, high) = D::join(even, odd).split();
            let (even, odd) = low.deinterleave(high);
            let (low, high) = D::join(even, odd).split();
            let (even, odd) = low.deinterleave(high);
            D::join(even, odd).to_array()
        },
    );
}
