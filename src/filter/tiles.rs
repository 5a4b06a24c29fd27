//! Rows and centres laid out for the [tile kernel](tile).

use fearless_simd::Simd;

use super::encoded_rows::EncodedBlock;
use super::scaling::Scaling;
use crate::base::alloc::{ensure_len, zeros};
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::exec::executor::Executor;
use crate::kernel::tile::{self, Column, ColumnsView, ErrorBound, TILE};
use crate::kernel::{Cpu, precondition, vectorized};

/// The scaled centres, by feature.
pub(crate) struct CenterColumns {
    values: Vec<f32>,
    count: usize,
    pub error_bound: ErrorBound,
}

impl CenterColumns {
    pub fn new(centers: &Centers, scaling: &Scaling, exec: &Executor) -> Result<Self> {
        let count = centers.len();
        let n_features = centers.n_features();
        let mut error_bound = scaling.error_bound;
        let stride = stride(count);
        let mut values = zeros(stride * n_features)?;
        let mut scaled = zeros(n_features)?;
        exec.for_each(8 * n_features, centers.iter().enumerate(), |(index, center)| {
            if !scaling.apply_to_center(center, &mut scaled) {
                error_bound.absolute = f32::INFINITY;
            }
            values[index..]
                .iter_mut()
                .step_by(stride)
                .zip(&scaled)
                .for_each(|(value, &scaled)| *value = scaled);
            Ok(())
        })?;
        Ok(Self { values, count, error_bound })
    }

    #[inline]
    pub fn view(&self) -> ColumnsView<'_> {
        ColumnsView { values: &self.values, stride: stride(self.count), count: self.count }
    }
}

/// An odd number of cache lines, so that a centre's features do not compete for one set of the cache.
fn stride(count: usize) -> usize {
    16 * (count.div_ceil(16) | 1)
}

/// Up to [`TILE`] rows, transposed.
#[derive(Default)]
pub(crate) struct RowTile {
    gathered: [[f32; 2]; TILE],
    columns: Vec<Column>,
}

impl RowTile {
    /// Makes room for rows like these.
    pub fn reserve(&mut self, encoded: &EncodedBlock) -> Result<()> {
        ensure_len(&mut self.columns, encoded.stride).map(drop)
    }

    /// The columns of some rising `rows`. Spare lanes hold other rows, or zeros.
    pub fn load(&mut self, cpu: Cpu, encoded: &EncodedBlock, rows: &[u32], n_features: usize) -> &[Column] {
        precondition!(
            (1..=TILE).contains(&rows.len()) && rows.is_sorted() && self.columns.len() >= encoded.stride
        );
        vectorized!(cpu, |simd| match encoded.stride {
            1 => self.columns[0]
                .iter_mut()
                .zip(rows)
                .for_each(|(lane, &row)| *lane = encoded.words[row as usize]),
            2 => self.load_twos(simd, encoded.words.as_chunks().0, rows),
            // The literal arms unroll the loop for short rows.
            4 => self.load_fours(simd, encoded.words, 4, rows),
            8 => self.load_fours(simd, encoded.words, 8, rows),
            12 => self.load_fours(simd, encoded.words, 12, rows),
            16 => self.load_fours(simd, encoded.words, 16, rows),
            stride => self.load_fours(simd, encoded.words, stride, rows),
        });
        &self.columns[..n_features]
    }

    #[inline(always)]
    fn load_twos<S: Simd>(&mut self, simd: S, all: &[[f32; 2]], rows: &[u32]) {
        let values = if rows.len() == TILE && rows[TILE - 1] - rows[0] == TILE as u32 - 1 {
            &all[rows[0] as usize..][..TILE]
        } else {
            for (gathered, &row) in self.gathered.iter_mut().zip(rows) {
                *gathered = all[row as usize];
            }
            &self.gathered
        };
        tile::transpose_twos(simd, values.as_flattened(), &mut self.columns.as_chunks_mut().0[0]);
    }

    #[inline(always)]
    fn load_fours<S: Simd>(&mut self, simd: S, words: &[f32], stride: usize, rows: &[u32]) {
        let columns = self.columns[..stride].as_chunks_mut().0;
        let last = rows.len() - 1;
        for four in (0..TILE / 4).take(rows.len().div_ceil(4)) {
            let row = |lane: usize| &words[rows[last.min(4 * four + lane)] as usize * stride..][..stride];
            tile::transpose_fours(simd, [row(0), row(1), row(2), row(3)], four, columns);
        }
    }
}
