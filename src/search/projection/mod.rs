//! A filter before the filter, for many centres: points are projected to a fraction of their features.
//!
//! A point's *projection* is its coordinates along the centres' first principal axes, and the length of what
//! those leave out. By Pythagoras and the triangle inequality, two projections are never farther apart than
//! their points. So a score of projections gives a lower bound, and no upper bound. Where the first axes hold
//! most of the variance, as in embeddings of text and images, that bound rules out nearly all centres. The
//! others are scored in full, one by one.
//!
//! Projections are made from a row's two planes and a centre's 16-bit codes, and are then encoded in 8 bits
//! like any other point. docs/internals/error-bounds.md derives their error. [`trial`] finds out whether they
//! pay.

mod axes;
pub(super) mod trial;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use self::axes::Axes;
use super::codec::encode_in_8_bits;
use super::index::Search;
use super::panels::block::PanelBlock;
use super::panels::centers::Panels;
use super::panels::pairs::PairCenters;
use super::panels::rescore::{FinePoint, Rescorer};
use super::scaling::Scaling;
use crate::base::{ROUND_UP, ROUNDOFF_32, Result, ensure_len, zeros};
use crate::exec::{Poller, blocks};
use crate::kernel::int8::planes;
use crate::kernel::panel::RowMeta;
use crate::kernel::products::{dot, hadamard_64, products};
use crate::kernel::tile::Line;
use crate::kernel::{Cpu, vectorized};

/// The points that are projected together, so that they share each read of the axes.
const BATCH: usize = 24;

pub(crate) struct Projection {
    /// The values of a projection: a multiple of 64, of which the last is the length that is left out.
    width: usize,
    /// The axes in panels of sixteen, whose spare lanes are zero.
    axes: Vec<[f32; 16]>,
    /// At least the error of a point's coordinates along the axes, as a share of its length.
    relative_error: f32,
}

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct ProjectionScratch {
    codes: Vec<f32>,
    projections: Vec<f32>,
    /// For each point of the batch: its quantisation step, the squared length of its codes, and its error.
    known: [[f32; 3]; BATCH],
}

impl ProjectionScratch {
    fn set(&mut self, cpu: Cpu, index: usize, point: FinePoint) -> Result<()> {
        let codes = point.codes.as_flattened();
        let values = &mut ensure_len(&mut self.codes, BATCH * codes.len())?[index * codes.len()..];
        let squared_codes = vectorized!(cpu, |simd| {
            values.iter_mut().zip(codes).for_each(|(value, &code)| *value = code.into());
            planes::product(simd, point.codes, point.codes)
        });
        self.known[index] = [point.quant_step as f32, squared_codes, point.error as f32];
        Ok(())
    }
}

impl Projection {
    /// `defect` is that of all the `axes`.
    fn new(axes: &Axes, defect: f64, width: usize) -> Result<Self> {
        let mut panels = zeros::<[f32; 16]>(width / 16 * axes.len)?;
        for (index, axis) in axes.values.chunks_exact(axes.len).take(width - 1).enumerate() {
            let lines = panels[index / 16 * axes.len..].iter_mut();
            lines.zip(axis).for_each(|(line, &value)| line[index % 16] = value);
        }
        let roundings = 1.01 * (width as f32).sqrt() * axes.len as f32 + 16.0;
        Ok(Self { width, axes: panels, relative_error: defect as f32 + roundings * ROUNDOFF_32 })
    }

    /// The memory of one row's projection of this width.
    pub const fn bytes_per_row(width: usize) -> usize {
        width + size_of::<RowMeta>()
    }

    /// Projects the first `count` points that were [set](ProjectionScratch::set). `report` gets each
    /// projection, and a bound on its distance from the exact projection of the true point.
    #[inline(always)]
    fn project(
        &self,
        cpu: Cpu,
        scratch: &mut ProjectionScratch,
        count: usize,
        mut report: impl FnMut(usize, &[f32], f32),
    ) -> Result<()> {
        let len = scratch.codes.len() / BATCH;
        let projections =
            &mut ensure_len(&mut scratch.projections, BATCH * self.width)?[..count * self.width];
        products(cpu, &scratch.codes[..count * len], &self.axes, len, projections.as_chunks_mut().0);
        for (index, projection) in projections.chunks_exact_mut(self.width).enumerate() {
            let [quant_step, squared_length, point_error] = scratch.known[index];
            let rest = vectorized!(cpu, |simd| {
                let rest = (squared_length - dot(simd, projection, projection)).max(0.0).sqrt();
                projection[self.width - 1] = rest;
                // A rotation evens out the values, which makes their 8-bit codes finer.
                hadamard_64(projection, quant_step);
                rest
            });
            let error_of_square = 2.5 * self.relative_error * squared_length;
            let error_of_rest = error_of_square.sqrt().min(error_of_square / rest);
            let error = (self.relative_error * squared_length.sqrt() + error_of_rest) * quant_step * 1.001;
            report(index, projection, (error + point_error) * ROUND_UP);
        }
        Ok(())
    }
}

