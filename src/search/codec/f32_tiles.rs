//! Float32 coordinates in tiles. It serves every metric, rows of few features, and data that 16 bits cannot
//! resolve.
//!
//! The only errors are the cast to float32 and the rounding of the sum, which [`Scaling::error_bound`]
//! states.

use super::{Codec, Layout, TileCodec};
use crate::kernel::tile::{self, Batch, CenterWords, Line};
use crate::kernel::{Cpu, Lookahead, vectorized};
use crate::metric::{Metric, with_distance};
use crate::search::scaling::Scaling;
use crate::search::tiles::centers::TileErrorBound;

pub(super) const CODEC: Codec = Codec {
    name: "f32_tiles",
    is_quantized: false,
    supports: |rows| !rows.is_sparse(),
    min_features: 0,
    stride: |n_features| n_features,
    layout: Layout::Tiles(&F32Tiles),
};

struct F32Tiles;

impl TileCodec for F32Tiles {
    fn encode(&self, _: Cpu, features: &[Line], n_features: usize, tile: &mut [Line], _: &mut Lookahead) {
        tile.copy_from_slice(&features[..n_features]);
    }

    fn center_stride(&self, n_features: usize) -> usize {
        n_features
    }

    fn pack(&self, _: Cpu, _: &Scaling, center: &[f32], words: &mut [f32]) -> f32 {
        words.copy_from_slice(&center[..words.len()]);
        0.0
    }

    fn score(
        &self,
        cpu: Cpu,
        metric: Metric,
        batch: Batch,
        centers: CenterWords,
        scores: &mut [Line],
        lowest: &mut [[Line; 2]],
    ) {
        with_distance!(metric, |D| vectorized!(cpu, |simd| {
            tile::score_floats::<_, D>(simd, batch, centers, scores, lowest)
        }));
    }

    fn error_bound(&self, scaling: &Scaling, _: CenterWords, _: &[f32], _: usize) -> TileErrorBound {
        TileErrorBound { common: scaling.error_bound, quantization: None }
    }
}
