//! The principal axes of the centres, by orthogonal iteration (Golub and Van Loan, "Matrix computations").
//!
//! Any orthonormal axes give true bounds, so these need only be roughly the best. How far they are from
//! orthonormal is measured afterwards.

use crate::base::{Result, ensure_len, mix, zeros};
use crate::exec::{Executor, blocks};
use crate::kernel::products::{ROWS, dot, products};
use crate::kernel::vectorized;
use crate::search::panels::centers::Panels;
use crate::search::panels::rescore::FinePoint;

/// The most centres that are read.
pub(super) const SAMPLE: usize = 2048;
const ITERATIONS: usize = 3;
/// A vector that keeps less than this share of its length outside the earlier ones is dropped.
const MIN_RESIDUAL: f32 = 1e-4;

/// Vectors of `len` values each, one after another.
pub(super) struct Axes {
    pub values: Vec<f32>,
    pub len: usize,
}

impl Axes {
    /// Up to `count` axes, roughly in the order of the variance along them.
    pub fn of(panels: &Panels, count: usize, exec: &Executor) -> Result<Self> {
        let len = FinePoint::center(panels, 0).codes.as_flattened().len();
        let size = SAMPLE.min(panels.n_centers().next_multiple_of(16));
        // The sample has a copy for each of the two products. Its points have unit length, so that a few far
        // centres cannot claim the axes.
        let mut by_point = zeros::<[f32; 16]>(size * len / 16)?;
        exec.par_for_each(
            4 * size * len,
            (0..).step_by(16).zip(by_point.chunks_mut(len)),
            |(first, lines)| {
                for lane in 0..16 {
                    let center =
                        FinePoint::center(panels, ((first + lane) * panels.n_centers() / size) as u32);
                    let codes = center.codes.as_flattened();
                    let inverse = 1.0
                        / codes.iter().map(|&code| i64::from(code).pow(2)).sum::<i64>().max(1).isqrt() as f32;
                    lines
                        .iter_mut()
                        .zip(codes)
                        .for_each(|(line, &code)| line[lane] = f32::from(code) * inverse);
                }
                Ok(())
            },
        )?;
        let mut by_feature = zeros::<[f32; 16]>(by_point.len())?;
        exec.par_for_each(
            4 * size * len,
            (0..).step_by(16).zip(by_feature.chunks_mut(size)),
            |(first, lines)| {
                for (point, line) in lines.iter_mut().enumerate() {
                    *line = std::array::from_fn(|lane| by_point[point / 16 * len + first + lane][point % 16]);
                }
                Ok(())
            },
        )?;
        let mut axes = Self { values: zeros(count * len)?, len };
        exec.fill(&mut axes.values, |index| mix(0, index as u64) as i16 as f32)?;
        let mut coordinates = Vec::new();
        for _ in 0..ITERATIONS {
            let coordinates = ensure_len(&mut coordinates, axes.count() * size)?;
            multiply(&axes.values, &by_point, len, coordinates, exec)?;
            multiply(coordinates, &by_feature, size, &mut axes.values, exec)?;
            axes.orthonormalize(exec)?;
        }
        // A second time removes what rounding left of the earlier axes.
        axes.orthonormalize(exec)?;
        Ok(axes)
    }

    pub fn count(&self) -> usize {
        self.values.len() / self.len
    }

    /// The modified Gram-Schmidt process.
    fn orthonormalize(&mut self, exec: &Executor) -> Result<()> {
        let (len, mut kept) = (self.len, 0);
        exec.for_each(self.values.len() / 4, 0..self.count(), |index| {
            self.values.copy_within(index * len..(index + 1) * len, kept * len);
            let (earlier, axis) = self.values[..(kept + 1) * len].split_at_mut(kept * len);
            vectorized!(exec.cpu, |simd| {
                let length = dot(simd, axis, axis).sqrt();
                for other in earlier.chunks_exact(len) {
                    let along = dot(simd, axis, other);
                    axis.iter_mut().zip(other).for_each(|(value, other)| *value -= along * other);
                }
                let residual = dot(simd, axis, axis).sqrt();
                axis.iter_mut().for_each(|value| *value /= residual);
                kept += usize::from(residual > MIN_RESIDUAL * length);
            });
        })?;
        self.values.truncate(kept * len);
        Ok(())
    }

    /// The Frobenius norm of `A A^T - I`, in float64. It is at least the distance, in the spectral norm, from
    /// the axes `A` or any first few of them to exactly orthonormal ones.
    pub fn defect(&self, exec: &Executor) -> Result<f64> {
        let mut wide = zeros::<f64>(self.values.len())?;
        exec.fill(&mut wide, |index| self.values[index].into())?;
        let axis = |index: usize| &wide[index * self.len..][..self.len];
        let sums = exec.par_fold(self.count() * wide.len(), 0..self.count(), f64::default, |sum, a| {
            vectorized!(exec.cpu, |simd| for b in 0..=a {
                *sum += 2.0 * (dot(simd, axis(a), axis(b)) - f64::from(a == b)).powi(2);
            });
            Ok(())
        })?;
        Ok(sums.iter().sum::<f64>().sqrt())
    }
}

/// [`products`] on all threads.
fn multiply(
    rows: &[f32],
    panels: &[[f32; 16]],
    len: usize,
    results: &mut [f32],
    exec: &Executor,
) -> Result<()> {
    let (n_panels, work) = (panels.len() / len, rows.len() * panels.len() / len);
    let size = exec.task_size(rows.len() / len, work, 4 * ROWS).next_multiple_of(ROWS);
    let tasks = blocks(0..rows.len(), size * len).zip(results.as_chunks_mut().0.chunks_mut(size * n_panels));
    exec.par_for_each(work, tasks, |(part, results)| {
        products(exec.cpu, &rows[part], panels, len, results);
        Ok(())
    })
}
