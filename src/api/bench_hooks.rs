//! The kernels alone, for `cargo bench`. This is no part of the API: any release may change it.

use std::hint::black_box;

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use ndarray::{ArrayView2, s};

use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::data::matrix::Matrix;
use crate::data::rows::Rows;
use crate::exec::config::RuntimeConfig;
use crate::exec::executor::Executor;
use crate::kernel::float64;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::vectorized;
use crate::metric::Metric;
use crate::search::context::SearchContext;
use crate::search::encoded_rows::{EncodeScratch, EncodedRows};
use crate::search::encoding::Encoding;
use crate::search::grouping::Grouping;
use crate::search::panels::Panels;
use crate::search::tile_centers::TileCenters;

use crate::source::prepared::PreparedData;

/// Takes a kernel's name, the multiply-adds of one call, and the call.
pub type Measure<'a> = &'a mut dyn FnMut(&str, usize, &mut dyn FnMut());

const STEPS: usize = 4096;
const CHAINS: usize = 12;

/// Float32 multiply-adds that touch no memory.
pub fn peak(measure: Measure) -> Result<()> {
    let cpu = RuntimeConfig::from_environment()?.cpu;
    measure("peak", vectorized!(cpu, |simd| chains(simd)), &mut || _ = vectorized!(cpu, |simd| chains(simd)));
    Ok(())
}

#[inline(always)]
fn chains<S: Simd>(simd: S) -> usize {
    let mut totals = black_box([S::f32s::splat(simd, 1.0); CHAINS]);
    let (factor, term) = black_box((S::f32s::splat(simd, 0.5), S::f32s::splat(simd, 1.0)));
    for _ in 0..STEPS {
        for total in &mut totals {
            *total = total.mul_add(factor, term);
        }
    }
    black_box(totals);
    STEPS * CHAINS * S::f32s::LEN
}

/// Each kernel that suits the width of `data`, whose first 16 rows meet all its rows as centres.
pub fn kernels(data: ArrayView2<f32>, measure: Measure) -> Result<()> {
    let exec = &Executor::single_threaded(RuntimeConfig::from_environment()?);
    let rows = &Rows::new(Matrix::F32(data.slice(s![..TILE, ..])), Metric::Euclidean, None);
    let scaling = &PreparedData::new(rows, None, exec)?.scaling;
    let centers = Centers::from_matrix(Matrix::F32(data), exec)?;
    let (list, grouping): (Vec<u32>, _) = ((0..TILE as u32).collect(), Grouping::by_index(centers.len())?);
    let few = data.ncols() <= float64::FEW_FEATURES;
    for &encoding in if few {
        &[Encoding::F32Tiles, Encoding::Int16Tiles][..]
    } else {
        &[Encoding::Int16Tiles, Encoding::F32Panels, Encoding::Int8, Encoding::None]
    } {
        let encoded_rows = &EncodedRows::new(encoding, rows, scaling, usize::MAX, exec)?;
        let mut scratch = EncodeScratch::default();
        let context = SearchContext { rows, scaling, encoded_rows, exec };
        let name = format!(
            "{} {}",
            if encoding == Encoding::None { "referee" } else { encoding.into() },
            data.ncols()
        );
        let mut measure = |call: &mut dyn FnMut()| measure(&name, TILE * data.len(), call);
        if encoding == Encoding::None {
            let points = centers.points()?;
            let mut costs = vec![0.0; float64::padded(centers.len())];
            measure(&mut || {
                for row in centers.iter().take(TILE) {
                    float64::costs_to(exec.cpu, Metric::Euclidean, points, row, black_box(&mut costs));
                }
            });
        } else if encoding.is_tiled() {
            let tile = context.tiles(0..TILE, &mut scratch)?;
            let packed = TileCenters::new(&context, &centers)?;
            let all = Vec::from_iter(0..centers.len() as u32);
            let mut scores = vec![Line::default(); all.len()];
            measure(&mut || _ = packed.score_tile(tile, &all, black_box(&mut scores), &mut exec.poller()));
        } else {
            let encoded = context.encoded_block(0..TILE, &list, &mut scratch)?;
            let panels = Panels::new(&context, &centers, &grouping)?;
            let mut scores = vec![Zeroable::zeroed(); centers.len().div_ceil(16)];
            measure(&mut || {
                list.chunks(16)
                    .for_each(|rows| panels.score(&encoded, rows, 0..scores.len(), black_box(&mut scores)))
            });
        }
    }
    Ok(())
}