/// The projections of a search's centres, in the same slots.
pub(crate) struct ProjectedCenters {
    pub projection: Arc<Projection>,
    panels: Panels,
    /// The centres in full, for those that their projections do not rule out.
    pub(super) pairs: Arc<PairCenters>,
}

impl ProjectedCenters {
    /// The search must have panels whose codec has a low plane.
    pub fn new(projection: Arc<Projection>, search: &Search) -> Result<Self> {
        let panels = search.panels().expect("only panels are projected");
        let pairs = PairCenters::new(&search.context, panels)?.expect("their codec scores pairs");
        Self::with_pairs(projection, search, Arc::new(pairs))
    }

    fn with_pairs(projection: Arc<Projection>, search: &Search, pairs: Arc<PairCenters>) -> Result<Self> {
        let (full, exec) = (search.panels().expect("only panels are projected"), search.context.exec);
        let (count, width) = (full.n_centers(), projection.width);
        let (mut values, mut errors) = (zeros::<f32>(count * width)?, zeros::<f32>(count)?);
        let tasks =
            blocks(0..count, BATCH).zip(values.chunks_mut(BATCH * width).zip(errors.chunks_mut(BATCH)));
        let work = count * projection.axes.len();
        exec.par_fold(work, tasks, ProjectionScratch::default, |scratch, (slots, (values, errors))| {
            for (index, slot) in slots.clone().enumerate() {
                scratch.set(exec.cpu, index, FinePoint::center(full, slot as u32))?;
            }
            projection.project(exec.cpu, scratch, slots.len(), |index, found, error| {
                values[index * width..][..width].copy_from_slice(found);
                errors[index] = error;
            })
        })?;
        let panels = full.of_projections(search.context.scaling, &values, &errors, exec)?;
        Ok(Self { projection, panels, pairs })
    }

    /// The block of the `rows`' projections, which are made unless `stored` has them already.
    pub(super) fn block<'a>(
        &'a self,
        (block, scaling): (&PanelBlock<'a>, &Scaling),
        rows: &[u32],
        stored: &'a mut ProjectedRows,
        (rescorer, scratch): (&mut Rescorer, &mut ProjectionScratch),
        poller: &mut Poller,
    ) -> Result<PanelBlock<'a>> {
        let (cpu, n_lines, n_rows) = (block.cpu, self.projection.width / 64, block.rows.metas.len());
        let lines = ensure_len(&mut stored.lines, n_rows * n_lines)?;
        let metas = ensure_len(&mut stored.metas, n_rows)?;
        for rows in rows.chunks(BATCH).filter(|_| !stored.is_whole) {
            poller.tick(rows.len() * self.projection.axes.len())?;
            for (index, &row) in rows.iter().enumerate() {
                scratch.set(cpu, index, rescorer.load(block, row)?)?;
            }
            self.projection.project(cpu, scratch, rows.len(), |index, projection, error| {
                let row = rows[index] as usize;
                let words = cast_slice_mut(&mut lines[row * n_lines..][..n_lines]);
                metas[row] =
                    vectorized!(cpu, |simd| encode_in_8_bits(simd, cpu, scaling, projection, words, &mut []));
                metas[row].error = (metas[row].error + error) * ROUND_UP;
            })?;
        }
        stored.is_whole |= stored.is_kept && rows.len() == n_rows;
        Ok(block.with_points(&self.panels, cast_slice(lines), 16 * n_lines, metas))
    }
}

/// The encoded projections of a block of rows.
#[derive(Default)]
pub(crate) struct ProjectedRows {
    lines: Vec<Line>,
    metas: Vec<RowMeta>,
    /// Whether it serves the same block and the same projection each time, and whether it has all its rows.
    pub(super) is_kept: bool,
    is_whole: bool,
}

impl ProjectedRows {
    pub fn kept() -> Self {
        Self { is_kept: true, ..Self::default() }
    }
}
