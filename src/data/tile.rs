//! A batch of rows, laid out for the referee's kernels and small enough to stay in the first cache.

use super::{Pick, Rows};
use crate::error::Result;
use crate::kernel::Cpu;
use crate::kernel::exact::{self, FEW_FEATURES, Points, padded};

#[derive(Default)]
pub(crate) struct Tile {
    values: Vec<f64>,
    columns: Vec<[f64; 8]>,
}

impl Tile {
    /// The rows that a tile should hold: a power of two from 8 to 256, or fewer where 8 would exceed a megabyte.
    pub fn capacity(n_features: usize) -> usize {
        let width = n_features.next_power_of_two();
        (2048 / width).clamp(8, 256).min((1 << 17) / width).max(1)
    }

    pub fn load(&mut self, cpu: Cpu, rows: &Rows, pick: Pick) -> Result<Points<'_>> {
        let n_features = rows.n_features();
        if n_features <= FEW_FEATURES {
            exact::turn(rows.read(cpu, pick, &mut self.values)?, n_features, n_features, &mut self.columns)
        } else {
            Ok(Points::Padded {
                values: rows.gather(cpu, pick, &mut self.values)?,
                stride: padded(n_features),
            })
        }
    }
}
