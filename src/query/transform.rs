//! `transform`: the table of distances from each row of a query to each centre.
//!
//! Nothing can be ruled out here, so each row takes the fastest arithmetic that keeps the promised accuracy.

use std::marker::PhantomData;
use std::ops::Range;

use super::codebook::Query;
use super::distances::{DistanceConverter, check_finite};
use super::sparse_transform::SparseRows;
use crate::base::{Result, ensure_len, get_or_make, power_of_two, require_shape, reserve};
use crate::data::{Float, PointBuffer, RowSet, holds_float32};
use crate::exact::{Referee, is_mostly_zero};
use crate::exec::blocks;
use crate::kernel::float64::{self, FEW_FEATURES, padded};
use crate::kernel::vectorized;
use crate::metric::{Metric, ZERO_ROW_COST};
use crate::search::{
    BATCH_ROWS, CodecChooser, EncodeScratch, EncodedRows, PanelBlock, PanelScan, Panels, SearchContext, Use,
};

/// Beyond this many features, the float32 copies of a block of rows are far too large for the L2 cache.
const MAX_F32_FEATURES: usize = 2048;

/// The most rows that the referee's kernel takes at once.
const MAX_PART: usize = 32;

#[derive(Default)]
struct Scratch {
    /// The rows of the block that are left for the vector kernels.
    dense_rows: Vec<u32>,
    sparse_rows: SparseRows,
    buffer: PointBuffer,
    points: Vec<f64>,
    costs: Vec<f64>,
    encode: EncodeScratch,
    scan: PanelScan,
}

/// Fills `table`, which has a row for each row and a column for each centre.
pub(super) fn transform<T: Float>(query: Query, table: &mut [T]) -> Result<()> {
    let Query { rows, codebook, exec, .. } = query;
    let count = codebook.centers.len();
    require_shape("distances", table.len(), rows.len().saturating_mul(count))?;
    let tabulator = Tabulator::new(query)?;
    let size = tabulator.block_size();
    let tasks = blocks(0..rows.len(), size).zip(table.chunks_mut(size * count));
    let fill = |thread: &mut _, (block, table): (_, &mut [T])| {
        tabulator.fill(thread, block, table)?;
        check_finite(table, exec)
    };
    exec.par_fold(tabulator.work(), tasks, || tabulator.new_thread(), fill).map(drop)
}

/// Makes the table for one block of rows at a time, on any thread.
pub(crate) struct Tabulator<'a, T> {
    query: Query<'a>,
    converter: DistanceConverter<'a>,
    encoded_rows: EncodedRows,
    /// `None` unless float32 arithmetic is accurate enough.
    panels: Option<&'a Panels>,
    distance: PhantomData<T>,
}

pub(crate) struct Thread<'a> {
    referee: Referee<'a>,
    scratch: Scratch,
}

impl<'a, T: Float> Tabulator<'a, T> {
    pub fn new(query: Query<'a>) -> Result<Self> {
        let Query { rows, codebook, index, exec } = query;
        let centers = &codebook.centers;
        // The unshifted scaling holds float32 rows exactly. Cosine's unit rows are float64, and would be
        // rounded.
        let in_float32 = T::IS_F32
            && rows.metric != Metric::Cosine
            && rows.n_features() <= MAX_F32_FEATURES
            && rows.len() >= 16
            && *get_or_make(&codebook.is_float32, || Ok(holds_float32(centers.values())))?;
        let encoding = CodecChooser::default().choose(Use::Distances, rows, exec);
        let encoded_rows = EncodedRows::uncached(encoding, rows)?;
        let panels = if in_float32 { index.panels(encoding, centers, exec)? } else { None };
        Ok(Self {
            query,
            converter: DistanceConverter::new::<T>(query)?,
            encoded_rows,
            panels: panels.filter(|panels| panels.group_errors.iter().all(|error| error.is_finite())),
            distance: PhantomData,
        })
    }

    pub fn block_size(&self) -> usize {
        let Query { rows, codebook, .. } = self.query;
        ((1 << 22) / (codebook.centers.len() * rows.row_work().max(1)))
            .clamp(16, if rows.is_sparse() { 512 } else { 256 })
    }

    /// The work to report to the executor. It is zero for a single block, so that no thread is woken.
    pub fn work(&self) -> usize {
        let Query { rows, codebook, .. } = self.query;
        if rows.len() > self.block_size() {
            rows.read_work().saturating_mul(codebook.centers.len())
        } else {
            0
        }
    }

