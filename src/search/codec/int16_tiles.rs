//! 16-bit codes in tiles, for Euclidean and cosine. They take half the time and half the memory of float32.
//!
//! Each point has a quantisation step of its own, and [the kernel](crate::kernel::int16) computes the
//! expanded square `|X|^2 + |C|^2 - 2 X.C` from exact integer products. A row's code is off by at most half a
//! step in each feature. A centre's error is measured when it is packed.

use super::{Codec, Layout, TileCodec};
use crate::kernel::int16::{self, MIN_QUANT_STEP};
use crate::kernel::tile::{Batch, CenterWords, HEADER, Line, SQUARED_LENGTH};
use crate::kernel::{Cpu, Lookahead, vectorized};
use crate::metric::Metric;
use crate::search::error_bounds::{CAST_ERROR, ErrorBound, MAX_RELATIVE_ERROR, expansion_error};
use crate::search::scaling::Scaling;
use crate::search::tiles::centers::{Quantization, TileErrorBound};

pub(super) const CODEC: Codec = Codec {
    name: "int16_tiles",
    is_quantized: true,
    supports: |rows| !rows.is_sparse() && rows.metric.is_squared(),
    // With fewer features, the two words of the header cost more than the codes save.
    min_features: 10,
    stride: |n_features| HEADER + n_features.div_ceil(2),
    layout: Layout::Tiles(&Int16Tiles),
};

struct Int16Tiles;

/// The [`expansion_error`] `g` of a score. The product and `|X|^2` each add one float for each chunk of
/// features.
fn score_error(n_features: usize) -> f32 {
    expansion_error(n_features.div_ceil(int16::CHUNK) + 1)
}

/// Writes a centre's header and codes, and returns an upper bound on its distance from the true centre.
pub(in crate::search) fn pack_in_16_bits(
    cpu: Cpu,
    scaling: &Scaling,
    center: &[f32],
    words: &mut [f32],
) -> f32 {
    let ErrorBound { relative, absolute, .. } = scaling.error_bound;
    let squared_error = vectorized!(cpu, |simd| int16::quantize_center(simd, center, words));
    let coding_error = squared_error.sqrt() * (1.0 + relative);
    coding_error + (words[SQUARED_LENGTH].sqrt() + coding_error) * CAST_ERROR + absolute
}

impl TileCodec for Int16Tiles {
    /// The header holds `(1 - 4 g) |X|^2`, for the reason that `expanded_meta` gives.
    fn encode(
        &self,
        cpu: Cpu,
        features: &[Line],
        n_features: usize,
        tile: &mut [Line],
        ahead: &mut Lookahead,
    ) {
        let features = &features[..n_features.next_multiple_of(2)];
        let shortening = 1.0 - 4.0 * score_error(n_features);
        vectorized!(cpu, |simd| int16::quantize_tile(simd, features, shortening, tile, ahead));
    }

    fn center_stride(&self, n_features: usize) -> usize {
        HEADER + n_features.next_multiple_of(16) / 2
    }

    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> f32 {
        pack_in_16_bits(cpu, scaling, center, words)
    }

    fn score(
        &self,
        cpu: Cpu,
        _: Metric,
        batch: Batch,
        centers: CenterWords,
        scores: &mut [Line],
        lowest: &mut [[Line; 2]],
    ) {
        int16::score(cpu, batch, centers, scores, lowest);
    }

    fn error_bound(
        &self,
        scaling: &Scaling,
        centers: CenterWords,
        errors: &[f32],
        n_features: usize,
    ) -> TileErrorBound {
        let error_per_step = (n_features as f32).sqrt() / 2.0;
        bound_by_share(scaling, centers, errors, n_features, score_error(n_features), error_per_step)
    }
}

/// The error bound of quantised tiles, whose scores have the [`expansion_error`] `score_error`.
///
/// Every centre's error is at most `share * |C| + absolute`, and `|C| <= |X| + D`. That states the
/// centres' errors in terms of the row and the distance, so the large error of one far centre loosens no
/// other centre's bounds.
pub(super) fn bound_by_share(
    scaling: &Scaling,
    centers: CenterWords,
    errors: &[f32],
    n_features: usize,
    score_error: f32,
    error_per_step: f32,
) -> TileErrorBound {
    let absolute = 2.0 * scaling.error_bound.absolute + MIN_QUANT_STEP * (n_features as f32).sqrt();
    let shares = (0..)
        .zip(errors)
        .map(|(center, error)| (error - absolute) / centers.get(center)[SQUARED_LENGTH].sqrt());
    // The factors of 1.001 cover the rounding of the bounds themselves, and the shortened `|X|^2` in the
    // header.
    let share = shares.fold(0.0, f32::max) * 1.001;
    let relative = 2.0 * score_error + share;
    TileErrorBound {
        common: ErrorBound {
            relative: relative.min(MAX_RELATIVE_ERROR),
            per_norm: share.min(1.0),
            absolute: if relative < MAX_RELATIVE_ERROR { absolute } else { f32::INFINITY },
        },
        quantization: Some(Quantization {
            error_per_step: error_per_step * 1.001,
            rounding_share: 8.0 * score_error,
        }),
    }
}
