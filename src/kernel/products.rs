//! Linear algebra in floats. Here a *panel* is as many points as fill a cache line, each in one lane: eight in
//! float64, and sixteen in float32.
//!
//! No label depends on its bits, so it uses fused multiply-adds where the back end has them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{f32x16, f64x8, prelude::*};

use super::{Cpu, precondition, vectorized};

/// The rows that share each read of a panel. Their sums fill the vector registers of AVX2.
pub(crate) const ROWS: usize = 6;
/// The features that are taken at a time, so that a panel stays in the L1 cache and the rows in the L2 cache.
const CHUNK: usize = 192;

/// A float, with the vector that fills a cache line.
pub(crate) trait Element: Pod + fearless_simd::SimdFloatElement {
    type Line: Pod;
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;

    #[inline(always)]
    fn load<S: Simd>(simd: S, line: &Self::Line) -> Self::Vector<S> {
        Self::Vector::<S>::from_slice(simd, cast_slice(std::slice::from_ref(line)))
    }
}

impl Element for f32 {
    type Line = [f32; 16];
    type Vector<S: Simd> = f32x16<S>;
}

impl Element for f64 {
    type Line = [f64; 8];
    type Vector<S: Simd> = f64x8<S>;
}

/// The dot product of two points that fill whole cache lines.
#[inline(always)]
pub(crate) fn dot<S: Simd, T: Element>(simd: S, a: &[T], b: &[T]) -> T {
    let mut sums = T::Vector::<S>::splat(simd, T::zeroed());
    for (a, b) in cast_slice::<_, T::Line>(a).iter().zip(cast_slice::<_, T::Line>(b)) {
        sums = T::load(simd, a).mul_add(T::load(simd, b), sums);
    }
    sums.reduce_sum()
}

/// Rotates each 64 values that lie `len / 64` apart by the Walsh-Hadamard transform, and multiplies them by
/// `factor`. Each value rounds seven times.
#[inline(always)]
pub(crate) fn hadamard_64(values: &mut [f32], factor: f32) {
    precondition!(values.len().is_multiple_of(64));
    for level in 1..=6 {
        let half = values.len() >> level;
        for part in values.chunks_exact_mut(2 * half) {
            let (first, second) = part.split_at_mut(half);
            first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    values.iter_mut().for_each(|value| *value *= factor / 8.0);
}

/// The dot products between all pairs of two sets of points, as in a matrix product.
///
/// `rows` has `n_features` values for each row. `panels` has as many lines for each panel.
///
/// ```text
/// products[r * n_panels + p][lane] = sum over j of rows[r * n_features + j] * panels[p * n_features + j][lane]
/// ```
pub(crate) fn products<T: Element>(
    cpu: Cpu,
    rows: &[T],
    panels: &[T::Line],
    n_features: usize,
    products: &mut [T::Line],
) {
    let (n_rows, n_panels) = (rows.len() / n_features, panels.len() / n_features);
    precondition!(products.len() == n_rows * n_panels);
    bytemuck::fill_zeroes(products);
    vectorized!(cpu, |simd| {
        for start in (0..n_features).step_by(CHUNK) {
            let width = CHUNK.min(n_features - start);
            for panel in 0..n_panels {
                let columns = &panels[panel * n_features + start..][..width];
                for first in (0..n_rows).step_by(ROWS) {
                    // If fewer than `ROWS` are left, the last is repeated, and its sums are stored again.
                    let numbers: [usize; ROWS] =
                        std::array::from_fn(|offset| (first + offset).min(n_rows - 1));
                    let (mut values, mut sums) =
                        ([&rows[..width]; ROWS], [T::Vector::splat(simd, T::zeroed()); ROWS]);
                    for (index, row) in numbers.into_iter().enumerate() {
                        values[index] = &rows[row * n_features + start..][..width];
                        sums[index] = T::load(simd, &products[row * n_panels + panel]);
                    }
                    for (feature, column) in (0..width).zip(columns) {
                        let column = T::load(simd, column);
                        for (sum, values) in sums.iter_mut().zip(values) {
                            *sum = column.mul_add(T::Vector::splat(simd, values[feature]), *sum);
                        }
                    }
                    for (row, sum) in numbers.into_iter().zip(sums) {
                        sum.store_slice(cast_slice_mut(&mut products[row * n_panels + panel..][..1]));
                    }
                }
            }
        }
    });
}