    pub fn new_thread(&self) -> Thread<'a> {
        let Query { rows, codebook, exec, .. } = self.query;
        Thread { referee: Referee::new(rows, &codebook.centers, exec), scratch: Scratch::default() }
    }

    pub fn fill(&self, thread: &mut Thread, block: Range<usize>, table: &mut [T]) -> Result<()> {
        let Self { query, ref converter, ref encoded_rows, panels, .. } = *self;
        let Query { rows, codebook, index, exec } = query;
        let Thread { referee, scratch } = thread;
        let may_be_mostly_zero = rows.metric.is_squared() && is_mostly_zero(0, rows.n_features());
        index.check_range(rows, block.clone(), exec)?;
        scratch.dense_rows.clear();
        scratch.sparse_rows.clear();
        reserve(&mut scratch.dense_rows, block.len())?;
        for (row, distances) in block.clone().zip(table.chunks_exact_mut(codebook.centers.len())) {
            if rows.is_zero_row(row) {
                distances.fill(T::narrow(ZERO_ROW_COST));
                continue;
            }
            if (may_be_mostly_zero || converter.wide) && referee.load_by_values(row)? {
                scratch.sparse_rows.add(rows, row, converter.row_length(referee))?;
            } else if converter.wide {
                let length = converter.row_length(referee);
                for (center, distance) in distances.iter_mut().enumerate() {
                    *distance = T::narrow(converter.distance(referee.accurate_cost(center)?, length, center));
                }
            } else {
                scratch.dense_rows.push((row - block.start) as u32);
            }
        }
        scratch.sparse_rows.fill(query, converter, referee, block.start, table)?;
        let context = SearchContext { rows, scaling: &index.scaling, encoded_rows, exec };
        match panels {
            Some(panels) => by_panels(&context, panels, referee, block, scratch, table),
            None if rows.n_features() <= FEW_FEATURES => {
                by_narrow_rows(query, converter, block.start, scratch, table)
            }
            None => by_wide_rows(query, converter, block.start, scratch, table),
        }
    }
}

/// Turns the rows of a `part`, which count from the block's `first` row, into numbers among all rows.
fn counted_from(first: usize, part: &[u32]) -> [u32; MAX_PART] {
    std::array::from_fn(|index| part.get(index).map_or(0, |row| row + first as u32))
}

/// The referee's kernel, with a feature in each vector lane.
fn by_wide_rows<T: Float>(
    query: Query,
    converter: &DistanceConverter,
    first: usize,
    scratch: &mut Scratch,
    table: &mut [T],
) -> Result<()> {
    let Query { rows, codebook, exec, .. } = query;
    let count = codebook.centers.len();
    let poller = &mut exec.poller();
    for part in scratch.dense_rows.chunks(codebook.centers.max_points_per_call().min(MAX_PART)) {
        let list = counted_from(first, part);
        let points = rows.gather(exec.cpu, RowSet::List(&list[..part.len()]), &mut scratch.points)?;
        codebook.centers.costs_from_each(
            exec.cpu,
            rows.metric,
            points,
            poller,
            |index, centers, costs| {
                let distances = &mut table[part[index] as usize * count..][centers.clone()];
                for ((distance, &cost), center) in distances.iter_mut().zip(costs).zip(centers) {
                    *distance = T::narrow(converter.distance(cost, 1.0, center));
                }
            },
        )?;
    }
    Ok(())
}

/// The referee's kernel, with a row in each vector lane.
fn by_narrow_rows<T: Float>(
    query: Query,
    converter: &DistanceConverter,
    first: usize,
    scratch: &mut Scratch,
    table: &mut [T],
) -> Result<()> {
    let Query { rows, codebook, exec, .. } = query;
    let centers = &codebook.centers;
    let count = centers.len();
    let mut poller = exec.poller();
    for part in scratch.dense_rows.chunks(MAX_PART) {
        let list = counted_from(first, part);
        let points = scratch.buffer.load(exec.cpu, rows, RowSet::List(&list[..part.len()]))?;
        let costs = ensure_len(&mut scratch.costs, padded(part.len()))?;
        for (center, target) in centers.iter().enumerate() {
            poller.tick(part.len() * target.len())?;
            float64::costs_to(exec.cpu, rows.metric, points, target, costs);
            vectorized!(exec.cpu, |_simd| {
                costs.iter_mut().for_each(|cost| *cost = converter.distance(*cost, 1.0, center))
            });
            part.iter()
                .zip(&*costs)
                .for_each(|(&row, &distance)| table[row as usize * count + center] = T::narrow(distance));
        }
    }
    Ok(())
}

/// Float32 arithmetic, with a centre in each vector lane. A row with a score so small that it may have lost
/// precision to underflow is done again by the referee.
fn by_panels<T: Float>(
    context: &SearchContext,
    panels: &Panels,
    referee: &mut Referee,
    block: Range<usize>,
    scratch: &mut Scratch,
    table: &mut [T],
) -> Result<()> {
    let first = block.start;
    let count = panels.n_centers();
    let metric = context.rows.metric;
    let block = &PanelBlock::new(context, panels, block, &scratch.dense_rows, &mut scratch.encode)?;
    scratch.scan.accurate = true;
    let unit = context.scaling.distance_scale.recip();
    let unit = if metric == Metric::SqEuclidean { unit * unit } else { unit };
    let poller = &mut context.exec.poller();
    scratch.scan.run::<BATCH_ROWS>(
        block,
        &scratch.dense_rows,
        0..panels.n_panels(),
        poller,
        |rows, scores| {
            for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                let distances = &mut table[row * count..][..count];
                let mut underflowed = false;
                vectorized!(block.cpu, |_simd| {
                    for (distances, scores) in distances.chunks_mut(16).zip(&*scores) {
                        for (distance, &score) in distances.iter_mut().zip(&scores[lane].0) {
                            underflowed |= score < power_of_two(-90) as f32;
                            *distance = T::narrow(
                                f64::from(if metric == Metric::Euclidean { score.sqrt() } else { score })
                                    * unit,
                            );
                        }
                    }
                });
                if underflowed {
                    referee.load(first + row)?;
                    distances
                        .iter_mut()
                        .zip(referee.estimate_all()?)
                        .for_each(|(distance, &cost)| *distance = T::narrow(metric.reported(cost)));
                }
            }
            Ok(())
        },
    )
}
