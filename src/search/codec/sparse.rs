//! The non-zeros of sparse rows against float32 panels, for Euclidean and cosine.
//!
//! The score is the expanded square `|X|^2 + |C|^2 - 2 X.C`, whose product takes only the row's non-zeros. So
//! both the time and the relative error grow with the number of non-zeros, and not with the number of
//! features.

use super::f32_panels::F32Panels;
use super::{Codec, Layout, PanelCodec};
use crate::base::Result;
use crate::kernel::{Cpu, panel, vectorized};
use crate::search::error_bounds::{MAX_RELATIVE_ERROR, expanded_meta, expansion_error};
use crate::search::panels::centers::CenterCode;
use crate::search::panels::encode::RowJob;
use crate::search::panels::scan::ScoreJob;
use crate::search::scaling::Scaling;

pub(super) const CODEC: Codec = Codec {
    name: "sparse",
    is_quantized: false,
    supports: |rows| rows.is_sparse(),
    min_features: 0,
    stride: |_| 0,
    layout: Layout::Panels(&Sparse),
};

struct Sparse;

impl PanelCodec for Sparse {
    fn encode(&self, job: RowJob) -> Result<()> {
        let scaling = job.scaling;
        job.read_each_non_zeros(|entries| {
            let scaled = entries.iter().map(|entry| f64::from((entry.value * scaling.scale) as f32));
            let (l1_norm, squares) = scaled.fold((0.0, 0.0), |(l1_norm, squares), value| {
                (l1_norm + value.abs(), squares + value * value)
            });
            // A float32 sum of about a million terms proves nothing. An infinite error leaves that row to the
            // referee.
            let is_bounded = expansion_error(entries.len()) < MAX_RELATIVE_ERROR;
            let error = if is_bounded { scaling.error_bound.error(l1_norm as f32) } else { f32::INFINITY };
            expanded_meta(squares as f32, entries.len(), error)
        })
    }

    fn relative_error(&self, _: f32, n_non_zeros: usize) -> f32 {
        2.0 * expansion_error(n_non_zeros).min(MAX_RELATIVE_ERROR)
    }

    fn center_stride(&self, cpu: Cpu, n_features: usize) -> usize {
        F32Panels.center_stride(cpu, n_features)
    }

    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> CenterCode {
        F32Panels.pack(cpu, scaling, center, words)
    }

    fn score(&self, job: ScoreJob) {
        let (block, scale) = (job.block.rows, job.block.scale);
        vectorized!(job.block.cpu, |simd| job.for_each::<1>(
            #[inline(always)]
            |rows, _, centers, center_metas, [scores]| {
                let meta = &block.metas[rows[0] as usize];
                *scores =
                    panel::score_entries(simd, block.entries(rows[0]), scale, meta, centers, center_metas);
            }
        ));
    }
}
