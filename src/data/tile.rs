//! A batch of rows, laid out for the referee's kernels and small enough to stay in the first cache.

use super::{Pick, Rows};
use crate::kernel::Cpu;
use crate::kernel::exact::{self, FEW_FEATURES, Points, padded};

#[derive(Default)]
pub(crate) struct Tile {
    values: Vec<f64>,
    columns: Vec<[f64; 8]>,
}

impl Tile {
    /// The rows that a tile should hold: a power of two from 8 to 256.
    pub fn capacity(n_features: usize) -> usize {
        (2048 / n_features.next_power_of_two()).clamp(8, 256)
    }

    pub fn load(&mut self, cpu: Cpu, rows: &Rows, pick: Pick) -> Points<'_> {
        let n_features = rows.n_features();
        if n_features <= FEW_FEATURES {
            exact::turn(rows.read(cpu, pick, &mut self.values), n_features, n_features, &mut self.columns)
        } else {
            Points::Padded { values: rows.gather(cpu, pick, &mut self.values), stride: padded(n_features) }
        }
    }
}
