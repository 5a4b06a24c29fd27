//! One plane of 8-bit codes in tiles, for k-means++ on wide rows under Euclidean and cosine.
//!
//! Each pick scores all rows against about ten candidates, which would leave many lanes of a panel empty. Here
//! the roles are swapped: the kernel takes a tile of rows as its panel, and the candidates as its rows. A pick
//! then reads half the bytes of 16-bit tiles. The error is that of [`int8`]'s high plane, so
//! passes would leave the referee too much. But a late pick comes near few rows.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use fearless_simd::{f32x16, i32x16, prelude::*};

use super::int16_tiles::bound_by_share;
use super::{Codec, Layout, TileCodec, int8};
use crate::kernel::int8::quantize::{quantize_row, quantize_tile};
use crate::kernel::int8::{Format, PanelJob};
use crate::kernel::tile::{self, Batch, CenterWords, HEADER, Line, QUANT_STEP, SQUARED_LENGTH};
use crate::kernel::{Cpu, Lookahead, vectorized};
use crate::metric::Metric;
use crate::search::error_bounds::{expansion_error, quantization_error};
use crate::search::scaling::Scaling;
use crate::search::tiles::centers::TileErrorBound;

/// A tile's header has each row's measured error in the place of its step. The steps are in this line, and
/// the kernel's panel follows it.
const STEPS: usize = HEADER;

pub(super) const CODEC: Codec = Codec {
    name: "int8_tiles",
    is_quantized: true,
    supports: int8::CODEC.supports,
    // It is chosen only for seeding.
    min_features: usize::MAX,
    stride: |n_features| STEPS + 1 + Format::max_center_words(words(n_features)),
    layout: Layout::Tiles(&Int8Tiles),
};

struct Int8Tiles;

fn words(n_features: usize) -> usize {
    (int8::CODEC.stride)(n_features)
}

/// The [`expansion_error`] `g` of a score. `|X|^2` rounds three times more than in a panel.
fn score_error() -> f32 {
    expansion_error(2)
}

impl TileCodec for Int8Tiles {
    /// The header holds `(1 - 4 g) |X|^2`, for the reason that `expanded_meta` gives.
    fn encode(&self, cpu: Cpu, features: &[Line], n_features: usize, tile: &mut [Line], _: &mut Lookahead) {
        let format = cpu.int8.format();
        let (header, panel) = tile.split_at_mut(STEPS + 1);
        let panel = cast_slice_mut(&mut panel[..format.center_words(words(n_features))]);
        vectorized!(cpu, |simd| {
            let quantized = quantize_tile(simd, format, &features[..n_features], panel);
            header[STEPS].store(quantized.quant_step);
            header[QUANT_STEP].store(quantized.squared_error.sqrt());
            header[SQUARED_LENGTH].store(quantized.squared_length * (1.0 - 4.0 * score_error()));
        });
    }

    fn center_stride(&self, n_features: usize) -> usize {
        HEADER + words(n_features)
    }

    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> f32 {
        let (header, codes) = words.split_at_mut(HEADER);
        vectorized!(cpu, |simd| {
            let quantized = quantize_row(simd, cpu.int8.format(), center, cast_slice_mut(codes), &mut []);
            (header[QUANT_STEP], header[SQUARED_LENGTH]) =
                (-2.0 * quantized.quant_step, quantized.squared_length);
            quantization_error(simd, scaling, center, quantized.squared_error)
        })
    }

    fn score(
        &self,
        cpu: Cpu,
        _: Metric,
        batch: Batch,
        centers: CenterWords,
        mut scores: &mut [Line],
        lowest: &mut [[Line; 2]],
    ) {
        let len = centers.stride - HEADER;
        let depth = cpu.int8.format().center_words(len);
        for (&visit, lowest) in batch.visits.iter().zip(lowest) {
            let (tile, candidates) = (batch.tile(visit), &batch.candidates[visit.span()]);
            let scores = scores.split_off_mut(..candidates.len()).expect("each candidate has a line");
            let next = batch
                .tiles
                .get((visit.tile as usize + 1) * batch.stride..)
                .and_then(|rest| rest.get(..STEPS + 1 + depth));
            // A job of sixteen lanes may read past its last row (see `PanelJob`), and no padding follows the centres.
            for (rows, products) in candidates.chunks(12).zip(scores.chunks_mut(12)) {
                cpu.int8.panel_products(PanelJob {
                    words: cast_slice(&centers.words[HEADER..]),
                    stride: centers.stride,
                    len,
                    rows,
                    lanes: rows.len(),
                    panels: cast_slice(&tile[STEPS + 1..][..depth]),
                    depth,
                    products: cast_slice_mut(products),
                    next: cast_slice(next.unwrap_or_default()),
                });
            }
            vectorized!(cpu, |simd| {
                let (quant_step, squared_length) = (tile[STEPS].load(simd), tile[SQUARED_LENGTH].load(simd));
                for (scores, &center) in scores.iter_mut().zip(candidates) {
                    let center = centers.get(center);
                    let products = i32x16::load_array(simd, cast(*scores)).to_float::<f32x16<_>>();
                    scores.store(
                        (products * center[QUANT_STEP])
                            .mul_add(quant_step, squared_length + center[SQUARED_LENGTH]),
                    );
                }
                let [first, second] = tile::two_lowest(simd, scores);
                *lowest = [Line(first.to_array()), Line(second.to_array())];
            });
        }
    }

    fn error_bound(
        &self,
        scaling: &Scaling,
        centers: CenterWords,
        errors: &[f32],
        n_features: usize,
    ) -> TileErrorBound {
        bound_by_share(
            scaling,
            centers,
            errors,
            n_features,
            score_error(),
            1.0 + scaling.error_bound.relative,
        )
    }
}
