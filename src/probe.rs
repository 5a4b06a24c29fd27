//! The kernels alone, for `cargo bench`. This is no part of the API: any release may change it.

use std::hint::black_box;

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use ndarray::{ArrayView2, s};

use crate::centers::Centers;
use crate::data::{Matrix, Rows};
use crate::engine::Engine;
use crate::filter::{Columns, Form, Grouping, Panels, RowTile, Scene, Sketch, SketchScratch};
use crate::kernel::lanes::{self, Closest, TILE};
use crate::kernel::{exact, vectorized};
use crate::metric::Euclidean;
use crate::source::Facts;
use crate::team::Team;
use crate::{Metric, Result};

/// Takes a kernel's name, the multiply-adds of one call, and the call.
pub type Measure<'a> = &'a mut dyn FnMut(&str, usize, &mut dyn FnMut());

const STEPS: usize = 4096;
const CHAINS: usize = 12;

/// Float32 multiply-adds that touch no memory.
pub fn peak(measure: Measure) -> Result<()> {
    let cpu = Engine::from_environment()?.cpu;
    measure("peak", vectorized!(cpu, simd => chains(simd)), &mut || {
        _ = vectorized!(cpu, simd => chains(simd))
    });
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

/// Each kernel that suits the width of `data`, whose first 32 rows meet all its rows as centres.
pub fn kernels(data: ArrayView2<f32>, measure: Measure) -> Result<()> {
    let team = &Team::alone(Engine::from_environment()?);
    let rows = &Rows::new(Matrix::F32(data.slice(s![..TILE, ..])), Metric::Euclidean, None);
    let (frame, centers) =
        (&Facts::new(rows, None, team)?.frame, Centers::from_matrix(Matrix::F32(data), team)?);
    let (list, grouping): (Vec<u32>, _) = ((0..TILE as u32).collect(), Grouping::by_index(centers.len())?);
    let few = data.ncols() <= exact::FEW_FEATURES;
    for &form in if few { &[Form::Lanes][..] } else { &[Form::Floats, Form::Bytes, Form::Referee] } {
        let (sketch, mut scratch) =
            (&Sketch::new(form, rows, frame, usize::MAX, team)?, SketchScratch::default());
        let scene = Scene { rows, frame, sketch, team };
        let name = format!("{} {}", <&str>::from(form), data.ncols());
        let mut measure = |call: &mut dyn FnMut()| measure(&name, TILE * data.len(), call);
        if form == Form::Referee {
            let (points, mut costs) = (centers.points()?, vec![0.0; exact::padded(centers.len())]);
            measure(&mut || {
                for row in centers.iter().take(TILE) {
                    exact::costs_to(team.cpu, Metric::Euclidean, points, row, black_box(&mut costs));
                }
            });
        } else if few {
            let (coded, columns) =
                (scene.coded(0..TILE, &list, &mut scratch)?, Columns::new(&centers, frame, team)?);
            let (mut tile, mut closest) = (RowTile::default(), Closest::default());
            tile.reserve(&coded)?;
            measure(&mut || {
                let tile = tile.load(team.cpu, &coded, &list, data.ncols());
                lanes::find::<Euclidean>(
                    team.cpu,
                    tile,
                    columns.candidates(),
                    columns.slack,
                    black_box(&mut closest),
                );
            });
        } else {
            let (coded, panels) =
                (scene.coded(0..TILE, &list, &mut scratch)?, Panels::new(&scene, &centers, &grouping)?);
            let mut scores = vec![Zeroable::zeroed(); centers.len().div_ceil(16)];
            measure(&mut || {
                list.chunks(16)
                    .for_each(|rows| panels.score(&coded, rows, 0..scores.len(), black_box(&mut scores)))
            });
        }
    }
    Ok(())
}
