//! Dot products in float64 between all pairs of two sets of points, as in a matrix product.
//! Here a *panel* is eight points, each in one float64 lane.
//!
//! No label depends on it, so it uses fused multiply-adds where the back end has them.

use fearless_simd::{f64x8, prelude::*};

use super::{Cpu, precondition, vectorized};

/// The rows that share each read of a panel. Their sums fill the vector registers of AVX2.
const ROWS: usize = 6;
/// The features that are taken at a time, so that a panel stays in the L1 cache and the rows in the L2 cache.
const CHUNK: usize = 192;

/// `rows` has `n_features` values for each row. `panels` has as many arrays for each eight points.
///
/// ```text
/// products[r * n_panels + p][lane] = sum over j of rows[r * n_features + j] * panels[p * n_features + j][lane]
/// ```
pub(crate) fn products(
    cpu: Cpu,
    rows: &[f64],
    panels: &[[f64; 8]],
    n_features: usize,
    products: &mut [[f64; 8]],
) {
    let (n_rows, n_panels) = (rows.len() / n_features, panels.len() / n_features);
    precondition!(products.len() == n_rows * n_panels);
    products.fill([0.0; 8]);
    vectorized!(cpu, |simd| {
        for start in (0..n_features).step_by(CHUNK) {
            let width = CHUNK.min(n_features - start);
            for panel in 0..n_panels {
                let columns = &panels[panel * n_features + start..][..width];
                for first in (0..n_rows).step_by(ROWS) {
                    // If fewer than `ROWS` are left, the last is repeated, and its sums are stored again.
                    let numbers: [usize; ROWS] =
                        std::array::from_fn(|offset| (first + offset).min(n_rows - 1));
                    let (mut values, mut sums) = ([&rows[..width]; ROWS], [f64x8::splat(simd, 0.0); ROWS]);
                    for (index, row) in numbers.into_iter().enumerate() {
                        values[index] = &rows[row * n_features + start..][..width];
                        sums[index] = f64x8::load_array_ref(simd, &products[row * n_panels + panel]);
                    }
                    for (feature, column) in (0..width).zip(columns) {
                        let column = f64x8::load_array_ref(simd, column);
                        for (sum, values) in sums.iter_mut().zip(values) {
                            *sum = column.mul_add(values[feature], *sum);
                        }
                    }
                    for (row, sum) in numbers.into_iter().zip(sums) {
                        sum.store_array(&mut products[row * n_panels + panel]);
                    }
                }
            }
        }
    });
}
