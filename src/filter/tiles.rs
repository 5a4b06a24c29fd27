//! Rows and centres laid out for the row-per-lane kernels.

use super::{Coded, Frame};
use crate::buffer::zeros;
use crate::centers::Centers;
use crate::error::Result;
use crate::kernel::exact::FEW_FEATURES;
use crate::kernel::lanes::{self, Candidates, Column, Slack, TILE};
use crate::kernel::{Cpu, vectorized};

/// The centres in a frame, by feature.
pub(crate) struct Columns {
    values: Vec<f32>,
    count: usize,
    pub slack: Slack,
}

impl Columns {
    pub fn new(centers: &Centers, frame: &Frame) -> Result<Self> {
        let (count, n_features, mut slack) = (centers.len(), centers.n_features(), frame.slack);
        let stride = count.next_multiple_of(16);
        let mut values = zeros(stride * n_features)?;
        for (index, center) in centers.iter().enumerate() {
            let mut placed = [0.0; FEW_FEATURES];
            if !frame.place_center(center, &mut placed) {
                slack.absolute = f32::INFINITY;
            }
            values[index..]
                .iter_mut()
                .step_by(stride)
                .zip(placed)
                .for_each(|(value, placed)| *value = placed);
        }
        Ok(Self { values, count, slack })
    }

    #[inline]
    pub fn candidates(&self) -> Candidates<'_> {
        Candidates { values: &self.values, stride: self.count.next_multiple_of(16), count: self.count }
    }
}

/// Up to [`TILE`] rows, turned on their side.
pub(crate) struct RowTile {
    gathered: [f32; TILE * FEW_FEATURES],
    columns: [Column; FEW_FEATURES],
}

impl Default for RowTile {
    fn default() -> Self {
        Self { gathered: [0.0; _], columns: [[0.0; _]; _] }
    }
}

impl RowTile {
    /// The columns of some rising `rows`. Spare lanes hold other rows, or zeros.
    pub fn load(&mut self, cpu: Cpu, coded: &Coded, rows: &[u32], n_features: usize) -> &[Column] {
        match coded.stride {
            1 => self.load_rows::<1>(cpu, coded, rows, n_features),
            2 => self.load_rows::<2>(cpu, coded, rows, n_features),
            4 => self.load_rows::<4>(cpu, coded, rows, n_features),
            8 => self.load_rows::<8>(cpu, coded, rows, n_features),
            _ => self.load_rows::<16>(cpu, coded, rows, n_features),
        }
        &self.columns[..n_features]
    }

    fn load_rows<const WIDTH: usize>(&mut self, cpu: Cpu, coded: &Coded, rows: &[u32], n_features: usize) {
        let all = coded.words.as_chunks::<WIDTH>().0;
        vectorized!(cpu, simd => {
            let values = if rows.len() == TILE && rows[TILE - 1] - rows[0] == TILE as u32 - 1 {
                all[rows[0] as usize..][..TILE].as_flattened()
            } else {
                for (gathered, &row) in self.gathered.as_chunks_mut::<WIDTH>().0.iter_mut().zip(rows) {
                    *gathered = all[row as usize];
                }
                &self.gathered
            };
            lanes::transpose::<_, WIDTH>(simd, values, &mut self.columns[..n_features]);
        });
    }
}
