//! Rows and centres laid out for the row-per-lane kernels.

use fearless_simd::Simd;

use super::{Coded, Frame};
use crate::buffer::{room, zeros};
use crate::centers::Centers;
use crate::error::Result;
use crate::kernel::lanes::{self, Candidates, Column, Slack, TILE};
use crate::kernel::{Cpu, vectorized};
use crate::team::Team;

/// The centres in a frame, by feature.
pub(crate) struct Columns {
    values: Vec<f32>,
    count: usize,
    pub slack: Slack,
}

impl Columns {
    pub fn new(centers: &Centers, frame: &Frame, team: &Team) -> Result<Self> {
        let (count, n_features, mut slack) = (centers.len(), centers.n_features(), frame.slack);
        let stride = stride(count);
        let (mut values, mut placed) = (zeros(stride * n_features)?, zeros(n_features)?);
        team.in_turn(8 * n_features, centers.iter().enumerate(), |(index, center)| {
            if !frame.place_center(center, &mut placed) {
                slack.absolute = f32::INFINITY;
            }
            values[index..]
                .iter_mut()
                .step_by(stride)
                .zip(&placed)
                .for_each(|(value, &placed)| *value = placed);
            Ok(())
        })?;
        Ok(Self { values, count, slack })
    }

    #[inline]
    pub fn candidates(&self) -> Candidates<'_> {
        Candidates { values: &self.values, stride: stride(self.count), count: self.count }
    }
}

/// An odd number of cache lines, so that a centre's features do not compete for one set of the cache.
fn stride(count: usize) -> usize {
    16 * (count.div_ceil(16) | 1)
}

/// Up to [`TILE`] rows, turned on their side.
#[derive(Default)]
pub(crate) struct RowTile {
    gathered: [[f32; 2]; TILE],
    columns: Vec<Column>,
}

impl RowTile {
    /// Makes room for rows like these.
    pub fn reserve(&mut self, coded: &Coded) -> Result<()> {
        room(&mut self.columns, coded.stride).map(drop)
    }

    /// The columns of some rising `rows`. Spare lanes hold other rows, or zeros.
    pub fn load(&mut self, cpu: Cpu, coded: &Coded, rows: &[u32], n_features: usize) -> &[Column] {
        vectorized!(cpu, simd => match coded.stride {
            1 => self.columns[0].iter_mut().zip(rows).for_each(|(lane, &row)| *lane = coded.words[row as usize]),
            2 => self.load_twos(simd, coded.words.as_chunks().0, rows),
            // The literal arms unroll the loop for short rows.
            4 => self.load_fours(simd, coded.words, 4, rows),
            8 => self.load_fours(simd, coded.words, 8, rows),
            12 => self.load_fours(simd, coded.words, 12, rows),
            16 => self.load_fours(simd, coded.words, 16, rows),
            stride => self.load_fours(simd, coded.words, stride, rows),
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
        lanes::turn_twos(simd, values.as_flattened(), &mut self.columns.as_chunks_mut().0[0]);
    }

    #[inline(always)]
    fn load_fours<S: Simd>(&mut self, simd: S, words: &[f32], stride: usize, rows: &[u32]) {
        let (columns, last) = (self.columns[..stride].as_chunks_mut().0, rows.len() - 1);
        for four in (0..TILE / 4).take(rows.len().div_ceil(4)) {
            let row = |lane: usize| &words[rows[last.min(4 * four + lane)] as usize * stride..][..stride];
            lanes::turn_fours(simd, [row(0), row(1), row(2), row(3)], four, columns);
        }
    }
}
