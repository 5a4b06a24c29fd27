//! The kernels alone, for `cargo bench`. This is no part of the API: any release may change it.

use std::hint::black_box;

use fearless_simd::prelude::*;
use ndarray::{ArrayView2, s};

use crate::base::Result;
use crate::data::{Centers, Matrix, RowSet, Rows};
use crate::exec::{Executor, RuntimeConfig};
use crate::kernel::float64;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::vectorized;
use crate::metric::Metric;
use crate::search::{
    BATCH_ROWS, EncodeScratch, EncodedRows, Encoding, Index, PanelBlock, PanelScan, SearchContext, SlotOrder,
};
use crate::source::PreparedData;

/// Takes a kernel's name, the multiply-adds of one call, and the call.
pub type Measure<'a> = &'a mut dyn FnMut(&str, usize, &mut dyn FnMut());

const STEPS: usize = 4096;
const CHAINS: usize = 12;

/// Float32 multiply-adds that touch no memory.
pub fn peak(measure: Measure) -> Result<()> {
    let cpu = RuntimeConfig::from_environment(Encoding::names())?.cpu;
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
    let exec = &Executor::single_threaded(RuntimeConfig::from_environment(Encoding::names())?);
    let rows = &Rows::new(Matrix::F32(data.slice(s![..TILE, ..])), Metric::Euclidean, None);
    let scaling = &PreparedData::new(rows, exec)?.scaling;
    let centers = Centers::from_matrix(Matrix::F32(data), exec)?;
    let (list, index) = (Vec::from_iter(0..TILE as u32), Index::new(scaling, SlotOrder::ByNumber));
    // Narrow rows never use panels, and wide rows seldom use float32 tiles.
    let suits = |encoding: &Encoding| match data.ncols() <= float64::FEW_FEATURES {
        true => encoding.is_tiled(),
        false => (encoding.supports)(rows) && (encoding.is_quantized || !encoding.is_tiled()),
    };
    for encoding in Encoding::all().filter(suits) {
        let encoded_rows = &EncodedRows::new(encoding, rows, scaling, usize::MAX, exec)?;
        let (context, scratch) =
            (SearchContext { rows, scaling, encoded_rows, exec }, &mut EncodeScratch::default());
        let search = index.search(context, &centers)?;
        let name = if encoding == Encoding::NONE { "referee" } else { encoding.name };
        let mut measure =
            |call: &mut dyn FnMut()| measure(&format!("{name} {}", data.ncols()), TILE * data.len(), call);
        if let Some(packed) = search.tiles() {
            let tile = context.tiles(RowSet::Range(0..TILE), scratch)?;
            let all = Vec::from_iter(0..centers.len() as u32);
            let mut scores = vec![Line::default(); all.len()];
            measure(&mut || _ = packed.score_tile(tile, &all, black_box(&mut scores), &mut exec.poller()));
        } else if let Some(panels) = search.panels() {
            let (block, mut scan) =
                (&PanelBlock::new(&context, panels, 0..TILE, &list, scratch)?, PanelScan::default());
            measure(&mut || {
                _ = scan.run::<BATCH_ROWS>(
                    block,
                    &list,
                    0..panels.n_panels(),
                    &mut exec.poller(),
                    |_, scores| {
                        black_box(scores);
                        Ok(())
                    },
                )
            });
        } else {
            let points = centers.points()?;
            let mut costs = vec![0.0; float64::padded(centers.len())];
            measure(&mut || {
                for row in centers.iter().take(TILE) {
                    float64::costs_to(exec.cpu, Metric::Euclidean, points, row, black_box(&mut costs));
                }
            });
        }
    }
    Ok(())
}
