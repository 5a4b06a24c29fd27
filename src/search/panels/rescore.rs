//! The second level of a codec whose rows have a low plane. It scores a row again, in about 16 bits, against
//! the few centres that the high plane could not tell apart.
//!
//! Its bounds are about 200 times as close, and it reads a quarter of what the referee would. Unlike a
//! [block's](super::block), they are on the distance from the true row.

use bytemuck::cast_slice;

use super::block::PanelBlock;
use super::centers::Panels;
use crate::base::{Result, ensure_len};
use crate::kernel::int8::planes;
use crate::kernel::int8::quantize::LOW_UNITS;
use crate::kernel::tile::{HEADER, QUANT_STEP, SQUARED_LENGTH};
use crate::kernel::{Cpu, vectorized};
use crate::search::codec::pack_in_16_bits;
use crate::search::error_bounds::{CAST_ERROR, COST_SLACK, expansion_error};
use crate::search::scaling::{Interval, Scaling};

/// The most by which the two planes miss a coordinate, in units of the low plane: half a unit, and the
/// rounding of the division by the step.
const MAX_CODE_ERROR: f64 = 0.505;

/// The cache lines that a centre takes. The first starts with its error and ends with the header of its codes,
/// and the others hold those codes.
pub(super) fn center_lines(n_features: usize) -> usize {
    1 + n_features.div_ceil(32)
}

/// Encodes a centre that is scaled, and padded with zeros to a multiple of sixteen. `error` is what its error
/// has beyond that of its encoding.
pub(super) fn pack(cpu: Cpu, scaling: &Scaling, center: &[f32], error: f32, lines: &mut [[f32; 16]]) {
    let words = lines.as_flattened_mut();
    words[0] = error + pack_in_16_bits(cpu, scaling, center, &mut words[16 - HEADER..16 + center.len() / 2]);
}

/// A row's two planes together, or a centre's 16-bit codes. The encoded point is `quant_step * codes`.
#[derive(Clone, Copy)]
pub(in crate::search) struct FinePoint<'a> {
    pub codes: &'a [[i16; 32]],
    pub quant_step: f64,
    pub squared_length: f64,
    /// At least the distance from the encoded point to the true one.
    pub error: f64,
}

impl<'a> FinePoint<'a> {
    #[inline(always)]
    pub fn center(panels: &'a Panels, slot: u32) -> Self {
        let lines = &panels.fine_lines[slot as usize * panels.fine_stride..][..panels.fine_stride];
        let header = &lines[0][16 - HEADER..];
        Self {
            codes: cast_slice(&lines[1..]),
            quant_step: f64::from(header[QUANT_STEP]) / -2.0,
            squared_length: header[SQUARED_LENGTH].into(),
            error: lines[0][0].into(),
        }
    }
}

/// One thread's second level: [`load`](Self::load) a row, and then ask about centres.
#[derive(Default)]
pub(crate) struct Rescorer {
    /// The current row, with the fields of a [`FinePoint`].
    codes: Vec<[i16; 32]>,
    quant_step: f64,
    squared_length: f64,
    error: f64,
    /// The pairs of a row and a centre that were scored so far.
    pub distances: u64,
}

impl Rescorer {
    /// Makes `row` the current row. The block must [have a low plane](PanelBlock::has_low_plane).
    #[inline(never)]
    pub(in crate::search) fn load(&mut self, block: &PanelBlock, row: u32) -> Result<FinePoint<'_>> {
        let (high, low) = (cast_slice(block.rows.row(row)), cast_slice(block.rows.low_plane(row)));
        let codes = ensure_len(&mut self.codes, high.len().div_ceil(8))?;
        let squared_codes = vectorized!(block.cpu, |simd| {
            planes::join_planes(block.cpu.int8.format(), high, low, codes.as_flattened_mut());
            planes::product(simd, codes, codes)
        });
        self.quant_step = f64::from(block.rows.metas[row as usize].factor) / (-2.0 * f64::from(LOW_UNITS));
        self.squared_length = f64::from(squared_codes) * self.quant_step * self.quant_step;
        self.error = MAX_CODE_ERROR * self.quant_step * (4.0 * high.len() as f64).sqrt()
            + f64::from(CAST_ERROR) * self.squared_length.sqrt()
            + f64::from(block.absolute_error);
        Ok(FinePoint {
            codes,
            quant_step: self.quant_step,
            squared_length: self.squared_length,
            error: self.error,
        })
    }

    /// Bounds the distance from the current row to the centre in `slot`.
    #[inline(never)]
    pub(in crate::search) fn bound(&mut self, block: &PanelBlock, slot: u32) -> Interval {
        self.distances += 1;
        let center = FinePoint::center(block.panels, slot);
        let product = vectorized!(block.cpu, |simd| planes::product(simd, &self.codes, center.codes));
        let lengths = self.squared_length + center.squared_length;
        let score = lengths - 2.0 * self.quant_step * center.quant_step * f64::from(product);
        let rounding = f64::from(expansion_error(planes::roundings(32 * center.codes.len()))) * lengths;
        let error = (self.error + center.error) * (1.0 + COST_SLACK);
        Interval {
            lower: ((score - rounding).max(0.0).sqrt() * (1.0 - COST_SLACK) - error) as f32,
            upper: ((score + rounding).max(0.0).sqrt() * (1.0 + COST_SLACK) + error) as f32,
        }
    }
}
