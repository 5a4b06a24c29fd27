//! Float32 coordinates in panels. It serves every metric, and data that 8 bits cannot resolve.
//!
//! A point's error is that of its cast to float32, and the relative error is that of a float32 sum.

use fearless_simd::Simd;

use super::{Codec, Layout, PanelCodec};
use crate::base::Result;
use crate::kernel::panel::{self, RowMeta};
use crate::kernel::{Cpu, pairs, vectorized};
use crate::metric::{Distance, with_distance};
use crate::search::panels::centers::CenterCode;
use crate::search::panels::encode::RowJob;
use crate::search::panels::pairs::PairKernel;
use crate::search::panels::scan::ScoreJob;
use crate::search::scaling::Scaling;

pub(super) const CODEC: Codec = Codec {
    name: "f32_panels",
    is_quantized: false,
    supports: |rows| !rows.is_sparse(),
    min_features: 0,
    stride: |n_features| n_features.next_multiple_of(16),
    layout: Layout::Panels(&F32Panels),
};

pub(super) struct F32Panels;

impl PanelCodec for F32Panels {
    fn encode(&self, job: RowJob) -> Result<()> {
        let scaling = job.scaling;
        vectorized!(job.exec.cpu, |simd| job.encode_each(
            #[inline(always)]
            |row, words, _| {
                words
                    .as_chunks_mut::<16>()
                    .0
                    .iter_mut()
                    .zip(row.as_chunks().0)
                    .for_each(|(to, from)| *to = *from);
                RowMeta { error: scaling.cast_error(simd, row), ..RowMeta::default() }
            }
        ))
    }

    fn center_stride(&self, _: Cpu, n_features: usize) -> usize {
        n_features
    }

    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> CenterCode {
        words.copy_from_slice(&center[..words.len()]);
        vectorized!(cpu, |simd| {
            let mut squares = [0.0; 16];
            for values in center.as_chunks::<16>().0 {
                (0..16).for_each(|lane| squares[lane] += f64::from(values[lane]) * f64::from(values[lane]));
            }
            let squared_length = squares.iter().sum::<f64>() as f32;
            CenterCode { quant_step: 0.0, squared_length, error: scaling.cast_error(simd, center) }
        })
    }

    fn score(&self, job: ScoreJob) {
        with_distance!(job.block.metric, |D| vectorized!(job.block.cpu, |simd| match job.rows.len() {
            1 => score_rows::<_, D, 1, false>(simd, job),
            _ => score_batch::<_, D, false>(simd, job),
        }));
    }

    fn pair_kernel(&self) -> Option<PairKernel> {
        Some(|block, job, _, scores| {
            with_distance!(block.metric, |D| vectorized!(block.cpu, |simd| pairs::score_floats::<_, D>(
                simd, job, scores
            )))
        })
    }
}

/// Scores to within the accuracy that `transform` promises, at any width.
pub(in crate::search) fn score_accurately(job: ScoreJob) {
    with_distance!(job.block.metric, |D| vectorized!(job.block.cpu, |simd| score_batch::<_, D, true>(
        simd, job
    )));
}

/// Takes as many rows at a time as have room for their totals in the vector registers.
#[inline(always)]
fn score_batch<S: Simd, D: Distance, const ACCURATE: bool>(simd: S, job: ScoreJob) {
    if const { <S::f32s as fearless_simd::SimdBase<S>>::LEN == 16 } {
        score_rows::<S, D, 8, ACCURATE>(simd, job);
    } else {
        score_rows::<S, D, 4, ACCURATE>(simd, job);
    }
}

#[inline(always)]
fn score_rows<S: Simd, D: Distance, const N: usize, const ACCURATE: bool>(simd: S, job: ScoreJob) {
    job.for_each::<N>(
        #[inline(always)]
        |_, rows, centers, _, scores| {
            if ACCURATE {
                panel::score_floats_accurately::<S, D, N>(simd, rows, centers, scores);
            } else {
                panel::score_floats::<S, D, N>(simd, rows, centers, scores);
            }
        },
    );
}
