//! Copies a few rows at a time into the layout of the referee's kernels, in a buffer that stays in the L1
//! cache.

use super::rows::{RowSet, Rows};
use crate::base::Result;
use crate::kernel::Cpu;
use crate::kernel::float64::{self, FEW_FEATURES, Points, padded};

/// The rows to read at once: a power of two from 8 to 256, or fewer where 8 would exceed a megabyte.
pub(crate) fn rows_per_buffer(n_features: usize) -> usize {
    let width = n_features.next_power_of_two();
    (2048 / width).clamp(8, 256).min((1 << 17) / width).max(1)
}

#[derive(Default)]
pub(crate) struct PointBuffer {
    values: Vec<f64>,
    columns: Vec<[f64; 8]>,
}

impl PointBuffer {
    pub fn load(&mut self, cpu: Cpu, rows: &Rows, row_set: RowSet) -> Result<Points<'_>> {
        let n_features = rows.n_features();
        if n_features <= FEW_FEATURES {
            float64::transpose(
                rows.read(cpu, row_set, &mut self.values)?,
                n_features,
                n_features,
                &mut self.columns,
            )
        } else {
            Ok(Points::Padded {
                values: rows.gather(cpu, row_set, &mut self.values)?,
                stride: padded(n_features),
            })
        }
    }
}
