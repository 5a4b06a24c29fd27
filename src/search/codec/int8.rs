//! Two planes of 8-bit codes in panels, for Euclidean and cosine. It is the fastest codec for many features.
//!
//! Each point has a quantisation step of its own. The score is the expanded square `|X|^2 + |C|^2 - 2 X.C` of
//! the high planes, from [exact integer products](crate::kernel::int8). Each point's error is measured when
//! it is quantised, and that is nearly all of the bound. A row's low plane is read only to
//! [rescore](crate::search::panels::rescore) the centres that this error leaves in dispute.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use fearless_simd::Simd;

use super::{Codec, Layout, PanelCodec};
use crate::base::Result;
use crate::kernel::float64::FEW_FEATURES;
use crate::kernel::int8::quantize::{Quantized, offset_product, quantize_center, quantize_row};
use crate::kernel::int8::{MAX_INT8_FEATURES, PanelJob, Ready};
use crate::kernel::pairs::{self, CenterMeta, PairJob};
use crate::kernel::panel::{self, RowMeta};
use crate::kernel::{Cpu, vectorized};
use crate::search::error_bounds::{expanded_meta, quantization_error};
use crate::search::panels::block::PanelBlock;
use crate::search::panels::centers::CenterCode;
use crate::search::panels::encode::RowJob;
use crate::search::panels::pairs::PairKernel;
use crate::search::panels::scan::ScoreJob;
use crate::search::scaling::Scaling;

pub(super) const CODEC: Codec = Codec {
    name: "int8",
    is_quantized: true,
    supports: |rows| !rows.is_sparse() && rows.metric.is_squared() && rows.n_features() <= MAX_INT8_FEATURES,
    min_features: FEW_FEATURES + 1,
    stride: |n_features| n_features.next_multiple_of(16) / 4,
    layout: Layout::Panels(&Int8),
};

/// The name that pins the same codec with a [projection](crate::search::projection), whatever the shape and
/// the time that it takes. It is never chosen otherwise.
pub(in crate::search) const PROJECTED_CODEC: &str = "int8_projected";
pub(super) const ALWAYS_PROJECTED: Codec = Codec { name: PROJECTED_CODEC, min_features: usize::MAX, ..CODEC };

struct Int8;

/// Encodes a row that is scaled, and padded with zeros to a multiple of sixteen. `low` may be empty.
#[inline(always)]
pub(in crate::search) fn encode_in_8_bits<S: Simd>(
    simd: S,
    cpu: Cpu,
    scaling: &Scaling,
    row: &[f32],
    high: &mut [f32],
    low: &mut [f32],
) -> RowMeta {
    let quantized = quantize_row(simd, cpu.int8.format(), row, cast_slice_mut(high), cast_slice_mut(low));
    let error = quantization_error(simd, scaling, row, quantized.squared_error);
    RowMeta { factor: -2.0 * quantized.quant_step, ..expanded_meta(quantized.squared_length, 0, error) }
}

impl PanelCodec for Int8 {
    fn has_low_plane(&self) -> bool {
        true
    }

    fn encode(&self, job: RowJob) -> Result<()> {
        let (scaling, cpu) = (job.scaling, job.exec.cpu);
        vectorized!(cpu, |simd| job.encode_each(
            #[inline(always)]
            |row, high, low| encode_in_8_bits(simd, cpu, scaling, row, high, low)
        ))
    }

    fn center_stride(&self, cpu: Cpu, n_features: usize) -> usize {
        cpu.int8.format().center_words((CODEC.stride)(n_features))
    }

    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> CenterCode {
        vectorized!(cpu, |simd| {
            let Quantized { quant_step, squared_length, squared_error } =
                quantize_center(simd, cpu.int8.format(), center, cast_slice_mut(words));
            CenterCode {
                quant_step,
                squared_length,
                error: quantization_error(simd, scaling, center, squared_error),
            }
        })
    }

    /// The kernel leaves its products where the scores belong, and they are converted in place.
    fn score(&self, job: ScoreJob) {
        let ScoreJob { block, lanes, rows, panels: span, scores } = job;
        let depth = block.panels.depth;
        block.cpu.int8.panel_products(PanelJob {
            words: cast_slice(block.rows.words),
            stride: block.rows.stride,
            len: block.rows.stride,
            rows,
            lanes,
            panels: cast_slice(&block.panels.lines[span.start * depth..span.end * depth]),
            depth,
            products: cast_slice_mut(scores),
            next: &[],
        });
        let center_metas = &block.panels.metas[span];
        vectorized!(block.cpu, |simd| {
            for (lane, &row) in rows.iter().enumerate() {
                let meta = block.rows.metas[row as usize];
                for (scores, center_metas) in scores.chunks_exact_mut(lanes).zip(center_metas) {
                    panel::score_products(simd, cast(scores[lane]), &meta, center_metas, &mut scores[lane]);
                }
            }
        });
    }

    fn stay_ready(&self, cpu: Cpu) -> Ready {
        cpu.int8.stay_ready()
    }

    fn pair_kernel(&self) -> Option<PairKernel> {
        Some(score_pairs)
    }

    fn offset_product(&self, cpu: Cpu, center: &[f32]) -> i32 {
        vectorized!(cpu, |_simd| offset_product(cpu.int8.format(), cast_slice(center)))
    }
}

fn score_pairs(block: &PanelBlock, job: PairJob<f32>, center_metas: &[CenterMeta], scores: &mut [f32]) {
    let PairJob { row_words, row_stride, center_words, center_lines, rows, centers } = job;
    let (row_words, center_words) = (cast_slice(row_words), cast_slice(center_words));
    let codes = PairJob { row_words, row_stride, center_words, center_lines, rows, centers };
    block.cpu.int8.pair_products(codes, cast_slice_mut(scores));
    let (rows, centers) = ((rows, block.rows.metas), (centers, center_metas));
    vectorized!(block.cpu, |simd| pairs::score_products(simd, rows, centers, scores));
}
