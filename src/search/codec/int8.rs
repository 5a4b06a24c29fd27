//! 8-bit codes in panels, for Euclidean and cosine. It is the fastest codec for many features and many
//! centres.
//!
//! Each point has a quantisation step of its own, and the score is the expanded square
//! `|X|^2 + |C|^2 - 2 X.C`, from [exact integer products](crate::kernel::int8). Each point's error is
//! measured when it is quantised, and that is nearly all of the bound.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Codec, Layout, PanelCodec};
use crate::base::Result;
use crate::kernel::float64::FEW_FEATURES;
use crate::kernel::int8::{self, MAX_INT8_FEATURES, Products};
use crate::kernel::pairs::Int8Pairs;
use crate::kernel::panel::{self, RowMeta};
use crate::kernel::{Cpu, vectorized};
use crate::metric::Metric;
use crate::search::error_bounds::{expanded_meta, quantization_error};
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

struct Int8;

impl PanelCodec for Int8 {
    fn encode(&self, job: RowJob) -> Result<()> {
        let scaling = job.scaling;
        vectorized!(job.exec.cpu, |simd| job.encode_each(
            #[inline(always)]
            |row, words| {
                let quantized = int8::quantize_row(simd, row, cast_slice_mut(words));
                let error = quantization_error(simd, scaling, row, quantized.squared_error);
                RowMeta {
                    factor: -2.0 * quantized.quant_step,
                    ..expanded_meta(quantized.squared_length, 0, error)
                }
            }
        ))
    }

    fn center_stride(&self, cpu: Cpu, n_features: usize) -> usize {
        vectorized!(cpu, |simd| int8::center_words(simd, (CODEC.stride)(n_features)))
    }

    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> CenterCode {
        vectorized!(cpu, |simd| {
            let int8::Quantized { quant_step, squared_length, squared_error } =
                int8::quantize_center(simd, center, cast_slice_mut(words));
            CenterCode {
                quant_step,
                squared_length,
                error: quantization_error(simd, scaling, center, squared_error),
            }
        })
    }

    fn score(&self, job: ScoreJob) {
        vectorized!(job.block.cpu, |simd| score_batch(simd, job));
    }

    fn pair_kernel(&self, _: Metric) -> Option<PairKernel> {
        Some(PairKernel::new::<Int8Pairs>())
    }
}

/// Takes as many rows at a time as have room for their totals in the vector registers.
#[inline(always)]
fn score_batch<S: Products>(simd: S, job: ScoreJob) {
    if const { S::ROWS == 1 } || job.lanes == 1 {
        score_rows::<S, 1>(simd, job);
    } else if const { S::ROWS == 8 } {
        score_rows::<S, 8>(simd, job);
    } else {
        score_rows::<S, 4>(simd, job);
    }
}

#[inline(always)]
fn score_rows<S: Products, const N: usize>(simd: S, job: ScoreJob) {
    let metas = job.block.rows.metas;
    job.for_each::<N>(
        #[inline(always)]
        |rows, words, centers, center_metas, scores| {
            let mut codes = [&[][..]; N];
            (0..N).for_each(|index| codes[index] = cast_slice(words[index]));
            let products = simd.products(codes, cast_slice(centers));
            for ((scores, product), &row) in scores.iter_mut().zip(products).zip(rows) {
                panel::score_products(simd, product, &metas[row as usize], center_metas, scores);
            }
        },
    );
}
